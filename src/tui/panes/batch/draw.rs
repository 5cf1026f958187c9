//! What the model sees, over the fields and the selected one's values.

use ratatui::layout::{Constraint, Layout, Rect};

use super::state::BatchPane;
use super::work::field_index;
use crate::data::{Batch, Task};
use crate::diagnostic::words;
use crate::tui::base::action::Action;
use crate::tui::base::boxes::{Detail, boxed, inner, placeholder};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::Event;
use crate::tui::base::list::{List, moved};
use crate::tui::base::loaded::BatchPage;
use crate::tui::base::scene::Scene;
use crate::view::style::FAINT;
use crate::view::text::{Line, clip, line};
use crate::view::{self, problem, tensor};

/// The two lists, as a click names them.
pub const FIELDS: usize = 0;
pub const SLOTS: usize = 1;

/// From this height on, the values are shown before they are asked for.
const TALL: u16 = 32;

/// Wide enough for a row's number with its `+`, or for its line's.
fn digits(scene: &Scene) -> usize {
    let tasks = scene.answers.tasks();
    let largest = |task: &Task| {
        task.file.len().checked_sub(1).map_or(0, |last| task.file.line(last).unwrap_or(0).max(last))
    };
    tasks.iter().map(|task| largest(task).to_string().len() + 1).fold(4, usize::max)
}

fn slot_label(scene: &Scene, cells: [&dyn std::fmt::Display; 3]) -> Line {
    let ([slot, row, file_line], digits) = (cells, digits(scene));
    line(format!("{slot:>4} {row:>digits$} {file_line:>digits$} │"), FAINT)
}

pub fn values_width(scene: &Scene) -> usize {
    List::width(scene.area).saturating_sub(slot_label(scene, [&""; 3]).width())
}

/// The boxes for what the model sees, for the fields and for the values, and a line under them.
pub fn areas(pane: &BatchPane, has_sight: bool, scene: &Scene) -> [Rect; 4] {
    let body = scene.area;
    let (fields, slots) =
        scene.answers.batch().map_or((0, 0), |batch| (batch.fields.len(), batch.slots.len()));
    let fields = fields.min(usize::from(body.height) / 4 + 1) as u16 + 3;
    let is_asked_for = !pane.field.is_empty() || pane.column > 0 || scene.selection.slot.is_some();
    let values = match body.height {
        TALL.. => slots.min(8) as u16 + 3,
        _ if is_asked_for => slots.min(4) as u16 + 3,
        _ => 0,
    };
    let heights = match has_sight {
        true if scene.selection.is_zoomed => {
            [Constraint::Fill(1), Constraint::Length(0), Constraint::Length(0)]
        }
        true => [Constraint::Fill(1), Constraint::Length(fields), Constraint::Length(values)],
        false => [Constraint::Length(0), Constraint::Length(fields), Constraint::Fill(1)],
    };
    Layout::vertical(heights.into_iter().chain([Constraint::Length(1)])).areas(body)
}

fn has_sight(page: &BatchPage) -> bool {
    !page.text.is_empty() || !page.gallery.lines.is_empty()
}

/// The tokens as text, or the pictures.
pub fn sight(pane: &BatchPane, scene: &Scene) -> Option<Detail> {
    let (page, batch) = (scene.answers.batch_page.as_ref()?, scene.answers.batch()?);
    let area = areas(pane, has_sight(page), scene)[0];
    let is_shown = !area.is_empty()
        && !batch.fields.is_empty()
        && (!pane.by_position || batch.inputs.is_empty());
    is_shown.then(|| Detail {
        gallery: page.gallery.clone(),
        ..Detail::new(area, title(scene, batch), page.text.clone())
    })
}

pub fn draw(pane: &BatchPane, scene: &Scene, canvas: &mut Canvas) {
    let body = scene.area;
    let Some(page) = &scene.answers.batch_page else {
        return placeholder(canvas, body, "Batch", "Building the batch.");
    };
    let width = inner(body).width.into();
    let batch = match &page.batch {
        Ok(batch) if !batch.fields.is_empty() => batch,
        Ok(batch) if batch.rows.is_empty() => {
            return placeholder(
                canvas,
                body,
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
    let [seen, top, middle, times] = areas(pane, has_sight(page), scene);
    let kept = scene.answers.snapshot().and_then(|snapshot| snapshot.kept_positions(batch));
    let kept = kept.map(|kept| view::batch::kept_positions(&kept));
    let status = kept.into_iter().chain([line(view::batch::times(batch), FAINT)]);
    canvas.render(
        Line::from_iter(status.flat_map(|part| line(" ", FAINT).into_iter().chain(part))),
        times,
    );
    let title = title(scene, batch);
    if pane.by_position && !batch.inputs.is_empty() {
        let area = Rect { height: body.height - 1, ..body };
        return boxed(canvas, area, &title, view::batch::inputs(batch, width));
    }
    let lines = view::batch::fields(batch, List::width(top));
    let fields = List {
        title: if seen.is_empty() { &title } else { "fields" },
        heading: lines.first().cloned(),
        count: batch.fields.len(),
        selected: Some(field_index(batch, &pane.field)),
        click: Some(|index| Action::Pane(Event::Click { list: FIELDS, index })),
    };
    fields.draw(canvas, top, |index| {
        (lines[index + 1].clone(), scene.answers.changes.fields.contains(&batch.fields[index].name))
    });
    draw_values(scene, page, batch, canvas, middle);
}

pub fn task<'a>(scene: &Scene<'a>, batch: &Batch) -> Option<&'a Task> {
    scene.answers.tasks().get(batch.task)
}

fn title(scene: &Scene, batch: &Batch) -> String {
    let left_out = match batch.left_out {
        0 => String::new(),
        count => format!(", less {}", words::count(count, "bad row")),
    };
    let (step, rank) = (batch.cursor.step, batch.cursor.rank);
    let named = task(scene, batch).filter(|_| !batch.inputs.is_empty());
    let of = named.map(|task| format!(" of {}", task.config.name)).unwrap_or_default();
    let rows = words::count(batch.rows.len(), "row");
    format!("Rank {rank}'s batch at step {step}: {rows}{of}{left_out}")
}

fn draw_values(scene: &Scene, page: &BatchPage, batch: &Batch, canvas: &mut Canvas, area: Rect) {
    if area.is_empty() {
        return;
    }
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
    let heading = Some(with_values(slot_label(scene, [&"slot", &"row", &"line"]), values.first()));
    let selected = scene.selection.slot.map(|slot| moved(slot, 0, batch.slots.len()));
    let click = |index| Action::Pane(Event::Click { list: SLOTS, index });
    List { title: &title, heading, count: batch.slots.len(), selected, click: Some(click) }.draw(
        canvas,
        area,
        |slot| {
            let rows = &batch.slots[slot].rows;
            let file =
                task(scene, batch).map(|task| &task.file).filter(|file| rows[0] < file.len());
            let file_line = file.and_then(|file| file.line(rows[0])).map(|line| line.to_string());
            let row = format!("{}{}", rows[0], if rows.len() > 1 { "+" } else { "" });
            let label = slot_label(scene, [&slot, &row, &file_line.unwrap_or_default()]);
            let slot_values =
                slot.checked_sub(page.slots.start).and_then(|offset| values.get(offset + 1));
            (with_values(label, slot_values), false)
        },
    );
}
