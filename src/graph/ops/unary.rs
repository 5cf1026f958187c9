//! Functions of each element.

use candle_core::{DType as Stored, Tensor};

use super::{Call, Computed, Kernel, Op};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::rule::{Linearity, Rule, bad_operands};

macro_rules! real {
    ($name:literal, $function:expr) => {
        Op { name: $name, parameters: &["input"], rule: real, run: |k| on_floats(k, $function) }
    };
}

pub const OPS: &[Op] = &[
    real!("silu", Tensor::silu),
    real!("tanh", Tensor::tanh),
    real!("sigmoid", candle_nn::ops::sigmoid),
    real!("exp", Tensor::exp),
    real!("log", Tensor::log),
    real!("sin", Tensor::sin),
    real!("cos", Tensor::cos),
    real!("sqrt", Tensor::sqrt),
    real!("rsqrt", |x| x.sqrt()?.recip()),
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
    },
    // candle negates no integers.
    Op {
        name: "neg",
        parameters: &["input"],
        rule: |call| each(call, None, Linearity::Scales),
        run: |k| Ok(vec![(k.shard("input")?.zeros_like()? - k.shard("input")?)?]),
    },
    Op {
        name: "abs",
        parameters: &["input"],
        rule: |call| each(call, None, Linearity::None),
        run: |k| {
            let x = k.shard("input")?;
            Ok(vec![x.maximum(&(x.zeros_like()? - x)?)?])
        },
    },
    Op {
        name: "logical_not",
        parameters: &["input"],
        rule: |call| each(call, Some(DType::Bool), Linearity::None),
        run: |k| Ok(vec![k.shard("input")?.eq(0.0)?]),
    },
    Op {
        name: "to",
        parameters: &["input", "dtype"],
        rule: |call| {
            let dtype = call.dtype("dtype")?;
            let is_linear = dtype.is_float() && call.tensor("input")?.fact.dtype.is_float();
            each(call, Some(dtype), if is_linear { Linearity::Scales } else { Linearity::None })
        },
        run: |k| Ok(vec![wrapped(k.value("input", k.result_type())?, k.dtype("dtype")?)?]),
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

fn on_floats(k: &Kernel, function: fn(&Tensor) -> candle_core::Result<Tensor>) -> Computed {
    Ok(vec![function(&k.value("input", Stored::F32)?)?])
}
