//! What is known of the config, for every pane to read.

use std::sync::Arc;

use super::changes::Changes;
use super::loaded::{BatchPage, Generation, Shown};
use super::scoring::Scoring;
use crate::data::{Batch, Findings, Loader, Survey, Task};
use crate::diagnostic::{Diagnostic, Problems};
use crate::workspace::{Audit, Audited, Scores, Snapshot};

#[derive(Default)]
pub struct Answers {
    pub shown: Option<Shown>,
    /// Why the config on disk cannot be read. Whatever is shown is then out of date.
    pub stale: Option<Problems>,
    pub watch_fault: Option<Diagnostic>,
    /// The pass over the data, while it runs.
    pub audit: Option<Audit>,
    pub audited: Option<Audited>,
    pub batch_page: Option<BatchPage>,
    pub scoring: Scoring,
    pub changes: Changes,
}

impl Answers {
    pub fn generation(&self) -> Option<Generation> {
        self.shown.as_ref().map(|shown| shown.generation)
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.shown.as_ref().map(|shown| &*shown.snapshot)
    }

    /// The batch on screen. While the next is being built, this is the one before.
    pub fn batch(&self) -> Option<&Batch> {
        self.batch_page.as_ref()?.batch.as_deref().ok()
    }

    /// Whether only the first rows are there yet. No load has the first generation.
    pub fn is_preview(&self) -> bool {
        self.generation() == Some(Generation::default())
    }

    pub fn tasks(&self) -> &[Task] {
        self.snapshot().map_or(&[], Snapshot::tasks)
    }

    pub fn loader(&self) -> Option<&Loader> {
        self.snapshot()?.loader.as_ref().ok()
    }

    pub fn steps(&self) -> usize {
        self.loader().map_or(0, Loader::steps)
    }

    pub fn micro_batches(&self, step: usize) -> usize {
        self.loader().map_or(0, |loader| loader.micro_batches(step))
    }

    pub fn ranks(&self) -> usize {
        self.snapshot().map_or(1, |snapshot| snapshot.plan.topology.mesh.ranks())
    }

    /// Rows checked and rows in all, while the check runs.
    pub fn progress(&self) -> Option<(usize, usize)> {
        self.audit.as_ref().map(Audit::progress)
    }

    /// Once the check has read all of the data.
    pub fn survey(&self, task: &Task) -> Option<&Arc<Survey>> {
        self.audited.as_ref()?.surveys.get(task.index)
    }

    pub fn scores(&self, task: &Task) -> Option<&Scores> {
        self.snapshot()?.scores.get(task.index).map(|scores| &**scores)
    }

    /// Rows scored and rows in all, while that goes on.
    pub fn scoring_progress(&self) -> Option<(usize, usize)> {
        self.scoring.progress(self.generation())
    }

    pub(super) fn problems(&self, of_run: &Problems) -> Problems {
        let mut problems = match (&self.stale, &self.shown) {
            (Some(broken), _) => broken.clone(),
            (None, None) => Problems::default(),
            (None, Some(shown)) => self.problems_of_load(shown),
        };
        if self.stale.is_none() {
            let page = self.batch_page.as_ref();
            problems.extend(page.and_then(|page| page.no_gpu.clone()));
            problems.extend(page.and_then(|page| page.values.as_ref().err().cloned()));
            problems.extend(of_run.clone());
            problems.extend(self.scoring.notes.clone());
            let scores = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.scores);
            problems.extend(scores.flat_map(|scores| scores.with_findings(Findings::problems)));
        }
        problems.extend(self.watch_fault.clone());
        problems.by_urgency()
    }

    fn problems_of_load(&self, Shown { snapshot, generation, .. }: &Shown) -> Problems {
        let known = self.audited.as_ref().map_or(&snapshot.problems, |audited| &audited.problems);
        let is_current =
            self.batch_page.as_ref().is_some_and(|page| page.generation == *generation);
        let batch = self.batch().filter(|_| is_current);
        snapshot.with_batch(known.clone(), batch.into_iter().flat_map(|batch| &*batch.problems))
    }
}
