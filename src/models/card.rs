//! A Hugging Face `config.json`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::ModelConfig;
use super::architecture::{self, Class, Head};
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::formats;
use crate::graph::Adapters;

const MAX_SIZE: usize = 1 << 24;
const MAX_LAYERS: usize = 1024;
pub const LAYERS: &str = "num_hidden_layers";
/// Where a model that takes images too has its language model's keys.
const TEXT_CONFIG: &str = "text_config";

#[derive(Clone, Debug)]
pub struct ModelCard {
    path: PathBuf,
    json: Map<String, Value>,
    /// What transformers takes for a key that is absent.
    defaults: Map<String, Value>,
    /// `None` if it is not built in.
    class: Option<Class>,
    pub(super) adapters: Option<Adapters>,
}

impl ModelCard {
    pub fn load(path: &Path, config: &ModelConfig) -> Result<Self> {
        let mut json = formats::read_json(path, Code::BadModel)?;
        if let Some(Value::Object(text)) = json.get(TEXT_CONFIG).cloned() {
            let is_of_whole = |key: &str| ["architectures", "model_type"].contains(&key);
            json.extend(text.into_iter().filter(|(key, _)| !is_of_whole(key)));
        }
        if let Some(class) = &config.class {
            json.insert("architectures".to_owned(), [class.as_str()].into());
        }
        json.extend(config.dtype.map(|dtype| ("dtype".to_owned(), dtype.to_string().into())));
        Ok(Self { adapters: config.adapters.as_deref().cloned(), ..Self::new(path, json) })
    }

    /// A config with nothing but the defaults of a class.
    pub(super) fn of_class(class: &str) -> Self {
        Self::new(Path::new(""), Map::from_iter([("architectures".to_owned(), [class].into())]))
    }

    fn new(path: &Path, json: Map<String, Value>) -> Self {
        let mut card =
            Self { path: path.to_owned(), json, defaults: Map::new(), class: None, adapters: None };
        card.class = Class::named(card.class_name(), card.model_type());
        let layers = card
            .class
            .iter()
            .flat_map(|class| [architecture::usual_defaults(), (class.architecture.defaults)()]);
        card.defaults = layers.filter_map(|layer| layer.as_object().cloned()).flatten().collect();
        card
    }

    /// The transformers class, or else the model type.
    fn class_name(&self) -> &str {
        let class = self.get("architectures").and_then(|names| names.get(0)?.as_str());
        class.or(self.model_type()).unwrap_or("unknown")
    }

    fn model_type(&self) -> Option<&str> {
        self.get("model_type")?.as_str()
    }

    pub(super) fn class(&self) -> Result<Class> {
        self.class.ok_or_else(|| {
            architecture::unknown(self.class_name(), self.model_type())
                .at(&self.locate("architectures"))
        })
    }

    fn written_size(&self, keys: &[&str]) -> Option<usize> {
        keys.iter().find_map(|key| self.json.get(self.spelled(key))?.as_u64()?.try_into().ok())
    }

    pub fn vocab_size(&self) -> Option<usize> {
        self.written_size(&["vocab_size"])
    }

    pub fn layers(&self) -> Option<usize> {
        match self.class {
            Some(_) => self.size(LAYERS).ok(),
            None => self.written_size(&[LAYERS, "n_layer"]),
        }
    }

    pub fn positions(&self) -> Option<usize> {
        self.written_size(&["max_position_embeddings", "n_positions"])
    }

    /// How many scores a classifier gives.
    pub fn classes(&self) -> Option<usize> {
        self.class.filter(|class| class.head == Head::Classifier)?;
        let named = self.get("id2label").and_then(Value::as_object).map(Map::len);
        Some(self.optional_size("num_labels").ok()?.or(named).unwrap_or(2).max(1))
    }

    pub fn pad_token_id(&self) -> Option<u32> {
        self.json.get("pad_token_id")?.as_u64()?.try_into().ok()
    }

    /// A negative id counts from the end of the `vocab`.
    pub(super) fn padding_row(&self, vocab: usize) -> Option<usize> {
        crate::layout::python_index(self.nullable("pad_token_id")?.as_i64()?, vocab)
    }

    pub fn quantization(&self) -> Option<Diagnostic> {
        const KEY: &str = "quantization_config";
        self.get(KEY)
            .map(|_| self.unsupported(KEY, "the weights are quantized, which is not modelled"))
    }

