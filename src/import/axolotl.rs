//! axolotl's YAML file.

use super::datasets::{self, Request};
use super::job::{Job, Table};
use super::keys::Keys;
use super::launch::Launch;
use super::trainer::{
    self, FUSED, Lora, OTHER_ADAPTER, OTHER_ROWS, OTHER_TOKENS, Precision, QUANTIZED,
};
use super::{inert, turn_formats};
use crate::diagnostic::{Code, Located, Result};

const PAD_MULTIPLE: usize = 64;
const OWN_TEMPLATE: &str = "tokenizer_default";

const UNMODELLED: [(&str, &str); 7] = [
    ("load_in_4bit load_in_8bit gptq qat bnb_config_kwargs", QUANTIZED),
    ("plugins *cross_entropy* lora_*_kernel unsloth_* tiled_mlp*", FUSED),
    ("peft_* relora* lisa_* unfrozen_parameters lora_target_parameters", OTHER_ADAPTER),
    ("sample_packing", "the batches are shown unpacked, so their rows and the steps differ"),
    (
        "dataset_exact_deduplication shuffle_before_merging_datasets min_sample_len batch_flattening \
         streaming dataset_shard_* default_system_message chat_template_kwargs",
        OTHER_ROWS,
    ),
    ("tokens added_tokens_overrides resize_token_embeddings_to_32x eot_tokens", OTHER_TOKENS),
    ("overrides_of_model_* model_config", "the model is as its config.json describes it"),
];

pub fn import(job: &mut Job, keys: Keys) -> Result<()> {
    let revision = keys.text("revision_of_model")?;
    job.config.copy("model.path", job.repository(&keys.text_or("base_model", "")?, revision));
    let tokenizer = keys.text("tokenizer_config")?.map(|name| job.repository(&name, None));
    job.config.copy("tokenizer.path", tokenizer);
    let mut launch = Launch::default();
    launch.tp = keys.count("tensor_parallel_size")?;
    launch.cp = keys.count("context_parallel_size")?.or(keys.count("sequence_parallel_degree")?);
    (launch.dp_shard, launch.dp_replicate) =
        (keys.count("dp_shard_size")?, keys.count("dp_replicate_size")?);
    launch.context = keys.on("deepspeed").map(|_| "ulysses");
    job.config.copy("parallel.ep", keys.count("expert_parallel_size")?.filter(|it| it.value > 1));
    let sizes = batch_sizes(job, &keys)?;
    trainer::read(job, &keys, &mut launch, sizes)?;
    if let Some(size) = launch.dp_shard.as_ref().filter(|size| size.value > 1 && !launch.is_fsdp())
    {
        job.refuse(
            &size.at,
            "`dp_shard_size` is set, but FSDP is not".into(),
            "add an `fsdp_config`",
        );
    }
    read_training(job, &keys, &launch)?;
    job.handled.push(Code::NoGenerationMarkers);
    read_padding(job, &keys)?;
    read_data(job, &keys)?;
    let inert = [inert::TRAINER, inert::AXOLOTL, "fsdp_version"];
    job.close(&keys, &[&UNMODELLED[..], &trainer::UNMODELLED].concat(), &inert);
    Ok(())
}

fn batch_sizes(job: &mut Job, keys: &Keys) -> Result<[Located<usize>; 2]> {
    let (micro, accumulation) =
        (keys.count_or("micro_batch_size", 1)?, keys.count("gradient_accumulation_steps")?);
    if let Some(total) = keys.count("batch_size")? {
        let message = match (&accumulation, keys.has("micro_batch_size")) {
            (Some(_), _) => Some("`batch_size` and `gradient_accumulation_steps` are both set"),
            (None, false) => Some("`batch_size` is set without `micro_batch_size`"),
            // Accumulation has its default of 1 by then, so the total changes nothing.
            (None, true) => None,
        };
        if let Some(message) = message {
            job.refuse(
                &total.at,
                message.into(),
                "set `micro_batch_size` and `gradient_accumulation_steps`",
            );
        }
    }
    Ok([micro, accumulation.unwrap_or(Located::new(1, &keys.at))])
}

