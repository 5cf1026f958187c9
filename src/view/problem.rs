//! Diagnostics.

use unicode_width::UnicodeWidthStr;

use super::style::{self, FAINT, GOOD, PLAIN, STRONG};
use super::text::{Line, Span, abridge, clip, clip_start, hanging, line, paragraph, span};
use crate::diagnostic::{Diagnostic, Excerpt, Severity, words};

/// Below this width, the message starts a line of its own and a file goes by its name alone.
const NARROW: usize = 70;

fn head(problem: &Diagnostic) -> Span {
    span(format!("{}[{}] ", problem.severity, problem.code()), style::of(problem.severity))
}

pub fn one_line(problem: &Diagnostic, width: usize) -> Line {
    let (head, place) = (head(problem), problem.location.as_ref().map(|at| at.short() + "  "));
    let place = span(place.unwrap_or_default(), STRONG);
    let room = width.saturating_sub(head.width() + place.width());
    // A long name at the start would leave no room for what is wrong.
    let message = match problem.message.split_once(": ") {
        Some((name, rest))
            if problem.message.width() > room && name.contains('.') && !name.contains(' ') =>
        {
            clip(&format!("{}: {rest}", abridge(name, (room * 2 / 5).max(16))), room)
        }
        _ => clip(&problem.message, room),
    };
    vec![head, place, span(message, PLAIN)].into()
}

/// For a place that already says which row or line it is about.
pub fn in_brief(problem: &Diagnostic, width: usize) -> Vec<Line> {
    let help = problem.help.iter().map(|help| format!("; {help}"));
    let text: String = [problem.message.clone()].into_iter().chain(help).collect();
    [vec![head(problem).into()], paragraph(&text, PLAIN, width)].concat()
}

/// The message, the line that it is about, and the way out.
pub fn in_full(problem: &Diagnostic, width: usize) -> Vec<Line> {
    let narrow = width < NARROW;
    let longest = problem.message.split(' ').map(str::len).max().unwrap_or(0);
    let mut lines = match narrow || head(problem).width() + longest > width {
        true => [vec![head(problem).into()], paragraph(&problem.message, STRONG, width)].concat(),
        false => hanging(head(problem), &problem.message, STRONG, width),
    };
    if let Some(at) = &problem.location {
        lines.push(
            vec![
                span("  --> ", FAINT),
                span(if narrow { at.short() } else { at.to_string() }, PLAIN),
            ]
            .into(),
        );
        lines.extend(
            at.excerpt.iter().flat_map(|excerpt| underlined(excerpt, problem.severity, width)),
        );
    }
    if let Some(help) = &problem.help {
        lines.extend(hanging(span("  help: ", GOOD), help, PLAIN, width));
    }
    lines
}

fn underlined(
    Excerpt { text, span: marked }: &Excerpt,
    severity: Severity,
    width: usize,
) -> [Line; 2] {
    let room = width.min(160).saturating_sub(6);
    let [start, end] = [marked.start, marked.end].map(|offset| text.floor_char_boundary(offset));
    let after = clip(&text[start..], room).width();
    let before = clip_start(
        &text[text.floor_char_boundary(start.saturating_sub(4 * room))..start],
        room - after.min(room / 2),
    );
    let (indent, room) = (before.width(), room.saturating_sub(before.width()));
    let carets = " ".repeat(indent) + &"^".repeat(clip(&text[start..end], room).width().max(1));
    [span(before + &clip(&text[start..], room), PLAIN), span(carets, style::of(severity))]
        .map(|content| vec![span("    | ", FAINT), content].into())
}

/// `1 error, 2 notes`.
pub fn tally(problems: &[Diagnostic]) -> Line {
    let counts =
        [Severity::Error, Severity::Warning, Severity::Note].into_iter().filter_map(|severity| {
            let count = problems.iter().filter(|problem| problem.severity == severity).count();
            (count > 0).then(|| words::count(count, &severity.to_string()))
        });
    match problems.iter().map(|problem| problem.severity).min() {
        None => line("no problems found", GOOD),
        Some(Severity::Note) => {
            line(format!("no errors or warnings; {}", words::join(counts, ", ")), GOOD)
        }
        Some(worst) => line(words::join(counts, ", "), style::of(worst)),
    }
}
