//! The frame around the panes.
//!
//! ```text
//!  run.toml   1 Data  2 Batch  3 Layout  4 Graph  5 Problems(1)     step 12  rank 3 (dp 1, tp 1)  cpu
//! ┌ list ──────────────────────────┐┌ details ──────────────────────────────────────────────────────┐
//! └────────────────────────────────┘└───────────────────────────────────────────────────────────────┘
//!  error[dims-mapping-reuse] run.toml:14  ...
//!  keys
//! ```

use ratatui::Frame;
use ratatui::layout::{Constraint, Margin, Rect};
use ratatui::widgets::{Clear, Paragraph, Wrap};
use unicode_width::UnicodeWidthStr;

use super::app::{App, Overlay};
use super::keys::{BINDINGS, GRAPH_BINDINGS, Prompt};
use super::panes::{self, Pane};
use crate::diagnostic::{Problems, Severity, words};
use crate::view::problem;
use crate::view::style::{self, ACCENT, BAD, FAINT, GOOD, NOTICE, PLAIN, STRONG};
use crate::view::text::{Line, clip_start, line, span, table};

const SMALLEST: (u16, u16) = (40, 10);

pub fn draw(app: &App, frame: &mut Frame) {
    let (area, problems) = (frame.area(), app.problems());
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        let notice = format!("Too small: needs {} x {}. q quits.", SMALLEST.0, SMALLEST.1);
        return frame.render_widget(Paragraph::new(notice).wrap(Wrap { trim: true }), area);
    }
    let [header, _, footer] = panes::bands(area.as_size());
    draw_header(app, &problems, frame, header);
    match (&app.shown, &app.stale) {
        (Some(_), _) => app.pane.draw(app, frame),
        (None, Some(_)) => Pane::Problems.draw(app, frame),
        (None, None) => panes::placeholder(
            frame,
            "Loading",
            "Reading the files, and downloading those that are not in the cache.",
        ),
    }
    let width = usize::from(footer.width) - 2;
    frame.render_widget(
        Paragraph::new(vec![status(app, &problems, width), keys(app, width)]),
        footer.inner(Margin::new(1, 0)),
    );
    if let Overlay::Help(of_graph) = app.overlay {
        draw_help(frame, of_graph);
    }
}

fn draw_header(app: &App, problems: &Problems, frame: &mut Frame, area: Rect) {
    let name = app.path.file_name().unwrap_or(app.path.as_os_str()).to_string_lossy();
    let mut title = line(format!(" {} ", clip_start(&name, 24)), STRONG);
    if app.stale.is_some() {
        title.extend([
            span(if app.shown.is_some() { " stale " } else { " broken " }, BAD.reversed()),
            span(" ", PLAIN),
        ]);
    }
    let mut tabs = Line::default();
    for (index, pane) in Pane::ALL.into_iter().enumerate() {
        let serious = problems.iter().filter(|problem| problem.severity != Severity::Note).count();
        let (count, style) =
            match problems.first().filter(|_| pane == Pane::Problems && serious > 0) {
                Some(worst) => (format!("({serious})"), style::of(worst.severity)),
                None => (String::new(), PLAIN),
            };
        tabs.push_span(span(
            format!(" {} {pane:?}{count} ", index + 1),
            if pane == app.pane { style.reversed().bold() } else { style },
        ));
    }
    let (first, second) =
        (Rect { height: 1, ..area }, Rect { y: area.bottom() - 1, height: 1, ..area });
    if area.height == 1 {
        title.extend(tabs);
    } else {
        frame.render_widget(tabs, second);
    }
    let room = usize::from(area.width).saturating_sub(title.width());
    frame.render_widget(title, first);
    let position = [true, false].map(|coords| position(app, coords));
    if let Some(fitting) = position.into_iter().find(|position| position.width() <= room) {
        frame.render_widget(fitting.right_aligned(), first);
    }
}

