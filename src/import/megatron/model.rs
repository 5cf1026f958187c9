//! Megatron's flags for its layers, as the transformers architecture that has the same ones.

use super::flags::Command;
use super::{Parallel, divides};
use crate::diagnostic::{Located, Result};
use crate::import::job::{Job, Table};
use crate::import::keys::Keys;

/// What tells one architecture from another.
#[derive(Clone, Copy, PartialEq)]
struct Layers {
    rotary: bool,
    rms_norm: bool,
    gated: bool,
    biases: bool,
    qkv_bias: bool,
    head_norms: bool,
    grouped: bool,
    experts: bool,
    shared_expert: bool,
}

impl Layers {
    fn read(flags: &Keys, grouped: bool) -> Result<Self> {
        let biases = flags.on("disable-bias-linear").is_none();
        let positions = flags.text_or("position-embedding-type", "learned_absolute")?;
        Ok(Self {
            rotary: positions.value != "learned_absolute"
                || flags.on("use-rotary-position-embeddings").is_some(),
            rms_norm: flags.text_or("normalization", "LayerNorm")?.value == "RMSNorm",
            gated: flags.on("swiglu").is_some(),
            biases,
            qkv_bias: flags.on("add-qkv-bias").is_some() || biases,
            head_norms: flags.on("qk-layernorm").is_some(),
            grouped,
            experts: flags.has("num-experts"),
            shared_expert: flags.has("num-experts")
                && flags.has("moe-shared-expert-intermediate-size"),
        })
    }

    /// The nearest model type, and the layers that it has when it is set up for these.
    fn nearest(self) -> (&'static str, Self) {
        let gpt2 = Self {
            rotary: false,
            rms_norm: false,
            gated: false,
            biases: true,
            qkv_bias: true,
            head_norms: false,
            grouped: false,
            experts: false,
            shared_expert: false,
        };
        let llama = Self { rotary: true, rms_norm: true, gated: true, ..self };
        let unbiased = Self { biases: false, qkv_bias: false, ..llama };
        match self {
            Self { experts: true, shared_expert: true, .. } => {
                ("qwen2_moe", Self { biases: false, head_norms: false, ..llama })
            }
            Self { experts: true, head_norms: true, .. } => ("qwen3_moe", unbiased),
            Self { experts: true, .. } => ("mixtral", unbiased),
            Self { gated: false, rotary: true, .. } => ("gpt_neox", Self { rotary: true, ..gpt2 }),
            Self { gated: false, .. } => ("gpt2", gpt2),
            Self { head_norms: true, .. } => ("qwen3", unbiased),
            Self { biases: false, qkv_bias: true, .. } => ("qwen2", llama),
            _ => ("llama", llama),
        }
    }

    fn differences(self, other: Self) -> Vec<&'static str> {
        let differ = [
            (self.rotary != other.rotary, "positions"),
            (self.rms_norm != other.rms_norm, "norms"),
            (self.gated != other.gated, "MLP"),
            (self.biases != other.biases || self.qkv_bias != other.qkv_bias, "biases"),
            (self.head_norms != other.head_norms, "norms of queries and keys"),
            (self.grouped != other.grouped, "key-value heads"),
        ];
        differ.into_iter().filter_map(|(differs, what)| differs.then_some(what)).collect()
    }
}

