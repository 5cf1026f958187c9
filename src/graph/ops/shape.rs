//! Ops that only move elements.

use super::{Call, Op, gcd};
use crate::diagnostic::{Result, words};
use crate::graph::rule::{Dim, FactorKind, Linearity, Rule, bad_operands};

pub const OPS: &[Op] = &[
    Op { name: "view", parameters: &["input", "*shape"], rule: reshape },
    Op { name: "reshape", parameters: &["input", "*shape"], rule: reshape },
    Op { name: "transpose", parameters: &["input", "dim0", "dim1"], rule: transpose },
    Op { name: "cat", parameters: &["tensors", "dim"], rule: cat },
];

fn reshape(call: &Call) -> Result<Rule> {
    let (input, written) = (call.tensor("input")?, call.ints("shape")?);
    let shape = infer_shape(&written, input.fact.shape.iter().product()).ok_or_else(|| {
        bad_operands(format!("{} cannot be viewed as {}", input.fact, words::dims(&written)))
    })?;
    let mut rule = Rule::default();
    let [from, to] = common_factors(&mut rule, [&input.fact.shape, &shape]);
    rule.takes(&input, &from, Linearity::Scales)?;
    Ok(rule.gives(input.fact.dtype, &to))
}

fn infer_shape(written: &[i64], elements: usize) -> Option<Vec<usize>> {
    let product = |shape: &[usize]| shape.iter().try_fold(1usize, |n, &size| n.checked_mul(size));
    let known = written.iter().filter(|&&size| size != -1).map(|&size| usize::try_from(size).ok());
    let mut shape: Vec<_> = known.collect::<Option<_>>()?;
    if let Some(open) = written.iter().position(|&size| size == -1) {
        shape.insert(open, elements.checked_div(product(&shape)?)?);
    }
    (shape.len() == written.len() && product(&shape)? == elements).then_some(shape)
}

/// Walks both shapes from the outside in. What they share is free; what they do not stays whole.
fn common_factors(rule: &mut Rule, shapes: [&[usize]; 2]) -> [Vec<Dim>; 2] {
    if shapes[0].contains(&0) {
        return shapes
            .map(|shape| shape.iter().map(|&size| rule.dim(size, FactorKind::Whole)).collect());
    }
    let mut dims = shapes.map(|shape| vec![Dim::default(); shape.len()]);
    // What is left of each dim, and how many elements each side has accounted for.
    let (mut left, mut done) = (shapes.map(<[usize]>::to_vec), [1, 1]);
    loop {
        let next = [0, 1].map(|side| left[side].iter().position(|&size| size > 1));
        let shared = match next {
            [Some(a), Some(b)] if done[0] == done[1] => gcd(left[0][a], left[1][b]),
            _ => 1,
        };
        let behind = usize::from(done[1] < done[0]);
        let Some(dim) = next[behind] else { return dims };
        let (sides, size, kind) = match shared {
            1 => (behind..behind + 1, left[behind][dim], FactorKind::Whole),
            _ => (0..2, shared, FactorKind::Free),
        };
        let factor = rule.dim(size, kind);
        for (side, dim) in sides.filter_map(|side| Some((side, next[side]?))) {
            dims[side][dim] = dims[side][dim].by(&factor);
            left[side][dim] /= size;
            done[side] *= size;
        }
    }
}

fn transpose(call: &Call) -> Result<Rule> {
    let (input, mut rule) = (call.tensor("input")?, Rule::default());
    let mut dims = rule.free(&input.fact.shape);
    rule.takes(&input, &dims, Linearity::Scales)?;
    dims.swap(call.dim("dim0", &input)?, call.dim("dim1", &input)?);
    Ok(rule.gives(input.fact.dtype, &dims))
}

fn cat(call: &Call) -> Result<Rule> {
    let (parts, mut rule) = (call.tensors("tensors")?, Rule::default());
    let (first, along) = (parts[0].fact, call.dim("dim", &parts[0])?);
    let length = |shape: &[usize]| shape.get(along).copied().unwrap_or(0);
    let mut shape = first.shape.clone();
    shape[along] = parts.iter().map(|part| length(&part.fact.shape)).fold(0, usize::saturating_add);
    let dims = rule.free_except(&shape, &[along], FactorKind::Whole);
    for part in &parts {
        let mut own = dims.clone();
        own[along] = rule.dim(length(&part.fact.shape), FactorKind::Whole);
        rule.takes(part, &own, Linearity::Adds)?;
    }
    Ok(rule.gives(first.dtype, &dims))
}
