//! Plain text for causal language modelling: every token is a label.

use std::sync::Arc;

use serde_json::Value;

use super::{Built, IGNORED, Inputs, Recipe, bad_row};
use crate::data::Instance;
use crate::data::tokenizer::Encoded;
use crate::device::{DType, Pad, Side, Tensor};
use crate::diagnostic::{Code, Diagnostic, Result};

pub fn build(inputs: &Inputs, recipe: &Recipe) -> Result<Built> {
    let Encoded { ids, body } = encode(inputs.require("text")?, recipe)?;
    // As in transformers, truncation spares the tokens that the tokenizer adds.
    let excess = ids.len().saturating_sub(recipe.max_length).min(body.len());
    let cut = match recipe.truncation_side {
        Side::Left => body.start..body.start + excess,
        Side::Right => body.end - excess..body.end,
    };
    let kept: Arc<[u32]> = ids[..cut.start].iter().chain(&ids[cut.end..]).copied().collect();
    let (length, mut instance) = (kept.len(), token_fields(kept, recipe.pad));
    if recipe.position_ids {
        instance
            .set("position_ids", Tensor::positions(length).padded(Pad { value: 0, ..recipe.pad }));
    }
    Ok(Built { instance, ids, cut })
}

/// Only the ids are stored. The device makes the mask and the labels from them.
pub fn token_fields(ids: Arc<[u32]>, pad: Pad) -> Instance {
    let mut instance = Instance::new();
    instance.set("input_ids", Tensor::tokens(ids.clone()).padded(pad));
    instance.set(
        "attention_mask",
        Tensor::ones(DType::I64, vec![ids.len()]).padded(Pad { value: 0, ..pad }),
    );
    instance.set("labels", Tensor::tokens(ids).padded(Pad { value: IGNORED, ..pad }));
    instance
}

fn encode(input: &Value, recipe: &Recipe) -> Result<Encoded> {
    match (input, &recipe.tokenizer) {
        (Value::String(text), Some(tokenizer)) => tokenizer.encode(text),
        (Value::String(_), None) => {
            Err(Diagnostic::new(Code::NoTokenizer, "its text needs a tokenizer")
                .help("set `path` under [tokenizer], or give the text as a list of token ids"))
        }
        (Value::Array(items), _) => {
            let id = |item: &Value| match item.as_i64() {
                Some(id) => u32::try_from(id).map_err(|_| {
                    Diagnostic::new(Code::TokenOutOfRange, format!("{id} cannot be a token id"))
                        .help("ids run from 0 to the size of the vocabulary, less one")
                }),
                None => Err(bad_row("the text is a list, but not of token ids".to_owned())),
            };
            Ok(Encoded { ids: items.iter().map(id).collect::<Result<_>>()?, body: 0..items.len() })
        }
        _ => Err(bad_row("the text is neither a string nor a list of token ids".to_owned())),
    }
}
