//! Rotary position embeddings.

use std::f64::consts::TAU;

use candle_core::{D, DType as Stored, Tensor};

use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op};
use crate::diagnostic::Result;
use crate::graph::Arg;
use crate::graph::rule::FactorKind::{Free, Whole};
use crate::graph::rule::{Dim, Linearity, Rule, bad_operands};

pub const OPS: &[Op] = &[
    Op {
        name: "rotary_tables",
        parameters: &["position_ids", "dim", "dtype", "theta", "scaling"],
        rule: tables_rule,
        run: tables,
        gradient: Gradient::UNKNOWN,
    },
    Op {
        name: "apply_rotary",
        parameters: &["input", "cos", "sin"],
        rule: rotate_rule,
        run: rotate,
        gradient: Gradient::each(rotation_gradient),
    },
];

fn tables_rule(call: &Call) -> Result<Rule> {
    let (positions, dtype, mut rule) =
        (call.tensor("position_ids")?, call.dtype("dtype")?, Rule::default());
    let mut dims = rule.free(&positions.fact.shape);
    rule.takes(&positions, &dims, Linearity::None)?;
    dims.push(rule.dim(call.size("dim")?, Whole));
    Ok(rule.gives(dtype, &dims).gives(dtype, &dims))
}

/// A head's two halves are rotated into each other, so its width stays whole.
fn rotate_rule(call: &Call) -> Result<Rule> {
    let (input, [batch, heads, length, width]) = call.sized("input")?;
    if width % 2 != 0 {
        return Err(bad_operands(format!("a head of odd width {width} has no halves to rotate")));
    }
    let mut rule = Rule::default();
    let dims = [(batch, Free), (heads, Free), (length, Free), (width, Whole)]
        .map(|(size, kind)| rule.dim(size, kind));
    rule.takes(&input, &dims, Linearity::Scales)?;
    for table in ["cos", "sin"] {
        let table_dims = [&dims[0], &dims[2], &dims[3]].map(Dim::clone);
        rule.broadcasts(&call.tensor(table)?, &table_dims, Linearity::None)?;
    }
    Ok(rule.gives(input.fact.dtype, &dims))
}

/// How much slower than unscaled a pair of channels turns, given its wavelength.
fn slowdown(scaling: Option<&Arg>, wavelength: f64) -> Outcome<f64> {
    let Some(Arg::Dict(entries)) = scaling else { return Ok(1.0) };
    let get = |key: &str| entries.iter().find(|(name, _)| name == key).map(|(_, value)| value);
    let number = |key: &str| match get(key) {
        Some(&Arg::Float(x)) => Ok(x),
        Some(&Arg::Int(n)) => Ok(n as f64),
        _ => Err(format!("the rope scaling has no `{key}`")),
    };
    match get("rope_type") {
        Some(Arg::Text(kind)) if kind == "linear" => Ok(number("factor")?),
        Some(Arg::Text(kind)) if kind == "llama3" => {
            let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
            let turns = number("original_max_position_embeddings")? / wavelength;
            let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
            Ok(1.0 / (kept + (1.0 - kept) / number("factor")?))
        }
        Some(Arg::Text(kind)) => {
            Err(format!("rope scaling `{kind}` cannot be run; linear and llama3 can").into())
        }
        _ => Err("the rope scaling has no `rope_type`".into()),
    }
}

fn tables(k: &Kernel) -> Computed {
    let (width, theta) = (k.size("dim")?, k.number("theta")?.unwrap_or(10000.0));
    let speed = |channel: usize| {
        let plain = theta.powf(-2.0 * (channel % width.div_ceil(2)) as f64 / width as f64);
        Ok((plain / slowdown(k.get("scaling"), TAU / plain)?) as f32)
    };
    let speeds = Tensor::new((0..width).map(speed).collect::<Outcome<Vec<_>>>()?, k.site.device)?;
    let angles =
        k.value("position_ids", Stored::F32)?.unsqueeze(D::Minus1)?.broadcast_mul(&speeds)?;
    Ok(vec![angles.cos()?, angles.sin()?])
}

/// A quarter turn of each pair of channels.
fn turned(x: &Tensor) -> Outcome<Tensor> {
    let half = x.dim(3)? / 2;
    Ok(Tensor::cat(&[x.narrow(3, half, half)?.neg()?, x.narrow(3, 0, half)?], 3)?)
}

fn times(k: &Kernel, x: &Tensor, table: &str) -> Outcome<Tensor> {
    let table = k.shard(table)?;
    Ok(x.broadcast_mul(&if table.rank() == 3 { table.unsqueeze(1)? } else { table.clone() })?)
}

fn rotate(k: &Kernel) -> Computed {
    let x = k.shard("input")?.contiguous()?;
    Ok(vec![(times(k, &x, "cos")? + times(k, &turned(&x)?, "sin")?)?])
}

fn rotation_gradient(k: &Kernel, gradient: &Tensor, of: &str) -> Outcome<Tensor> {
    Ok(match of {
        "input" => (times(k, gradient, "cos")? - turned(&times(k, gradient, "sin")?)?)?,
        "cos" => (gradient * k.shard("input")?)?.sum(1)?,
        _ => (gradient * turned(k.shard("input")?)?)?.sum(1)?,
    })
}
