//! Ops that rescale along a dim, which must therefore stay whole.

use candle_core::{D, Tensor};

use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op, Saved};
use crate::device::math::{self, dot, mul};
use crate::diagnostic::Result;
use crate::graph::rule::{FactorKind, Linearity, OpKind, Rule};

const RMS_EPS: f64 = f32::EPSILON as f64;
const LAYER_EPS: f64 = 1e-5;

pub const OPS: &[Op] = &[
    Op {
        name: "rms_norm",
        // The scale is `offset` + `weight`, as in Gemma.
        parameters: &["input", "weight", "eps", "offset"],
        rule: norm,
        run: |k| normalize(k, k.shard("input")?, RMS_EPS),
        // transformers does not fuse it, and computes it in f32.
        gradient: Gradient::each(|k, gradient, of| {
            norm_gradient(k, k.shard("input")?, gradient, of, RMS_EPS)
        })
        .saving(&[Saved::Widened, Saved::RowStatistic, Saved::IntermediateFor(1)])
        .with_temporaries(3),
    },
    Op {
        name: "layer_norm",
        parameters: &["input", "weight", "bias", "eps"],
        rule: norm,
        run: |k| normalize(k, &centred(k.shard("input")?)?, LAYER_EPS),
        gradient: Gradient::each(|k, gradient, of| {
            let found = norm_gradient(k, &centred(k.shard("input")?)?, gradient, of, LAYER_EPS)?;
            if of == "input" { centred(&found) } else { Ok(found) }
        })
        .saving(&[Saved::Operand(0), Saved::RowStatistic, Saved::RowStatistic]),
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
        run: |k| Ok(vec![softmax(k)?]),
        gradient: Gradient::each(|k, gradient, _| {
            softmax_gradient(&softmax(k)?, gradient, k.input_dim("dim")?)
        })
        .saving(&[Saved::Result]),
    },
];

fn norm(call: &Call) -> Result<Rule> {
    let ((input, last), mut rule) = (call.with_last_dim("input")?, Rule::of(OpKind::Norm));
    let dims = rule.free_except(&input.fact.shape, &[last], FactorKind::Whole);
    rule.takes(&input, &dims, Linearity::None)?;
    call.number("eps")?;
    for (name, linearity) in [("weight", Linearity::Scales), ("bias", Linearity::None)] {
        if let Some(given) = call.optional_tensor(name)? {
            // Beside a bias, the result is not proportional to the weight.
            let is_shifted = call.get("bias").is_some() || call.number("offset")?.is_some();
            let linearity = if is_shifted { Linearity::None } else { linearity };
            rule.takes(&given, &dims[last..], linearity)?;
        }
    }
    Ok(rule.gives(input.fact.dtype, &dims))
}

fn weight(k: &Kernel) -> Outcome<Option<Tensor>> {
    Ok(match (k.optional("weight"), k.number("offset")?) {
        (Some(weight), Some(offset)) => Some((weight + offset)?),
        (weight, _) => weight.cloned(),
    })
}

/// What each row is multiplied by.
fn inverse_rms(k: &Kernel, x: &Tensor, default_eps: f64) -> Outcome<Tensor> {
    let eps = k.number("eps")?.unwrap_or(default_eps);
    Ok(dot(x, x)?.affine(1.0 / x.dim(D::Minus1)? as f64, eps)?.sqrt()?.recip()?)
}

fn weighted(k: &Kernel, x: Tensor) -> Outcome<Tensor> {
    Ok(weight(k)?.iter().try_fold(x, |x, weight| mul(&x, weight))?)
}

fn normalize(k: &Kernel, x: &Tensor, default_eps: f64) -> Computed {
    let scaled = weighted(k, mul(x, &inverse_rms(k, x, default_eps)?)?)?;
    Ok(vec![k.optional("bias").into_iter().try_fold(scaled, |y, bias| math::add(&y, bias))?])
}

/// candle's fused layer norm takes E[x²] - E[x]², which cancels badly.
fn centred(x: &Tensor) -> Outcome<Tensor> {
    Ok(math::sub(x, &x.mean_keepdim(D::Minus1)?)?)
}

fn norm_gradient(
    k: &Kernel,
    x: &Tensor,
    gradient: &Tensor,
    of: &str,
    default_eps: f64,
) -> Outcome<Tensor> {
    if of == "bias" {
        return Ok(gradient.clone());
    }
    let scale = inverse_rms(k, x, default_eps)?;
    let normalized = mul(x, &scale)?;
    if of == "weight" {
        return Ok(mul(gradient, &normalized)?);
    }
    let weighted = weighted(k, gradient.clone())?;
    let along = mul(&normalized, &(dot(&weighted, &normalized)? / x.dim(D::Minus1)? as f64)?)?;
    Ok(mul(&math::sub(&weighted, &along)?, &scale)?)
}

fn softmax(k: &Kernel) -> Outcome<Tensor> {
    let (x, dim) = (k.shard("input")?, k.input_dim("dim")?);
    Ok(math::softmax(&x.transpose(dim, x.rank() - 1)?)?.transpose(dim, x.rank() - 1)?)
}

pub fn softmax_gradient(shares: &Tensor, gradient: &Tensor, dim: usize) -> Outcome<Tensor> {
    let last = shares.rank() - 1;
    let (shares, gradient) = (shares.transpose(dim, last)?, gradient.transpose(dim, last)?);
    Ok(mul(&math::sub(&gradient, &dot(&gradient, &shares)?)?, &shares)?.transpose(dim, last)?)
}
