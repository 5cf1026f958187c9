//! LLaMA-Factory's YAML file, and the `dataset_info.json` behind its names of datasets.

use super::datasets::{self, Request};
use super::job::{Job, Table};
use super::keys::Keys;
use super::launch::Launch;
use super::trainer::{
    self, FUSED, Lora, OTHER_ADAPTER, OTHER_ROWS, OTHER_TOKENS, Precision, QUANTIZED,
};
use super::turn_formats::{self, LLAMA_FACTORY_NAMES};
use super::{inert, yaml};
use crate::diagnostic::{Code, Diagnostic, Located, Result, words};

const UNMODELLED: [(&str, &str); 7] = [
    ("quantization_bit", QUANTIZED),
    ("enable_liger_kernel use_unsloth* shift_attn use_kt use_mca", FUSED),
    ("use_dora use_llama_pro adapter_name_or_path mixture_of_depths", OTHER_ADAPTER),
    ("use_galore use_apollo use_badam use_adam_mini use_muon", "memory is that of AdamW"),
    ("packing neat_packing streaming interleave_probs tokenized_path tool_format", OTHER_ROWS),
    (
        "add_tokens add_special_tokens new_special_tokens resize_vocab split_special_tokens",
        OTHER_TOKENS,
    ),
    ("ref_model* reward_model*", "memory is that of the one model that is trained"),
];

pub fn import(job: &mut Job, keys: Keys) -> Result<()> {
    let model =
        job.repository(&keys.text_or("model_name_or_path", "")?, keys.text("model_revision")?);
    job.config.copy("model.path", model);
    let mut launch = Launch::default();
    trainer::read(job, &keys, &mut launch, trainer::batch_sizes(&keys)?)?;
    read_training(job, &keys, &launch)?;
    job.config.copy("loader.max_length", keys.count_or("cutoff_len", 2048)?);
    job.fix("loader.pad_to_multiple_of", 8_usize);
    job.fix("loader.padding_side", "right");
    if let Some(at) = keys.on("disable_shuffling") {
        job.config.set("loader.shuffle", false, at);
    }
    if keys.text_or("mix_strategy", "concat")?.value != "concat" {
        job.not_modelled(&keys, "mix_strategy", "the datasets are shown one after another");
    }
    read_data(job, &keys)?;
    let inert =
        [inert::TRAINER, inert::LLAMA_FACTORY, "galore_* apollo_* badam_* gradient_checkpointing"];
    job.close(&keys, &[&UNMODELLED[..], &trainer::UNMODELLED].concat(), &inert);
    Ok(())
}

fn read_training(job: &mut Job, keys: &Keys, launch: &Launch) -> Result<()> {
    let disabled = keys.get_or("disable_gradient_checkpointing", false)?;
    job.config.set("memory.recompute", !disabled.value, &disabled.at);
    let method = keys.text_or("finetuning_type", "lora")?;
    let has_adapters = method.value == "lora";
    if has_adapters {
        let mut targets =
            keys.names("lora_target")?.unwrap_or(Located::new(vec!["all".into()], &method.at));
        if targets.value == ["all"] {
            targets.value = vec!["all-linear".to_owned()];
        }
        let (rank, also_trained) =
            (keys.count_or("lora_rank", 8)?, keys.names("additional_target")?);
        Lora { rank, targets: Some(targets), also_trained }.apply(job, &method.at);
    } else if method.value != "full" {
        job.not_modelled(
            keys,
            "finetuning_type",
            "every weight counts as trained; see parallel.frozen",
        );
    }
    if let Some(entry) =
        keys.peek("quantization_bit").filter(|_| !["lora", "oft"].contains(&&method[..]))
    {
        job.refuse(
            &entry.at,
            "a quantized model can only train adapters".into(),
            "set `finetuning_type: lora`",
        );
    }
    let pure = keys.on("pure_bf16");
    if let Some(at) = pure.filter(|_| launch.zero_stage() == Some(3)) {
        job.refuse(at, "`pure_bf16` does not work under ZeRO stage 3".into(), "use `bf16` instead");
    }
    // It casts the weights that are trained to float32.
    let loaded = match pure {
        Some(at) => Some(Located::new("bfloat16".to_owned(), at)),
        None => (!has_adapters).then(|| Located::new("float32".to_owned(), &method.at)),
    };
    let compute = trainer::mixed_precision(job, keys);
    Precision { loaded, compute, has_adapters }.apply(job, launch);
    Ok(())
}

/// The keys of the builder that all datasets share. `None` if their rows cannot be built.
fn read_template(job: &mut Job, keys: &Keys) -> Result<Option<Table>> {
    let (stage, name) = (keys.text_or("stage", "sft")?, keys.text("template")?);
    let (on_prompt, last_only) = (keys.on("train_on_prompt"), keys.on("mask_history"));
    let (system, thinks) = (keys.text("default_system")?, keys.get_or("enable_thinking", true)?);
    if let Some(at) = on_prompt.and(last_only) {
        job.refuse(
            at,
            "`mask_history` and `train_on_prompt` are both on".into(),
            "turn one of them off",
        );
    }
    if stage.value != "sft" {
        job.not_modelled(keys, "stage", "the plan is that of a supervised step");
        job.cannot_build(&stage.at, &format!("the batches of stage `{}`", stage.value));
        return Ok(None);
    }
    let Some((name, format)) =
        name.as_ref().and_then(|it| Some((it, turn_formats::of_llama_factory(it)?)))
    else {
        let what = format!("the rows of a template other than {LLAMA_FACTORY_NAMES}");
        job.cannot_build(name.as_ref().map_or(&keys.at, |it| &it.at), &what);
        return Ok(None);
    };
    if !format.empty_reasoning.is_empty() && (!thinks.value || last_only.is_some()) {
        let at = last_only.unwrap_or(&thinks.at);
        job.caution(
            at,
            "leaving out reasoning",
            "every reply is shown and trained with its reasoning",
        );
    }
    job.config.copy("tokenizer.special.eos", format.eos.map(|eos| Located::new(eos, &name.at)));
    let mut builder = Table::new(&name.at);
    format.write(&mut builder, &name.at);
    builder.set("cut_each_turn", true, &name.at);
    builder.copy("default_system", system);
    builder.turn_on("train_on_prompt", on_prompt);
    builder.turn_on("last_reply_only", last_only);
    Ok(Some(builder))
}

