//! What a real job wrote, its log, checkpoints and captures, held against itself and against the plan.

mod backward;
mod capture;
mod chunks;
mod diff;
mod gradient;
mod log;
mod paired;
mod peers;
mod predicted;
mod steps;

use std::collections::BTreeMap;

pub use capture::{CAPTURE_HELPER, Capture, Step};
pub use chunks::{add_statistics, open_checkpoint};
pub use log::{LossLog, Point};
pub use paired::against_capture;
pub use predicted::{Prediction, against_prediction};
pub use steps::{Agreement, Comparison};

use crate::config::Section;
use crate::diagnostic::{Diagnostic, Located, Problems, Result, grouped};
use crate::layout::Sharding;
use crate::models::StoredTensor;

/// `[job]`.
#[derive(Clone, Debug, Default)]
pub struct RecordConfig {
    pub checkpoint: Option<Located<String>>,
    pub capture: Option<Located<String>>,
    pub log: Option<Located<String>>,
}

impl RecordConfig {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Self> {
        let section = root.section("job", &["checkpoint", "capture", "log"], problems)?;
        Ok(Self {
            checkpoint: section.get("checkpoint")?,
            capture: section.get("capture")?,
            log: section.get("log")?,
        })
    }
}

/// One tensor of a checkpoint or a capture.
#[derive(Clone, Debug)]
pub struct Recorded {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<usize>,
    /// `None` where no layout explains its pieces.
    pub sharding: Option<Sharding>,
    pub findings: Vec<Diagnostic>,
    pub values: Values,
}

pub fn findings(tensors: &[Recorded]) -> Vec<Diagnostic> {
    grouped(tensors.iter().flat_map(|tensor| tensor.findings.clone()), "tensor")
}

#[derive(Clone, Debug)]
pub enum Values {
    Saved(StoredTensor),
    /// What each rank held at a step. A capture keeps none of a parameter's values, and not
    /// every gradient's.
    Captured {
        step: usize,
        ranks: BTreeMap<usize, StoredTensor>,
        /// For a gradient, that of each rank's local tensor. NaN if it is not finite.
        norms: BTreeMap<usize, f64>,
    },
}
