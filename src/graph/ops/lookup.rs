//! Ops that look up token ids. A lookup is a product with one-hot rows, so the vocabulary is a
//! reduced factor, and a rank gives zeros for the ids that it does not hold.

use candle_core::{D, DType as Stored, Tensor};

use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op};
use crate::device::{IGNORED_LABEL, math};
use crate::diagnostic::Result;
use crate::graph::rule::{FactorKind, Linearity, OpKind, Rule};
use crate::layout::Reduce;

const VOCABULARY: FactorKind = FactorKind::Reduced(Reduce::Sum);

pub const OPS: &[Op] = &[
    Op {
        name: "embedding",
        parameters: &["input", "weight", "padding_idx"],
        rule: embedding,
        run: embed,
        gradient: Gradient::each(embedding_gradient),
    },
    // Each row's values at its last token that is no padding, as a classifier pools them.
    Op {
        name: "last_token",
        parameters: &["input", "input_ids", "pad"],
        rule: |call| {
            let ((input, sizes), mut rule) = (call.sized::<3>("input")?, Rule::default());
            let dims = rule.free_except(&sizes, &[1], FactorKind::Whole);
            call.int("pad")?;
            rule.takes(&input, &dims, Linearity::Scales)?;
            rule.takes(&call.indices("input_ids")?, &dims[..2], Linearity::None)?;
            Ok(rule.gives(input.fact.dtype, &[dims[0].clone(), dims[2].clone()]))
        },
        run: |k| Ok(vec![k.shard("input")?.contiguous()?.gather(&last_tokens(k)?, 1)?.squeeze(1)?]),
        gradient: Gradient::each(|k, gradient, _| {
            let zeros = k.shard("input")?.zeros_like()?;
            Ok(zeros.scatter_add(&last_tokens(k)?, &gradient.unsqueeze(1)?.contiguous()?, 1)?)
        }),
    },
    // Each position's value at its label.
    Op {
        name: "pick",
        parameters: &["input", "target"],
        rule: |call| by_label(call, VOCABULARY, Linearity::Scales),
        run: |k| Ok(vec![pick(k)?]),
        gradient: Gradient::each(|k, gradient, _| {
            let logits = k.shard("input")?;
            let (places, found) = places(k, "target", "input", logits.rank() - 1)?;
            let picked = keep(&found, &gradient.unsqueeze(D::Minus1)?)?.contiguous()?;
            Ok(logits.zeros_like()?.scatter_add(&places, &picked, D::Minus1)?)
        }),
    },
];

fn embedding(call: &Call) -> Result<Rule> {
    let (ids, (weight, [vocabulary, width])) = (call.indices("input")?, call.sized("weight")?);
    let mut rule = Rule::default();
    let mut dims = rule.free(&ids.fact.shape);
    let (vocabulary, width) = (rule.dim(vocabulary, VOCABULARY), rule.dim(width, FactorKind::Free));
    rule.needs_offset(&vocabulary);
    rule.kind = OpKind::Lookup { rows: vocabulary.0[0] };
    call.int("padding_idx")?;
    rule.takes(&ids, &dims, Linearity::None)?;
    rule.takes_weight(&weight, &[vocabulary, width.clone()], Linearity::Scales)?;
    dims.push(width);
    Ok(rule.gives(weight.fact.dtype, &dims))
}

pub fn by_label(call: &Call, vocabulary: FactorKind, linearity: Linearity) -> Result<Rule> {
    let ((logits, last), mut rule) = (call.with_last_dim("input")?, Rule::default());
    let dims = rule.free_except(&logits.fact.shape, &[last], vocabulary);
    rule.needs_offset(&dims[last]);
    rule.takes(&logits, &dims, linearity)?;
    rule.takes(&call.indices("target")?, &dims[..last], Linearity::None)?;
    Ok(rule.gives(logits.fact.dtype, &dims[..last]))
}

