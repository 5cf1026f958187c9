//! One field of every row of a batch, checked to be stackable.

use super::tensor::Values;
use super::{DType, Pad, Scalar, Side, Tensor};

/// This also keeps every index in the kernels within 32 bits.
const MAX_BYTES: usize = 2 << 30;

pub struct Column<'a> {
    pub(super) rows: Vec<&'a Tensor>,
    pub(super) dtype: DType,
    /// One row's shape after filling.
    row_shape: Vec<usize>,
    pub(super) pad: Option<Pad>,
    has_choices: bool,
}

/// Any row's shape, seen as three dims. Rows may differ in the first and the last.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub choices: usize,
    pub lines: usize,
    pub len: usize,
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
        let (mut row_shape, ndim) = (first.shape.clone(), first.shape.len());
        let has_choices = first.choices.is_some() && ndim > 0;
        if let Some(count) = first.choices.filter(|_| has_choices) {
            row_shape[0] = count;
        }
        let pad = first.pad.filter(|_| ndim > usize::from(has_choices));
        let fixed = usize::from(has_choices)..ndim - pad.iter().len();
        if let Some(pad) = pad {
            row_shape[fixed.end] = pad.at_least;
        }
        for (index, row) in rows.iter().enumerate() {
            if row.dtype != first.dtype {
                return Err(Misfit::DType(index));
            }
            if row.shape.len() != ndim || row.shape[fixed.clone()] != row_shape[fixed.clone()] {
                return Err(Misfit::Shape(index));
            }
            if first.keeps_width && row.filled_shape().last() != first.filled_shape().last() {
                return Err(Misfit::Shape(index));
            }
            row_shape
                .iter_mut()
                .zip(&row.shape)
                .for_each(|(most, size)| *most = (*most).max(*size));
        }
        let one_of_each = rows.len() * first.dtype.size();
        match row_shape.iter().try_fold(one_of_each, |bytes, &size| bytes.checked_mul(size.max(1)))
        {
            Some(bytes) if bytes <= MAX_BYTES => {
                Ok(Self { rows, dtype: first.dtype, row_shape, pad, has_choices })
            }
            _ => Err(Misfit::TooLarge { max_bytes: MAX_BYTES }),
        }
    }

    pub(super) fn extent_of(&self, shape: &[usize]) -> Extent {
        let (choices, rest) = shape.split_at(self.has_choices.into());
        let (lines, len) = rest.split_at(rest.len().saturating_sub(1));
        let [choices, lines, len] = [choices, lines, len].map(|dims| dims.iter().product());
        Extent { choices, lines, len }
    }

    /// That of every row, once filled.
    pub(super) fn extent(&self) -> Extent {
        self.extent_of(&self.row_shape)
    }

    pub(super) fn elements(&self) -> usize {
        self.rows.len() * self.row_shape.iter().product::<usize>()
    }

    /// The padding and the number one, as elements of the column's type.
    pub(super) fn constants(&self) -> [u64; 2] {
        [self.pad.map_or(0, |pad| pad.value), 1].map(|value| self.dtype.encode(Scalar::Int(value)))
    }

    pub(super) fn stacked(&self, values: Values) -> Tensor {
        Tensor::plain(self.dtype, [&[self.rows.len()], &self.row_shape[..]].concat(), values)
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
