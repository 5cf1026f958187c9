//! Llama, with the module paths that transformers gives it.

use serde_json::Value;

use super::ModelCard;
use super::layers::{Activation, Embedding, Linear};
use crate::args;
use crate::device::{DType, Scalar, Tensor};
use crate::diagnostic::Result;
use crate::graph::{Arg, Args, Module, Node, Tracer};

pub struct Config {
    dtype: DType,
    vocab: usize,
    hidden: usize,
    intermediate: usize,
    layers: usize,
    heads: usize,
    kv_heads: usize,
    head_dim: usize,
    activation: Activation,
    norm_eps: f64,
    rope_theta: f64,
    rope_scaling: Option<Arg>,
    attention_bias: bool,
    mlp_bias: bool,
    tied: bool,
}

impl Config {
    /// Absent keys get the defaults of transformers' `LlamaConfig`.
    pub fn read(card: &ModelCard) -> Result<Self> {
        let (hidden, heads) =
            (card.size("hidden_size", 4096)?, card.size("num_attention_heads", 32)?);
        let kv_heads = card.size("num_key_value_heads", heads)?;
        if heads % kv_heads != 0 {
            let message =
                format!("{heads} attention heads cannot share {kv_heads} key and value heads");
            return Err(card.invalid("num_key_value_heads", message));
        }
        if card.get("head_dim").is_none() && hidden % heads != 0 {
            let message = format!("a hidden size of {hidden} does not divide into {heads} heads");
            return Err(card.invalid("num_attention_heads", message));
        }
        // transformers 5 moved `rope_theta` and `rope_scaling` into `rope_parameters`.
        let rope = card.get("rope_scaling").or(card.get("rope_parameters"));
        let inner_theta = [rope, card.get("rope_parameters")]
            .into_iter()
            .find_map(|rope| rope?.get("rope_theta")?.as_f64());
        Ok(Self {
            dtype: card.dtype()?,
            vocab: card.size("vocab_size", 32000)?,
            hidden,
            intermediate: card.size("intermediate_size", 11008)?,
            layers: card.size("num_hidden_layers", 32)?,
            heads,
            kv_heads,
            head_dim: card.size("head_dim", hidden / heads)?,
            activation: card.read(
                "hidden_act",
                Activation::Silu,
                "silu, relu or a gelu",
                |name| Activation::named(name.as_str()?),
            )?,
            norm_eps: card.number("rms_norm_eps", 1e-6)?,
            rope_theta: inner_theta.map_or_else(|| card.number("rope_theta", 10000.0), Ok)?,
            rope_scaling: rope.and_then(scaling),
            attention_bias: card.flag("attention_bias", false)?,
            mlp_bias: card.flag("mlp_bias", false)?,
            tied: card.flag("tie_word_embeddings", false)?,
        })
    }

    fn linear(&self, inputs: usize, outputs: usize, bias: bool) -> Linear {
        Linear { inputs, outputs, bias, dtype: self.dtype, tied_to: None }
    }
}

/// The rope's type and its numbers, unless it is the plain one.
fn scaling(rope: &Value) -> Option<Arg> {
    let kind =
        rope.get("rope_type").or(rope.get("type"))?.as_str().filter(|&kind| kind != "default")?;
    let numbers = rope.as_object()?.iter().filter(|(key, _)| *key != "rope_theta");
    let numbers =
        numbers.filter_map(|(key, value)| Some((key.clone(), Arg::Float(value.as_f64()?))));
    Some(Arg::Dict([("rope_type".to_owned(), kind.into())].into_iter().chain(numbers).collect()))
}

pub struct ForCausalLm<'a>(pub &'a Config);

impl Module for ForCausalLm<'_> {
    fn class(&self) -> &str {
        "LlamaForCausalLM"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let c = self.0;
        let [hidden] = t.child("model", &Model(c), args.clone())?;
        let head = Linear {
            tied_to: c.tied.then_some("model.embed_tokens.weight"),
            ..c.linear(c.hidden, c.vocab, false)
        };
        Ok(t.child::<1>("lm_head", &head, args![hidden])?.into())
    }
}

