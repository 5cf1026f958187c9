//! `[loader]` and `[[task]]`, and the other sections about data gathered with them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Builder, FieldsConfig, InputsConfig, Packing, ReadOptions, TokenizerConfig};
use crate::config::{FromValue, Kind, Section, Value, resolve_path};
use crate::device::Side;
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result};

const MAX_BATCH_SIZE: usize = 1 << 16;
const MAX_LENGTH: usize = 1 << 24;

#[derive(Clone, Debug)]
pub struct DataConfig {
    pub tokenizer: TokenizerConfig,
    pub loader: Located<LoaderConfig>,
    pub tasks: Vec<TaskConfig>,
    pub fields: FieldsConfig,
    pub inputs: InputsConfig,
}

impl DataConfig {
    pub fn read(root: &Section, folder: &Path, problems: &mut Problems) -> Result<Self> {
        let config = Self {
            tokenizer: TokenizerConfig::read(root, folder, problems)?,
            loader: LoaderConfig::read(root, problems)?,
            tasks: match root.value("task") {
                None => Vec::new(),
                Some(Value { kind: Kind::List(tasks), .. }) => tasks
                    .iter()
                    .map(|task| TaskConfig::read(task, folder, problems))
                    .collect::<Result<_>>()?,
                Some(other) => {
                    return Err(other
                        .expected("a list of tasks")
                        .help("head each task with [[task]], in two brackets"));
                }
            },
            fields: FieldsConfig::read(root, problems)?,
            inputs: InputsConfig::read(root, problems)?,
        };
        config.check_mix()?;
        Ok(config)
    }

    pub fn has_chats(&self) -> bool {
        self.tasks.iter().any(|task| matches!(task.builder, Some(Builder::Chat { .. })))
    }

    /// What must hold for several tasks to be mixed.
    fn check_mix(&self) -> Result<()> {
        let Some(second) = self.tasks.get(1) else { return Ok(()) };
        let bad = |message: &str, at, help| {
            Err(Diagnostic::new(Code::BadValue, message).at(at).help(help))
        };
        let mut names = HashSet::new();
        if let Some(task) = self.tasks.iter().find(|task| !names.insert(&task.name)) {
            let message = format!("two tasks are named `{}`", task.name);
            return bad(&message, &task.at, "give each its own `name`");
        }
        if !self.tasks.iter().map(|task| task.mix_ratio).sum::<f64>().is_normal() {
            let message = "the mix ratios do not add up to a number above 0";
            return bad(message, &second.at, "give some task a mix_ratio such as 1");
        }
        if u32::try_from(self.loader.seed).is_err() {
            let message = "numpy, which draws the tasks, takes only a seed from 0 to 2^32 - 1";
            return bad(message, &self.loader.at, "use a smaller seed");
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoaderConfig {
    pub batch_size: usize,
    pub max_length: usize,
    pub shuffle: bool,
    pub seed: i128,
    pub drop_last: bool,
    pub sampler_drop_last: bool,
    pub keep_one_task: bool,
    /// Whole batches are dealt to ranks, as accelerate deals them, and not single rows.
    pub accelerate: bool,
    pub accumulation: usize,
    pub set_epoch: bool,
    pub only_rank0: bool,
    pub pad_to_max_length: bool,
    pub position_ids: bool,
    pub packing: Option<Packing>,
    /// `None` leaves it to the tokenizer.
    pub padding_side: Option<Side>,
    pub truncation_side: Option<Side>,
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
        "sampler",
        "accumulation",
        "set_epoch",
        "only_rank0",
        "padding",
        "padding_side",
        "truncation_side",
        "position_ids",
        "packing",
    ];

    pub fn read(root: &Section, problems: &mut Problems) -> Result<Located<Self>> {
        let section = root.section("loader", Self::KEYS, problems)?;
        let flag = |key, default| Ok(section.get(key)?.unwrap_or(default));
        let is_second = |key, [first, second]: [&str; 2]| {
            section
                .value(key)
                .map_or(Ok(false), |value| value.choice(&[(first, false), (second, true)]))
        };
        let seed = section.get("seed")?.unwrap_or(0);
        if let Some(value) =
            section.value("seed").filter(|_| !(i64::MIN.into()..=u64::MAX.into()).contains(&seed))
        {
            return Err(value.expected("a seed from -2^63 to 2^64 - 1"));
        }
        let settings = Self {
            batch_size: section.at_most("batch_size", MAX_BATCH_SIZE)?.unwrap_or(8),
            max_length: section.at_most("max_length", MAX_LENGTH)?.unwrap_or(512),
            shuffle: flag("shuffle", true)?,
            seed,
            drop_last: flag("drop_last", false)?,
            sampler_drop_last: flag("sampler_drop_last", false)?,
            keep_one_task: flag("keep_one_task", true)?,
            accelerate: is_second("sampler", ["torch", "accelerate"])?,
            accumulation: section.at_most("accumulation", MAX_BATCH_SIZE)?.unwrap_or(1),
            set_epoch: flag("set_epoch", true)?,
            only_rank0: flag("only_rank0", false)?,
            pad_to_max_length: is_second("padding", ["longest", "max_length"])?,
            position_ids: flag("position_ids", false)?,
            packing: section.get("packing")?,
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
    pub reading: ReadOptions,
    /// Without one, the rows are only shown.
    pub builder: Option<Builder>,
    pub mix_ratio: f64,
    /// (builder input, column).
    pub columns: Vec<(String, String)>,
    pub at: Location,
}

impl TaskConfig {
    fn read(value: &Value, folder: &Path, problems: &mut Problems) -> Result<Self> {
        let builder_keys = Builder::keys(&value.section(&[], &mut Problems::default())?)?;
        let section = value.section(
            &[
                &["name", "path", "header", "separator", "builder", "mix_ratio", "columns"],
                builder_keys,
            ]
            .concat(),
            problems,
        )?;
        let written: Located<String> = section.require("path")?;
        let path = Located::new(resolve_path(folder, &written), &written.at);
        let builder = Builder::read(&section)?;
        let mix_ratio: f64 = section.get("mix_ratio")?.unwrap_or(1.0);
        if let Some(value) =
            section.value("mix_ratio").filter(|_| !(0.0..f64::INFINITY).contains(&mix_ratio))
        {
            return Err(value.expected("a number, 0 or more"));
        }
        if let Some(inputs) = builder.as_ref().and_then(Builder::inputs) {
            section.section("columns", inputs, problems)?;
        }
        let columns = section.entries("columns")?.iter().map(|entry| match entry.value.kind {
            // The columns of a file with no header are numbered.
            Kind::Int(number) => Ok((entry.key.clone(), number.to_string())),
            _ => Ok((entry.key.clone(), String::from_value(&entry.value)?)),
        });
        let stem = path.file_prefix().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            name: section.get("name")?.unwrap_or(stem),
            path,
            reading: ReadOptions {
                no_header: section.get("header")? == Some(false),
                separator: section.get("separator")?,
                all_text: builder.as_ref().is_some_and(Builder::uses_tokenizer),
                head_only: false,
            },
            builder,
            mix_ratio,
            columns: columns.collect::<Result<_>>()?,
            at: section.at.clone(),
        })
    }
}
