//! Data: a task's rows and their lengths, and the selected row at each stage.

use ratatui::layout::{Constraint, Direction, Layout, Rect};
use ratatui::widgets::Sparkline;

use super::{Detail, List, inner, outline, placeholder, split};
use crate::data::Task;
use crate::diagnostic::{Location, words};
use crate::tui::app::{App, moved};
use crate::tui::canvas::Canvas;
use crate::tui::keys::Action;
use crate::tui::search::{Pick, PickQuery};
use crate::tui::work::RowsPage;
use crate::view::style::{ACCENT, FAINT, NOTICE};
use crate::view::text::{line, span};

const HISTOGRAM_HEIGHT: u16 = 4;

/// The rows in the list: all of a task's, or those that a filter or a sample leaves.
pub struct Listed<'a> {
    pub task: &'a Task,
    only: Option<&'a [u32]>,
    pub count: usize,
    pub selected: usize,
}

impl Listed<'_> {
    pub fn row(&self, index: usize) -> usize {
        self.only.map_or(index, |rows| rows.get(index).map_or(usize::MAX, |&row| row as usize))
    }
}

pub fn areas(app: &App) -> [Rect; 2] {
    split(app, 42, Direction::Horizontal)
}

pub fn task(app: &App) -> Option<&Task> {
    let tasks = app.snapshot()?.tasks();
    tasks.get(moved(app.selection.task, 0, tasks.len()))
}

/// The rows that the current search, filter or sample has found, once it has.
fn found(app: &App) -> Option<&[u32]> {
    app.picked
        .as_ref()
        .filter(|picked| Some(&picked.query) == PickQuery::of(app).as_ref())
        .map(|picked| &picked.rows[..])
}

pub fn listed(app: &App) -> Option<Listed<'_>> {
    let (task, row) = (task(app)?, app.selection.row);
    let only = found(app).filter(|_| !matches!(app.selection.pick, Some(Pick::Search(_))));
    let (count, index) = only.map_or((task.file.len(), row), |rows| {
        (rows.len(), rows.partition_point(|&listed_row| (listed_row as usize) < row))
    });
    Some(Listed { task, only, count, selected: moved(index, 0, count) })
}

fn page<'a>(app: &'a App, task: &Task) -> Option<&'a RowsPage> {
    app.rows.as_ref().filter(|page| page.query.task == task.index)
}

fn title(app: &App, task: &Task, has_dealt: bool, room: usize) -> String {
    let (name, rows) = (&task.config.name, words::count(task.file.len(), "row"));
    match (&app.selection.pick, found(app)) {
        _ if app.is_preview() => format!("{name}: the first {rows}, so far"),
        (Some(Pick::Sample(_)), Some(found)) => {
            format!("{name}: {} at random of {rows}", found.len())
        }
        (Some(Pick::Search(text) | Pick::Filter(text)), Some(found)) => {
            format!("\"{text}\" in {} of {rows}", words::thousands(found.len()))
        }
        (Some(Pick::Faulty(code)), Some(found)) => {
            format!("{}: {}", code.name(), words::count(found.len(), "row"))
        }
        (Some(_), None) => format!("{name}: searching {rows}"),
        _ => {
            let legends = [", • in this batch", ", • dealt"].into_iter().filter(|_| has_dealt);
            let mut titles = legends.map(|legend| format!("{name}: {rows}{legend}"));
            titles.find(|title| title.chars().count() <= room).unwrap_or(format!("{name}: {rows}"))
        }
    }
}

