//! Llama and its near relatives, with the module paths that transformers gives them.

use std::collections::hash_map::{Entry, HashMap};

use serde_json::Value;

use super::common::{self, Common, Keys};
use super::layers::{Activation, merge_heads, positions, unflatten_heads};
use super::{Architecture, ModelCard, StandardPlan};
use crate::args;

use crate::diagnostic::Result;
use crate::graph::{ATTENTION, Arg, Args, Module, Node, Tracer};

macro_rules! relative {
    ($family:ident, $model_type:literal, vocab = $vocab:literal, inner = $inner:literal) => {
        Architecture {
            model_type: $model_type,
            classes: [
                concat!(stringify!($family), "ForCausalLM"),
                concat!(stringify!($family), "Model"),
            ],
            inputs: &["input_ids", "attention_mask"],
            keys: Keys {
                layers: ("num_hidden_layers", 32),
                hidden: ("hidden_size", 4096),
                heads: ("num_attention_heads", 32),
                inner: ("intermediate_size", Some($inner)),
                activation: ("hidden_act", Activation::Silu),
                norm_eps: ("rms_norm_eps", 1e-6),
                vocab: $vocab,
                tied: false,
            },
            build: |card, common, has_head| {
                let config =
                    Config { common, specific: Specific::read(card, &common, Family::$family)? };
                Ok(if has_head {
                    Box::new(ForCausalLm(Model(config)))
                } else {
                    Box::new(Model(config))
                })
            },
            is_causal: true,
            standard_plan: &STANDARD_PLAN,
        }
    };
}

pub(super) const LLAMA: Architecture = relative!(Llama, "llama", vocab = 32000, inner = 11008);
pub(super) const MISTRAL: Architecture =
    relative!(Mistral, "mistral", vocab = 32000, inner = 14336);
pub(super) const QWEN2: Architecture = relative!(Qwen2, "qwen2", vocab = 151936, inner = 22016);
pub(super) const QWEN3: Architecture = relative!(Qwen3, "qwen3", vocab = 151936, inner = 22016);

const STANDARD_PLAN: StandardPlan = StandardPlan {
    embedding: "**.embed_tokens",
    head: "lm_head",
    columns: &[
        ("**.q_proj", 1),
        ("**.k_proj", 1),
        ("**.v_proj", 1),
        ("**.gate_proj", 1),
        ("**.up_proj", 1),
    ],
    rows: &["**.o_proj", "**.down_proj"],
    head_norms: &["**.q_norm", "**.k_norm"],
    norms: &["**.input_layernorm", "**.post_attention_layernorm", "**.norm"],
    blocks: &["**.self_attn", "**.mlp"],
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
}

/// The names of a family's classes.
struct Classes {
    causal_lm: String,
    model: String,
    layer: String,
    attention: String,
    mlp: String,
    norm: String,
    rotary: String,
}

type Config = common::Config<Specific>;

struct Specific {
    classes: Classes,
    kv_heads: usize,
    head_dim: usize,
    /// For each layer, how many tokens a query sees, if not all before it.
    windows: Vec<Option<usize>>,
    rope_theta: f64,
    rope_scaling: Option<Arg>,
    /// Otherwise a token attends to those after it too.
    is_causal: bool,
    qkv_bias: bool,
    output_bias: bool,
    mlp_bias: bool,
    has_head_norms: bool,
}

