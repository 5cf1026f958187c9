//! One field of every row of a batch, checked to be stackable.

use super::{DType, Pad, Side, Tensor};

const MAX_BYTES: usize = 2 << 30;

pub struct Column<'a> {
    pub(super) rows: Vec<&'a Tensor>,
    pub(super) dtype: DType,
    /// One row's shape after filling.
    pub(super) row_shape: Vec<usize>,
    pub(super) pad: Option<Pad>,
}

/// Why rows cannot be stacked. A number is the first row that differs from row 0.
#[derive(Debug, PartialEq)]
pub enum Misfit {
    DType(usize),
    Shape(usize),
    TooLarge { max_bytes: usize },
}

impl<'a> Column<'a> {
    /// `rows` must not be empty. The first one's fill rule holds for all.
    pub fn new(rows: Vec<&'a Tensor>) -> Result<Self, Misfit> {
        let first = rows[0];
        let (mut row_shape, pad) = (first.shape.clone(), first.pad);
        let fixed_dims = row_shape.len().saturating_sub(pad.iter().len());
        for (index, row) in rows.iter().enumerate() {
            if row.dtype != first.dtype {
                return Err(Misfit::DType(index));
            }
            if row.shape.len() != row_shape.len()
                || row.shape[..fixed_dims] != row_shape[..fixed_dims]
            {
                return Err(Misfit::Shape(index));
            }
            if let (Some(pad), Some(width)) = (pad, row_shape.last_mut()) {
                *width = (*width).max(pad.at_least).max(row.shape[fixed_dims]);
            }
        }
        let one_of_each = rows.len() * first.dtype.size();
        match row_shape.iter().try_fold(one_of_each, |bytes, &size| bytes.checked_mul(size)) {
            Some(bytes) if bytes <= MAX_BYTES => {
                Ok(Self { rows, dtype: first.dtype, row_shape, pad })
            }
            _ => Err(Misfit::TooLarge { max_bytes: MAX_BYTES }),
        }
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        [&[self.rows.len()], &self.row_shape[..]].concat()
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.len() * self.row_shape.iter().product::<usize>() * self.dtype.size()
    }
}

impl Pad {
    /// Where a row of `len` values lies in a line of `width`.
    pub(crate) fn span(self, len: usize, width: usize) -> std::ops::Range<usize> {
        match self.side {
            Side::Left => width - len..width,
            Side::Right => 0..len,
        }
    }
}