fn read_training(job: &mut Job, keys: &Keys, launch: &Launch) -> Result<()> {
    job.config.turn_on("memory.recompute", keys.on("gradient_checkpointing"));
    let adapter = keys.text("adapter")?.filter(|it| !it.is_empty());
    match &adapter {
        Some(adapter) if adapter.ends_with("lora") => {
            let all = keys
                .on("lora_target_linear")
                .map(|at| Located::new(vec!["all-linear".to_owned()], at));
            let targets = all.or(keys.names("lora_target_modules")?);
            let (rank, also_trained) =
                (keys.count_or("lora_r", 8)?, keys.names("lora_modules_to_save")?);
            Lora { rank, targets, also_trained }.apply(job, &adapter.at);
        }
        Some(_) => job.not_modelled(keys, "adapter", OTHER_ADAPTER),
        None => {}
    }
    let quantized = ["load_in_4bit", "load_in_8bit"].into_iter().filter_map(|key| keys.peek(key));
    for entry in quantized.filter(|entry| adapter.is_none() && super::keys::is_on(&entry.value)) {
        job.refuse(
            &entry.at,
            "a quantized model can only train adapters".into(),
            "set `adapter: qlora` or `lora`",
        );
    }
    // `bf16` is `auto` unless the file speaks of it, which on today's GPUs is on.
    let usual = (!keys.has("bf16")).then(|| Located::new("bfloat16", &keys.at));
    let compute = trainer::mixed_precision(job, keys).or(usual);
    let loaded = match &compute {
        Some(dtype) => Located::new(dtype.value.to_owned(), &dtype.at),
        None => Located::new("float32".to_owned(), &keys.at),
    };
    Precision { loaded: Some(loaded), compute, has_adapters: adapter.is_some() }.apply(job, launch);
    Ok(())
}

fn read_padding(job: &mut Job, keys: &Keys) -> Result<()> {
    job.config.copy("loader.max_length", keys.count_or("sequence_len", 512)?);
    job.fix("loader.truncation_side", "right");
    let to_length = keys.get::<bool>("pad_to_sequence_len")?;
    if to_length.as_deref() != Some(&false) {
        job.config
            .copy("loader.pad_to_multiple_of", keys.count_or("pad_to_multiple_of", PAD_MULTIPLE)?);
        job.config.copy("loader.padding", to_length.map(|it| Located::new("max_length", &it.at)));
    }
    if let Some(special) = keys.table("special_tokens")? {
        for role in ["bos", "eos", "pad", "unk"] {
            job.config.copy(
                &format!("tokenizer.special.{role}"),
                special.text(&format!("{role}_token"))?,
            );
        }
        job.close(&special, &[("*", OTHER_TOKENS)], &[]);
    }
    Ok(())
}

fn read_data(job: &mut Job, keys: &Keys) -> Result<()> {
    let mut task = Table::new(&keys.at);
    let curriculum = keys.on("curriculum_sampling");
    job.config.copy("loader.shuffle", curriculum.map(|at| Located::new(false, at)));
    let shuffles = keys.get_or("shuffle_merged_datasets", true)?;
    let listed = keys.tables("datasets")?;
    if shuffles.value && (curriculum.is_none() || listed.len() > 1) {
        task.set("shuffle_rows", true, &shuffles.at);
        if !keys.has("seed") {
            let instead = "the order is shown for seed 42; set `seed` to make the job's the same";
            job.caution(
                &shuffles.at,
                "the shuffle of a job without `seed`, which differs in every run,",
                instead,
            );
        }
    }
    task.set("drop_masked", true, &keys.at);
    let long_rows = keys.text_or("excess_length_strategy", "drop")?;
    task.set("drop_long", long_rows.value != "truncate", &long_rows.at);
    if let Some(size) = keys.on("val_set_size").and(keys.value("val_set_size")?) {
        task.set("hold_out_last", size.kind.clone(), &size.at);
    }
    let mut is_built = true;
    for key in ["rl", "pretraining_dataset", "reward_model", "process_reward_model"] {
        if let Some(at) = keys.on(key) {
            job.not_modelled(keys, key, "the plan is that of a supervised step");
            job.cannot_build(at, &format!("the batches of a job with `{key}`"));
            is_built = false;
        }
    }
    if listed.is_empty() && is_built {
        job.refuse(&keys.at, "the job names no data".into(), "add `datasets`");
    }
    let mut found = Vec::new();
    for dataset in &listed {
        let parts = Request::listed(dataset)?.parts(job)?;
        let builder = if is_built { read_type(job, keys, dataset, &parts)? } else { None };
        let inert = if builder.is_some() { "ds_type revision trust_remote_code" } else { "*" };
        is_built &= builder.is_some();
        found.extend(parts.into_iter().map(|part| (part, builder.clone())));
        job.close(
            dataset,
            &[("shards* preprocess_shards drop_system_message", OTHER_ROWS)],
            &[inert],
        );
    }
    let with_builder = |(mut part, builder): (Table, Option<Table>)| {
        builder.iter().filter(|_| is_built).for_each(|builder| part.extend(builder));
        part
    };
    let at = listed.first().map_or(&keys.at, |dataset| &dataset.at);
    datasets::set_task(job, found.into_iter().map(with_builder).collect(), &task, at);
    // They are read with the datasets that have a use for them.
    ["train_on_inputs", "chat_template"].into_iter().for_each(|key| _ = keys.on(key));
    Ok(())
}

