//! Tokens as readable text, marked with what becomes of them, and GLM's positions and attention.

use ratatui::style::Style;

use super::style::{ACCENT, FAINT, GOOD, NOTICE, PLAIN, SPECIAL, STRONG};
use super::text::{Line, Span, clip, line, span, table};
use crate::data::{Cloze, Mark, Sequence, Tokenizer};
use crate::diagnostic::words;

/// A row can be megabytes long, and a screen is not.
const MAX_TOKENS: usize = 8192;
const MAX_CLOZE_TOKENS: usize = 512;
const MASK_CELLS: usize = 32;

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

pub fn text(sequence: &Sequence, tokenizer: Option<&Tokenizer>, width: usize) -> Vec<Line> {
    let shown =
        sequence.marks.iter().take(MAX_TOKENS).take_while(|&&mark| mark != Mark::Padding).count();
    let (mut lines, mut current) = (Vec::new(), Line::default());
    for (index, piece) in pieces(&sequence.ids[..shown], tokenizer).into_iter().enumerate() {
        let token_style = match (
            style(sequence.marks[index]),
            tokenizer.is_some_and(|tokenizer| tokenizer.is_special(sequence.ids[index])),
        ) {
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

/// Each token over its positions and its target, and then who attends to whom.
pub fn cloze(
    cloze: &Cloze,
    sequence: &Sequence,
    tokenizer: Option<&Tokenizer>,
    width: usize,
) -> Vec<Line> {
    let ids: Vec<_> =
        sequence.kept().filter(|(_, mark)| *mark != Mark::Padding).map(|(id, _)| id).collect();
    let names = pieces(&ids[..ids.len().min(MAX_CLOZE_TOKENS)], tokenizer);
    let column = |(index, name): (usize, &String)| {
        let colour = if index < cloze.sep { PLAIN } else { GOOD };
        let target = cloze
            .targets
            .get(index)
            .copied()
            .flatten()
            .map(|id| pieces(&[id], tokenizer).concat())
            .unwrap_or_default();
        let positions = cloze
            .positions
            .iter()
            .map(move |row| span(row.get(index).map(u32::to_string).unwrap_or_default(), colour));
        [span(clip(name.trim(), 8), colour)]
            .into_iter()
            .chain(positions)
            .chain([span(clip(target.trim(), 8), GOOD)])
            .collect::<Vec<_>>()
    };
    let labels = ["token", "position", "block"]
        .into_iter()
        .take(1 + cloze.positions.len())
        .chain(["target"]);
    let (mut lines, mut columns) =
        (vec![line("Positions", STRONG)], names.iter().enumerate().map(column).peekable());
    while columns.peek().is_some() {
        let (mut rows, mut used): (Vec<_>, _) =
            (labels.clone().map(|label| vec![span(label, FAINT)]).collect(), 8);
        let cells = |column: &Vec<Span>| column.iter().map(Span::width).max().unwrap_or(0) + 2;
        while let Some(column) =
            columns.next_if(|column| used == 8 || used + cells(column) <= width)
        {
            used += cells(&column);
            rows.iter_mut().zip(column).for_each(|(row, cell)| row.push(cell));
        }
        lines.extend(table(rows));
        lines.push(Line::default());
    }
    lines.push(
        vec![
            span("Attention", STRONG),
            span(format!("  row sees column; mask = {}", cloze.sep), FAINT),
        ]
        .into(),
    );
    lines.extend(attention(ids.len(), cloze.sep, MASK_CELLS.min(width)));
    lines
}

/// Two rows of the mask to a line, thinned out to fit.
fn attention(length: usize, sep: usize, cells: usize) -> Vec<Line> {
    let side = length.min(cells);
    let token =
        |cell: usize| if side == length { cell } else { cell * (length - 1) / (side - 1).max(1) };
    let sees = |row: usize, column: usize| row < side && (token(column) < sep || column <= row);
    let cell = |row: usize, column: usize| {
        let block = ["·", "▄", "▀", "█"]
            [2 * usize::from(sees(row, column)) + usize::from(sees(row + 1, column))];
        span(
            block,
            if block == "·" {
                FAINT
            } else if token(column) < sep {
                ACCENT
            } else {
                GOOD
            },
        )
    };
    (0..side).step_by(2).map(|row| (0..side).map(|column| cell(row, column)).collect()).collect()
}