    /// What this config calls a key.
    fn spelled<'a>(&self, key: &'a str) -> &'a str {
        let spellings = self.class.map_or(&[][..], |class| class.architecture.spellings);
        let Some((_, names)) = spellings.iter().find(|(usual, _)| *usual == key) else {
            return key;
        };
        let is_given = |name: &&&str| self.json.get(**name).is_some_and(|value| !value.is_null());
        names.iter().find(is_given).or(names.last()).unwrap_or(&key)
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.json.insert(self.spelled(key).to_owned(), value.into());
    }

    /// A null counts as absent.
    pub(super) fn get(&self, key: &str) -> Option<&Value> {
        self.nullable(key).or(self.defaults.get(key)).filter(|value| !value.is_null())
    }

    /// For a key whose null means none, and not its default.
    pub(super) fn nullable(&self, key: &str) -> Option<&Value> {
        self.json.get(self.spelled(key)).or(self.defaults.get(key)).filter(|value| !value.is_null())
    }

    pub(super) fn read<'a, T>(
        &'a self,
        key: &str,
        what: &str,
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<T> {
        let value = self.get(key).unwrap_or(&Value::Null);
        convert(value).ok_or_else(|| {
            self.invalid(key, format!("`{}` must be {what}, not {value}", self.spelled(key)))
        })
    }

    fn in_range(&self, key: &str, least: usize) -> Result<usize> {
        let limit = if key == LAYERS { MAX_LAYERS } else { MAX_SIZE };
        let what = format!("a whole number from {least} to {}", words::thousands(limit));
        self.read(key, &what, |value| {
            value.as_u64()?.try_into().ok().filter(|n| (least..=limit).contains(n))
        })
    }

    pub(super) fn size(&self, key: &str) -> Result<usize> {
        self.in_range(key, 1)
    }

    pub(super) fn count(&self, key: &str) -> Result<usize> {
        self.in_range(key, 0)
    }

    pub(super) fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        self.nullable(key).map(|_| self.size(key)).transpose()
    }

    pub(super) fn number(&self, key: &str) -> Result<f64> {
        self.read(key, "a number", Value::as_f64)
    }

    pub(super) fn optional_number(&self, key: &str) -> Result<Option<f64>> {
        self.nullable(key).map(|_| self.number(key)).transpose()
    }

    /// False if it has no default.
    pub(super) fn flag(&self, key: &str) -> Result<bool> {
        self.read(key, "true or false", |value| {
            value.as_bool().or(value.is_null().then_some(false))
        })
    }

    /// A list with an item for each layer, if the key is there.
    pub(super) fn by_layer<T>(
        &self,
        key: &str,
        what: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        let layers = self.size(LAYERS)?;
        let items = |list: &Value| list.as_array()?.get(..layers)?.iter().map(&convert).collect();
        self.get(key).map(|_| self.read(key, &format!("{what} for each layer"), items)).transpose()
    }

    /// For a key with which it would be another model, unless it has its `usual` value.
    pub(super) fn require(&self, key: &str, usual: impl Into<Value>) -> Result<()> {
        match self.get(key).filter(|&value| *value != usual.into()) {
            Some(value) => Err(self
                .unsupported(
                    key,
                    format!("`{key}` is {value}, which changes the result and is not modelled"),
                )
                .help("export the model with torch.export, and open the .pt2 file")),
            None => Ok(()),
        }
    }

    pub(super) fn unsupported(&self, key: &str, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Code::Unsupported, message).at(&self.locate(key))
    }

    pub(super) fn dtype(&self) -> Result<DType> {
        let key = if self.get("dtype").is_some() { "dtype" } else { "torch_dtype" };
        self.read(key, "a float type", |value| match value {
            Value::Null => Some(DType::F32),
            _ => DType::parse(value.as_str()?).filter(|t| t.is_float()),
        })
    }

    pub(super) fn invalid(&self, key: &str, message: String) -> Diagnostic {
        Diagnostic::new(Code::BadModel, message)
            .at(&self.locate(key))
            .help("mend the model's config.json")
    }

    pub(super) fn locate(&self, key: &str) -> Location {
        let (text, quoted) = (
            formats::read_text(&self.path, 16).unwrap_or_default(),
            format!("\"{}\"", self.spelled(key)),
        );
        let found = text.lines().zip(1..).find_map(|(line, number)| {
            let start = line.find(&quoted)?;
            Some(Location::line(&self.path, number).quoting(line, start..start + quoted.len()))
        });
        found.unwrap_or_else(|| Location::file(&self.path))
    }
}
