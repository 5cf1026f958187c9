//! Which keys each query may see.

use candle_core::{DType as Stored, Tensor};

use super::site::Outcome;
use super::{Call, Gradient, Kernel, Op};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::rule::FactorKind::{Free, Whole};
use crate::graph::rule::{Dim, Linearity, OpKind, Rule, bad_operands};

pub const OPS: &[Op] = &[Op {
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
}];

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
pub fn band(
    queries: usize,
    keys: usize,
    seen: std::ops::Range<i64>,
    k: &Kernel,
) -> Outcome<Tensor> {
    let cells = (0..queries * keys)
        .map(|n| u8::from(seen.contains(&((n / keys) as i64 - (n % keys) as i64))));
    Ok(Tensor::from_iter(cells, k.site.device)?.reshape((queries, keys))?)
}
