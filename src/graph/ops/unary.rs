//! Functions of each element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, TAU};

use candle_core::{DType as Stored, Tensor};
use candle_nn::ops::sigmoid;

use super::gradient::indicator;
use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op, Saved};
use crate::device::{DType, math};
use crate::diagnostic::Result;
use crate::graph::rule::{Linearity, OpKind, Rule, bad_operands};

/// A function, its derivative, and which of its input and its result PyTorch saves.
macro_rules! real {
    ($name:literal, $function:expr, $derivative:expr, $saved:expr) => {
        Op {
            name: $name,
            parameters: &["input"],
            rule: real,
            run: |k| on_floats(k, $function),
            gradient: Gradient::each(|k, gradient, _| chained(k, gradient, $derivative))
                .saving(&[$saved]),
        }
    };
}

const INPUT: Saved = Saved::Operand(0);

pub const OPS: &[Op] = &[
    real!("silu", math::silu, math::silu_slope, INPUT),
    real!("tanh", Tensor::tanh, |x| 1.0 - x.tanh()?.sqr()?, Saved::Result),
    real!("sigmoid", sigmoid, |x| sigmoid(x)? * sigmoid(&x.neg()?)?, Saved::Result),
    real!("exp", Tensor::exp, Tensor::exp, Saved::Result),
    real!("log", Tensor::log, Tensor::recip, INPUT),
    real!("sin", Tensor::sin, Tensor::cos, INPUT),
    real!("cos", Tensor::cos, |x| x.sin()?.neg(), INPUT),
    real!("sqrt", Tensor::sqrt, |x| x.sqrt()?.recip()? * 0.5, Saved::Result),
    real!("rsqrt", |x| x.sqrt()?.recip(), |x| x.powf(-1.5)? * -0.5, Saved::Result),
    Op {
        name: "gelu",
        parameters: &["input", "approximate"],
        rule: |call| match call.text("approximate")? {
            None | Some("none" | "tanh") => real(call),
            Some(_) => Err(bad_operands("`approximate` must be \"none\" or \"tanh\"")),
        },
        run: |k| match k.text("approximate")? {
            Some("tanh") => on_floats(k, Tensor::gelu),
            _ => on_floats(k, Tensor::gelu_erf),
        },
        gradient: Gradient::each(|k, gradient, _| match k.text("approximate")? {
            Some("tanh") => chained(k, gradient, tanh_gelu_slope),
            _ => chained(k, gradient, gelu_slope),
        }),
    },
    Op {
        name: "relu",
        parameters: &["input"],
        rule: |call| each(call, None, Linearity::None),
        // Unlike candle's own, this keeps a NaN.
        run: |k| {
            let x = k.shard("input")?;
            Ok(vec![x.lt(0.0)?.where_cond(&x.zeros_like()?, x)?])
        },
        gradient: Gradient::each(|k, gradient, _| chained(k, gradient, |x| indicator(x.gt(0.0)?)))
            .saving(&[Saved::Result]),
    },
    // candle negates no integers.
    Op {
        name: "neg",
        parameters: &["input"],
        rule: |call| each(call, None, Linearity::Scales),
        run: |k| Ok(vec![(k.shard("input")?.zeros_like()? - k.shard("input")?)?]),
        gradient: Gradient::each(|_, gradient, _| Ok(gradient.neg()?)),
    },
    Op {
        name: "abs",
        parameters: &["input"],
        rule: |call| each(call, None, Linearity::None),
        run: |k| {
            let x = k.shard("input")?;
            Ok(vec![x.maximum(&(x.zeros_like()? - x)?)?])
        },
        gradient: Gradient::each(|k, gradient, _| chained(k, gradient, Tensor::sign)),
    },
    Op {
        name: "logical_not",
        parameters: &["input"],
        rule: |call| each(call, Some(DType::Bool), Linearity::None),
        run: |k| Ok(vec![k.shard("input")?.eq(0.0)?]),
        gradient: Gradient::ZERO,
    },
    Op {
        name: "detach",
        parameters: &["input"],
        rule: |call| Ok(Rule { kind: OpKind::View, ..each(call, None, Linearity::Scales)? }),
        run: |k| Ok(vec![k.shard("input")?.clone()]),
        gradient: Gradient::ZERO,
    },
    Op {
        name: "to",
        parameters: &["input", "dtype"],
        rule: |call| {
            let dtype = call.dtype("dtype")?;
            let is_linear = dtype.is_float() && call.tensor("input")?.fact.dtype.is_float();
            let linearity = if is_linear { Linearity::Scales } else { Linearity::None };
            Ok(Rule { kind: OpKind::Cast, ..each(call, Some(dtype), linearity)? })
        },
        run: |k| Ok(vec![wrapped(k.value("input", k.result_type())?, k.dtype("dtype")?)?]),
        gradient: Gradient::PASSED,
    },
];

