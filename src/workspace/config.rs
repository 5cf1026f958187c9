//! The whole config, put together from the sections that each module reads.

use std::path::{Path, PathBuf};

use crate::config::{self, Kind, Override, Setting, Value};
use crate::data::{DataConfig, Dataset};
use crate::device::DeviceChoice;
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result};
use crate::formats::{self, Touched};
use crate::import::{self, Imported, Report};
use crate::layout::TopologyConfig;
use crate::models::{Checkpoint, Model, ModelConfig, RANDOM, RunConfig};
use crate::plan::PlanSpec;
use crate::record::{Capture, RecordConfig};

const VERSION: i64 = 1;
const MAX_MIB: u64 = 1;
const KEYS: &[&str] = &[
    "version",
    "framework",
    "device",
    "mesh",
    "pipeline",
    "model",
    "architecture",
    "lora",
    "tokenizer",
    "loader",
    "task",
    "fields",
    "inputs",
    "plan",
    "ops",
    "parallel",
    "memory",
    "run",
    "job",
];

/// What the user pointed the program at.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// Ours, or another framework's job file.
    Config(PathBuf),
    Data(PathBuf),
    Model(PathBuf),
    Checkpoint(PathBuf),
    Capture(PathBuf),
}

impl Default for Origin {
    fn default() -> Self {
        Self::Config(PathBuf::new())
    }
}

impl Origin {
    pub fn guess(path: PathBuf) -> Self {
        if import::is_job_file(&path) {
            return Self::Config(path);
        } else if Capture::is_one(&path) {
            return Self::Capture(path);
        } else if Checkpoint::is_one(&path) {
            return Self::Checkpoint(path);
        }
        let is_toml = formats::has_ending(&path, "toml");
        let is_model = Model::is_named_like_one(&path) || path.join("config.json").exists();
        let is_data = Dataset::is_named_like_one(&path)
            || path.exists()
            || path.with_added_extension("idx").exists();
        // A hub name has an owner that is no folder here, or else no ending.
        let is_local = path.extension().is_some()
            && path.parent().is_some_and(|folder| Path::new(".").join(folder).is_dir());
        match (is_toml, is_model, is_data) {
            (false, true, _) => Self::Model(path),
            (false, false, true) => Self::Data(path),
            (false, false, false) if !is_local => Self::Model(path),
            _ => Self::Config(path),
        }
    }

    pub fn path(&self) -> &Path {
        let (Self::Config(path)
        | Self::Data(path)
        | Self::Model(path)
        | Self::Checkpoint(path)
        | Self::Capture(path)) = self;
        path
    }

    /// The config's text, or for a bare file the config that would name it.
    fn document(&self, touched: &Touched) -> Result<Value> {
        let (path, at) = (self.path(), Location::file(self.path()));
        let written = Kind::Text(path.to_string_lossy().into_owned());
        let mut root = Value::empty(at.clone());
        match self {
            Self::Config(_) => {
                touched.add(path);
                return config::parse(path, &formats::read_text(path, MAX_MIB)?);
            }
            Self::Data(_) => {
                Override::new(&["task"], Kind::List(vec![root.clone()]), &at).apply(&mut root)?;
                Override::new(&["task", "0", "path"], written, &at).apply(&mut root)?;
            }
            Self::Checkpoint(_) => {
                Override::new(&["job", "checkpoint"], written, &at).apply(&mut root)?
            }
            Self::Capture(_) => {
                Override::new(&["job", "capture"], written, &at).apply(&mut root)?
            }
            Self::Model(_) => Override::new(&["model", "path"], written, &at).apply(&mut root)?,
        }
        Ok(root)
    }
}

pub struct Config {
    /// What its paths are relative to.
    pub folder: PathBuf,
    pub device: DeviceChoice,
    pub topology: TopologyConfig,
    pub model: Option<ModelConfig>,
    pub data: DataConfig,
    pub plan: PlanSpec,
    pub run: RunConfig,
    pub records: RecordConfig,
    pub settings: Vec<Setting>,
    pub architecture: Option<Value>,
    /// How another framework's file was read.
    pub job: Option<Report>,
    /// Why that job's data cannot be built.
    pub data_gaps: Vec<Diagnostic>,
}

