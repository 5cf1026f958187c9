//! One thread's block of a product, computed in tiles that fill the vector registers.
//!
//! Everything here is inlined into the function that `pulp` compiles for each instruction set.

use std::cell::RefCell;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use pulp::{Simd, WithSimd};

use super::matrix::Matrix;

/// The largest tile, of which those of the narrower instruction sets are divisors.
pub const TILE_ROWS: usize = 12;
pub const TILE_COLUMNS: usize = 32;
/// A deeper product is summed in parts.
pub const MOST_DEPTH: usize = 1024;
/// Along the depth, operands are copied in chunks of this many.
const CHUNK: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; 16]);

thread_local!(static SCRATCH: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) });

/// These `rows` of `streamed`, times these `columns` of `paneled`.
pub struct Block<'a> {
    pub streamed: Matrix<'a>,
    pub paneled: Matrix<'a>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// `sum` has a line for each column, and not for each row.
    pub is_transposed: bool,
    pub sum: Vec<&'a mut [f32]>,
}

impl WithSimd for Block<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let mut scratch = SCRATCH.take();
        let total = self.streamed.shape[1];
        let each = total.div_ceil(total.div_ceil(MOST_DEPTH)).next_multiple_of(CHUNK);
        let needed = each * (TILE_ROWS + self.columns.len().next_multiple_of(TILE_COLUMNS));
        scratch.resize(scratch.len().max(needed / 16), CacheLine::zeroed());
        for start in (0..total).step_by(each) {
            let depth = start..total.min(start + each);
            let (strip, panels) =
                bytemuck::cast_slice_mut(&mut scratch).split_at_mut(each * TILE_ROWS);
            // A tile is two vectors wide, and leaves a few registers free.
            match (S::REGISTER_COUNT >= 32, self.streamed.has_dense_rows()) {
                (true, true) => self.add::<S, 12, true>(simd, depth, strip, panels),
                (true, false) => self.add::<S, 12, false>(simd, depth, strip, panels),
                (false, true) => self.add::<S, 6, true>(simd, depth, strip, panels),
                (false, false) => self.add::<S, 6, false>(simd, depth, strip, panels),
            }
        }
        SCRATCH.set(scratch);
    }
}

