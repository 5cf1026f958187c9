//! The worker that reads the rows on screen.

use std::collections::{BTreeMap, HashSet};

use crate::data::Row;
use crate::tui::base::loaded::Generation;
use crate::view::rows;
use crate::view::style::BAD;
use crate::view::text::{Line, Span, span};
use crate::workspace::Snapshot;

#[derive(Clone, Debug, PartialEq)]
pub struct RowsQuery {
    pub generation: Generation,
    pub task: usize,
    pub row: usize,
    /// A screenful on either side, so that moving finds its neighbours ready.
    pub rows: Vec<usize>,
    pub list_width: usize,
    pub detail_width: usize,
}

pub struct RowsPage {
    pub query: RowsQuery,
    pub entries: BTreeMap<usize, RowEntry>,
    pub detail: Vec<Line>,
    /// The selected row, to copy.
    pub row: Option<Row>,
}

#[derive(PartialEq)]
pub struct RowEntry {
    pub preview: Vec<Span>,
    /// Of the whole row, since a change may lie beyond the preview.
    fingerprint: u64,
}

impl RowsQuery {
    pub fn answer(self, snapshot: &Snapshot) -> RowsPage {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

        let task = &snapshot.tasks()[self.task];
        let entry = |row| match task.file.row(row) {
            Ok(columns) => RowEntry {
                preview: rows::preview(&columns, self.list_width),
                fingerprint: BuildHasherDefault::<DefaultHasher>::default()
                    .hash_one(columns.as_slice()),
            },
            Err(error) => RowEntry { preview: vec![span(error.message, BAD)], fingerprint: 0 },
        };
        let entries = self.rows.iter().map(|&row| (row, entry(row))).collect();
        let (detail, row) = match self.row < task.file.len() {
            true => (rows::stages(task, self.row, self.detail_width), task.file.row(self.row).ok()),
            false => (Vec::new(), None),
        };
        RowsPage { query: self, entries, detail, row }
    }
}

impl RowsPage {
    /// The rows that differ, if `old` is the same task's from before a reload.
    pub fn changed_since(&self, old: &Self) -> Option<HashSet<usize>> {
        let is_comparable = old.query.task == self.query.task
            && ![self.query.generation, Generation::default()].contains(&old.query.generation);
        let differs = |(row, entry): &(&usize, &RowEntry)| {
            old.entries.get(*row).is_some_and(|before| before != *entry)
        };
        is_comparable.then(|| self.entries.iter().filter(differs).map(|(row, _)| *row).collect())
    }
}
