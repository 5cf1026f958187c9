//! A GLM row: each of its choices, their positions and targets, and who attends to whom.

use super::style::{ACCENT, FAINT, GOOD, PLAIN, STRONG};
use super::text::{Line, Span, clip, line, span, table};
use super::tokens::pieces;
use crate::data::{Cloze, Tokenizer};
use crate::diagnostic::words;
use crate::workspace::RowLoss;

const MAX_TOKENS: usize = 512;
const MASK_CELLS: usize = 32;
const LABEL_CELLS: usize = 8;

/// A line for each choice, with its score once the row has been scored.
pub fn choices(
    choices: &[Cloze],
    loss: Option<&RowLoss>,
    tokenizer: Option<&Tokenizer>,
    width: usize,
) -> Vec<Line> {
    let scores = loss.map(RowLoss::choice_scores).unwrap_or_default();
    let best = scores.iter().copied().reduce(f32::max);
    let row = |(index, choice): (usize, &Cloze)| {
        let answer = pieces(&choice.answer(), tokenizer).concat();
        let score = scores.get(index).map(|&score| {
            span(
                format!("score {}", words::number(score.into())),
                if Some(score) == best { STRONG } else { FAINT },
            )
        });
        let label = span(format!("{} {index}", if choice.is_right { "✓" } else { " " }), GOOD);
        let room = width.saturating_sub(if score.is_some() { 21 } else { 6 });
        [label, span(clip(answer.trim(), room), PLAIN)].into_iter().chain(score).collect()
    };
    table(choices.iter().enumerate().filter(|_| choices.len() > 1).map(row).collect())
}

/// The right choice's attention, and then each choice's tokens over their positions and targets.
pub fn layout(choices: &[Cloze], tokenizer: Option<&Tokenizer>, width: usize) -> Vec<Line> {
    let Some(right) = choices.iter().find(|choice| choice.is_right) else { return Vec::new() };
    let heading =
        |title: String, remark: String| Line::from(vec![span(title, STRONG), span(remark, FAINT)]);
    let mut lines =
        vec![heading("Attention".to_owned(), format!("  row sees column; mask = {}", right.sep))];
    lines.extend(attention(right.ids.len(), right.sep, MASK_CELLS.min(width)));
    lines.push(Line::default());
    for (index, choice) in choices.iter().enumerate() {
        let is_told = index > 0 && choice.ids[..choice.sep] == choices[0].ids[..choices[0].sep];
        lines.push(match (choices.len(), is_told) {
            (1, _) => line("Positions", STRONG),
            (_, false) => line(format!("Positions of choice {index}"), STRONG),
            (_, true) => heading(format!("Choice {index}"), "  after the same context".to_owned()),
        });
        lines.extend(positions(choice, if is_told { choice.sep } else { 0 }, tokenizer, width));
    }
    lines.pop();
    lines
}

/// A token that is only the start of a character has no text of its own.
fn names(ids: &[u32], tokenizer: Option<&Tokenizer>) -> Vec<String> {
    let name = |piece: String| {
        if piece.is_empty() { "…".to_owned() } else { clip(piece.trim(), LABEL_CELLS) }
    };
    pieces(ids, tokenizer).into_iter().map(name).collect()
}

fn positions(
    choice: &Cloze,
    first: usize,
    tokenizer: Option<&Tokenizer>,
    width: usize,
) -> Vec<Line> {
    let tokens = names(&choice.ids[..choice.ids.len().min(MAX_TOKENS)], tokenizer);
    let mut targets = names(&choice.answer(), tokenizer).into_iter();
    let column = |(index, name): (usize, String)| -> Vec<Span> {
        let colour = if index < choice.sep { PLAIN } else { GOOD };
        let target = choice.targets[index].and_then(|_| targets.next()).unwrap_or_default();
        let positions = choice
            .positions
            .iter()
            .map(|row| span(row.get(index).map(u32::to_string).unwrap_or_default(), colour));
        [span(name, colour)].into_iter().chain(positions).chain([span(target, GOOD)]).collect()
    };
    let labels = ["token", "position", "block"]
        .into_iter()
        .take(1 + choice.positions.len())
        .chain(["target"]);
    let (mut lines, mut columns) =
        (Vec::new(), tokens.into_iter().enumerate().map(column).skip(first).peekable());
    while columns.peek().is_some() {
        let mut rows: Vec<_> = labels.clone().map(|label| vec![span(label, FAINT)]).collect();
        let (cells, mut used) = (
            |column: &Vec<Span>| column.iter().map(Span::width).max().unwrap_or(0) + 2,
            LABEL_CELLS,
        );
        while let Some(column) =
            columns.next_if(|column| used == LABEL_CELLS || used + cells(column) <= width)
        {
            used += cells(&column);
            rows.iter_mut().zip(column).for_each(|(row, cell)| row.push(cell));
        }
        lines.extend(table(rows));
        lines.push(Line::default());
    }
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
