//! Columns over an axis.

use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::style::{FAINT, PLAIN};
use super::text::{Line, span};

pub const EIGHTHS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

#[derive(Clone, Copy)]
pub struct Bar {
    /// From 0 to 1. Any at all is drawn, however small.
    pub height: Option<f64>,
    pub style: Style,
}

/// One cell wide each. The `scale` is the labels of the top and of the bottom line.
pub fn bars(bars: &[Bar], rows: usize, scale: [&str; 2], margin: usize) -> Vec<Line> {
    let row = |from_top: usize| {
        let below = 8 * (rows - 1 - from_top);
        let cell = |bar: &Bar| {
            let eighths =
                bar.height.map_or(0, |it| ((it * 8.0 * rows as f64).round() as usize).max(1));
            span(EIGHTHS[eighths.saturating_sub(below).min(8)], bar.style)
        };
        let label = if from_top == 0 {
            scale[0]
        } else if below == 0 {
            scale[1]
        } else {
            ""
        };
        let edge = if label.is_empty() { "│" } else { "┤" };
        let label = span(format!("{label:>0$}{edge}", margin - 1), FAINT);
        [label].into_iter().chain(bars.iter().map(cell)).collect()
    };
    (0..rows).map(row).collect()
}

/// Labels that start at their columns, or end at the right edge. One that would touch an earlier is left out.
pub fn labels(wanted: &[(usize, String, Style)], columns: usize, margin: usize) -> Line {
    let mut placed: Vec<(usize, &String, Style)> = Vec::new();
    for (column, text, style) in wanted {
        let start = (*column).min(columns.saturating_sub(text.width()));
        let is_clear = |(from, other, _): &(usize, &String, Style)| {
            start > from + other.width() || start + text.width() < *from
        };
        placed.extend(placed.iter().all(is_clear).then_some((start, text, *style)));
    }
    placed.sort_by_key(|(start, ..)| *start);
    let mut line = Line::default();
    for (start, text, style) in placed {
        line.extend([span(" ".repeat(margin + start - line.width()), PLAIN), span(text, style)]);
    }
    line
}
