//! The worker that finds the rows of a search, a filter or a sample.

use std::collections::BTreeSet;

use crate::data::Task;
use crate::diagnostic::{Code, Diagnostic, Rows, Subject};
use crate::progress::Progress;
use crate::tui::base::loaded::Generation;
use crate::tui::base::scene::Scene;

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

impl PickQuery {
    pub fn new(pick: Pick, task: usize, scene: &Scene) -> Option<Self> {
        let generation = scene.answers.generation()?;
        let is_of_task = |problem: &Diagnostic| match problem.subject {
            Some(Subject::Row { task: of_row, .. }) => of_row == task,
            _ => false,
        };
        let faulty = match pick {
            Pick::Faulty(_) if scene.answers.audit.is_some() => return None,
            Pick::Faulty(code) => scene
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
            Pick::Search(text) | Pick::Filter(text) => task.rows_with_text(text, progress)?,
            Pick::Faulty(_) => {
                let rows =
                    self.faulty.iter().flat_map(|rows| rows.iter().map(|&(row, _)| row as u32));
                BTreeSet::from_iter(rows).into_iter().collect()
            }
            Pick::Sample(seed) => task.random_rows(SAMPLE_SIZE, *seed),
        };
        Some(Picked { query: self, rows })
    }
}
