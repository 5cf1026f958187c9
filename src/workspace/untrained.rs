//! Tokens of a batch whose rows in the embedding were never trained.

use std::collections::BTreeSet;

use candle_core::{D, Tensor};

use crate::data::Tokenizer;
use crate::device::{failed, math};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::exec::Pass;

/// A row this much shorter than the usual one is as good as zero.
const NEARLY_ZERO: f32 = 0.01;
const ROWS_SAMPLED: usize = 255;
const TOKENS_NAMED: usize = 6;

pub fn untrained_tokens(pass: &Pass, tokenizer: Option<&Tokenizer>) -> Result<Option<Diagnostic>> {
    let graph = &pass.plan.graph;
    let rules = graph.exprs().filter_map(|(_, expr)| expr.rule());
    let mut lookups = rules.filter(|rule| matches!(rule.kind, crate::graph::OpKind::Lookup { .. }));
    let table = lookups.next().and_then(|rule| graph.weight(rule.operands.get(1)?.node));
    let (Some(table), Some(ids), Some(_)) =
        (table, pass.inputs.get("input_ids"), pass.weights.checkpoint())
    else {
        return Ok(None);
    };
    let table = pass.weights.get(graph, table)?;
    let untrained = near_zero(&table, ids, pass.inputs.get("attention_mask")).map_err(failed)?;
    let name = |&id: &u32| {
        tokenizer.map_or(id.to_string(), |it| format!("`{}`", it.pieces(&[id]).concat()))
    };
    let message = format!(
        "the embedding's row is zero, or nearly, for {} of the batch: {}",
        words::count(untrained.len(), "token"),
        words::join(untrained.iter().take(TOKENS_NAMED).map(name), ", ")
    );
    let help = "the model has never seen them, and their gradients are large; \
                set those rows to the mean of the others, and train the embedding";
    Ok((!untrained.is_empty()).then(|| Diagnostic::new(Code::UntrainedTokens, message).help(help)))
}

/// Padding is left out, since its row is often zero on purpose.
fn near_zero(table: &Tensor, ids: &Tensor, mask: Option<&Tensor>) -> candle_core::Result<Vec<u32>> {
    let integers =
        |tensor: &Tensor| tensor.flatten_all()?.to_dtype(candle_core::DType::I64)?.to_vec1::<i64>();
    let (rows, mask) = (table.dim(0)?, mask.map(integers).transpose()?.unwrap_or_default());
    let attended =
        integers(ids)?.into_iter().enumerate().filter(|(at, _)| mask.get(*at) != Some(&0));
    let used: BTreeSet<_> = attended
        .filter_map(|(_, id)| u32::try_from(id).ok().filter(|&id| (id as usize) < rows))
        .collect();
    let sampled = (0..rows as u32).step_by(rows / ROWS_SAMPLED + 1);
    let wanted = Tensor::from_iter(used.iter().copied().chain(sampled), table.device())?;
    let mut norms = math::widened(&table.index_select(&wanted, 0)?)?
        .sqr()?
        .sum(D::Minus1)?
        .sqrt()?
        .to_vec1::<f32>()?;
    let mut usual = norms.split_off(used.len());
    usual.sort_by(f32::total_cmp);
    // Most of the vocabulary may be unused, so the upper quartile stands for a trained row.
    let limit = usual.get(usual.len() * 3 / 4).map_or(0.0, |norm| norm * NEARLY_ZERO);
    Ok(used.into_iter().zip(norms).filter(|(_, norm)| *norm <= limit).map(|(id, _)| id).collect())
}
