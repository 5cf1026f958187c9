//! The cells and their labels, as lines.

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::arrange::{Arrangement, HEADER, Side};
use super::paint::Paint;
use crate::view::chart;
use crate::view::style::{FAINT, PLAIN, STRONG};
use crate::view::text::{Line, clip, fit, span};

/// From this pitch on, cells stand apart.
const SPACED: usize = 3;

fn cell_size(side: &Side) -> usize {
    side.pitch - usize::from(side.pitch >= SPACED)
}

/// Each cell's place among the lines, by its column and then by its row.
pub fn cell_areas(grid: &Arrangement) -> impl Iterator<Item = Rect> {
    let (across, down) = (&grid.across, &grid.down);
    (0..across.slots() * down.slots()).map(move |cell| {
        let (x, y) = (
            grid.margin + across.offset(cell / down.slots()),
            HEADER + down.offset(cell % down.slots()),
        );
        Rect::new(x as u16, y as u16, across.pitch as u16, down.pitch as u16)
    })
}

/// Adds to the last span, if that has the same style. A mesh can have thousands of cells.
fn push(line: &mut Line, text: &str, style: Style) {
    match line.spans.last_mut().filter(|last| last.style == style) {
        Some(last) => last.content.to_mut().push_str(text),
        None => line.push_span(span(text, style)),
    }
}

pub fn draw(grid: &Arrangement, paint: &Paint, picked: usize) -> Vec<Line> {
    let (across, down) = (&grid.across, &grid.down);
    let (width, height) = (cell_size(across), cell_size(down));
    let picked_row = down.slot_of(grid.mesh, picked);
    let gap = |column: usize| " ".repeat(across.offset(column + 1) - across.offset(column) - width);
    let gaps: Vec<_> = (0..across.slots()).map(gap).collect();
    let mut lines = headings(grid, picked);
    for row in 0..down.slots() {
        lines.resize(HEADER + down.offset(row), Line::default());
        let label = down.labels(grid.mesh, row).join(" ");
        let start = |line| {
            let label = if line == (height - 1) / 2 { &label[..] } else { "" };
            Line::from(span(
                fit(label, grid.margin),
                if row == picked_row { STRONG } else { FAINT },
            ))
        };
        let mut block: Vec<_> = (0..height).map(start).collect();
        for (column, gap) in gaps.iter().enumerate() {
            let rank = grid.rank_at(column, row, picked);
            let (tint, glyph) = (paint.cell)(rank);
            let style = tint.style((paint.is_lit)(rank));
            let (style, glyph) =
                if rank == picked { (style.bold(), '●') } else { (style, glyph) };
            if (width, height) == (1, 1) {
                push(&mut block[0], glyph.encode_utf8(&mut [0; 4]), style);
            } else {
                let texts = texts(paint, rank, (glyph, rank == picked), (width, height));
                block
                    .iter_mut()
                    .zip(texts)
                    .for_each(|(line, text)| push(line, &format!("{text:^width$}"), style));
            }
            block.iter_mut().filter(|_| !gap.is_empty()).for_each(|line| push(line, gap, PLAIN));
        }
        lines.extend(block);
    }
    lines
}

/// One for each of the cell's lines: its rank and what the paint says of it, or else only a glyph.
fn texts(
    paint: &Paint,
    rank: usize,
    (glyph, is_picked): (char, bool),
    (width, height): (usize, usize),
) -> Vec<String> {
    let names = [format!("rank {rank}"), format!("r{rank}")]
        .map(|name| format!("{}{name}", if is_picked { "● " } else { "" }));
    let mut texts = match names
        .into_iter()
        .chain([format!("r{rank}")])
        .find(|name| name.chars().count() <= width)
    {
        Some(name) if width >= 8 => [vec![name], (paint.text)(rank)].concat(),
        Some(name) if height > 1 => vec![name, glyph.to_string()],
        Some(name) if width >= 4 && !is_picked => vec![name],
        _ => vec![glyph.to_string()],
    };
    if height == 1
        && texts.len() > 1
        && texts[0].chars().count() + texts[1].chars().count() + 2 <= width
    {
        texts[0] = texts[..2].join("  ");
    }
    texts.truncate(height);
    let above = std::iter::repeat_n(String::new(), (height - texts.len()) / 2);
    above
        .chain(texts.iter().map(|text| clip_between_words(text, width)))
        .chain(std::iter::repeat(String::new()))
        .take(height)
        .collect()
}

/// Half a number would read as another number.
fn clip_between_words(text: &str, width: usize) -> String {
    let clipped = clip(text, width);
    match clipped.strip_suffix('…').and_then(|kept| kept.rsplit_once(' ')) {
        Some((words, _)) => format!("{words} …"),
        None => clipped,
    }
}

/// The outermost axis over the others.
fn headings(grid: &Arrangement, picked: usize) -> Vec<Line> {
    let (across, here) = (&grid.across, grid.across.slot_of(grid.mesh, picked));
    let has_groups = across.group() < across.slots();
    let line = |slots: Vec<usize>, here: usize, is_outer: bool| {
        let label = |slot: usize| {
            let labels = across.labels(grid.mesh, slot);
            let text = if is_outer { &labels[..1] } else { &labels[usize::from(has_groups)..] };
            (across.offset(slot), text.join(" "), if slot == here { STRONG } else { FAINT })
        };
        chart::labels(
            &Vec::from_iter([here].into_iter().chain(slots).map(label)),
            across.length(),
            grid.margin,
        )
    };
    let outer = has_groups.then(|| {
        line(
            (0..across.slots()).step_by(across.group()).collect(),
            here - here % across.group(),
            true,
        )
    });
    let inner = if across.pitch > 2 { (0..across.slots()).collect() } else { Vec::new() };
    let inner = if has_groups {
        inner
    } else {
        (0..across.slots()).step_by(8usize.div_ceil(across.pitch)).collect()
    };
    vec![outer.unwrap_or_default(), line(inner, here, false)]
}
