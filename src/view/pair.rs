//! A preference pair: the start that its two sides share, and then the two side by side.

use std::ops::Range;

use super::style::{FAINT, PLAIN, STRONG};
use super::text::{Line, clip, line, span};
use super::tokens;
use crate::data::{Mark, Sequence, Tokenizer};
use crate::diagnostic::words;
use crate::workspace::RowLoss;

/// With less for each side, the two go one under the other.
const NARROWEST_SIDE: usize = 20;
const GUTTER: &str = " │ ";

pub fn side_by_side(
    sides: [&Sequence; 2],
    loss: Option<&RowLoss>,
    tokenizer: Option<&Tokenizer>,
    width: usize,
) -> Vec<Line> {
    let [chosen, rejected] = sides.map(|side| side.ids.iter().zip(&side.marks));
    let shared = chosen.zip(rejected).take_while(|(one, other)| one == other).count();
    let text = |index: usize, range: Range<usize>, width| {
        let side = sides[index];
        let part =
            Sequence::new(side.ids[range.clone()].to_vec(), |at| side.marks[range.start + at]);
        let kept_before =
            side.marks[..range.start].iter().filter(|mark| **mark != Mark::Cut).count();
        let losses = loss.and_then(|loss| loss.by_token.get(index)?.get(kept_before..));
        tokens::text(&part, losses.unwrap_or_default(), tokenizer, width)
    };
    let mut lines = vec![line(format!("both start with {}", words::count(shared, "token")), FAINT)];
    lines.extend(text(0, 0..shared, width));
    let half = width.saturating_sub(GUTTER.chars().count()) / 2;
    let each = if half < NARROWEST_SIDE { width } else { half };
    let [left, right] = [(0, "chosen"), (1, "rejected")].map(|(index, name)| {
        let side = sides[index];
        let counts = [(Mark::Trained, "trained"), (Mark::Cut, "cut")].into_iter();
        let counts = counts.map(|(mark, name)| (side.count(mark), name)).filter(|it| it.0 > 0);
        let counts = words::join(counts.map(|(count, name)| format!("{count} {name}")), ", ");
        let counts = clip(&format!("  {counts}"), each.saturating_sub(name.len()));
        let heading = vec![span(name, STRONG), span(counts, FAINT)].into();
        [vec![heading], text(index, shared..side.ids.len(), each)].concat()
    });
    if each == width {
        return [lines, left, right].concat();
    }
    lines.extend((0..left.len().max(right.len())).map(|index| {
        let mut both = left.get(index).cloned().unwrap_or_default();
        both.extend([
            span(" ".repeat(half.saturating_sub(both.width())), PLAIN),
            span(GUTTER, FAINT),
        ]);
        both.extend(right.get(index).cloned().unwrap_or_default());
        both
    }));
    lines
}