fn read_data(job: &mut Job, keys: &Keys) -> Result<()> {
    let builder = read_template(job, keys)?;
    let (folder, max_samples) = (keys.text_or("dataset_dir", "data")?, keys.count("max_samples")?);
    let mut task = Table::new(&keys.at);
    if let Some(size) = keys.on("val_size").and(keys.value("val_size")?) {
        task.set("hold_out_random", size.kind.clone(), &size.at);
        if keys.has("eval_dataset") {
            job.refuse(
                &size.at,
                "`val_size` and `eval_dataset` are both set".into(),
                "take one of them out",
            );
        }
    }
    let Some(names) = keys.names("dataset")? else {
        job.refuse(&keys.at, "the job names no data".into(), "add `dataset: NAME`");
        return Ok(());
    };
    let info = job.find(&format!("{}/dataset_info.json", folder.value));
    job.touched.add(&info);
    let known = match yaml::read(&info).and_then(|document| Keys::of(&document, "dataset_info.")) {
        Ok(known) => known,
        Err(error) => {
            job.lack("task", error.at(&names.at));
            return Ok(());
        }
    };
    let (folder, mut parts) = (info.parent().unwrap_or(&info), Vec::new());
    for name in names.iter() {
        let Some(about) = known.table(name)? else {
            let help = words::suggest(name, Vec::from_iter(known.uses().map(|it| &it.0.key[..])));
            job.refuse(&names.at, format!("{} has no dataset `{name}`", info.display()), help);
            continue;
        };
        let mut part = Table::new(&about.at);
        match (about.text("hf_hub_url")?, about.text("file_name")?) {
            (Some(path), _) => {
                let (subset, split, data_dir) =
                    (about.text("subset")?, about.text("split")?, about.text("folder")?);
                let found =
                    Request { subset, split, data_dir, ..Request::at_path(path) }.parts(job)?;
                found.iter().take(1).for_each(|found| part.extend(found));
            }
            (None, Some(file)) => {
                part.set("path", job.written(&folder.join(&file.value)), &file.at)
            }
            (None, None) => {
                let fault = Diagnostic::new(
                    Code::Unsupported,
                    format!("`{name}` is neither a file nor on the Hugging Face Hub"),
                );
                job.lack(
                    "task",
                    fault.at(&about.at).help("save it to a file, and name that as `file_name`"),
                );
                continue;
            }
        }
        part.set("name", &name[..], &names.at);
        part.copy("max_rows", max_samples.clone());
        if let Some(builder) = &builder {
            part.extend(builder);
            read_columns(job, &about, &mut part)?;
        }
        let inert = "ms_hub_url om_hub_url file_sha1 split subset ranking formatting columns tags";
        job.close(&about, &[("num_samples", OTHER_ROWS)], &[inert]);
        parts.push(part);
    }
    datasets::set_task(job, parts, &task, &names.at);
    Ok(())
}

/// An input whose column is "" is not read.
fn read_columns(job: &mut Job, about: &Keys, part: &mut Table) -> Result<()> {
    let formatting = about.text_or("formatting", "alpaca")?;
    if let Some(at) = about.on("ranking") {
        job.refuse(
            at,
            "a dataset of pairs cannot be used in stage `sft`".into(),
            "use stage `dpo` or `rm`",
        );
    }
    let inputs: &[_] = match &formatting[..] {
        "alpaca" => &[
            ("instruction", "prompt", "instruction"),
            ("input", "query", "input"),
            ("output", "response", "output"),
            ("history", "history", ""),
        ],
        _ => &[("messages", "messages", "conversations")],
    };
    if formatting.value == "alpaca" {
        part.set("columns.messages", "", &formatting.at);
    } else if formatting.value != "sharegpt" {
        job.not_modelled(about, "formatting", "the rows are read as `sharegpt`");
    }
    let columns = about.table("columns")?;
    for (input, key, usual) in
        inputs.iter().chain(&[("system", "system", ""), ("tools", "tools", "")])
    {
        // Once there are `columns`, those that it leaves out have no default.
        let column = match &columns {
            Some(columns) => columns.text_or(key, "")?,
            None => Located::new((*usual).to_owned(), &about.at),
        };
        if column.value != *input {
            part.copy(&format!("columns.{input}"), column);
        }
    }
    if let Some(columns) = columns {
        job.close(
            &columns,
            &[("images videos audios", "their placeholders are not expanded")],
            &["*"],
        );
    }
    if let Some(tags) = about.table("tags")? {
        for tag in ["role", "content", "user", "assistant", "system"] {
            part.copy(&format!("tags.{tag}"), tags.text_or(&format!("{tag}_tag"), "")?);
        }
    }
    Ok(())
}
