//! How a Trainer job is spread over its GPUs: accelerate's file, FSDP and DeepSpeed.

use super::job::Job;
use super::keys::Keys;
use super::{inert, yaml};
use crate::config::{FromValue, Kind, Value};
use crate::diagnostic::{Located, Location, Result, words};

/// The GPUs of each accelerate config that TRL ships under a name.
const NAMED_CONFIG_GPUS: usize = 8;
const STAYS_ON_THE_GPU: &str = "memory is shown with nothing moved off the GPU";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharding {
    Zero { stage: usize },
    Fsdp { reshards: bool, within_machine: bool },
}

#[derive(Default)]
pub struct Launch {
    pub gpus: Option<Located<usize>>,
    /// `None` is DDP.
    pub sharding: Option<Located<Sharding>>,
    pub machines: Option<usize>,
    pub dp_replicate: Option<Located<usize>>,
    pub dp_shard: Option<Located<usize>>,
    pub cp: Option<Located<usize>>,
    pub tp: Option<Located<usize>>,
    /// How attention crosses `cp`, if not by a ring.
    pub context: Option<&'static str>,
    /// accelerate wants the sizes to account for every GPU, where axolotl fills them up.
    needs_every_size: bool,
    pub mixed_precision: Option<Located<&'static str>>,
    deepspeed: Option<Keys>,
}

/// A file that the job names. If it cannot be read, that is reported and the rest goes on.
fn named_file(job: &mut Job, name: &Located<String>, prefix: &str) -> Option<Keys> {
    let path = job.touched.add(&job.find(name)).path.clone();
    let keys = yaml::read(&path).and_then(|document| Keys::of(&document, prefix));
    job.problems.keep(keys.map_err(|error| error.at(&name.at)))
}

impl Launch {
    pub fn read_accelerate(&mut self, job: &mut Job, name: &Located<String>) -> Result<()> {
        let shipped = match &name[..] {
            "single_gpu" | "multi_gpu" => Some(None),
            "fsdp1" | "fsdp2" => {
                Some(Some(Sharding::Fsdp { reshards: true, within_machine: false }))
            }
            "zero1" => Some(Some(Sharding::Zero { stage: 1 })),
            "zero2" => Some(Some(Sharding::Zero { stage: 2 })),
            "zero3" => Some(Some(Sharding::Zero { stage: 3 })),
            _ => None,
        };
        if let Some(sharding) = shipped.filter(|_| !job.find(name).is_file()) {
            let gpus = if name.value == "single_gpu" { 1 } else { NAMED_CONFIG_GPUS };
            self.gpus = Some(Located::new(gpus, &name.at));
            self.sharding = sharding.map(|sharding| Located::new(sharding, &name.at));
            return Ok(());
        }
        let Some(keys) = named_file(job, name, "accelerate.") else { return Ok(()) };
        self.gpus = keys.count("num_processes")?;
        self.machines = keys.count("num_machines")?.map(|it| it.value);
        if let Some(value) = keys.on("mixed_precision").and(keys.value("mixed_precision")?) {
            let dtype =
                value.choice(&[("bf16", "bfloat16"), ("fp16", "float16"), ("fp8", "bfloat16")])?;
            self.mixed_precision = Some(Located::new(dtype, &value.at));
        }
        match keys.value("distributed_type")?.map(|it| (&it.kind, &it.at)) {
            Some((Kind::Text(kind), at)) if kind == "FSDP" => {
                self.read_fsdp(job, keys.table("fsdp_config")?, "", at)?
            }
            Some((Kind::Text(kind), at)) if kind == "DEEPSPEED" => {
                self.read_deepspeed_plugin(job, &keys, at)?
            }
            Some((Kind::Text(kind), _)) if kind.starts_with("MULTI_") => {}
            Some((Kind::Text(kind), _)) if kind != "NO" => {
                job.not_modelled(&keys, "distributed_type", "the job is shown under DDP")
            }
            Some((_, at)) => self.gpus = Some(Located::new(1, at)),
            None => {}
        }
        if let Some(sizes) = keys.table("parallelism_config")? {
            let size = |axis| sizes.count(&format!("parallelism_config_{axis}_size"));
            (self.dp_replicate, self.dp_shard) = (size("dp_replicate")?, size("dp_shard")?);
            (self.cp, self.tp, self.needs_every_size) = (size("cp")?, size("tp")?, true);
            let strategy = sizes.text_or("parallelism_config_cp_comm_strategy", "allgather")?;
            self.context = (strategy.value == "allgather").then_some("all_gather");
            job.close(&sizes, &[], &[]);
        }
        let unmodelled = [("fp8_config dynamo_config", "memory is that of eager 16-bit kernels")];
        job.close(&keys, &unmodelled, &[inert::ACCELERATE, "fsdp_config deepspeed_config"]);
        Ok(())
    }

