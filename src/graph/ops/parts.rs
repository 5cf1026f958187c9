//! Joining tensors, and taking parts of them.

use candle_core::Tensor;

use super::binary::{Precedence, result_type};
use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op};
use crate::diagnostic::{Result, words};
use crate::graph::rule::{FactorKind, Linearity, Rule, bad_operands};
use crate::layout::python_index;

const MAX_PARTS: usize = 1024;

const JOINED: Gradient = Gradient::all(|k, gradients| {
    let parts: Vec<_> = gradients.iter().filter(|part| part.elem_count() > 0).collect();
    Ok(vec![Tensor::cat(&parts, k.input_dim("dim")?)?])
});

pub const OPS: &[Op] = &[
    Op {
        name: "cat",
        parameters: &["tensors", "dim"],
        rule: cat,
        run: |k| {
            let along = k.dim("dim", &k.tensors("tensors")?[0])?;
            let parts = k.site.operands.iter().map(|part| part.to_dtype(k.result_type()));
            Ok(vec![Tensor::cat(&parts.collect::<candle_core::Result<Vec<_>>>()?, along)?])
        },
        gradient: Gradient::all(|k, gradients| {
            let along = k.dim("dim", &k.tensors("tensors")?[0])?;
            consecutive(&gradients[0], along, k.site.operands.iter().map(|part| part.dims()[along]))
        }),
    },
    Op {
        name: "split",
        parameters: &["input", "sizes", "dim"],
        rule: split,
        run: take_parts,
        gradient: JOINED,
    },
    Op {
        name: "chunk",
        parameters: &["input", "chunks", "dim"],
        rule: split,
        run: take_parts,
        gradient: JOINED,
    },
    Op {
        name: "slice",
        parameters: &["input", "dim", "start", "end", "step"],
        rule: slice,
        run: |k| {
            let (x, dim) = (k.shard("input")?, k.input_dim("dim")?);
            if k.site.shapes[0] == x.dims() {
                return Ok(vec![x.clone()]);
            }
            let (start, end, step) = bounds(k, x.dim(dim)?)?;
            if step == 1 {
                return Ok(vec![x.narrow(dim, start, end - start)?]);
            }
            let indices = Tensor::arange_step(start as u32, end as u32, step as u32, x.device())?;
            Ok(vec![x.contiguous()?.index_select(&indices, dim)?])
        },
        gradient: Gradient::each(|k, gradient, _| {
            let (x, dim) = (k.shard("input")?, k.input_dim("dim")?);
            if gradient.dims() == x.dims() {
                return Ok(gradient.clone());
            }
            let (start, end, step) = bounds(k, x.dim(dim)?)?;
            spread(gradient, x, dim, (start..end).step_by(step))
        }),
    },
    Op {
        name: "select",
        parameters: &["input", "dim", "index"],
        rule: |call| {
            let (input, mut rule) = (call.tensor("input")?, Rule::view());
            let along = call.dim("dim", &input)?;
            index(call, input.fact.shape[along])?;
            let mut dims = rule.free_except(&input.fact.shape, &[along], FactorKind::Whole);
            rule.takes(&input, &dims, Linearity::Scales)?;
            dims.remove(along);
            Ok(rule.gives(input.fact.dtype, &dims))
        },
        run: |k| {
            let (x, dim) = (k.shard("input")?, k.input_dim("dim")?);
            Ok(vec![x.narrow(dim, index(k, x.dim(dim)?)?, 1)?.squeeze(dim)?])
        },
        gradient: Gradient::each(|k, gradient, _| {
            let (x, dim) = (k.shard("input")?, k.input_dim("dim")?);
            spread(&gradient.unsqueeze(dim)?, x, dim, [index(k, x.dim(dim)?)?])
        }),
    },
];

fn cat(call: &Call) -> Result<Rule> {
    let (parts, mut rule) = (call.tensors("tensors")?, Rule::default());
    let (first, along) = (parts[0].fact, call.dim("dim", &parts[0])?);
    let lengths = parts.iter().map(|part| part.fact.shape.get(along).copied().unwrap_or(0));
    let mut dims = rule.free(&first.shape);
    let (whole, pieces) = rule.joined(&lengths.collect::<Vec<_>>());
    for (part, piece) in parts.iter().zip(pieces) {
        dims[along] = piece;
        rule.takes(part, &dims, Linearity::Adds)?;
    }
    dims[along] = whole;
    let promote = |a, b| result_type((a, Precedence::Tensor), (b, Precedence::Tensor));
    Ok(rule.gives(parts.iter().map(|part| part.fact.dtype).fold(first.dtype, promote), &dims))
}

