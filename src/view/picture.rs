//! A tensor drawn as blocks, each labelled with the ranks that hold it.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::overview;
use super::style::{self, FAINT, PLAIN};
use super::text::{Line, clip, line, paragraph, span, window};
use crate::diagnostic::words;
use crate::layout::{MeshAxis, Placement, Sharding};

const ROOMY_CELL: usize = 14;
/// The lines that are not blocks: two of headings, a border, and the legend.
const TRIM: usize = 5;

/// The blocks along one side of the picture.
struct Edge<'a> {
    sharding: &'a Sharding,
    /// `None` where the tensor has too few dims to fill this side.
    dim: Option<usize>,
    shown: Range<usize>,
}

impl<'a> Edge<'a> {
    fn new(sharding: &'a Sharding, dim: Option<usize>, anchor: usize, most: usize) -> Self {
        let mut side = Self { sharding, dim, shown: 0..0 };
        side.shown =
            window(dim.map_or(0, |dim| sharding.piece_at(dim, anchor)), most.max(1), side.blocks());
        side
    }

    fn blocks(&self) -> usize {
        self.dim.map_or(1, |dim| self.sharding.pieces(dim) * self.sharding.segments(dim).len())
    }

    /// A position like `position` that holds `block`, and the block's indices.
    fn block(&self, block: usize, position: usize) -> (usize, Option<Range<usize>>) {
        let Some(dim) = self.dim else { return (position, None) };
        let pieces = self.sharding.pieces(dim);
        let holder = self.sharding.holder_of(dim, block % pieces, position);
        (holder, self.sharding.ranges(dim, holder).into_iter().nth(block / pieces))
    }

    fn label(&self, block: usize) -> String {
        self.block(block, 0).1.map(|range| indices(&range)).unwrap_or_default()
    }

    fn heading(&self, arrow: &str) -> Option<String> {
        let (dim, grid) = (self.dim?, self.sharding.grid());
        let axes = words::join(
            self.sharding.layout.dims[dim].axes.iter().map(|&axis| grid.name(axis)),
            " then ",
        );
        let sharded =
            if axes.is_empty() { "not sharded".to_owned() } else { format!("sharded by {axes}") };
        let part = (self.shown.len() < self.blocks())
            .then(|| format!(" ({} of {} blocks)", self.shown.len(), self.blocks()));
        Some(format!("{arrow} dim {dim} {sharded}{}", part.unwrap_or_default()))
    }
}

pub fn indices(range: &Range<usize>) -> String {
    format!("{}:{}", range.start, range.end)
}

