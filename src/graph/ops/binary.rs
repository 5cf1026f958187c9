//! Ops that pair up elements, with broadcasting. An operand may be a plain number.

use std::cmp::Ordering;

use candle_core::{DType as Stored, Tensor};

use super::gradient::indicator;
use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op, Saved};
use crate::device::{DType, math};
use crate::diagnostic::Result;
use crate::graph::Arg;
use crate::graph::rule::Linearity::{self, Adds, Scales};
use crate::graph::rule::Rule;

const PAIR: &[&str] = &["input", "other"];
const NONLINEAR: [Linearity; 2] = [Linearity::None; 2];

macro_rules! arithmetic {
    ($name:literal, $linearity:expr, $function:expr, $gradient:expr) => {
        Op {
            name: $name,
            parameters: PAIR,
            rule: |call| paired(call, PAIR, &$linearity, promoted(call)?),
            run: |k| calculate(k, $function),
            gradient: $gradient,
        }
    };
}

macro_rules! predicate {
    ($name:literal, |$k:ident| $dtype:expr, $function:expr) => {
        Op {
            name: $name,
            parameters: PAIR,
            rule: |call| paired(call, PAIR, &NONLINEAR, DType::Bool),
            run: |$k| apply($k, $dtype, $function),
            gradient: Gradient::ZERO,
        }
    };
    ($name:literal, $function:expr) => {
        predicate!($name, |k| promoted(k)?.computed(), $function)
    };
}

const DIFFERENCE: Gradient = Gradient::each(|_, gradient, of| {
    Ok(if of == "other" { gradient.neg()? } else { gradient.clone() })
})
.saving(&[]);
const PRODUCT: Gradient =
    Gradient::each(|k, gradient, of| Ok(math::mul(gradient, &k.value(partner(of), Stored::F32)?)?));
const SMALLER: Gradient =
    Gradient::each(|k, gradient, of| to_winner(k, gradient, of, Tensor::broadcast_lt));
const LARGER: Gradient =
    Gradient::each(|k, gradient, of| to_winner(k, gradient, of, Tensor::broadcast_gt));

pub const OPS: &[Op] = &[
    arithmetic!("add", [Adds, Adds], math::add, Gradient::PASSED),
    arithmetic!("sub", [Adds, Adds], math::sub, DIFFERENCE),
    arithmetic!("mul", [Scales, Scales], math::mul, PRODUCT),
    arithmetic!("minimum", NONLINEAR, Tensor::broadcast_minimum, SMALLER),
    arithmetic!("maximum", NONLINEAR, Tensor::broadcast_maximum, LARGER),
    predicate!("eq", Tensor::broadcast_eq),
    predicate!("ne", Tensor::broadcast_ne),
    predicate!("lt", Tensor::broadcast_lt),
    predicate!("le", Tensor::broadcast_le),
    predicate!("gt", Tensor::broadcast_gt),
    predicate!("ge", Tensor::broadcast_ge),
    predicate!("logical_and", |k| Stored::U8, Tensor::broadcast_minimum),
    predicate!("logical_or", |k| Stored::U8, Tensor::broadcast_maximum),
    Op {
        name: "div",
        parameters: PAIR,
        rule: |call| {
            let dtype = Some(promoted(call)?).filter(|dtype| dtype.is_float());
            paired(call, PAIR, &[Scales, Linearity::None], dtype.unwrap_or(DType::F32))
        },
        run: |k| apply(k, Stored::F32, Tensor::broadcast_div),
        gradient: Gradient::each(|k, gradient, of| {
            let divisor = k.value("other", Stored::F32)?;
            let scaled = gradient.broadcast_div(&divisor)?;
            if of == "input" {
                return Ok(scaled);
            }
            Ok((scaled.neg()? * k.value("input", Stored::F32)?.broadcast_div(&divisor)?)?)
        }),
    },
    Op {
        name: "pow",
        parameters: PAIR,
        rule: |call| {
            call.number("other")?;
            paired(call, PAIR, &NONLINEAR, promoted(call)?)
        },
        run: |k| {
            let x = k.value("input", Stored::F32)?;
            let power = match k.number("other")?.unwrap_or(1.0) {
                2.0 => x.sqr()?,
                3.0 => (x.sqr()? * x)?,
                exponent => x.powf(exponent)?,
            };
            Ok(vec![power.to_dtype(k.result_type())?])
        },
        gradient: Gradient::each(|k, gradient, _| match k.number("other")?.unwrap_or(1.0) {
            0.0 => Ok(gradient.zeros_like()?),
            exponent => Ok((gradient * (k.shard("input")?.powf(exponent - 1.0)? * exponent)?)?),
        }),
    },
    Op {
        name: "where",
        parameters: &["condition", "input", "other"],
        rule: |call| {
            let names = ["condition", "input", "other"];
            paired(call, &names, &[Linearity::None; 3], promoted(call)?)
        },
        run: |k| {
            let dtype = k.result_type();
            let [a, b] = [k.value("input", dtype)?, k.value("other", dtype)?];
            let condition = k.value("condition", Stored::U8)?;
            let shape = broadcast(condition.dims(), &broadcast(a.dims(), b.dims()));
            let [condition, a, b] = [condition, a, b].map(|x| x.broadcast_as(&shape[..]));
            Ok(vec![condition?.where_cond(&a?, &b?)?])
        },
        gradient: Gradient::each(|k, gradient, of| {
            let condition = k.value("condition", Stored::U8)?.broadcast_as(gradient.shape())?;
            let zeros = gradient.zeros_like()?;
            Ok(match of {
                "input" => condition.where_cond(gradient, &zeros)?,
                "other" => condition.where_cond(&zeros, gradient)?,
                _ => zeros,
            })
        })
        .saving(&[Saved::Operand(0)]),
    },
];

