//! Models: architectures that are written once against the tracer, files of graphs, and weights.

mod bert;
mod card;
mod checkpoint;
mod common;
mod decoder;
mod exported;
mod gpt2;
mod layers;
mod loss;
mod matching;
mod run;
mod weights;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use card::ModelCard;
pub use checkpoint::{Checkpoint, Chunk, INDEX, SINGLE, StoredTensor, elements, files_in_index};
use common::{Common, Keys};
use exported::Exported;
pub use loss::{LABELS, LOSS, Loss};
pub use matching::stored_names;
pub use run::{RANDOM, RunConfig};
pub use weights::{Weights, uniform};

use crate::config::Section;
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result, words};
use crate::formats;
use crate::graph::{self, Graph, Module};

const MAX_GRAPH_MIB: u64 = 64;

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
pub struct StandardPlan {
    pub embedding: &'static str,
    pub head: &'static str,
    /// Each with the number of projections that are fused in it.
    pub columns: &'static [(&'static str, usize)],
    pub rows: &'static [&'static str],
    /// Norms over each head, which see only the rank's own heads.
    pub head_norms: &'static [&'static str],
    /// Norms on the residual stream, and the blocks behind them. Empty if it cannot be sharded.
    pub norms: &'static [&'static str],
    pub blocks: &'static [&'static str],
}

#[derive(Debug)]
pub enum Model {
    /// One of our architectures, which can be traced for any shape.
    Card(ModelCard),
    Graph(Arc<Graph>),
    /// With its graph for the sizes of its example.
    Exported(Box<Exported>, Arc<Graph>),
}

impl Model {
    /// Whether a file's name says that it holds a model.
    pub fn is_named_like_one(path: &Path) -> bool {
        path.ends_with("config.json")
            || [graph::file::ENDING, exported::ENDING]
                .iter()
                .any(|ending| formats::has_ending(path, ending))
    }

    pub fn load(path: &Path, config: &ModelConfig) -> Result<Self> {
        if formats::has_ending(path, "json") {
            ModelCard::load(path, config).map(Self::Card)
        } else if formats::has_ending(path, graph::file::ENDING) {
            Ok(Self::Graph(
                Graph::from_file(path, &formats::read_text(path, MAX_GRAPH_MIB)?)?.into(),
            ))
        } else if formats::has_ending(path, exported::ENDING) {
            let exported = Exported::load(path)?;
            let graph = exported.trace(None, &HashMap::new())?;
            Ok(Self::Exported(exported.into(), graph.into()))
        } else {
            Err(Diagnostic::new(Code::Unsupported, format!("{} is no model", path.display())).help(
                "name a folder with a config.json, a hub repository, or a .pt2 or .graph file",
            ))
        }
    }

    fn card(&self) -> Option<&ModelCard> {
        if let Self::Card(card) = self { Some(card) } else { None }
    }

    pub fn layers(&self) -> Option<usize> {
        match self {
            Self::Card(card) => match named(card.class()) {
                Some((architecture, _)) => {
                    card.size(architecture.keys.layers.0, architecture.keys.layers.1).ok()
                }
                None => card.layers(),
            },
            Self::Graph(graph) | Self::Exported(_, graph) => graph.layers(),
        }
    }

    pub fn quantization(&self) -> Option<Diagnostic> {
        self.card()?.quantization()
    }

    pub fn vocab_size(&self) -> Option<usize> {
        self.card()?.vocab_size()
    }

    pub fn positions(&self) -> Option<usize> {
        self.card()?.positions()
    }

    pub fn pad_token_id(&self) -> Option<u32> {
        self.card()?.pad_token_id()
    }

