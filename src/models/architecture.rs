//! The architectures that are built in, and which of them a config means.

use serde_json::{Value, json};

use super::common::Common;
use super::decoder::{self, Decoder};
use super::{ModelCard, Plans, bert, gpt2};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::graph::Module;

const EXPORT: &str = "torch.export.save(torch.export.export(model, (), {\"input_ids\": ids, \
                      \"use_cache\": False}), \"model.pt2\")";

#[derive(Debug)]
pub struct Architecture {
    pub model_type: &'static str,
    /// What the names of its classes start with.
    pub family: &'static str,
    /// Those of its config class, where they are not Llama's.
    pub defaults: fn() -> Value,
    /// Keys that it has under other names. Of several, the first that a config has counts.
    pub spellings: &'static [(&'static str, &'static [&'static str])],
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    /// How it differs from Llama.
    Decoder(fn(&ModelCard, &mut Decoder) -> Result<()>),
    Gpt2,
    Bert,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Head {
    None,
    /// Logits over the vocabulary, for each token.
    Language,
    /// A few scores for each row.
    Classifier,
}

/// An architecture with a head, as one of transformers' classes.
#[derive(Clone, Copy, Debug)]
pub struct Class {
    pub architecture: &'static Architecture,
    pub head: Head,
    ending: &'static str,
}

/// Those of transformers' `LlamaConfig`.
pub fn usual_defaults() -> Value {
    json!({
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
        "num_hidden_layers": 32, "num_attention_heads": 32, "hidden_act": "silu",
        "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 10000.0,
    })
}

fn all() -> impl Iterator<Item = &'static Architecture> + Clone {
    decoder::TYPES.iter().chain([&gpt2::ARCHITECTURE, &bert::ARCHITECTURE])
}

impl Architecture {
    /// The first is the one that the model type alone stands for.
    fn classes(&'static self) -> impl Iterator<Item = Class> {
        let endings: &[_] = match self.body {
            Body::Decoder(_) => &[
                ("ForCausalLM", Head::Language),
                ("ForConditionalGeneration", Head::Language),
                ("TextModel", Head::None),
                ("TextForSequenceClassification", Head::Classifier),
            ],
            Body::Gpt2 => &[("LMHeadModel", Head::Language)],
            Body::Bert => &[("ForMaskedLM", Head::Language)],
        };
        let of_all = &[("Model", Head::None), ("ForSequenceClassification", Head::Classifier)];
        endings.iter().chain(of_all).map(move |&(ending, head)| Class {
            architecture: self,
            head,
            ending,
        })
    }
}

impl Class {
    /// `name` is a class or a model type. Types may share classes, so `model_type` decides.
    pub fn named(name: &str, model_type: Option<&str>) -> Option<Self> {
        let in_architecture = |architecture: &'static Architecture| {
            let is_type = architecture.model_type.eq_ignore_ascii_case(name);
            architecture.classes().find(|class| is_type || class.name().eq_ignore_ascii_case(name))
        };
        let found = all().filter_map(in_architecture);
        found.min_by_key(|class| Some(class.architecture.model_type) != model_type)
    }

    pub fn name(self) -> String {
        format!("{}{}", self.architecture.family, self.ending)
    }

    pub fn with_language_head(self) -> Self {
        self.architecture.classes().next().unwrap_or(self)
    }

    /// Whether a token attends only to those before it.
    pub fn is_causal(self) -> bool {
        !matches!(self.architecture.body, Body::Bert)
    }

    /// `position_span` is the batch's largest position plus 1, if it has its own positions.
    pub fn build(self, card: &ModelCard, position_span: Option<usize>) -> Result<Box<dyn Module>> {
        let common = Common::read(card)?;
        match self.architecture.body {
            Body::Decoder(_) => {
                let decoder = Decoder { position_span, ..Decoder::read(card, self.architecture)? };
                Ok(Box::new(decoder::WithHead { class: self.name(), head: self.head, decoder }))
            }
            Body::Gpt2 => gpt2::build(card, common, self.head),
            Body::Bert => bert::build(card, common, self.head),
        }
    }

    pub fn decoder(self, card: &ModelCard) -> Option<Result<Decoder>> {
        matches!(self.architecture.body, Body::Decoder(_))
            .then(|| Decoder::read(card, self.architecture))
    }

    pub fn inputs(self) -> &'static [&'static str] {
        match self.architecture.body {
            Body::Bert => &["input_ids", "attention_mask", "token_type_ids"],
            _ => &["input_ids", "attention_mask"],
        }
    }

    pub fn plans(self, card: &ModelCard) -> Result<Plans> {
        match self.architecture.body {
            Body::Decoder(_) => Ok(Decoder::read(card, self.architecture)?.plans()),
            Body::Gpt2 => Ok(gpt2::plans()),
            Body::Bert => Ok(bert::plans()),
        }
    }
}

/// For a `class` that is not built in.
pub fn unknown(class: &str, model_type: Option<&str>) -> Diagnostic {
    let given = model_type.unwrap_or(class).to_lowercase();
    let likeness =
        |architecture: &&Architecture| strsim::jaro_winkler(architecture.model_type, &given);
    let nearest = all().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let classes = nearest.into_iter().flat_map(|architecture| {
        let is_usual = |class: &Class| {
            !class.ending.starts_with("Text") && !class.ending.ends_with("Generation")
        };
        architecture.classes().filter(is_usual).map(Class::name)
    });
    Diagnostic::new(Code::Unsupported, format!("the architecture `{class}` is not built in")).help(format!(
        "the nearest that is: {}, which `class` under [model] can name. Any model opens as an export: {EXPORT}",
        words::either(classes)
    ))
}