/// Each id's place on `dim` of `table`'s shard, and whether it is there at all.
fn places(k: &Kernel, ids: &str, table: &str, dim: usize) -> Outcome<(Tensor, Tensor)> {
    let ((held, whole), may_ignore) = (k.span(table, dim)?, ids == "target");
    let ids = k.value(ids, Stored::I64)?;
    let (mut places, mut found) = (Vec::new(), Vec::new());
    for id in ids.flatten_all()?.to_vec1::<i64>()? {
        let index = usize::try_from(id).ok().filter(|&index| index < whole);
        if index.is_none() && !(may_ignore && id == IGNORED_LABEL) {
            return Err(format!("index {id} lies outside the {whole} entries of `{table}`").into());
        }
        let index = index.unwrap_or(whole);
        let before: usize =
            held.iter().map(|range| range.len().min(index.saturating_sub(range.start))).sum();
        let is_held = held.iter().any(|range| range.contains(&index));
        places.push(if is_held { before as u32 } else { 0 });
        found.push(u8::from(is_held));
    }
    let shape = [ids.dims(), &[1]].concat();
    Ok((
        Tensor::from_vec(places, &shape[..], k.site.device)?,
        Tensor::from_vec(found, shape, k.site.device)?,
    ))
}

/// As an index of shape [rows, 1, values].
fn last_tokens(k: &Kernel) -> Outcome<Tensor> {
    let (pad, (rows, _, width)) = (k.int("pad")?, k.shard("input")?.dims3()?);
    let last = |ids: Vec<i64>| ids.iter().rposition(|&id| Some(id) != pad).unwrap_or(0) as u32;
    let places = k.value("input_ids", Stored::I64)?.to_vec2()?.into_iter().map(last);
    let places = Tensor::from_iter(places, k.site.device)?.reshape((rows, 1, 1))?;
    Ok(places.broadcast_as((rows, 1, width))?.contiguous()?)
}

fn keep(found: &Tensor, values: &Tensor) -> Outcome<Tensor> {
    if found.flatten_all()?.to_vec1::<u8>()?.iter().all(|&is_found| is_found == 1) {
        return Ok(values.clone());
    }
    Ok(found.broadcast_as(values.shape())?.where_cond(values, &values.zeros_like()?)?)
}

fn embed(k: &Kernel) -> Computed {
    let (table, (places, found)) = (k.shard("weight")?, places(k, "input", "weight", 0)?);
    if table.dim(0)? == 0 {
        return Ok(vec![k.filled(0, 0.0)?]);
    }
    let rows = math::widened(&table.contiguous()?.index_select(&places.flatten_all()?, 0)?)?;
    Ok(vec![keep(&found, &rows.reshape([k.shard("input")?.dims(), &[table.dim(1)?]].concat())?)?])
}

fn pick(k: &Kernel) -> Outcome<Tensor> {
    let logits = k.shard("input")?;
    let (places, found) = places(k, "target", "input", logits.rank() - 1)?;
    if logits.elem_count() == 0 {
        return k.filled(0, 0.0);
    }
    Ok(keep(&found, &logits.contiguous()?.gather(&places, D::Minus1)?)?.squeeze(D::Minus1)?)
}

/// The row `padding_idx` gets none.
fn embedding_gradient(k: &Kernel, gradient: &Tensor, _: &str) -> Outcome<Tensor> {
    let (table, (places, mut found)) = (k.shard("weight")?, places(k, "input", "weight", 0)?);
    if let Some(padding) = k.int("padding_idx")? {
        found = (found * k.value("input", Stored::I64)?.ne(padding)?.unsqueeze(D::Minus1)?)?;
    }
    let rows = keep(&found, gradient)?.reshape(((), table.dim(1)?))?;
    let sums = Tensor::zeros(table.shape(), Stored::F32, table.device())?;
    Ok(sums.index_add(&places.flatten_all()?, &rows.contiguous()?, 0)?)
}
