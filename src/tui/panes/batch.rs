//! Batch: the fields of the selected rank's batch, and the values of one of them.

use ratatui::layout::{Constraint, Layout, Rect};

use super::{List, body, boxed, data, inner, jump, placeholder};
use crate::config::key_part;
use crate::data::{Batch, Task};
use crate::diagnostic::{Location, Subject, words};
use crate::tui::app::{App, moved};
use crate::tui::canvas::Canvas;
use crate::tui::keys::Action;
use crate::tui::work::BatchPage;
use crate::view::style::FAINT;
use crate::view::text::{Line, clip, line};
use crate::view::{self, problem, tensor};

const COLUMNS_AT_A_TIME: isize = 8;

pub fn field_index(batch: &Batch, name: &str) -> usize {
    batch.fields.iter().position(|field| field.name == name).unwrap_or(0)
}

/// Wide enough for a row's number with its `+`, or for its line's.
fn digits(app: &App) -> usize {
    let tasks = app.snapshot().map_or(&[][..], |snapshot| snapshot.tasks());
    let largest = |task: &Task| {
        task.file.len().checked_sub(1).map_or(0, |last| task.file.line(last).unwrap_or(0).max(last))
    };
    tasks.iter().map(|task| largest(task).to_string().len() + 1).fold(4, usize::max)
}

fn slot_label(app: &App, cells: [&dyn std::fmt::Display; 3]) -> Line {
    let ([slot, row, file_line], digits) = (cells, digits(app));
    line(format!("{slot:>4} {row:>digits$} {file_line:>digits$} │"), FAINT)
}

pub fn values_width(app: &App) -> usize {
    List::width(body(app)).saturating_sub(slot_label(app, [&""; 3]).width())
}

pub fn draw(app: &App, canvas: &mut Canvas) {
    let (Some(page), body) = (&app.batch, body(app)) else {
        return placeholder(app, canvas, "Batch", "Building the batch.");
    };
    let width = inner(body).width.into();
    let batch = match &page.batch {
        Ok(batch) if !batch.fields.is_empty() => batch,
        Ok(batch) if batch.rows.is_empty() => {
            return placeholder(
                app,
                canvas,
                "An empty batch",
                "Only rank 0 loads data. This rank just counts the steps.",
            );
        }
        Ok(batch) => {
            return boxed(
                canvas,
                body,
                "No field could be stacked",
                tensor::findings(batch.problems.iter(), width),
            );
        }
        Err(error) => return boxed(canvas, body, "No batch", problem::in_full(error, width)),
    };
    let listed = batch.fields.len().min(usize::from(body.height) / 3);
    let spare = usize::from(body.height).saturating_sub(listed + batch.slots.len().min(8) + 7);
    let text_height =
        if page.text.is_empty() || spare < 4 { 0 } else { spare.min(page.text.len() + 1) };
    let values_height = usize::from(body.height).saturating_sub(listed + text_height + 4);
    // What neither needs goes under the text, so that the two stay together.
    let values_height =
        if text_height > 0 { values_height.min(batch.slots.len() + 3) } else { values_height };
    let [fields_height, values_height] =
        [listed + 3, values_height].map(|height| Constraint::Length(height as u16));
    let [top, middle, text, times] = Layout::vertical([
        fields_height,
        values_height,
        Constraint::Fill(1),
        Constraint::Length(1),
    ])
    .areas(body);
    canvas.render(line(format!(" {}", view::batch::times(batch)), FAINT), times);
    let title = title(app, batch);
    if app.selection.by_position && !batch.inputs.is_empty() {
        let area = Rect { height: body.height - 1, ..body };
        return boxed(canvas, area, &title, view::batch::inputs(batch));
    }
    let lines = view::batch::fields(batch, List::width(top));
    let fields = List {
        title: &title,
        heading: lines.first().cloned(),
        count: batch.fields.len(),
        selected: Some(field_index(batch, &app.selection.field)),
        click: Some(Action::Field),
    };
    fields.draw(canvas, top, |index| {
        (lines[index + 1].clone(), app.changes.fields.contains(&batch.fields[index].name))
    });
    draw_values(app, page, batch, canvas, middle);
    boxed(canvas, text, "As text", page.text.clone());
}

fn task<'a>(app: &'a App, batch: &Batch) -> Option<&'a Task> {
    app.snapshot()?.tasks().get(batch.task)
}

