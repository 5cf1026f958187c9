//! Batch: the fields of the selected rank's batch, and the values of one of them.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};

use super::{List, bands, boxed, inner, jump, placeholder};
use crate::data::Batch;
use crate::diagnostic::{Subject, words};
use crate::tui::app::{App, moved};
use crate::tui::keys::Action;
use crate::view::style::FAINT;
use crate::view::text::{Line, clip, line};
use crate::view::{self, problem, tensor};

const COLUMNS_AT_A_TIME: isize = 8;

pub fn field_index(batch: &Batch, name: &str) -> usize {
    batch.fields.iter().position(|field| field.config.name == name).unwrap_or(0)
}

/// Wide enough for a row's or a line's number.
fn digits(app: &App) -> usize {
    let tasks = app.snapshot().map_or(&[][..], |snapshot| snapshot.tasks());
    tasks.iter().map(|task| task.file.line(task.file.len()).to_string().len()).fold(4, usize::max)
}

fn slot_label(app: &App, cells: [&dyn std::fmt::Display; 3]) -> Line {
    let ([slot, row, file_line], digits) = (cells, digits(app));
    line(format!("{slot:>4} {row:>digits$} {file_line:>digits$} │"), FAINT)
}

pub fn values_width(app: &App) -> usize {
    List::width(bands(app.size)[1]).saturating_sub(slot_label(app, [&""; 3]).width())
}

pub fn draw(app: &App, frame: &mut Frame) {
    let (Some(page), body) = (&app.batch, bands(app.size)[1]) else {
        return placeholder(frame, "Batch", "Building the batch.");
    };
    let width = inner(body).width.into();
    let batch = match &page.batch {
        Ok(batch) if !batch.fields.is_empty() => batch,
        Ok(batch) => {
            return boxed(
                frame,
                body,
                "No field could be stacked",
                tensor::findings(&batch.problems, width),
            );
        }
        Err(error) => return boxed(frame, body, "No batch", problem::in_full(error, width)),
    };
    let fields_height =
        Constraint::Length((batch.fields.len().min(usize::from(body.height) / 3) + 3) as u16);
    let [top, bottom, times] =
        Layout::vertical([fields_height, Constraint::Fill(1), Constraint::Length(1)]).areas(body);
    frame.render_widget(line(format!(" {}", view::batch::times(batch)), FAINT), times);
    let task = app.snapshot().and_then(|snapshot| snapshot.tasks().get(batch.task));

    let left_out = batch.rows.len() - batch.slots.len();
    let left_out = if left_out > 0 {
        format!(", less {}", words::count(left_out, "bad row"))
    } else {
        String::new()
    };
    let (step, rank) = (batch.cursor.step, batch.cursor.rank);
    let title = format!(
        "Rank {rank}'s batch at step {step}: {}{left_out}",
        words::count(batch.rows.len(), "row")
    );
    let (lines, selected) = (
        view::batch::fields(batch, List::width(top)),
        Some(field_index(batch, &app.selection.field)),
    );
    let fields = List {
        title: &title,
        heading: lines.first().cloned(),
        count: batch.fields.len(),
        selected,
    };
    fields.draw(frame, top, |index| {
        (lines[index + 1].clone(), app.changes.fields.contains(&batch.fields[index].config.name))
    });

    let field = &batch.fields[page.field];
    let values = match &page.values {
        Ok(values) => values,
        Err(error) => {
            return boxed(frame, bottom, &field.config.name, problem::in_full(error, width));
        }
    };
    let flattened = if field.tensor.shape().len() > 2 { "; each slot flattened" } else { "" };
    let padding = if field.unpadded.is_some() { "; padding dimmed" } else { "" };
    let title = clip(
        &format!("{}: {}{padding}{flattened}", field.config.name, view::batch::summary(field)),
        width,
    );
    let with_values = |label: Line, line: Option<&Line>| {
        label.into_iter().chain(line.cloned().unwrap_or_default()).collect()
    };
    let heading = Some(with_values(slot_label(app, [&"slot", &"row", &"line"]), values.first()));
    let selected = app.selection.slot.map(|slot| moved(slot, 0, batch.slots.len()));
    List { title: &title, heading, count: batch.slots.len(), selected }.draw(
        frame,
        bottom,
        |slot| {
            let row = batch.slots[slot];
            let label = slot_label(app, [&slot, &row, &task.map_or(0, |task| task.file.line(row))]);
            (
                with_values(
                    label,
                    slot.checked_sub(page.slots.start).and_then(|offset| values.get(offset + 1)),
                ),
                false,
            )
        },
    );
}

pub(super) fn act(app: &mut App, action: Action) -> Option<()> {
    let batch = app.batch.as_ref()?.batch.clone().ok()?;
    let (selection, slots) = (&mut app.selection, batch.slots.len());
    let index = field_index(&batch, &selection.field);
    match (action, selection.slot) {
        (Action::Lines(by), Some(slot)) => selection.slot = Some(moved(slot, by, slots)),
        (Action::Lines(by), None) => {
            selection
                .field
                .clone_from(&batch.fields.get(moved(index, by, batch.fields.len()))?.config.name);
            selection.subject = Some(Subject::Field(selection.field.clone()));
        }
        (Action::Sideways(by), _) => {
            selection.column = moved(
                selection.column,
                by * COLUMNS_AT_A_TIME,
                view::batch::slot_len(batch.fields.get(index)?),
            );
        }
        (Action::Open, None) => selection.slot = Some(0),
        (Action::Open, Some(slot)) => jump(
            app,
            Subject::Row { task: batch.task, row: *batch.slots.get(moved(slot, 0, slots))? },
        ),
        _ => return None,
    }
    Some(())
}
