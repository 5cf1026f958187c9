//! `[[task]]`, and the other sections about data gathered with it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::loader::samples::RowRules;
use super::{
    Builder, FieldsConfig, InputsConfig, LoaderConfig, ReadOptions, SamplerKind, Shards,
    TokenizerConfig,
};
use crate::config::{FromValue, Kind, Section, Value, resolve_path};
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result};
use crate::formats::{HubDataset, Touched};

const PART_KEYS: &[&str] =
    &["name", "path", "dataset", "subset", "split", "max_rows", "builder", "columns"];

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
        let tokenizer = TokenizerConfig::read(root, folder, problems)?;
        let loader = LoaderConfig::read(root, problems)?;
        let mut config = Self {
            tokenizer,
            tasks: match root.value("task") {
                None => Vec::new(),
                Some(Value { kind: Kind::List(tasks), .. }) => tasks
                    .iter()
                    .map(|task| TaskConfig::read(task, folder, loader.sampler, problems))
                    .collect::<Result<_>>()?,
                Some(other) => {
                    return Err(other
                        .expected("a list of tasks")
                        .help("head each task with [[task]], in two brackets"));
                }
            },
            loader,
            fields: FieldsConfig::read(root, problems)?,
            inputs: InputsConfig::read(root, problems)?,
        };
        config.check_mix()?;
        config.check_sampler()?;
        if config.loader.sampler == SamplerKind::Megatron {
            config.blend_tasks();
        }
        Ok(config)
    }

    pub fn has_chats(&self) -> bool {
        let builders = self.tasks.iter().flat_map(|task| &task.parts).map(|part| &part.builder);
        builders.flatten().any(|it| matches!(it, Builder::Chat(_) | Builder::Preference))
    }

    /// What must hold for several tasks to be mixed.
    fn check_mix(&self) -> Result<()> {
        let Some(second) = self.tasks.get(1) else { return Ok(()) };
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

    fn check_sampler(&self) -> Result<()> {
        let (loader, sampler) = (&self.loader, self.loader.sampler);
        let is_megatron = sampler == SamplerKind::Megatron;
        let is_misfit = |task: &&TaskConfig| {
            task.builder.as_ref().is_some_and(|it| (*it == Builder::Megatron) != is_megatron)
        };
        if let Some(task) = self.tasks.iter().find(is_misfit) {
            let message = "the `megatron` builder and the `megatron` sampler only work together";
            return bad(message, &task.at, "set both builder and sampler to \"megatron\"");
        }
        let chooses = |task: &TaskConfig| task.rules != RowRules::default();
        let reorders = loader.packing.is_some() || loader.shuffle_dataset;
        if (is_megatron || sampler == SamplerKind::Streaming)
            && (reorders || self.tasks.iter().any(chooses))
        {
            let message = "this sampler takes the rows as they are, and cannot drop or pack them";
            return bad(message, &loader.at, "take out the keys that do, or use another sampler");
        }
        if let Some(second) = self.tasks.get(1).filter(|_| sampler == SamplerKind::Streaming) {
            return bad(
                "only one task can be streamed",
                &second.at,
                "list its files in one `path`",
            );
        }
        let shuffles = loader.shuffle_dataset || self.tasks.iter().any(|it| it.rules.shuffles());
        if (is_megatron && u32::try_from(loader.seed).is_err())
            || (loader.seed < 0 && (shuffles || sampler == SamplerKind::Streaming))
        {
            let message = "numpy, which shuffles the rows, refuses this seed";
            return bad(message, &loader.at, "use one from 0 to 2^32 - 1");
        }
        Ok(())
    }

    /// A batch of Megatron's draws on all of its prefixes, so they become the parts of one task.
    fn blend_tasks(&mut self) {
        let is_weighted = self.tasks.iter().any(|task| task.parts[0].weight.is_some());
        let weighed = |task: &TaskConfig| {
            let weight = is_weighted.then_some(task.mix_ratio);
            task.parts.clone().into_iter().map(move |part| Part { weight, ..part })
        };
        let parts: Vec<_> = self.tasks.iter().flat_map(weighed).collect();
        self.tasks.truncate(1);
        if let Some(task) = self.tasks.first_mut() {
            if parts.len() > 1 {
                task.name = "blend".to_owned();
            }
            task.parts = parts;
        }
    }
}

fn bad(message: &str, at: &Location, help: &str) -> Result<()> {
    Err(Diagnostic::new(Code::BadValue, message).at(at).help(help))
}

#[derive(Clone, Debug)]
pub struct TaskConfig {
    pub name: String,
    /// Their rows follow one another. There is at least one.
    pub parts: Vec<Part>,
    pub reading: ReadOptions,
    /// That of the first part. Without one, the rows are only shown.
    pub builder: Option<Builder>,
    pub rules: RowRules,
    pub mix_ratio: f64,
    pub at: Location,
}

/// One dataset of a task.
#[derive(Clone, Debug)]
pub struct Part {
    pub name: String,
    /// For a dataset on the hub, its name.
    pub path: Located<PathBuf>,
    hub: Option<HubDataset>,
    max_rows: Option<usize>,
    pub builder: Option<Builder>,
    /// (builder input, column).
    pub columns: Vec<(String, String)>,
    /// In a weighted blend.
    pub weight: Option<f64>,
}