/// The lengths of the parts of a dim of `len`, as written: `chunks` of them, or of `sizes`.
fn lengths(call: &Call, len: usize) -> Result<Vec<usize>> {
    let each = match (call.get("chunks"), call.int("sizes")) {
        (Some(_), _) => len.div_ceil(call.size("chunks")?).max(1),
        (None, Ok(_)) => call.size("sizes")?,
        (None, Err(_)) => {
            let written = call.ints("sizes")?;
            let sizes: Option<Vec<usize>> = written.iter().map(|&n| n.try_into().ok()).collect();
            let fit = |sizes: &Vec<usize>| {
                sizes.iter().try_fold(0, |n, &size| size.checked_add(n)) == Some(len)
            };
            return sizes.filter(fit).ok_or_else(|| {
                bad_operands(format!(
                    "a dim of {len} cannot be split into {}",
                    words::list(written)
                ))
            });
        }
    };
    if len.div_ceil(each) > MAX_PARTS {
        return Err(bad_operands(format!("a dim can be split into at most {MAX_PARTS} parts")));
    }
    Ok((0..len.max(1)).step_by(each).map(|start| each.min(len - start)).collect())
}

fn split(call: &Call) -> Result<Rule> {
    let (input, mut rule) = (call.tensor("input")?, Rule::view());
    let along = call.dim("dim", &input)?;
    let mut dims = rule.free(&input.fact.shape);
    let (whole, parts) = rule.joined(&lengths(call, input.fact.shape[along])?);
    dims[along] = whole;
    rule.takes(&input, &dims, Linearity::Scales)?;
    Ok(parts.into_iter().fold(rule, |rule, part| {
        dims[along] = part;
        rule.gives(input.fact.dtype, &dims)
    }))
}

fn take_parts(k: &Kernel) -> Computed {
    let (x, dim) = (k.shard("input")?, k.input_dim("dim")?);
    let mut local_lengths: Vec<_> = k.site.shapes.iter().map(|shape| shape[dim]).collect();
    // A shard that is sharded across the parts is split as if it held some of each.
    if local_lengths.iter().sum::<usize>() != x.dim(dim)? {
        local_lengths = lengths(k, x.dim(dim)?)?;
    }
    consecutive(x, dim, local_lengths)
}

fn consecutive(x: &Tensor, dim: usize, lengths: impl IntoIterator<Item = usize>) -> Computed {
    let mut start = 0;
    let take = |len| {
        start += len;
        Ok(x.narrow(dim, start - len, len)?)
    };
    lengths.into_iter().map(take).collect()
}

/// Zeros in the shape of `like`, with `part` added at these indices of `dim`.
pub fn spread(
    part: &Tensor,
    like: &Tensor,
    dim: usize,
    indices: impl IntoIterator<Item = usize>,
) -> Outcome<Tensor> {
    let indices = Tensor::from_iter(indices.into_iter().map(|index| index as u32), part.device())?;
    let zeros = Tensor::zeros(like.shape(), part.dtype(), part.device())?;
    Ok(zeros.index_add(&indices, &part.contiguous()?, dim)?)
}

/// Start, end and step, clamped as Python clamps them.
pub fn bounds(call: &Call, len: usize) -> Result<(usize, usize, usize)> {
    let clamp = |n: i64| python_index(n, len).unwrap_or(if n < 0 { 0 } else { len });
    let start = call.int("start")?.map_or(0, clamp);
    let step = call.get("step").map_or(Ok(1), |_| call.size("step"))?;
    Ok((start, call.int("end")?.map_or(len, clamp).max(start), step.min(len.max(1))))
}

fn slice(call: &Call) -> Result<Rule> {
    let (input, mut rule) = (call.tensor("input")?, Rule::view());
    let along = call.dim("dim", &input)?;
    let (len, mut dims) = (input.fact.shape[along], rule.free(&input.fact.shape));
    let (start, end, step) = bounds(call, len)?;
    let taken = (end - start).div_ceil(step);
    if taken < len {
        dims[along] = rule.dim(len, FactorKind::Whole);
    }
    rule.takes(&input, &dims, Linearity::Scales)?;
    if taken < len {
        dims[along] = rule.dim(taken, FactorKind::Whole);
    }
    Ok(rule.gives(input.fact.dtype, &dims))
}

fn index(call: &Call, len: usize) -> Result<usize> {
    let index = call.int("index")?.unwrap_or(0);
    python_index(index, len)
        .ok_or_else(|| bad_operands(format!("a dim of {len} has no index {index}")))
}
