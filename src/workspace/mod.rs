//! A config loaded into answers, reusing whatever a change has not touched.

mod audit;
mod config;
mod data;
mod demo;
mod device;
pub mod doctor;
mod memo;
mod watch;

use std::sync::{Arc, Mutex};

pub use audit::{Audit, Audited};
pub use config::Origin;
pub use demo::Demo;
pub use device::Gpus;
pub use watch::Watcher;

use self::audit::SurveyJob;
use self::config::Config;
use self::memo::Memo;
use crate::config::Override;
use crate::data::{
    BuildKey, Dataset, Loader, Packs, ReadOptions, Shards, Tokenizer, TokenizerFiles,
};
use crate::device::DeviceChoice;
use crate::diagnostic::{Code, Diagnostic, Problems, Result, Severity};
use crate::formats::{Repo, Stamp, Touched};
use crate::graph::Graph;
use crate::layout::{DP, Sharding, Topology};
use crate::models::{self, Feed, ModelCard, ModelConfig};
use crate::plan::{Job, Plan};

pub struct Workspace {
    pub origin: Origin,
    overrides: Vec<Override>,
    /// From the command line, which wins over the config.
    device: Option<DeviceChoice>,
    gpus: Arc<Gpus>,
    files: Memo<(Shards, ReadOptions), Dataset>,
    packs: Memo<BuildKey, Packs>,
    tokenizer: Memo<TokenizerFiles, Tokenizer>,
    graph: Memo<(ModelCard, Feed), Graph>,
    surveys: Mutex<Vec<Arc<SurveyJob>>>,
}

/// Which halves of the config a question is about. Nothing is read or downloaded for the other.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Data,
    Plan,
    Both,
}

/// The answers for one state of the user's files.
#[derive(Debug)]
pub struct Snapshot {
    /// An error if a data file cannot be opened.
    pub loader: Result<Loader>,
    pub plan: Plan,
    pub device: DeviceChoice,
    gpus: Arc<Gpus>,
    pub problems: Problems,
    /// `problems` already says why there is no tokenizer.
    tokenizer_explained: bool,
}

pub struct Loaded {
    /// The problems alone, if the config itself cannot be read.
    pub outcome: std::result::Result<Snapshot, Problems>,
    /// The files to watch.
    pub stamps: Vec<Stamp>,
}

struct Model<'a> {
    repo: Repo<'a>,
    card: ModelCard,
}

impl Workspace {
    pub fn new(origin: Origin, overrides: Vec<Override>, device: Option<DeviceChoice>) -> Self {
        let (gpus, files, packs, tokenizer, graph, surveys) = Default::default();
        Self { origin, overrides, device, gpus, files, packs, tokenizer, graph, surveys }
    }

    pub fn load(&self, needs: Needs) -> Loaded {
        let (touched, mut problems) = (Touched::default(), Problems::default());
        let config = Config::load(&self.origin, &self.overrides, &touched, &mut problems);
        let outcome = match problems.keep(config) {
            Some(config) => Ok(self.answer(config, needs, &touched, problems)),
            None => Err(problems.sorted()),
        };
        Loaded { outcome, stamps: touched.into_stamps() }
    }

    /// The first rows of large data, to show while all of it is indexed.
    pub fn preview(&self) -> Option<Snapshot> {
        let mut ignored = Problems::default();
        let config =
            Config::load(&self.origin, &self.overrides, &Touched::default(), &mut ignored).ok()?;
        let topology = config.topology.resolve(None, &mut ignored);
        let (loader, plan) =
            (Ok(data::heads(&config.data, topology.clone())?), Plan::empty(topology));
        let (device, gpus) = (DeviceChoice::Cpu, self.gpus.clone());
        Some(Snapshot {
            loader,
            plan,
            device,
            gpus,
            problems: Problems::default(),
            tokenizer_explained: false,
        })
    }

    fn answer(
        &self,
        mut config: Config,
        needs: Needs,
        touched: &Touched,
        mut problems: Problems,
    ) -> Snapshot {
        config.data.tasks.retain(|_| needs != Needs::Plan);
        let model = config.model.as_ref().and_then(|model| {
            problems.keep(
                Model::find(&config, model, touched).map_err(|error| error.at(&model.path.at)),
            )
        });
        let topology = config
            .topology
            .resolve(model.as_ref().and_then(|model| model.card.layers()), &mut problems);
        let (loader, tokenizer_explained) =
            self.load_data(&config, model.as_ref(), topology.clone(), touched, &mut problems);
        let plan = match needs {
            Needs::Data => Plan::empty(topology),
            _ => self.plan(&config, model.as_ref(), topology, &mut problems),
        };
        let (device, gpus) = (self.device.unwrap_or(config.device), self.gpus.clone());
        Snapshot { loader, plan, device, gpus, problems: problems.sorted(), tokenizer_explained }
    }

    fn plan(
        &self,
        config: &Config,
        model: Option<&Model>,
        topology: Topology,
        problems: &mut Problems,
    ) -> Plan {
        // The traced tensors are global: each dp rank holds `batch_size` of their rows.
        let (batch, length) = (
            config.data.loader.batch_size * topology.mesh.size_of(DP),
            config.data.loader.max_length,
        );
        let graph = model.and_then(|Model { card, .. }| {
            let feed = Feed { batch, length, loss: config.plan.loss() };
            let graph = self.graph.get(0, (card.clone(), feed), || models::trace(card, feed));
            problems.keep(graph.map_err(|error| match error.code {
                // The model still serves the data checks, and nothing depends on its exprs.
                Code::Unsupported if config.plan.is_empty() => error.severity(Severity::Warning),
                _ => error,
            }))
        });
        if config.model.is_some() && graph.is_none() {
            return Plan::empty(topology);
        }
        let input_layout = |name: &str, shape: &[usize]| {
            let field = config.data.fields.get(config.data.inputs.field_for(name));
            let sharding = field
                .plan(&topology)
                .and_then(|plan| plan.uniform(shape).map_err(|error| field.blame(error)));
            (
                sharding.map(|own| Sharding { shape: shape.to_vec(), ..own }),
                field.stage_at().cloned(),
            )
        };
        let job = Job {
            graph: graph.unwrap_or_default(),
            roles: model.and_then(|model| models::roles(&model.card)),
            topology: topology.clone(),
            inputs: &input_layout,
            micro_batches: config.data.loader.accumulation,
        };
        Plan::new(&config.plan, job, problems)
    }
}

impl Snapshot {
    /// Looks for the GPU, the first time that one is wanted. Loading never does.
    pub fn choose_device(&self) -> device::Chosen {
        self.gpus.choose(self.device)
    }
}

impl<'a> Model<'a> {
    fn find(config: &Config, model: &ModelConfig, touched: &'a Touched) -> Result<Self> {
        let (repo, name) = (Repo::find(&config.folder, &model.path, touched)?, "config.json");
        let stamp = repo.main_file(name)?.ok_or_else(|| repo.lacks(name, Code::BadModel))?;
        if stamp.path.extension().is_none_or(|ending| ending != "json") {
            return Err(Diagnostic::new(
                Code::Unsupported,
                format!("{} is no model config", stamp.path.display()),
            )
            .help("name a folder with a config.json, or a hub repository"));
        }
        Ok(Self { card: ModelCard::load(&stamp.path, model)?, repo })
    }
}
