//! A tensor's statistics, computed where the tensor is.

use super::tensor::Values;
use super::{DType, Scalar, Tensor};
use crate::diagnostic::Result;

/// The host reads this many elements at a time.
const CHUNK: usize = 1 << 16;

/// NaNs are counted, and are left out of everything else.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// `None` if there is no number.
    pub range: Option<(Scalar, Scalar)>,
    pub mean: f64,
    pub zeros: usize,
    pub nans: usize,
}

/// The kernel's `Summary`. The extremes are integers that sort as the values do.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Tally {
    min: i64,
    max: i64,
    sum: f64,
    zeros: u64,
    nans: u64,
}

/// Turns a float's bits into an integer of the same order, and back.
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

impl Tally {
    pub const EMPTY: Self = Self { min: i64::MAX, max: i64::MIN, sum: 0.0, zeros: 0, nans: 0 };

    fn add(&mut self, value: Scalar) {
        let key = match value {
            Scalar::Float(x) if x.is_nan() => return self.nans += 1,
            Scalar::Float(x) => flip(x.to_bits() as i64),
            _ => value.as_i64(),
        };
        (self.min, self.max) = (self.min.min(key), self.max.max(key));
        self.sum += value.as_f64();
        self.zeros += u64::from(value.as_f64() == 0.0);
    }

    fn finish(self, dtype: DType, elements: usize) -> Summary {
        let value = |key| match dtype {
            DType::Bool => Scalar::Bool(key != 0),
            _ if dtype.is_float() => Scalar::Float(f64::from_bits(flip(key) as u64)),
            _ => Scalar::Int(key),
        };
        let (zeros, nans) = (self.zeros as usize, self.nans as usize);
        let numbers = elements.saturating_sub(nans);
        Summary {
            range: (numbers > 0).then(|| (value(self.min), value(self.max))),
            mean: self.sum / numbers as f64,
            zeros,
            nans,
        }
    }
}

impl Tensor {
    pub(crate) fn summary(&self) -> Result<Summary> {
        let (mut tally, len) = (Tally::EMPTY, self.len());
        match &self.values {
            Values::OnGpu(resident) => tally = resident.tally(self.dtype, len)?,
            _ => {
                for start in (0..len).step_by(CHUNK) {
                    self.read(start..len.min(start + CHUNK))?
                        .into_iter()
                        .for_each(|value| tally.add(value));
                }
            }
        }
        Ok(tally.finish(self.dtype, len))
    }
}
