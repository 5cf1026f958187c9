//! `[loader]` and `[[task]]`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::Builder;
use crate::config::{FromValue, Kind, Section, Value, resolve_path};
use crate::device::Side;
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result, words};

const MAX_BATCH_SIZE: usize = 1 << 16;
const MAX_LENGTH: usize = 1 << 24;

#[derive(Clone, Debug, PartialEq)]
pub struct LoaderConfig {
    pub batch_size: usize,
    pub max_length: usize,
    pub shuffle: bool,
    pub seed: i128,
    pub drop_last: bool,
    pub sampler_drop_last: bool,
    pub pad_to_max_length: bool,
    pub position_ids: bool,
    /// `None` leaves it to the tokenizer.
    pub padding_side: Option<Side>,
    pub truncation_side: Option<Side>,
}

impl Default for LoaderConfig {
    fn default() -> Self {
        Self {
            batch_size: 8,
            max_length: 512,
            shuffle: true,
            seed: 0,
            drop_last: false,
            sampler_drop_last: false,
            pad_to_max_length: false,
            position_ids: false,
            padding_side: None,
            truncation_side: None,
        }
    }
}

impl LoaderConfig {
    const KEYS: &[&str] = &[
        "batch_size",
        "max_length",
        "shuffle",
        "seed",
        "drop_last",
        "sampler_drop_last",
        "keep_one_task",
        "padding",
        "padding_side",
        "truncation_side",
        "position_ids",
    ];

    pub fn read(root: &Section, problems: &mut Problems) -> Result<Located<Self>> {
        let (section, default) = (root.section("loader", Self::KEYS, problems)?, Self::default());
        let at_most = |key, limit: usize| match section.get::<Located<NonZeroUsize>>(key)? {
            Some(n) if n.get() > limit => {
                let message = format!("`{key}` may be at most {}", words::thousands(limit));
                Err(Diagnostic::new(Code::OverLimit, message).at(&n.at).help("use a smaller one"))
            }
            n => Ok(n.map(|n| n.get())),
        };
        let seed = section.get("seed")?.unwrap_or(default.seed);
        if let Some(value) =
            section.value("seed").filter(|_| !(i64::MIN.into()..=u64::MAX.into()).contains(&seed))
        {
            return Err(value.expected("a seed from -2^63 to 2^64 - 1"));
        }
        // With one task, every rank draws the same one whatever this says.
        section.get::<bool>("keep_one_task")?;
        let padding =
            section.value("padding").map(|v| v.choice(&[("longest", false), ("max_length", true)]));
        let settings = Self {
            batch_size: at_most("batch_size", MAX_BATCH_SIZE)?.unwrap_or(default.batch_size),
            max_length: at_most("max_length", MAX_LENGTH)?.unwrap_or(default.max_length),
            shuffle: section.get("shuffle")?.unwrap_or(default.shuffle),
            seed,
            drop_last: section.get("drop_last")?.unwrap_or(default.drop_last),
            sampler_drop_last: section
                .get("sampler_drop_last")?
                .unwrap_or(default.sampler_drop_last),
            pad_to_max_length: padding.transpose()?.unwrap_or(default.pad_to_max_length),
            position_ids: section.get("position_ids")?.unwrap_or(default.position_ids),
            padding_side: section.get("padding_side")?,
            truncation_side: section.get("truncation_side")?,
        };
        Ok(Located::new(settings, section.at))
    }
}

#[derive(Clone, Debug)]
pub struct TaskConfig {
    pub name: String,
    pub path: Located<PathBuf>,
    /// Without one, the rows are only shown.
    pub builder: Option<Builder>,
    /// (builder input, column).
    pub columns: Vec<(String, String)>,
    pub at: Location,
}

impl TaskConfig {
    pub fn read_all(root: &Section, folder: &Path, problems: &mut Problems) -> Result<Vec<Self>> {
        match root.value("task") {
            None => Ok(Vec::new()),
            Some(Value { kind: Kind::List(tasks), .. }) => {
                tasks.iter().map(|task| Self::read(task, folder, problems)).collect()
            }
            Some(other) => Err(other
                .expected("a list of tasks")
                .help("head each task with [[task]], in two brackets")),
        }
    }

    fn read(value: &Value, folder: &Path, problems: &mut Problems) -> Result<Self> {
        let section =
            value.section(&["name", "path", "builder", "mix_ratio", "columns"], problems)?;
        let written: Located<String> = section.require("path")?;
        let path = Located::new(resolve_path(folder, &written), &written.at);
        let builder: Option<Builder> = section.get("builder")?;
        section.get::<f64>("mix_ratio")?;
        if let Some(inputs) = builder.and_then(Builder::inputs) {
            section.section("columns", inputs, problems)?;
        }
        let columns = section.entries("columns")?.iter();
        let columns =
            columns.map(|entry| Ok((entry.key.clone(), String::from_value(&entry.value)?)));
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            name: section.get("name")?.unwrap_or(stem),
            path,
            builder,
            columns: columns.collect::<Result<_>>()?,
            at: section.at.clone(),
        })
    }
}
