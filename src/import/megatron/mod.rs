//! A script that launches Megatron-LM's `pretrain_gpt.py`.

mod data;
mod flags;
mod model;

use self::flags::Command;
use super::inert;
use super::job::Job;
use super::keys::Keys;
use super::shell::Script;
use super::trainer::{FUSED, OTHER_ROWS};
use crate::config::Override;
use crate::diagnostic::{Code, Diagnostic, Located, Result, words};

const UNMODELLED: [(&str, &str); 7] = [
    ("fp8* fp4* cross-entropy-loss-fusion fp16-lm-cross-entropy", FUSED),
    (
        "rampup-batch-size step-batch-size-schedule data-args-path per-split-data-args-path fim-* sft",
        OTHER_ROWS,
    ),
    ("reset-attention-mask", "attention is shown running on from one document into the next"),
    ("recompute-activations recompute-modules", "memory is shown with nothing recomputed"),
    (
        "*offload* use-precision-aware-optimizer main-*-dtype exp-avg-*",
        "the optimizer is float32 AdamW on the GPU",
    ),
    (
        "decoder-*-pipeline-num-layers account-for-*-in-pipeline-split pipeline-model-parallel-layout",
        "the layers are dealt evenly; see pipeline.stages",
    ),
    (
        "multi-latent-attention *-lora-rank mtp-* window-* squared-relu spec hybrid-* use-rope-scaling \
         rotary-percent rotary-interleaved moe-layer-freq moe-router-score-function \
         moe-router-num-groups moe-router-enable-* moe-router-topk-* moe-expert-capacity-* moe-latent-size",
        "the model is shown without it",
    ),
];

/// The sizes of the model-parallel axes.
struct Parallel {
    tp: Located<usize>,
    cp: Located<usize>,
    pp: Located<usize>,
}

pub fn import(job: &mut Job, script: Script, changes: &[&Override]) -> Result<()> {
    let command = Command::find(job, &script, changes)?;
    for at in &script.sourced {
        let message = "this other script is not read, and is taken to set nothing that matters";
        job.assume(at, message, "supply a variable that it sets with --set NAME=VALUE");
    }
    let flags = &command.flags;
    let size = |axis| flags.count_or(axis, 1);
    let parallel = Parallel {
        tp: size("tensor-model-parallel-size")?,
        cp: size("context-parallel-size")?,
        pp: size("pipeline-model-parallel-size")?,
    };
    let gpus = job.gpus.clone().map_or_else(|| command.gpus(), Ok)?;
    let dp = set_mesh(job, &parallel, &gpus);
    let global_batch = read_batch(job, &command, dp)?;
    let vocabulary = data::read(job, &command, global_batch)?;
    model::read(job, &command, &parallel, vocabulary)?;
    read_exchanges(job, flags, &parallel, dp)?;
    read_pipeline(job, &command, &parallel)?;
    read_memory(job, flags)?;
    // Its layers are its own, and no DTensors.
    job.handled.extend([
        Code::PytorchDiffers,
        Code::Retied,
        Code::TiedAcrossStages,
        Code::MixedParameters,
    ]);
    job.close(flags, &UNMODELLED, &[inert::MEGATRON]);
    Ok(())
}

impl Command {
    fn require(&self, flag: &str) -> Result<Located<usize>> {
        self.flags.count(flag)?.ok_or_else(|| {
            Diagnostic::new(
                Code::UnknownValue,
                format!("the command has no `--{flag}`, which Megatron needs"),
            )
            .at(&self.at)
            .help(format!("add it, or supply it with --set {flag}=VALUE"))
        })
    }
}

/// Refuses the job unless `whole` divides by `part`, and says whether it does.
fn divides(
    job: &mut Job,
    (name, whole): (&str, &Located<usize>),
    (by, part): (&str, usize),
) -> bool {
    let fits = whole.is_multiple_of(part);
    if !fits {
        let message = format!("{name}, {}, is no multiple of {by}, {part}", whole.value);
        job.refuse(&whole.at, message, "change one of the two");
    }
    fits
}

/// Gives the data-parallel size. Among ranks tp varies fastest, then cp, dp and pp.
fn set_mesh(job: &mut Job, Parallel { tp, cp, pp }: &Parallel, gpus: &Located<usize>) -> usize {
    let one_model = (tp.value * cp.value).saturating_mul(pp.value);
    divides(job, ("the number of GPUs", gpus), ("tp x cp x pp", one_model));
    let dp = (gpus.value / one_model).max(1);
    let axes = [("pp", pp.value), ("dp", dp), ("cp", cp.value), ("tp", tp.value)];
    let (names, shape): (Vec<_>, Vec<_>) =
        axes.into_iter().filter(|it| it.1 > 1 || it.0 == "dp").unzip();
    job.config.set("mesh.names", names, &gpus.at);
    job.config.set("mesh.shape", shape, &gpus.at);
    dp
}

/// Gives the sequences in one step.
fn read_batch(job: &mut Job, command: &Command, dp: usize) -> Result<usize> {
    let micro = command.require("micro-batch-size")?;
    let round = micro.saturating_mul(dp);
    let global = command.flags.count_or("global-batch-size", round)?;
    let by = format!("the micro batch on {}", words::count(dp, "data rank"));
    divides(job, ("the global batch", &global), (&by, round));
    job.config.copy("loader.batch_size", micro);
    job.config.set("loader.accumulation", (global.value / round).max(1), &global.at);
    job.config.copy("loader.max_length", command.require("seq-length")?);
    Ok(global.value)
}

