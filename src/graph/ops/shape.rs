//! Ops that only rearrange elements.

use super::{Call, Computed, Gradient, Kernel, Op, gcd};
use crate::diagnostic::{Result, words};
use crate::graph::rule::{Dim, FactorKind, Linearity, OpKind, Rule, bad_operands};

const RESHAPED: Gradient =
    Gradient::each(|k, gradient, _| Ok(gradient.reshape(k.shard("input")?.shape())?));
const REORDERED: Gradient = Gradient::each(|k, gradient, _| {
    let (order, mut inverse) = (order(k)?, Vec::from_iter(0..gradient.rank()));
    inverse.sort_by_key(|&dim| order[dim]);
    Ok(gradient.permute(inverse)?)
});

pub const OPS: &[Op] = &[
    Op {
        name: "view",
        parameters: &["input", "*shape"],
        rule: reshape,
        run: view,
        gradient: RESHAPED,
    },
    Op {
        name: "reshape",
        parameters: &["input", "*shape"],
        rule: reshape,
        run: view,
        gradient: RESHAPED,
    },
    Op {
        name: "transpose",
        parameters: &["input", "dim0", "dim1"],
        rule: permute,
        run: reorder,
        gradient: REORDERED,
    },
    Op {
        name: "permute",
        parameters: &["input", "*dims"],
        rule: permute,
        run: reorder,
        gradient: REORDERED,
    },
    Op {
        name: "expand",
        parameters: &["input", "*size"],
        rule: |call| {
            let (input, mut rule) = (call.tensor("input")?, Rule::view());
            let dims = rule.free(&call.sizes("size")?);
            rule.broadcasts(&input, &dims, Linearity::Scales)?;
            Ok(rule.gives(input.fact.dtype, &dims))
        },
        run: |k| Ok(vec![k.shard("input")?.broadcast_as(&k.site.shapes[0][..])?]),
        gradient: Gradient::PASSED,
    },
];

fn reshape(call: &Call) -> Result<Rule> {
    let (input, written) = (call.tensor("input")?, call.ints("shape")?);
    let shape = infer_shape(&written, input.fact.shape.iter().product()).ok_or_else(|| {
        bad_operands(format!("{} cannot be viewed as {}", input.fact, words::dims(&written)))
    })?;
    let mut rule =
        Rule::of(OpKind::Reshape { inferred: written.iter().position(|&size| size == -1) });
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

/// Sizes as written are those of the whole tensor, so a rank uses its own. A -1 stays open.
fn view(k: &Kernel) -> Computed {
    let (x, local_shape) = (k.shard("input")?, &k.site.shapes[0]);
    if local_shape.iter().product::<usize>() == x.elem_count() {
        return Ok(vec![x.reshape(&local_shape[..])?]);
    }
    let sizes = k.ints("shape")?.into_iter().zip(local_shape);
    let written: Vec<_> = sizes.map(|(n, &size)| if n == -1 { n } else { size as i64 }).collect();
    let shape = infer_shape(&written, x.elem_count()).ok_or_else(|| {
        format!(
            "a shard of {} cannot be viewed as {}",
            words::dims(x.dims()),
            words::dims(&written)
        )
    })?;
    Ok(vec![x.reshape(shape)?])
}

/// For each dim of the result, the input's dim that it is.
fn order(call: &Call) -> Result<Vec<usize>> {
    let input = call.tensor("input")?;
    let mut order: Vec<_> = (0..input.fact.shape.len()).collect();
    if call.get("dims").is_none() {
        order.swap(call.dim("dim0", &input)?, call.dim("dim1", &input)?);
        return Ok(order);
    }
    let written = call.dims("dims", &input)?;
    match written.len() == order.len() && order.iter().all(|dim| written.contains(dim)) {
        true => Ok(written),
        false => Err(bad_operands("`dims` must name each dim once")),
    }
}

fn permute(call: &Call) -> Result<Rule> {
    let (input, mut rule) = (call.tensor("input")?, Rule::view());
    let dims = rule.free(&input.fact.shape);
    rule.takes(&input, &dims, Linearity::Scales)?;
    let moved: Vec<_> = order(call)?.into_iter().map(|dim| dims[dim].clone()).collect();
    Ok(rule.gives(input.fact.dtype, &moved))
}

fn reorder(k: &Kernel) -> Computed {
    Ok(vec![k.shard("input")?.permute(order(k)?)?])
}
