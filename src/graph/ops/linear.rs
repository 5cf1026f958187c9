//! Ops that sum over a dim.

use super::{Call, Op};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::rule::{Dim, FactorKind, Linearity, Rule, bad_operands};

pub const OPS: &[Op] = &[
    Op { name: "linear", parameters: &["input", "weight", "bias"], rule: linear },
    Op { name: "embedding", parameters: &["input", "weight"], rule: embedding },
    Op { name: "sum", parameters: &["input", "dim", "keepdim"], rule: sum },
];

fn linear(call: &Call) -> Result<Rule> {
    let (input, (weight, [outputs, inputs])) = (call.tensor("input")?, call.sized("weight")?);
    let (_, leading) =
        input.fact.shape.split_last().ok_or_else(|| bad_operands("`input` is a scalar"))?;
    let mut rule = Rule::default();
    let leading = rule.free(leading);
    let (inputs, outputs) =
        (rule.dim(inputs, FactorKind::Reduced), rule.dim(outputs, FactorKind::Free));
    let ending_in = |last: &Dim| [&leading[..], std::slice::from_ref(last)].concat();
    rule.takes(&input, &ending_in(&inputs), Linearity::Scales)?;
    rule.takes(&weight, &[outputs.clone(), inputs], Linearity::Scales)?;
    if let Some(bias) = call.optional_tensor("bias")? {
        rule.takes(&bias, std::slice::from_ref(&outputs), Linearity::Adds)?;
    }
    Ok(rule.gives(input.fact.dtype, &ending_in(&outputs)))
}

/// A lookup is a product with one-hot rows, so the vocabulary is a reduced factor.
fn embedding(call: &Call) -> Result<Rule> {
    let (ids, (weight, [vocabulary, width])) = (call.tensor("input")?, call.sized("weight")?);
    if ids.fact.dtype.is_float() {
        return Err(bad_operands(format!("`input` must hold integers, not {}", ids.fact.dtype)));
    }
    let mut rule = Rule::default();
    let mut dims = rule.free(&ids.fact.shape);
    let (vocabulary, width) =
        (rule.dim(vocabulary, FactorKind::Reduced), rule.dim(width, FactorKind::Free));
    rule.takes(&ids, &dims, Linearity::None)?;
    rule.takes(&weight, &[vocabulary, width.clone()], Linearity::Scales)?;
    dims.push(width);
    Ok(rule.gives(weight.fact.dtype, &dims))
}

fn sum(call: &Call) -> Result<Rule> {
    let (input, keep, mut rule) = (call.tensor("input")?, call.flag("keepdim")?, Rule::default());
    let summed = match call.get("dim") {
        Some(_) => call.dims("dim", &input)?,
        None => (0..input.fact.shape.len()).collect(),
    };
    let dims = rule.free_except(&input.fact.shape, &summed, FactorKind::Reduced);
    rule.takes(&input, &dims, Linearity::Scales)?;
    let left =
        |(index, dim)| if summed.contains(&index) { keep.then(Dim::default) } else { Some(dim) };
    let dtype = if input.fact.dtype.is_float() { input.fact.dtype } else { DType::I64 };
    Ok(rule.gives(dtype, &dims.into_iter().enumerate().filter_map(left).collect::<Vec<_>>()))
}
