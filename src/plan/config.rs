//! `[plan]` and `[ops]`, beside the other sections that a plan reads.

use super::glob::Glob;
use super::holders::ShardMask;
use super::memory::MemoryConfig;
use super::parallel::ParallelConfig;
use super::style::{self, Style};
use crate::config::{Entry, FromValue, Kind, Section, Value};
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result};
use crate::layout::{DimsMapping, Notation, RankGrid, Syntax};
use crate::models::Loss;

const TENSOR_KEYS: &[&str] = &[
    "sbp",
    "dims_mapping",
    "placements",
    "spec",
    "process_mesh",
    "shard_mask",
    "offload_device",
    "shape",
    "parameter",
    "reader",
    "local",
];
const OP_KEYS: &[&str] =
    &["type", "process_mesh", "pipeline_stage", "impl_idx", "inputs", "outputs"];

#[derive(Clone, Debug, Default)]
pub struct PlanConfig {
    pub(super) tensors: Vec<TensorEntry>,
    pub(super) ops: Vec<OpEntry>,
    pub(super) parallel: ParallelConfig,
    pub(super) memory: MemoryConfig,
}

#[derive(Clone, Debug)]
pub struct TensorEntry {
    pub key: Glob,
    /// An error here is the entry's own: the rest of the config still holds.
    pub notation: Option<Located<Result<Notation>>>,
    pub style: Option<Located<Result<Style>>>,
    /// Under torch, each rank holds a plain tensor that the job has cut by hand.
    pub is_local: bool,
    /// It is part of a standard plan, which names modules that not every model has.
    pub is_preset: bool,
    pub process_mesh: Option<Located<RankGrid>>,
    pub shard_mask: Option<Located<ShardMask>>,
    pub offload_device: Option<Located<String>>,
    pub shape: Option<Located<Vec<i64>>>,
    pub parameter: Option<bool>,
    pub reader: bool,
}

#[derive(Clone, Debug)]
pub struct OpEntry {
    pub key: Glob,
    pub op_type: Option<String>,
    pub process_mesh: Option<Located<RankGrid>>,
    pub pipeline_stage: Option<Located<usize>>,
    pub impl_idx: Option<i64>,
    pub inputs: Vec<OperandEntry>,
    pub outputs: Vec<OperandEntry>,
}

#[derive(Clone, Debug)]
pub struct OperandEntry {
    pub name: String,
    pub at: Location,
    pub dims_mapping: Option<DimsMapping>,
    pub shape: Option<Vec<i64>>,
    pub parameter: Option<bool>,
}

impl PlanConfig {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Self> {
        let (parallel, memory) =
            (ParallelConfig::read(root, problems)?, MemoryConfig::read(root, problems)?);
        let mut config = Self { parallel, memory, ..Self::default() };
        let entries = root.entries("plan").map_err(|error| {
            error.help("a standard plan is turned on under [parallel]: plan = \"standard\"")
        })?;
        for (key, value) in keyed(entries, "", &[TENSOR_KEYS, style::KEYS].concat())? {
            config.tensors.push(TensorEntry::read(key, value, problems)?);
        }
        for (key, value) in keyed(root.entries("ops")?, "", OP_KEYS)? {
            config.ops.push(OpEntry::read(key, value, problems)?);
        }
        Ok(config)
    }

    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty() && self.ops.is_empty() && self.parallel.preset.is_none()
    }

    pub fn named_fsdp_axes(&self) -> &[String] {
        self.parallel.named_fsdp_axes()
    }

    pub fn loss(&self) -> Option<Loss> {
        self.parallel.loss.as_deref().copied()
    }
}

/// TOML turns a dotted key without quotes into nested tables. This joins it up again.
fn keyed<'a>(
    entries: &'a [Entry],
    prefix: &str,
    entry_keys: &[&str],
) -> Result<Vec<(Glob, &'a Value)>> {
    let continues = |entry: &Entry| {
        !entry_keys.contains(&entry.key.as_str())
            && match &entry.value.kind {
                Kind::Text(_) => Style::from_value(&entry.value).is_ok(),
                kind => matches!(kind, Kind::Table(_)),
            }
    };
    let mut found = Vec::new();
    for entry in entries {
        let name = format!("{prefix}{}", entry.key);
        match &entry.value.kind {
            Kind::Table(inner) if !inner.is_empty() && inner.iter().all(continues) => {
                found.extend(keyed(inner, &format!("{name}."), entry_keys)?);
            }
            _ => found.push((Glob::new(name, &entry.at)?, &entry.value)),
        }
    }
    Ok(found)
}

