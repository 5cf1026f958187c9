//! The demo's hint, the what-ifs, the worst problem, and the keys or the prompt.

use unicode_width::UnicodeWidthStr;

use crate::diagnostic::{Problems, Severity, words};
use crate::tui::app::{App, Overlay};
use crate::tui::demo::{self, Place};
use crate::tui::panes::Pane;
use crate::tui::prompt::{Prompt, Purpose};
use crate::view::problem;
use crate::view::style::{ACCENT, FAINT, GOOD, NOTICE, PLAIN, SPECIAL, STRONG};
use crate::view::text::{Line, clip, clip_start, hanging, line, span};

/// The lines that the header and the panes keep, however much there is to say under them.
const KEPT_LINES: u16 = 12;

pub fn height(app: &App) -> u16 {
    remarks(app).len() as u16 + 2
}

pub fn lines(app: &App, problems: &Problems) -> Vec<Line> {
    let last = match (&app.overlay, &app.notice) {
        (Overlay::Prompt(open_prompt), _) => prompt(open_prompt, app.pane, width(app)),
        (_, Some(notice)) => line(clip(notice, width(app)), NOTICE),
        _ => keys(app),
    };
    [remarks(app), vec![status(app, problems), last]].concat()
}

fn width(app: &App) -> usize {
    usize::from(app.size.width).saturating_sub(2)
}

fn remarks(app: &App) -> Vec<Line> {
    let mut lines = hint(app).unwrap_or_default();
    lines.truncate(app.size.height.saturating_sub(KEPT_LINES + 3).into());
    if !app.what_ifs.is_empty() {
        let (label, way_out) =
            (span(" what-if ", NOTICE.reversed()), span("  :unset ends it", FAINT));
        let room = width(app).saturating_sub(label.width() + way_out.width() + 1);
        let all = clip_start(&words::join(&app.what_ifs, "  "), room);
        lines.push(vec![label, span(format!(" {all}"), NOTICE), way_out].into());
    }
    lines
}

/// What to look at, and which line to change.
fn hint(app: &App) -> Option<Vec<Line>> {
    let place = app
        .tour
        .as_ref()
        .filter(|tour| !tour.hides_hints && !matches!(app.overlay, Overlay::Menu(_)))?
        .at;
    let (number, all) = (Place::all().position(|other| other == place)? + 1, Place::all().count());
    let (label, change) = (format!("{:>5} ", format!("{number}/{all}")), &place.scenario().change);
    let mut lines = hanging(span(label, SPECIAL), place.stop().hint, PLAIN, width(app));
    if let Some(at) = demo::line_to_change(app).filter(|_| app.what_ifs.is_empty()) {
        let advice = match demo::is_changed(app) {
            true => format!("You have changed {}. The hints go by what it was.", at.short()),
            false => format!("E opens {}: {}.", at.short(), change.advice),
        };
        lines.extend(hanging(span("  try ", SPECIAL), &advice, PLAIN, width(app)));
    }
    Some(lines)
}

/// The worst problem, which stays in view until it is mended.
fn status(app: &App, problems: &Problems) -> Line {
    if let Some(worst) = problems.first().filter(|problem| problem.severity != Severity::Note) {
        return problem::one_line(worst, width(app));
    }
    match app.progress() {
        _ if app.shown.is_none() || app.is_preview() => line("loading", FAINT),
        None if app.audited.is_none() => {
            line("the check of the data was cancelled; r starts it again", NOTICE)
        }
        Some((done, all)) => {
            let (done, all) = (words::thousands(done), words::count(all, "row"));
            line(format!("checking the data: {done} of {all}; c cancels"), FAINT)
        }
        None if app.tour.is_some() => {
            let path = clip_start(&app.origin.path().to_string_lossy(), width(app) - 28);
            vec![span("✓ no errors.  ", GOOD), span("Edit and save ", PLAIN), span(path, ACCENT)]
                .into()
        }
        None => [span("✓ ", GOOD)].into_iter().chain(problem::tally(problems)).collect(),
    }
}

fn prompt(prompt: &Prompt, pane: Pane, width: usize) -> Line {
    let (label, hint) = match prompt.purpose {
        Purpose::Command => (":", "Tab completes; ↑ recalls"),
        Purpose::Search if pane == Pane::Graph => ("search: ", "a name, a glob, a type or a %id"),
        Purpose::Search => ("search: ", "text in any column"),
        Purpose::Filter => ("only rows with: ", "text in any column"),
    };
    let (text, cursor) = (prompt.input.value(), prompt.input.cursor());
    let (before, mut after): (String, _) =
        (text.chars().take(cursor).collect(), text.chars().skip(cursor));
    vec![
        span(label, ACCENT),
        span(clip_start(&before, width - label.len() - 2), STRONG),
        span(after.next().unwrap_or(' ').to_string(), STRONG.reversed()),
        span(after.collect::<String>(), STRONG),
        span(if text.is_empty() { hint } else { "" }, FAINT),
    ]
    .into()
}

/// As many of the pane's keys as fit.
fn keys(app: &App) -> Line {
    let always = [("?", "help"), ("q", "quit")];
    let tour = app.tour.iter().flat_map(|_| [("Space", "next"), ("m", "menu")]);
    let shared = [("e", "edit"), (":", "what-if, go to"), ("[ ]", "step"), ("{ }", "rank")];
    let mut hints: Vec<_> = tour.chain(app.pane.hints(app).iter().copied()).chain(shared).collect();
    let cells = |hints: &[(&str, &str)]| {
        hints.iter().map(|(key, meaning)| key.width() + meaning.width() + 3).sum::<usize>()
    };
    let room = (width(app) + 2).saturating_sub(cells(&always));
    let reloaded = app.changes.summary().filter(|_| app.stale.is_none());
    let reloaded =
        reloaded.map(|summary| clip(&summary, room.saturating_sub(cells(&hints[..1]) + 3)) + "   ");
    let mut line = line(reloaded.unwrap_or_default(), NOTICE);
    while line.width() + cells(&hints) > room && hints.pop().is_some() {}
    for (key, meaning) in hints.iter().chain(&always) {
        line.extend([span(key, ACCENT), span(format!(" {meaning}  "), FAINT)]);
    }
    line
}
