//! What the panes ask the workers for, and what comes back: only what is on screen.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::app::{App, Generation};
use super::panes;
use crate::data::{Batch, Cursor, Recipe};
use crate::device::Device;
use crate::diagnostic::Result;
use crate::formats::Stamp;
use crate::view::style::BAD;
use crate::view::text::{Line, Span, span, window};
use crate::view::{self, rows};
use crate::workspace::Snapshot;

#[derive(Clone, Debug, PartialEq)]
pub struct RowsQuery {
    pub generation: Generation,
    pub task: usize,
    pub row: usize,
    /// A screenful on either side, so that moving finds its neighbours ready.
    rows: Range<usize>,
    list_width: usize,
    detail_width: usize,
}

pub struct RowsPage {
    pub query: RowsQuery,
    pub entries: BTreeMap<usize, RowEntry>,
    pub detail: Vec<Line>,
}

#[derive(PartialEq)]
pub struct RowEntry {
    pub preview: Vec<Span>,
    /// Of the whole row, since a change may lie beyond the preview.
    fingerprint: u64,
}

impl RowsQuery {
    pub fn of(app: &App) -> Option<Self> {
        let ((task, row), [list, detail]) =
            (panes::data::selected(app)?, panes::data::areas(app.size));
        Some(Self {
            generation: app.shown.as_ref()?.generation,
            task: task.index,
            row,
            rows: window(row, 2 * usize::from(list.height), task.file.len()),
            list_width: list.width.into(),
            detail_width: panes::inner(detail).width.into(),
        })
    }

    pub fn answer(self, snapshot: &Snapshot) -> RowsPage {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

        let task = &snapshot.tasks()[self.task];
        let entry = |row| match task.file.row(row) {
            Ok(columns) => RowEntry {
                preview: rows::preview(&columns, self.list_width),
                fingerprint: BuildHasherDefault::<DefaultHasher>::default().hash_one(&columns),
            },
            Err(error) => RowEntry { preview: vec![span(error.message, BAD)], fingerprint: 0 },
        };
        let entries = self.rows.clone().map(|row| (row, entry(row))).collect();
        let detail = if self.row < task.file.len() {
            rows::stages(task, self.row, self.detail_width)
        } else {
            Vec::new()
        };
        RowsPage { query: self, entries, detail }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct BatchQuery {
    pub generation: Generation,
    cursor: Cursor,
    field: String,
    slot: usize,
    column: usize,
    width: usize,
    height: usize,
}

pub struct BatchPage {
    pub query: BatchQuery,
    pub batch: Result<Arc<Batch>>,
    /// What the values were made from, besides the row numbers.
    pub source: Option<(Stamp, Recipe)>,
    /// The field and the slots that `values` shows.
    pub field: usize,
    pub slots: Range<usize>,
    pub values: Result<Vec<Line>>,
}

impl BatchQuery {
    pub fn of(app: &App) -> Option<Self> {
        let selection = &app.selection;
        Some(Self {
            generation: app.shown.as_ref()?.generation,
            cursor: app.cursor(),
            field: selection.field.clone(),
            slot: selection.slot.unwrap_or(0),
            column: selection.column,
            width: panes::batch::values_width(app),
            height: app.size.height.into(),
        })
    }
}

/// Keeps the last batch, which scrolling asks for again and again.
#[derive(Default)]
pub struct BatchBuilder(Option<(Generation, Arc<Batch>)>);

impl BatchBuilder {
    pub fn answer(&mut self, query: BatchQuery, snapshot: &Snapshot) -> BatchPage {
        let kept = self.0.take().filter(|(generation, batch)| {
            *generation == query.generation && batch.cursor == query.cursor
        });
        let build = || {
            snapshot
                .loader
                .as_ref()
                .map_err(Clone::clone)?
                .batch(query.cursor, &Device::cpu())
                .map(Arc::new)
        };
        let batch = kept.map_or_else(build, |(_, batch)| Ok(batch));
        let mut page =
            BatchPage { query, batch, source: None, field: 0, slots: 0..0, values: Ok(Vec::new()) };
        if let (Ok(batch), query) = (&page.batch, &page.query) {
            self.0 = Some((query.generation, batch.clone()));
            let task = &snapshot.tasks()[batch.task];
            page.source = Some((task.file.stamp().clone(), task.recipe.clone()));
            page.field = panes::batch::field_index(batch, &query.field);
            page.slots = window(query.slot, query.height, batch.slots.len());
            if let Some(field) = batch.fields.get(page.field) {
                let column = query.column.min(view::batch::slot_len(field).saturating_sub(1));
                page.values = view::batch::values(field, page.slots.clone(), column, query.width);
            }
        }
        page
    }
}