/// The selected step and rank, and the device.
fn position(app: &App, coords: bool) -> Line {
    let (Some(snapshot), cursor) = (app.snapshot(), app.cursor()) else { return Line::default() };
    let mut line = line(if app.is_waiting() { "… " } else { "  " }, NOTICE);
    let mut add = |label: &str, value: String, rest: String| {
        line.extend([span(label, FAINT), span(value, STRONG), span(rest + "  ", FAINT)])
    };
    if cursor.epoch > 0 {
        add("epoch ", cursor.epoch.to_string(), String::new());
    }
    if app.steps() > 0 {
        let last = app
            .loader()
            .filter(|loader| !loader.is_endless())
            .map(|loader| format!(" of 0-{}", loader.steps() - 1));
        add("step ", cursor.step.to_string(), last.unwrap_or_default());
    }
    if app.micro_batches(0) > 1 {
        add("micro ", cursor.micro.to_string(), String::new());
    }
    let at =
        coords.then(|| format!(" ({})", snapshot.plan.topology.mesh.describe_rank(cursor.rank)));
    add("rank ", cursor.rank.to_string(), at.unwrap_or_default());
    let device = match app.batch().map(|batch| &batch.device) {
        Some(device) => format!(
            "{device} {}",
            device.bytes_held().map(|held| words::bytes(held) + " ").unwrap_or_default()
        ),
        None if app.batch.is_some() => "cpu ".to_owned(),
        None => String::new(),
    };
    line.push_span(span(device, ACCENT));
    line
}

/// The worst problem, which stays in view until it is mended.
fn status(app: &App, problems: &Problems, width: usize) -> Line {
    if let Some(worst) = problems.first().filter(|problem| problem.severity != Severity::Note) {
        return problem::one_line(worst, width);
    }
    match app.progress() {
        _ if app.shown.is_none() || app.is_preview() => line("loading", FAINT),
        None if app.audited.is_none() => {
            line("the check of the data was cancelled; r starts it again", NOTICE)
        }
        Some((done, all)) => line(
            format!(
                "checking the data: {} of {}; c cancels",
                words::thousands(done),
                words::count(all, "row")
            ),
            FAINT,
        ),
        None if app.is_demo => {
            let path = app.path.to_string_lossy();
            vec![
                span("✓ no errors.  ", GOOD),
                span("Edit and save ", PLAIN),
                span(clip_start(&path, width.saturating_sub(28)), ACCENT),
            ]
            .into()
        }
        None => [span("✓ ", GOOD)].into_iter().chain(problem::tally(problems)).collect(),
    }
}

fn keys(app: &App, width: usize) -> Line {
    if let Overlay::Prompt(prompt, text) = &app.overlay {
        let (label, hint) = match prompt {
            Prompt::GoTo if app.pane == Pane::Graph => {
                (": ", " break WHAT, slice 0, 4:8, save FILE, step N or rank N")
            }
            Prompt::Search if app.pane == Pane::Graph => {
                ("search: ", " a name, a glob, a type or a %id")
            }
            Prompt::GoTo => ("go to: ", " step N, rank N, epoch N or row N"),
            Prompt::Search => ("search: ", " text in any column"),
            Prompt::Filter => ("only rows with: ", " text in any column"),
        };
        return vec![
            span(label, ACCENT),
            span(text, STRONG),
            span("▏", ACCENT),
            span(if text.is_empty() { hint } else { "" }, FAINT),
        ]
        .into();
    }
    if let Some(notice) = &app.notice {
        return line(notice, NOTICE);
    }
    let reloaded = app.changes.summary().filter(|_| app.stale.is_none());
    let mut line = line(reloaded.map_or(String::new(), |summary| summary + "   "), NOTICE);
    let always = [("?", "help"), ("q", "quit")];
    let mut hints =
        [app.pane.hints(app), &[("[ ]", "step"), ("{ }", "rank"), (":", "go to")]].concat();
    let cells = |hints: &[(&str, &str)]| {
        hints.iter().map(|(key, meaning)| key.width() + meaning.width() + 3).sum::<usize>()
    };
    while line.width() + cells(&hints) + cells(&always) > width + 2 && hints.pop().is_some() {}
    line.extend(
        hints
            .iter()
            .chain(&always)
            .flat_map(|(key, meaning)| [span(key, ACCENT), span(format!(" {meaning}  "), FAINT)]),
    );
    line
}

fn draw_help(frame: &mut Frame, of_graph: bool) {
    let (bindings, title) = match of_graph {
        true => (GRAPH_BINDINGS, "The debugger's keys (? shows the others)"),
        false => (BINDINGS, "Keys (any key closes this)"),
    };
    let mut lines = table(
        bindings
            .iter()
            .map(|binding| vec![span(binding.shown, ACCENT), span(binding.meaning, PLAIN)])
            .collect(),
    );
    lines.extend([
        Line::default(),
        line("S(d) cut on dim d   R replicated   P partial, one for each mesh axis", FAINT),
    ]);
    let width = lines.iter().map(Line::width).max().unwrap_or(0) as u16 + 4;
    let area = frame
        .area()
        .centered(Constraint::Length(width), Constraint::Length(lines.len() as u16 + 2));
    frame.render_widget(Clear, area);
    panes::boxed(frame, area, title, lines);
}
