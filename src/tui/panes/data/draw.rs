//! The list of rows, the histogram of their lengths, and the box beside them.

use ratatui::layout::{Constraint, Layout, Rect};

use super::listing::{Pick, SortKey};
use super::state::{Beside, DataPane, Listed, areas};
use crate::data::Task;
use crate::diagnostic::{Severity, words};
use crate::tui::base::boxes::{Detail, boxed, inner, placeholder};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::list::List;
use crate::tui::base::scene::Scene;
use crate::view::stats;
use crate::view::style::{self, ACCENT, BAD, FAINT, NOTICE, PLAIN};
use crate::view::text::{Line, clip, line, paragraph, span};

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
    let (mut area, task) = (areas(scene)[0], listed.task);
    let measured =
        scene.answers.survey(task).map(|survey| survey.stats(task)).filter(|it| it.longest() > 0);
    if let Some(measured) =
        measured.filter(|_| area.height > 14 && !area.is_empty() && pane.beside != Beside::Stats)
    {
        let bars = (area.height / 8).max(2);
        let [list, below] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(bars + 3)]).areas(area);
        let lines = stats::histogram(
            measured,
            task.recipe.max_length,
            inner(below).width.into(),
            bars.into(),
        );
        boxed(canvas, below, "rows by length in tokens", lines);
        area = list;
    }
    rows(pane, &listed, scene, canvas, area);
}

fn rows(pane: &DataPane, listed: &Listed, scene: &Scene, canvas: &mut Canvas, area: Rect) {
    let task = listed.task;
    let batch = scene.answers.batch().filter(|batch| batch.task == task.index);
    let dealt = batch.map_or(&[][..], |batch| &batch.rows);
    let title = title(pane, scene, task, !dealt.is_empty(), List::width(area));
    let digits = task.file.len().saturating_sub(1).to_string().len();
    let (page, marked) = (pane.page_of(task), pane.marked(task));
    let matches = pane.found(scene).filter(|_| pane.is_searching()).map(|found| &found.rows);
    let (survey, scores) = (scene.answers.survey(task).map(|it| &**it), scene.answers.scores(task));
    let key = pane
        .order
        .as_ref()
        .map(|order| &order.key)
        .filter(|key| !matches!(key, SortKey::Column(_)));
    let key = key.or(scores.filter(|scores| !scores.is_empty()).map(|_| &SortKey::Loss));
    List::new(&title, listed.count, Some(listed.selected)).draw(canvas, area, |index| {
        let row = listed.row(index);
        let is_match = matches.is_some_and(|rows| rows.contains(row as u32));
        let is_marked = marked.is_some_and(|rows| rows.contains(row as u32));
        let found = [
            survey.map(|it| it.findings.worst_of(row)),
            scores.map(|it| it.with_findings(|it| it.worst_of(row))),
        ];
        let mut line =
            line(format!("{row:>digits$}"), if is_match { NOTICE.reversed() } else { FAINT });
        line.push_span(span(if dealt.contains(&row) { "•" } else { " " }, ACCENT));
        line.push_span(match found.into_iter().flatten().flatten().min() {
            _ if is_marked => span("D", BAD.reversed()),
            Some(Severity::Error) => span("✗", BAD),
            Some(Severity::Warning) => span("!", NOTICE),
            Some(Severity::Note) => span("i", ACCENT),
            None => span(" ", PLAIN),
        });
        line.push_span(match key.map(|key| (key, key.figure(row, survey, scores))) {
            Some((SortKey::Loss, Some(loss))) => span(format!("{loss:5.2} "), style::loss(loss)),
            Some((_, Some(tokens))) => span(format!("{tokens:5} "), ACCENT),
            Some((_, None)) => span("    - ", FAINT),
            None => span(" ", PLAIN),
        });
        let preview = page
            .and_then(|page| page.entries.get(&row))
            .into_iter()
            .flat_map(|it| it.preview.clone());
        line.extend(
            preview
                .map(|part| if is_marked { part.patch_style(FAINT.crossed_out()) } else { part }),
        );
        (line, scene.answers.changes.rows.contains(&row))
    });
}