pub fn draw(app: &App, canvas: &mut Canvas) {
    let Some(listed) = listed(app) else {
        let failure = app.snapshot().and_then(|snapshot| snapshot.loader.as_ref().err());
        let none = "There is no data. Add a [[task]] with the path of a data file to the config.";
        return placeholder(app, canvas, "Rows", failure.map_or(none, |error| &error.message));
    };
    let (task, mut area) = (listed.task, areas(app)[0]);
    let histogram =
        app.audited.as_ref().and_then(|audited| audited.histograms.get(task.index)?.as_ref());
    if let Some((counts, longest)) =
        histogram.filter(|_| area.height > 3 * HISTOGRAM_HEIGHT && !area.is_empty())
    {
        let [list, below] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(HISTOGRAM_HEIGHT)])
                .areas(area);
        outline(canvas, below, &format!("lengths, 0 to {}", words::count(*longest, "token")));
        // A bucket that holds anything must show, however small it is beside the others.
        let (cells, floor) = (
            usize::from(inner(below).width),
            counts.iter().max().map_or(0, |most| most.div_ceil(16)),
        );
        let bar = |cell: usize| {
            let first = cell * counts.len() / cells;
            counts[first..((cell + 1) * counts.len() / cells).max(first + 1)]
                .iter()
                .copied()
                .max()
                .filter(|&count| count > 0)
                .map_or(0, |count| count.max(floor))
        };
        canvas.render(Sparkline::default().data((0..cells).map(bar)).style(ACCENT), inner(below));
        area = list;
    }
    let dealt =
        app.batch().filter(|batch| batch.task == task.index).map_or(&[][..], |batch| &batch.rows);
    let (title, digits) = (
        title(app, task, !dealt.is_empty(), List::width(area)),
        task.file.len().saturating_sub(1).to_string().len(),
    );
    let (page, matches) =
        (page(app, task), found(app).filter(|_| listed.only.is_none()).unwrap_or_default());
    List::new(&title, listed.count, Some(listed.selected)).draw(canvas, area, |index| {
        let row = listed.row(index);
        let mut line = line(
            format!("{row:>digits$}"),
            if matches.binary_search(&(row as u32)).is_ok() { NOTICE.reversed() } else { FAINT },
        );
        line.push_span(span(if dealt.contains(&row) { "• " } else { "  " }, ACCENT));
        line.extend(
            page.and_then(|page| page.entries.get(&row))
                .into_iter()
                .flat_map(|entry| entry.preview.clone()),
        );
        (line, app.changes.rows.contains(&row))
    });
}

pub(super) fn detail(app: &App) -> Option<Detail> {
    let task = task(app)?;
    let page = page(app, task).filter(|page| page.query.row < task.file.len());
    let title = page.map(|page| {
        format!("row {}, {}", page.query.row, task.file.location(page.query.row).short())
    });
    let lines = page.map(|page| page.detail.clone()).unwrap_or_default();
    Some(Detail { area: areas(app)[1], title: title.unwrap_or("row".to_owned()), lines })
}

pub(super) fn source(app: &App) -> Option<Location> {
    let listed = listed(app)?;
    Some(row_source(listed.task, listed.row(listed.selected)))
}

/// The row's line, or where it has none, the task's.
pub(super) fn row_source(task: &Task, row: usize) -> Location {
    let location = (row < task.file.len()).then(|| task.file.location(row));
    location.filter(|at| at.line.is_some()).unwrap_or_else(|| task.config.path.at.clone())
}

/// The next or previous row that was found, going round at the ends. With 0, the selected one counts.
pub fn next_match(app: &App, by: isize) -> Option<usize> {
    let (rows, current) = (found(app)?, app.selection.row);
    let row = match by {
        ..0 => rows[..rows.partition_point(|&row| (row as usize) < current)].last().or(rows.last()),
        _ => rows
            .get(rows.partition_point(|&row| (row as usize) < current + by as usize))
            .or(rows.first()),
    };
    row.map(|&row| row as usize)
}

pub(super) fn act(app: &mut App, action: Action) -> Option<()> {
    let listed =
        listed(app).filter(|listed| listed.count > 0 || !matches!(action, Action::Lines(_)))?;
    let index = listed.task.index;
    (app.selection.task, app.selection.row) = match action {
        Action::Lines(by) => (index, listed.row(moved(listed.selected, by, listed.count))),
        Action::Sideways(by) => {
            (moved(index, by, app.snapshot()?.tasks().len()), app.selection.row)
        }
        Action::NextMatch(by) => (index, next_match(app, by)?),
        _ => return None,
    };
    Some(())
}
