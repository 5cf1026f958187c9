//! A row's values with the rule for filling them out, or a stacked batch of them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{DType, Element, Scalar};
use crate::config::{FromValue, Value};
use crate::diagnostic::{Code, Diagnostic, Result, words};

/// An immutable array of numbers. Cloning it copies no values.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
    pub(super) values: Values,
    pub(super) pad: Option<Pad>,
}

#[derive(Clone, Debug)]
pub(super) enum Values {
    /// Little-endian elements.
    Bytes(Arc<Vec<u8>>),
    /// Token ids as the tokenizer gives them. They are widened when stacked.
    Tokens(Arc<[u32]>),
    /// A mask, which is made when stacked.
    Ones,
}

/// Fills the last dim out to the batch's longest row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pad {
    pub value: i64,
    pub side: Side,
    /// Fill to this length even if every row is shorter.
    pub at_least: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Side {
    Left,
    #[default]
    Right,
}

impl FromValue for Side {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[("left", Self::Left), ("right", Self::Right)])
    }
}

impl Tensor {
    /// A tensor of `shape`, from its values in row-major order.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        if shape.iter().try_fold(1usize, |n, &size| n.checked_mul(size)) != Some(values.len()) {
            let (values, shape) = (words::count(values.len(), "value"), words::dims(shape));
            return Err(Diagnostic::new(
                Code::BadOperands,
                format!("{values} cannot fill {shape}"),
            ));
        }
        Ok(Self::from_scalars(T::DTYPE, shape.to_vec(), values.iter().map(|value| value.scalar())))
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dim.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// All of its values, in row-major order.
    pub fn values(&self) -> Result<Vec<Scalar>> {
        self.read(0..self.len())
    }

    pub(crate) fn from_scalars(
        dtype: DType,
        shape: Vec<usize>,
        values: impl Iterator<Item = Scalar>,
    ) -> Self {
        let bytes =
            values.flat_map(|v| dtype.encode(v).to_le_bytes().into_iter().take(dtype.size()));
        Self { dtype, shape, values: Values::Bytes(Arc::new(bytes.collect())), pad: None }
    }

    pub(crate) fn tokens(ids: Arc<[u32]>) -> Self {
        Self { dtype: DType::I64, shape: vec![ids.len()], values: Values::Tokens(ids), pad: None }
    }

    pub(crate) fn ones(dtype: DType, shape: Vec<usize>) -> Self {
        Self { dtype, shape, values: Values::Ones, pad: None }
    }

    pub(crate) fn padded(self, pad: Pad) -> Self {
        Self { pad: Some(pad), ..self }
    }

    pub(crate) fn pad(&self) -> Option<Pad> {
        self.pad
    }

    pub(crate) fn cast(&self, dtype: DType) -> Result<Self> {
        Ok(Self::from_scalars(dtype, self.shape.clone(), self.values()?.into_iter()))
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements in `range` of the flattened tensor.
    pub(crate) fn read(&self, range: Range<usize>) -> Result<Vec<Scalar>> {
        let (dtype, size) = (self.dtype, self.dtype.size());
        Ok(match &self.values {
            Values::Bytes(bytes) => {
                let elements = bytes[range.start * size..range.end * size].chunks_exact(size);
                elements.map(|element| dtype.decode(element)).collect()
            }
            Values::Tokens(ids) => ids[range].iter().map(|&id| Scalar::Int(id.into())).collect(),
            Values::Ones => {
                vec![dtype.decode(&dtype.encode(Scalar::Int(1)).to_le_bytes()); range.len()]
            }
        })
    }
}

/// `i64[2,3] [1, 2, 3, ...]`: the type, the shape and the first values.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 8;
        let first = self.read(0..self.len().min(SHOWN)).unwrap_or_default();
        let more = (self.len() > first.len()).then(|| "...".to_owned());
        let values = words::list(first.iter().map(Scalar::to_string).chain(more));
        write!(f, "{}{} {values}", self.dtype.short(), words::dims(&self.shape))
    }
}