fn paired(call: &Call, names: &[&str], linearity: &[Linearity], dtype: DType) -> Result<Rule> {
    let mut tensors = Vec::new();
    for (name, &linearity) in names.iter().zip(linearity) {
        if !matches!(call.get(name), Some(Arg::Int(_) | Arg::Float(_) | Arg::Bool(_))) {
            tensors.push((call.tensor(name)?, linearity));
        }
    }
    let shape = tensors.iter().fold(Vec::new(), |shape, (x, _)| broadcast(&shape, &x.fact.shape));
    let (mut rule, has_number) = (Rule::default(), tensors.len() < names.len());
    let dims = rule.free(&shape);
    for (given, linearity) in tensors {
        // A number added to a partial sum would count once for each rank.
        let linearity = if has_number && linearity == Adds { Linearity::None } else { linearity };
        rule.broadcasts(&given, &dims, linearity)?;
    }
    Ok(rule.gives(dtype, &dims))
}

type Function = fn(&Tensor, &Tensor) -> candle_core::Result<Tensor>;

fn apply(k: &Kernel, dtype: Stored, function: Function) -> Computed {
    Ok(vec![function(&k.value("input", dtype)?, &k.value("other", dtype)?)?])
}

fn partner(operand: &str) -> &'static str {
    if operand == "input" { "other" } else { "input" }
}

/// Equal operands share the gradient.
fn to_winner(k: &Kernel, gradient: &Tensor, of: &str, wins: Function) -> Outcome<Tensor> {
    let (this, other) = (k.value(of, Stored::F32)?, k.value(partner(of), Stored::F32)?);
    let share =
        (indicator(wins(&this, &other)?)? + (indicator(this.broadcast_eq(&other)?)? * 0.5)?)?;
    Ok((gradient * share)?)
}

/// Truth values are stored as bytes, and must stay 0 or 1.
fn calculate(k: &Kernel, function: Function) -> Computed {
    match k.result_type() {
        Stored::U8 => Ok(vec![apply(k, Stored::I64, function)?[0].ne(0i64)?]),
        dtype => apply(k, dtype, function),
    }
}

/// Sizes that cannot be broadcast are found when the operands are bound.
pub fn broadcast(a: &[usize], b: &[usize]) -> Vec<usize> {
    let from_end =
        |shape: &[usize], back: usize| shape.len().checked_sub(back).map_or(1, |dim| shape[dim]);
    let size = |back| if from_end(a, back) == 1 { from_end(b, back) } else { from_end(a, back) };
    (1..=a.len().max(b.len())).rev().map(size).collect()
}

/// Which operands decide the type of the result: the later kinds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Number,
    Scalar,
    Tensor,
}

fn promoted(call: &Call) -> Result<DType> {
    let operand = |name| match call.get(name) {
        Some(Arg::Bool(_)) => Ok((DType::Bool, Precedence::Number)),
        Some(Arg::Int(_)) => Ok((DType::I64, Precedence::Number)),
        Some(Arg::Float(_)) => Ok((DType::F32, Precedence::Number)),
        _ => call.tensor(name).map(|x| {
            (
                x.fact.dtype,
                if x.fact.shape.is_empty() { Precedence::Scalar } else { Precedence::Tensor },
            )
        }),
    };
    Ok(result_type(operand("input")?, operand("other")?))
}

/// As `torch.result_type`: a number or a 0-dim tensor decides only against a lower kind of type.
pub fn result_type(a: (DType, Precedence), b: (DType, Precedence)) -> DType {
    let rank = |(dtype, say): (DType, Precedence)| {
        (dtype.is_float(), dtype != DType::Bool, say, dtype.size())
    };
    match rank(a).cmp(&rank(b)) {
        Ordering::Less => b.0,
        // Neither of f16 and bf16 holds the other, nor does either of u8 and i8.
        Ordering::Equal if a.0 != b.0 && a.0.is_float() => DType::F32,
        Ordering::Equal if a.0 != b.0 => DType::I16,
        _ => a.0,
    }
}
