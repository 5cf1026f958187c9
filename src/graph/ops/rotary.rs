//! Rotary position embeddings.

use candle_core::{D, DType as Stored, Tensor};

use super::frequencies::Frequencies;
use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op};
use crate::device::math;
use crate::diagnostic::Result;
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
        // Narrow tables turn a head's first channels, or with `at_end` its last. Pairs are half of
        // those apart, or with `interleaved` adjacent.
        parameters: &["input", "cos", "sin", "interleaved", "at_end"],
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
    dims.push(rule.dim(call.size("dim")?.next_multiple_of(2), Whole));
    Ok(rule.gives(dtype, &dims).gives(dtype, &dims))
}

/// A head's two halves are rotated into each other, so its width stays whole.
fn rotate_rule(call: &Call) -> Result<Rule> {
    let (input, [batch, heads, length, width]) = call.sized("input")?;
    let (cos, last) = call.with_last_dim("cos")?;
    let turned = cos.fact.shape[last];
    if turned % 2 != 0 || turned > width {
        return Err(bad_operands(format!(
            "{turned} channels of a head of width {width} cannot be turned in pairs"
        )));
    }
    call.flag("interleaved")?;
    call.flag("at_end")?;
    let mut rule = Rule::default();
    let dims = [(batch, Free), (heads, Free), (length, Free), (width, Whole)]
        .map(|(size, kind)| rule.dim(size, kind));
    rule.takes(&input, &dims, Linearity::Scales)?;
    let channels = if turned == width { dims[3].clone() } else { rule.dim(turned, Whole) };
    for table in ["cos", "sin"] {
        let table_dims = [&dims[0], &dims[2], &channels].map(Dim::clone);
        rule.broadcasts(&call.tensor(table)?, &table_dims, Linearity::None)?;
    }
    Ok(rule.gives(input.fact.dtype, &dims))
}

fn tables(k: &Kernel) -> Computed {
    let theta = k.number("theta")?.unwrap_or(10000.0);
    let Frequencies { speeds, gain } = Frequencies::new(k.size("dim")?, theta, k.get("scaling"))?;
    let speeds = Tensor::from_iter(speeds.iter().chain(&speeds).map(|&x| x as f32), k.site.device)?;
    let angles =
        k.value("position_ids", Stored::F32)?.unsqueeze(D::Minus1)?.broadcast_mul(&speeds)?;
    Ok(vec![(angles.cos()? * gain)?, (angles.sin()? * gain)?])
}

/// A head's channels: the first of each pair, then the second of each, then those that stay.
struct Channels {
    /// `None` if they are in that order already.
    order: Option<Vec<u32>>,
    turned: usize,
}

impl Channels {
    fn of(k: &Kernel) -> Outcome<Self> {
        let (width, turned) = (k.shard("input")?.dim(3)?, k.shard("cos")?.dim(D::Minus1)?);
        let spare = width.checked_sub(turned).ok_or("the head is narrower than the tables")?;
        let start = if k.flag("at_end")? { spare } else { 0 };
        let mut order: Vec<_> = (start..start + turned).collect();
        if k.flag("interleaved")? {
            order.sort_by_key(|channel| (channel - start) % 2);
        }
        order.extend((0..start).chain(start + turned..width));
        let order = (!order.is_sorted()).then(|| order.iter().map(|&it| it as u32).collect());
        Ok(Self { order, turned })
    }

    fn ordered(&self, x: &Tensor) -> Outcome<Tensor> {
        let Some(order) = &self.order else { return Ok(x.clone()) };
        Ok(x.contiguous()?.index_select(&Tensor::new(&order[..], x.device())?, 3)?)
    }

    fn paired(&self, x: &Tensor) -> Outcome<Tensor> {
        Ok(self.ordered(x)?.narrow(3, 0, self.turned)?)
    }

    /// `x`, with a `change` to the channels that turn.
    fn map(&self, x: &Tensor, change: impl Fn(&Tensor) -> Outcome<Tensor>) -> Outcome<Tensor> {
        let (x, spare) = (self.ordered(x)?, x.dim(3)? - self.turned);
        let mut changed = change(&x.narrow(3, 0, self.turned)?)?;
        if spare > 0 {
            changed = Tensor::cat(&[changed, x.narrow(3, self.turned, spare)?], 3)?.contiguous()?;
        }
        let Some(order) = &self.order else { return Ok(changed) };
        let mut places: Vec<_> = (0..order.len() as u32).collect();
        places.sort_by_key(|&place| order[place as usize]);
        Ok(changed.contiguous()?.index_select(&Tensor::new(places, x.device())?, 3)?)
    }
}

/// With a dim for the heads.
fn table(k: &Kernel, name: &str) -> Outcome<Tensor> {
    let table = k.shard(name)?;
    Ok(if table.rank() == 3 { table.unsqueeze(1)? } else { table.clone() })
}

fn rotate(k: &Kernel) -> Computed {
    let (cos, sin) = (table(k, "cos")?, table(k, "sin")?);
    Ok(vec![Channels::of(k)?.map(k.shard("input")?, |x| Ok(math::rotated(x, &cos, &sin)?))?])
}

fn rotation_gradient(k: &Kernel, gradient: &Tensor, of: &str) -> Outcome<Tensor> {
    let channels = Channels::of(k)?;
    if of == "input" {
        // Each half's gradient comes back through the other half's sines.
        let back = table(k, "sin")?.roll(channels.turned as i32 / 2, D::Minus1)?.neg()?;
        let cos = table(k, "cos")?;
        return channels.map(gradient, |x| Ok(math::rotated(x, &cos, &back)?));
    }
    let ones = Tensor::ones(channels.turned, Stored::F32, k.site.device)?;
    let [straight, across] =
        if of == "cos" { [ones.clone(), ones.zeros_like()?] } else { [ones.zeros_like()?, ones] };
    let slope = math::rotated(&channels.paired(k.shard("input")?)?, &straight, &across)?;
    Ok((channels.paired(gradient)? * slope)?.sum(1)?)
}
