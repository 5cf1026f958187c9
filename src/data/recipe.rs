//! From the config, the tokenizer and the model to what builders need of them.

use std::path::Path;
use std::sync::Arc;

use super::{LoaderConfig, Recipe, SamplerKind, Tokenizer, TokenizerConfig};
use crate::device::Pad;
use crate::diagnostic::{Code, Diagnostic, Problems};

/// What the model has to say about its tokens.
#[derive(Default)]
pub struct ModelFacts<'a> {
    pub pad: Option<u32>,
    pub vocab_size: Option<usize>,
    pub classes: Option<usize>,
    pub token_field: &'a str,
    pub stops: Vec<u32>,
}

impl Recipe {
    pub fn new(
        settings: &LoaderConfig,
        config: &TokenizerConfig,
        tokenizer: Option<Arc<Tokenizer>>,
        model: &ModelFacts,
        folder: &Path,
        problems: &mut Problems,
    ) -> Self {
        let special = config.special_ids(tokenizer.as_deref(), problems);
        let loaded = tokenizer.as_deref();
        Self {
            pad: Pad {
                value: special
                    .get("pad")
                    .or(special.get("eos"))
                    .copied()
                    .or(model.pad)
                    .unwrap_or(0)
                    .into(),
                side: settings.padding_side.or(loaded.map(|t| t.padding_side)).unwrap_or_default(),
                at_least: if settings.pad_to_max_length { settings.max_length } else { 0 },
            },
            max_length: settings.max_length,
            position_ids: settings.position_ids,
            truncation_side: settings
                .truncation_side
                .or(loaded.map(|t| t.truncation_side))
                .unwrap_or_default(),
            packing: settings.packing,
            cuts_added_tokens: settings.sampler == SamplerKind::Trainer,
            vocab_size: model.vocab_size,
            classes: model.classes,
            token_field: model.token_field.to_owned(),
            stops: model.stops.clone(),
            folder: folder.to_owned(),
            special,
            tokenizer,
        }
    }

    /// For the builders that pad with the pad token.
    pub(super) fn pad_note(&self) -> Option<Diagnostic> {
        let id = self.pad.value;
        let is_eos = self.special.get("eos").is_some_and(|&eos| i64::from(eos) == self.pad.value);
        let message = match (self.special.contains_key("pad"), is_eos) {
            (_, true) => format!(
                "rows are padded with the eos token ({id}); \
                 a collator that masks labels by id would never train on eos"
            ),
            (false, false) => format!("there is no pad token, so rows are padded with id {id}"),
            (true, false) => return None,
        };
        let code = if is_eos { Code::PadIsEos } else { Code::PadFallback };
        Some(
            Diagnostic::new(code, message)
                .help("to choose another, set special = { pad = ID } under [tokenizer]"),
        )
    }
}
