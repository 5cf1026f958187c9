//! What a decoder is made of. Llama's is read here, and each type then says how it differs.

use super::rope::Rope;
use crate::diagnostic::Result;
use crate::models::ModelCard;
use crate::models::architecture::{Architecture, Body};
use crate::models::common::Common;

pub struct Decoder {
    pub common: Common,
    pub family: &'static str,
    /// The largest position of the batch, plus 1, if that is not its length.
    pub position_span: Option<usize>,
    pub names: Names,
    pub norm: Norm,
    pub norms: Norms,
    pub attention: Attention,
    pub mlp: Mlp,
    pub mlp_bias: bool,
    pub experts: Option<Experts>,
    pub layers: Vec<Layer>,
    /// Each layer uses one of these, or none.
    pub ropes: Vec<Rope>,
    /// The embedding has no `padding_idx`.
    pub trains_padding: bool,
    /// What the embedding multiplies its rows by, and what the model then does.
    pub embedding_scale: Option<f64>,
    pub input_scale: Option<f64>,
    /// What each block's output is multiplied by.
    pub residual_scale: Option<f64>,
    pub logit_scale: Option<f64>,
    pub logit_cap: Option<f64>,
    /// Globs that transformers' own plan has no style for, although it has for their like.
    pub unplanned: &'static [&'static str],
}

pub struct Names {
    /// The modules around the layers, the outermost first.
    pub body: &'static [&'static str],
    pub embedding: &'static str,
    pub attention: &'static str,
    pub final_norm: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Norm {
    Rms,
    /// Its scale is 1 + its weight.
    RmsFromOne,
    Layer,
}

