//! Attention and its masks.

use candle_core::{D, DType as Stored, Tensor};

use super::linear::product;
use super::norm::softmax_gradient;
use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op, Saved, gcd};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::rule::FactorKind::{Free, Whole};
use crate::graph::rule::{Dim, Linearity, OpKind, Rule, bad_operands};

pub const ATTENTION: &str = "scaled_dot_product_attention";

pub const OPS: &[Op] = &[
    Op {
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
        run: |k| Ok(vec![grouped(&shares(k, &scores(k)?)?, k.shard("value")?)?]),
        gradient: Gradient::all(gradients).saving(&[
            Saved::Operand(0),
            Saved::Operand(1),
            Saved::Operand(2),
            Saved::Operand(3),
            Saved::Result,
            Saved::RowStatistic,
        ]),
    },
    Op {
        name: "causal_mask",
        // With `position_ids` in place of a mask, it keeps packed documents apart.
        parameters: &["attention_mask", "window", "both_ways", "position_ids"],
        rule: causal_mask,
        run: |k| {
            let allowed = match k.optional("position_ids") {
                Some(positions) => same_document(positions)?,
                None => k.value("attention_mask", Stored::U8)?.unsqueeze(1)?,
            };
            let (length, window) = (allowed.dim(2)?, k.int("window")?.unwrap_or(i64::MAX));
            let distances = if k.flag("both_ways")? {
                window.saturating_neg()..window.saturating_add(1)
            } else {
                0..window
            };
            Ok(vec![allowed.unsqueeze(1)?.broadcast_minimum(&band(length, length, distances, k)?)?])
        },
        gradient: Gradient::ZERO,
    },
];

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

fn causal_mask(call: &Call) -> Result<Rule> {
    let source = match (call.get("attention_mask"), call.get("position_ids")) {
        (Some(_), Some(_)) => {
            return Err(bad_operands("give `attention_mask` or `position_ids`, not both"));
        }
        (None, Some(_)) => "position_ids",
        (_, None) => "attention_mask",
    };
    let ((mask, [batch, length]), mut rule) = (call.sized(source)?, Rule::of(OpKind::ImplicitMask));
    call.int("window")?;
    call.flag("both_ways")?;
    let (batch, queries, keys) =
        (rule.dim(batch, Free), rule.dim(length, Whole), rule.dim(length, Whole));
    rule.takes(&mask, &[batch.clone(), keys.clone()], Linearity::None)?;
    Ok(rule.gives(DType::Bool, &[batch, Dim::default(), queries, keys]))
}

/// For each row, which pairs of tokens lie in one document. One starts wherever positions jump.
fn same_document(positions: &Tensor) -> Outcome<Tensor> {
    let mut documents = Vec::new();
    for row in positions.to_dtype(Stored::I64)?.to_vec2::<i64>()? {
        let mut document = 0u32;
        for (at, &position) in row.iter().enumerate() {
            document += u32::from(at > 0 && position != row[at - 1].wrapping_add(1));
            documents.push(document);
        }
    }
    let documents = Tensor::from_vec(documents, positions.shape(), positions.device())?;
    Ok(documents.unsqueeze(2)?.broadcast_eq(&documents.unsqueeze(1)?)?)
}

/// Which keys each query may see: those whose distance before it is in `seen`.
fn band(queries: usize, keys: usize, seen: std::ops::Range<i64>, k: &Kernel) -> Outcome<Tensor> {
    let cells = (0..queries * keys)
        .map(|n| u8::from(seen.contains(&((n / keys) as i64 - (n % keys) as i64))));
    Ok(Tensor::from_iter(cells, k.site.device)?.reshape((queries, keys))?)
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

/// Before the mask.
fn scores(k: &Kernel) -> Outcome<Tensor> {
    let (query, key, value) = (k.shard("query")?, k.shard("key")?, k.shard("value")?);
    if !k.flag("enable_gqa")? && [key.dim(1)?, value.dim(1)?] != [query.dim(1)?; 2] {
        return Err("query, key and value differ in their number of heads".into());
    }
    let scores = grouped(&(query.contiguous()? * scale(k)?)?, &key.t()?)?;
    Ok(match k.number("softcap")? {
        Some(cap) => ((scores / cap)?.tanh()? * cap)?,
        None => scores,
    })
}

/// How much each query takes from each key. A sink takes the rest.
fn shares(k: &Kernel, scores: &Tensor) -> Outcome<Tensor> {
    let (mut scores, (batch, heads, queries, keys)) = (scores.clone(), scores.dims4()?);
    let causal = k.flag("is_causal")?.then(|| band(queries, keys, 0..i64::MAX, k));
    let mut sees_any = None;
    if let Some(mask) = causal.transpose()?.or(k.optional("attn_mask").cloned()) {
        let added = match mask.dtype() {
            Stored::U8 => mask.to_dtype(Stored::F32)?.log()?,
            _ => mask,
        };
        // PyTorch gives zeros to a query that may see no key, as under left padding.
        let open = added.max_keepdim(D::Minus1)?.gt(f32::NEG_INFINITY)?;
        sees_any = (open.min_all()?.to_scalar::<u8>()? == 0).then_some(open);
        scores = scores.broadcast_add(&added)?;
    }
    if let Some(sinks) = k.optional("sinks") {
        let sinks = sinks.reshape((1, (), 1, 1))?.broadcast_as((batch, heads, queries, 1))?;
        let joined = Tensor::cat(&[&scores, &sinks], 3)?.contiguous()?;
        return Ok(candle_nn::ops::softmax_last_dim(&joined)?.narrow(3, 0, keys)?.contiguous()?);
    }
    let mut weights = candle_nn::ops::softmax_last_dim(&scores)?;
    if let Some(open) = sees_any {
        weights =
            open.broadcast_as(weights.shape())?.where_cond(&weights, &weights.zeros_like()?)?;
    }
    Ok(weights)
}

fn gradients(k: &Kernel, given: &[Tensor]) -> Computed {
    let (query, key, value) = (k.shard("query")?, k.shard("key")?, k.shard("value")?);
    let (capped, output) = (scores(k)?, given[0].contiguous()?);
    let (shares, of_shares) = (shares(k, &capped)?, grouped(&output, &value.t()?)?);
    let of_mask = softmax_gradient(&shares, &of_shares, 3)?;
    let scores = match k.number("softcap")? {
        Some(cap) => (&of_mask * (1.0 - (capped / cap)?.sqr()?)?)?,
        None => of_mask.clone(),
    };
    // A shared head gets the sum over its group of query heads.
    let of_shared = |shared: &Tensor, left: &Tensor, right: &Tensor| {
        let stacked = |x: &Tensor| x.reshape((x.dim(0)?, shared.dim(1)?, (), x.dim(3)?));
        product(&stacked(left)?.t()?, &stacked(right)?)
    };
    let mut all = vec![
        (grouped(&scores, key)? * scale(k)?)?,
        (of_shared(key, &scores, query)? * scale(k)?)?,
        of_shared(value, &shares, &output)?,
    ];
    all.extend(k.optional("attn_mask").map(|_| of_mask.clone()));
    if k.optional("sinks").is_some() {
        // Raising all of a query's logits changes nothing, so the sink's gradient offsets the keys'.
        all.push(of_mask.sum((0, 2, 3))?.neg()?);
    }
    Ok(all)
}
