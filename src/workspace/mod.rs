//! A config loaded into answers, reusing whatever a change has not touched.

mod advice;
mod architecture;
mod audit;
mod choices;
mod config;
mod data;
mod demo;
mod device;
pub mod doctor;
mod feed;
mod init;
mod memo;
mod passes;
mod planner;
mod records;
mod score;
mod untrained;
mod watch;
mod weights;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use audit::{Audit, Audited};
pub use config::Origin;
pub use demo::Demo;
pub use device::Gpus;
pub use init::{Draft, job_as_config};
pub use passes::{Prepared, Request};
pub use score::{RowLoss, Scores};
pub use watch::{Notice, Watcher};

use self::architecture::Architectures;
use self::audit::SurveyJob;
use self::config::Config;
use self::memo::Memo;
use self::planner::Planner;
use self::weights::WeightsKey;
use crate::config::{Override, Setting, resolve_path};
use crate::cost::Costs;
use crate::data::{
    BuildKey, Dataset, Loader, ReadOptions, SampleRules, Samples, Shards, Task, Tokenizer,
    TokenizerFiles,
};
use crate::device::{DType, DeviceChoice};
use crate::diagnostic::{Code, Located, Location, Problems, Result, Severity, Subject};
use crate::formats::{Repo, Stamp, Touched};
use crate::graph::{Adapters, Graph};
use crate::import::Report;
use crate::models::{Feed, Model, ModelConfig, Weights};
use crate::plan::Plan;
use crate::record::Recorded;

pub struct Workspace {
    pub origin: Origin,
    overrides: Vec<Override>,
    /// From the command line, which wins over the config.
    device: Option<DeviceChoice>,
    gpus: Arc<Gpus>,
    architectures: Architectures,
    files: Memo<(Shards, ReadOptions), Dataset>,
    samples: Memo<(BuildKey, SampleRules), Samples>,
    tokenizer: Memo<TokenizerFiles, Tokenizer>,
    model: Memo<ModelKey, Model>,
    graph: Memo<(ModelKey, Feed), Arc<Graph>>,
    weights: Arc<Memo<WeightsKey, Weights>>,
    surveys: Mutex<Vec<Arc<SurveyJob>>>,
    scores: Memo<(BuildKey, Option<RunKey>), Scores>,
}

/// Which halves of the config a question is about. Nothing is read or downloaded for the other.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Data,
    Plan,
    Both,
    /// Both, and what the job itself has written.
    All,
}

/// The answers for one state of the user's files.
#[derive(Debug)]
pub struct Snapshot {
    /// An error if a data file cannot be opened.
    pub loader: Result<Loader>,
    pub plan: Arc<Plan>,
    pub costs: Arc<Costs>,
    /// The tensors of the newest captured step, and of the checkpoint.
    pub recorded: Vec<Recorded>,
    /// For each task.
    pub scores: Vec<Arc<Scores>>,
    /// Where the job logs its loss. A load does not read it, since it keeps growing.
    pub log: Option<Located<PathBuf>>,
    /// The arguments that give a command this config.
    pub arguments: Vec<String>,
    pub settings: Vec<Setting>,
    /// How another framework's file was read.
    pub job: Option<Report>,
    planner: Planner,
    weights: Arc<Memo<WeightsKey, Weights>>,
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

/// A model's main file, and the config's class and dtype for it.
type ModelKey = (Stamp, Option<String>, Option<DType>, Option<Adapters>);

/// While this is equal, the model gives each row the same loss.
#[derive(Clone, Debug, PartialEq)]
struct RunKey {
    model: ModelKey,
    weights: Vec<Stamp>,
    /// Those under `[run]` and `[inputs]`.
    settings: Vec<(String, Option<String>)>,
}

struct Found<'a> {
    repo: Repo<'a>,
    key: ModelKey,
    model: Arc<Model>,
}

impl Workspace {
    pub fn new(origin: Origin, overrides: Vec<Override>, device: Option<DeviceChoice>) -> Self {
        Self {
            origin,
            overrides,
            device,
            gpus: Arc::default(),
            architectures: Architectures::default(),
            files: Memo::default(),
            samples: Memo::default(),
            tokenizer: Memo::default(),
            model: Memo::default(),
            graph: Memo::default(),
            weights: Arc::default(),
            surveys: Mutex::default(),
            scores: Memo::default(),
        }
    }

    pub fn load(&self, needs: Needs) -> Loaded {
        self.load_variant(&self.origin, &[], needs)
    }

