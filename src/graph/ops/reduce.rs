//! Reductions over dims.

use super::{Call, Computed, Kernel, Op};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::rule::{Dim, FactorKind, Linearity, Rule};
use crate::layout::Reduce;

const PARAMETERS: &[&str] = &["input", "dim", "keepdim"];

pub const OPS: &[Op] = &[
    Op {
        name: "sum",
        parameters: PARAMETERS,
        rule: |call| reduction(call, Reduce::Sum, false),
        run: |k| finish(k, k.value("input", k.result_type())?.sum_keepdim(reduced_dims(k)?)?),
    },
    // Shards can be uneven, so each divides by the whole length, and the result is a partial sum.
    Op {
        name: "mean",
        parameters: PARAMETERS,
        rule: |call| reduction(call, Reduce::Sum, true),
        run: |k| {
            let (dims, mut count) = (reduced_dims(k)?, 1);
            for &dim in &dims {
                count *= k.span("input", dim)?.1;
            }
            finish(k, (k.value("input", k.result_type())?.sum_keepdim(dims)? / count as f64)?)
        },
    },
    Op {
        name: "amax",
        parameters: PARAMETERS,
        rule: |call| reduction(call, Reduce::Max, false),
        run: |k| match k.shard("input")? {
            empty if empty.elem_count() == 0 => Ok(vec![k.filled(0, f64::NEG_INFINITY)?]),
            x => finish(k, reduced_dims(k)?.iter().try_fold(x.clone(), |x, &d| x.max_keepdim(d))?),
        },
    },
];

fn reduced_dims(call: &Call) -> Result<Vec<usize>> {
    let input = call.tensor("input")?;
    let mut dims = call.get("dim").map_or(Ok(Vec::new()), |_| call.dims("dim", &input))?;
    dims.sort_unstable();
    dims.dedup();
    Ok(if dims.is_empty() { (0..input.fact.shape.len()).collect() } else { dims })
}

fn reduction(call: &Call, reduce: Reduce, is_mean: bool) -> Result<Rule> {
    let (input, keep, mut rule) = (call.tensor("input")?, call.flag("keepdim")?, Rule::default());
    let reduced = reduced_dims(call)?;
    let dims = rule.free_except(&input.fact.shape, &reduced, FactorKind::Reduced(reduce));
    rule.takes(
        &input,
        &dims,
        if reduce == Reduce::Sum { Linearity::Scales } else { Linearity::None },
    )?;
    reduced.iter().filter(|_| is_mean).for_each(|&dim| rule.needs_offset(&dims[dim]));
    let left =
        |(index, dim)| if reduced.contains(&index) { keep.then(Dim::default) } else { Some(dim) };
    let dtype = match input.fact.dtype {
        dtype if dtype.is_float() || reduce == Reduce::Max => dtype,
        _ if is_mean => DType::F32,
        _ => DType::I64,
    };
    Ok(rule.gives(dtype, &dims.into_iter().enumerate().filter_map(left).collect::<Vec<_>>()))
}

fn finish(k: &Kernel, kept: candle_core::Tensor) -> Computed {
    let dropped = if k.flag("keepdim")? { Vec::new() } else { reduced_dims(k)? };
    Ok(vec![dropped.iter().rev().try_fold(kept, |x, &dim| x.squeeze(dim))?])
}
