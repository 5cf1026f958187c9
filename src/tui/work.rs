//! What the panes ask the workers for, and what comes back: only what is on screen.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::app::{App, Generation};
use super::panes;
use crate::data::{Batch, BuildKey, Cursor, Row};
use crate::device::DeviceChoice;
use crate::diagnostic::{Diagnostic, Result};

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
    rows: Vec<usize>,
    list_width: usize,
    detail_width: usize,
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
    pub fn of(app: &App) -> Option<Self> {
        let (listed, [list, detail]) = (panes::data::listed(app)?, panes::data::areas(app));
        Some(Self {
            generation: app.shown.as_ref()?.generation,
            task: listed.task.index,
            row: listed.row(listed.selected),
            rows: window(listed.selected, 2 * usize::from(list.height), listed.count)
                .map(|index| listed.row(index))
                .collect(),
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

#[derive(Clone, Debug, PartialEq)]
pub struct BatchQuery {
    pub generation: Generation,
    cursor: Cursor,
    field: String,
    pub slot: usize,
    column: usize,
    width: usize,
    height: usize,
}

pub struct BatchPage {
    pub query: BatchQuery,
    pub batch: Result<Arc<Batch>>,
    /// Why the GPU that was asked for cannot be had.
    pub no_gpu: Option<Diagnostic>,
    /// What the values were made from, besides the row numbers.
    pub source: Option<BuildKey>,
    /// The field and the slots that `values` shows.
    pub field: usize,
    pub slots: Range<usize>,
    pub values: Result<Vec<Line>>,
    /// The selected slot's tokens, and those of the next ones as far as the screen goes.
    pub text: Vec<Line>,
}

impl BatchQuery {
    pub fn of(app: &App) -> Option<Self> {
        let selection = &app.selection;
        Some(Self {
            generation: app.shown.as_ref().filter(|_| !app.is_preview())?.generation,
            cursor: app.cursor(),
            field: selection.field.clone(),
            slot: selection.slot.unwrap_or(0),
            column: selection.column,
            width: panes::batch::values_width(app),
            height: app.size.height.into(),
        })
    }
}

/// Keeps the batch on screen, which scrolling asks for again and again, and the one after it.
#[derive(Default)]
pub struct BatchBuilder(Vec<(Generation, Arc<Batch>)>);

impl BatchBuilder {
    pub fn answer(&mut self, query: BatchQuery, snapshot: &Snapshot) -> BatchPage {
        let wanted =
            |batch: &Batch| [query.cursor, next_step(query.cursor)].contains(&batch.cursor);
        self.0.retain(|(generation, batch)| *generation == query.generation && wanted(batch));
        let batch = self.batch(query.generation, query.cursor, snapshot);
        let no_gpu = matches!(snapshot.device, DeviceChoice::Cuda(_))
            .then(|| snapshot.choose_device().fallback)
            .flatten();
        let mut page = BatchPage {
            query,
            batch,
            no_gpu,
            source: None,
            field: 0,
            slots: 0..0,
            values: Ok(Vec::new()),
            text: Vec::new(),
        };
        if let (Ok(batch), query) = (&page.batch, &page.query) {
            let task = &snapshot.tasks()[batch.task];
            page.source = Some(task.key());
            let first = query.slot.min(batch.slots.len().saturating_sub(1));
            let tokenizer = task.recipe.tokenizer.as_deref();
            let texts = (first..batch.slots.len())
                .flat_map(|slot| view::batch::slot_text(batch, slot, tokenizer, query.width));
            page.text = texts.take(query.height).collect();
            page.field = panes::batch::field_index(batch, &query.field);
            page.slots = window(query.slot, query.height, batch.slots.len());
            if let Some(field) = batch.fields.get(page.field) {
                let column = query.column.min(view::batch::slot_len(field).saturating_sub(1));
                page.values = view::batch::values(field, page.slots.clone(), column, query.width);
            }
        }
        page
    }

    /// Builds the batch after the one that `query` asks for, while that is being looked at.
    pub fn prepare_next(&mut self, query: &BatchQuery, snapshot: &Snapshot) {
        self.batch(query.generation, next_step(query.cursor), snapshot).ok();
    }

    fn batch(
        &mut self,
        generation: Generation,
        cursor: Cursor,
        snapshot: &Snapshot,
    ) -> Result<Arc<Batch>> {
        if let Some((_, kept)) = self.0.iter().find(|(_, batch)| batch.cursor == cursor) {
            return Ok(kept.clone());
        }
        let loader = snapshot.loader.as_ref().map_err(Clone::clone)?;
        // No GPU is started for a batch that does not exist.
        loader.check(cursor)?;
        let batch = Arc::new(snapshot.choose_device().batch(loader, cursor)?);
        self.0.push((generation, batch.clone()));
        Ok(batch)
    }
}

fn next_step(cursor: Cursor) -> Cursor {
    Cursor { step: cursor.step + 1, ..cursor }
}