    /// Loads another config, or this one with more overrides, out of the same caches.
    pub fn load_variant(&self, origin: &Origin, more: &[Override], needs: Needs) -> Loaded {
        let (touched, mut problems) = (Touched::default(), Problems::default());
        let config =
            Config::load(origin, self.overrides.iter().chain(more), &touched, &mut problems);
        let outcome = match problems.keep(config) {
            Some(config) => {
                let mut snapshot = self.answer(origin, config, needs, &touched, problems);
                let with = |changes: &[Override]| {
                    let all = self.overrides.iter().chain(more).chain(changes);
                    Config::load(origin, all, &Touched::default(), &mut Problems::default()).ok()
                };
                let verdict = snapshot
                    .costs
                    .memory
                    .verdict()
                    .map(|verdict| verdict.help(advice::to_fit(&snapshot, &with)));
                snapshot.problems.extend(verdict);
                let set = self
                    .overrides
                    .iter()
                    .chain(more)
                    .flat_map(|it| ["--set".to_owned(), it.to_string()]);
                snapshot.arguments =
                    [origin.path().to_string_lossy().into_owned()].into_iter().chain(set).collect();
                Ok(snapshot)
            }
            None => Err(problems.sorted()),
        };
        Loaded { outcome, stamps: touched.into_stamps() }
    }

    /// Makes the next load read everything again, whatever the files' stamps say.
    pub fn forget(&self) {
        self.files.clear();
        self.samples.clear();
        self.tokenizer.clear();
        self.model.clear();
        self.graph.clear();
        self.weights.clear();
        self.scores.clear();
        self.cancel_surveys();
    }

    /// The first rows of large data, to show while all of it is indexed.
    pub fn preview(&self) -> Option<Snapshot> {
        let mut ignored = Problems::default();
        let config =
            Config::load(&self.origin, &self.overrides, &Touched::default(), &mut ignored).ok()?;
        let topology = config.topology.resolve(None, &mut ignored);
        let loader = Ok(data::heads(&config.data, topology.clone())?);
        let plan = Plan::empty(topology.clone());
        Some(Snapshot {
            loader,
            costs: Costs::of(&plan, 1).into(),
            planner: Planner::new(config, None, &topology),
            plan: plan.into(),
            recorded: Vec::new(),
            scores: Vec::new(),
            log: None,
            arguments: Vec::new(),
            settings: Vec::new(),
            job: None,
            weights: self.weights.clone(),
            device: DeviceChoice::Cpu,
            gpus: self.gpus.clone(),
            problems: Problems::default(),
            tokenizer_explained: false,
        })
    }

    fn answer(
        &self,
        origin: &Origin,
        mut config: Config,
        needs: Needs,
        touched: &Touched,
        mut problems: Problems,
    ) -> Snapshot {
        config.data.tasks.retain(|_| needs != Needs::Plan);
        config.data_gaps.retain(|_| needs != Needs::Plan);
        problems.extend(config.data_gaps.clone());
        let (job, architecture) = (config.job.take(), config.architecture.clone());
        problems.extend(job.iter().filter(|_| needs == Needs::All).map(Report::note));
        let records = if needs == Needs::All { config.records.clone() } else { Default::default() };
        let step = records::newest_step(&records, &config.folder, touched, &mut problems);
        if let (Origin::Capture(_), Some(step)) = (origin, &step) {
            config.topology = config.topology.with_mesh(step.mesh.clone());
        }
        let found = config.model.as_ref().and_then(|model| {
            problems.keep(
                self.find_model(&config, model, touched).map_err(|error| error.at(&model.path.at)),
            )
        });
        let run_key = found.as_ref().filter(|_| needs == Needs::All).map(|found| {
            let weights = Touched::default();
            for touched in [touched, &weights] {
                weights::touch_weights(&config, &found.key.0.path, touched);
            }
            let of_run = config
                .settings
                .iter()
                .filter(|it| it.key.starts_with("run.") || it.key.starts_with("inputs."));
            let settings =
                of_run.map(|setting| (setting.key.clone(), setting.value.clone())).collect();
            RunKey { model: found.key.clone(), weights: weights.into_stamps(), settings }
        });
        let log = records
            .log
            .as_ref()
            .map(|path| Located::new(resolve_path(&config.folder, path), &path.at));
        let topology = config
            .topology
            .resolve(found.as_ref().and_then(|found| found.model.layers()), &mut problems);
        let (loader, tokenizer_explained) =
            self.load_data(&config, found.as_ref(), topology.clone(), touched, &mut problems);
        let (device, gpus) = (self.device.unwrap_or(config.device), self.gpus.clone());
        let (names_model, settings) =
            (config.model.is_some(), std::mem::take(&mut config.settings));
        let planner =
            Planner::new(config, found.as_ref().map(|found| found.model.clone()), &topology);
        let graph = match found {
            _ if needs == Needs::Data => None,
            Some(found) => problems.keep(self.trace(&found, &planner)),
            None => (!names_model).then(Arc::default),
        };
        let plan = match graph {
            Some(graph) => planner.plan(graph, &topology, &mut problems),
            None => Plan::empty(topology),
        };
        problems.extend(planner.misfits(&plan.graph, &settings));
        if let Some(table) = &architecture {
            problems =
                problems.into_iter().map(|it| self.architectures.relocate(it, table)).collect();
        }
        let costs = Arc::new(Costs::of(&plan, planner.micro_batches));
        problems.extend(costs.pipeline.verdict());
        if let Some(job) = &job {
            let left = problems.into_iter().filter(|it| !job.handled.contains(&it.code));
            problems = left.map(|it| job.in_its_terms(it)).collect();
        }
        let (plan, weights, recorded) = (plan.into(), self.weights.clone(), Vec::new());
        let of_task = |task: &Task| {
            self.scores.get(task.index, (task.key(), run_key.clone()), || Ok(Scores::default()))
        };
        let scores = loader.iter().flat_map(|loader| &loader.tasks).flat_map(of_task).collect();
        let mut snapshot = Snapshot {
            loader,
            scores,
            log,
            arguments: Vec::new(),
            plan,
            costs,
            recorded,
            settings,
            job,
            planner,
            weights,
            device,
            gpus,
            problems,
            tokenizer_explained,
        };
        snapshot.add_records(&records, step, touched);
        snapshot
    }

