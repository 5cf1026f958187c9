//! The worker that builds the batch, and the lines of its values that are on screen.

use std::sync::Arc;

use ratatui::layout::Size;

use crate::data::{Batch, Cursor, StepBatch};
use crate::device::DeviceChoice;
use crate::diagnostic::Result;
use crate::tui::base::loaded::{BatchPage, Generation};
use crate::view;
use crate::view::gallery::{Gallery, Graphics};
use crate::view::text::window;
use crate::workspace::Snapshot;

/// How far J scrolls before the next slot has to be selected.
const SCREENS_OF_TEXT: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct BatchQuery {
    pub generation: Generation,
    pub cursor: Cursor,
    pub field: String,
    pub slot: usize,
    pub column: usize,
    pub width: usize,
    pub height: usize,
    /// The room for pictures.
    pub seen: Size,
    pub shows_step: bool,
    /// The version of the losses.
    pub scored: usize,
}

pub fn field_index(batch: &Batch, name: &str) -> usize {
    batch.fields.iter().position(|field| field.name == name).unwrap_or(0)
}

/// Keeps the batch on screen, which scrolling asks for again and again, and the one after it.
#[derive(Default)]
pub struct BatchBuilder {
    batches: Vec<(Generation, Arc<Batch>)>,
    step: Option<(Generation, Cursor, Arc<[StepBatch]>)>,
}

impl BatchBuilder {
    pub fn answer(
        &mut self,
        query: &BatchQuery,
        snapshot: &Snapshot,
        graphics: &Graphics,
    ) -> BatchPage {
        let wanted =
            |batch: &Batch| [query.cursor, next_step(query.cursor)].contains(&batch.cursor);
        self.batches.retain(|(generation, batch)| *generation == query.generation && wanted(batch));
        let batch = self.batch(query.generation, query.cursor, snapshot);
        let no_gpu = matches!(snapshot.device, DeviceChoice::Cuda(_))
            .then(|| snapshot.choose_device().fallback)
            .flatten();
        let mut page = BatchPage {
            generation: query.generation,
            batch,
            no_gpu,
            source: None,
            field: 0,
            slots: 0..0,
            values: Ok(Vec::new()),
            text: Vec::new(),
            gallery: Gallery::default(),
            step: query.shows_step.then(|| self.step(query, snapshot)),
        };
        if let Ok(batch) = &page.batch {
            let task = &snapshot.tasks()[batch.task];
            page.source = Some(task.key());
            let first = query.slot.min(batch.slots.len().saturating_sub(1));
            let tokenizer = task.recipe.tokenizer.as_deref();
            // A pair's two slots are shown together.
            let slots = if batch.pairs > 0 {
                first % batch.pairs..batch.pairs
            } else {
                first..batch.slots.len()
            };
            let (loss_of, width) =
                (|row| snapshot.scores.get(batch.task)?.in_full(row), query.seen.width.into());
            let texts = slots
                .flat_map(|slot| view::batch::slot_text(batch, slot, &loss_of, tokenizer, width));
            page.text = texts.take(SCREENS_OF_TEXT * query.height).collect();
            page.field = field_index(batch, &query.field);
            let room =
                (width, usize::from(query.seen.height) / if page.text.is_empty() { 1 } else { 2 });
            page.gallery = view::batch::pictures(batch, task, (page.field, first), graphics, room);
            page.slots = window(query.slot, query.height, batch.slots.len());
            if let Some(field) = batch.fields.get(page.field) {
                let column = query.column.min(view::batch::slot_len(field).saturating_sub(1));
                page.values = view::batch::values(field, page.slots.clone(), column, query.width);
            }
        }
        page
    }

    /// Moving among a step's ranks and microbatches does not build it again.
    fn step(&mut self, query: &BatchQuery, snapshot: &Snapshot) -> Result<Arc<[StepBatch]>> {
        let key = (query.generation, Cursor { rank: 0, micro: 0, ..query.cursor });
        if let Some((.., batches)) = self.step.as_ref().filter(|kept| (kept.0, kept.1) == key) {
            return Ok(batches.clone());
        }
        let batches = snapshot.loader.as_ref().map_err(Clone::clone)?.whole_step(key.1, true)?;
        Ok(self.step.insert((key.0, key.1, batches.into())).2.clone())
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
        if let Some((_, kept)) = self.batches.iter().find(|(_, batch)| batch.cursor == cursor) {
            return Ok(kept.clone());
        }
        let loader = snapshot.loader.as_ref().map_err(Clone::clone)?;
        // No GPU is started for a batch that does not exist.
        loader.check(cursor)?;
        let batch = Arc::new(snapshot.choose_device().batch(loader, cursor)?);
        self.batches.push((generation, batch.clone()));
        Ok(batch)
    }
}

fn next_step(cursor: Cursor) -> Cursor {
    Cursor { step: cursor.step + 1, ..cursor }
}
