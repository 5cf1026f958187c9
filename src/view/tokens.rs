//! Tokens as readable text, marked with what becomes of them, or shaded by their losses.

use ratatui::style::Style;

use super::style::{self as styles, ACCENT, FAINT, GOOD, LOSS_STEPS, NOTICE, PLAIN, SPECIAL};
use super::text::{Line, Span, span};
use crate::data::{Mark, Sequence, Tokenizer};
use crate::diagnostic::words;

/// A row can be megabytes long, and a screen is not.
const MAX_TOKENS: usize = 8192;

/// Marks do not rest on colour alone: trained tokens are underlined, and cut ones struck out.
fn style(mark: Mark) -> Style {
    match mark {
        Mark::Trained => GOOD.underlined(),
        Mark::Masked => PLAIN,
        Mark::Cut => FAINT.crossed_out(),
        Mark::Padding => FAINT,
    }
}

pub fn pieces(ids: &[u32], tokenizer: Option<&Tokenizer>) -> Vec<String> {
    tokenizer.map_or_else(
        || ids.iter().map(|id| format!("{id} ")).collect(),
        |tokenizer| tokenizer.pieces(ids),
    )
}

/// How many tokens have each mark, each in its own style.
pub fn legend(sequence: &Sequence) -> Vec<Span> {
    let marks = [
        (Mark::Trained, "trained"),
        (Mark::Masked, "masked"),
        (Mark::Cut, "cut"),
        (Mark::Padding, "padding"),
    ];
    let counted = marks
        .into_iter()
        .map(|(mark, name)| (sequence.count(mark), mark, name))
        .filter(|(count, ..)| *count > 0);
    let entries = counted.map(|(count, mark, name)| {
        span(format!("{} {name}", words::thousands(count)), style(mark))
    });
    let boundary = (!sequence.boundaries.is_empty()).then(|| span("┃ next document", NOTICE));
    entries
        .chain([span("special", SPECIAL)])
        .chain(boundary)
        .flat_map(|entry| [span("  ", PLAIN), entry])
        .collect()
}

/// High losses are reversed, so that they show without colour too.
fn shade(loss: f32) -> Style {
    match styles::loss(loss) {
        quiet if loss < LOSS_STEPS[2] => quiet.underlined(),
        loud => loud.reversed(),
    }
}

pub fn loss_legend() -> Vec<Span> {
    let label = |(index, &from): (usize, &f32)| match LOSS_STEPS.get(index + 1) {
        Some(to) => span(format!("{from}-{to}"), shade(from)),
        None => span(format!("{from}+"), shade(from)),
    };
    LOSS_STEPS.iter().enumerate().map(label).flat_map(|label| [span(" ", PLAIN), label]).collect()
}

/// `losses` has one for each token that is kept, or none at all.
pub fn text(
    sequence: &Sequence,
    losses: &[Option<f32>],
    tokenizer: Option<&Tokenizer>,
    width: usize,
) -> Vec<Line> {
    let mut losses = losses.iter();
    let shown =
        sequence.marks.iter().take(MAX_TOKENS).take_while(|&&mark| mark != Mark::Padding).count();
    let (mut lines, mut current) = (Vec::new(), Line::default());
    for (index, piece) in pieces(&sequence.ids[..shown], tokenizer).into_iter().enumerate() {
        let loss = (sequence.marks[index] != Mark::Cut).then(|| *losses.next()?).flatten();
        let token_style = match (
            style(sequence.marks[index]),
            tokenizer.is_some_and(|tokenizer| tokenizer.is_special(sequence.ids[index])),
        ) {
            _ if let Some(loss) = loss => shade(loss),
            (base, true) => base.patch(SPECIAL),
            // Every other trained token has another colour, to show where each ends.
            (base, false) if index % 2 == 1 && sequence.marks[index] == Mark::Trained => {
                base.patch(ACCENT)
            }
            (base, false) => base,
        };
        let boundary = sequence.boundaries.binary_search(&index).ok().map(|_| span("┃", NOTICE));
        for part in boundary.into_iter().chain([span(&piece, token_style)]) {
            if current.width() + part.width() > width {
                lines.push(std::mem::take(&mut current));
            }
            current.push_span(part);
        }
        if piece.ends_with('\n') {
            lines.push(std::mem::take(&mut current));
        }
    }
    current.extend((shown == MAX_TOKENS || sequence.has_more).then(|| span("…", FAINT)));
    lines.extend((!current.spans.is_empty()).then_some(current));
    lines
}
