//! Megatron's tokenizer and its blend of prefixes.

use super::flags::Command;
use crate::config::Kind;
use crate::data::{Tokenizer, TokenizerFiles};
use crate::diagnostic::{Code, Diagnostic, Located, Result};
use crate::formats::{self, Repo};
use crate::import::job::{Job, Table};
use crate::import::keys::Keys;
use crate::import::trainer::OTHER_ROWS;

const GPT2_END: &str = "<|endoftext|>";
const MAX_VOCABULARY_MIB: u64 = 256;

/// Gives the size of the vocabulary, before it is padded.
pub fn read(job: &mut Job, command: &Command, global_batch: usize) -> Result<Located<usize>> {
    let flags = &command.flags;
    let vocabulary = match read_tokenizer(job, flags) {
        Ok(size) => size,
        Err(fault) => {
            let given = flags.count("padded-vocab-size")?.or(flags.count("vocab-size")?);
            let help = "for the plan alone, supply its size with --set vocab-size=N";
            let help =
                fault.help.as_ref().map_or(help.to_owned(), |first| format!("{first}; {help}"));
            let size = given.ok_or_else(|| fault.clone().help(help))?;
            job.lack("tokenizer.special.eos", fault.severity(crate::diagnostic::Severity::Warning));
            size
        }
    };
    job.fix("loader.sampler", "megatron");
    job.config.copy("loader.seed", flags.get_or::<i128>("seed", 1234)?);
    let by_samples = flags
        .get::<usize>("train-samples")?
        .map(|it| Located::new((it.value / global_batch).max(1), &it.at));
    job.config
        .copy("loader.train_iters", by_samples.map_or_else(|| command.require("train-iters"), Ok)?);
    job.config.turn_on("loader.eod_mask_loss", flags.on("eod-mask-loss"));
    job.config.turn_on("loader.reset_position_ids", flags.on("reset-position-ids"));
    if flags.text_or("dataloader-type", "single")?.value != "single" {
        job.not_modelled(flags, "dataloader-type", OTHER_ROWS);
    }
    // Its labels are shifted already, and the traced model shifts them itself.
    job.fix("inputs.feed.input_ids", "tokens");
    job.fix("inputs.feed.labels", "tokens");
    if let Err(fault) = read_blend(job, flags) {
        job.lack("task", fault);
    }
    Ok(vocabulary)
}

fn read_tokenizer(job: &mut Job, flags: &Keys) -> Result<Located<usize>> {
    let kind = flags.text_or("tokenizer-type", "NullTokenizer")?;
    let lacking = |flag: &str| {
        Diagnostic::new(Code::UnknownValue, format!("a {} needs `--{flag}`", kind.value))
            .at(&kind.at)
    };
    match &kind[..] {
        "NullTokenizer" => {
            let size = flags.count("vocab-size")?.ok_or_else(|| lacking("vocab-size"))?;
            job.config.copy(
                "tokenizer.special.eos",
                flags.get_or("null-tokenizer-eod-id", size.value - 1)?,
            );
            Ok(size)
        }
        "GPT2BPETokenizer" => {
            let name = flags.text("vocab-file")?.ok_or_else(|| lacking("vocab-file"))?;
            let file = job.touched.add(&job.find(&name)).path.clone();
            let tokens = formats::read_large_json(&file, MAX_VOCABULARY_MIB, Code::BadTokenizer);
            let tokens = tokens.map_err(|error| error.at(&name.at))?;
            let end = tokens.get(GPT2_END).and_then(serde_json::Value::as_u64);
            job.config
                .copy("tokenizer.special.eos", end.map(|id| Located::new(id as usize, &name.at)));
            if file.with_file_name("tokenizer.json").is_file() {
                job.config.set(
                    "tokenizer.path",
                    job.written(&file.with_file_name("tokenizer.json")),
                    &name.at,
                );
            }
            Ok(Located::new(tokens.len(), &name.at))
        }
        _ => {
            let name = flags.text("tokenizer-model")?.ok_or_else(|| lacking("tokenizer-model"))?;
            let file = job.find(&name);
            // A SentencePiece model is not read, but transformers saves its own form beside it.
            let path = match file
                .parent()
                .filter(|_| file.is_file() && !formats::has_ending(&file, "json"))
            {
                Some(folder) => Located::new(job.written(&folder.join(".")), &name.at),
                None => job.repository(&name, None),
            };
            let files = Repo::find(job.base, &path, job.touched)
                .and_then(|it| TokenizerFiles::find(&it, false));
            let tokenizer = files
                .and_then(|files| Tokenizer::load(&files))
                .map_err(|error| error.at(&name.at))?;
            job.config.copy("tokenizer.path", path);
            Ok(Located::new(tokenizer.vocab_size(), &name.at))
        }
    }
}

fn read_blend(job: &mut Job, flags: &Keys) -> Result<()> {
    if let Some(split) = flags.value("split")? {
        let kind = if let Kind::Int(share) = split.kind {
            Kind::Text(share.to_string())
        } else {
            split.kind.clone()
        };
        job.config.set("loader.split", kind, &split.at);
    }
    if let Some(at) = flags.on("mock-data") {
        job.assume(
            at,
            "the job makes up its data, so there are no batches to show",
            "name real data with --data-path",
        );
        return Ok(());
    }
    let whole = flags.get::<Vec<Located<String>>>("train-data-path")?;
    job.config.copy("loader.split", whole.as_ref().map(|it| Located::new("1,0,0", &it.at)));
    let Some(words) = whole.or(flags.get("data-path")?).filter(|words| !words.is_empty()) else {
        let fault =
            Diagnostic::new(Code::UnknownValue, "the command has no `--data-path`").at(&flags.at);
        return Err(fault.help("supply it with --set data-path=PREFIX"));
    };
    let weights: Option<Vec<f64>> = words.iter().step_by(2).map(|word| word.parse().ok()).collect();
    let weights = weights.filter(|_| words.len().is_multiple_of(2));
    let prefixes: Vec<_> = match weights {
        Some(_) => words.iter().skip(1).step_by(2).collect(),
        None => words.iter().collect(),
    };
    let stem = |prefix: &str| prefix.rsplit('/').next().unwrap_or_default().to_owned();
    let mut names = std::collections::HashSet::new();
    let task = |(index, prefix): (usize, &&Located<String>)| {
        let mut task = Table::new(&prefix.at);
        let name = if names.insert(stem(prefix)) {
            stem(prefix)
        } else {
            format!("{}-{index}", stem(prefix))
        };
        task.set("name", name, &prefix.at);
        task.copy("path", job.path(prefix));
        task.set("builder", "megatron", &prefix.at);
        task.copy(
            "mix_ratio",
            weights.as_ref().map(|it| Located::new(it[index], &words[2 * index].at)),
        );
        task
    };
    let tasks = Table::list(prefixes.iter().enumerate().map(task).collect());
    job.config.set("task", tasks, &words.at);
    Ok(())
}