impl Block<'_> {
    /// `BY_ROWS` says how each chunk of the `strip` of streamed rows is laid out: as its source is.
    #[inline(always)]
    fn add<S: Simd, const ROWS: usize, const BY_ROWS: bool>(
        &mut self,
        simd: S,
        depth: Range<usize>,
        strip: &mut [f32],
        panels: &mut [f32],
    ) {
        let width = 2 * S::F32_LANES;
        let panels = &mut panels[..self.columns.len().next_multiple_of(width) * depth.len()];
        match self.paneled.has_dense_rows() {
            true => self.copy_panels(panels, width, &depth),
            false => self.transpose_panels(panels, width, &depth),
        }
        for row in self.rows.clone().step_by(ROWS) {
            self.fill_strip::<ROWS, BY_ROWS>(strip, row, &depth);
            for (number, panel) in panels.chunks_exact(width * depth.len()).enumerate() {
                let mut sums = [[simd.splat_f32s(0.0); 2]; ROWS];
                let vectors = bytemuck::cast_slice::<f32, [S::f32s; 2]>(panel).chunks(CHUNK);
                for ((vectors, scalars), start) in
                    vectors.zip(strip.chunks_exact(ROWS * CHUNK)).zip(depth.clone().step_by(CHUNK))
                {
                    self.prefetch_strip::<ROWS, BY_ROWS>(row + ROWS, start, number);
                    for (step, &[low, high]) in vectors.iter().enumerate().take(CHUNK) {
                        for (at, sum) in sums.iter_mut().enumerate() {
                            let scalar = simd.splat_f32s(
                                scalars[if BY_ROWS { at * CHUNK + step } else { step * ROWS + at }],
                            );
                            *sum = [
                                simd.mul_add_e_f32s(scalar, low, sum[0]),
                                simd.mul_add_e_f32s(scalar, high, sum[1]),
                            ];
                        }
                    }
                }
                let tile = sums;
                self.store(
                    bytemuck::cast_slice(&tile[..]),
                    ROWS,
                    row - self.rows.start,
                    number * width,
                );
            }
        }
    }

    /// A panel has a line of `width` for each step of the depth. What lies past the last column is
    /// stale, and its results are not stored.
    #[inline(always)]
    fn copy_panels(&self, panels: &mut [f32], width: usize, depth: &Range<usize>) {
        for (at, step) in depth.clone().enumerate() {
            self.paneled.prefetch(step + 4, self.columns.start, self.columns.len());
            for (panel, first) in panels
                .chunks_exact_mut(width * depth.len())
                .zip(self.columns.clone().step_by(width))
            {
                read_chunk(
                    &self.paneled,
                    step,
                    first,
                    &mut panel[at * width..][..width],
                    self.columns.end - first,
                );
            }
        }
    }

    #[inline(always)]
    fn transpose_panels(&self, panels: &mut [f32], width: usize, depth: &Range<usize>) {
        let mut columns = [[0f32; CHUNK]; TILE_COLUMNS];
        for (panel, first) in
            panels.chunks_exact_mut(width * depth.len()).zip(self.columns.clone().step_by(width))
        {
            for (lines, start) in panel.chunks_mut(width * CHUNK).zip(depth.clone().step_by(CHUNK))
            {
                for (column, at) in columns[..width].iter_mut().zip(first..self.columns.end) {
                    read_chunk(&self.paneled, start, at, column, depth.end - start);
                }
                for (step, line) in lines.chunks_exact_mut(width).enumerate().take(CHUNK) {
                    line.iter_mut()
                        .zip(&columns)
                        .for_each(|(element, column)| *element = column[step]);
                }
            }
        }
    }

    #[inline(always)]
    fn fill_strip<const ROWS: usize, const BY_ROWS: bool>(
        &self,
        strip: &mut [f32],
        first: usize,
        depth: &Range<usize>,
    ) {
        let count = ROWS.min(self.rows.end - first);
        if BY_ROWS {
            for at in 0..count {
                for (chunk, start) in
                    strip.chunks_exact_mut(ROWS * CHUNK).zip(depth.clone().step_by(CHUNK))
                {
                    read_chunk(
                        &self.streamed,
                        first + at,
                        start,
                        &mut chunk[at * CHUNK..][..CHUNK],
                        depth.end - start,
                    );
                }
            }
        } else {
            for (line, step) in strip.chunks_exact_mut(ROWS).zip(depth.clone()) {
                read_chunk(&self.streamed, first, step, line, count);
            }
        }
    }

    /// A part of the next strip, so that all of it comes in while the first four panels are used.
    #[inline(always)]
    fn prefetch_strip<const ROWS: usize, const BY_ROWS: bool>(
        &self,
        first: usize,
        start: usize,
        panel: usize,
    ) {
        if BY_ROWS {
            for at in (panel..ROWS).step_by(4).filter(|_| panel < 4) {
                self.streamed.prefetch(first + at, start, CHUNK);
            }
        } else if panel < 4 {
            for step in (start + panel..start + CHUNK).step_by(4) {
                self.streamed.prefetch(first + ROWS - 1, step, 1);
            }
        }
    }

    #[inline(always)]
    fn store(&mut self, tile: &[f32], height: usize, row: usize, column: usize) {
        let width = tile.len() / height;
        if self.is_transposed {
            for (at, line) in self.sum[column..].iter_mut().enumerate().take(width) {
                let down = (0..height).map(|step| tile[step * width + at]);
                match line.get_mut(row..row + height) {
                    Some(whole) => add_to(whole, down),
                    None => add_to(&mut line[row..], down),
                }
            }
        } else {
            for (line, across) in self.sum[row..].iter_mut().zip(tile.chunks_exact(width)) {
                match line.get_mut(column..column + width) {
                    Some(whole) => add_to(whole, across.iter().copied()),
                    None => add_to(&mut line[column..], across.iter().copied()),
                }
            }
        }
    }
}

#[inline(always)]
fn add_to(sums: &mut [f32], terms: impl Iterator<Item = f32>) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

/// A full chunk has a length that the compiler knows, and so is copied without a call.
#[inline(always)]
fn read_chunk(matrix: &Matrix, row: usize, column: usize, chunk: &mut [f32], available: usize) {
    match available >= chunk.len() {
        true => matrix.read(row, column, chunk),
        false => matrix.read(row, column, &mut chunk[..available]),
    }
}