pub struct Model<'a>(pub &'a Config);

impl Module for Model<'_> {
    fn class(&self) -> &str {
        "LlamaModel"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [ids, padding]) = (self.0, args.nodes()?);
        let embedding = Embedding { entries: c.vocab, width: c.hidden, dtype: c.dtype };
        let [mut x] = t.child("embed_tokens", &embedding, args![ids])?;
        let [mask] = t.function("causal_mask", args![padding])?;
        let length = t.shape(ids)[1];
        let positions =
            Tensor::from_scalars(DType::I64, vec![1, length], (0..length as i64).map(Scalar::Int));
        let rotary = t.child::<2>("rotary_emb", &Rotary(c), args![; position_ids = positions])?;
        for index in 0..c.layers {
            let args = args![x; attention_mask = mask, position_embeddings = rotary];
            [x] = t.layer(&format!("layers.{index}"), &Layer(c), args)?;
        }
        Ok(t.child::<1>("norm", &Norm(c), args![x])?.into())
    }
}

struct Layer<'a>(&'a Config);

impl Module for Layer<'_> {
    fn class(&self) -> &str {
        "LlamaDecoderLayer"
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
        "LlamaAttention"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [x, mask, cos, sin]) = (self.0, args.nodes()?);
        let (batch, length) = (t.shape(x)[0], t.shape(x)[1]);
        let mut project = |name, heads| -> Result<Node> {
            let [flat] =
                t.child(name, &c.linear(c.hidden, heads * c.head_dim, c.attention_bias), args![x])?;
            let [split] = t.method(flat, "view", args![batch, length, -1, c.head_dim])?;
            t.method(split, "transpose", args![1, 2]).map(|[by_head]| by_head)
        };
        let (q, k, v) = (
            project("q_proj", c.heads)?,
            project("k_proj", c.kv_heads)?,
            project("v_proj", c.kv_heads)?,
        );
        let [q, k] = t.function("apply_rotary", args![q, k, cos, sin])?;
        let [y] = t.function(
            "scaled_dot_product_attention",
            args![q, k, v; attn_mask = mask, enable_gqa = true],
        )?;
        let [y] = t.method(y, "transpose", args![1, 2])?;
        let [y] = t.method(y, "reshape", args![batch, length, -1])?;
        Ok(t.child::<1>(
            "o_proj",
            &c.linear(c.heads * c.head_dim, c.hidden, c.attention_bias),
            args![y],
        )?
        .into())
    }
}

struct Mlp<'a>(&'a Config);

impl Module for Mlp<'_> {
    fn class(&self) -> &str {
        "LlamaMLP"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [x]) = (self.0, args.nodes()?);
        let widen = c.linear(c.hidden, c.intermediate, c.mlp_bias);
        let [gate] = t.child("gate_proj", &widen, args![x])?;
        let [gate] = t.child("act_fn", &c.activation, args![gate])?;
        let [up] = t.child("up_proj", &widen, args![x])?;
        let [gated] = t.apply("mul", args![gate, up])?;
        Ok(t.child::<1>(
            "down_proj",
            &c.linear(c.intermediate, c.hidden, c.mlp_bias),
            args![gated],
        )?
        .into())
    }
}

struct Norm<'a>(&'a Config);

impl Module for Norm<'_> {
    fn class(&self) -> &str {
        "LlamaRMSNorm"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [x]) = (self.0, args.nodes()?);
        let weight = t.parameter("weight", c.dtype, &[c.hidden])?;
        Ok(t.function::<1>("rms_norm", args![x, weight; eps = c.norm_eps])?.into())
    }
}

struct Rotary<'a>(&'a Config);

impl Module for Rotary<'_> {
    fn class(&self) -> &str {
        "LlamaRotaryEmbedding"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [positions]) = (self.0, args.nodes()?);
        let mut args =
            args![positions; dim = c.head_dim, dtype = c.dtype.short(), theta = c.rope_theta];
        if let Some(scaling) = &c.rope_scaling {
            args = args.named("scaling", scaling.clone());
        }
        Ok(t.function::<2>("rotary_tables", args)?.into())
    }
}
