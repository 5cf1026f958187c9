//! What a job asks for, as typed values that know their line.

mod glob;
mod parallel;
mod presets;
mod read;
mod style;

use std::sync::Arc;

pub use glob::{Glob, GlobIndex};
pub use parallel::{Balance, ContextMethod, ExpertExchange, ParallelSpec};
pub use presets::Preset;
pub use style::{ExpertStyle, Hook, Style, StyleKind};

use crate::diagnostic::{Located, Location, Result};
use crate::layout::{DimsMapping, Notation, RankGrid};
use crate::models::Loss;

#[derive(Clone, Debug, Default)]
pub struct PlanSpec {
    pub tensors: Vec<Arc<TensorEntry>>,
    pub ops: Vec<OpEntry>,
    pub parallel: ParallelSpec,
    pub memory: MemorySpec,
}

#[derive(Clone, Debug)]
pub struct TensorEntry {
    pub key: Glob,
    /// An error here is the entry's own: the rest of the config still holds.
    pub notation: Option<Located<Result<Notation>>>,
    pub style: Option<Located<Result<Style>>>,
    /// Under torch, each rank holds a local tensor that the job has sharded by hand.
    pub is_local: bool,
    /// It is part of a standard plan, which names modules that not every model has.
    pub is_preset: bool,
    pub process_mesh: Option<Located<RankGrid>>,
    pub shard_mask: Option<Located<ShardMask>>,
    pub offload_device: Option<Located<String>>,
    pub shape: Option<Located<Vec<i64>>>,
    pub parameter: Option<bool>,
    pub reader: bool,
}

#[derive(Clone, Debug)]
pub struct OpEntry {
    pub key: Glob,
    pub op_type: Option<String>,
    pub process_mesh: Option<Located<RankGrid>>,
    pub pipeline_stage: Option<Located<usize>>,
    pub impl_idx: Option<i64>,
    pub inputs: Vec<OperandEntry>,
    pub outputs: Vec<OperandEntry>,
}

#[derive(Clone, Debug)]
pub struct OperandEntry {
    pub name: String,
    pub at: Location,
    pub dims_mapping: Option<DimsMapping>,
    pub shape: Option<Vec<i64>>,
    pub parameter: Option<bool>,
}

/// Paddle's, in row-major order. It may be written flat, or nested like the mesh.
#[derive(Clone, Debug)]
pub struct ShardMask(pub Vec<i64>);

#[derive(Clone, Debug, Default)]
pub struct MemorySpec {
    pub device_size: Option<Located<usize>>,
    pub optimizer: Optimizer,
    pub shards_optimizer: bool,
    /// The optimizer keeps f32 state, and an f32 copy of narrower weights.
    pub has_master_weights: bool,
    pub recomputes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Optimizer {
    #[default]
    Adam,
    Momentum,
    Sgd,
}

impl PlanSpec {
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
            && self.ops.is_empty()
            && self.parallel.preset.is_none()
            && self.parallel.ep.is_none()
    }

    pub fn loss(&self) -> Option<Loss> {
        self.parallel.loss.as_deref().copied()
    }
}

impl TensorEntry {
    pub fn new(key: Glob) -> Self {
        Self {
            key,
            notation: None,
            style: None,
            is_local: false,
            is_preset: false,
            process_mesh: None,
            shard_mask: None,
            offload_device: None,
            shape: None,
            parameter: None,
            reader: false,
        }
    }

    pub fn style(&self) -> Option<&Style> {
        self.style.as_ref()?.value.as_ref().ok()
    }

    /// The line to change.
    pub fn at(&self) -> &Location {
        let style = self.style.as_ref().map(|style| &style.at);
        style.or(self.notation.as_ref().map(|notation| &notation.at)).unwrap_or(&self.key.at)
    }
}