impl TensorEntry {
    pub fn new(key: Glob) -> Self {
        let (notation, style, process_mesh, shard_mask, offload_device, shape, parameter) =
            Default::default();
        let (is_local, is_preset, reader) = Default::default();
        Self {
            key,
            notation,
            style,
            is_local,
            is_preset,
            process_mesh,
            shard_mask,
            offload_device,
            shape,
            parameter,
            reader,
        }
    }

    pub fn style(&self) -> Option<&Style> {
        self.style.as_ref()?.value.as_ref().ok()
    }

    /// The line to change.
    pub fn at(&self) -> &Location {
        let lines = [
            self.style.as_ref().map(|style| &style.at),
            self.notation.as_ref().map(|notation| &notation.at),
        ];
        lines.into_iter().flatten().next().unwrap_or(&self.key.at)
    }

    fn read(key: Glob, value: &Value, problems: &mut Problems) -> Result<Self> {
        let style = match &value.kind {
            Kind::Text(_) => Some(Style::from_value(value)),
            Kind::Table(entries)
                if entries.iter().any(|entry| style::KEYS.contains(&entry.key.as_str())) =>
            {
                Some(Style::read(&value.section(style::KEYS, problems)?))
            }
            _ => None,
        };
        if let Some(style) = style {
            return Ok(Self { style: Some(Located::new(style, &value.at)), ..Self::new(key) });
        }
        let section = value.section(TENSOR_KEYS, problems)?;
        let mut notations = Syntax::ALL
            .into_iter()
            .filter_map(|syntax| Some((syntax, section.value(syntax.key())?)));
        let notation =
            notations.next().map(|(syntax, value)| Located::new(syntax.read(value), &value.at));
        if let Some((_, second)) = notations.next() {
            let message = format!("`{}` gives its layout twice", key.text);
            return Err(Diagnostic::new(Code::BadValue, message)
                .at(&second.at)
                .help("keep one notation"));
        }
        Ok(Self {
            notation,
            is_local: section.get("local")?.unwrap_or(false),
            process_mesh: section.get("process_mesh")?,
            shard_mask: section.get("shard_mask")?,
            offload_device: section.get("offload_device")?,
            shape: section.get("shape")?,
            parameter: section.get("parameter")?,
            reader: section.get("reader")?.unwrap_or(false),
            ..Self::new(key)
        })
    }
}

impl OpEntry {
    fn read(key: Glob, value: &Value, problems: &mut Problems) -> Result<Self> {
        let section = value.section(OP_KEYS, problems)?;
        let mut operands = |side| -> Result<Vec<_>> {
            section.entries(side)?.iter().map(|entry| OperandEntry::read(entry, problems)).collect()
        };
        Ok(Self {
            key,
            inputs: operands("inputs")?,
            outputs: operands("outputs")?,
            op_type: section.get("type")?,
            process_mesh: section.get("process_mesh")?,
            pipeline_stage: section.get("pipeline_stage")?,
            impl_idx: section.get("impl_idx")?,
        })
    }
}

impl OperandEntry {
    fn read(entry: &Entry, problems: &mut Problems) -> Result<Self> {
        let section = entry.value.section(&["dims_mapping", "shape", "parameter"], problems)?;
        let written = section.value("dims_mapping");
        let notation = written.map(|value| Syntax::DimsMapping.read(value)).transpose()?;
        Ok(Self {
            name: entry.key.clone(),
            at: written.map_or(&entry.at, |value| &value.at).clone(),
            dims_mapping: notation.and_then(|notation| notation.as_dims_mapping().cloned()),
            shape: section.get("shape")?,
            parameter: section.get("parameter")?,
        })
    }
}
