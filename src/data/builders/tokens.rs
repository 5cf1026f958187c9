//! Rows that are tokenized already. They keep their own labels, masks and positions.

use super::{Built, Inputs, Mark, Recipe, Sequence, bad_row, checks};
use crate::device::IGNORED_LABEL;
use crate::device::{DType, Pad, Scalar, Tensor};
use crate::diagnostic::{Result, words};
use crate::formats::Datum;

pub const INPUTS: &[&str] = &[
    "input_ids",
    "labels",
    "attention_mask",
    "position_ids",
    "token_type_ids",
    "assistant_masks",
    "completion_mask",
    "seq_lengths",
];

pub fn build(inputs: &Inputs, recipe: &Recipe) -> Result<Built> {
    inputs.require("input_ids")?;
    let ids =
        inputs.ids("input_ids")?.ok_or_else(|| inputs.wrong_type("input_ids", "token ids"))?;
    let per_token = |input| per_token(inputs, input, ids.len());
    let (labels, attended) = (per_token("labels")?, per_token("attention_mask")?);
    let masks = [per_token("assistant_masks")?, per_token("completion_mask")?];
    let in_documents = positions_in_documents(inputs, ids.len())?;
    let without_padding = attended.as_ref().filter(|_| recipe.position_ids).map(|it| positions(it));
    let position_ids = per_token("position_ids")?.or(in_documents.clone()).or(without_padding);
    let passed_on = [
        ("attention_mask", attended.clone()),
        ("position_ids", position_ids),
        ("token_type_ids", per_token("token_type_ids")?),
    ];
    let is_set =
        |mask: &Option<Vec<i64>>, index: usize| mask.as_ref().is_none_or(|it| it[index] != 0);
    let mark = |index: usize| {
        let is_trained = match &labels {
            Some(labels) => labels[index] != IGNORED_LABEL,
            None => masks.iter().chain([&attended]).all(|mask| is_set(mask, index)),
        };
        // Nothing of its document comes before a first token to predict it from.
        match (is_trained && is_set(&in_documents, index), is_set(&attended, index)) {
            (true, _) => Mark::Trained,
            (false, true) => Mark::Masked,
            (false, false) => Mark::Padding,
        }
    };
    let mut sequence = Sequence::new(ids, mark);
    let mut findings = Vec::new();
    if let Some(labels) = &labels {
        let ids: Vec<_> = sequence.ids.iter().map(|&id| id.into()).collect();
        findings.extend(checks::labels_shifted(&ids, labels));
        findings.extend(checks::out_of_range(
            labels.iter().copied().filter(|&it| it != IGNORED_LABEL),
            recipe,
        ));
    }
    sequence.labels = labels;
    sequence.truncate(0..sequence.ids.len(), recipe);
    let mut built = Built { findings, ..sequence.into_built(recipe) };
    for (name, values) in passed_on {
        let Some(values) = values else { continue };
        let kept =
            values.into_iter().zip(&built.sequence.marks).filter(|(_, mark)| **mark != Mark::Cut);
        let tensor = Tensor::from_scalars(
            DType::I64,
            vec![built.length],
            kept.map(|(it, _)| Scalar::Int(it)),
        );
        built.instance.set(name, tensor.padded(Pad { value: 0, ..recipe.pad }));
    }
    Ok(built)
}

/// One of Megatron's documents, whole. Its samples are cut from all of them joined.
pub fn document(inputs: &Inputs, recipe: &Recipe) -> Result<Built> {
    inputs.require("text")?;
    let ids = inputs.ids("text")?.ok_or_else(|| inputs.wrong_type("text", "token ids"))?;
    let findings = Vec::from_iter(checks::out_of_range(ids.iter().map(|&id| id.into()), recipe));
    let (length, sequence) = (ids.len(), Sequence::new(ids, |_| Mark::Trained));
    Ok(Built { sequence, length, labels: length, findings, ..Built::default() })
}

/// `seq_lengths` is what TRL's `pack_dataset` leaves: the lengths of a row's documents.
fn positions_in_documents(inputs: &Inputs, tokens: usize) -> Result<Option<Vec<i64>>> {
    let Some(lengths) = inputs.ids("seq_lengths")? else { return Ok(None) };
    let sum: usize = lengths.iter().map(|&length| length as usize).sum();
    if sum != tokens {
        let tokens = words::count(tokens, "token");
        return Err(bad_row(format!("`seq_lengths` adds up to {sum}, for {tokens}")));
    }
    Ok(Some(lengths.into_iter().flat_map(|length| 0..i64::from(length)).collect()))
}

/// They count the tokens that are attended to, and are 0 on the others.
fn positions(attended: &[i64]) -> Vec<i64> {
    let mut counted = 0..;
    attended.iter().map(|&mask| if mask == 0 { 0 } else { counted.next().unwrap_or(0) }).collect()
}

/// An input with one integer for each token.
fn per_token(inputs: &Inputs, input: &str, tokens: usize) -> Result<Option<Vec<i64>>> {
    let Some(written) = inputs.get(input) else { return Ok(None) };
    let integer = |item: &Datum| {
        if let Datum::Bool(flag) = item { Some((*flag).into()) } else { item.as_i64() }
    };
    let values: Option<Vec<_>> =
        written.as_list().and_then(|items| items.iter().map(integer).collect());
    let values = values.ok_or_else(|| inputs.wrong_type(input, "an integer for each token"))?;
    if values.len() != tokens {
        let (column, count) = (inputs.column(input), words::count(values.len(), "value"));
        return Err(bad_row(format!(
            "`{column}` has {count} for {}",
            words::count(tokens, "token")
        )));
    }
    Ok(Some(values))
}
