//! Stacking instances, with LiBai's checks.

use std::mem::discriminant;

use super::{DistTensorData, Field, Instance};
use crate::device::{Column, Device, Misfit, StackTimes, Tensor};
use crate::diagnostic::{Code, Diagnostic, Result, words};

/// What stacking found, and the index of the instance at fault.
pub struct Fault {
    pub index: usize,
    pub diagnostic: Diagnostic,
}

pub struct Stacked {
    pub batch: Instance,
    pub faults: Vec<Fault>,
    pub times: StackTimes,
}

impl Instance {
    /// Stacks each field of `instances` along a new first dim.
    /// As in LiBai, the first instance decides which fields the batch has.
    ///
    /// Fails if there are no instances, if one lacks such a field, or if they differ in a field's
    /// kind, dtype, shape, sbp or placement. Nothing is padded.
    pub fn stack(instances: &[Self], device: &Device) -> Result<Self> {
        let Stacked { batch, faults, .. } =
            stack(instances, device, &|index| format!("instance {index}"))?;
        let error = faults.into_iter().map(|fault| fault.diagnostic).find(Diagnostic::is_error);
        error.map_or(Ok(batch), Err)
    }
}

/// Stacks the fields that can be stacked, and reports the rest. `label` names an instance.
pub fn stack(
    instances: &[Instance],
    device: &Device,
    label: &dyn Fn(usize) -> String,
) -> Result<Stacked> {
    if instances.is_empty() {
        return Err(Diagnostic::new(Code::BadArgument, "there are no instances to stack"));
    }
    let mut gather = Gather { columns: Vec::new(), faults: Vec::new(), label };
    let mut batch = gather.instances(&instances.iter().collect::<Vec<_>>(), "");
    // All fields go to the device together, and come back in the order of the leaves.
    let (stacked, times) = device.stack(&gather.columns)?;
    let mut stacked = stacked.into_iter();
    batch.for_each_leaf("", &mut |_, field| {
        if let Field::Tensor(tensor) | Field::Dist(DistTensorData { tensor, .. }) = field
            && let Some(whole) = stacked.next()
        {
            *tensor = whole;
        }
    });
    Ok(Stacked { batch, faults: gather.faults, times })
}

struct Gather<'a> {
    columns: Vec<Column<'a>>,
    faults: Vec<Fault>,
    label: &'a dyn Fn(usize) -> String,
}