/// How context-parallel and expert-parallel ranks work together.
fn read_exchanges(
    job: &mut Job,
    flags: &Keys,
    Parallel { tp, cp, .. }: &Parallel,
    dp: usize,
) -> Result<()> {
    let method = flags.text_or("cp-comm-type", "p2p")?;
    match &method[..] {
        _ if cp.value == 1 => {}
        "p2p" => job.config.set("parallel.context", "ring", &cp.at),
        "allgather" | "all_gather" => job.config.set("parallel.context", "all_gather", &method.at),
        "a2a" => job.config.set("parallel.context", "ulysses", &method.at),
        _ => job.not_modelled(flags, "cp-comm-type", "attention is shown crossing cp by a ring"),
    }
    let Some(ep) = flags.count("expert-model-parallel-size")?.filter(|ep| ep.value > 1) else {
        return Ok(());
    };
    if !flags.has("num-experts") {
        job.refuse(&ep.at, "there are no experts to spread".into(), "add --num-experts");
    }
    let of_experts = flags.count_or("expert-tensor-parallel-size", tp.value)?;
    if of_experts.value > 1 {
        job.caution(&ep.at, "tensor parallelism within experts", "each is shown whole on its rank");
    }
    let stage = Located::new((tp.value * cp.value).saturating_mul(dp), &ep.at);
    divides(
        job,
        ("the number of a stage's ranks", &stage),
        ("ep x the experts' tp", ep.value * of_experts.value),
    );
    Ok(())
}

fn read_pipeline(
    job: &mut Job,
    command: &Command,
    Parallel { cp, pp, .. }: &Parallel,
) -> Result<()> {
    let (flags, layers) = (&command.flags, command.require("num-layers")?);
    if cp.value > 1 {
        divides(
            job,
            ("the sequence length", &command.require("seq-length")?),
            ("2 x cp", 2 * cp.value),
        );
    }
    let is_uneven = flags.uses().any(|(it, _)| {
        it.key.ends_with("-pipeline-num-layers")
            || it.key.ends_with("-pipeline-split")
            || it.key.ends_with("-layout")
    });
    if is_uneven || !divides(job, ("the number of layers", &layers), ("pp", pp.value)) {
        return Ok(());
    }
    let on_rank = Located::new(layers.value / pp.value, &layers.at);
    let by_layers = flags.count("num-layers-per-virtual-pipeline-stage")?;
    let Some(given) = by_layers.clone().or(flags.count("num-virtual-stages-per-pipeline-rank")?)
    else {
        return Ok(());
    };
    if divides(
        job,
        ("the number of layers on a rank", &on_rank),
        ("the virtual stages' setting", given.value),
    ) {
        let stages = if by_layers.is_some() { on_rank.value / given.value } else { given.value };
        if stages > 1 && pp.value > 1 {
            job.config.set("pipeline.stages_per_rank", stages, &given.at);
            job.config.set("pipeline.schedule", "Interleaved1F1B", &given.at);
        }
    }
    Ok(())
}

fn read_memory(job: &mut Job, flags: &Keys) -> Result<()> {
    let (bf16, fp16) = (flags.on("bf16"), flags.on("fp16"));
    if let Some(at) = bf16.and(fp16) {
        job.refuse(at, "`--bf16` and `--fp16` are both given".into(), "take one of them out");
    }
    job.fix("model.dtype", "float32");
    job.config.copy("model.dtype", fp16.map(|at| Located::new("float16", at)));
    job.config.copy("model.dtype", bf16.map(|at| Located::new("bfloat16", at)));
    let sums_in_f32 = bf16.filter(|_| flags.on("grad-reduce-in-bf16").is_none());
    let sums_in_f32 = sums_in_f32.or(flags.on("accumulate-allreduce-grads-in-fp32"));
    job.config.copy("parallel.reduce_dtype", sums_in_f32.map(|at| Located::new("float32", at)));
    job.config.turn_on("memory.shard_optimizer", flags.on("use-distributed-optimizer"));
    job.config
        .turn_on("parallel.fsdp", flags.on("use-torch-fsdp2").or(flags.on("use-megatron-fsdp")));
    match flags.text("recompute-granularity")? {
        Some(how) if how.value == "full" => {
            job.config.set("memory.recompute", true, &how.at);
            let by_block = flags.text("recompute-method")?.is_some_and(|it| it.value == "block");
            if by_block || flags.count_or("recompute-num-layers", 1)?.value > 1 {
                job.not_modelled(
                    flags,
                    "recompute-num-layers",
                    "every layer is recomputed on its own",
                );
            }
        }
        Some(_) => job.not_modelled(
            flags,
            "recompute-granularity",
            "memory is shown with nothing recomputed",
        ),
        None => {}
    }
    match flags.text("optimizer")? {
        Some(name) if name.value == "sgd" => {
            job.config.set("memory.optimizer", "momentum", &name.at)
        }
        Some(name) if name.value != "adam" => {
            job.not_modelled(flags, "optimizer", "memory is that of Adam")
        }
        _ => {}
    }
    Ok(())
}