impl Specific {
    /// Absent keys get the defaults of the family's config class in transformers.
    fn read(card: &ModelCard, common: &Common, family: Family) -> Result<Self> {
        use Family::*;

        let heads = common.heads;
        let kv_heads = match family {
            Llama => heads,
            Mistral => 8,
            Qwen2 | Qwen3 => 32,
        };
        let kv_heads = card.nullable_size("num_key_value_heads", kv_heads)?.unwrap_or(heads);
        if !heads.is_multiple_of(kv_heads) {
            let message =
                format!("{heads} attention heads cannot share {kv_heads} key and value heads");
            return Err(card.invalid("num_key_value_heads", message));
        }
        // transformers 5 moved `rope_theta` and `rope_scaling` into `rope_parameters`.
        let is_given = |rope: &&Value| rope.as_object().is_some_and(|keys| !keys.is_empty());
        let rope = card.get("rope_scaling").filter(is_given).or(card.get("rope_parameters"));
        let inner_theta = rope.and_then(|rope| rope.get("rope_theta")?.as_f64());
        let usual_positions = match family {
            Llama => 2048,
            Mistral => 131_072,
            Qwen2 | Qwen3 => 32_768,
        };
        let positions = card.size("max_position_embeddings", usual_positions)?;
        let attention_bias =
            matches!(family, Llama | Qwen3) && card.flag("attention_bias", false)?;
        let [causal_lm, model, layer, attention, mlp, norm, rotary] = [
            "ForCausalLM",
            "Model",
            "DecoderLayer",
            "Attention",
            "MLP",
            "RMSNorm",
            "RotaryEmbedding",
        ]
        .map(|part| format!("{family:?}{part}"));
        Ok(Self {
            classes: Classes { causal_lm, model, layer, attention, mlp, norm, rotary },
            kv_heads,
            head_dim: match card.get("head_dim") {
                None if family != Qwen3 => common.shared_head_dim(card)?,
                _ => card.size("head_dim", 128)?,
            },
            windows: windows(card, family, common.layers)?,
            rope_theta: inner_theta.map_or_else(|| card.number("rope_theta", 10000.0), Ok)?,
            rope_scaling: rope.and_then(|rope| scaling(rope, card, positions)),
            is_causal: card.flag("is_causal", true)?,
            qkv_bias: attention_bias || family == Qwen2,
            output_bias: attention_bias,
            mlp_bias: family == Llama && card.flag("mlp_bias", false)?,
            has_head_norms: family == Qwen3,
        })
    }
}

fn windows(card: &ModelCard, family: Family, layers: usize) -> Result<Vec<Option<usize>>> {
    let is_qwen = matches!(family, Family::Qwen2 | Family::Qwen3);
    if family != Family::Mistral && !(is_qwen && card.flag("use_sliding_window", false)?) {
        return Ok(vec![None; layers]);
    }
    let window = card.nullable_size("sliding_window", 4096)?;
    let first = if is_qwen { card.number("max_window_layers", 28.0)? as usize } else { 0 };
    let slides = |layer: usize| match card.get("layer_types") {
        Some(types) => types[layer] == "sliding_attention",
        None => layer >= first,
    };
    Ok((0..layers).map(|layer| window.filter(|_| slides(layer))).collect())
}

/// The rope's type and its numbers, unless it is the plain one.
fn scaling(rope: &Value, card: &ModelCard, positions: usize) -> Option<Arg> {
    const ORIGINAL: &str = "original_max_position_embeddings";
    let kind =
        rope.get("rope_type").or(rope.get("type"))?.as_str().filter(|&kind| kind != "default")?;
    let mut keys = rope.as_object()?.clone();
    keys.shift_remove("rope_theta");
    if ["llama3", "yarn", "longrope"].contains(&kind) {
        keys.extend(card.get(ORIGINAL).map(|outer| (ORIGINAL.to_owned(), outer.clone())));
        keys.entry(ORIGINAL).or_insert(positions.into());
    }
    let numbers =
        keys.into_iter().filter_map(|(key, value)| Some((key, Arg::Float(value.as_f64()?))));
    Some(Arg::Dict([("rope_type".to_owned(), kind.into())].into_iter().chain(numbers).collect()))
}

struct ForCausalLm(Model);

impl Module for ForCausalLm {
    fn class(&self) -> &str {
        &self.0.0.specific.classes.causal_lm
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let model @ Model(c) = &self.0;
        let [hidden] = t.child("model", model, args.clone())?;
        let head = c.head("model.embed_tokens.weight", false);
        Ok(t.child::<1>("lm_head", &head, args![hidden])?.into())
    }
}

struct Model(Config);

impl Module for Model {
    fn class(&self) -> &str {
        &self.0.specific.classes.model
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [ids, padding]) = (&self.0, args.nodes()?);

        let [mut x] = t.child("embed_tokens", &c.padded_table(None), args![ids])?;
        t.take_length_from(x);
        let mut masks = HashMap::new();
        for &window in &c.specific.windows {
            if let Entry::Vacant(slot) = masks.entry(window) {
                let args = window.map_or(args![padding], |window| args![padding; window = window]);
                let args = if c.specific.is_causal { args } else { args.named("both_ways", true) };
                slot.insert(t.function::<1>("causal_mask", args)?[0]);
            }
        }
        let args = args![; position_ids = positions(t.shape(ids)[1])];
        let rotary = t.child::<2>("rotary_emb", &Rotary(c), args)?;
        for (index, window) in c.specific.windows.iter().enumerate() {
            let args = args![x; attention_mask = masks[window], position_embeddings = rotary];
            [x] = t.layer(&format!("layers.{index}"), &Layer(c), args)?;
        }
        Ok(t.child::<1>("norm", &Norm(c), args![x])?.into())
    }
}

