//! The worker that finds which rows are listed, and in what order.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rayon::prelude::*;
use roaring::RoaringBitmap;

use crate::data::{Column, Condition, Exclusion, Survey, Task};
use crate::diagnostic::{Chosen, Code, Result, Rows};
use crate::progress::Progress;
use crate::tui::base::loaded::Generation;
use crate::tui::base::scene::Scene;
use crate::workspace::{Scores, Snapshot};

const SAMPLE_SIZE: usize = 50;

/// Which rows the user has asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum Pick {
    /// Rows with this text in a value, to step through.
    Search(String),
    /// Only those that meet this condition, or if it is none, that have this text.
    Filter(String),
    /// Random rows, from this seed.
    Sample(u32),
    /// Those that have this kind of problem now.
    Faulty(Code),
    /// Those of these steps, as the log numbers them.
    Steps(RangeInclusive<usize>),
    Marked(Arc<RoaringBitmap>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum SortKey {
    Length,
    Trained,
    Loss,
    Column(Column),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub key: SortKey,
    pub is_descending: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListQuery {
    generation: Generation,
    task: usize,
    pub pick: Option<Pick>,
    pub order: Option<Order>,
    /// For [`Pick::Faulty`], the rows of each finding.
    faulty: Vec<Rows>,
    /// The version of the losses, if the order depends on them.
    scored: usize,
}

pub struct Listing {
    pub query: ListQuery,
    pub found: Result<Found>,
}

#[derive(Clone)]
pub struct Found {
    pub rows: Arc<RoaringBitmap>,
    /// How `filter` would name those rows.
    pub reason: Option<Exclusion>,
    /// Those, or during a search all rows, if an order is asked for.
    pub sorted: Option<Vec<u32>>,
}

/// Keeps the last pick's rows, so that another order does not look for them again.
#[derive(Default)]
pub struct Lister(Option<(ListQuery, Found)>);

impl SortKey {
    pub fn named(name: &str) -> Self {
        let known =
            [Self::Length, Self::Trained, Self::Loss].into_iter().find(|key| key.name() == name);
        known.unwrap_or(Self::Column(Column(name.trim_start_matches('.').to_owned())))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Length => "length",
            Self::Trained => "trained",
            Self::Loss => "loss",
            Self::Column(column) => &column.0,
        }
    }

    /// `None` for a column, and for a row that has no such figure.
    pub fn figure(
        &self,
        row: usize,
        survey: Option<&Survey>,
        scores: Option<&Scores>,
    ) -> Option<f32> {
        match self {
            Self::Length => survey?.length(row).map(|it| it as f32),
            Self::Trained => survey?.trained_tokens(row).map(|it| it as f32),
            Self::Loss => scores?.loss(row),
            Self::Column(_) => None,
        }
    }
}

impl ListQuery {
    /// `None` if all rows are listed as they stand, or while it has to wait for the check.
    pub fn new(
        pick: Option<Pick>,
        order: Option<Order>,
        task: &Task,
        scene: &Scene,
    ) -> Option<Self> {
        let (answers, key) = (scene.answers, order.as_ref().map(|order| &order.key));
        let faulty = match &pick {
            None if order.is_none() => return None,
            _ if matches!(key, Some(SortKey::Length | SortKey::Trained))
                && answers.survey(task).is_none() =>
            {
                return None;
            }
            Some(Pick::Faulty(_)) if answers.audit.is_some() => return None,
            Some(Pick::Faulty(code)) => (scene.problems().into_iter())
                .filter(|problem| problem.code == *code && task.is_subject_of(problem))
                .map(|problem| problem.rows)
                .collect(),
            _ => Vec::new(),
        };
        let scored = if key == Some(&SortKey::Loss) { answers.scoring.version } else { 0 };
        Some(Self {
            generation: answers.generation()?,
            task: task.index,
            pick,
            order,
            faulty,
            scored,
        })
    }

    /// Whether they differ only in how many losses were known.
    pub fn is_like(&self, other: &Self) -> bool {
        self.picks_as(other) && self.order == other.order
    }

    fn picks_as(&self, other: &Self) -> bool {
        (self.generation, self.task, &self.pick, &self.faulty)
            == (other.generation, other.task, &other.pick, &other.faulty)
    }

    fn picked(
        &self,
        snapshot: &Snapshot,
        survey: Option<&Survey>,
        progress: &Progress,
    ) -> Result<Option<Found>> {
        let (task, mut reason) = (&snapshot.tasks()[self.task], None);
        let rows = match &self.pick {
            None => Some(task.all_rows()),
            Some(Pick::Filter(text)) if let Ok(condition) = text.parse::<Condition>() => {
                match task.rows_where(&condition, progress) {
                    Ok(rows) => {
                        reason = Some(Exclusion::Where(condition));
                        rows
                    }
                    Err(no_column) => match task.rows_with_text(text, progress) {
                        Some(rows) if rows.is_empty() => return Err(no_column),
                        rows => rows,
                    },
                }
            }
            Some(Pick::Search(text) | Pick::Filter(text)) => task.rows_with_text(text, progress),
            Some(Pick::Faulty(code)) => {
                let exclusion = Exclusion::Finding(Chosen::Code(*code));
                let mut rows = exclusion.rows(task, survey, progress)?.unwrap_or_default();
                let surveyed = rows.len();
                rows.extend(
                    self.faulty.iter().flat_map(|rows| rows.iter().map(|&(row, _)| row as u32)),
                );
                reason = (rows.len() == surveyed).then_some(exclusion);
                Some(rows).filter(|_| !progress.is_cancelled())
            }
            Some(Pick::Sample(seed)) => Some(task.random_rows(SAMPLE_SIZE, *seed)),
            Some(Pick::Steps(steps)) => {
                let loader = snapshot.loader.as_ref().map_err(Clone::clone)?;
                Some(loader.rows_in_steps(steps.clone())?.swap_remove(self.task))
            }
            Some(Pick::Marked(rows)) => Some(task.all_rows() & &**rows),
        };
        Ok(rows.map(|rows| Found { rows: rows.into(), reason, sorted: None }))
    }
}

impl Lister {
    /// `None` if it was stopped.
    pub fn answer(
        &mut self,
        query: ListQuery,
        snapshot: &Snapshot,
        survey: Option<&Survey>,
        progress: &Progress,
    ) -> Option<Listing> {
        let found = self.find(&query, snapshot, survey, progress).transpose()?;
        Some(Listing { query, found })
    }

    fn find(
        &mut self,
        query: &ListQuery,
        snapshot: &Snapshot,
        survey: Option<&Survey>,
        progress: &Progress,
    ) -> Result<Option<Found>> {
        if !self.0.as_ref().is_some_and(|(kept, _)| kept.picks_as(query)) {
            self.0 = query.picked(snapshot, survey, progress)?.map(|found| (query.clone(), found));
        }
        let (task, found) =
            (&snapshot.tasks()[query.task], self.0.as_ref().map(|(_, found)| found.clone()));
        let (Some(found), Some(Order { key, is_descending })) = (found.clone(), &query.order)
        else {
            return Ok(found);
        };
        let rows = if let Some(Pick::Search(_)) = query.pick {
            task.all_rows().into()
        } else {
            found.rows.clone()
        };
        let sorted = match key {
            SortKey::Column(column) => {
                task.sorted_by_column(&rows, column, *is_descending, progress)?
            }
            _ => {
                let scores = snapshot.scores.get(query.task).map(|scores| &**scores);
                Some(sorted_by(&rows, *is_descending, |row| key.figure(row, survey, scores)))
            }
        };
        Ok(sorted.map(|sorted| Found { sorted: Some(sorted), ..found }))
    }
}

/// No figure is negative, so their bits are in their order. Rows that have none come last.
fn sorted_by(
    rows: &RoaringBitmap,
    is_descending: bool,
    figure: impl Fn(usize) -> Option<f32>,
) -> Vec<u32> {
    let key = |figure: f32| {
        if is_descending { i32::MAX as u32 - figure.to_bits() } else { figure.to_bits() }
    };
    let mut keyed: Vec<_> =
        rows.iter().map(|row| (figure(row as usize).map_or(u32::MAX, key), row)).collect();
    keyed.par_sort_unstable();
    keyed.iter().map(|&(_, row)| row).collect()
}