    pub fn standard_plan(&self) -> Option<&'static StandardPlan> {
        self.architecture().map(|(architecture, _)| architecture.standard_plan)
    }

    /// A graph's class, too, can say which standard plan fits it.
    fn architecture(&self) -> Option<(&'static Architecture, bool)> {
        match self {
            Self::Card(card) => named(card.class()),
            Self::Graph(graph) | Self::Exported(_, graph) => named(graph.class_name()),
        }
    }

    /// The tensors that the model's own file holds.
    pub fn stored(&self) -> Option<&Checkpoint> {
        if let Self::Exported(exported, _) = self { Some(&exported.stored) } else { None }
    }

    /// `None` for a model that is not known to give logits.
    pub fn is_causal(&self) -> Option<bool> {
        self.architecture()
            .and_then(|(architecture, has_head)| has_head.then_some(architecture.is_causal))
    }

    /// An export's symbolic sizes come from the shapes of the inputs that are `given`, if any.
    pub fn trace(&self, feed: Feed, given: &HashMap<String, Vec<usize>>) -> Result<Arc<Graph>> {
        match self {
            Self::Card(card) => trace(card, feed).map(Arc::new),
            _ if feed.loss.is_some() => Err(only_built_in("a loss can be added")),
            Self::Exported(exported, _) if exported.is_symbolic() => {
                exported.trace(Some(feed), given).map(Arc::new)
            }
            Self::Graph(graph) | Self::Exported(_, graph) => Ok(graph.clone()),
        }
    }

    /// The model that `[run]` asks for in place of this one, with a label for it.
    pub fn reduced(&self, run: &RunConfig, tp: usize) -> Result<Option<(Self, String)>> {
        match self.card() {
            Some(card) => Ok(run.reduce(card, tp)?.map(|(card, label)| (Self::Card(card), label))),
            None if run.shrink || run.layers.is_some() => {
                Err(only_built_in("`shrink` and `layers` apply"))
            }
            None => Ok(None),
        }
    }
}

fn only_built_in(what: &str) -> Diagnostic {
    Diagnostic::new(Code::Unsupported, format!("{what} only to a built-in architecture"))
        .help("remove that setting")
}

/// Makes the class with a head, or else the one without.
type Build = fn(&ModelCard, Common, bool) -> Result<Box<dyn Module>>;

struct Architecture {
    model_type: &'static str,
    /// The class with a language-model head, and the one without.
    classes: [&'static str; 2],
    inputs: &'static [&'static str],
    keys: Keys,
    build: Build,
    /// Whether each position predicts the next label, rather than its own.
    is_causal: bool,
    standard_plan: &'static StandardPlan,
}

static ARCHITECTURES: [Architecture; 6] = [
    decoder::LLAMA,
    decoder::MISTRAL,
    decoder::QWEN2,
    decoder::QWEN3,
    gpt2::ARCHITECTURE,
    bert::ARCHITECTURE,
];

/// A class's architecture, and whether it has a head.
fn named(class: &str) -> Option<(&'static Architecture, bool)> {
    ARCHITECTURES.iter().find_map(|architecture| {
        let names = [architecture.model_type, architecture.classes[0], architecture.classes[1]];
        Some((architecture, names.iter().position(|name| name.eq_ignore_ascii_case(class))? < 2))
    })
}

fn architecture(card: &ModelCard) -> Result<(&'static Architecture, bool)> {
    let class = card.class();
    named(class).ok_or_else(|| {
        let known =
            words::join(ARCHITECTURES.iter().flat_map(|architecture| architecture.classes), ", ");
        Diagnostic::new(Code::Unsupported, format!("the architecture `{class}` cannot be traced"))
            .at(&card.locate("architectures"))
            .help(format!("these can: {known}; any other loads as a .pt2 file"))
    })
}

fn trace(card: &ModelCard, Feed { batch, length, loss }: Feed) -> Result<Graph> {
    let ((architecture, has_head), shape) = (architecture(card)?, [batch, length]);
    let model = (architecture.build)(card, architecture.keys.read(card)?, has_head)?;
    let names = architecture.inputs.iter().chain(loss.map(|_| &LABELS));
    let inputs: Vec<_> = names.map(|&name| (name, DType::I64, &shape[..])).collect();
    match loss {
        None => Graph::trace(&*model, &inputs),
        Some(loss) if has_head => Graph::trace(
            &loss::WithLoss { model: &*model, loss, is_causal: architecture.is_causal },
            &inputs,
        ),
        Some(_) => Err(Diagnostic::new(
            Code::BadModel,
            format!("{} has no logits to take a loss of", model.class()),
        )
        .help(format!(
            "remove `loss`, or set class = \"{}\" under [model]",
            architecture.classes[0]
        ))),
    }
}
