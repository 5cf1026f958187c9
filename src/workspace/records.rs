//! The checkpoint and the capture that a config names, and what the config predicts for a capture.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{Device, Tensor};

use super::{Prepared, Request, Snapshot};
use crate::config::resolve_path;
use crate::data::Cursor;
use crate::diagnostic::{Code, Diagnostic, Problems, Result, Severity};
use crate::exec::{Extent, Run};
use crate::formats::Touched;
use crate::record::{self, Capture, Comparison, Prediction, RecordConfig, Step};

/// The newest step of the config's capture.
pub(super) fn newest_step(
    config: &RecordConfig,
    folder: &Path,
    touched: &Touched,
    problems: &mut Problems,
) -> Option<Step> {
    let listed = Capture::list(&resolve_path(folder, config.capture.as_ref()?), touched);
    let capture = problems.keep(listed.map_err(|waiting| waiting.severity(Severity::Note)))?;
    let (&number, files) = capture.steps.last_key_value()?;
    files.iter().for_each(|file| _ = touched.add(file));
    problems.keep(capture.read(number))
}

impl Snapshot {
    pub(super) fn add_records(
        &mut self,
        config: &RecordConfig,
        step: Option<Step>,
        touched: &Touched,
    ) {
        let mut problems = std::mem::take(&mut self.problems);
        if let Some(mut step) = step {
            step.mesh.take_roles_from(&self.plan.topology.mesh);
            let mut findings = problems.keep(step.faults()).unwrap_or_default();
            if !self.tasks().is_empty() || self.plan.graph.has_model() {
                findings.extend(problems.keep(self.compare(&step, false)).unwrap_or_default());
            }
            self.recorded.extend(problems.keep(step.tensors(&findings)).unwrap_or_default());
            problems.extend(findings);
        }
        let path = config.checkpoint.as_ref().map(|path| resolve_path(&self.planner.folder, path));
        if let Some((tensors, faults)) =
            path.and_then(|path| problems.keep(record::open_checkpoint(&path, &self.plan, touched)))
        {
            problems.extend(faults);
            problems.extend(record::findings(&tensors));
            self.recorded.extend(tensors);
        }
        self.problems = problems.sorted();
    }

    /// Each step of `capture`, or `only` that one, against the prediction. The config's errors come first.
    pub fn compare_capture(&self, capture: &Capture, only: Option<usize>) -> Result<Comparison> {
        let Comparison { steps, findings } =
            capture.compare_steps(capture.numbers(only), |step| {
                step.mesh.take_roles_from(&self.plan.topology.mesh);
                Ok([step.faults()?, self.compare(step, true)?].concat())
            })?;
        let errors = self.problems.iter().filter(|problem| problem.is_error()).cloned();
        Ok(Comparison { steps, findings: errors.chain(findings).collect() })
    }

    /// How `step` differs from the prediction. Its outputs and gradients are compared only if the
    /// model `may_run`.
    fn compare(&self, step: &Step, may_run: bool) -> Result<Vec<Diagnostic>> {
        record::against_prediction(
            step,
            &self.plan,
            &AtStep { snapshot: self, step: step.number, may_run },
        )
    }
}

struct AtStep<'a> {
    snapshot: &'a Snapshot,
    /// Counted across epochs.
    step: usize,
    may_run: bool,
}

impl AtStep<'_> {
    fn cursor(&self, rank: usize) -> Result<Cursor> {
        let loader = self.snapshot.loader.as_ref().map_err(Clone::clone)?;
        let steps = if loader.is_endless() { usize::MAX } else { loader.steps().max(1) };
        Ok(Cursor { epoch: self.step / steps, step: self.step % steps, micro: 0, rank })
    }

    fn prepare(&self, rank: usize, extent: Extent) -> Result<Prepared> {
        if !self.may_run {
            return Err(Diagnostic::new(
                Code::NotCompared,
                "only `shardscope diff` runs the model for that",
            ));
        }
        self.snapshot.prepare(&Request { cursor: self.cursor(rank)?, inputs: None, extent })
    }
}

impl Prediction for AtStep<'_> {
    fn batch(&self, rank: usize) -> Result<Option<HashMap<String, Tensor>>> {
        let loader = self.snapshot.loader.as_ref().map_err(Clone::clone)?;
        if loader.tasks.is_empty() {
            return Ok(None);
        }
        let batch = loader.batch(self.cursor(rank)?, &crate::device::Device::cpu())?;
        batch
            .fields
            .iter()
            .map(|field| Ok((field.name.clone(), field.tensor.to_computed(&Device::Cpu)?)))
            .collect::<Result<_>>()
            .map(Some)
    }

    fn run(&self, rank: usize) -> Result<Run> {
        Ok(Run::new(self.prepare(rank, Extent::Forward)?.passes, Extent::Forward, 0))
    }

    fn whole_step(&self) -> Result<Run> {
        let loader = self.snapshot.loader.as_ref().map_err(Clone::clone)?;
        if loader.settings.accumulation > 1 {
            let why = "a step has several microbatches, and a run takes one";
            return Err(Diagnostic::new(Code::NotCompared, why));
        }
        let Prepared { passes, notes, .. } = self.prepare(0, Extent::Step)?;
        // A gradient depends on every layer and every data rank.
        match notes.into_iter().find(|note| note.code == Code::ReducedRun) {
            Some(reduced) => Err(reduced),
            None => Ok(Run::new(passes, Extent::Step, 0)),
        }
    }
}
