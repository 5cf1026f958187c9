//! Where one rank's slice lies in the whole, at any number of dims and ranks: a ruler for each dim.

use super::picture::indices;
use super::style::{self, FAINT, PLAIN};
use super::text::{Line, span, table};
use crate::diagnostic::words;
use crate::layout::Sharding;

pub fn rulers(sharding: &Sharding, position: usize, width: usize) -> Vec<Line> {
    let (shard, length) = (sharding.shard_at(position), (width / 3).clamp(6, 32));
    let row = |(dim, &size): (usize, &usize)| {
        let (ranges, cell) =
            (&shard.ranges[dim], |index: usize| index as f64 * size as f64 / length as f64);
        let is_held = |index| {
            ranges.iter().any(|range| {
                !range.is_empty()
                    && (range.start as f64) < cell(index + 1)
                    && range.end as f64 > cell(index)
            })
        };
        let ruler: String =
            (0..length).map(|index| if is_held(index) { '█' } else { '·' }).collect();
        let held = match sharding.pieces(dim) {
            1 => format!("all {size}"),
            pieces => format!(
                "{}, piece {} of {pieces}",
                words::join(ranges.iter().map(indices), "+"),
                sharding.piece_at(dim, position)
            ),
        };
        vec![span(format!("dim {dim}"), FAINT), span(ruler, style::part(0)), span(held, PLAIN)]
    };
    table(sharding.shape.iter().enumerate().map(row).collect())
}