/// Every integer is computed as i64, but a cast to a narrower type wraps around.
fn wrapped(x: candle_core::Tensor, dtype: DType) -> candle_core::Result<candle_core::Tensor> {
    if !matches!(dtype, DType::U8 | DType::I8 | DType::I16 | DType::I32) {
        return Ok(x);
    }
    let wrap = |value: i64| dtype.decode(&value.to_le_bytes()[..dtype.size()]).as_i64();
    let values = x.flatten_all()?.to_vec1()?.into_iter().map(wrap).collect();
    candle_core::Tensor::from_vec(values, x.dims(), x.device())
}

/// The result has the input's dtype, unless another is given.
fn each(call: &Call, dtype: Option<DType>, linearity: Linearity) -> Result<Rule> {
    let (input, mut rule) = (call.tensor("input")?, Rule::default());
    let dims = rule.free(&input.fact.shape);
    rule.takes(&input, &dims, linearity)?;
    Ok(rule.gives(dtype.unwrap_or(input.fact.dtype), &dims))
}

fn real(call: &Call) -> Result<Rule> {
    let is_float = call.tensor("input")?.fact.dtype.is_float();
    each(call, (!is_float).then_some(DType::F32), Linearity::None)
}

pub type Function = fn(&Tensor) -> candle_core::Result<Tensor>;

/// A function that experts may gate with, and its slope.
pub fn activation(name: &str) -> Option<[Function; 2]> {
    Some(match name {
        "silu" => [math::silu, math::silu_slope],
        "gelu" => [Tensor::gelu_erf, gelu_slope],
        "gelu_tanh" => [Tensor::gelu, tanh_gelu_slope],
        "relu" => [Tensor::relu, |x| indicator(x.gt(0.0)?)],
        _ => return None,
    })
}

fn on_floats(k: &Kernel, function: Function) -> Computed {
    Ok(vec![function(&k.value("input", Stored::F32)?)?])
}

fn chained(k: &Kernel, gradient: &Tensor, derivative: Function) -> Outcome<Tensor> {
    Ok(math::mul(gradient, &derivative(k.shard("input")?)?)?)
}

fn gelu_slope(x: &Tensor) -> candle_core::Result<Tensor> {
    let below = (x * FRAC_1_SQRT_2)?.erf()?.affine(0.5, 0.5)?;
    let density = ((x.sqr()? * -0.5)?.exp()? / TAU.sqrt())?;
    below + (x * density)?
}

fn tanh_gelu_slope(x: &Tensor) -> candle_core::Result<Tensor> {
    const CUBIC: f64 = 0.044715;
    let (scale, square) = (FRAC_2_PI.sqrt(), x.sqr()?);
    let squashed = (x * square.affine(CUBIC * scale, scale)?)?.tanh()?;
    let inner_slope = square.affine(3.0 * CUBIC * scale, scale)?;
    squashed.affine(0.5, 0.5)? + ((x * squashed.sqr()?.affine(-0.5, 0.5)?)? * inner_slope)?
}
