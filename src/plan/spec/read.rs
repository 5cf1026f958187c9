//! `[plan]`, `[ops]` and `[memory]`, read into a spec.

use super::style::{self, Style};
use super::{
    Glob, MemorySpec, OpEntry, OperandEntry, Optimizer, ParallelSpec, PlanSpec, ShardMask,
    TensorEntry,
};
use crate::config::{Entry, FromValue, Kind, Section, Value};
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result};
use crate::layout::Syntax;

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

impl PlanSpec {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Self> {
        let (parallel, memory) =
            (ParallelSpec::read(root, problems)?, MemorySpec::read(root, problems)?);
        let mut spec = Self { parallel, memory, ..Self::default() };
        let entries = root.entries("plan").map_err(|error| {
            error.help("a standard plan is turned on under [parallel]: plan = \"standard\"")
        })?;
        for (key, value) in keyed(entries, "", &[TENSOR_KEYS, style::KEYS].concat())? {
            spec.tensors.push(TensorEntry::read(key, value, problems)?.into());
        }
        for (key, value) in keyed(root.entries("ops")?, "", OP_KEYS)? {
            spec.ops.push(OpEntry::read(key, value, problems)?);
        }
        Ok(spec)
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

impl FromValue for ShardMask {
    fn from_value(value: &Value) -> Result<Self> {
        let Kind::List(items) = &value.kind else { return Err(value.expected("a list")) };
        let entries = |item: &Value| match item.kind {
            Kind::List(_) => Ok(Self::from_value(item)?.0),
            _ => Ok(vec![i64::from_value(item)?]),
        };
        Ok(Self(items.iter().map(entries).collect::<Result<Vec<_>>>()?.concat()))
    }
}

impl MemorySpec {
    fn read(root: &Section, problems: &mut Problems) -> Result<Self> {
        let section = root.section(
            "memory",
            &["device_size", "optimizer", "shard_optimizer", "recompute", "master_weights"],
            problems,
        )?;
        let size = |value: &Value| {
            let parsed = match &value.kind {
                // A bare number would be bytes, which nobody means.
                Kind::Text(text) if text.ends_with(char::is_alphabetic) => {
                    text.parse::<bytesize::ByteSize>().ok()
                }
                _ => None,
            };
            let bytes = parsed.map(|size| size.as_u64() as usize).filter(|&bytes| bytes > 0);
            Ok(Located::new(
                bytes.ok_or_else(|| value.expected("a size with its unit, such as \"80 GiB\""))?,
                &value.at,
            ))
        };
        Ok(Self {
            device_size: section.value("device_size").map(size).transpose()?,
            optimizer: section.get("optimizer")?.unwrap_or_default(),
            shards_optimizer: section.get("shard_optimizer")?.unwrap_or(false),
            has_master_weights: section.get("master_weights")?.unwrap_or(true),
            recomputes: section.get("recompute")?.unwrap_or(false),
        })
    }
}

impl FromValue for Optimizer {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[
            ("adamw", Self::Adam),
            ("adam", Self::Adam),
            ("momentum", Self::Momentum),
            ("sgd", Self::Sgd),
        ])
    }
}