/// The builder and its keys for one dataset. `None` if its rows cannot be built.
fn read_type(job: &mut Job, keys: &Keys, dataset: &Keys, parts: &[Table]) -> Result<Option<Table>> {
    let Ok(kind) = dataset.text_or("type", "") else {
        job.cannot_build(&dataset.at, "the rows of a dataset with a format of its own");
        return Ok(None);
    };
    let (mut builder, at) = (Table::new(&kind.at), &kind.at);
    match &kind[..] {
        "" => builder.set("builder", "tokens", at),
        "alpaca" => {
            turn_formats::axolotl_alpaca().write(&mut builder, at);
            ["messages", "system", "history", "tools"]
                .iter()
                .for_each(|it| builder.set(&format!("columns.{it}"), "", at));
            builder.turn_on("train_on_prompt", keys.on("train_on_inputs"));
        }
        "completion" => {
            builder.set("builder", "text", at);
            builder.set("add_eos", true, at);
            builder.copy("columns.text", dataset.text("field")?);
            job.caution(
                at,
                "cutting a long text into several rows",
                "such a row is shown as dropped",
            );
        }
        "chat_template" => return read_chat(job, keys, dataset, parts, builder),
        other => {
            job.cannot_build(at, &format!("the rows of the dataset type `{other}`"));
            return Ok(None);
        }
    }
    Ok(Some(builder))
}

fn read_chat(
    job: &mut Job,
    keys: &Keys,
    dataset: &Keys,
    parts: &[Table],
    mut builder: Table,
) -> Result<Option<Table>> {
    let at = builder.0.at.clone();
    let name = dataset
        .text("chat_template")?
        .map_or_else(|| keys.text_or("chat_template", OWN_TEMPLATE), Ok)?;
    let jinja = dataset.text("chat_template_jinja")?.or(keys.text("chat_template_jinja")?);
    let file = jinja.as_ref().filter(|it| !it.contains('{') && job.find(it).is_file());
    let (column, on_inputs) =
        (dataset.text_or("field_messages", "messages")?, keys.on("train_on_inputs"));
    let mappings = dataset.table("message_property_mappings")?;
    let key_of = |property: &str| -> Result<_> {
        let mapped = mappings.as_ref().map(|it| it.text(property)).transpose()?.flatten();
        mapped.map_or_else(|| dataset.text_or(&format!("message_field_{property}"), property), Ok)
    };
    let (role, content) = (key_of("role")?, key_of("content")?);
    if let Some(format) = turn_formats::of_axolotl(&name).filter(|_| jinja.is_none()) {
        format.write(&mut builder, &name.at);
        builder.turn_on("train_on_prompt", on_inputs);
        // These templates write no tools.
        builder.set("columns.tools", "", &at);
        let row = parts.first().and_then(|part| datasets::first_row(part, job)).unwrap_or_default();
        let says = |who| {
            row.get(&column.value)
                .is_some_and(|it| it.items().iter().any(|it| it[&role[..]] == who))
        };
        builder.set("tags.user", if says("human") { "human" } else { "user" }, &at);
        builder.set("tags.assistant", if says("gpt") { "gpt" } else { "assistant" }, &at);
        builder.copy("tags.role", role);
        builder.copy("tags.content", content);
    } else if file.is_some() || (jinja.is_none() && name.starts_with(OWN_TEMPLATE)) {
        job.config.copy("tokenizer.chat_template", file.map(|file| job.path(file)));
        builder.set("builder", "chat", &at);
        builder.set("train_after_end", false, &at);
        builder.copy("assistant_only_loss", on_inputs.map(|at| Located::new(false, at)));
        if ![["role", "content"], ["from", "value"]].contains(&[&role, &content]) {
            job.caution(
                &role.at,
                "this naming of a message's keys",
                "`role` and `content` are read",
            );
        }
    } else {
        let at = jinja.as_ref().map_or(&name.at, |it| &it.at);
        job.cannot_build(
            at,
            "the rows of a template other than the tokenizer's, a file, chatml or llama3",
        );
        return Ok(None);
    }
    if column.value != "messages" {
        builder.copy("columns.messages", column);
    }
    if dataset
        .names("roles_to_train")?
        .is_some_and(|roles| roles.value != ["assistant"] && roles.value != ["gpt", "assistant"])
    {
        job.not_modelled(dataset, "roles_to_train", "the assistant's turns are shown as trained");
    }
    for key in ["train_on_eos", "train_on_eot"] {
        if dataset.text_or(key, "turn")?.value != "turn" {
            job.not_modelled(dataset, key, "the end token of every reply is shown as trained");
        }
    }
    Ok(Some(builder))
}
