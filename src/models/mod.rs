//! Architectures, each written once against the tracer, and the `config.json` that sizes them.

mod bert;
mod card;
mod decoder;
mod gpt2;
mod layers;
mod loss;

pub use card::ModelCard;
pub use loss::{LABELS, LOSS, Loss};

use crate::config::Section;
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result, words};
use crate::graph::{Graph, Module};

/// `[model]`.
#[derive(Clone, Debug)]
pub struct ModelConfig {
    /// As written.
    pub path: Located<String>,
    pub class: Option<String>,
    pub dtype: Option<DType>,
}

impl ModelConfig {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Option<Self>> {
        let section = root.section("model", &["path", "class", "dtype"], problems)?;
        let (class, dtype) = (section.get("class")?, section.get("dtype")?);
        Ok(section.get("path")?.map(|path| Self { path, class, dtype }))
    }
}

/// What a trace depends on, besides the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Feed {
    pub batch: usize,
    pub length: usize,
    pub loss: Option<Loss>,
}

/// Globs over the modules that tensor parallelism treats alike. Standard plans are made of these.
#[derive(Debug)]
pub struct Roles {
    pub embedding: &'static str,
    pub head: &'static str,
    /// Each with the number of projections that are fused in it.
    pub columns: &'static [(&'static str, usize)],
    pub rows: &'static [&'static str],
    /// Norms over each head, which see only the rank's own heads.
    pub head_norms: &'static [&'static str],
    /// Norms on the residual stream, and the blocks behind them. Empty if it cannot be cut.
    pub norms: &'static [&'static str],
    pub blocks: &'static [&'static str],
}

struct Architecture {
    model_type: &'static str,
    /// The class with a language-model head, and the one without.
    classes: [&'static str; 2],
    inputs: &'static [&'static str],
    build: fn(&ModelCard, bool) -> Result<Box<dyn Module>>,
    /// Whether each position predicts the next label, rather than its own.
    is_causal: bool,
    roles: &'static Roles,
}

const ARCHITECTURES: [Architecture; 6] = [
    decoder::LLAMA,
    decoder::MISTRAL,
    decoder::QWEN2,
    decoder::QWEN3,
    gpt2::ARCHITECTURE,
    bert::ARCHITECTURE,
];

/// The card's architecture, and whether its class has a head.
fn architecture(card: &ModelCard) -> Result<(&'static Architecture, bool)> {
    let class = card.class();
    let found = ARCHITECTURES.iter().find_map(|own| {
        let names = [own.model_type, own.classes[0], own.classes[1]];
        Some((own, names.iter().position(|name| name.eq_ignore_ascii_case(class))? < 2))
    });
    found.ok_or_else(|| {
        let known = words::join(ARCHITECTURES.iter().flat_map(|own| own.classes), ", ");
        Diagnostic::new(Code::Unsupported, format!("the architecture `{class}` cannot be traced"))
            .at(&card.locate("architectures"))
            .help(format!("these can: {known}; `class` under [model] picks one"))
    })
}

pub fn roles(card: &ModelCard) -> Option<&'static Roles> {
    architecture(card).ok().map(|(own, _)| own.roles)
}

pub fn trace(card: &ModelCard, Feed { batch, length, loss }: Feed) -> Result<Graph> {
    let ((own, has_head), shape) = (architecture(card)?, [batch, length]);
    let model = (own.build)(card, has_head)?;
    let names = own.inputs.iter().chain(loss.map(|_| &LABELS));
    let inputs: Vec<_> = names.map(|&name| (name, DType::I64, &shape[..])).collect();
    match loss {
        None => Graph::trace(&*model, &inputs),
        Some(loss) if has_head => Graph::trace(
            &loss::WithLoss { model: &*model, loss, is_causal: own.is_causal },
            &inputs,
        ),
        Some(_) => Err(Diagnostic::new(
            Code::BadModel,
            format!("{} has no logits to take a loss of", model.class()),
        )
        .help(format!("remove `loss`, or set class = \"{}\" under [model]", own.classes[0]))),
    }
}