pub fn read(
    job: &mut Job,
    command: &Command,
    parallel: &Parallel,
    vocabulary: Located<usize>,
) -> Result<()> {
    let (flags, tp) = (&command.flags, &parallel.tp);
    let (hidden, heads) =
        (command.require("hidden-size")?, command.require("num-attention-heads")?);
    let groups = match flags.on("group-query-attention") {
        Some(_) => flags.count_or("num-query-groups", 1)?,
        None => heads.clone(),
    };
    let layers = Layers::read(flags, groups.value != heads.value)?;
    let (model_type, modelled) = layers.nearest();
    if modelled != layers {
        let instead = format!(
            "it is shown as a {model_type}, which differs in its {}",
            layers.differences(modelled).join(" and ")
        );
        job.caution(&command.at, "this mix of layers", &instead);
    }
    let (length, positions) =
        (command.require("seq-length")?, flags.count("max-position-embeddings")?);
    let positions = positions.unwrap_or(length.clone());
    if positions.value < length.value && !layers.rotary {
        let message = format!(
            "the model has {} positions, for sequences of {}",
            positions.value, length.value
        );
        job.refuse(&positions.at, message, "raise --max-position-embeddings");
    }
    divides(job, ("the number of heads", &heads), ("tp", tp.value));
    if !flags.has("kv-channels") {
        divides(job, ("the hidden size", &hidden), ("the number of heads", heads.value));
    }
    let usual_inner = if layers.gated { 8 * hidden.value / 3 / 64 * 64 } else { 4 * hidden.value };
    let inner = flags.count_or("ffn-hidden-size", usual_inner)?;
    let multiple = flags.count_or("make-vocab-size-divisible-by", 128)?.value * tp.value;
    let padded = flags.count("padded-vocab-size")?;
    let padded =
        padded.unwrap_or(Located::new(vocabulary.next_multiple_of(multiple), &vocabulary.at));
    let untied = flags.on("untie-embeddings-and-output-weights");
    let epsilon = flags
        .get::<f64>("norm-epsilon")?
        .map_or_else(|| flags.get_or("layernorm-epsilon", 1e-5), Ok)?;

    let mut card = Table::new(&command.at);
    card.set("model_type", model_type, &command.at);
    card.copy("num_hidden_layers", command.require("num-layers")?);
    card.copy("hidden_size", hidden);
    card.copy("num_attention_heads", heads.clone());
    card.copy("max_position_embeddings", positions);
    card.copy("vocab_size", padded);
    card.set("tie_word_embeddings", untied.is_none(), untied.unwrap_or(&command.at));
    let head_dim =
        flags.count_or("kv-channels", command.require("hidden-size")?.value / heads.value)?;
    if layers.experts {
        read_experts(job, flags, &inner, &mut card)?;
    }
    if modelled.rotary {
        card.copy("rope_theta", flags.get_or("rotary-base", 10_000.0)?);
    }
    if modelled.gated {
        let of_expert = flags.count("moe-ffn-hidden-size")?.filter(|_| model_type == "mixtral");
        card.copy("intermediate_size", of_expert.unwrap_or(inner));
        card.copy("rms_norm_eps", epsilon);
        card.copy("num_key_value_heads", groups);
        card.copy("head_dim", head_dim);
        card.set("attention_bias", modelled.biases, &command.at);
        card.set("mlp_bias", modelled.biases, &command.at);
        if layers.shared_expert {
            card.set("qkv_bias", modelled.qkv_bias, &command.at);
        }
    } else {
        if modelled.rotary {
            card.copy("intermediate_size", inner);
            card.copy("layer_norm_eps", epsilon);
            card.copy("partial_rotary_factor", flags.get_or("rotary-percent", 1.0)?);
            card.set("use_parallel_residual", false, &command.at);
        } else {
            card.copy("n_inner", inner);
            card.copy("layer_norm_epsilon", epsilon);
            card.set("activation_function", "gelu", &command.at);
        }
        if head_dim.value * heads.value != command.require("hidden-size")?.value {
            job.not_modelled(flags, "kv-channels", "the heads share the hidden size equally");
        }
    }
    job.config.set("architecture", card.0.kind, &command.at);
    read_plan(job, flags, tp, model_type);
    Ok(())
}

fn read_experts(
    job: &mut Job,
    flags: &Keys,
    inner: &Located<usize>,
    card: &mut Table,
) -> Result<()> {
    let (experts, ep) =
        (flags.count_or("num-experts", 1)?, flags.count_or("expert-model-parallel-size", 1)?);
    if divides(job, ("the number of experts", &experts), ("ep", ep.value)) && ep.value > 1 {
        job.config.copy("parallel.ep", ep.clone());
        if flags.text_or("moe-token-dispatcher-type", "allgather")?.value == "allgather" {
            job.caution(
                &ep.at,
                "the `allgather` dispatcher",
                "tokens are shown going by all_to_all",
            );
        }
    }
    card.set("norm_topk_prob", flags.on("moe-router-pre-softmax").is_none(), &experts.at);
    card.copy("num_experts", experts);
    card.copy("num_experts_per_tok", flags.count_or("moe-router-topk", 2)?);
    card.copy(
        "moe_intermediate_size",
        flags.count("moe-ffn-hidden-size")?.unwrap_or(inner.clone()),
    );
    if let Some(shared) = flags.count("moe-shared-expert-intermediate-size")? {
        if flags.on("moe-shared-expert-gate").is_none() {
            job.caution(&shared.at, "a shared expert with no gate", "it is shown with one");
        }
        card.copy("shared_expert_intermediate_size", shared);
    }
    Ok(())
}

fn read_plan(job: &mut Job, flags: &Keys, tp: &Located<usize>, model_type: &str) {
    let along_sequence = flags.on("sequence-parallel");
    job.config.set("parallel.loss", if tp.value > 1 { "vocab_parallel" } else { "whole" }, &tp.at);
    match along_sequence {
        _ if tp.value == 1 => {}
        Some(at) if !model_type.starts_with("gpt") => {
            job.config.set("parallel.plan", "sequence", at)
        }
        _ => {
            job.config.set("parallel.plan", "standard", &tp.at);
            job.not_modelled(
                flags,
                "sequence-parallel",
                "the residual stream is shown whole on every tp rank",
            );
        }
    }
}
