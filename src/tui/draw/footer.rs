//! The remarks, the worst problem, and the keys or the prompt.

use unicode_width::UnicodeWidthStr;

use crate::diagnostic::{Diagnostic, Problems, Severity, Subject, Urgency, words};
use crate::tui::app::{App, Overlay};
use crate::tui::base::event::PaneId;
use crate::tui::base::keys::{self, Hint, HintPlace};
use crate::tui::control::keymap;
use crate::tui::prompt::Prompt;
use crate::view::problem;
use crate::view::style::{ACCENT, FAINT, GOOD, NOTICE, PLAIN, STRONG};
use crate::view::text::{Line, clip, clip_start, line, span};

pub fn lines(app: &App, problems: &Problems) -> Vec<Line> {
    let last = match (&app.overlay, &app.notice) {
        (Overlay::Prompt(open_prompt), _) => prompt(open_prompt, width(app)),
        (_, Some(notice)) => line(clip(notice, width(app)), NOTICE),
        _ => hints(app),
    };
    [app.remarks(), vec![status(app, problems), last]].concat()
}

fn width(app: &App) -> usize {
    usize::from(app.size.width).saturating_sub(2)
}

/// Work under way, or else the problem that matters most, which stays in view until it is mended.
fn status(app: &App, problems: &Problems) -> Line {
    match app.answers.scoring_progress().filter(|_| app.answers.stale.is_none()) {
        Some((_, 0)) => return line("scoring: loading the model; c cancels", NOTICE),
        Some((done, all)) => {
            let (done, all) = (words::thousands(done), words::count(all, "row"));
            return line(format!("scoring: {done} of {all}; c cancels"), NOTICE);
        }
        None => {}
    }
    let is_data_work = matches!(app.in_view, PaneId::Data | PaneId::Batch | PaneId::Loss);
    let is_elsewhere =
        |problem: &Diagnostic| matches!(problem.subject, Some(Subject::Row { .. })) != is_data_work;
    let serious = problems.iter().filter(|problem| problem.severity != Severity::Note);
    if let Some(worst) = serious
        .min_by_key(|it| (it.severity, it.code.urgency() == Urgency::Background, is_elsewhere(it)))
    {
        return problem::one_line(worst, width(app));
    }
    match app.answers.progress() {
        _ if app.answers.shown.is_none() || app.answers.is_preview() => line("loading", FAINT),
        None if app.answers.audited.is_none() => {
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
        None => notes(problems, width(app)),
    }
}

/// Those that most jobs have are left to the Problems pane.
fn notes(problems: &Problems, width: usize) -> Line {
    let notes: Vec<_> = problems
        .iter()
        .filter(|note| note.code.urgency() != Urgency::Background)
        .cloned()
        .collect();
    let said = match notes.first() {
        Some(note) if note.code.urgency() == Urgency::SpoilsTraining => [span("no errors  ", GOOD)]
            .into_iter()
            .chain(problem::one_line(note, width - 13))
            .collect(),
        None if !problems.is_empty() => line("no errors or warnings", GOOD),
        _ => problem::tally(&notes),
    };
    [span("✓ ", GOOD)].into_iter().chain(said).collect()
}

fn prompt(prompt: &Prompt, width: usize) -> Line {
    let (label, hint) = match prompt.question {
        Some(question) => (question.label, question.placeholder),
        None => (":", "Tab completes; ↑ recalls"),
    };
    let (text, cursor) = (prompt.input.value(), prompt.input.cursor());
    let (before, mut after): (String, _) =
        (text.chars().take(cursor).collect(), text.chars().skip(cursor));
    vec![
        span(label, ACCENT),
        span(clip_start(&before, width.saturating_sub(label.len() + 2)), STRONG),
        span(after.next().unwrap_or(' ').to_string(), STRONG.reversed()),
        span(after.collect::<String>(), STRONG),
        span(if text.is_empty() { hint } else { "" }, FAINT),
    ]
    .into()
}

/// As many of the key table's hints as fit.
fn hints(app: &App) -> Line {
    let (pinned, mut hints): (Vec<_>, Vec<_>) = keys::hints(&keymap::table(app))
        .into_iter()
        .partition(|hint| hint.place == HintPlace::Pinned);
    let cells = |hints: &[Hint]| {
        hints.iter().map(|hint| hint.label.width() + hint.text.width() + 3).sum::<usize>()
    };
    let room = (width(app) + 2).saturating_sub(cells(&pinned));
    let reloaded = app.answers.changes.summary().filter(|_| app.answers.stale.is_none());
    let reloaded =
        reloaded.map(|summary| clip(&summary, room.saturating_sub(cells(&hints[..1]) + 3)) + "   ");
    let mut line = line(reloaded.unwrap_or_default(), NOTICE);
    while line.width() + cells(&hints) > room && hints.pop().is_some() {}
    for Hint { label, text, .. } in hints.iter().chain(&pinned) {
        line.extend([span(label, ACCENT), span(format!(" {text}  "), FAINT)]);
    }
    line
}
