//! Data: a task's rows, and the selected one at each stage.

use ratatui::Frame;
use ratatui::layout::{Direction, Rect, Size};

use super::{Detail, List, placeholder, split};
use crate::data::Task;
use crate::diagnostic::words;
use crate::tui::app::{App, moved};
use crate::tui::keys::Action;
use crate::tui::work::RowsPage;
use crate::view::style::{ACCENT, FAINT};
use crate::view::text::{line, span};

pub fn areas(size: Size) -> [Rect; 2] {
    split(size, 42, Direction::Horizontal)
}

pub fn selected(app: &App) -> Option<(&Task, usize)> {
    let tasks = app.snapshot()?.tasks();
    let task = tasks.get(moved(app.selection.task, 0, tasks.len()))?;
    Some((task, moved(app.selection.row, 0, task.file.len())))
}

fn page<'a>(app: &'a App, task: &Task) -> Option<&'a RowsPage> {
    app.rows.as_ref().filter(|page| page.query.task == task.index)
}

pub fn draw(app: &App, frame: &mut Frame) {
    let Some((task, row)) = selected(app) else {
        let failure = app.snapshot().and_then(|snapshot| snapshot.loader.as_ref().err());
        let none = "There is no data. Add a [[task]] with the path of a JSONL file to the config.";
        return placeholder(frame, "Rows", failure.map_or(none, |error| &error.message));
    };
    let (count, page) = (task.file.len(), page(app, task));
    let dealt =
        app.batch().filter(|batch| batch.task == task.index).map_or(&[][..], |batch| &batch.rows);
    let legend = if dealt.is_empty() { "" } else { ", • in this batch" };
    let title = format!("{}: {}{legend}", task.config.name, words::count(count, "row"));
    let digits = count.saturating_sub(1).to_string().len();
    List { title: &title, heading: None, count, selected: Some(row) }.draw(
        frame,
        areas(app.size)[0],
        |index| {
            let mut line = line(format!("{index:>digits$}"), FAINT);
            line.push_span(span(if dealt.contains(&index) { "• " } else { "  " }, ACCENT));
            line.extend(
                page.and_then(|page| page.entries.get(&index))
                    .into_iter()
                    .flat_map(|entry| entry.preview.clone()),
            );
            (line, app.changes.rows.contains(&index))
        },
    );
}

pub(super) fn detail(app: &App) -> Option<Detail> {
    let (task, _) = selected(app)?;
    let page = page(app, task).filter(|page| page.query.row < task.file.len());
    let title = page.map(|page| {
        format!("row {}, {}", page.query.row, task.file.location(page.query.row).short())
    });
    let lines = page.map(|page| page.detail.clone()).unwrap_or_default();
    Some(Detail { area: areas(app.size)[1], title: title.unwrap_or("row".to_owned()), lines })
}

pub(super) fn act(app: &mut App, action: Action) -> Option<()> {
    let (task, row) = selected(app)?;
    (app.selection.task, app.selection.row) = match action {
        Action::Lines(by) => (task.index, moved(row, by, task.file.len())),
        Action::Sideways(by) => (moved(task.index, by, app.snapshot()?.tasks().len()), row),
        _ => return None,
    };
    Some(())
}
