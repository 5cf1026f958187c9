//! What is known of one tensor: its layout, and beside it what the user wrote.

use std::sync::Arc;

use super::spec::TensorEntry;
use crate::device::DType;
use crate::diagnostic::{Diagnostic, Located, Location, words};
use crate::layout::{
    DimsMapping, Framework, Layout, Marked, Notation, Sharding, Submesh, TensorAttr,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TensorKind {
    Input,
    Weight,
    Activation,
    /// It exists only in the config.
    Declared,
}

#[derive(Clone, Debug)]
pub struct PlannedTensor {
    pub name: String,
    pub(super) id: usize,
    pub kind: TensorKind,
    pub dtype: Option<DType>,
    /// A declared tensor may have -1 for a size that varies.
    pub shape: Vec<i64>,
    pub submesh: Submesh,
    pub(super) framework: Framework,
    /// `None` if nothing gives it a layout, or if what does is at fault.
    pub layout: Option<Layout>,
    pub(super) origin: Origin,
    /// The entry that names the tensor itself.
    pub(super) entry: Option<Arc<TensorEntry>>,
    /// The line that has FSDP shard it.
    pub(super) fsdp_at: Option<Location>,
    pub(super) is_parameter: bool,
    pub is_trained: bool,
    /// Its layout is at fault, or is a guess because it comes after a fault.
    pub is_in_doubt: bool,
    /// What PyTorch knows of its layout.
    pub tracking: Option<&'static str>,
    pub findings: Vec<Diagnostic>,
}

/// Where a tensor's layout comes from.
#[derive(Clone, Debug)]
pub(super) enum Origin {
    /// Its batch field, with the line that places that.
    Field(Option<Location>),
    /// A weight that nothing names, or a tensor that has no layout.
    Default,
    Style(Arc<TensorEntry>),
    /// The notation of its `entry`.
    Notation,
    Inferred(String),
}

impl PlannedTensor {
    pub fn sharding(&self) -> Option<Sharding> {
        let layout = self.layout.clone().filter(|_| self.shape.iter().all(|&size| size >= 0))?;
        Some(self.in_layout(layout))
    }

    pub fn replicated(&self) -> Sharding {
        self.in_layout(Layout::replicated(self.shape.len()))
    }

    fn in_layout(&self, layout: Layout) -> Sharding {
        Sharding {
            shape: self.sizes(),
            layout,
            submesh: self.submesh.clone(),
            framework: self.framework,
        }
    }

    pub(super) fn set(&mut self, sharding: Sharding) {
        (self.layout, self.submesh) = (Some(sharding.layout), sharding.submesh);
    }

    pub(super) fn sizes(&self) -> Vec<usize> {
        self.shape.iter().map(|&size| size.max(0) as usize).collect()
    }

    /// `bf16[576,576]`.
    pub fn type_text(&self) -> String {
        format!("{}{}", self.dtype.map_or("", DType::short), words::dims(&self.shape))
    }

    /// The entry whose style or notation lays it out.
    pub(super) fn laid_out_by(&self) -> Option<&TensorEntry> {
        match &self.origin {
            Origin::Style(entry) => Some(entry),
            Origin::Notation => self.entry.as_deref(),
            _ => None,
        }
    }

    pub fn is_annotated(&self) -> bool {
        self.laid_out_by().is_some()
    }

    pub fn written(&self) -> Option<(&Notation, &Location)> {
        let Located { value, at } = self.laid_out_by()?.notation.as_ref()?;
        Some((value.as_ref().ok()?, at))
    }

    /// Whether `process_mesh` has put it on its ranks.
    pub(super) fn has_listed_ranks(&self) -> bool {
        let listed = self.entry.as_ref().and_then(|entry| entry.process_mesh.as_ref());
        listed.is_some_and(|listed| self.submesh.ranks().eq(listed.ranks.iter().copied()))
    }

    /// The line that puts it on its ranks.
    pub(super) fn placed_at(&self) -> Option<&Location> {
        match &self.origin {
            Origin::Field(at) => at.as_ref(),
            _ => Some(&self.entry.as_ref()?.process_mesh.as_ref()?.at),
        }
    }

    /// For each position of its ranks, whether it holds its shard. `None` if all do.
    pub fn holders(&self) -> Option<Vec<bool>> {
        let mask = &self.entry.as_ref()?.shard_mask.as_ref()?.0;
        let fits = mask.len() == self.submesh.grid().ranks()
            && mask.iter().all(|entry| [0, 1].contains(entry));
        fits.then(|| mask.iter().map(|&entry| entry == 1).collect())
    }

    pub fn is_offloaded(&self) -> bool {
        let device = self.entry.as_ref().and_then(|entry| entry.offload_device.as_ref());
        device.is_some_and(|device| device.eq_ignore_ascii_case("cpu"))
    }

    /// Why it has its layout.
    pub fn reason(&self) -> Option<String> {
        let reason = match &self.origin {
            Origin::Field(_) => "its batch field's sbp".to_owned(),
            Origin::Default => {
                self.layout.as_ref().map(|_| "no entry names it, so it is replicated".to_owned())?
            }
            Origin::Style(entry) => {
                format!(
                    "{}: {}",
                    entry.at().short(),
                    entry.style().map_or("a style at fault", |style| style.name())
                )
            }
            Origin::Notation => {
                let (notation, at) = self.written()?;
                format!("{}: {} = {notation}", at.short(), notation.syntax().key())
            }
            Origin::Inferred(reason) => reason.clone(),
        };
        let fsdp =
            self.fsdp_at.as_ref().map(|at| format!("; then FSDP shards it ({})", at.short()));
        Some(reason + &fsdp.unwrap_or_default())
    }

    /// As Paddle would hold it.
    pub fn attr(&self) -> TensorAttr {
        let entry = self.entry.as_deref();
        let written = self.written().filter(|_| self.fsdp_at.is_none());
        let mapping = written.and_then(|(notation, _)| notation.as_dims_mapping().cloned());
        let shape = entry.and_then(|entry| entry.shape.as_deref());
        TensorAttr {
            name: self.name.clone(),
            id: self.id,
            ndim: self.shape.len(),
            is_reader: entry.is_some_and(|entry| entry.reader),
            is_parameter: entry.and_then(|entry| entry.parameter).unwrap_or(self.is_parameter),
            process_mesh: Marked::new(self.submesh.clone(), self.has_listed_ranks()),
            dims_mapping: Marked::new(
                mapping.or(self.layout.as_ref().map(DimsMapping::of)),
                self.is_annotated(),
            ),
            shard_mask: Marked::given(
                entry.and_then(|entry| Some(entry.shard_mask.as_ref()?.0.clone())),
            ),
            offload_device: Marked::given(
                entry.and_then(|entry| entry.offload_device.as_deref().cloned()),
            ),
            shape: Marked::new(shape.unwrap_or(&self.shape).clone(), shape.is_some()),
        }
    }
}
