//! Seeded ragged rows of every kind, to compare the devices on.

use std::sync::Arc;

use rand_mt::Mt;

use super::tensor::Values;
use super::{DType, Pad, Side, Tensor};

pub struct Samples(Mt);

impl Samples {
    pub fn new(seed: u32) -> Self {
        Self(Mt::new(seed))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit
    }

    pub fn tokens(&mut self, count: usize) -> Arc<[u32]> {
        (0..count).map(|_| self.0.next_u32()).collect()
    }

    /// For each of a few fields, its tensor in each of a few rows.
    pub fn batch(&mut self) -> Vec<Vec<Tensor>> {
        let rows = 1 + self.below(9);
        let mut fields: Vec<_> = (0..=self.below(5)).map(|_| self.field(rows)).collect();
        // A second field over the same values, as labels are over input_ids.
        let again = fields[0].iter().map(|row| Tensor {
            pad: row.pad.map(|pad| Pad { value: -100, ..pad }),
            ..row.clone()
        });
        fields.push(again.collect());
        fields
    }

    fn field(&mut self, rows: usize) -> Vec<Tensor> {
        let source = self.below(6);
        let has_choices = self.below(3) == 0;
        let is_padded = self.below(4) > 0;
        let dtype =
            if source < 2 { DType::I64 } else { DType::all()[self.below(DType::all().len())] };
        let side = [Side::Left, Side::Right][self.below(2)];
        let pad = is_padded.then(|| Pad {
            value: self.below(200) as i64 - 100,
            side,
            at_least: self.below(2) * self.below(40),
        });
        let fixed: Vec<_> =
            (0..self.below(3)).map(|_| [0, 1, 2, 2, 3, 3, 5][self.below(7)]).collect();
        let longest = [2, 30, 700][self.below(3)];
        let row = |_| {
            let choices = has_choices.then(|| self.below(4));
            let shape: Vec<_> = choices
                .into_iter()
                .chain(fixed.clone())
                .chain(is_padded.then(|| self.below(longest)))
                .collect();
            let len = shape.iter().product();
            let values = match source {
                0 => Values::Tokens(self.tokens(len)),
                1 => Values::Positions,
                2 => Values::Ones,
                // Random bits, so that NaNs, infinities and subnormals all occur.
                _ => {
                    let limit = if dtype == DType::Bool { 2 } else { 256 };
                    Values::Bytes(Arc::new(
                        (0..len * dtype.size()).map(|_| self.below(limit) as u8).collect(),
                    ))
                }
            };
            Tensor {
                dtype,
                shape,
                values,
                pad,
                keeps_width: false,
                choices: has_choices.then_some(2),
            }
        };
        (0..rows).map(row).collect()
    }
}
