//! Stacking on the host.

use std::sync::Arc;

use super::tensor::Values;
use super::{Column, Scalar, Tensor};
use crate::diagnostic::Result;

pub fn stack(column: &Column) -> Result<Tensor> {
    let bytes = match column.dtype.size() {
        1 => fill::<1>(column),
        2 => fill::<2>(column),
        4 => fill::<4>(column),
        _ => fill::<8>(column),
    };
    let values = Values::Bytes(Arc::new(bytes));
    Ok(Tensor { dtype: column.dtype, shape: column.shape(), values, pad: None })
}

/// Elements are opaque `N`-byte words here, so that one loop serves every dtype.
fn fill<const N: usize>(column: &Column) -> Vec<u8> {
    let word = |bits: u64| std::array::from_fn(|i| bits.to_le_bytes()[i]);
    let constant = |value| word(column.dtype.encode(Scalar::Int(value)));
    let (one, padding) = (constant(1), constant(column.pad.map_or(0, |pad| pad.value)));
    let width = column.row_shape.last().copied().unwrap_or(1);
    let mut out: Vec<[u8; N]> = Vec::with_capacity(column.bytes() / N);
    for row in &column.rows {
        let (len, outer) =
            row.shape.split_last().map_or((1, &[][..]), |(len, outer)| (*len, outer));
        let span = column.pad.map_or(0..len, |pad| pad.span(len, width));
        for line in 0..outer.iter().product() {
            let source = line * len..(line + 1) * len;
            out.resize(out.len() + span.start, padding);
            match &row.values {
                Values::Bytes(bytes) => out.extend_from_slice(&bytes.as_chunks().0[source]),
                Values::Tokens(ids) => out.extend(ids[source].iter().map(|&id| word(id.into()))),
                Values::Ones => out.resize(out.len() + len, one),
            }
            out.resize(out.len() + width - span.end, padding);
        }
    }
    out.into_flattened()
}