struct Layer<'a>(&'a Config);

impl Module for Layer<'_> {
    fn class(&self) -> &str {
        &self.0.specific.classes.layer
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [x, mask, cos, sin]) = (self.0, args.nodes()?);
        let [normed] = t.child("input_layernorm", &Norm(c), args![x])?;
        let args = args![normed; attention_mask = mask, position_embeddings = [cos, sin]];
        let [attended] = t.child("self_attn", &Attention(c), args)?;
        let [x] = t.apply("add", args![x, attended])?;
        let [normed] = t.child("post_attention_layernorm", &Norm(c), args![x])?;
        let [mixed] = t.child("mlp", &Mlp(c), args![normed])?;
        Ok(t.apply::<1>("add", args![x, mixed])?.into())
    }
}

struct Attention<'a>(&'a Config);

impl Module for Attention<'_> {
    fn class(&self) -> &str {
        &self.0.specific.classes.attention
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [x, mask, cos, sin]) = (self.0, args.nodes()?);
        t.take_length_from(x);
        let mut project = |name, heads, norm: Option<&str>| -> Result<Node> {
            let [flat] = t.child(
                name,
                &c.linear(c.hidden, heads * c.specific.head_dim, c.specific.qkv_bias),
                args![x],
            )?;
            let mut split = unflatten_heads(t, flat, c.specific.head_dim)?;
            if let Some(norm) = norm.filter(|_| c.specific.has_head_norms) {
                [split] = t.child(norm, &Norm(c), args![split])?;
            }
            t.method(split, "transpose", args![1, 2]).map(|[by_head]| by_head)
        };
        let (q, k, v) = (
            project("q_proj", c.heads, Some("q_norm"))?,
            project("k_proj", c.specific.kv_heads, Some("k_norm"))?,
            project("v_proj", c.specific.kv_heads, None)?,
        );
        let [q] = t.function("apply_rotary", args![q, cos, sin])?;
        let [k] = t.function("apply_rotary", args![k, cos, sin])?;
        let [y] = t.function(ATTENTION, args![q, k, v; attn_mask = mask, enable_gqa = true])?;
        let y = merge_heads(t, y)?;
        let output = c.linear(c.heads * c.specific.head_dim, c.hidden, c.specific.output_bias);
        Ok(t.child::<1>("o_proj", &output, args![y])?.into())
    }
}

struct Mlp<'a>(&'a Config);

impl Module for Mlp<'_> {
    fn class(&self) -> &str {
        &self.0.specific.classes.mlp
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [x]) = (self.0, args.nodes()?);
        let widen = c.linear(c.hidden, c.inner, c.specific.mlp_bias);
        let [gate] = t.child("gate_proj", &widen, args![x])?;
        let [gate] = t.child("act_fn", &c.activation, args![gate])?;
        let [up] = t.child("up_proj", &widen, args![x])?;
        let [gated] = t.apply("mul", args![gate, up])?;
        let narrow = c.linear(c.inner, c.hidden, c.specific.mlp_bias);
        Ok(t.child::<1>("down_proj", &narrow, args![gated])?.into())
    }
}

struct Norm<'a>(&'a Config);

impl Module for Norm<'_> {
    fn class(&self) -> &str {
        &self.0.specific.classes.norm
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [x]) = (self.0, args.nodes()?);
        let width = t.shape(x).last().copied().unwrap_or(1);
        let weight = t.parameter("weight", c.dtype, &[width])?;
        Ok(t.function::<1>("rms_norm", args![x, weight; eps = c.norm_eps])?.into())
    }
}

struct Rotary<'a>(&'a Config);

impl Module for Rotary<'_> {
    fn class(&self) -> &str {
        &self.0.specific.classes.rotary
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [positions]) = (self.0, args.nodes()?);
        let (dim, theta) = (c.specific.head_dim, c.specific.rope_theta);
        let mut args = args![positions; dim = dim, dtype = c.dtype.short(), theta = theta];
        if let Some(scaling) = &c.specific.rope_scaling {
            args = args.named("scaling", scaling.clone());
        }
        Ok(t.function::<2>("rotary_tables", args)?.into())
    }
}
