//! Ops on each element, and a norm over the last dim.

use super::{Call, Op};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::Arg;
use crate::graph::rule::{FactorKind, Linearity, Rule, bad_operands};

pub const OPS: &[Op] = &[
    Op { name: "add", parameters: &["input", "other"], rule: |call| binary(call, Linearity::Adds) },
    Op {
        name: "mul",
        parameters: &["input", "other"],
        rule: |call| binary(call, Linearity::Scales),
    },
    Op { name: "silu", parameters: &["input"], rule: activation },
    Op { name: "relu", parameters: &["input"], rule: activation },
    Op { name: "gelu", parameters: &["input", "approximate"], rule: activation },
    Op { name: "rms_norm", parameters: &["input", "weight", "eps"], rule: rms_norm },
];

fn binary(call: &Call, linearity: Linearity) -> Result<Rule> {
    let (input, mut rule) = (call.tensor("input")?, Rule::default());
    let own = input.fact.dtype;
    let scalar_result = match call.get("other") {
        Some(Arg::Int(_)) => Some(if own == DType::Bool { DType::I64 } else { own }),
        Some(Arg::Float(_)) => Some(if own.is_float() { own } else { DType::F32 }),
        _ => None,
    };
    if let Some(dtype) = scalar_result {
        let dims = rule.free(&input.fact.shape);
        // A constant added to a partial sum would count once for each rank.
        rule.takes(
            &input,
            &dims,
            if linearity == Linearity::Adds { Linearity::None } else { linearity },
        )?;
        return Ok(rule.gives(dtype, &dims));
    }
    let other = call.tensor("other")?;
    let dims = rule.free(&broadcast(&input.fact.shape, &other.fact.shape));
    rule.broadcasts(&input, &dims, linearity)?;
    rule.broadcasts(&other, &dims, linearity)?;
    Ok(rule.gives(promote(own, other.fact.dtype), &dims))
}

/// Sizes that cannot be broadcast are found when the operands are bound.
fn broadcast(a: &[usize], b: &[usize]) -> Vec<usize> {
    let from_end =
        |shape: &[usize], back: usize| shape.len().checked_sub(back).map_or(1, |dim| shape[dim]);
    let size = |back| if from_end(a, back) == 1 { from_end(b, back) } else { from_end(a, back) };
    (1..=a.len().max(b.len())).rev().map(size).collect()
}

/// As `torch.promote_types`.
fn promote(a: DType, b: DType) -> DType {
    let rank = |dtype: DType| (dtype.is_float(), dtype != DType::Bool, dtype.size());
    match rank(a).cmp(&rank(b)) {
        std::cmp::Ordering::Equal if a != b => {
            if a.is_float() {
                DType::F32
            } else {
                DType::I16
            }
        }
        std::cmp::Ordering::Less => b,
        _ => a,
    }
}

fn activation(call: &Call) -> Result<Rule> {
    let (input, mut rule) = (call.tensor("input")?, Rule::default());
    let dims = rule.free(&input.fact.shape);
    rule.takes(&input, &dims, Linearity::None)?;
    Ok(rule.gives(input.fact.dtype, &dims))
}

fn rms_norm(call: &Call) -> Result<Rule> {
    let (input, mut rule) = (call.tensor("input")?, Rule::default());
    let last =
        input.fact.shape.len().checked_sub(1).ok_or_else(|| bad_operands("`input` is a scalar"))?;
    let dims = rule.free_except(&input.fact.shape, &[last], FactorKind::Whole);
    rule.takes(&input, &dims, Linearity::None)?;
    rule.takes(&call.tensor("weight")?, &dims[last..], Linearity::Scales)?;
    Ok(rule.gives(input.fact.dtype, &dims))
}
