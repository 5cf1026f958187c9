//! Searching, filtering and sampling a task's rows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::app::{App, Generation};
use super::panes;
use crate::data::Task;
use crate::diagnostic::{Code, Diagnostic, Rows, Subject};
use crate::formats::Datum;
use crate::progress::Progress;
use rand_mt::Mt;

const SAMPLE_SIZE: usize = 50;

/// Which rows the user has asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum Pick {
    /// Rows with this text in a value, to step through.
    Search(String),
    /// The same, with the others hidden.
    Filter(String),
    /// Random rows, from this seed.
    Sample(u32),
    /// Those that have this kind of problem now.
    Faulty(Code),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PickQuery {
    generation: Generation,
    pub task: usize,
    pub pick: Pick,
    /// For [`Pick::Faulty`], the rows of each finding.
    faulty: Vec<Rows>,
}

pub struct Picked {
    pub query: PickQuery,
    /// Ascending.
    pub rows: Vec<u32>,
}

/// Stops its search when it is dropped.
#[derive(Default)]
pub struct Running(pub Arc<Progress>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.cancelled.store(true, Relaxed);
    }
}

impl PickQuery {
    pub fn of(app: &App) -> Option<Self> {
        let (generation, task) = (app.shown.as_ref()?.generation, panes::data::task(app)?.index);
        let pick = app.selection.pick.clone()?;
        let is_of_task = |problem: &Diagnostic| match problem.subject {
            Some(Subject::Row { task: of_row, .. }) => of_row == task,
            _ => false,
        };
        let faulty = match pick {
            Pick::Faulty(_) if app.audit.is_some() => return None,
            Pick::Faulty(code) => app
                .problems()
                .into_iter()
                .filter(|problem| problem.code == code && is_of_task(problem))
                .map(|problem| problem.rows)
                .collect(),
            _ => Vec::new(),
        };
        Some(Self { generation, task, pick, faulty })
    }

    /// `None` if it was stopped.
    pub fn answer(self, task: &Task, progress: &Progress) -> Option<Picked> {
        let rows = match &self.pick {
            Pick::Search(text) | Pick::Filter(text) => {
                task.search(|row| row.values().any(|value| holds(value, text)), progress)?
            }
            Pick::Faulty(_) => {
                let rows =
                    self.faulty.iter().flat_map(|rows| rows.iter().map(|&(row, _)| row as u32));
                BTreeSet::from_iter(rows).into_iter().collect()
            }
            Pick::Sample(seed) => {
                let (mut random, mut rows, all) =
                    (Mt::new(*seed), BTreeSet::new(), task.file.len());
                while rows.len() < SAMPLE_SIZE.min(all) {
                    rows.insert((random.next_u64() % all as u64) as u32);
                }
                rows.into_iter().collect()
            }
        };
        Some(Picked { query: self, rows })
    }
}

/// Letter case counts only if `text` has a capital.
fn holds(value: &Datum, text: &str) -> bool {
    match value {
        Datum::Text(said) if text.contains(char::is_uppercase) => said.contains(text),
        Datum::Text(said) => said.to_lowercase().contains(text),
        Datum::List(items) => items.iter().any(|item| holds(item, text)),
        Datum::Map(entries) => entries.values().any(|item| holds(item, text)),
        Datum::Bytes(_) => false,
        _ => value.to_string().eq(text),
    }
}
