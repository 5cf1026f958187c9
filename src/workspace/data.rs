//! The data half of a load: files, tokenizer and loader.

use std::path::Path;
use std::sync::Arc;

use super::{Config, Found, Workspace};
use crate::data::{
    Builder, DataConfig, Dataset, Loader, ModelFacts, ReadOptions, Recipe, Samples, Shards,
    Tokenizer, TokenizerFiles,
};
use crate::diagnostic::{Code, Problems, Result, Severity};
use crate::formats::{self, Repo, Touched};
use crate::layout::Topology;

/// Data smaller than this is indexed before anyone could read a first screen.
const PREVIEW_FROM_BYTES: u64 = 4 << 20;

impl Workspace {
    /// Also says whether `problems` explains a missing tokenizer.
    pub(super) fn load_data(
        &self,
        config: &Config,
        model: Option<&Found>,
        topology: Topology,
        touched: &Touched,
        problems: &mut Problems,
    ) -> (Result<Loader>, bool) {
        let data = &config.data;
        let open = || -> Result<Vec<_>> {
            if let Some(gap) =
                config.data_gaps.iter().find(|it| it.is_error() && data.tasks.is_empty())
            {
                return Err(gap.clone());
            }
            let files = data.tasks.iter().enumerate().map(|(index, task)| {
                let options = task.reading;
                let shards = task.shards(touched);
                let file = shards.and_then(|shards| {
                    self.files
                        .get(index, (shards.clone(), options), || Dataset::open(&shards, options))
                });
                file.map_err(|error| error.at(task.path_at()))
            });
            files.collect()
        };
        let tokenizes =
            data.tasks.iter().filter_map(|task| task.builder.as_ref()).any(Builder::uses_tokenizer);
        // Plain threads, because a download may block for long and rayon's few are shared.
        let (files, tokenizer) = std::thread::scope(|scope| {
            let files = scope.spawn(open);
            let tokenizer = if tokenizes {
                self.load_tokenizer(config, model, touched, problems)
            } else {
                Ok(None)
            };
            (files.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), tokenizer)
        });
        let tokenizer = problems.keep(tokenizer);
        let explained = tokenizer.is_none() || (config.model.is_some() && model.is_none());
        let (card, mut faults) = (model.map(|found| &found.model), Problems::default());
        let facts = ModelFacts {
            pad: card.and_then(|card| card.pad_token_id()),
            vocab_size: card.and_then(|card| card.vocab_size()),
            classes: card.and_then(|card| card.classes()),
            token_field: data.inputs.field_for("input_ids"),
            stops: model
                .filter(|_| data.has_chats())
                .and_then(|found| problems.keep(stop_tokens(found)))
                .unwrap_or_default(),
        };
        let recipe = Recipe::new(
            &data.loader,
            &data.tokenizer,
            tokenizer.flatten(),
            &facts,
            &config.folder,
            &mut faults,
        );
        problems.extend(faults.into_iter().filter(|_| tokenizes));
        let loader = files.and_then(|files| {
            Loader::new(data, files, &recipe, topology, |task, rules| {
                self.samples
                    .get(task.index, (task.key(), rules.clone()), || Samples::of(task, &rules))
            })
        });
        problems.extend(loader.as_ref().map_or_else(|error| vec![error.clone()], Loader::faults));
        (loader, explained)
    }

    fn load_tokenizer(
        &self,
        config: &Config,
        model: Option<&Found>,
        touched: &Touched,
        problems: &mut Problems,
    ) -> Result<Option<Arc<Tokenizer>>> {
        let settings = &config.data.tokenizer;
        let mut find = |repo: &Repo, beside| {
            let mut files = TokenizerFiles::find(repo, beside)?;
            match &settings.chat_template {
                _ if !config.data.has_chats() => {}
                Some(path) => files.use_template(touched.add(path)),
                None => files.find_templates(repo, problems)?,
            }
            Result::Ok(files)
        };
        let files = match (&settings.path, model) {
            (Some(path), _) => Repo::find(&config.folder, path, touched)
                .and_then(|repo| find(&repo, false))
                .map_err(|error| error.at(&path.at))?,
            (None, Some(_)) if config.architecture.is_some() => return Ok(None),
            (None, Some(model)) => find(&model.repo, true).map_err(|error| match error.code {
                Code::NoTokenizer => error.severity(Severity::Note).help(
                    "rows of text cannot be built or checked without one; \
                     set `path` under [tokenizer]",
                ),
                _ => error,
            })?,
            (None, None) => return Ok(None),
        };
        self.tokenizer.get(0, files.clone(), || Tokenizer::load(&files)).map(Some)
    }
}

/// `generate` goes by generation_config.json, and servers by config.json too.
fn stop_tokens(found: &Found) -> Result<Vec<u32>> {
    let mut stops = Vec::new();
    for name in ["config.json", "generation_config.json"] {
        let Some(file) = found.repo.file(name)? else { continue };
        let ids = formats::read_json(&file.path, Code::BadModel)?
            .remove("eos_token_id")
            .unwrap_or_default();
        let ids = ids.as_array().map_or(std::slice::from_ref(&ids), Vec::as_slice);
        stops.extend(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
    }
    Ok(stops)
}

/// The first rows of each task, unbuilt. `None` if the whole will be there as soon.
pub(super) fn heads(config: &DataConfig, topology: Topology) -> Option<Loader> {
    let shards = config
        .tasks
        .iter()
        .map(|task| task.shards(&Touched::default()).ok())
        .collect::<Option<Vec<_>>>()?;
    if shards.iter().map(Shards::bytes).sum::<u64>() < PREVIEW_FROM_BYTES {
        return None;
    }
    let mut config = config.clone();
    for task in &mut config.tasks {
        task.builder = None;
        task.parts.iter_mut().for_each(|part| part.builder = None);
    }
    let open = |(shards, task): (&Shards, &crate::data::TaskConfig)| {
        Dataset::open(shards, ReadOptions { head_only: true, ..task.reading }).ok().map(Arc::new)
    };
    let files = shards.iter().zip(&config.tasks).map(open).collect::<Option<_>>()?;
    let (facts, folder, ignored) = (ModelFacts::default(), Path::new(""), &mut Problems::default());
    let recipe = Recipe::new(&config.loader, &config.tokenizer, None, &facts, folder, ignored);
    Loader::new(&config, files, &recipe, topology, |task, rules| {
        Samples::of(task, &rules).map(Arc::new)
    })
    .ok()
}