impl TaskConfig {
    fn read(
        value: &Value,
        folder: &Path,
        sampler: SamplerKind,
        problems: &mut Problems,
    ) -> Result<Self> {
        let more = [&["header", "separator", "blank_lines", "mix_ratio"], RowRules::KEYS].concat();
        let section = checked(value, &more, problems)?;
        let mix_ratio: Option<f64> = section.get("mix_ratio")?;
        if let Some(value) = section.value("mix_ratio")
            && !mix_ratio.is_some_and(|ratio| (0.0..f64::INFINITY).contains(&ratio))
        {
            return Err(value.expected("a number, 0 or more"));
        }
        let shared = Part::builder_and_columns(&section, problems)?;
        let listed = |item: &Value| match item.kind {
            Kind::Table(_) => {
                let section = checked(item, &[], problems)?;
                let (builder, columns) = Part::builder_and_columns(&section, problems)?;
                let columns = [columns, shared.1.clone()].concat();
                Part::read(&section, None, folder, (builder.or(shared.0.clone()), columns))
            }
            _ => Part::read(&section, Some(item), folder, shared.clone()),
        };
        let mut parts = match section.value("path") {
            Some(Value { kind: Kind::List(items), .. }) if !items.is_empty() => {
                items.iter().map(listed).collect::<Result<_>>()?
            }
            _ => vec![Part::read(&section, None, folder, shared.clone())?],
        };
        parts[0].weight = mix_ratio;
        let builder = parts[0].builder.clone();
        let is_alike = |part: &Part| match (&part.builder, &builder) {
            (Some(one), Some(other)) if one.gives_labels() && other.gives_labels() => true,
            (one, other) => one == other,
        };
        if let Some(odd) = parts.iter().find(|part| !is_alike(part)) {
            let message = "its builder gives other fields than that of the first path";
            bad(message, &odd.path.at, "make it a task of its own")?;
        }
        Ok(Self {
            name: section.get("name")?.unwrap_or(parts[0].name.clone()),
            parts,
            reading: ReadOptions {
                no_header: section.get("header")? == Some(false),
                separator: section.get("separator")?,
                all_text: builder.as_ref().is_some_and(Builder::uses_tokenizer),
                keeps_blank_lines: section.get("blank_lines")?.unwrap_or(sampler.uses_datasets()),
                head_only: false,
            },
            builder,
            rules: RowRules::read(&section)?,
            mix_ratio: mix_ratio.unwrap_or(1.0),
            at: section.at.clone(),
        })
    }

    /// Where its first path is written.
    pub fn path_at(&self) -> &Location {
        &self.parts[0].path.at
    }

    /// The files behind all of its parts, as they are now.
    pub fn shards(&self, touched: &Touched) -> Result<Shards> {
        let find = |part: &Part| {
            let shards = match &part.hub {
                Some(dataset) => Shards::cached(dataset, touched),
                None => Shards::find(&part.path, touched),
            };
            Ok((shards.map_err(|error| error.at(&part.path.at))?, part.max_rows))
        };
        Shards::joined(self.parts.iter().map(find).collect::<Result<_>>()?)
    }
}

/// A task or one of its parts, which may have `more` keys than those of a part and its builder.
fn checked<'a>(value: &'a Value, more: &[&str], problems: &mut Problems) -> Result<Section<'a>> {
    let builder_keys = Builder::keys(&value.section(&[], &mut Problems::default())?)?;
    value.section(&[PART_KEYS, more, builder_keys].concat(), problems)
}

pub(super) type Building = (Option<Builder>, Vec<(String, String)>);

impl Part {
    fn builder_and_columns(section: &Section, problems: &mut Problems) -> Result<Building> {
        let builder = Builder::read(section, problems)?;
        if let Some(inputs) = builder.as_ref().and_then(Builder::inputs) {
            section.section("columns", inputs, problems)?;
        }
        let columns = section.entries("columns")?.iter().map(|entry| match entry.value.kind {
            // The columns of a file with no header are numbered.
            Kind::Int(number) => Ok((entry.key.clone(), number.to_string())),
            _ => Ok((entry.key.clone(), String::from_value(&entry.value)?)),
        });
        Ok((builder, columns.collect::<Result<_>>()?))
    }

    /// `listed` is one of several paths under `section`.
    fn read(
        section: &Section,
        listed: Option<&Value>,
        folder: &Path,
        (builder, columns): Building,
    ) -> Result<Self> {
        let on_hub = section.get::<Located<String>>("dataset")?;
        let (path, hub) = match on_hub.filter(|_| section.value("path").is_none()) {
            Some(name) => {
                let dataset = HubDataset::new(&name, section.get("subset")?, section.get("split")?);
                let dataset = dataset.map_err(|error| error.at(&name.at))?;
                (Located::new(PathBuf::from(&name.value), &name.at), Some(dataset))
            }
            None => {
                let written: Located<String> =
                    listed.map_or_else(|| section.require("path"), Located::from_value)?;
                (Located::new(resolve_path(folder, &written), &written.at), None)
            }
        };
        let stem = path.file_prefix().unwrap_or_default().to_string_lossy().into_owned();
        let name = section.get("name")?.filter(|_| listed.is_none()).unwrap_or(stem);
        Ok(Self {
            name,
            path,
            hub,
            max_rows: section.get("max_rows")?,
            builder,
            columns,
            weight: None,
        })
    }
}
