//! The rows that are being scored, for any pane to ask for and to show.

use std::ops::RangeInclusive;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::loaded::Generation;
use crate::diagnostic::{Code, Problems, Result};
use crate::progress::Progress;
use crate::workspace::Snapshot;

#[derive(Clone, Debug, PartialEq)]
pub enum ScoreScope {
    /// As the log numbers them.
    Steps(RangeInclusive<usize>),
    Rows {
        task: usize,
        rows: Arc<RoaringBitmap>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScoreQuery {
    pub generation: Generation,
    scope: ScoreScope,
    /// Tells a request from an earlier one for the same rows.
    number: usize,
}

#[derive(Clone)]
pub struct ScoreReport {
    pub query: ScoreQuery,
    pub done: usize,
    pub all: usize,
    /// `None` until the model is loaded.
    notes: Option<Problems>,
    /// `None` while it goes on.
    pub ending: Option<Result<()>>,
}

/// The losses themselves are in the snapshot, which keeps them over a reload.
#[derive(Default)]
pub struct Scoring {
    wanted: Option<ScoreScope>,
    requests: usize,
    report: Option<ScoreReport>,
    /// Goes up whenever there are more losses.
    pub version: usize,
    pub notes: Problems,
}

impl Scoring {
    pub fn begin(&mut self, scope: ScoreScope) {
        (self.wanted, self.requests) = (Some(scope), self.requests + 1);
    }

    pub fn stop(&mut self) {
        self.wanted = None;
    }

    pub fn query(&self, generation: Option<Generation>) -> Option<ScoreQuery> {
        Some(ScoreQuery {
            generation: generation?,
            scope: self.wanted.clone()?,
            number: self.requests,
        })
    }

    pub fn receive(&mut self, mut report: ScoreReport) {
        self.notes = report.notes.take().unwrap_or(std::mem::take(&mut self.notes));
        (self.report, self.version) = (Some(report), self.version + 1);
    }

    /// Rows done and rows in all, while it runs.
    pub fn progress(&self, generation: Option<Generation>) -> Option<(usize, usize)> {
        let query = self.query(generation)?;
        let is_current = |report: &&ScoreReport| {
            (report.query.generation, report.query.number) == (query.generation, query.number)
        };
        match self.report.as_ref().filter(is_current) {
            Some(report) => report.ending.is_none().then_some((report.done, report.all)),
            None => Some((0, 0)),
        }
    }

    pub fn has_random_weights(&self) -> bool {
        self.notes.iter().any(|note| note.code == Code::RandomWeights)
    }
}

impl ScoreQuery {
    pub fn answer(self, snapshot: &Snapshot, progress: &Progress, reply: &dyn Fn(ScoreReport)) {
        let mut report =
            ScoreReport { query: self.clone(), done: 0, all: 0, notes: None, ending: None };
        let mut score = || {
            let missing = self.missing(snapshot)?;
            report.all = missing.iter().map(|rows| rows.len() as usize).sum();
            if report.all == 0 {
                return Ok(());
            }
            let scorer = snapshot.scorer()?;
            report.notes = Some(scorer.notes.clone());
            for ((task, rows), scores) in
                snapshot.tasks().iter().zip(&missing).zip(&snapshot.scores)
            {
                scorer.score(task, rows, progress, |scored| {
                    report.done += scored.len();
                    scores.add(scored);
                    reply(report.clone());
                })?;
            }
            Ok(())
        };
        report.ending = Some(score());
        reply(report);
    }

    /// For each task.
    fn missing(&self, snapshot: &Snapshot) -> Result<Vec<RoaringBitmap>> {
        let loader = snapshot.loader.as_ref().map_err(Clone::clone)?;
        let wanted =
            match &self.scope {
                ScoreScope::Steps(steps) => loader.rows_in_steps(steps.clone())?,
                ScoreScope::Rows { task, rows } => (loader.tasks.iter())
                    .map(|it| {
                        if it.index == *task {
                            it.all_rows() & &**rows
                        } else {
                            RoaringBitmap::new()
                        }
                    })
                    .collect(),
            };
        Ok(wanted.iter().zip(&snapshot.scores).map(|(rows, scores)| scores.missing(rows)).collect())
    }
}
