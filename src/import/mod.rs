//! Other frameworks' job files, as config values that know their line.
//!
//! `yaml` and `shell` read a file into keys. One module for each framework turns those into a
//! [`Job`], and accounts for every key: read, without effect, or not modelled.

mod advice;
mod axolotl;
mod datasets;
mod inert;
mod job;
mod keys;
mod launch;
mod llama_factory;
mod megatron;
mod shell;
mod trainer;
mod trl;
mod turn_formats;
mod yaml;

use std::io::Read;
use std::path::Path;

pub use job::{Imported, Report};
pub use keys::KeyUse;

use self::job::Job;
use self::keys::Keys;
use crate::config::{Kind, Override, Value};
use crate::diagnostic::{Code, Diagnostic, Location, Result};
use crate::formats::{self, Touched};

/// As the key of an override: the world size, where the files give none.
pub const GPUS: &str = "gpus";
/// How much of a file is looked at to tell what it is.
const HEAD_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Yaml,
    Shell,
}

fn syntax_of(path: &Path) -> Option<Syntax> {
    let ends_in = |endings: &[&str]| endings.iter().any(|it| formats::has_ending(path, it));
    let head = || {
        let mut head = Vec::new();
        formats::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
        Some(String::from_utf8_lossy(&head).trim_start_matches('\u{feff}').to_owned())
    };
    if ends_in(&["yaml", "yml"]) {
        Some(Syntax::Yaml)
    } else if ends_in(&["sh", "bash", "slurm", "sbatch", "sub"]) {
        Some(Syntax::Shell)
    } else if ends_in(&["json"]) && !path.ends_with("config.json") {
        let object: serde_json::Map<_, _> = serde_json::from_str(&head()?).ok()?;
        ["model_name_or_path", "base_model"].iter().find(|key| object.contains_key(**key))?;
        Some(Syntax::Yaml)
    } else {
        (path.extension().is_none() && head()?.starts_with("#!")).then_some(Syntax::Shell)
    }
}

pub fn is_job_file(path: &Path) -> bool {
    !path.is_dir() && syntax_of(path).is_some()
}

/// `changes` set the job's own keys or variables. Paths are written as from the folder `base`.
pub fn import(
    path: &Path,
    base: &Path,
    changes: &[&Override],
    touched: &Touched,
) -> Result<Imported> {
    touched.add(path);
    let (gpus, changes): (Vec<&Override>, Vec<_>) = changes.iter().partition(|it| it.key() == GPUS);
    let gpus = gpus.last().map(|change| keys::count(change.value())).transpose()?;
    let mut job = Job::new(path, base, gpus, touched);
    if syntax_of(path) == Some(Syntax::Shell) {
        megatron::import(&mut job, shell::read(path, &changes)?, &changes)?;
        return Ok(job.finish("Megatron-LM"));
    }
    let mut document = yaml::read(path)?;
    changes.iter().try_for_each(|change| change.apply(&mut document))?;
    let keys = Keys::of(&document, "").map_err(|_| other_kind(path, &document))?;
    let framework = if keys.has("base_model") {
        axolotl::import(&mut job, keys).map(|()| "axolotl")
    } else if !keys.has("model_name_or_path") {
        Err(other_kind(path, &document))
    } else if ["stage", "finetuning_type", "template", "cutoff_len", "dataset"]
        .iter()
        .any(|it| keys.has(it))
    {
        llama_factory::import(&mut job, keys).map(|()| "LLaMA-Factory")
    } else {
        trl::import(&mut job, keys).map(|()| "TRL")
    };
    Ok(job.finish(framework?))
}

/// What a YAML file is, by a key at its top, and what to open instead.
const OTHER_KINDS: [(&str, &str, &str); 9] = [
    (
        "distributed_type",
        "an accelerate config",
        "open the job file that names it as `accelerate_config`",
    ),
    ("zero_optimization", "a DeepSpeed config", "open the job file that names it as `deepspeed`"),
    ("apiVersion", "a Kubernetes manifest", OPEN_A_JOB),
    ("jobs", "a CI workflow", OPEN_A_JOB),
    ("services", "a Compose file", OPEN_A_JOB),
    ("dependencies", "a list of packages", OPEN_A_JOB),
    ("checkpointer", "a torchtune recipe", WRITE_A_CONFIG),
    ("trainer", "a Lightning, NeMo or verl config", WRITE_A_CONFIG),
    ("language_model", "Megatron's YAML form of its arguments", "open its launch script"),
];
const OPEN_A_JOB: &str = "open a job of TRL or LLaMA-Factory, which has `model_name_or_path`; \
                          of axolotl, which has `base_model`; or a Megatron-LM script";
const WRITE_A_CONFIG: &str = "describe the job in a .toml config; `shardscope init` starts one";

fn other_kind(path: &Path, document: &Value) -> Diagnostic {
    let entries = document.entries().unwrap_or_default();
    let known = OTHER_KINDS.iter().find(|(key, ..)| entries.iter().any(|entry| entry.key == *key));
    let (what, help) = match (known, &document.kind) {
        (Some((_, what, help)), _) => (*what, *help),
        (None, Kind::Table(_)) if entries.is_empty() => ("empty", OPEN_A_JOB),
        (None, _) => ("YAML that names no model", OPEN_A_JOB),
    };
    let message = format!("{} is {what}, and no job that can be opened", path.display());
    Diagnostic::new(Code::Unsupported, message).at(&Location::file(path)).help(help)
}

#[cfg(test)]
mod tests;
