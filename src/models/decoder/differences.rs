//! How each type of decoder differs from Llama.

use serde_json::Value;

use super::rope::Rope;
use super::spec::{Decoder, Latent, Mlp, Names, Norm, Projections, QkNorm, Router, Shared};
use crate::diagnostic::Result;
use crate::models::ModelCard;

fn attention_bias(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    card.flag("attention_bias").map(|bias| d.bias(bias, bias))
}

pub fn llama(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.mlp_bias = card.flag("mlp_bias")?;
    attention_bias(card, d)
}

pub fn mistral(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.slide(card, |_| true)
}

pub fn mixtral(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.route(card, "intermediate_size", Router::Softmax { renormalizes: true })?;
    mistral(card, d)
}

/// `slides` is given a layer's number and `max_window_layers`.
fn qwen_windows(card: &ModelCard, d: &mut Decoder, slides: fn(usize, usize) -> bool) -> Result<()> {
    if !card.flag("use_sliding_window")? {
        return Ok(());
    }
    let limit = card.count("max_window_layers")?;
    d.slide(card, |layer| slides(layer, limit))
}

pub fn qwen2(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.bias(true, false);
    qwen_windows(card, d, |layer, limit| layer >= limit)
}

pub fn qwen3(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    qwen2(card, d)?;
    d.attention.qk_norm = Some(QkNorm::EachHead);
    attention_bias(card, d)
}

fn softmax_router(card: &ModelCard) -> Result<Router> {
    Ok(Router::Softmax { renormalizes: card.flag("norm_topk_prob")? })
}

fn qwen_experts(card: &ModelCard, d: &mut Decoder, shared: Option<Shared>) -> Result<()> {
    d.route(card, "moe_intermediate_size", softmax_router(card)?)?.shared = shared;
    let (step, listed) = (card.size("decoder_sparse_step")?, card.get("mlp_only_layers"));
    let is_listed = |layer: usize| {
        listed.and_then(Value::as_array).is_some_and(|it| it.contains(&layer.into()))
    };
    d.keep_dense(|layer| is_listed(layer) || (layer + 1) % step != 0);
    Ok(())
}

pub fn qwen2_moe(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.bias(card.flag("qkv_bias")?, false);
    d.unplanned = &["**.shared_expert.*_proj"];
    qwen_windows(card, d, |layer, limit| layer % 2 == 0 && layer < limit)?;
    qwen_experts(card, d, Some(Shared::Gated(card.size("shared_expert_intermediate_size")?)))
}

pub fn qwen3_moe(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.attention.qk_norm = Some(QkNorm::EachHead);
    attention_bias(card, d)?;
    if card.flag("use_sliding_window")? {
        d.slide(card, |_| true)?;
    }
    qwen_experts(card, d, None)
}

pub fn olmo2(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.attention.qk_norm = Some(QkNorm::AllHeads);
    d.norms.attention = [None, Some("post_attention_layernorm")];
    d.norms.mlp = [None, Some("post_feedforward_layernorm")];
    attention_bias(card, d)
}

pub fn olmoe(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.attention.qk_norm = Some(QkNorm::AllHeads);
    d.attention.clip = card.optional_number("clip_qkv")?;
    d.route(card, "intermediate_size", softmax_router(card)?)?;
    attention_bias(card, d)
}

fn deepseek_experts(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    // The hub's own code for these models reads them, and transformers does not.
    card.require("scoring_func", "sigmoid")?;
    card.require("topk_method", "noaux_tc")?;
    card.require("moe_layer_freq", 1)?;
    let router = Router::Sigmoid {
        groups: card.size("n_group")?,
        kept_groups: card.size("topk_group")?,
        renormalizes: card.flag("norm_topk_prob")?,
        scale: card.number("routed_scaling_factor")?,
    };
    let (shared, dense) = (card.count("n_shared_experts")?, card.count("first_k_dense_replace")?);
    let experts = d.route(card, "moe_intermediate_size", router)?;
    experts.shared = (shared > 0).then_some(Shared::Added(shared * experts.inner));
    d.keep_dense(|layer| layer < dense);
    Ok(())
}

pub fn deepseek_v3(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    let latent = Latent {
        query_rank: card.optional_size("q_lora_rank")?,
        kv_rank: card.size("kv_lora_rank")?,
        unturned_dim: card.size("qk_nope_head_dim")?,
        value_dim: card.size("v_head_dim")?,
    };
    let width = (latent.unturned_dim + d.attention.head_dim) as f64;
    d.attention.projections = Projections::Latent(latent);
    d.attention.scale = Some(d.ropes[0].gain_of_scores() / width.sqrt());
    d.attention.is_interleaved = card.flag("rope_interleave")?;
    attention_bias(card, d)?;
    deepseek_experts(card, d)
}

fn glm_attention(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.bias(card.flag("attention_bias")?, false);
    d.ropes[0].make_partial(card)
}

pub fn glm4(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    (d.mlp, d.attention.is_interleaved) = (Mlp::FusedGated, true);
    d.norms.attention[1] = Some("post_self_attn_layernorm");
    d.norms.mlp[1] = Some("post_mlp_layernorm");
    glm_attention(card, d)
}

