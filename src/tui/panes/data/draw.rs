//! The list of rows, and the histogram of their lengths.

use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::widgets::Sparkline;

use super::pick::Pick;
use super::state::{DataPane, Listed, areas};
use crate::data::Task;
use crate::diagnostic::words;
use crate::tui::base::boxes::{inner, outline, placeholder};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::list::List;
use crate::tui::base::scene::Scene;
use crate::view::style::{ACCENT, FAINT, NOTICE};
use crate::view::text::{line, span};

const HISTOGRAM_HEIGHT: u16 = 4;

pub fn draw(pane: &DataPane, scene: &Scene, canvas: &mut Canvas) {
    let Some(listed) = pane.listed(scene) else {
        let failure = scene.answers.snapshot().and_then(|snapshot| snapshot.loader.as_ref().err());
        let none = "There is no data. Add a [[task]] with the path of a data file to the config.";
        return placeholder(
            canvas,
            scene.area,
            "Rows",
            failure.map_or(none, |error| &error.message),
        );
    };
    let (mut area, audited) = (areas(scene)[0], scene.answers.audited.as_ref());
    let lengths = audited.and_then(|audited| audited.histograms.get(listed.task.index)?.as_ref());
    if let Some((counts, longest)) =
        lengths.filter(|_| area.height > 3 * HISTOGRAM_HEIGHT && !area.is_empty())
    {
        let [list, below] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(HISTOGRAM_HEIGHT)])
                .areas(area);
        histogram(counts, *longest, canvas, below);
        area = list;
    }
    rows(pane, &listed, scene, canvas, area);
}

fn histogram(counts: &[u64], longest: usize, canvas: &mut Canvas, area: Rect) {
    outline(canvas, area, &format!("lengths, 0 to {}", words::count(longest, "token")));
    // A bucket that holds anything must show, however small it is beside the others.
    let (cells, floor) =
        (usize::from(inner(area).width), counts.iter().max().map_or(0, |most| most.div_ceil(16)));
    let bar = |cell: usize| {
        let first = cell * counts.len() / cells;
        counts[first..((cell + 1) * counts.len() / cells).max(first + 1)]
            .iter()
            .copied()
            .max()
            .filter(|&count| count > 0)
            .map_or(0, |count| count.max(floor))
    };
    canvas.render(Sparkline::default().data((0..cells).map(bar)).style(ACCENT), inner(area));
}

fn rows(pane: &DataPane, listed: &Listed, scene: &Scene, canvas: &mut Canvas, area: Rect) {
    let task = listed.task;
    let batch = scene.answers.batch().filter(|batch| batch.task == task.index);
    let dealt = batch.map_or(&[][..], |batch| &batch.rows);
    let title = title(pane, scene, task, !dealt.is_empty(), List::width(area));
    let digits = task.file.len().saturating_sub(1).to_string().len();
    let page = pane.page_of(task);
    let matches = pane.found(scene).filter(|_| listed.only.is_none()).unwrap_or_default();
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
        (line, scene.answers.changes.rows.contains(&row))
    });
}

fn title(pane: &DataPane, scene: &Scene, task: &Task, has_dealt: bool, room: usize) -> String {
    let (name, rows) = (&task.config.name, words::count(task.file.len(), "row"));
    match (&pane.pick, pane.found(scene)) {
        _ if scene.answers.is_preview() => format!("{name}: the first {rows}, so far"),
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
