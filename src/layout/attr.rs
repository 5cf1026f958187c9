//! Paddle's distributed attributes of tensors and operators.

use std::fmt;

use super::{DimsMapping, Submesh};
use crate::diagnostic::{Code, Diagnostic, Result, words};

/// A part of an attribute, and whether the user set it.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Marked<T> {
    pub value: T,
    pub annotated: bool,
}

impl<T> Marked<T> {
    pub fn new(value: T, annotated: bool) -> Self {
        Self { value, annotated }
    }

    pub fn mark(&self) -> &'static str {
        if self.annotated { "annotated" } else { "non-annotated" }
    }
}

impl<T> Marked<Option<T>> {
    /// A part that has a value only if the user gave one.
    pub fn given(value: Option<T>) -> Self {
        Self { annotated: value.is_some(), value }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Validity {
    Valid,
    /// There is no dims_mapping to judge. Paddle raises here.
    Unset,
    Invalid(Diagnostic),
    /// Paddle passes every reader. This is the fault, if any, that it thereby overlooks.
    Exempt(Option<Diagnostic>),
}

impl Validity {
    /// From each mapping's verdict, or `None` where there is no mapping.
    fn judge(verdicts: impl IntoIterator<Item = Option<Result<()>>>, reader: bool) -> Self {
        let verdicts: Vec<_> = verdicts.into_iter().collect();
        let unset = verdicts.iter().any(Option::is_none);
        match verdicts.into_iter().flatten().find_map(Result::err) {
            fault if reader => Self::Exempt(fault),
            Some(fault) => Self::Invalid(fault),
            None if unset => Self::Unset,
            None => Self::Valid,
        }
    }

    /// Paddle's `is_valid()`, where it has an answer.
    pub fn passes(&self) -> Option<bool> {
        match self {
            Self::Valid | Self::Exempt(_) => Some(true),
            Self::Invalid(_) => Some(false),
            Self::Unset => None,
        }
    }

    pub fn finding(&self) -> Option<Diagnostic> {
        match self {
            Self::Invalid(fault) => Some(fault.clone()),
            Self::Exempt(Some(fault)) => {
                let message = format!("passes only as a reader: {}", fault.message);
                Some(Diagnostic {
                    help: fault.help.clone(),
                    ..Diagnostic::new(Code::ReaderExempt, message)
                })
            }
            _ => None,
        }
    }
}

fn verdict(mapping: &Option<DimsMapping>, ndim: usize, mesh: &Submesh) -> Option<Result<()>> {
    Some(mapping.as_ref()?.resolve(ndim, mesh.grid()).map(drop))
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorAttr {
    pub name: String,
    pub id: usize,
    /// The number of dims of the tensor itself. Validity goes by this, never by `shape`.
    pub ndim: usize,
    pub is_reader: bool,
    pub is_parameter: bool,
    pub process_mesh: Marked<Submesh>,
    pub dims_mapping: Marked<Option<DimsMapping>>,
    pub shard_mask: Marked<Option<Vec<i64>>>,
    pub offload_device: Marked<Option<String>>,
    pub shape: Marked<Vec<i64>>,
}

impl TensorAttr {
    pub fn validity(&self) -> Validity {
        let verdict = verdict(&self.dims_mapping.value, self.ndim, &self.process_mesh.value);
        Validity::judge([verdict], self.is_reader)
    }
}

/// One input or output of an operator.
#[derive(Clone, Debug, PartialEq)]
pub struct OpOperand {
    pub name: String,
    pub shape: Vec<i64>,
    pub dims_mapping: Marked<Option<DimsMapping>>,
    pub is_parameter: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpAttr {
    pub op_type: String,
    pub id: usize,
    pub process_mesh: Marked<Submesh>,
    pub inputs: Vec<OpOperand>,
    pub outputs: Vec<OpOperand>,
    pub pipeline_stage: Option<usize>,
    pub impl_idx: Option<i64>,
}

impl OpAttr {
    /// Paddle looks for the letters anywhere in the type, so `spread` is a reader too.
    pub fn is_reader(&self) -> bool {
        self.op_type.contains("read")
    }

    pub fn operands(&self) -> impl Iterator<Item = (&'static str, &OpOperand)> {
        let inputs = self.inputs.iter().map(|operand| ("input", operand));
        inputs.chain(self.outputs.iter().map(|operand| ("output", operand)))
    }

    pub fn validity(&self) -> Validity {
        let verdicts = self.operands().map(|(side, operand)| {
            let OpOperand { name, shape, dims_mapping, .. } = operand;
            let verdict = verdict(&dims_mapping.value, shape.len(), &self.process_mesh.value)?;
            Some(verdict.map_err(|fault| fault.context(format_args!("{side} `{name}`"))))
        });
        Validity::judge(verdicts, self.is_reader())
    }
}

fn or_none(value: Option<impl fmt::Display>) -> String {
    value.map_or("None".to_owned(), |value| value.to_string())
}

fn write_mesh(f: &mut fmt::Formatter, mesh: &Marked<Submesh>) -> fmt::Result {
    let (shape, group) = (words::list(mesh.value.grid().shape()), mesh.value.abridged(32));
    write!(f, ", process_mesh ({}): shape {shape} and process group {group}", mesh.mark())
}

/// The text that Paddle logs, so that the two can be compared.
impl fmt::Display for TensorAttr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { dims_mapping, shard_mask, offload_device, .. } = self;
        write!(f, "{{tensor name: {}, tensor id: {}", self.name, self.id)?;
        write_mesh(f, &self.process_mesh)?;
        write!(f, ", is_parameter: {}", if self.is_parameter { "True" } else { "False" })?;
        for (part, mark, value) in [
            ("dims_mapping", dims_mapping.mark(), or_none(dims_mapping.value.as_ref())),
            ("shard_mask", shard_mask.mark(), or_none(shard_mask.value.as_ref().map(words::list))),
            ("offload_device", offload_device.mark(), or_none(offload_device.value.as_ref())),
        ] {
            write!(f, ", {part} ({mark}): {value}")?;
        }
        f.write_str(" }")
    }
}

impl fmt::Display for OpAttr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{{op type: {}, op id: {}", self.op_type, self.id)?;
        write_mesh(f, &self.process_mesh)?;
        for (side, OpOperand { name, dims_mapping, is_parameter, .. }) in self.operands() {
            let kind = if *is_parameter { "parameter" } else { "non-parameter" };
            let (mark, mapping) = (dims_mapping.mark(), or_none(dims_mapping.value.as_ref()));
            write!(f, ", {name}'s dims_mapping ({side}, {mark}, {kind}): {mapping}")?;
        }
        let (stage, index) = (or_none(self.pipeline_stage), or_none(self.impl_idx));
        write!(f, ", pipeline stage: {stage}, dist_impl idx: {index} }}")
    }
}