fn title(pane: &DataPane, scene: &Scene, task: &Task, has_dealt: bool, room: usize) -> String {
    let (name, all) = (&task.config.name, words::count(task.file.len(), "row"));
    let found = pane.found(scene).map(|found| found.rows.len() as usize);
    let listed = match (&pane.pick, found.map(|count| (count, words::count(count, "row")))) {
        _ if scene.answers.is_preview() => return format!("{name}: the first {all}, so far"),
        (None, _) if pane.order.is_none() => format!("{name}: {all}"),
        (_, None) if pane.list_query(scene).is_none() => {
            return format!("{name}: waiting for the check");
        }
        (Some(_), None) => return format!("{name}: searching {all}"),
        (None, None) => return format!("{name}: sorting {all}"),
        (None, Some(_)) => all,
        (Some(Pick::Sample(_)), Some((count, _))) => format!("{name}: {count} at random of {all}"),
        (Some(Pick::Search(text) | Pick::Filter(text)), Some((count, _))) => {
            format!("\"{text}\" in {} of {all}", words::thousands(count))
        }
        (Some(Pick::Faulty(code)), Some((_, rows))) => format!("{}: {rows}", code.name()),
        (Some(Pick::Marked(_)), Some((_, rows))) => rows,
        (Some(Pick::Steps(steps)), Some((_, rows))) if steps.start() == steps.end() => {
            format!("step {}: {rows}", steps.end())
        }
        (Some(Pick::Steps(steps)), Some((_, rows))) => {
            format!("steps {}-{}: {rows}", steps.start(), steps.end())
        }
    };
    let order = pane.order.as_ref().map(|order| {
        let is_random = order.key == SortKey::Loss && scene.answers.scoring.has_random_weights();
        let arrow = if order.is_descending { "↓" } else { "↑" };
        format!(
            " by {} {arrow}{}",
            order.key.name(),
            if is_random { ", random weights" } else { "" }
        )
    });
    let marked =
        pane.marked(task).map(|rows| format!(", {} marked", words::thousands(rows.len() as usize)));
    let title = format!("{listed}{}{}", order.unwrap_or_default(), marked.unwrap_or_default());
    let legends = [", • in this batch", ", • in batch"]
        .into_iter()
        .filter(|_| has_dealt && pane.pick.is_none());
    legends
        .map(|legend| format!("{title}{legend}"))
        .find(|it| it.chars().count() <= room)
        .unwrap_or_else(|| clip(&title, room))
}

pub fn command(pane: &DataPane, scene: &Scene) -> Option<String> {
    let task = pane.task(scene).filter(|task| pane.marked(task).is_some())?;
    Some(pane.marks_of(task)?.command(scene.answers.snapshot()?, task))
}

pub fn detail(pane: &DataPane, scene: &Scene) -> Option<Detail> {
    let (task, area) = (pane.task(scene)?, areas(scene)[1]);
    let (width, height) = (inner(area).width.into(), usize::from(inner(area).height));
    let (title, lines) = match (pane.beside, scene.answers.survey(task)) {
        (Beside::Row, _) => {
            let Some(page) = pane.page_of(task).filter(|page| page.query.row < task.file.len())
            else {
                return Some(Detail::new(area, "row".to_owned(), Vec::new()));
            };
            let title =
                format!("row {}, {}", page.query.row, task.file.location(page.query.row).short());
            return Some(Detail {
                gallery: page.gallery.clone(),
                ..Detail::new(area, title, page.detail.clone())
            });
        }
        (Beside::Stats, Some(survey)) => {
            let bars = height.saturating_sub(11).clamp(3, 24);
            (
                "tokens and lengths",
                stats::report(survey.stats(task), task.recipe.max_length, width, bars),
            )
        }
        (Beside::Stats, None) => (
            "tokens and lengths",
            paragraph("These come when the check has read every row.", PLAIN, width),
        ),
        (Beside::Command, _) => {
            let help = "This saves the rows that are not marked. With --invert, it saves the marked ones. y copies it.";
            let lines = command(pane, scene).map(|command| {
                let shown = &command[..command.floor_char_boundary(width * height * 4)];
                [
                    paragraph(shown, ACCENT, width),
                    vec![Line::default()],
                    paragraph(help, FAINT, width),
                ]
                .concat()
            });
            (
                "the same from a script",
                lines.unwrap_or_else(|| paragraph("No row is marked. d marks one.", PLAIN, width)),
            )
        }
    };
    Some(Detail::new(area, title.to_owned(), lines))
}
