//! A strided matrix in the dtype that it is stored in.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

const CACHE_LINE: usize = 64;

/// Narrow elements are widened as they are read, so weights need no f32 copy.
#[derive(Clone, Copy)]
pub enum Elements<'a> {
    F32(&'a [f32]),
    Bf16(&'a [bf16]),
    F16(&'a [f16]),
}

/// One of its two strides must be 1.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub elements: Elements<'a>,
    /// Where its first element is.
    pub start: usize,
    /// Rows and columns.
    pub shape: [usize; 2],
    /// From row to row, and from column to column.
    pub strides: [usize; 2],
}

impl Matrix<'_> {
    pub fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        Self { shape: [columns, rows], strides: [across, down], ..self }
    }

    pub fn has_dense_rows(&self) -> bool {
        self.strides[1] == 1
    }

    #[inline(always)]
    fn index(&self, row: usize, column: usize) -> usize {
        self.start + row * self.strides[0] + column * self.strides[1]
    }

    /// Fills `into` with the elements from that place on, in the direction whose stride is 1.
    #[inline(always)]
    pub fn read(&self, row: usize, column: usize, into: &mut [f32]) {
        let run = self.index(row, column)..self.index(row, column) + into.len();
        match self.elements {
            Elements::F32(all) => into.copy_from_slice(&all[run]),
            Elements::F16(all) => all[run].convert_to_f32_slice(into),
            Elements::Bf16(all) => {
                for (wide, narrow) in into.iter_mut().zip(&all[run]) {
                    *wide = f32::from_bits(u32::from(narrow.to_bits()) << 16);
                }
            }
        }
    }

    /// Starts to fetch what `read` would read of `count` elements, if they exist.
    #[inline(always)]
    pub fn prefetch(&self, row: usize, column: usize, count: usize) {
        #[inline(always)]
        fn lines<T>(all: &[T], start: usize, count: usize) {
            let run = all.get(start..start + count).unwrap_or_default();
            run.iter().step_by(CACHE_LINE / size_of::<T>()).for_each(prefetch);
        }
        match self.elements {
            Elements::F32(all) => lines(all, self.index(row, column), count),
            Elements::Bf16(all) => lines(all, self.index(row, column), count),
            Elements::F16(all) => lines(all, self.index(row, column), count),
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch<T>(element: &T) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    // SAFETY: every x86-64 has SSE, and a prefetch changes nothing.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(element).cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch<T>(_: &T) {}
