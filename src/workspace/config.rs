//! The whole config, put together from the sections that each module reads.

use std::path::{Path, PathBuf};

use crate::config::{self, Kind, Override, Setting, Value};
use crate::data::{DataConfig, Dataset};
use crate::device::DeviceChoice;
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result};
use crate::formats::{self, Touched};
use crate::layout::TopologyConfig;
use crate::models::{Checkpoint, Model, ModelConfig, RunConfig};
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
        if Capture::is_one(&path) {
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
}

impl Config {
    /// A value that cannot be read fails the whole config: answers from a default would mislead.
    pub fn load<'a>(
        origin: &Origin,
        overrides: impl IntoIterator<Item = &'a Override>,
        touched: &Touched,
        problems: &mut Problems,
    ) -> Result<Self> {
        let mut document = origin.document(touched)?;
        overrides.into_iter().try_for_each(|change| change.apply(&mut document))?;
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
        let folder = match origin {
            Origin::Config(path) => path.parent().unwrap_or(path).to_owned(),
            _ => PathBuf::new(),
        };
        let topology = TopologyConfig::read(&root, problems)?;
        let plan = PlanSpec::read(&root, problems)?;
        Ok(Self {
            device: root.get("device")?.unwrap_or_default(),
            topology: topology.with_fsdp_over(plan.parallel.named_fsdp_axes()),
            model: ModelConfig::read(&root, problems)?,
            data: DataConfig::read(&root, &folder, problems)?,
            plan,
            run: RunConfig::read(&root, problems)?,
            records: RecordConfig::read(&root, problems)?,
            folder,
            settings: document.settings(),
        })
    }
}
