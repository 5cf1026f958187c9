//! Attention, a block of queries at a time.

use candle_core::{D, DType as Stored, Tensor};

use super::linear::product;
use super::mask::band;
use super::norm::softmax_gradient;
use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op, Saved, gcd};
use crate::device::math;
use crate::diagnostic::Result;
use crate::graph::rule::FactorKind::{Free, Whole};
use crate::graph::rule::{Dim, Linearity, OpKind, Rule, bad_operands};

pub const ATTENTION: &str = "scaled_dot_product_attention";

/// Small enough for its scores to stay in the cache, and to skip most of what a causal mask hides.
pub const QUERY_BLOCK: usize = 128;

pub const OPS: &[Op] = &[Op {
    name: ATTENTION,
    parameters: &[
        "query",
        "key",
        "value",
        "attn_mask",
        "is_causal",
        "scale",
        "enable_gqa",
        "softcap",
        "sinks",
    ],
    rule: attention,
    run,
    gradient: Gradient::all(gradients).saving(&[
        Saved::Operand(0),
        Saved::Operand(1),
        Saved::Operand(2),
        Saved::Operand(3),
        Saved::Result,
        Saved::RowStatistic,
    ]),
}];

fn attention(call: &Call) -> Result<Rule> {
    let (query, [batch, heads, queries, width]) = call.sized("query")?;
    let (key, [_, key_heads, keys, _]) = call.sized("key")?;
    let (value, [_, value_heads, _, value_width]) = call.sized("value")?;
    let grouped = call.flag("enable_gqa")?;
    call.number("scale")?;
    call.number("softcap")?;
    if call.flag("is_causal")? && call.get("attn_mask").is_some() {
        return Err(bad_operands("`attn_mask` and `is_causal` cannot both be given"));
    }
    for shared_heads in [key_heads, value_heads] {
        if shared_heads == 0
            || if grouped { heads % shared_heads != 0 } else { heads != shared_heads }
        {
            return Err(bad_operands(format!(
                "{heads} query heads cannot share {shared_heads} key or value heads"
            )));
        }
    }
    let mut rule = Rule::of(OpKind::Attention);
    // Keys and values are each grouped on their own, so only the groups common to both can be sharded.
    let common = gcd(key_heads, value_heads);
    let (batch, groups) = (rule.dim(batch, Free), rule.dim(common, Free));
    let within = if key_heads == value_heads { Free } else { Whole };
    let [heads, key_heads, value_heads] =
        [heads, key_heads, value_heads].map(|count| match count / common {
            1 => groups.clone(),
            each => groups.by(&rule.dim(each, within)),
        });
    let queries = rule.dim(queries, if call.flag("is_causal")? { Whole } else { Free });
    let (keys, width, value_width) =
        (rule.dim(keys, Whole), rule.dim(width, Whole), rule.dim(value_width, Free));
    let dims =
        |heads: &Dim, rows: &Dim, columns: &Dim| [&batch, heads, rows, columns].map(Dim::clone);
    rule.takes(&query, &dims(&heads, &queries, &width), Linearity::None)?;
    rule.takes(&key, &dims(&key_heads, &keys, &width), Linearity::None)?;
    rule.takes(&value, &dims(&value_heads, &keys, &value_width), Linearity::Scales)?;
    if let Some(mask) = call.optional_tensor("attn_mask")? {
        rule.broadcasts(&mask, &dims(&heads, &queries, &keys), Linearity::None)?;
    }
    if let Some(sinks) = call.optional_tensor("sinks")? {
        rule.takes(&sinks, std::slice::from_ref(&heads), Linearity::None)?;
    }
    Ok(rule.gives(query.fact.dtype, &dims(&heads, &queries, &value_width)))
}

