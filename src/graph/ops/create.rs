//! Ops that make a tensor from numbers, or whose workings are not known.

use candle_core::Tensor;

use super::{Call, Gradient, Op};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::Arg;
use crate::graph::rule::{FactorKind, Linearity, OpKind, Rule, bad_operands};

/// Stands for an operator that we lack: `unknown(tensors, name, [[dtype, shape], ...], reason)`.
pub const UNKNOWN: &str = "unknown";

pub const OPS: &[Op] = &[
    Op {
        name: "arange",
        parameters: &["end"],
        rule: |call| match call.sizes("end")?[..] {
            [end] => Ok(whole(Rule::default(), DType::I64, &[end])),
            _ => Err(bad_operands("`end` must be one integer")),
        },
        run: |k| Ok(vec![Tensor::arange(0, k.site.shapes[0][0] as i64, k.site.device)?]),
        gradient: Gradient::ZERO,
    },
    Op {
        name: "full",
        parameters: &["size", "fill_value", "dtype"],
        rule: |call| {
            call.number("fill_value")?;
            Ok(whole(Rule::of(OpKind::Fill), call.dtype("dtype")?, &call.sizes("size")?))
        },
        run: |k| Ok(vec![k.filled(0, k.number("fill_value")?.unwrap_or(0.0))?]),
        gradient: Gradient::ZERO,
    },
    Op {
        name: "full_like",
        parameters: &["input", "fill_value", "dtype"],
        rule: |call| {
            let (input, mut rule) = (call.tensor("input")?, Rule::default());
            let dims = rule.free(&input.fact.shape);
            call.number("fill_value")?;
            rule.takes(&input, &dims, Linearity::None)?;
            Ok(rule.gives(call.dtype("dtype")?, &dims))
        },
        run: |k| {
            Ok(vec![
                k.value("fill_value", k.result_type())?
                    .broadcast_as(k.shard("input")?.shape())?
                    .contiguous()?,
            ])
        },
        gradient: Gradient::ZERO,
    },
    Op {
        name: UNKNOWN,
        parameters: &["tensors", "name", "results", "reason"],
        rule: unknown,
        run: |k| {
            Err(format!(
                "{} is an operator that shardscope cannot run",
                k.text("name")?.unwrap_or(UNKNOWN)
            )
            .into())
        },
        gradient: Gradient::UNKNOWN,
    },
];

fn whole(mut rule: Rule, dtype: DType, shape: &[usize]) -> Rule {
    let dims: Vec<_> = shape.iter().map(|&size| rule.dim(size, FactorKind::Whole)).collect();
    rule.gives(dtype, &dims)
}

fn unknown(call: &Call) -> Result<Rule> {
    let name = call.text("name")?.unwrap_or(UNKNOWN).to_owned();
    let mut rule =
        Rule::of(OpKind::Unknown { name, reason: call.text("reason")?.map(str::to_owned) });
    for given in call.tensors("tensors").unwrap_or_default() {
        let dims = rule.free(&given.fact.shape);
        rule.takes(&given, &dims, Linearity::None)?;
    }
    let fact = |result: &Arg| {
        let Arg::List(pair) = result else { return None };
        let [Arg::Text(dtype), Arg::List(shape)] = &pair[..] else { return None };
        let size =
            |size: &Arg| if let Arg::Int(n) = size { usize::try_from(*n).ok() } else { None };
        Some((DType::parse(dtype)?, shape.iter().map(size).collect::<Option<Vec<_>>>()?))
    };
    let facts = match call.get("results") {
        Some(Arg::List(results)) if !results.is_empty() => {
            results.iter().map(fact).collect::<Option<Vec<_>>>()
        }
        _ => None,
    };
    let facts =
        facts.ok_or_else(|| bad_operands("`results` must list a dtype and a shape for each"))?;
    Ok(facts.into_iter().fold(rule, |rule, (dtype, shape)| whole(rule, dtype, &shape)))
}
