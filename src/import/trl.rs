//! The YAML file of `trl sft` and `trl dpo`.

use super::datasets::{self, Request};
use super::inert;
use super::job::{Job, Table};
use super::keys::Keys;
use super::launch::Launch;
use super::trainer::{self, FUSED, Lora, OTHER_ADAPTER, OTHER_ROWS, Precision, QUANTIZED};
use crate::data::Row;
use crate::diagnostic::{Located, Result};
use crate::formats::Datum;

const UNMODELLED: [(&str, &str); 4] = [
    ("load_in_4bit load_in_8bit", QUANTIZED),
    ("use_dora lora_target_parameters", OTHER_ADAPTER),
    ("dataset_kwargs test_split_size max_prompt_length max_completion_length", OTHER_ROWS),
    ("model_init_kwargs", "the model is as its config.json describes it"),
];
const ONLY_OF_SFT: [&str; 4] =
    ["packing", "assistant_only_loss", "completion_only_loss", "dataset_text_field"];
/// Those of GRPO and RLOO, whose batches the model writes itself.
const ONLY_OF_ONLINE: [&str; 3] = ["reward_funcs", "num_generations", "reward_model_name_or_path"];

pub fn import(job: &mut Job, keys: Keys) -> Result<()> {
    let model =
        job.repository(&keys.text_or("model_name_or_path", "")?, keys.text("model_revision")?);
    job.config.copy("model.path", model);
    let launch = read_launch(job, &keys)?;
    job.config.copy("memory.recompute", keys.get_or("gradient_checkpointing", true)?);
    let peft = keys.on("use_peft");
    if let Some(at) = peft {
        let (targets, also_trained) =
            (keys.names("lora_target_modules")?, keys.names("lora_modules_to_save")?);
        Lora { rank: keys.count_or("lora_r", 16)?, targets, also_trained }.apply(job, at);
    }
    let dtype = keys.text("dtype")?.or(keys.text("torch_dtype")?);
    let loaded = Some(dtype.unwrap_or(Located::new("float32".to_owned(), &keys.at)));
    // TRL turns bf16 on unless the file speaks of it.
    let usual = (!keys.has("bf16")).then(|| Located::new("bfloat16", &keys.at));
    let compute = trainer::mixed_precision(job, &keys).or(launch.mixed_precision.clone()).or(usual);
    let loaded = loaded.filter(|dtype| dtype.value != "auto");
    Precision { loaded, compute, has_adapters: peft.is_some() }.apply(job, &launch);
    read_tokens(job, &keys)?;
    read_data(job, &keys)?;
    job.close(&keys, &[UNMODELLED, trainer::UNMODELLED].concat(), &[inert::TRAINER, inert::TRL]);
    Ok(())
}

fn read_launch(job: &mut Job, keys: &Keys) -> Result<Launch> {
    let mut launch = Launch::default();
    if let Some(name) = keys.text("accelerate_config")? {
        launch.read_accelerate(job, &name)?;
    }
    let machines = keys.count("nnodes")?.or(keys.count("num_machines")?).map_or(1, |it| it.value);
    let on_all =
        keys.count("nproc_per_node")?.map(|each| Located::new(each.value * machines, &each.at));
    launch.gpus = keys.count("num_processes")?.or(on_all).or(launch.gpus);
    trainer::read(job, keys, &mut launch, trainer::batch_sizes(keys)?)?;
    Ok(launch)
}

fn read_tokens(job: &mut Job, keys: &Keys) -> Result<()> {
    job.config.copy("loader.max_length", keys.count_or("max_length", 1024)?);
    if let Some(at) = keys.null_at("max_length") {
        job.caution(
            at,
            "a job with no `max_length`",
            "rows are cut at 1,024; set loader.max_length",
        );
    }
    job.fix("loader.padding_side", "right");
    job.fix("loader.truncation_side", "right");
    if let Some(mode) = keys.value("truncation_mode")? {
        let side = mode.choice(&[("keep_start", "right"), ("keep_end", "left")])?;
        job.config.set("loader.truncation_side", side, &mode.at);
    }
    let is_auto =
        keys.text("pad_to_multiple_of").is_ok_and(|it| it.is_none_or(|it| it.value == "auto"));
    if !is_auto {
        job.config.copy("loader.pad_to_multiple_of", keys.count("pad_to_multiple_of")?);
    } else if keys.null_at("pad_to_multiple_of").is_none()
        && keys.text_or("attn_implementation", "sdpa")?.value == "sdpa"
    {
        let message = "batches are padded to their longest row; on an H100 or B200, TRL rounds that up to 128";
        job.assume(&keys.at, message, "for those, pass --set pad_to_multiple_of=128");
    }
    job.config.copy("tokenizer.special.eos", keys.text("eos_token")?);
    job.config.copy("tokenizer.special.pad", keys.text("pad_token")?);
    match keys.text("chat_template_path")? {
        Some(file) if job.find(&file).is_file() => {
            job.config.copy("tokenizer.chat_template", job.path(&file))
        }
        Some(_) => job.not_modelled(keys, "chat_template_path", "the model's own template is used"),
        None => {}
    }
    Ok(())
}

