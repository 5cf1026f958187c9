//! A Hugging Face `config.json`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::ModelConfig;
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::formats;

const MAX_SIZE: usize = 1 << 24;
const MAX_LAYERS: usize = 1024;
const LAYER_KEYS: [&str; 2] = ["num_hidden_layers", "n_layer"];
/// In transformers, the usual names win over GPT-2's.
const GPT2_ALIASES: [(&str, &str); 4] = [
    ("num_hidden_layers", "n_layer"),
    ("num_attention_heads", "n_head"),
    ("hidden_size", "n_embd"),
    ("max_position_embeddings", "n_positions"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct ModelCard {
    path: PathBuf,
    json: Map<String, Value>,
}

impl ModelCard {
    pub fn load(path: &Path, config: &ModelConfig) -> Result<Self> {
        let mut json = formats::read_json(path, Code::BadModel)?;
        if let Some(class) = &config.class {
            json.insert("architectures".to_owned(), [class.as_str()].into());
        }
        json.extend(config.dtype.map(|dtype| ("dtype".to_owned(), dtype.to_string().into())));
        if json.get("model_type").is_some_and(|kind| kind == "gpt2") {
            for (alias, key) in GPT2_ALIASES {
                let value = json.get(alias).filter(|value| !value.is_null()).cloned();
                json.extend(value.map(|value| (key.to_owned(), value)));
            }
        }
        Ok(Self { path: path.to_owned(), json })
    }

    /// The transformers class, or else the model type.
    pub fn class(&self) -> &str {
        let class =
            self.get("architectures").and_then(|names| names.get(0)).or(self.get("model_type"));
        class.and_then(Value::as_str).unwrap_or("unknown")
    }

    pub fn vocab_size(&self) -> Option<usize> {
        self.get("vocab_size")?.as_u64()?.try_into().ok()
    }

    /// As written, for an architecture that we do not know.
    pub fn layers(&self) -> Option<usize> {
        LAYER_KEYS.iter().find_map(|key| self.get(key)?.as_u64()?.try_into().ok())
    }

    pub fn positions(&self) -> Option<usize> {
        self.get("n_positions").or(self.get("max_position_embeddings"))?.as_u64()?.try_into().ok()
    }

    pub fn pad_token_id(&self) -> Option<u32> {
        self.get("pad_token_id")?.as_u64()?.try_into().ok()
    }

    /// `None` if the key is absent. A negative id counts from the end of the `vocab`.
    pub fn padding_row(&self, vocab: usize) -> Option<Option<usize>> {
        let id = self.json.get("pad_token_id")?.as_i64();
        Some(id.and_then(|id| crate::layout::python_index(id, vocab)))
    }

    pub fn quantization(&self) -> Option<Diagnostic> {
        const KEY: &str = "quantization_config";
        let message = "the weights are quantized, which is not modelled";
        let fault = || Diagnostic::new(Code::Unsupported, message).at(&self.locate(KEY));
        self.get(KEY).map(|_| fault())
    }

    pub(super) fn set(&mut self, key: &str, size: usize) {
        self.json.insert(key.to_owned(), size.into());
    }

    /// A null counts as absent, as it does in transformers.
    pub(super) fn get(&self, key: &str) -> Option<&Value> {
        self.json.get(key).filter(|value| !value.is_null())
    }

    pub(super) fn read<'a, T>(
        &'a self,
        key: &str,
        default: T,
        what: &str,
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<T> {
        let Some(value) = self.get(key) else { return Ok(default) };
        convert(value)
            .ok_or_else(|| self.invalid(key, format!("`{key}` must be {what}, not {value}")))
    }

    pub(super) fn size(&self, key: &str, default: usize) -> Result<usize> {
        let limit = if LAYER_KEYS.contains(&key) { MAX_LAYERS } else { MAX_SIZE };
        let what = format!("a whole number from 1 to {}", words::thousands(limit));
        self.read(key, default, &what, |value| {
            value.as_u64()?.try_into().ok().filter(|n| (1..=limit).contains(n))
        })
    }

    /// A size for which null means none, and only an absent key means `default`.
    pub(super) fn nullable_size(&self, key: &str, default: usize) -> Result<Option<usize>> {
        let is_null = self.json.get(key).is_some_and(Value::is_null);
        (!is_null).then(|| self.size(key, default)).transpose()
    }

    /// For an option that would make it another model.
    pub(super) fn refuse_flag(&self, key: &str) -> Result<()> {
        let message = format!("a model with `{key}` cannot be traced");
        match self.flag(key, false)? {
            true => Err(Diagnostic::new(Code::Unsupported, message).at(&self.locate(key))),
            false => Ok(()),
        }
    }

    pub(super) fn number(&self, key: &str, default: f64) -> Result<f64> {
        self.read(key, default, "a number", Value::as_f64)
    }

    pub(super) fn flag(&self, key: &str, default: bool) -> Result<bool> {
        self.read(key, default, "true or false", Value::as_bool)
    }

    pub(super) fn dtype(&self) -> Result<DType> {
        let key = if self.get("dtype").is_some() { "dtype" } else { "torch_dtype" };
        self.read(key, DType::F32, "a float type", |value| {
            DType::parse(value.as_str()?).filter(|t| t.is_float())
        })
    }

    pub(super) fn invalid(&self, key: &str, message: String) -> Diagnostic {
        Diagnostic::new(Code::BadModel, message)
            .at(&self.locate(key))
            .help("mend the model's config.json")
    }

    pub(super) fn locate(&self, key: &str) -> Location {
        let (text, quoted) =
            (formats::read_text(&self.path, 16).unwrap_or_default(), format!("\"{key}\""));
        let found = text.lines().zip(1..).find_map(|(line, number)| {
            let start = line.find(&quoted)?;
            Some(Location::line(&self.path, number).quoting(line, start..start + quoted.len()))
        });
        found.unwrap_or_else(|| Location::file(&self.path))
    }
}