/// A job file as a config whose paths are relative to `base`, with the overrides on top.
/// One whose key is none of a config's is the job's own, and changes the job before it is read.
pub fn import_job(
    path: &Path,
    base: &Path,
    overrides: &[&Override],
    touched: &Touched,
) -> Result<Imported> {
    let (ours, theirs): (Vec<&Override>, Vec<_>) =
        overrides.iter().partition(|change| KEYS.contains(&change.section()));
    let mut imported = import::import(path, base, &theirs, touched)?;
    ours.iter().try_for_each(|change| change.apply(&mut imported.document))?;
    imported.data_gaps.retain(|(key, _)| ours.iter().all(|change| change.key() != *key));
    Ok(imported)
}

/// Gives `[architecture]`, unless `model.path` names another model. The path then stands for it.
fn name_architecture(document: &mut Value) -> Result<Option<Value>> {
    let entry = |table: &Value, key: &str| {
        table.entries().ok()?.iter().find(|entry| entry.key == key).map(|entry| entry.value.clone())
    };
    let has_path = entry(document, "model").is_some_and(|model| entry(&model, "path").is_some());
    let Some(table) = entry(document, "architecture").filter(|_| !has_path) else {
        return Ok(None);
    };
    Override::new(&["model", "path"], Kind::Text("[architecture]".into()), &table.at)
        .apply(document)?;
    if entry(document, "run").is_none_or(|run| entry(&run, "weights").is_none()) {
        Override::new(&["run", "weights"], Kind::Text(RANDOM.into()), &table.at).apply(document)?;
    }
    Ok(Some(table))
}

impl Config {
    /// A value that cannot be read fails the whole config: answers from a default would mislead.
    pub fn load<'a>(
        origin: &Origin,
        overrides: impl IntoIterator<Item = &'a Override>,
        touched: &Touched,
        problems: &mut Problems,
    ) -> Result<Self> {
        let folder = match origin {
            Origin::Config(path) => path.parent().unwrap_or(path).to_owned(),
            _ => PathBuf::new(),
        };
        let overrides = Vec::from_iter(overrides);
        let (mut document, job, data_gaps) = match origin {
            Origin::Config(path) if import::is_job_file(path) => {
                let imported = import_job(path, &folder, &overrides, touched)?;
                problems.extend(imported.problems);
                let gaps = imported.data_gaps.into_iter().map(|(_, fault)| fault).collect();
                (imported.document, Some(imported.report), gaps)
            }
            _ => {
                if let Some(gpus) = overrides.iter().find(|change| change.key() == import::GPUS) {
                    let message = "a number of GPUs is only for another framework's job file";
                    let fault = Diagnostic::new(Code::BadArgument, message).at(&gpus.value().at);
                    return Err(fault.help("set mesh.names and mesh.shape"));
                }
                let mut document = origin.document(touched)?;
                overrides.iter().try_for_each(|change| change.apply(&mut document))?;
                (document, None, Vec::new())
            }
        };
        let architecture = name_architecture(&mut document)?;
        let root = document.section(KEYS, problems)?;
        if let Some(version) =
            root.get::<Located<i64>>("version")?.filter(|version| version.value != VERSION)
        {
            let message =
                format!("this program reads configs of version {VERSION}, not {}", version.value);
            return Err(Diagnostic::new(Code::Unsupported, message)
                .at(&version.at)
                .help("upgrade shardscope"));
        }
        let topology = TopologyConfig::read(&root, problems)?;
        let plan = PlanSpec::read(&root, problems)?;
        Ok(Self {
            device: root.get("device")?.unwrap_or_default(),
            topology: topology.with_fsdp_over(plan.parallel.named_fsdp_axes()),
            model: ModelConfig::read(&root, problems)?,
            architecture,
            job,
            data_gaps,
            data: DataConfig::read(&root, &folder, problems)?,
            plan,
            run: RunConfig::read(&root, problems)?,
            records: RecordConfig::read(&root, problems)?,
            folder,
            settings: document.settings(),
        })
    }
}
