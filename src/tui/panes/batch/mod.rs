//! Batch: what the model sees on the selected rank, its fields, and the values of one of them.

mod draw;
mod state;
mod step;
mod work;

pub use state::BatchPane;
pub use work::{BatchBuilder, BatchQuery};

use self::draw::{FIELDS, SLOTS};
use self::work::field_index;
use crate::data::{Batch, BatchField};
use crate::diagnostic::{Location, Subject, words};
use crate::tui::base::boxes::{Detail, inner};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::{Event, Request};
use crate::tui::base::keys::{ESC, KeySection, LEFT, RIGHT};
use crate::tui::base::list::moved;
use crate::tui::base::pane::{Pane, PaneBinding, PaneKeys};
use crate::tui::base::scene::Scene;
use crate::tui::base::scoring::ScoreScope;
use crate::tui::base::source::{field_source, row_source};
use crate::view;
use crate::view::text::Line;

type Binding = PaneBinding<BatchPane>;

const COLUMNS_AT_A_TIME: isize = 8;

impl BatchPane {
    pub fn query(&self, scene: &Scene) -> Option<BatchQuery> {
        Some(BatchQuery {
            generation: scene.answers.generation().filter(|_| !scene.answers.is_preview())?,
            cursor: scene.cursor(),
            field: self.field.clone(),
            slot: scene.selection.slot.unwrap_or(0),
            column: self.column,
            width: draw::values_width(scene),
            height: scene.screen.height.into(),
            seen: inner(draw::areas(self, true, scene)[0]).as_size(),
            shows_step: self.shows_step,
            scored: scene.answers.scoring.version,
        })
    }

    fn selected_field<'a>(&self, batch: &'a Batch) -> Option<&'a BatchField> {
        batch.fields.get(field_index(batch, &self.field))
    }

    fn select_field(&mut self, batch: &Batch, index: usize) -> Vec<Request> {
        let Some(field) = batch.fields.get(index) else { return Vec::new() };
        self.field = field.name.clone();
        vec![Request::SelectSlot(None), Request::Select(Subject::Field(field.name.clone()))]
    }

    fn scroll(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        if let Some(field) = scene.answers.batch().and_then(|batch| self.selected_field(batch)) {
            self.column = moved(self.column, by * COLUMNS_AT_A_TIME, view::batch::slot_len(field));
        }
        Vec::new()
    }

    fn toggle_by_position(&mut self, _scene: &Scene) -> Vec<Request> {
        self.by_position ^= true;
        Vec::new()
    }

    fn toggle_step(&mut self, _scene: &Scene) -> Vec<Request> {
        self.shows_step ^= true;
        vec![Request::SelectSlot(None)]
    }

    fn navigate(&mut self, event: Event, batch: &Batch, slot: Option<usize>) -> Vec<Request> {
        let select_slot = |slot| vec![Request::SelectSlot(Some(slot))];
        match (event, slot) {
            (Event::Lines(by), Some(slot)) => select_slot(moved(slot, by, batch.slots.len())),
            (Event::Lines(by), None) => {
                let index = moved(field_index(batch, &self.field), by, batch.fields.len());
                self.select_field(batch, index)
            }
            (Event::Click { list: FIELDS, index }, _) => self.select_field(batch, index),
            (Event::Click { list: SLOTS, index }, _) if slot != Some(index) => select_slot(index),
            (Event::Open, None) => select_slot(0),
            (Event::Open | Event::Click { list: SLOTS, .. }, Some(slot)) => {
                let row = first_row(batch, slot).map(|row| Subject::Row { task: batch.task, row });
                row.map(Request::JumpToSubject).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }
}

fn score_step(scene: &Scene) -> Vec<Request> {
    let step = scene.answers.loader().map(|loader| loader.log_step(scene.cursor()));
    Vec::from_iter(step.map(|step| Request::Score(ScoreScope::Steps(step..=step))))
}

fn first_row(batch: &Batch, slot: usize) -> Option<usize> {
    batch.slots.get(moved(slot, 0, batch.slots.len())).map(|slot| slot.rows[0])
}

impl Pane for BatchPane {
    fn keys(&self, scene: &Scene) -> PaneKeys<Self> {
        let in_slots = scene.selection.slot.is_some();
        let has_inputs = scene.answers.batch().is_some_and(|batch| !batch.inputs.is_empty());
        let bindings = [
            Binding::up_down("previous or next field, or slot").hint(
                "↑↓",
                if self.shows_step {
                    "batch"
                } else if in_slots {
                    "slot"
                } else {
                    "field"
                },
            ),
            Binding::new("← →  h l", "scroll the values")
                .on(LEFT, |pane, scene| pane.scroll(-1, scene))
                .on(RIGHT, |pane, scene| pane.scroll(1, scene))
                .hint_if((in_slots || !has_inputs) && !self.shows_step, "←→", "scroll"),
            Binding::new("a", "inputs by position, or fields by name")
                .on(['a'], Self::toggle_by_position)
                .hint_if(has_inputs && !in_slots, "a", "by position or name"),
            Binding::enter("move among the slots; jump to a slot's row").hint(
                "Enter",
                if self.shows_step {
                    "its fields"
                } else if in_slots {
                    "its row"
                } else {
                    "slots"
                },
            ),
            Binding::new("w", "the whole step on all ranks, or one batch")
                .on(['w'], Self::toggle_step)
                .hint_if(!in_slots, "w", if self.shows_step { "one batch" } else { "whole step" }),
            Binding::new("s", "score the step's rows, and shade their tokens by loss")
                .on(['s'], |_, scene| score_step(scene))
                .hint_if(
                    !in_slots
                        && scene.answers.snapshot().is_some_and(|it| it.plan.graph.has_model()),
                    "s",
                    "score",
                ),
            Binding::new("Esc", "back to the fields")
                .on(ESC, |_, _| vec![Request::SelectSlot(None)])
                .when(in_slots)
                .hint("Esc", "fields"),
        ];
        vec![KeySection::new("The Batch pane", bindings)]
    }

    fn handle(&mut self, event: Event, scene: &Scene) -> Vec<Request> {
        if let (Event::Shown, Some(Subject::Field(name))) = (&event, &scene.selection.subject) {
            self.field.clone_from(name);
        }
        match event {
            Event::Open if self.shows_step => return self.toggle_step(scene),
            _ if self.shows_step => return step::navigate(&event, scene),
            _ => {}
        }
        let Some(batch) = scene.answers.batch() else { return Vec::new() };
        self.navigate(event, batch, scene.selection.slot)
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas) {
        match self.shows_step {
            true => step::draw(scene, canvas),
            false => draw::draw(self, scene, canvas),
        }
    }

    fn detail(&self, scene: &Scene) -> Option<Detail> {
        draw::sight(self, scene).filter(|_| !self.shows_step)
    }

    fn source(&self, scene: &Scene) -> Option<Location> {
        let batch = scene.answers.batch()?;
        match scene.selection.slot {
            Some(slot) => Some(row_source(draw::task(scene, batch)?, first_row(batch, slot)?)),
            None => field_source(scene.answers.snapshot()?, &self.selected_field(batch)?.name),
        }
    }

    fn selection_to_copy(&self, scene: &Scene) -> Option<String> {
        Some(words::list(&scene.answers.batch()?.rows))
    }

    fn details_to_copy(&self, scene: &Scene) -> Option<Vec<Line>> {
        scene.answers.batch_page.as_ref()?.values.clone().ok()
    }

    fn is_waiting(&self, scene: &Scene) -> bool {
        self.answered != self.query(scene)
    }
}
