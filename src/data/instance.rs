//! One sample, or one stacked batch, as named fields. The types follow LiBai's.

use std::fmt;

use indexmap::IndexMap;

use crate::device::Tensor;
use crate::diagnostic::{Result, words};
use crate::layout::SbpList;

/// A tensor, with the layout and the stage that it gets when it is made global.
///
/// ```
/// use shardscope::{Device, DistTensorData, Instance, Tensor};
///
/// let row = |placement_idx| {
///     let labels = DistTensorData::new(Tensor::new(&[1], &[7_i64])?);
///     let mut row = Instance::new();
///     row.set("labels", labels.with_placement_idx(placement_idx));
///     shardscope::Result::Ok(row)
/// };
/// assert!(Instance::stack(&[row(-1)?, row(-1)?], &Device::cpu()).is_ok());
/// let refused = Instance::stack(&[row(-1)?, row(0)?], &Device::cpu()).unwrap_err();
/// assert_eq!(refused.code(), "field-mismatch");
/// # Ok::<(), shardscope::Diagnostic>(())
/// ```
#[derive(Clone, Debug)]
pub struct DistTensorData {
    pub(crate) tensor: Tensor,
    pub(crate) sbp: SbpList,
    pub(crate) placement_idx: i64,
}

impl DistTensorData {
    /// With LiBai's defaults: `["split_0", "broadcast"]`, on the stage of layer 0.
    pub fn new(tensor: Tensor) -> Self {
        Self { tensor, sbp: SbpList::default(), placement_idx: 0 }
    }

    /// Sets the sbp on the data axis and the tensor axis. Dims are those of the stacked tensor.
    /// Fails unless each is `split_N` or `broadcast`.
    pub fn with_sbp(self, data: &str, tensor: &str) -> Result<Self> {
        Ok(Self { sbp: SbpList::parse(&[data, tensor])?.0, ..self })
    }

    /// Places it on the stage of this layer; -1 is the last.
    pub fn with_placement_idx(self, placement_idx: i64) -> Self {
        Self { placement_idx, ..self }
    }

    /// The values.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }
}

/// The value of one field of an [`Instance`]. A tensor or an instance converts into one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Field {
    /// Stacks along a new first dim.
    Tensor(Tensor),
    /// Stacks likewise, if every row agrees on sbp and placement.
    Dist(DistTensorData),
    /// Stacks into a list of the rows' lists, unchecked.
    List(Vec<Field>),
    /// Stacks field by field.
    Nested(Instance),
    /// An item for a list. On its own it cannot be stacked.
    Text(String),
}

impl Field {
    /// The tensor, if the field is one.
    pub fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) | Self::Dist(DistTensorData { tensor, .. }) => Some(tensor),
            _ => None,
        }
    }
}

impl From<Tensor> for Field {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<DistTensorData> for Field {
    fn from(data: DistTensorData) -> Self {
        Self::Dist(data)
    }
}

impl From<Instance> for Field {
    fn from(instance: Instance) -> Self {
        Self::Nested(instance)
    }
}

/// Named fields, in the order in which they were first set.
///
/// ```
/// use shardscope::{Device, Instance, Tensor};
///
/// let mut rows = [Instance::new(), Instance::new()];
/// rows[0].set("input_ids", Tensor::new(&[3], &[1_i64, 2, 3])?);
/// rows[1].set("input_ids", Tensor::new(&[3], &[4_i64, 5, 6])?);
/// let batch = Instance::stack(&rows, &Device::cpu())?;
/// assert_eq!(batch.to_string(), "Instance(fields=[input_ids: i64[2,3] [1, 2, 3, 4, 5, 6]])");
/// # Ok::<(), shardscope::Diagnostic>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Instance {
    fields: IndexMap<String, Field>,
}

impl Instance {
    /// An instance with no fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a field, or replaces it where it stands.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<Field>) {
        self.fields.insert(name.into(), value.into());
    }

    /// The field of this name.
    pub fn get(&self, name: &str) -> Option<&Field> {
        self.fields.get(name)
    }

    /// Whether there is a field of this name.
    pub fn has(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    /// Takes a field out. The others keep their order.
    pub fn remove(&mut self, name: &str) -> Option<Field> {
        self.fields.shift_remove(name)
    }

    /// The number of fields, not of samples.
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// Whether there are no fields.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Each name and value, in order.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Field)> {
        self.fields.iter().map(|(name, field)| (name.as_str(), field))
    }

    /// Every tensor, under its dotted path.
    pub(crate) fn tensors(&self) -> Vec<(String, &Tensor)> {
        let mut found = Vec::new();
        for (name, field) in self.fields() {
            if let Field::Nested(inner) = field {
                found.extend(
                    inner.tensors().into_iter().map(|(path, t)| (format!("{name}.{path}"), t)),
                );
            }
            found.extend(field.tensor().map(|tensor| (name.to_owned(), tensor)));
        }
        found
    }

    /// Visits every field that is not nested, with its dotted path.
    pub(crate) fn for_each_leaf(&mut self, prefix: &str, visit: &mut impl FnMut(&str, &mut Field)) {
        for (name, field) in &mut self.fields {
            match field {
                Field::Nested(inner) => inner.for_each_leaf(&format!("{prefix}{name}."), visit),
                _ => visit(&format!("{prefix}{name}"), field),
            }
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Dist(DistTensorData { tensor, sbp, placement_idx }) => {
                write!(f, "DistTensorData({tensor}, sbp_list={sbp}, placement_idx={placement_idx})")
            }
            Self::List(items) => f.write_str(&words::list(items)),
            Self::Nested(instance) => instance.fmt(f),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fields = words::list(self.fields().map(|(name, field)| format!("{name}: {field}")));
        write!(f, "Instance(fields={fields})")
    }
}