impl<'a> Gather<'a> {
    /// The batch's outline, in which row 0's tensors stand in for the stacked ones.
    fn instances(&mut self, rows: &[&'a Instance], prefix: &str) -> Instance {
        let mut batch = Instance::new();
        for (name, _) in rows[0].fields() {
            let path = format!("{prefix}{name}");
            let values = rows.iter().enumerate().map(|(index, row)| {
                row.get(name).ok_or_else(|| {
                    self.differs(
                        Code::MissingField,
                        &path,
                        index,
                        "is missing".into(),
                        "present".into(),
                    )
                })
            });
            let values = values.collect::<std::result::Result<Vec<_>, _>>();
            match values.and_then(|values| self.field(&values, &path)) {
                Ok(field) => batch.set(name, field),
                Err(fault) => self.faults.push(fault),
            }
        }
        let mut dropped = std::collections::HashSet::new();
        for (index, row) in rows.iter().enumerate() {
            for (name, _) in
                row.fields().filter(|(name, _)| !rows[0].has(name) && dropped.insert(*name))
            {
                let path = format!("{prefix}{name}");
                let fault = self.differs(
                    Code::FieldDropped,
                    &path,
                    index,
                    "is dropped".into(),
                    "missing".into(),
                );
                self.faults.push(fault);
            }
        }
        batch
    }

    fn field(&mut self, values: &[&'a Field], path: &str) -> std::result::Result<Field, Fault> {
        let first = values[0];
        let alike = |value: &&Field| match (value, first) {
            (Field::Dist(a), Field::Dist(b)) => {
                (&a.sbp, a.placement_idx) == (&b.sbp, b.placement_idx)
            }
            _ => discriminant(*value) == discriminant(first),
        };
        if let Some(index) = values.iter().position(|value| !alike(value)) {
            let (found, expected) = (format!("is {}", kind(values[index])), kind(first));
            return Err(self.differs(Code::FieldMismatch, path, index, found, expected));
        }
        match first {
            Field::Tensor(_) | Field::Dist(_) => {
                let tensors: Vec<_> = values.iter().filter_map(|value| value.tensor()).collect();
                let column =
                    Column::new(tensors.clone()).map_err(|why| self.misfit(why, &tensors, path))?;
                self.columns.push(column);
                Ok(first.clone())
            }
            Field::List(_) => Ok(Field::List(values.iter().copied().cloned().collect())),
            Field::Nested(_) => {
                let nested = values.iter().filter_map(|value| match value {
                    Field::Nested(instance) => Some(instance),
                    _ => None,
                });
                Ok(self.instances(&nested.collect::<Vec<_>>(), &format!("{path}.")).into())
            }
            Field::Text(_) => {
                let message = format!("field `{path}` is text, which cannot be stacked");
                let diagnostic =
                    Diagnostic::new(Code::FieldMismatch, message).help("put it in a list");
                Err(Fault { index: 0, diagnostic })
            }
        }
    }

    fn misfit(&self, why: Misfit, rows: &[&Tensor], path: &str) -> Fault {
        match why {
            Misfit::DType(index) => {
                let dtype = format!("is {}", rows[index].dtype());
                let first = rows[0].dtype().to_string();
                self.differs(Code::FieldMismatch, path, index, dtype, first)
            }
            Misfit::Shape(index) => {
                let [shape, first] = [index, 0].map(|row| words::dims(rows[row].filled_shape()));
                self.differs(Code::RaggedField, path, index, format!("has shape {shape}"), first)
            }
            Misfit::TooLarge { max_bytes } => {
                let message =
                    format!("field `{path}` would stack to more than {} GiB", max_bytes >> 30);
                let help = "lower batch_size or max_length";
                Fault { index: 0, diagnostic: Diagnostic::new(Code::OverLimit, message).help(help) }
            }
        }
    }

    fn differs(&self, code: Code, path: &str, index: usize, found: String, first: String) -> Fault {
        let diagnostic =
            disagreement(code, path, (&found, &(self.label)(index)), (&first, &(self.label)(0)));
        Fault { index, diagnostic }
    }
}

/// Each pair is what the field is like, and in which row.
pub fn disagreement(code: Code, path: &str, this: (&str, &str), other: (&str, &str)) -> Diagnostic {
    let message =
        format!("field `{path}` {} in {}, but {} in {}", this.0, this.1, other.0, other.1);
    Diagnostic::new(code, message).help(match code {
        Code::RaggedField => {
            "give every row the same shape; for token ids, the `text` builder pads"
        }
        _ => "give every row the same fields, of the same types",
    })
}

/// Everything about a field, short of its tensor, on which rows must agree.
fn kind(field: &Field) -> String {
    match field {
        Field::Tensor(_) => "a tensor".to_owned(),
        Field::Dist(data) => format!("{} at placement_idx {}", data.sbp, data.placement_idx),
        Field::List(_) => "a list".to_owned(),
        Field::Nested(_) => "nested".to_owned(),
        Field::Text(_) => "text".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ints(values: &[i64]) -> Tensor {
        Tensor::new(&[values.len()], values).unwrap()
    }

    fn instance<const N: usize>(fields: [(&str, Field); N]) -> Instance {
        let mut instance = Instance::new();
        fields.into_iter().for_each(|(name, field)| instance.set(name, field));
        instance
    }

    fn stacked(rows: &[Instance]) -> Result<String> {
        Instance::stack(rows, &Device::cpu()).map(|batch| batch.to_string())
    }

    #[test]
    fn fields_keep_their_order_through_set_and_remove() {
        let mut row = instance(["a", "b", "c"].map(|name| (name, ints(&[0]).into())));
        row.set("b", ints(&[7]));
        assert!(row.remove("a").is_some() && !row.has("a") && row.len() == 2);
        assert_eq!(row.to_string(), "Instance(fields=[b: i64[1] [7], c: i64[1] [0]])");
    }

    #[test]
    fn tensor_list_and_nested_fields_each_stack_in_their_own_way() {
        let row = |n: i64| {
            let labels = DistTensorData::new(ints(&[n])).with_placement_idx(-1);
            instance([
                ("inner", instance([("x", ints(&[n, -n]).into())]).into()),
                ("uid", Field::List(vec![Field::Text(format!("u{n}"))])),
                ("labels", labels.into()),
            ])
        };
        assert_eq!(
            stacked(&[row(1), row(2)]).unwrap(),
            "Instance(fields=[inner: Instance(fields=[x: i64[2,2] [1, -1, 2, -2]]), uid: [[\"u1\"], [\"u2\"]], \
             labels: DistTensorData(i64[2,1] [1, 2], sbp_list=[split_0, broadcast], placement_idx=-1)])"
        );
    }

    #[test]
    fn one_instance_gains_a_batch_dim_and_is_itself_left_alone() {
        let rows = [instance([("x", ints(&[1, 2]).into())])];
        assert_eq!(stacked(&rows).unwrap(), "Instance(fields=[x: i64[1,2] [1, 2]])");
        assert_eq!(rows[0].get("x").unwrap().tensor().unwrap().shape(), [2]);
    }

    #[test]
    fn rows_that_disagree_are_refused() {
        let dist = || DistTensorData::new(ints(&[1]));
        let code = |second: Instance| {
            stacked(&[instance([("x", dist().into())]), second]).unwrap_err().code()
        };
        let with = |data: DistTensorData| instance([("x", data.into())]);
        assert_eq!(code(with(DistTensorData::new(ints(&[1, 2])))), "ragged-field");
        assert_eq!(
            code(with(DistTensorData::new(Tensor::new(&[1], &[1f32]).unwrap()))),
            "field-mismatch"
        );
        assert_eq!(
            code(with(dist().with_sbp("broadcast", "broadcast").unwrap())),
            "field-mismatch"
        );
        assert_eq!(code(with(dist().with_placement_idx(-1))), "field-mismatch");
        assert_eq!(code(Instance::new()), "missing-field");
        assert_eq!(stacked(&[]).unwrap_err().code(), "bad-argument");
        assert_eq!(
            stacked(&[instance([("x", Field::Text("a".into()))])]).unwrap_err().code(),
            "field-mismatch"
        );
    }

    #[test]
    fn a_field_that_the_first_row_lacks_is_dropped_with_a_warning() {
        let rows = [Instance::new(), instance([("late", ints(&[1]).into())])];
        let Stacked { batch, faults, .. } =
            stack(&rows, &Device::cpu(), &|index| format!("row {index}")).unwrap();
        assert!(batch.is_empty());
        assert_eq!(
            faults[0].diagnostic.to_string(),
            "warning[field-dropped] field `late` is dropped in row 1, but missing in row 0"
        );
    }
}
