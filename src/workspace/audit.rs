//! Every problem of a snapshot, including those that take a pass over all of the data.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, PoisonError};

use super::{Snapshot, Workspace};
use crate::data::{BuildKey, Cursor, Survey, Task};
use crate::device::Device;
use crate::diagnostic::{Code, Diagnostic, Problems, Subject, words};
use crate::layout::Placement;
use crate::models::Feed;
use crate::plan::Value;
use crate::progress::Progress;

#[derive(Debug)]
pub(super) struct SurveyJob {
    key: (usize, BuildKey),
    progress: Progress,
    result: OnceLock<Option<Arc<Survey>>>,
}

/// A pass over a snapshot's data, which may have been made, or begun, for an earlier snapshot.
#[derive(Clone, Debug)]
pub struct Audit {
    snapshot: Arc<Snapshot>,
    jobs: Vec<Arc<SurveyJob>>,
}

pub struct Audited {
    pub problems: Problems,
    /// For each task.
    pub surveys: Vec<Arc<Survey>>,
}

impl Workspace {
    /// Cancels the passes that `snapshot` has no use for.
    pub fn audit(&self, snapshot: Arc<Snapshot>) -> Audit {
        let mut earlier = self.surveys.lock().unwrap_or_else(PoisonError::into_inner);
        let job = |task: &Task| {
            let key = (task.index, task.key());
            match earlier.iter().position(|job| job.key == key && !job.progress.is_cancelled()) {
                Some(found) => earlier.swap_remove(found),
                None => Arc::new(SurveyJob {
                    key,
                    progress: Progress::default(),
                    result: OnceLock::new(),
                }),
            }
        };
        let jobs: Vec<_> = snapshot.tasks().iter().map(job).collect();
        cancel(&std::mem::replace(&mut *earlier, jobs.clone()));
        Audit { snapshot, jobs }
    }

    pub(super) fn cancel_surveys(&self) {
        cancel(&self.surveys.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

fn cancel(jobs: &[Arc<SurveyJob>]) {
    jobs.iter().for_each(|job| job.progress.cancel());
}

impl Audit {
    /// Rows read so far, and in all.
    pub fn progress(&self) -> (usize, usize) {
        let done = self.jobs.iter().map(|job| job.progress.done.load(Relaxed)).sum();
        (done, self.snapshot.tasks().iter().map(|task| task.file.len()).sum())
    }

    pub fn tasks(&self) -> &[Task] {
        self.snapshot.tasks()
    }

    pub fn cancel(&self) {
        cancel(&self.jobs);
    }

    /// Blocks until every row has been read. `None` if it was cancelled.
    pub fn finish(&self) -> Option<Audited> {
        let surveys = self.jobs.iter().zip(self.snapshot.tasks()).map(|(job, task)| {
            job.result.get_or_init(|| Survey::run(task, &job.progress).map(Arc::new)).clone()
        });
        let (surveys, mut problems) =
            (surveys.collect::<Option<Vec<_>>>()?, self.snapshot.problems.clone());
        if let Ok(loader) = &self.snapshot.loader {
            let surveys: Vec<_> = surveys.iter().map(|survey| &**survey).collect();
            problems.extend(
                loader
                    .verdicts(&surveys)
                    .into_iter()
                    .filter(|problem| !self.snapshot.explains(problem)),
            );
            problems.extend(self.snapshot.faults_at_other_lengths(loader.batch_lengths(&surveys)));
        }
        Some(Audited { problems: self.snapshot.with_first_batch(problems), surveys })
    }
}

impl Snapshot {
    pub fn tasks(&self) -> &[Task] {
        self.loader.as_ref().map_or(&[], |loader| &loader.tasks)
    }

    pub fn with_first_batch(&self, mut known: Problems) -> Problems {
        let loader = self.loader.as_ref().ok().filter(|loader| loader.steps() > 0);
        let first =
            loader.and_then(|loader| known.keep(loader.batch(Cursor::default(), &Device::cpu())));
        let known = known.into_iter().map(|problem| self.in_jobs_terms(problem)).collect();
        self.with_batch(known, first.iter().flat_map(|batch| &*batch.problems))
    }

    fn in_jobs_terms(&self, problem: Diagnostic) -> Diagnostic {
        match &self.job {
            Some(job) => job.in_its_terms(problem),
            None => problem,
        }
    }

    /// Adds those of a batch's problems that `known` does not already speak of.
    pub fn with_batch<'a>(
        &self,
        mut known: Problems,
        batch: impl IntoIterator<Item = &'a Diagnostic>,
    ) -> Problems {
        for problem in batch.into_iter().filter(|problem| !self.explains(problem)) {
            let about_rows = matches!(problem.subject, Some(Subject::Row { .. }));
            if !known.iter().any(|other| {
                other.code == problem.code && (about_rows || other.subject == problem.subject)
            }) {
                known.push(self.in_jobs_terms(problem.clone()));
            }
        }
        known.sorted()
    }

    /// The plan is judged for `max_length`, but a shorter batch may not divide as that does.
    fn faults_at_other_lengths(
        &self,
        mut lengths: impl Iterator<Item = (usize, usize)>,
    ) -> Vec<Diagnostic> {
        let (plan, planner) = (&self.plan, &self.planner);
        let shards_length = |value: &Value| {
            value.layout.placement_on(plan.tp) == Placement::Shard(1)
                && plan.graph.shape(value.node)[1] == planner.feed.length
        };
        let of_tp = if plan.flow.values.iter().any(shards_length) {
            plan.grid.group_size(plan.tp)
        } else {
            1
        };
        let of_cp = plan.annotations.sequence.as_ref().map_or(1, |(_, split)| {
            split.segments.len().max(1) * plan.grid.group_size(plan.context_axes)
        });
        let model = planner.model.as_ref().filter(|_| of_tp * of_cp > 1);
        let uneven =
            model.and_then(|_| lengths.find(|&(_, length)| !length.is_multiple_of(of_tp * of_cp)));
        let (Some((model, _)), Some((batch, length))) = (model, uneven) else { return Vec::new() };
        let mut found = Problems::default();
        if let Ok(graph) = model.trace(Feed { length, ..planner.feed }, &Default::default()) {
            planner.plan(graph, &plan.topology, &mut found);
        }
        let is_new = |fault: &Diagnostic| {
            fault.is_error() && self.problems.iter().all(|known| known.code != fault.code)
        };
        let in_batch = |fault: Diagnostic| {
            let fault = fault
                .context(format!("batch {batch} is padded to {}", words::count(length, "token")));
            match fault.code {
                Code::CannotSplit => fault.help("set padding = \"max_length\" under [loader]"),
                _ => fault.help("set padding = \"max_length\" under [loader], or keep the sequence a DTensor, with local_output = false"),
            }
        };
        found.into_iter().filter(is_new).take(1).map(in_batch).collect()
    }

    fn explains(&self, problem: &Diagnostic) -> bool {
        if self.job.as_ref().is_some_and(|job| job.handled.contains(&problem.code)) {
            return true;
        }
        problem.code == Code::NoTokenizer && self.tokenizer_explained
    }
}