    fn find_model<'a>(
        &self,
        config: &Config,
        settings: &ModelConfig,
        touched: &'a Touched,
    ) -> Result<Found<'a>> {
        let written =
            config.architecture.as_ref().map(|it| self.architectures.file_of(it)).transpose()?;
        let path =
            written.as_ref().map_or(settings.path.as_str().into(), |it| it.to_string_lossy());
        let (repo, name) = (Repo::find(&config.folder, &path, touched)?, "config.json");
        let stamp = repo.main_file(name)?.ok_or_else(|| repo.lacks(name, Code::BadModel))?;
        let key = (
            stamp.clone(),
            settings.class.clone(),
            settings.dtype,
            settings.adapters.as_deref().cloned(),
        );
        let model = self.model.get(0, key.clone(), || Model::load(&stamp.path, settings))?;
        Ok(Found { repo, key, model })
    }

    fn trace(&self, found: &Found, planner: &Planner) -> Result<Arc<Graph>> {
        match self.graph.get(0, (found.key.clone(), planner.feed), || {
            found.model.trace(planner.feed, &Default::default())
        }) {
            Ok(graph) => Ok(Arc::clone(&graph)),
            // The model still serves the data checks, and nothing depends on its exprs.
            Err(error) if error.code == Code::Unsupported && !planner.has_plan() => {
                Err(error.severity(Severity::Warning).about(Subject::Model))
            }
            Err(error) => Err(error),
        }
    }
}

impl Snapshot {
    /// Looks for the GPU, the first time that one is wanted. Loading never does.
    pub fn choose_device(&self) -> device::Chosen {
        self.gpus.choose(self.device)
    }

    /// The line that sets `key`, or else the nearest table around it.
    pub fn line_of(&self, key: &str) -> Option<&Location> {
        let is_around = |setting: &&Setting| {
            key.strip_prefix(&setting.key)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let written =
            self.settings.iter().filter(is_around).filter_map(|setting| setting.at.as_ref());
        written.rev().find(|at| at.line.is_some())
    }

    /// Under context parallel, those of the rank whose batch it is.
    pub fn kept_positions(
        &self,
        batch: &crate::data::Batch,
    ) -> Option<Vec<std::ops::Range<usize>>> {
        self.planner.kept_positions(batch, &self.plan.topology)
    }

    /// The sequences in one optimizer step.
    pub fn global_batch(&self) -> usize {
        self.planner.feed.batch.saturating_mul(self.planner.micro_batches)
    }

    /// Whether one is named, and could not be loaded.
    pub fn lacks_tokenizer(&self) -> bool {
        self.tokenizer_explained && self.problems.first_error().is_some()
    }

    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.tasks().first()?.recipe.tokenizer.as_deref()
    }
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
