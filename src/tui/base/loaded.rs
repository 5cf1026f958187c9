//! What a load and the batch's worker give to all panes.

use std::ops::Range;
use std::sync::Arc;

use crate::data::{Batch, BuildKey, StepBatch};
use crate::diagnostic::{Diagnostic, Result};
use crate::view::catalog::Catalog;
use crate::view::gallery::Gallery;
use crate::view::outline::Outline;
use crate::view::text::Line;
use crate::workspace::Snapshot;

/// Numbers the loads, because a slow one can finish after its successor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Generation(pub u64);

/// The last config that could be read, and its answers.
#[derive(Clone)]
pub struct Shown {
    pub generation: Generation,
    pub snapshot: Arc<Snapshot>,
    pub outline: Arc<Outline>,
    pub catalog: Arc<Catalog>,
}

pub struct BatchPage {
    pub generation: Generation,
    pub batch: Result<Arc<Batch>>,
    /// Why the GPU that was asked for cannot be had.
    pub no_gpu: Option<Diagnostic>,
    /// What the values were made from, besides the row numbers.
    pub source: Option<BuildKey>,
    /// The field and the slots that `values` shows.
    pub field: usize,
    pub slots: Range<usize>,
    pub values: Result<Vec<Line>>,
    /// The selected slot's tokens, and those of the next ones as far as the screen goes.
    pub text: Vec<Line>,
    pub gallery: Gallery,
    /// Every rank's batches, while they are asked for.
    pub step: Option<Result<Arc<[StepBatch]>>>,
}
