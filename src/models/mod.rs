//! Models: architectures that are written once against the tracer, files of graphs, and weights.

mod architecture;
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
mod plans;
mod run;
mod weights;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use architecture::{Class, Head};
use card::ModelCard;
pub use checkpoint::{Checkpoint, Chunk, INDEX, SINGLE, StoredTensor, elements, files_in_index};
use exported::Exported;
pub use loss::{LABELS, LOSS, Loss};
pub use matching::stored_names;
pub use plans::{Plans, Styles};
pub use run::{RANDOM, RunConfig};
pub use weights::{Weights, uniform};

use crate::config::Section;
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result};
use crate::formats;
use crate::graph::{self, Adapters, Graph};

const MAX_GRAPH_MIB: u64 = 64;
const MAX_LORA_RANK: usize = 1 << 16;
pub const POSITION_IDS: &str = "position_ids";

/// `[model]` and `[lora]`.
#[derive(Clone, Debug)]
pub struct ModelConfig {
    /// As written.
    pub path: Located<String>,
    pub class: Option<String>,
    pub dtype: Option<DType>,
    pub adapters: Option<Located<Adapters>>,
}

impl ModelConfig {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Option<Self>> {
        let section = root.section("model", &["path", "class", "dtype"], problems)?;
        let (class, dtype) = (section.get("class")?, section.get("dtype")?);
        let adapters = read_adapters(root, problems)?;
        Ok(section.get("path")?.map(|path| Self { path, class, dtype, adapters }))
    }
}

fn read_adapters(root: &Section, problems: &mut Problems) -> Result<Option<Located<Adapters>>> {
    let section = root.section("lora", &["rank", "targets", "also_trained"], problems)?;
    let Some(table) = root.value("lora") else { return Ok(None) };
    let adapters = Adapters {
        rank: section.at_most("rank", MAX_LORA_RANK)?.unwrap_or(8),
        targets: section
            .get("targets")?
            .unwrap_or_else(|| vec!["q_proj".to_owned(), "v_proj".to_owned()]),
        also_trained: section.get("also_trained")?.unwrap_or_default(),
    };
    Ok(Some(Located::new(adapters, &section.value("targets").unwrap_or(table).at)))
}

/// What a trace depends on, besides the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Feed {
    pub batch: usize,
    pub length: usize,
    pub loss: Option<Loss>,
    /// `None` if they run from 0 through each row.
    pub positions: Option<Positions>,
}

/// What counts of a batch's own `position_ids`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Positions {
    /// The largest, plus 1.
    pub span: usize,
    /// The batch has no `attention_mask`, so they keep its documents apart.
    pub part_documents: bool,
}

#[derive(Debug)]
pub enum Model {
    /// One of our architectures, which can be traced for any shape.
    Card(Box<ModelCard>),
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
            ModelCard::load(path, config).map(|card| Self::Card(card.into()))
        } else if let Some(adapters) = &config.adapters {
            Err(only_built_in("adapters can be added").at(&adapters.at))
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
            Self::Card(card) => card.layers(),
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

    /// How many scores a classifier gives.
    pub fn classes(&self) -> Option<usize> {
        self.card()?.classes()
    }

    /// What changes a run's result and is not modelled, although the plan's figures hold.
    pub fn unmodelled(&self) -> Vec<Diagnostic> {
        let found = |card| Some(self.class()?.decoder(card)?.ok()?.unmodelled(card));
        self.card().and_then(found).unwrap_or_default()
    }

    /// A graph's class, too, can say which plans fit it.
    pub fn plans(&self) -> Option<Plans> {
        let class = self.class()?;
        self.card()
            .map_or_else(
                || class.plans(&ModelCard::of_class(&class.name())),
                |card| class.plans(card),
            )
            .ok()
    }

    fn class(&self) -> Option<Class> {
        match self {
            Self::Card(card) => card.class().ok(),
            Self::Graph(graph) | Self::Exported(_, graph) => Class::named(graph.class_name(), None),
        }
    }

    /// Such a model can take a batch's `position_ids`, though its usual graph does not.
    pub fn is_built_in(&self) -> bool {
        self.card().is_some()
    }

    /// Whether it takes inputs of one shape only.
    pub fn has_fixed_sizes(&self) -> bool {
        match self {
            Self::Card(_) => false,
            Self::Graph(_) => true,
            Self::Exported(exported, _) => !exported.is_symbolic(),
        }
    }

    /// The tensors that the model's own file holds.
    pub fn stored(&self) -> Option<&Checkpoint> {
        if let Self::Exported(exported, _) = self { Some(&exported.stored) } else { None }
    }

    /// `None` for a model that is not known to give logits.
    pub fn is_causal(&self) -> Option<bool> {
        self.class().filter(|class| class.head == Head::Language).map(Class::is_causal)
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
            Some(card) => {
                Ok(run.reduce(card, tp)?.map(|(card, label)| (Self::Card(card.into()), label)))
            }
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

fn trace(card: &ModelCard, Feed { batch, length, loss, positions }: Feed) -> Result<Graph> {
    let (class, shape) = (card.class()?, [batch, length]);
    let model = class.build(card, positions.map(|it| it.span))?;
    let is_packed = class.is_causal() && positions.is_some_and(|it| it.part_documents);
    let usual =
        class.inputs().iter().copied().filter(|&name| !is_packed || name != "attention_mask");
    let names = usual.chain(positions.map(|_| POSITION_IDS)).chain(loss.map(|_| LABELS));
    let inputs: Vec<_> = names.map(|name| (name, DType::I64, &shape[..])).collect();
    match loss {
        None => Graph::trace_adapted(&*model, &inputs, card.adapters.clone()),
        Some(loss) if class.head == Head::Language => {
            let model = loss::WithLoss { model: &*model, loss, is_causal: class.is_causal() };
            Graph::trace_adapted(&model, &inputs, card.adapters.clone())
        }
        Some(_) => {
            let message =
                format!("{} has no logits over the vocabulary to take a loss of", class.name());
            let with_head = class.with_language_head().name();
            Err(Diagnostic::new(Code::BadModel, message)
                .help(format!("remove `loss`, or set class = \"{with_head}\" under [model]")))
        }
    }
}