/// Multiplies each group of `heads` by its own head of `shared`, without repeating that.
fn grouped(heads: &Tensor, shared: &Tensor) -> Outcome<Tensor> {
    let ((batch, count, rows, inner), groups) = (heads.dims4()?, shared.dim(1)?);
    if groups == 0 || count % groups != 0 {
        return Err(format!("{count} query heads cannot share {groups} key or value heads").into());
    }
    let stacked = heads.reshape((batch, groups, count / groups * rows, inner))?;
    Ok(product(&stacked, shared)?.reshape((batch, count, rows, shared.dim(3)?))?)
}

fn scale(k: &Kernel) -> Outcome<f64> {
    Ok(k.number("scale")?.unwrap_or((k.shard("query")?.dim(3)? as f64).powf(-0.5)))
}

/// Some queries, and the keys up to the last that any of them may see.
struct Block {
    first: usize,
    /// Scaled already.
    query: Tensor,
    key: Tensor,
    value: Tensor,
    /// What is added to the scores.
    mask: Option<Tensor>,
}

fn blocks(k: &Kernel) -> Outcome<impl Iterator<Item = Outcome<Block>>> {
    let (query, key, value) = (k.shard("query")?, k.shard("key")?, k.shard("value")?);
    if !k.flag("enable_gqa")? && [key.dim(1)?, value.dim(1)?] != [query.dim(1)?; 2] {
        return Err("query, key and value differ in their number of heads".into());
    }
    let (queries, keys, scale) = (query.dim(2)?, key.dim(2)?, scale(k)?);
    let causal = k.flag("is_causal")?.then(|| band(queries, keys, 0..i64::MAX, k)).transpose()?;
    let over_all = |mask: Tensor| {
        mask.broadcast_as(
            [&mask.dims()[..mask.rank().saturating_sub(2)], &[queries, keys]].concat(),
        )
    };
    let mask = causal.or(k.optional("attn_mask").cloned()).map(over_all).transpose()?;
    let block = move |first: usize| {
        let count = QUERY_BLOCK.min(queries - first);
        let mask = mask
            .as_ref()
            .map(|mask| additive(&mask.narrow(D::Minus2, first, count)?))
            .transpose()?;
        let seen = mask.as_ref().map_or(Ok(keys), |mask| mask.dim(D::Minus1))?;
        let query = math::scaled(&query.narrow(2, first, count)?, scale)?;
        Ok(Block {
            first,
            query,
            key: key.narrow(2, 0, seen)?,
            value: value.narrow(2, 0, seen)?,
            mask,
        })
    };
    Ok((0..queries).step_by(QUERY_BLOCK).map(block))
}

/// A boolean mask as 0 and -inf, without the last columns if those are all hidden.
fn additive(mask: &Tensor) -> Outcome<Tensor> {
    if mask.dtype() != Stored::U8 || mask.elem_count() == 0 {
        return Ok(mask.to_dtype(Stored::F32)?);
    }
    let (cells, keys) = (mask.flatten_all()?.to_vec1::<u8>()?, mask.dim(D::Minus1)?);
    let last_seen = |row: &[u8]| row.iter().rposition(|&is_open| is_open != 0);
    let seen = cells.chunks(keys).filter_map(last_seen).max().unwrap_or(0) + 1;
    let mut added = Vec::with_capacity(cells.len() / keys * seen);
    for row in cells.chunks(keys) {
        added.extend(
            row[..seen].iter().map(|&is_open| if is_open == 0 { f32::NEG_INFINITY } else { 0.0 }),
        );
    }
    Ok(Tensor::from_vec(added, [&mask.dims()[..mask.rank() - 1], &[seen]].concat(), mask.device())?)
}

impl Block {
    /// Before the mask.
    fn scores(&self, k: &Kernel) -> Outcome<Tensor> {
        let scores = grouped(&self.query, &self.key.t()?)?;
        Ok(match k.number("softcap")? {
            Some(cap) => ((scores / cap)?.tanh()? * cap)?,
            None => scores,
        })
    }