/// The names of the norms before and after a layer's attention, and before and after its MLP.
#[derive(Clone, Copy)]
pub struct Norms {
    pub attention: [Option<&'static str>; 2],
    pub mlp: [Option<&'static str>; 2],
    /// Both blocks read the layer's input.
    pub is_parallel: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Layer {
    /// How many tokens a query sees, if not all before it.
    pub window: Option<usize>,
    pub rope: Option<usize>,
    pub has_experts: bool,
}

#[derive(Default)]
pub struct Attention {
    pub projections: Projections,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub qkv_bias: bool,
    pub output_bias: bool,
    pub qk_norm: Option<QkNorm>,
    /// Queries, keys and values are clamped to this size.
    pub clip: Option<f64>,
    pub scale: Option<f64>,
    pub score_cap: Option<f64>,
    pub has_sinks: bool,
    /// Rotary turns adjacent channels into each other.
    pub is_interleaved: bool,
    pub sees_both_ways: bool,
}

#[derive(Clone, Copy, Default)]
pub enum Projections {
    #[default]
    Separate,
    /// One matrix, with all queries, then all keys, then all values.
    Fused,
    /// One matrix, with a query, a key and a value for each head.
    FusedByHead,
    Latent(Latent),
}

/// Multi-head latent attention. The attention's `head_dim` is the part of a head that rotary turns.
#[derive(Clone, Copy)]
pub struct Latent {
    pub query_rank: Option<usize>,
    pub kv_rank: usize,
    pub unturned_dim: usize,
    pub value_dim: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum QkNorm {
    EachHead,
    AllHeads,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mlp {
    Gated,
    /// Gate and up are one matrix.
    FusedGated,
    Plain,
}

pub struct Experts {
    pub count: usize,
    pub per_token: usize,
    pub inner: usize,
    pub router: Router,
    pub shared: Option<Shared>,
    /// gpt-oss's `swiglu_limit` and `swiglu_alpha`. Its experts and its router have biases too.
    pub clamp: Option<(f64, f64)>,
}

#[derive(Clone, Copy)]
pub enum Router {
    Softmax {
        renormalizes: bool,
    },
    /// The softmax is over the chosen experts alone.
    TopThenSoftmax,
    Sigmoid {
        groups: usize,
        kept_groups: usize,
        renormalizes: bool,
        scale: f64,
    },
}

/// An MLP that every token goes through, by its width.
#[derive(Clone, Copy)]
pub enum Shared {
    Added(usize),
    Gated(usize),
}

impl std::ops::Deref for Decoder {
    type Target = Common;

    fn deref(&self) -> &Common {
        &self.common
    }
}

impl Decoder {
    pub fn read(card: &ModelCard, architecture: &Architecture) -> Result<Self> {
        let common = Common::read(card)?;
        card.require("per_layer_config", serde_json::Map::new())?;
        let mut decoder = Self {
            common,
            family: architecture.family,
            position_span: None,
            names: Names {
                body: &["model"],
                embedding: "embed_tokens",
                attention: "self_attn",
                final_norm: "norm",
            },
            norm: Norm::Rms,
            norms: Norms {
                attention: [Some("input_layernorm"), None],
                mlp: [Some("post_attention_layernorm"), None],
                is_parallel: false,
            },
            attention: Attention::read(card, &common)?,
            mlp: Mlp::Gated,
            mlp_bias: false,
            experts: None,
            layers: vec![Layer { rope: Some(0), ..Layer::default() }; common.layers],
            ropes: vec![Rope::read(card)?],
            trains_padding: false,
            embedding_scale: None,
            input_scale: None,
            residual_scale: None,
            logit_scale: None,
            logit_cap: None,
            unplanned: &[],
        };
        if let Body::Decoder(differ) = architecture.body {
            differ(card, &mut decoder)?;
        }
        Ok(decoder)
    }

    /// `layer_types` says which layers have a window. Without it, those do that `usually` slide.
    pub fn slide(&mut self, card: &ModelCard, usually: impl Fn(usize) -> bool) -> Result<()> {
        let slides = |kind: &serde_json::Value| match kind.as_str()? {
            "sliding_attention" => Some(true),
            "full_attention" => Some(false),
            _ => None,
        };
        let written =
            card.by_layer("layer_types", "full_attention or sliding_attention", slides)?;
        for (index, layer) in self.layers.iter_mut().enumerate() {
            if written.as_ref().map_or_else(|| usually(index), |types| types[index]) {
                layer.window = card.optional_size("sliding_window")?;
            }
        }
        Ok(())
    }

    /// Gives every layer experts, whose width is the value of `inner_key`.
    pub fn route(
        &mut self,
        card: &ModelCard,
        inner_key: &str,
        router: Router,
    ) -> Result<&mut Experts> {
        let (count, per_token) = (card.size("num_experts")?, card.size("num_experts_per_tok")?);
        if per_token > count {
            return Err(card.invalid(
                "num_experts_per_tok",
                format!("a token cannot go to {per_token} of {count} experts"),
            ));
        }
        self.layers.iter_mut().for_each(|layer| layer.has_experts = true);
        let inner = card.size(inner_key)?;
        Ok(self.experts.insert(Experts {
            count,
            per_token,
            inner,
            router,
            shared: None,
            clamp: None,
        }))
    }

    pub fn keep_dense(&mut self, is_dense: impl Fn(usize) -> bool) {
        self.layers
            .iter_mut()
            .enumerate()
            .for_each(|(index, layer)| layer.has_experts &= !is_dense(index));
    }

    /// Whether the projections into attention, and the one out of it, have a bias.
    pub fn bias(&mut self, qkv: bool, output: bool) {
        (self.attention.qkv_bias, self.attention.output_bias) = (qkv, output);
    }
}

impl Attention {
    fn read(card: &ModelCard, common: &Common) -> Result<Self> {
        let heads = common.heads;
        let kv_heads = card.optional_size("num_key_value_heads")?.unwrap_or(heads);
        if !heads.is_multiple_of(kv_heads) {
            let message =
                format!("{heads} attention heads cannot share {kv_heads} key and value heads");
            return Err(card.invalid("num_key_value_heads", message));
        }
        Ok(Self {
            kv_heads,
            head_dim: card
                .optional_size("head_dim")?
                .map_or_else(|| common.shared_head_dim(card), Ok)?,
            sees_both_ways: card.get("is_causal").is_some() && !card.flag("is_causal")?,
            ..Self::default()
        })
    }
}
