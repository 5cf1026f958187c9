//! Faults that show in one built row.

use super::{Built, IGNORED, Recipe};
use crate::device::Tensor;
use crate::diagnostic::{Code, Diagnostic, words};

impl Built {
    pub fn faults(&self, recipe: &Recipe) -> Vec<Diagnostic> {
        let tensor = |name| self.instance.get(name).and_then(|field| field.tensor());
        let (inputs, labels) = (tensor("input_ids"), tensor("labels"));
        let input_ids = integers(inputs);
        // Labels of another shape are classes, not tokens.
        let per_token =
            labels.filter(|labels| inputs.is_none_or(|inputs| inputs.shape() == labels.shape()));
        let trained: Vec<_> = integers(per_token).into_iter().filter(|&id| id != IGNORED).collect();
        let mut faults = Vec::new();
        if let Some(size) = recipe.vocab_size {
            let ids = input_ids.iter().chain(trained.iter().filter(|_| inputs.is_some()));
            faults.extend(
                ids.copied()
                    .find(|&id| !(0..size as i64).contains(&id))
                    .map(|id| out_of_range(id, size)),
            );
        }
        if trained.is_empty() && per_token.is_some_and(|labels| !labels.dtype().is_float()) {
            faults.push(
                Diagnostic::new(Code::NoTrainedTokens, "it has no label to train on")
                    .help("remove the row, or raise max_length if its labels were cut off"),
            );
        }
        let (length, limit) =
            (inputs.and_then(|ids| ids.shape().last().copied()).unwrap_or(0), recipe.max_length);
        if length > limit {
            faults.push(
                Diagnostic::new(
                    Code::OverLength,
                    format!("it has {length} tokens, but max_length is {limit}"),
                )
                .help("shorten the row, or raise max_length"),
            );
        }
        if !self.cut.is_empty() {
            let message =
                format!("max_length {limit} cuts off {}", words::count(self.cut.len(), "token"));
            faults.push(
                Diagnostic::new(Code::Truncated, message).help("raise max_length to keep them"),
            );
        }
        faults
    }
}

impl Recipe {
    /// Padding goes through the embedding like any other id.
    pub fn pad_fault(&self) -> Option<Diagnostic> {
        let size = self.vocab_size.filter(|&size| self.pad.value >= size as i64)?;
        Some(out_of_range(self.pad.value, size).context("the pad token").help(
            "choose another with special = { pad = ID } under [tokenizer], or resize the embedding",
        ))
    }
}

fn integers(tensor: Option<&Tensor>) -> Vec<i64> {
    let values =
        tensor.filter(|tensor| !tensor.dtype().is_float()).and_then(|tensor| tensor.values().ok());
    values.into_iter().flatten().map(|value| value.as_i64()).collect()
}

fn out_of_range(id: i64, vocab_size: usize) -> Diagnostic {
    Diagnostic::new(
        Code::TokenOutOfRange,
        format!("id {id} lies outside the model's vocabulary of {vocab_size}"),
    )
    .help("use the model's own tokenizer, or resize its embedding")
}
