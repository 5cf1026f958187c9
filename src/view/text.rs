//! Building lines. All text goes through [`span`], so no control character reaches the terminal.

use ratatui::style::Style;
use ratatui::text;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::style::{FAINT, PLAIN};

pub type Line = text::Line<'static>;
pub type Span = text::Span<'static>;

const LABEL_WIDTH: usize = 15;

/// Shows control characters, and those that reorder text, as escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => shown.extend(c.escape_unicode()),
            _ if c.is_control() => shown.extend(c.escape_debug()),
            _ => shown.push(c),
        }
    }
    shown
}

pub fn span(text: impl AsRef<str>, style: Style) -> Span {
    Span::styled(printable(text.as_ref()), style)
}

pub fn line(text: impl AsRef<str>, style: Style) -> Line {
    span(text, style).into()
}

/// The longest start of `chars` that is at most `width` cells wide.
fn take_cells(chars: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    let mut used = 0;
    chars.take_while(move |c| {
        used += c.width().unwrap_or(0);
        used <= width
    })
}

/// At most `width` cells, with `…` for what is cut off.
pub fn clip(text: &str, width: usize) -> String {
    // Enough for any number of combining marks that real text has, without scanning megabytes.
    let start = &text[..text.floor_char_boundary(width.saturating_add(1).saturating_mul(16))];
    let shown = printable(start);
    if shown.width() <= width && start.len() == text.len() {
        return shown;
    }
    take_cells(shown.chars(), width.saturating_sub(1)).chain((width > 0).then_some('…')).collect()
}

/// As [`clip`], but keeps the end, which is what tells dotted names apart.
pub fn clip_start(text: &str, width: usize) -> String {
    let shown = printable(text);
    if shown.width() <= width {
        return shown;
    }
    let end: Vec<_> = take_cells(shown.chars().rev(), width.saturating_sub(1)).collect();
    std::iter::once('…').chain(end.into_iter().rev()).collect()
}

/// A dotted name without its middle: `12…q_proj.weight`. Its numbers and its end tell it apart.
pub fn abridge(name: &str, width: usize) -> String {
    let parts: Vec<_> = name.split('.').collect();
    let number = parts.iter().position(|part| part.parse::<usize>().is_ok());
    let from = |first: usize| match number.filter(|&number| number < first) {
        _ if first == 0 => name.to_owned(),
        Some(number) => format!("{}…{}", parts[number], parts[first..].join(".")),
        None => format!("…{}", parts[first..].join(".")),
    };
    // `weight` alone would name nothing.
    let last = parts.len() - 1 - usize::from(name.ends_with(".weight") || name.ends_with(".bias"));
    let fitting = (0..last).take(32).map(from).find(|short| short.width() <= width);
    clip(&fitting.unwrap_or_else(|| from(last)), width)
}

/// Exactly `width` cells.
pub fn fit(text: &str, width: usize) -> String {
    let clipped = clip(text, width);
    let padding = " ".repeat(width.saturating_sub(clipped.width()));
    clipped + &padding
}

pub fn paragraph(text: &str, style: Style, width: usize) -> Vec<Line> {
    textwrap::wrap(&printable(text), width.max(8))
        .into_iter()
        .map(|part| line(part, style))
        .collect()
}

/// `head`, then text that wraps under its own start.
pub fn hanging(head: Span, text: &str, style: Style, width: usize) -> Vec<Line> {
    let indent = head.width();
    let mut lines = paragraph(text, style, width.saturating_sub(indent));
    let heads = std::iter::once(head).chain(std::iter::repeat(span(" ".repeat(indent), PLAIN)));
    lines.iter_mut().zip(heads).for_each(|(line, head)| line.spans.insert(0, head));
    lines
}

/// A label and its value, lined up with other such pairs.
pub fn pair(label: &str, value: impl AsRef<str>, style: Style, width: usize) -> Vec<Line> {
    hanging(span(fit(label, LABEL_WIDTH - 1) + " ", FAINT), value.as_ref(), style, width)
}

/// Cells lined up in columns.
pub fn table(rows: Vec<Vec<Span>>) -> Vec<Line> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widest =
        |column| rows.iter().filter_map(|row: &Vec<Span>| row.get(column)).map(Span::width).max();
    let widths: Vec<_> = (0..columns).filter_map(widest).collect();
    let lined_up = |row: Vec<Span>| {
        let cells = row.into_iter().zip(&widths).flat_map(|(cell, width)| {
            let gap = span(" ".repeat(width - cell.width() + 2), PLAIN);
            [cell, gap]
        });
        let mut line: Line = cells.collect();
        line.spans.pop();
        line
    };
    rows.into_iter().map(lined_up).collect()
}

/// The `shown` items around `focus`, out of `count`.
pub fn window(focus: usize, shown: usize, count: usize) -> std::ops::Range<usize> {
    let start = focus.saturating_sub(shown / 2).min(count.saturating_sub(shown));
    start..start.saturating_add(shown).min(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_and_not_sent() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}é");
    }

    #[test]
    fn wide_characters_line_up() {
        assert_eq!(
            [fit("東京都", 6), fit("東京都", 5), fit("東京都", 4)],
            ["東京都", "東京…", "東… "]
        );
        assert_eq!(clip_start("model.norm.weight", 8), "….weight");
    }

    #[test]
    fn an_abridged_name_keeps_its_layer_and_its_end() {
        let shown = [30, 16, 12, 6].map(|width| abridge("model.layers.12.mlp.up_proj", width));
        assert_eq!(
            shown,
            ["model.layers.12.mlp.up_proj", "…12.mlp.up_proj", "12…up_proj", "12…up…"]
        );
    }
}