pub fn glm4_moe(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.attention.qk_norm = card.flag("use_qk_norm")?.then_some(QkNorm::EachHead);
    d.unplanned = &["**.q_norm", "**.k_norm"];
    glm_attention(card, d)?;
    deepseek_experts(card, d)
}

pub fn gpt_oss(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    let clamp = (card.number("swiglu_limit")?, card.number("swiglu_alpha")?);
    d.route(card, "intermediate_size", Router::TopThenSoftmax)?.clamp = Some(clamp);
    d.attention.has_sinks = true;
    d.unplanned = &["**.self_attn.*"];
    attention_bias(card, d)?;
    d.slide(card, |layer| layer % 2 == 0)
}

fn gemma(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    card.require("use_bidirectional_attention", false)?;
    d.norm = Norm::RmsFromOne;
    d.norms.attention[1] = Some("post_attention_layernorm");
    d.norms.mlp = [Some("pre_feedforward_layernorm"), Some("post_feedforward_layernorm")];
    d.embedding_scale = Some((d.hidden as f64).sqrt());
    d.logit_cap = card.optional_number("final_logit_softcapping")?;
    d.attention.scale = Some(card.number("query_pre_attn_scalar")?.powf(-0.5));
    attention_bias(card, d)
}

pub fn gemma2(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.attention.score_cap = card.optional_number("attn_logit_softcapping")?;
    d.slide(card, |layer| layer % 2 == 0)?;
    gemma(card, d)
}

pub fn gemma3_text(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    let table =
        |value: Option<&Value>| value.and_then(Value::as_object).cloned().unwrap_or_default();
    let of_kind = |kind| table(card.get("rope_parameters").and_then(|kinds| kinds.get(kind)));
    let mut full = of_kind("full_attention");
    full.extend(table(card.get("rope_scaling")));
    d.ropes = vec![
        Rope::new(card, full, "rope_theta")?,
        Rope::new(card, of_kind("sliding_attention"), "rope_local_base_freq")?,
    ];
    let pattern = card.size("sliding_window_pattern")?;
    d.slide(card, |layer| (layer + 1) % pattern != 0)?;
    d.layers.iter_mut().for_each(|layer| layer.rope = Some(usize::from(layer.window.is_some())));
    d.attention.qk_norm = Some(QkNorm::EachHead);
    gemma(card, d)
}

/// On text alone, so its vision tower is left out.
pub fn gemma3(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    gemma3_text(card, d)?;
    (d.names.body, d.logit_cap) = (&["model", "language_model"], None);
    Ok(())
}

pub fn phi3(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    (d.attention.projections, d.mlp) = (Projections::Fused, Mlp::FusedGated);
    if ["su", "yarn"].contains(&&d.ropes[0].kind[..]) {
        d.ropes = vec![Rope::read(card)?.of_kind(card, "longrope")?];
    }
    d.ropes[0].make_partial(card)?;
    d.slide(card, |_| true)
}

pub fn granite(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.attention.scale = Some(card.number("attention_multiplier")?);
    d.input_scale = Some(card.number("embedding_multiplier")?);
    d.residual_scale = Some(card.number("residual_multiplier")?);
    d.logit_scale = Some(card.number("logits_scaling")?.recip());
    llama(card, d)
}

pub fn smollm3(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    let written = card.by_layer("no_rope_layers", "0 or 1", |flag| Some(flag.as_u64()? != 0))?;
    let interval = card.size("no_rope_layer_interval")?;
    let turns = |layer: usize| {
        written.as_ref().map_or(!(layer + 1).is_multiple_of(interval), |it| it[layer])
    };
    d.layers
        .iter_mut()
        .enumerate()
        .for_each(|(index, layer)| layer.rope = turns(index).then_some(0));
    if card.flag("use_sliding_window")? {
        d.slide(card, |layer| !turns(layer))?;
    }
    llama(card, d)
}

pub fn gpt_neox(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.names = Names {
        body: &["gpt_neox"],
        embedding: "embed_in",
        attention: "attention",
        final_norm: "final_layer_norm",
    };
    (d.norm, d.mlp, d.mlp_bias) = (Norm::Layer, Mlp::Plain, true);
    d.norms.is_parallel = card.flag("use_parallel_residual")?;
    (d.attention.projections, d.attention.kv_heads) = (Projections::FusedByHead, d.heads);
    d.trains_padding = true;
    d.ropes[0].make_partial(card)?;
    attention_bias(card, d)
}

pub fn cwm(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.mlp_bias = card.flag("mlp_bias")?;
    d.slide(card, |layer| layer % 4 != 0)
}

pub fn seed_oss(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    llama(card, d)?;
    d.attention.output_bias = card.flag("attention_out_bias")?;
    Ok(())
}

pub fn ernie4_5(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    d.attention.is_interleaved = true;
    llama(card, d)
}

pub fn helium(card: &ModelCard, d: &mut Decoder) -> Result<()> {
    ernie4_5(card, d)?;
    d.attention.output_bias = false;
    Ok(())
}