fn title(app: &App, batch: &Batch) -> String {
    let left_out =
        match batch.rows.len() - batch.slots.iter().map(|slot| slot.rows.len()).sum::<usize>() {
            0 => String::new(),
            count => format!(", less {}", words::count(count, "bad row")),
        };
    let (step, rank) = (batch.cursor.step, batch.cursor.rank);
    let named = task(app, batch).filter(|_| !batch.inputs.is_empty());
    let of = named.map(|task| format!(" of {}", task.config.name)).unwrap_or_default();
    let rows = words::count(batch.rows.len(), "row");
    format!("Rank {rank}'s batch at step {step}: {rows}{of}{left_out}")
}

fn draw_values(app: &App, page: &BatchPage, batch: &Batch, canvas: &mut Canvas, area: Rect) {
    let (field, width) = (&batch.fields[page.field], inner(area).width.into());
    let values = match &page.values {
        Ok(values) => values,
        Err(error) => return boxed(canvas, area, &field.name, problem::in_full(error, width)),
    };
    let flattened = if field.tensor.shape().len() > 2 { "; each slot flattened" } else { "" };
    let padding = if field.unpadded.is_some() { "; padding dimmed" } else { "" };
    let summary = view::batch::summary(field);
    let title = clip(&format!("{}: {summary}{padding}{flattened}", field.name), width);
    let with_values = |label: Line, line: Option<&Line>| {
        label.into_iter().chain(line.cloned().unwrap_or_default()).collect()
    };
    let heading = Some(with_values(slot_label(app, [&"slot", &"row", &"line"]), values.first()));
    let selected = app.selection.slot.map(|slot| moved(slot, 0, batch.slots.len()));
    List { title: &title, heading, count: batch.slots.len(), selected, click: Some(Action::Slot) }
        .draw(canvas, area, |slot| {
            let rows = &batch.slots[slot].rows;
            let file = task(app, batch).map(|task| &task.file).filter(|file| rows[0] < file.len());
            let file_line = file.and_then(|file| file.line(rows[0])).map(|line| line.to_string());
            let row = format!("{}{}", rows[0], if rows.len() > 1 { "+" } else { "" });
            let label = slot_label(app, [&slot, &row, &file_line.unwrap_or_default()]);
            let slot_values =
                slot.checked_sub(page.slots.start).and_then(|offset| values.get(offset + 1));
            (with_values(label, slot_values), false)
        });
}

/// The selected slot's row, or the selected field's table, or else `[loader]`.
pub(super) fn source(app: &App) -> Option<Location> {
    let batch = app.batch()?;
    match app.selection.slot {
        Some(slot) => {
            let slot = batch.slots.get(moved(slot, 0, batch.slots.len()))?;
            Some(data::row_source(task(app, batch)?, slot.rows[0]))
        }
        None => {
            field_source(app, &batch.fields.get(field_index(batch, &app.selection.field))?.name)
        }
    }
}

pub(super) fn field_source(app: &App, name: &str) -> Option<Location> {
    let snapshot = app.snapshot()?;
    let table_key = format!("fields.{}", key_part(name));
    let has_table = snapshot.settings.iter().any(|setting| setting.key == table_key);
    snapshot.line_of(if has_table { &table_key } else { "loader" }).cloned()
}

pub(super) fn act(app: &mut App, action: Action) -> Option<()> {
    let batch = app.batch.as_ref()?.batch.clone().ok()?;
    let (selection, slots) = (&mut app.selection, batch.slots.len());
    let index = field_index(&batch, &selection.field);
    match (action, selection.slot) {
        (Action::Lines(by), Some(slot)) => selection.slot = Some(moved(slot, by, slots)),
        (Action::Lines(by), None) => {
            return act(app, Action::Field(moved(index, by, batch.fields.len())));
        }
        (Action::Field(index), _) => {
            (selection.field, selection.slot) = (batch.fields.get(index)?.name.clone(), None);
            selection.subject = Some(Subject::Field(selection.field.clone()));
        }
        (Action::Slot(slot), selected) if selected == Some(slot) => return act(app, Action::Open),
        (Action::Slot(slot), _) => selection.slot = Some(slot),
        (Action::Sideways(by), _) => {
            selection.column = moved(
                selection.column,
                by * COLUMNS_AT_A_TIME,
                view::batch::slot_len(batch.fields.get(index)?),
            );
        }
        (Action::OtherView, _) => selection.by_position = !selection.by_position,
        (Action::Open, None) => selection.slot = Some(0),
        (Action::Open, Some(slot)) => jump(
            app,
            Subject::Row { task: batch.task, row: batch.slots.get(moved(slot, 0, slots))?.rows[0] },
        ),
        _ => return None,
    }
    Some(())
}