fn read_data(job: &mut Job, keys: &Keys) -> Result<()> {
    let mut parts = Vec::new();
    for listed in keys.tables("datasets")? {
        parts.extend(Request::listed(&listed)?.parts(job)?);
        job.close(&listed, &[], &["columns"]);
    }
    if let Some(path) = keys.text("dataset_name")?.filter(|_| parts.is_empty()) {
        let (subset, split) = (keys.text("dataset_config")?, keys.text("dataset_train_split")?);
        parts = Request { subset, split, ..Request::at_path(path) }.parts(job)?;
    }
    let Some(first) = parts.first() else {
        job.refuse(&keys.at, "the job names no data".into(), "add `dataset_name` or `datasets`");
        return Ok(());
    };
    for key in ["dataset_streaming", "streaming"] {
        if let Some(at) = keys.on(key) {
            job.config.set("loader.shuffle", false, at);
            job.not_modelled(
                keys,
                key,
                "the rows are dealt in the files' order, with no shuffle buffer",
            );
        }
    }
    let (at, row) = (first.0.at.clone(), datasets::first_row(first, job).unwrap_or_default());
    let mut task = Table::new(&at);
    let is_sft = ONLY_OF_SFT.iter().any(|key| keys.has(key));
    let has = |column: &str| row.contains_key(column);
    let is_unpaired = has("prompt") && has("label");
    if ONLY_OF_ONLINE.iter().any(|key| keys.has(key)) || (is_unpaired && !is_sft) {
        job.cannot_build(&at, "the batches of a trainer other than SFT and DPO");
    } else if !is_sft && (has("chosen") || (row.is_empty() && keys.has("beta"))) {
        task.set("builder", "preference", &at);
        keys.on("loss_type");
        // DPOTrainer turns it off again.
        keys.mark("padding_free", super::KeyUse::NoEffect);
        let instead = "the plan is for one sequence of each pair, and has no reference model";
        job.caution(&at, "the memory of a DPO step", instead);
    } else {
        read_sft(job, keys, &row, &mut task)?;
    }
    // TRL reads no such column, where the builders would.
    if has("system")
        && !has("text")
        && !has("input_ids")
        && !row.get("completion").is_some_and(Datum::is_text)
    {
        task.set("columns.system", "", &at);
    }
    datasets::set_task(job, parts, &task, &at);
    Ok(())
}

fn read_sft(job: &mut Job, keys: &Keys, row: &Row, task: &mut Table) -> Result<()> {
    let at = task.0.at.clone();
    let packing = keys.on("packing");
    if let Some(at) = packing {
        let strategy = keys.text_or("packing_strategy", "bfd")?;
        if !["bfd", "wrapped"].contains(&&strategy[..]) {
            job.not_modelled(
                keys,
                "packing_strategy",
                "rows are packed by bfd, which cuts the long ones",
            );
        }
        job.config.set(
            "loader.packing",
            if strategy.value == "wrapped" { "wrapped" } else { "bfd" },
            at,
        );
    }
    job.config.turn_on("loader.padding_free", keys.on("padding_free"));
    job.config.turn_on("loader.shuffle_dataset", keys.on("shuffle_dataset"));
    if keys.text_or("loss_type", "nll")?.contains("chunked") {
        job.not_modelled(keys, "loss_type", FUSED);
    }
    let field = keys.text_or("dataset_text_field", "text")?;
    let assistant_only = keys.get_or("assistant_only_loss", false)?;
    let completion_only = keys.get_or("completion_only_loss", true)?;
    let is_chat = ["messages", "conversations", "completion"]
        .iter()
        .any(|it| row.get(*it).is_some_and(Datum::is_list));
    let masks = assistant_only.value || (completion_only.value && row.contains_key("completion"));
    if row.contains_key("input_ids") {
        task.set("builder", "tokens", &at);
    } else if is_chat || row.is_empty() {
        task.set("builder", "chat", &at);
        task.copy("assistant_only_loss", assistant_only);
        task.copy("completion_only_loss", completion_only);
    } else {
        if assistant_only.value {
            let message =
                "`assistant_only_loss` is on, but the rows are no conversations".to_owned();
            job.refuse(&assistant_only.at, message, "turn it off, or give the rows as `messages`");
        }
        task.set("builder", "text", &at);
        task.set("add_eos", true, &at);
        task.copy("completion_only_loss", completion_only);
        // A prompt wins over a text column.
        let column =
            if row.contains_key("prompt") && row.contains_key("completion") { "" } else { &field };
        if column != "text" && (!column.is_empty() || row.contains_key("text")) {
            task.set("columns.text", column, &field.at);
        }
    }
    // With every token trained no row can lose all of its labels, which saves a pass over them.
    if packing.is_none() && (masks || row.contains_key("input_ids")) {
        task.set("drop_masked", true, &at);
    }
    Ok(())
}
