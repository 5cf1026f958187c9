//! Ops that rescale along a dim, which must therefore stay whole.

use candle_core::D;
use candle_nn::ops;

use super::{Call, Computed, Kernel, Op};
use crate::diagnostic::Result;
use crate::graph::rule::{FactorKind, Linearity, Rule};

pub const OPS: &[Op] = &[
    Op { name: "rms_norm", parameters: &["input", "weight", "eps"], rule: norm, run: rms_norm },
    Op {
        name: "layer_norm",
        parameters: &["input", "weight", "bias", "eps"],
        rule: norm,
        run: layer_norm,
    },
    Op {
        name: "softmax",
        parameters: &["input", "dim"],
        rule: |call| {
            let (input, mut rule) = (call.tensor("input")?, Rule::default());
            let along = call.dim("dim", &input)?;
            let dims = rule.free_except(&input.fact.shape, &[along], FactorKind::Whole);
            rule.takes(&input, &dims, Linearity::None)?;
            Ok(rule.gives(input.fact.dtype, &dims))
        },
        run: |k| {
            let (x, dim) = (k.shard("input")?, k.input_dim("dim")?);
            let last = ops::softmax_last_dim(&x.transpose(dim, x.rank() - 1)?.contiguous()?)?;
            Ok(vec![last.transpose(dim, x.rank() - 1)?])
        },
    },
];

fn norm(call: &Call) -> Result<Rule> {
    let ((input, last), mut rule) = (call.with_last_dim("input")?, Rule::default());
    let dims = rule.free_except(&input.fact.shape, &[last], FactorKind::Whole);
    rule.takes(&input, &dims, Linearity::None)?;
    call.number("eps")?;
    for (name, linearity) in [("weight", Linearity::Scales), ("bias", Linearity::None)] {
        if let Some(given) = call.optional_tensor(name)? {
            // Beside a bias, the result is not proportional to the weight.
            let linearity = if call.get("bias").is_some() { Linearity::None } else { linearity };
            rule.takes(&given, &dims[last..], linearity)?;
        }
    }
    Ok(rule.gives(input.fact.dtype, &dims))
}

fn normalize(k: &Kernel, x: &candle_core::Tensor, default_eps: f64) -> Computed {
    let weight = match k.optional("weight") {
        Some(weight) => weight.contiguous()?,
        None => candle_core::Tensor::ones(x.dim(D::Minus1)?, x.dtype(), x.device())?,
    };
    let eps = k.number("eps")?.unwrap_or(default_eps) as f32;
    let scaled = ops::rms_norm(&x.contiguous()?, &weight, eps)?;
    Ok(vec![k.optional("bias").map_or(Ok(scaled.clone()), |bias| scaled.broadcast_add(bias))?])
}

fn rms_norm(k: &Kernel) -> Computed {
    normalize(k, k.shard("input")?, f32::EPSILON.into())
}

/// Centred first: candle's fused kernel takes E[x²] - E[x]², which cancels badly.
fn layer_norm(k: &Kernel) -> Computed {
    let x = k.shard("input")?;
    normalize(k, &x.broadcast_sub(&x.mean_keepdim(D::Minus1)?)?, 1e-5)
}
