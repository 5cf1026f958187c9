//! Matrix products.

use candle_core::{D, Tensor};

use super::binary::broadcast;
use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op};
use crate::device::math;
use crate::diagnostic::Result;
use crate::graph::rule::{Dim, FactorKind, Linearity, Rule, bad_operands};
use crate::layout::Reduce;

pub const OPS: &[Op] = &[
    Op {
        name: "linear",
        parameters: &["input", "weight", "bias"],
        rule: |call| affine(call, true),
        run: |k| project(k, &k.shard("weight")?.t()?),
        gradient: Gradient::each(|k, gradient, of| match of {
            "input" => product(gradient, k.shard("weight")?),
            "weight" => summed_outer_products(gradient, k.shard("input")?),
            _ => Ok(gradient.clone()),
        }),
    },
    // The weight is stored [in, out], as in GPT-2.
    Op {
        name: "addmm",
        parameters: &["bias", "input", "weight"],
        rule: |call| affine(call, false),
        run: |k| project(k, k.shard("weight")?),
        gradient: Gradient::each(|k, gradient, of| match of {
            "input" => product(gradient, &k.shard("weight")?.t()?),
            "weight" => summed_outer_products(k.shard("input")?, gradient),
            _ => Ok(gradient.clone()),
        }),
    },
    Op {
        name: "matmul",
        parameters: &["input", "other"],
        rule: matmul,
        run: |k| Ok(vec![product(k.shard("input")?, k.shard("other")?)?]),
        gradient: Gradient::each(|k, gradient, of| match of {
            "input" => product(gradient, &k.shard("other")?.t()?),
            _ if k.shard("other")?.rank() == 2 => {
                summed_outer_products(k.shard("input")?, gradient)
            }
            _ => product(&k.shard("input")?.t()?, gradient),
        }),
    },
];

fn affine(call: &Call, outputs_first: bool) -> Result<Rule> {
    let ((input, last), (weight, mut sizes)) =
        (call.with_last_dim("input")?, call.sized::<2>("weight")?);
    if outputs_first {
        sizes.reverse();
    }
    let mut rule = Rule::default();
    let leading = rule.free(&input.fact.shape[..last]);
    let inputs = rule.dim(sizes[0], FactorKind::Reduced(Reduce::Sum));
    let outputs = rule.dim(sizes[1], FactorKind::Free);
    let ending_in = |last: &Dim| [&leading[..], std::slice::from_ref(last)].concat();
    rule.takes(&input, &ending_in(&inputs), Linearity::Scales)?;
    let stored = if outputs_first { [outputs.clone(), inputs] } else { [inputs, outputs.clone()] };
    rule.takes_weight(&weight, &stored, Linearity::Scales)?;
    if let Some(bias) = call.optional_tensor("bias")? {
        rule.broadcasts(&bias, &ending_in(&outputs), Linearity::Adds)?;
    }
    Ok(rule.gives(input.fact.dtype, &ending_in(&outputs)))
}

fn matmul(call: &Call) -> Result<Rule> {
    let (left, right) = (call.tensor("input")?, call.tensor("other")?);
    let (Some((left_batch, &[rows, inner])), Some((right_batch, &[_, columns]))) =
        (left.fact.shape.split_last_chunk(), right.fact.shape.split_last_chunk())
    else {
        return Err(bad_operands("both operands need 2 dims or more"));
    };
    let mut rule = Rule::default();
    let batch = rule.free(&broadcast(left_batch, right_batch));
    let rows = rule.dim(rows, FactorKind::Free);
    let inner = rule.dim(inner, FactorKind::Reduced(Reduce::Sum));
    let columns = rule.dim(columns, FactorKind::Free);
    let dims = |a: &Dim, b: &Dim| [&batch[..], &[a.clone(), b.clone()]].concat();
    if right.fact.shape[right_batch.len()] != left.fact.shape[left_batch.len() + 1] {
        return Err(bad_operands(format!("{} cannot be multiplied by {}", left.fact, right.fact)));
    }
    rule.broadcasts(&left, &dims(&rows, &inner), Linearity::Scales)?;
    rule.broadcasts(&right, &dims(&inner, &columns), Linearity::Scales)?;
    Ok(rule.gives(left.fact.dtype, &dims(&rows, &columns)))
}

fn project(k: &Kernel, weight: &Tensor) -> Computed {
    let y = product(k.shard("input")?, weight)?;
    Ok(vec![k.optional("bias").map_or(Ok(y.clone()), |bias| math::add(&y, bias))?])
}

/// Over all rows, which lie along the last dim.
pub fn summed_outer_products(left: &Tensor, right: &Tensor) -> Outcome<Tensor> {
    let rows = |x: &Tensor| {
        x.reshape((x.dims().iter().rev().skip(1).product::<usize>(), x.dim(D::Minus1)?))
    };
    product(&rows(left)?.t()?, &rows(right)?)
}

pub fn product(left: &Tensor, right: &Tensor) -> Outcome<Tensor> {
    Ok(math::product(left, right)?)
}
