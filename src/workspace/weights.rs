//! Finding the weights that a run uses.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::{Config, Snapshot};
use crate::config::resolve_path;
use crate::diagnostic::{Code, Diagnostic, Location, Problems, Result, words};
use crate::formats::{Repo, Stamp, Touched};
use crate::graph::Graph;
use crate::models::{self, Checkpoint, Model, ModelConfig, Weights};

/// Its files, the seed of random ones, and the device that holds them.
pub(super) type WeightsKey = (Vec<Stamp>, u32, candle_core::DeviceLocation);

impl Snapshot {
    pub(super) fn weights(
        &self,
        model: &Model,
        settings: &ModelConfig,
        graph: &Graph,
        device: &candle_core::Device,
        notes: &mut Problems,
    ) -> Result<Arc<Weights>> {
        let (run, touched) = (&self.planner.run, Touched::default());
        let source = run.weights.as_ref().unwrap_or(&settings.path);
        let (is_random, embedded) = (
            run.shrink || source.value == models::RANDOM,
            model.stored().filter(|stored| !stored.tensors.is_empty()),
        );
        let path = resolve_path(&self.planner.folder, source);
        let files = match embedded {
            _ if is_random => Ok(Vec::new()),
            Some(_) if run.weights.is_none() => Ok(Vec::new()),
            _ if run.weights.is_some() && Checkpoint::is_one(&path) => {
                Checkpoint::files(&path, &touched)
            }
            _ => Repo::find(&self.planner.folder, source, &touched)
                .and_then(|repo| weight_files(&repo, graph, run.weights.is_some())),
        };
        let (files, embedded) =
            (files.map_err(|error| error.at(&source.at))?, embedded.filter(|_| !is_random));
        if let Some(fault) =
            model.quantization().filter(|_| !files.is_empty() && run.weights.is_none())
        {
            return Err(fault.help("name unquantized `weights` under [run], or \"random\""));
        }
        if files.is_empty() && embedded.is_none() && !graph.weights.is_empty() {
            let note = Diagnostic::new(
                Code::RandomWeights,
                format!("the weights are random, from seed {}", run.seed),
            );
            let lacking = || {
                note.clone()
                    .context(format!("{} has no weights", source.value))
                    .help("name some as `weights` under [run]")
            };
            notes.push(if is_random { note.clone() } else { lacking() });
        }
        let model_file =
            embedded.map(|_| Stamp::of(&resolve_path(&self.planner.folder, &settings.path)));
        let weights = self.weights.get(
            0,
            ([&files[..], model_file.as_slice()].concat(), run.seed, device.location()),
            || {
                let mut checkpoint = Checkpoint::open(&files)?;
                // A checkpoint lacks the buffers that are not persistent, which an export has.
                let is_wanted = |name: &String| {
                    files.is_empty()
                        || graph.weight_named(name).is_some_and(|weight| weight.is_buffer)
                };
                for (name, tensor) in embedded
                    .iter()
                    .flat_map(|stored| &stored.tensors)
                    .filter(|(name, _)| is_wanted(name))
                {
                    if !checkpoint.tensors.contains_key(&format!("model.{name}")) {
                        checkpoint.tensors.entry(name.clone()).or_insert_with(|| tensor.clone());
                    }
                }
                Ok(Weights::new(
                    (!files.is_empty() || embedded.is_some()).then_some(checkpoint),
                    run.seed,
                    device.clone(),
                ))
            },
        )?;
        notes.extend(weights.checkpoint().and_then(|checkpoint| checkpoint.started_afresh(graph)));
        let at = files.first().map_or(source.at.clone(), |file| Location::file(&file.path));
        weights
            .checkpoint()
            .and_then(|checkpoint| checkpoint.misfit(graph, &at))
            .map_or(Ok(weights.clone()), Err)
    }
}

/// Only a run reads the weights, but new ones should start it again.
pub(super) fn touch_weights(config: &Config, model_file: &Path, touched: &Touched) {
    let named = config.run.weights.as_ref().map(|path| resolve_path(&config.folder, path));
    let folder = match &named {
        Some(path) if Checkpoint::is_one(path) => return drop(Checkpoint::files(path, touched)),
        Some(folder) => folder,
        None if let Some(folder) = model_file.parent() => folder,
        None => return,
    };
    touched.add(&folder.join(models::SINGLE));
    // An index can take long to read, so every shard beside it is taken.
    if touched.add(&folder.join(models::INDEX)).size() > 0 {
        for shard in touched.add_listing(&folder.join("*.safetensors")) {
            touched.add(&shard);
        }
    }
}

/// Of an indexed checkpoint, only the files that the graph needs are fetched.
fn weight_files(repo: &Repo, graph: &Graph, is_named: bool) -> Result<Vec<Stamp>> {
    let single =
        if is_named { repo.main_file(models::SINGLE)? } else { repo.file(models::SINGLE)? };
    let index = match single {
        Some(file) if file.path.extension().is_none_or(|ending| ending != "json") => {
            return Ok(vec![file]);
        }
        Some(index) => index,
        None => match repo.file(models::INDEX)? {
            Some(index) => index,
            None if is_named => return Err(repo.lacks(models::SINGLE, Code::BadWeights)),
            None => return Ok(Vec::new()),
        },
    };
    let needed: HashSet<_> =
        graph.weights.iter().flat_map(|weight| models::stored_names(graph, weight)).collect();
    let names = models::files_in_index(&index.path, |name| needed.contains(name))?;
    if names.is_empty() {
        let message = format!(
            "the index names none of the model's {}",
            words::count(graph.weights.len(), "weight")
        );
        return Err(Diagnostic::new(Code::BadWeights, message).at(&Location::file(&index.path)));
    }
    names
        .iter()
        .map(|name| repo.file(name)?.ok_or_else(|| repo.lacks(name, Code::BadWeights)))
        .collect()
}
