//! What TRL, axolotl and LLaMA-Factory take from transformers' Trainer.

use super::job::Job;
use super::keys::Keys;
use super::launch::Launch;
use crate::config::{FromValue, Kind};
use crate::diagnostic::{Code, Located, Location, Result};

pub const QUANTIZED: &str = "memory is that of the unquantized model, and so overstated";
pub const FUSED: &str = "memory is that of plain kernels and whole logits, and so overstated";
pub const OTHER_ADAPTER: &str =
    "memory counts plain LoRA adapters, or else every weight as trained";
pub const OTHER_ROWS: &str = "the job's batches differ from those that are shown";
pub const OTHER_TOKENS: &str = "the tokens are those of the tokenizer as it is saved";

/// Trainer's own keys that are not modelled.
pub const UNMODELLED: [(&str, &str); 4] = [
    ("use_liger_kernel liger_* torch_compile* fp8*", FUSED),
    ("activation_offloading", "memory is shown with nothing moved off the GPU"),
    ("auto_find_batch_size accelerator_config length_column_name ignore_data_skip", OTHER_ROWS),
    ("parallelism_config", "the mesh has only a data axis"),
];

/// The sampler and the sharding. `micro_batch` and `accumulation` have other names in axolotl.
pub fn read(
    job: &mut Job,
    keys: &Keys,
    launch: &mut Launch,
    [micro_batch, accumulation]: [Located<usize>; 2],
) -> Result<()> {
    job.fix("loader.sampler", "trainer");
    job.config.copy("loader.batch_size", micro_batch.clone());
    job.config.copy("loader.accumulation", accumulation.clone());
    job.config.copy("loader.seed", keys.get_or::<i128>("seed", 42)?);
    job.config.copy("loader.data_seed", keys.get::<i128>("data_seed")?);
    job.config.turn_on("loader.drop_last", keys.on("dataloader_drop_last"));
    job.config.turn_on("loader.group_by_length", keys.on("group_by_length"));
    match keys.text("train_sampling_strategy")? {
        Some(it) if it.value == "sequential" => job.config.set("loader.shuffle", false, &it.at),
        Some(it) if it.value == "group_by_length" => {
            job.config.set("loader.group_by_length", true, &it.at)
        }
        Some(it) if it.value != "random" => {
            job.not_modelled(keys, "train_sampling_strategy", OTHER_ROWS)
        }
        _ => {}
    }
    job.config.copy("job.log", keys.text("output_dir")?.map(|folder| job.path(&folder)));
    job.fix("parallel.loss", "whole");
    // These collators mask padding by its place, and not by its id.
    job.handled.push(Code::PadIsEos);
    if keys.get_or("average_tokens_across_devices", true)?.value {
        job.handled.push(Code::UnequalLabelCounts);
    }

    let fsdp = keys.on("fsdp").or(keys.on("fsdp_config").filter(|_| keys.has("base_model")));
    if let Some(at) = fsdp {
        let options = keys.names("fsdp").ok().flatten().map(|it| it.join(" ")).unwrap_or_default();
        let is_file = matches!(keys.value("fsdp_config")?.map(|it| &it.kind), Some(Kind::Text(_)));
        if is_file {
            job.not_modelled(keys, "fsdp_config", "FSDP is shown with its defaults");
        }
        let table = if is_file { None } else { keys.table("fsdp_config")? };
        launch.read_fsdp(job, table, &options, at)?;
    }
    if let Some(value) = keys.on("deepspeed").and(keys.value("deepspeed")?) {
        if launch.is_fsdp() {
            job.refuse(
                &value.at,
                "DeepSpeed and FSDP are both turned on".into(),
                "take one of them out",
            );
        }
        launch.read_deepspeed(job, value)?;
    }
    for key in ["optim", "optimizer"] {
        match keys.text(key)? {
            Some(name) if name.value == "sgd" => {
                job.config.set("memory.optimizer", "sgd", &name.at)
            }
            Some(name) if !is_plain_adamw(&name) => {
                job.not_modelled(keys, key, "memory is that of AdamW")
            }
            _ => {}
        }
    }
    launch.apply(job, micro_batch.value, accumulation.value)
}

fn is_plain_adamw(name: &str) -> bool {
    ["adamw_torch", "adamw_torch_fused", "adamw_hf", "adamw_apex_fused"].contains(&name)
}

pub fn batch_sizes(keys: &Keys) -> Result<[Located<usize>; 2]> {
    Ok([
        keys.count_or("per_device_train_batch_size", 8)?,
        keys.count_or("gradient_accumulation_steps", 1)?,
    ])
}

/// The dtype that `bf16` or `fp16` has the job compute in.
pub fn mixed_precision(job: &mut Job, keys: &Keys) -> Option<Located<&'static str>> {
    let is_true = |key| keys.peek(key).is_some_and(|it| bool::from_value(&it.value) == Ok(true));
    if let Some(at) = keys.on("fp16").filter(|_| is_true("bf16") && is_true("fp16")) {
        job.refuse(at, "`bf16` and `fp16` are both turned on".into(), "take one of them out");
    }
    let found = [("bf16", "bfloat16"), ("fp16", "float16")]
        .map(|(key, dtype)| Some(Located::new(dtype, keys.on(key)?)));
    found.into_iter().flatten().next()
}

pub struct Precision {
    /// That of the weights as they are loaded. `None` is the model's own.
    pub loaded: Option<Located<String>>,
    pub compute: Option<Located<&'static str>>,
    pub has_adapters: bool,
}

impl Precision {
    pub fn apply(self, job: &mut Job, launch: &Launch) {
        let is_deepspeed = launch.zero_stage().is_some();
        // PyTorch's optimizers keep their state in the weight's dtype, and adapters are float32.
        job.fix("memory.master_weights", is_deepspeed || self.has_adapters);
        job.config.copy("model.dtype", self.loaded.clone());
        let Some(Located { value: compute, at }) = self.compute else { return };
        if is_deepspeed {
            job.config.set("model.dtype", compute, &at);
        } else if launch.is_fsdp() {
            // accelerate casts the shards that are trained up to float32.
            if !self.has_adapters {
                job.config.set("model.dtype", "float32", &at);
            }
            job.config.set("parallel.param_dtype", compute, &at);
            job.config.set("parallel.reduce_dtype", compute, &at);
        } else if self.loaded.is_some_and(|dtype| dtype.value == "float32") {
            let message = "activations are costed in float32, as the weights are";
            job.assume(&at, message, "autocast keeps many in 16 bits, so the job needs less");
        }
    }
}

pub struct Lora {
    pub rank: Located<usize>,
    pub targets: Option<Located<Vec<String>>>,
    pub also_trained: Option<Located<Vec<String>>>,
}

impl Lora {
    /// `at` is where the job turns LoRA on.
    pub fn apply(self, job: &mut Job, at: &Location) {
        let targets = self.targets.unwrap_or_else(|| {
            let message = "the adapters are taken to be on q_proj and v_proj, as PEFT has them for most models";
            job.assume(at, message, "name the job's target modules, or set lora.targets");
            Located::new(vec!["q_proj".to_owned(), "v_proj".to_owned()], at)
        });
        job.config.copy("lora.rank", self.rank);
        job.config.copy("lora.targets", targets);
        job.config.copy("lora.also_trained", self.also_trained);
    }
}
