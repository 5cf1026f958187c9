//! `tokenizer.json`, taken apart into its vocabulary and the steps around that.

use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;
use tokenizers::models::bpe::BPE;
use tokenizers::{
    AddedToken, DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper,
};

/// Everything but the vocabulary and the merges. A step that is absent is null.
#[derive(Clone, Debug, PartialEq)]
pub struct Pipeline {
    pub normalizer: Json,
    pub pre_tokenizer: Json,
    pub model: ModelOptions,
    pub post_processor: Json,
    pub decoder: Json,
    /// In the order in which they are added, which gives them their ids.
    pub added: Vec<AddedToken>,
    pub splits_special_tokens: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelOptions {
    pub unknown: Option<String>,
    pub fuses_unknown: bool,
    pub falls_back_to_bytes: bool,
    pub ignores_merges: bool,
    pub dropout: Option<f32>,
}

pub struct TokenizerFile {
    pub model: ModelWrapper,
    pub pipeline: Pipeline,
    /// The ids that the file gives to `pipeline.added`.
    pub added_ids: Vec<u32>,
    pub padding: Json,
    pub truncation: Json,
}

impl TokenizerFile {
    pub fn parse(text: &str) -> tokenizers::Result<Self> {
        #[derive(Deserialize)]
        struct Added {
            id: u32,
            #[serde(flatten)]
            token: AddedToken,
        }

        #[derive(Deserialize)]
        struct Written<'a> {
            #[serde(borrow)]
            model: &'a RawValue,
            #[serde(default)]
            added_tokens: Vec<Added>,
            #[serde(flatten)]
            steps: Json,
        }

        let Written { model, added_tokens, steps } = serde_json::from_str(text)?;
        // The general way copies the vocabulary twice, which is most of a short command's time.
        let model = match serde_json::from_str::<BPE>(model.get()) {
            Ok(model) => model.into(),
            Err(_) => serde_json::from_str(model.get())?,
        };
        let (added_ids, added) = added_tokens.into_iter().map(|it| (it.id, it.token)).unzip();
        let pipeline = Pipeline {
            normalizer: steps["normalizer"].clone(),
            pre_tokenizer: steps["pre_tokenizer"].clone(),
            model: ModelOptions::of(&model),
            post_processor: steps["post_processor"].clone(),
            decoder: steps["decoder"].clone(),
            added,
            splits_special_tokens: false,
        };
        let (padding, truncation) = (steps["padding"].clone(), steps["truncation"].clone());
        Ok(Self { model, pipeline, added_ids, padding, truncation })
    }
}

impl ModelOptions {
    fn of(model: &ModelWrapper) -> Self {
        match model {
            ModelWrapper::BPE(model) => Self {
                unknown: model.unk_token.clone(),
                fuses_unknown: model.fuse_unk,
                falls_back_to_bytes: model.byte_fallback,
                ignores_merges: model.ignore_merges,
                dropout: model.dropout,
            },
            ModelWrapper::WordPiece(model) => {
                Self { unknown: Some(model.unk_token.clone()), ..Self::default() }
            }
            _ => Self::default(),
        }
    }

    fn apply(&self, model: &mut ModelWrapper) {
        match (model, &self.unknown) {
            (ModelWrapper::BPE(model), unknown) => {
                model.unk_token.clone_from(unknown);
                model.fuse_unk = self.fuses_unknown;
                model.byte_fallback = self.falls_back_to_bytes;
                model.ignore_merges = self.ignores_merges;
                model.dropout = self.dropout;
            }
            (ModelWrapper::WordPiece(model), Some(unknown)) => model.unk_token.clone_from(unknown),
            _ => {}
        }
    }
}

/// A step of the pipeline, from its JSON.
pub fn step<T: serde::de::DeserializeOwned>(json: &Json) -> tokenizers::Result<Option<T>> {
    // Some steps borrow from the text that they are read from.
    Ok(serde_json::from_str(&json.to_string())?)
}

impl Pipeline {
    pub fn is_byte_level(&self) -> bool {
        let steps = [&self.normalizer, &self.pre_tokenizer, &self.post_processor, &self.decoder];
        steps.iter().any(|step| step.to_string().contains("\"ByteLevel\""))
    }

    /// It neither pads nor truncates: transformers sets both afresh on every call.
    pub fn assemble(&self, mut model: ModelWrapper) -> tokenizers::Result<tokenizers::Tokenizer> {
        self.model.apply(&mut model);
        let mut tokenizer = tokenizers::Tokenizer::new(model);
        tokenizer
            .with_normalizer(step::<NormalizerWrapper>(&self.normalizer)?)?
            .with_pre_tokenizer(step::<PreTokenizerWrapper>(&self.pre_tokenizer)?)
            .with_post_processor(step::<PostProcessorWrapper>(&self.post_processor)?)
            .with_decoder(step::<DecoderWrapper>(&self.decoder)?)
            .add_tokens(self.added.iter().cloned())?;
        tokenizer.set_encode_special_tokens(self.splits_special_tokens);
        Ok(tokenizer)
    }
}
