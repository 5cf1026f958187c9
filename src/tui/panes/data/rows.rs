//! The worker that reads the rows on screen.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ratatui::layout::Size;

use crate::data::{Column, Row};
use crate::tui::base::loaded::Generation;
use crate::view::gallery::{Gallery, Graphics};
use crate::view::rows;
use crate::view::style::BAD;
use crate::view::text::{Line, Span, span};
use crate::workspace::Snapshot;

#[derive(Clone, Debug, PartialEq)]
pub struct RowsQuery {
    pub generation: Generation,
    pub task: usize,
    pub row: usize,
    pub is_scored: bool,
    /// A screenful on either side, so that moving finds its neighbours ready.
    pub rows: Vec<usize>,
    /// The one that the rows are sorted by.
    pub first_column: Option<Column>,
    pub list_width: usize,
    pub detail: Size,
}

pub struct RowsPage {
    pub query: RowsQuery,
    pub entries: BTreeMap<usize, RowEntry>,
    pub gallery: Gallery,
    pub detail: Vec<Line>,
    /// The selected row, to copy.
    pub row: Option<Row>,
}

pub struct RowEntry {
    pub preview: Vec<Span>,
    /// Of the whole row, since a change may lie beyond the preview.
    fingerprint: u64,
}

impl RowsQuery {
    pub fn answer(self, snapshot: &Snapshot, graphics: &Graphics) -> RowsPage {
        let task = &snapshot.tasks()[self.task];
        let entry = |row| match task.file.row(row) {
            Ok(columns) => RowEntry {
                fingerprint: BuildHasherDefault::<DefaultHasher>::default()
                    .hash_one(columns.as_slice()),
                preview: self.preview(rows::readable(task, columns, self.list_width)),
            },
            Err(error) => RowEntry { preview: vec![span(error.message, BAD)], fingerprint: 0 },
        };
        let entries = self.rows.iter().map(|&row| (row, entry(row))).collect();
        let mut page = RowsPage {
            query: self,
            entries,
            gallery: Gallery::default(),
            detail: Vec::new(),
            row: None,
        };
        let RowsQuery { row, detail: Size { width, height }, .. } = page.query;
        if row < task.file.len() {
            let loss = snapshot.scores.get(task.index).and_then(|scores| scores.in_full(row));
            page.gallery =
                rows::pictures(task, row, graphics, (width.into(), usize::from(height) * 2 / 3));
            page.detail = rows::stages(task, row, loss.as_deref(), width.into());
            page.row = task.file.row(row).ok();
        }
        page
    }

    fn preview(&self, mut columns: Row) -> Vec<Span> {
        if let Some((column, value)) =
            self.first_column.as_ref().and_then(|it| Some((it, it.of(&columns)?.clone())))
        {
            columns.shift_insert(0, column.0.clone(), value);
        }
        rows::preview(&columns, self.list_width)
    }
}

impl RowsPage {
    /// The rows that differ, if `old` is the same task's from before a reload.
    pub fn changed_since(&self, old: &Self) -> Option<HashSet<usize>> {
        let is_comparable = old.query.task == self.query.task
            && ![self.query.generation, Generation::default()].contains(&old.query.generation);
        let differs = |(row, entry): &(&usize, &RowEntry)| {
            old.entries.get(*row).is_some_and(|before| before.fingerprint != entry.fingerprint)
        };
        is_comparable.then(|| self.entries.iter().filter(differs).map(|(row, _)| *row).collect())
    }
}
