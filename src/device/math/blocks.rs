//! A matrix product, cut into blocks for the threads.
//!
//! One operand is copied into panels, which vectors are loaded from. The other is only streamed
//! through, a few rows at a time. For few tokens the product is computed transposed, which makes the
//! weight the streamed one: it is then read once, as it is stored, and needs no packed copy.

use std::ops::Range;

use pulp::Arch;
use rayon::prelude::*;

use super::matrix::Matrix;
use super::tile::{Block, MOST_DEPTH, TILE_COLUMNS, TILE_ROWS};

/// The elements in one block's panels, which should stay in the second-level cache.
const PANEL_ELEMENTS: usize = 160 << 10;
/// Fewer multiplications are not worth waking a thread for.
const LEAST_SHARED: usize = 1 << 19;

/// `length` in about `count` runs, each but the last a multiple of `unit` long.
fn runs(length: usize, count: usize, unit: usize) -> Vec<Range<usize>> {
    let each = length.div_ceil(count).next_multiple_of(unit);
    (0..length).step_by(each).map(|start| start..length.min(start + each)).collect()
}

/// Adds `left` times `right` to `sum`, which is dense and row-major, on up to `threads` threads.
pub fn multiply(left: Matrix, right: Matrix, sum: &mut [f32], threads: usize) {
    let ([rows, depth], columns) = (left.shape, right.shape[1]);
    if sum.is_empty() || depth == 0 {
        return;
    }
    let is_transposed = !right.has_dense_rows() && rows * (depth + columns) < depth * columns;
    let (streamed, paneled) =
        if is_transposed { (right.transposed(), left.transposed()) } else { (left, right) };
    let threads = threads.min((rows * depth * columns).div_ceil(LEAST_SHARED));
    let widest = (PANEL_ELEMENTS / depth.min(MOST_DEPTH)).next_multiple_of(TILE_COLUMNS);
    let of_panels = runs(paneled.shape[1], paneled.shape[1].div_ceil(widest), TILE_COLUMNS);
    let is_even = of_panels.len() >= 4 * threads || of_panels.len().is_multiple_of(threads);
    let of_streamed = runs(streamed.shape[0], if is_even { 1 } else { threads }, TILE_ROWS);

    let (of_rows, of_columns) =
        if is_transposed { (&of_panels, &of_streamed) } else { (&of_streamed, &of_panels) };
    let (mut blocks, mut lines) = (Vec::new(), sum.chunks_exact_mut(columns));
    for rows in of_rows {
        let first = blocks.len();
        blocks.extend(of_columns.iter().map(|columns| {
            let [down, across] = if is_transposed { [columns, rows] } else { [rows, columns] };
            let (rows, columns, sum) = (down.clone(), across.clone(), Vec::new());
            Block { streamed, paneled, rows, columns, is_transposed, sum }
        }));
        for line in lines.by_ref().take(rows.len()) {
            let parts = line.chunks_mut(of_columns[0].len());
            blocks[first..].iter_mut().zip(parts).for_each(|(block, part)| block.sum.push(part));
        }
    }
    let compute = |block: Block| Arch::new().dispatch(block);
    match threads {
        1 => blocks.into_iter().for_each(compute),
        _ => blocks.into_par_iter().with_max_len(1).for_each(compute),
    }
}
