//! Attention, with its masks and rotary positions.

use super::{Call, Op, gcd};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::rule::FactorKind::{Free, Whole};
use crate::graph::rule::{Dim, Linearity, Rule, bad_operands};

pub const OPS: &[Op] = &[
    Op {
        name: "scaled_dot_product_attention",
        parameters: &["query", "key", "value", "attn_mask", "is_causal", "scale", "enable_gqa"],
        rule: attention,
    },
    Op { name: "causal_mask", parameters: &["attention_mask"], rule: causal_mask },
    Op {
        name: "rotary_tables",
        parameters: &["position_ids", "dim", "dtype", "theta", "scaling"],
        rule: rotary_tables,
    },
    Op { name: "apply_rotary", parameters: &["query", "key", "cos", "sin"], rule: apply_rotary },
];

fn attention(call: &Call) -> Result<Rule> {
    let (query, [batch, heads, queries, width]) = call.sized("query")?;
    let (key, [_, key_heads, keys, _]) = call.sized("key")?;
    let (value, [_, value_heads, _, value_width]) = call.sized("value")?;
    let grouped = call.flag("enable_gqa")?;
    for own in [key_heads, value_heads] {
        if own == 0 || if grouped { heads % own != 0 } else { heads != own } {
            return Err(bad_operands(format!(
                "{heads} query heads cannot share {own} key or value heads"
            )));
        }
    }
    let mut rule = Rule::default();
    // Keys and values are each grouped on their own, so only the groups common to both can be cut.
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
    Ok(rule.gives(query.fact.dtype, &dims(&heads, &queries, &value_width)))
}

fn causal_mask(call: &Call) -> Result<Rule> {
    let ((mask, [batch, length]), mut rule) = (call.sized("attention_mask")?, Rule::default());
    let (batch, queries, keys) =
        (rule.dim(batch, Free), rule.dim(length, Whole), rule.dim(length, Whole));
    rule.takes(&mask, &[batch.clone(), keys.clone()], Linearity::None)?;
    Ok(rule.gives(DType::Bool, &[batch, Dim::default(), queries, keys]))
}

fn rotary_tables(call: &Call) -> Result<Rule> {
    let (positions, dtype, mut rule) =
        (call.tensor("position_ids")?, call.dtype("dtype")?, Rule::default());
    let mut dims = rule.free(&positions.fact.shape);
    rule.takes(&positions, &dims, Linearity::None)?;
    dims.push(rule.dim(call.size("dim")?, Whole));
    Ok(rule.gives(dtype, &dims).gives(dtype, &dims))
}

/// A head's two halves are rotated into each other, so its width stays whole.
fn apply_rotary(call: &Call) -> Result<Rule> {
    let (query, [batch, heads, length, width]) = call.sized("query")?;
    let (key, [_, key_heads, ..]) = call.sized::<4>("key")?;
    let mut rule = Rule::default();
    let (batch, length, width) =
        (rule.dim(batch, Free), rule.dim(length, Free), rule.dim(width, Whole));
    let [query_dims, key_dims] = [heads, key_heads]
        .map(|heads| [&batch, &rule.dim(heads, Free), &length, &width].map(Dim::clone));
    rule.takes(&query, &query_dims, Linearity::Scales)?;
    rule.takes(&key, &key_dims, Linearity::Scales)?;
    for table in ["cos", "sin"] {
        rule.broadcasts(
            &call.tensor(table)?,
            &[&batch, &length, &width].map(Dim::clone),
            Linearity::None,
        )?;
    }
    Ok(rule.gives(query.fact.dtype, &query_dims).gives(key.fact.dtype, &key_dims))
}