    fn read_deepspeed_plugin(&mut self, job: &mut Job, keys: &Keys, at: &Location) -> Result<()> {
        self.sharding = Some(Located::new(Sharding::Zero { stage: 2 }, at));
        let Some(plugin) = keys.table("deepspeed_config")? else { return Ok(()) };
        if let Some(stage) = plugin.value("zero_stage")? {
            self.sharding = Some(zero_stage(stage)?);
        }
        if let Some(file) = plugin.value("deepspeed_config_file")? {
            self.read_deepspeed(job, file)?;
        }
        let unmodelled = [("offload_*", STAYS_ON_THE_GPU)];
        match self.deepspeed {
            Some(_) => {
                job.close(&plugin, &unmodelled, &[inert::ACCELERATE, "gradient_accumulation_steps"])
            }
            // accelerate makes DeepSpeed's config of these keys, so they are held against the job's.
            None => self.deepspeed = Some(plugin),
        }
        Ok(())
    }

    /// `options` are the words of Trainer's own `fsdp`, such as `full_shard`.
    pub fn read_fsdp(
        &mut self,
        job: &mut Job,
        keys: Option<Keys>,
        options: &str,
        at: &Location,
    ) -> Result<()> {
        let mut strategy = options.to_lowercase();
        if let Some(keys) = keys {
            // accelerate writes each key after `fsdp_`, and the others take both spellings.
            let both = |key: &str| [key.to_owned(), format!("fsdp_{key}")];
            for key in ["sharding_strategy", "reshard_after_forward"].into_iter().flat_map(both) {
                strategy += &match keys.value(&key)?.map(|value| &value.kind) {
                    Some(Kind::Text(name)) => name.to_lowercase(),
                    Some(Kind::Bool(false) | Kind::Int(2)) => "shard_grad_op".to_owned(),
                    Some(Kind::Int(3)) => "no_shard".to_owned(),
                    Some(Kind::Int(4)) => "hybrid_shard".to_owned(),
                    _ => String::new(),
                };
            }
            for key in both("activation_checkpointing") {
                job.config.turn_on("memory.recompute", keys.on(&key));
            }
            let wrapping = ("*min_num_params", "each layer is taken for one FSDP group");
            job.close(&keys, &[("*offload*", STAYS_ON_THE_GPU), wrapping], &[inert::FSDP]);
        }
        if strategy.contains("offload") {
            job.caution(at, "FSDP's offloading", STAYS_ON_THE_GPU);
        }
        let reshards = !strategy.contains("grad_op") && !strategy.contains("zero2");
        let sharding = Sharding::Fsdp { reshards, within_machine: strategy.contains("hybrid") };
        self.sharding = (!strategy.contains("no_shard")).then(|| Located::new(sharding, at));
        Ok(())
    }

    /// `value` names a file, or is the config itself.
    pub fn read_deepspeed(&mut self, job: &mut Job, value: &Value) -> Result<()> {
        let keys = match value.kind {
            Kind::Table(_) => Some(Keys::of(value, "deepspeed.")?),
            _ => named_file(job, &Located::from_value(value)?, "deepspeed."),
        };
        let Some(keys) = keys else { return Ok(()) };
        self.sharding = Some(Located::new(Sharding::Zero { stage: 0 }, &value.at));
        if let Some(zero) = keys.table("zero_optimization")? {
            if let Some(stage) = zero.value("stage")? {
                self.sharding = Some(zero_stage(stage)?);
            }
            for key in ["offload_optimizer", "offload_param"] {
                if zero.table(key)?.is_some_and(|it| it.on("device").is_some()) {
                    job.not_modelled(&zero, key, STAYS_ON_THE_GPU);
                }
            }
            let variants = ("zero_quantized_* zero_hpz_* mics_*", "plain ZeRO is shown");
            job.close(&zero, &[("cpu_offload*", STAYS_ON_THE_GPU), variants], &["*"]);
        }
        self.deepspeed = Some(keys);
        Ok(())
    }

    pub fn is_fsdp(&self) -> bool {
        matches!(self.sharding.as_deref(), Some(Sharding::Fsdp { .. }))
    }

    pub fn zero_stage(&self) -> Option<usize> {
        if let Sharding::Zero { stage } = self.sharding.as_deref()? { Some(*stage) } else { None }
    }