/// Two dims are drawn, in a window around `rank` if need be. Other dims are fixed at its slice.
pub fn draw(
    sharding: &Sharding,
    rank: Option<usize>,
    (width, height): (usize, usize),
    fills_room: bool,
) -> Vec<Line> {
    let selected = rank.and_then(|rank| sharding.submesh.position_of(rank));
    let (anchor, ndim) = (selected.unwrap_or(0), sharding.shape.len());
    let cut: Vec<_> = (0..ndim).filter(|&dim| sharding.pieces(dim) > 1).collect();
    let (down, across) = match cut[..] {
        [down, across, ..] => (Some(down), Some(across)),
        [across] if across > 0 => (Some(0), Some(across)),
        _ => ((ndim > 1).then_some(0), ndim.checked_sub(1)),
    };
    let rows = Edge::new(sharding, down, anchor, height.saturating_sub(TRIM) / 2);
    let margin = rows.shown.clone().map(|block| rows.label(block).len()).max().unwrap_or(0) + 1;
    let last = sharding.grid().ranks() - 1;
    let widest_index =
        across.map_or(0, |dim| indices(&(sharding.shape[dim]..sharding.shape[dim])).len());
    let needed = (holders(sharding, last).width() + 3).max(widest_index + 1);
    let room = width.saturating_sub(margin + 1);
    let columns = Edge::new(sharding, across, anchor, room / (needed + 1));
    let widest = if fills_room { usize::MAX } else { needed.max(ROOMY_CELL) };
    let cell = (room / columns.shown.len()).saturating_sub(1).clamp(1, widest);
    let is_partly_drawn = [&rows, &columns].iter().any(|side| side.shown.len() < side.blocks());
    let has_rulers = selected.is_some() && (is_partly_drawn || ndim > 2);
    let trim = TRIM + if has_rulers && fills_room { ndim } else { 0 };
    let tallest = if fills_room { usize::MAX } else { 2 };
    let block_lines =
        ((height + 1).saturating_sub(trim) / rows.shown.len()).saturating_sub(1).clamp(1, tallest);
    let first_text = block_lines.saturating_sub(2) / 2;

    let rule = |[left, middle, right]: [&str; 3]| {
        let bars = words::join(columns.shown.clone().map(|_| "─".repeat(cell)), middle);
        line(format!("{:margin$}{left}{bars}{right}", ""), FAINT)
    };
    let headings =
        words::join([rows.heading("↓"), columns.heading("→")].into_iter().flatten(), "   ");
    let mut lines = paragraph(&headings, FAINT, width);
    let labels: String =
        columns.shown.clone().map(|block| format!(" {:^cell$}", columns.label(block))).collect();
    lines.push(line(format!("{:margin$}{}", "", labels.trim_end()), PLAIN));
    let mut any_empty = false;
    for row in rows.shown.clone() {
        lines.push(rule(if row == rows.shown.start {
            ["┌", "┬", "┐"]
        } else {
            ["├", "┼", "┤"]
        }));
        let label = |line| if line == first_text { rows.label(row) } else { String::new() };
        let start =
            |line| vec![span(format!("{:>1$} ", label(line), margin - 1), PLAIN), span("│", FAINT)];
        let mut parts: Vec<_> = (0..block_lines).map(start).collect();
        for column in columns.shown.clone() {
            let (position, vertical) = rows.block(row, anchor);
            let (position, horizontal) = columns.block(column, position);
            let empty = [vertical, horizontal].iter().flatten().any(Range::is_empty);
            let piece = |dim: Option<usize>| dim.map_or(0, |dim| sharding.piece_at(dim, position));
            let colour = style::shard(
                piece(down) * across.map_or(1, |dim| sharding.pieces(dim).min(3)) + piece(across),
            );
            let is_selected = selected == Some(position);
            let (mark, style) = match (empty, is_selected) {
                (true, _) => ("∅", FAINT),
                (_, true) => ("●", colour.bold()),
                _ => ("", colour),
            };
            any_empty |= empty;
            let texts = [
                format!("{mark}{}", holders(sharding, position)),
                words::dims(sharding.shard_at(position).shape()),
            ];
            let blank = || std::iter::repeat(String::new());
            for (part, text) in
                parts.iter_mut().zip(blank().take(first_text).chain(texts).chain(blank()))
            {
                part.extend([
                    span(format!("{:^cell$}", clip(&text, cell)), style),
                    span("│", FAINT),
                ]);
            }
        }
        lines.extend(parts.into_iter().map(Line::from));
    }
    lines.push(rule(["└", "┴", "┘"]));

    let fixed = cut.iter().skip(2).map(|&dim| {
        format!(
            "dim {dim} is fixed at {}",
            words::join(sharding.ranges(dim, anchor).iter().map(indices), ",")
        )
    });
    let marks = [
        (rank.filter(|_| selected.is_some()).map(|rank| format!("● rank {rank}"))),
        (Group::of(sharding, false).size > 1).then(|| "= copies".to_owned()),
        (Group::of(sharding, true).size > 1)
            .then(|| "+ partial values, yet to be reduced".to_owned()),
        any_empty.then(|| "∅ empty".to_owned()),
    ];
    let legend = words::join(marks.into_iter().flatten().chain(fixed), "   ");
    lines.extend(paragraph(&legend, FAINT, width).into_iter().filter(|_| !legend.is_empty()));
    if let Some(position) = selected.filter(|_| has_rulers) {
        lines.extend(overview::rulers(sharding, position, width));
    }
    lines
}

/// The axes along which ranks hold the same block: as copies, or as partial values.
struct Group<'a> {
    sharding: &'a Sharding,
    axes: Vec<MeshAxis>,
    size: usize,
}

impl<'a> Group<'a> {
    fn of(sharding: &'a Sharding, partial: bool) -> Self {
        let wanted = |&axis: &MeshAxis| match sharding.layout.placement(axis) {
            Placement::Replicate => !partial,
            Placement::Partial(_) => partial,
            Placement::Shard(_) => false,
        };
        let axes: Vec<_> = sharding.grid().axes().filter(wanted).collect();
        Self { sharding, size: axes.iter().map(|&axis| sharding.grid().size(axis)).product(), axes }
    }

    fn index_of(&self, position: usize) -> usize {
        self.sharding.grid().place_in_group(position, self.axes.iter().copied().collect())
    }

    fn member(&self, mut index: usize, mut position: usize) -> usize {
        let grid = self.sharding.grid();
        for &axis in self.axes.iter().rev() {
            position = grid.moved(position, axis, index % grid.size(axis));
            index /= grid.size(axis);
        }
        position
    }
}

/// `r0+r1 = r2+r3`, abridged for large groups.
fn holders(sharding: &Sharding, position: usize) -> String {
    let (copies, terms) = (Group::of(sharding, false), Group::of(sharding, true));
    let sum = |copy| {
        let rank = |term| {
            format!(
                "r{}",
                sharding.submesh.rank_at(terms.member(term, copies.member(copy, position)))
            )
        };
        match terms.size {
            ..=4 => words::join((0..terms.size).map(rank), "+"),
            size => format!("{}+…+{}", rank(0), rank(size - 1)),
        }
    };
    match copies.size {
        size if size == 1 || size * terms.size <= 4 => words::join((0..size).map(sum), " = "),
        size => format!("{} = … ×{size}", sum(copies.index_of(position))),
    }
}
