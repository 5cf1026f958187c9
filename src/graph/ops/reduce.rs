//! Reductions over dims.

use candle_core::Tensor;

use super::gradient::indicator;
use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op, Saved};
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
        gradient: Gradient::each(|k, gradient, _| unreduced(k, gradient)),
    },
    // Shards can be uneven, so each divides by the whole length, and the result is a partial sum.
    Op {
        name: "mean",
        parameters: PARAMETERS,
        rule: |call| reduction(call, Reduce::Sum, true),
        run: |k| {
            finish(
                k,
                (k.value("input", k.result_type())?.sum_keepdim(reduced_dims(k)?)? / count(k)?)?,
            )
        },
        gradient: Gradient::each(|k, gradient, _| unreduced(k, &(gradient / count(k)?)?)),
    },
    Op {
        name: "amax",
        parameters: PARAMETERS,
        rule: |call| reduction(call, Reduce::Max, false),
        run: |k| match k.shard("input")? {
            empty if empty.elem_count() == 0 => Ok(vec![k.filled(0, f64::NEG_INFINITY)?]),
            x => finish(k, largest(k, x)?),
        },
        // Equal values share the gradient.
        gradient: Gradient::each(|k, gradient, _| {
            let x = k.shard("input")?;
            let is_largest = indicator(x.broadcast_eq(&largest(k, x)?)?)?;
            let shares = is_largest.broadcast_div(&is_largest.sum_keepdim(reduced_dims(k)?)?)?;
            Ok((unreduced(k, gradient)? * shares)?)
        })
        .saving(&[Saved::Operand(0), Saved::Result]),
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

fn finish(k: &Kernel, kept: Tensor) -> Computed {
    let dropped = if k.flag("keepdim")? { Vec::new() } else { reduced_dims(k)? };
    Ok(vec![dropped.iter().rev().try_fold(kept, |x, &dim| x.squeeze(dim))?])
}

/// How many elements of the unsharded input go into each result.
fn count(k: &Kernel) -> Outcome<f64> {
    reduced_dims(k)?.into_iter().map(|dim| Ok(k.span("input", dim)?.1 as f64)).product()
}

fn largest(k: &Kernel, x: &Tensor) -> Outcome<Tensor> {
    Ok(reduced_dims(k)?.iter().try_fold(x.clone(), |x, &dim| x.max_keepdim(dim))?)
}

/// A result, repeated to the input's shape.
fn unreduced(k: &Kernel, result: &Tensor) -> Outcome<Tensor> {
    let dropped = if k.flag("keepdim")? { Vec::new() } else { reduced_dims(k)? };
    let kept = dropped.iter().try_fold(result.clone(), |x, &dim| x.unsqueeze(dim))?;
    Ok(kept.broadcast_as(k.shard("input")?.shape())?)
}
