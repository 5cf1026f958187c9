//! Stacking on the host.

use std::sync::Arc;

use super::tensor::Values;
use super::{Column, Tensor};
use crate::diagnostic::Result;

pub fn stack(column: &Column) -> Result<Tensor> {
    let bytes = match column.dtype.size() {
        1 => fill::<1>(column),
        2 => fill::<2>(column),
        4 => fill::<4>(column),
        _ => fill::<8>(column),
    };
    Ok(column.stacked(Values::Bytes(Arc::new(bytes?))))
}

/// Elements are opaque `N`-byte words here, so that one loop serves every dtype.
fn fill<const N: usize>(column: &Column) -> Result<Vec<u8>> {
    let word = |bits: u64| std::array::from_fn(|i| bits.to_le_bytes()[i]);
    let ([padding, one], full) = (column.constants().map(word), column.extent());
    let mut out: Vec<[u8; N]> = Vec::with_capacity(column.elements());
    for row in &column.rows {
        let extent = column.extent_of(&row.shape);
        let len = if extent.choices == 0 { 0 } else { extent.len };
        let span = column.pad.map_or(0..len, |pad| pad.span(len, full.len));
        // A choice that the row lacks is a copy of its first.
        let choices =
            (0..full.choices).map(|choice| if choice < extent.choices { choice } else { 0 });
        for line in choices.flat_map(|choice| choice * extent.lines..(choice + 1) * extent.lines) {
            let source = line * len..(line + 1) * len;
            out.resize(out.len() + span.start, padding);
            match &row.values {
                Values::Bytes(bytes) => out.extend_from_slice(&bytes.as_chunks().0[source]),
                Values::Tokens(ids) => out.extend(ids[source].iter().map(|&id| word(id.into()))),
                Values::Ones => out.resize(out.len() + len, one),
                Values::Positions => out.extend((0..len as u64).map(word)),
                Values::OnGpu(_) => out.extend_from_slice(row.bytes(source)?.as_chunks().0),
            }
            out.resize(out.len() + full.len - span.end, padding);
        }
    }
    Ok(out.into_flattened())
}
