//! GPT-2, with the module paths that transformers gives it.

use serde_json::json;

use super::architecture::{Architecture, Body, Head};
use super::common::{self, Common};
use super::layers::{Dropout, Part, Tokens, adapted, merge_heads, split_heads};
use super::{ModelCard, Plans};
use crate::args;
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::{ATTENTION, Args, Module, Node, Tracer};

pub(super) static ARCHITECTURE: Architecture = Architecture {
    model_type: "gpt2",
    family: "GPT2",
    defaults: || {
        json!({
            "vocab_size": 50257, "hidden_size": 768, "intermediate_size": null,
            "num_hidden_layers": 12, "num_attention_heads": 12, "hidden_act": "gelu_new",
            "max_position_embeddings": 1024, "rms_norm_eps": 1e-5, "tie_word_embeddings": true,
            "scale_attn_weights": true,
        })
    },
    spellings: &[
        ("num_hidden_layers", &["num_hidden_layers", "n_layer"]),
        ("num_attention_heads", &["num_attention_heads", "n_head"]),
        ("hidden_size", &["hidden_size", "n_embd"]),
        ("max_position_embeddings", &["max_position_embeddings", "n_positions"]),
        ("intermediate_size", &["n_inner"]),
        ("hidden_act", &["activation_function"]),
        ("rms_norm_eps", &["layer_norm_epsilon"]),
    ],
    body: Body::Gpt2,
};

pub(super) fn build(card: &ModelCard, common: Common, head: Head) -> Result<Box<dyn Module>> {
    card.require("add_cross_attention", false)?;
    let specific = Specific {
        positions: card.size("max_position_embeddings")?,
        head_dim: common.shared_head_dim(card)?,
        scales_by_width: card.flag("scale_attn_weights")?,
        scales_by_layer: card.flag("scale_attn_by_inverse_layer_idx")?,
    };
    let c = Config { common, specific };
    let classify = move |t: &mut Tracer, args: &Args| {
        let [hidden] = t.child("transformer", &Model(c), args.clone())?;
        Ok(vec![c.classify(t, hidden, Tokens::of(args).ids)?])
    };
    Ok(match head {
        Head::None => Box::new(Model(c)),
        Head::Language => Box::new(LmHeadModel(c)),
        Head::Classifier => Box::new(Part("GPT2ForSequenceClassification", classify)),
    })
}

pub(super) fn plans() -> Plans {
    Plans {
        embedding: "**.wte",
        head: "lm_head",
        standard: vec![("**.c_fc", "colwise"), ("**.c_proj", "rowwise")],
        fused: vec![("**.c_attn", 3)],
        ..Plans::default()
    }
}

type Config = common::Config<Specific>;

#[derive(Clone, Copy)]
struct Specific {
    positions: usize,
    head_dim: usize,
    scales_by_width: bool,
    scales_by_layer: bool,
}

impl Config {
    fn conv(&self, inputs: usize, outputs: usize) -> Conv1d {
        Conv1d { inputs, outputs, dtype: self.dtype }
    }
}

struct LmHeadModel(Config);

impl Module for LmHeadModel {
    fn class(&self) -> &str {
        "GPT2LMHeadModel"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let c = self.0;
        let [hidden] = t.child("transformer", &Model(c), args.clone())?;
        let head = c.head("transformer.wte.weight", false);
        Ok(t.child::<1>("lm_head", &head, args![hidden])?.into())
    }
}

struct Model(Config);

impl Module for Model {
    fn class(&self) -> &str {
        "GPT2Model"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, given) = (&self.0, Tokens::of(args));
        let [tokens] = t.child("wte", &c.table(c.vocab), args![given.ids])?;
        let [places] = t.child("wpe", &c.table(c.specific.positions), args![given.positions(t)])?;
        let [x] = t.apply("add", args![tokens, places])?;
        let [mask] = t.function("causal_mask", given.mask_arguments())?;
        let [mut x] = t.child("drop", &Dropout, args![x])?;
        for index in 0..c.layers {
            [x] =
                t.layer(&format!("h.{index}"), &Block(c, index), args![x; attention_mask = mask])?;
        }
        Ok(t.child::<1>("ln_f", &c.layer_norm(), args![x])?.into())
    }
}

struct Block<'a>(&'a Config, usize);

impl Module for Block<'_> {
    fn class(&self) -> &str {
        "GPT2Block"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [x, mask]) = (self.0, args.nodes()?);
        let [normed] = t.child("ln_1", &c.layer_norm(), args![x])?;
        let [attended] =
            t.child("attn", &Attention(c, self.1), args![normed; attention_mask = mask])?;
        let [x] = t.apply("add", args![attended, x])?;
        let [normed] = t.child("ln_2", &c.layer_norm(), args![x])?;
        let [mixed] = t.child("mlp", &Mlp(c), args![normed])?;
        Ok(t.apply::<1>("add", args![x, mixed])?.into())
    }
}

struct Attention<'a>(&'a Config, usize);

impl Module for Attention<'_> {
    fn class(&self) -> &str {
        "GPT2Attention"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (Self(c, layer), [x, mask]) = (self, args.nodes()?);
        let [fused] = t.child("c_attn", &c.conv(c.hidden, 3 * c.hidden), args![x])?;
        let [q, k, v] = t
            .method::<3>(fused, "chunk", args![3; dim = 2])?
            .map(|flat| split_heads(t, flat, c.specific.head_dim));
        let by_width =
            if c.specific.scales_by_width { (c.specific.head_dim as f64).powf(-0.5) } else { 1.0 };
        let scale = by_width / if c.specific.scales_by_layer { *layer as f64 + 1.0 } else { 1.0 };
        let [y] = t.function(ATTENTION, args![q?, k?, v?; attn_mask = mask, scale = scale])?;
        let y = merge_heads(t, y)?;
        let [y] = t.child("c_proj", &c.conv(c.hidden, c.hidden), args![y])?;
        Ok(t.child::<1>("resid_dropout", &Dropout, args![y])?.into())
    }
}

struct Mlp<'a>(&'a Config);

impl Module for Mlp<'_> {
    fn class(&self) -> &str {
        "GPT2MLP"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (c, [x]) = (self.0, args.nodes()?);
        let [x] = t.child("c_fc", &c.conv(c.hidden, c.inner), args![x])?;
        let [x] = t.child("act", &c.activation, args![x])?;
        let [x] = t.child("c_proj", &c.conv(c.inner, c.hidden), args![x])?;
        Ok(t.child::<1>("dropout", &Dropout, args![x])?.into())
    }
}

/// A linear layer whose weight is stored [in, out].
struct Conv1d {
    inputs: usize,
    outputs: usize,
    dtype: DType,
}

impl Module for Conv1d {
    fn class(&self) -> &str {
        "Conv1D"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let [x] = args.nodes()?;
        let weight = t.parameter("weight", self.dtype, &[self.inputs, self.outputs])?;
        let bias = t.parameter("bias", self.dtype, &[self.outputs])?;
        let [y] = t.function("addmm", args![bias, x, weight])?;
        Ok(vec![adapted(t, x, y, self.dtype)?])
    }
}