    /// Sets the mesh and how weights lie on it, and holds DeepSpeed's batch sizes against the job's.
    pub fn apply(&self, job: &mut Job, batch_size: usize, accumulation: usize) -> Result<()> {
        let size = |size: &Option<Located<usize>>| size.as_deref().copied().unwrap_or(1);
        let (cp, tp) = (size(&self.cp), size(&self.tp));
        let named = [cp, tp, size(&self.dp_replicate), size(&self.dp_shard)];
        let fewest = named.into_iter().fold(1, usize::saturating_mul);
        let gpus = job.gpus.clone().or(self.gpus.clone()).unwrap_or_else(|| {
            let message = format!(
                "no file says how many GPUs there are, so {} shown",
                match fewest {
                    1 => "one is".to_owned(),
                    _ => format!("{fewest} are"),
                }
            );
            job.assume(&job.at.clone(), &message, "pass --gpus N, or type :gpus=N in the panes");
            Located::new(fewest, &job.at)
        });
        let is_exact = self.needs_every_size && fewest > 1
            || self.dp_shard.is_some() && size(&self.dp_replicate) > 1;
        let fits = if is_exact { gpus.value == fewest } else { gpus.is_multiple_of(fewest) };
        if !fits {
            let at = [&self.tp, &self.cp, &self.dp_shard, &self.dp_replicate]
                .into_iter()
                .flatten()
                .next();
            let message = format!(
                "the parallel sizes multiply to {fewest}, which does not fit {}",
                words::count(gpus.value, "GPU")
            );
            job.refuse(
                at.map_or(&gpus.at, |it| &it.at),
                message,
                "change a size, or the number of GPUs",
            );
        }
        let world = if fits { gpus.value } else { fewest };
        let data = world / cp.saturating_mul(tp);
        let axes = match self.sharding.as_deref() {
            Some(&Sharding::Fsdp { within_machine, .. }) => {
                let machines =
                    self.machines.filter(|&it| within_machine && data.is_multiple_of(it));
                let replicas = match &self.dp_shard {
                    Some(shard) => data / shard.value,
                    None => machines.unwrap_or(size(&self.dp_replicate)),
                };
                vec![("dp_replicate", replicas), ("dp_shard", data / replicas)]
            }
            _ => vec![("dp", data)],
        };
        let data_axis = axes[axes.len() - 1].0;
        let axes = axes.into_iter().chain([("cp", cp), ("tp", tp)]);
        let (names, shape): (Vec<_>, Vec<_>) =
            axes.filter(|it| it.1 > 1 || it.0 == data_axis).unzip();
        job.config.set("mesh.names", names, &gpus.at);
        job.config.set("mesh.shape", shape, &gpus.at);
        if let Some(tp) = self.tp.as_ref().filter(|tp| tp.value > 1) {
            job.config.set("parallel.plan", "transformers", &tp.at);
        }
        if let Some((cp, method)) = self.cp.as_ref().filter(|cp| cp.value > 1).zip(self.context) {
            job.config.set("parallel.context", method, &cp.at);
        }
        self.shard(job, [data_axis].into_iter().chain((cp > 1).then_some("cp")).collect());
        self.compare_deepspeed(job, [batch_size, accumulation, data])
    }

    fn shard(&self, job: &mut Job, axes: Vec<&str>) {
        let Some(Located { value: sharding, at }) = &self.sharding else { return };
        match *sharding {
            Sharding::Zero { stage: 0 } => {}
            Sharding::Zero { stage: 1 | 2 } => job.config.set("memory.shard_optimizer", true, at),
            Sharding::Zero { .. } => job.config.set("parallel.fsdp", axes, at),
            Sharding::Fsdp { reshards, .. } => {
                job.config.set("parallel.fsdp", axes, at);
                job.config.set("parallel.reshard_after_forward", reshards, at);
            }
        }
        match *sharding {
            Sharding::Zero { stage: 2 } => job.caution(
                at,
                "the sharding of gradients in ZeRO stage 2",
                "memory and traffic are those of stage 1, so the gradients are overstated",
            ),
            Sharding::Zero { stage: 3 } => job.assume(
                at,
                "ZeRO stage 3 is costed as FSDP, with one group for each layer",
                "DeepSpeed's buckets and prefetching take some memory more",
            ),
            _ => {}
        }
    }

    fn compare_deepspeed(
        &self,
        job: &mut Job,
        [size, accumulation, ranks]: [usize; 3],
    ) -> Result<()> {
        let Some(keys) = &self.deepspeed else { return Ok(()) };
        let total = (size * accumulation).saturating_mul(ranks);
        let on_ranks = words::count(ranks, "data rank");
        let expected = [
            ("train_micro_batch_size_per_gpu", size, "the job's batch size is".to_owned()),
            ("gradient_accumulation_steps", accumulation, "the job accumulates".to_owned()),
            ("train_batch_size", total, format!("{size} x {accumulation} on {on_ranks} is")),
        ];
        for (key, wanted, how) in expected {
            let Some(value) = keys.value(key)? else { continue };
            match &value.kind {
                Kind::Text(text) if text == "auto" => {}
                _ if usize::from_value(value)? == wanted => {}
                _ => {
                    let given = usize::from_value(value)?;
                    let message = format!("DeepSpeed's `{key}` is {given}, but {how} {wanted}");
                    job.refuse(&value.at, message, "write \"auto\" here");
                }
            }
        }
        let unmodelled = [
            ("tensor_parallel sequence_parallel_size", "only ZeRO is shown"),
            ("offload_*", STAYS_ON_THE_GPU),
        ];
        job.close(keys, &unmodelled, &["*"]);
        Ok(())
    }
}

fn zero_stage(value: &Value) -> Result<Located<Sharding>> {
    match usize::from_value(value) {
        Ok(stage @ 0..=3) => Ok(Located::new(Sharding::Zero { stage }, &value.at)),
        _ => Err(value.expected("a ZeRO stage from 0 to 3")),
    }
}