    /// How much each query takes from each key. A sink takes the rest.
    fn shares(&self, k: &Kernel, scores: &Tensor) -> Outcome<Tensor> {
        let (batch, heads, queries, keys) = scores.dims4()?;
        Ok(match (k.optional("sinks"), &self.mask) {
            (None, None) => math::softmax(scores)?,
            (None, Some(mask)) => math::masked_softmax(scores, mask)?,
            (Some(sinks), mask) => {
                let masked = mask
                    .iter()
                    .try_fold(scores.clone(), |scores, mask| math::add(&scores, mask))?;
                let sinks =
                    sinks.reshape((1, (), 1, 1))?.broadcast_as((batch, heads, queries, 1))?;
                math::softmax(&Tensor::cat(&[masked, sinks], 3)?)?.narrow(3, 0, keys)?
            }
        })
    }

    /// Those of its queries, its keys, its values and its masked scores.
    fn gradients(&self, k: &Kernel, of_output: &Tensor) -> Outcome<[Tensor; 4]> {
        let output = of_output.narrow(2, self.first, self.query.dim(2)?)?.contiguous()?;
        let capped = self.scores(k)?;
        let shares = self.shares(k, &capped)?;
        let of_masked = softmax_gradient(&shares, &grouped(&output, &self.value.t()?)?, 3)?;
        let scores = match k.number("softcap")? {
            Some(cap) => (&of_masked * (1.0 - (capped / cap)?.sqr()?)?)?,
            None => of_masked.clone(),
        };
        // A shared head gets the sum over its group of query heads.
        let of_shared = |shared: &Tensor, left: &Tensor, right: &Tensor| {
            let stacked = |x: &Tensor| x.reshape((x.dim(0)?, shared.dim(1)?, (), x.dim(3)?));
            product(&stacked(left)?.t()?, &stacked(right)?)
        };
        Ok([
            math::scaled(&grouped(&scores, &self.key)?, scale(k)?)?,
            of_shared(&self.key, &scores, &self.query)?,
            of_shared(&self.value, &shares, &output)?,
            of_masked,
        ])
    }
}

fn run(k: &Kernel) -> Computed {
    let attended = |block: Outcome<Block>| {
        let block = block?;
        grouped(&block.shares(k, &block.scores(k)?)?, &block.value)
    };
    Ok(vec![Tensor::cat(&blocks(k)?.map(attended).collect::<Outcome<Vec<_>>>()?, 2)?])
}

fn gradients(k: &Kernel, given: &[Tensor]) -> Computed {
    let (mut of_key, mut of_value) =
        (k.shard("key")?.zeros_like()?, k.shard("value")?.zeros_like()?);
    let mut of_sinks = k.optional("sinks").map(Tensor::zeros_like).transpose()?;
    let is_mask_trained = k.optional("attn_mask").is_some_and(|mask| mask.dtype().is_float());
    let (mut of_queries, mut of_masks) = (Vec::new(), Vec::new());
    for block in blocks(k)? {
        let [query, key, value, masked] = block?.gradients(k, &given[0])?;
        for (sum, term) in [(&mut of_key, key), (&mut of_value, value)] {
            *sum = math::add(sum, &term.pad_with_zeros(2, 0, sum.dim(2)? - term.dim(2)?)?)?;
        }
        // Raising all of a query's logits changes nothing, so the sink's gradient offsets the keys'.
        of_sinks = of_sinks.map(|sum| sum - masked.sum(3)?.sum((0, 2))?).transpose()?;
        of_queries.push(query);
        of_masks.extend(is_mask_trained.then_some(masked));
    }
    let of_mask = if is_mask_trained {
        Some(Tensor::cat(&of_masks, 2)?)
    } else {
        k.optional("attn_mask").cloned()
    };
    Ok([Tensor::cat(&of_queries, 2)?, of_key, of_value]
        .into_iter()
        .chain(of_mask)
        .chain(of_sinks)
        .collect())
}
