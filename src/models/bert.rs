//! BERT, with the module paths that transformers gives it.

use serde_json::json;

use super::architecture::{Architecture, Body, Head};
use super::common::{self, Common};
use super::layers::{Activation, Dropout, Linear, Part, Tokens, merge_heads, split_heads};
use super::{ModelCard, Plans};
use crate::args;
use crate::diagnostic::Result;
use crate::graph::{ATTENTION, Args, Module, Node, Tracer};

pub(super) static ARCHITECTURE: Architecture = Architecture {
    model_type: "bert",
    family: "Bert",
    defaults: || {
        json!({
            "vocab_size": 30522, "hidden_size": 768, "intermediate_size": 3072,
            "num_hidden_layers": 12, "num_attention_heads": 12, "hidden_act": "gelu",
            "max_position_embeddings": 512, "rms_norm_eps": 1e-12, "tie_word_embeddings": true,
            "type_vocab_size": 2, "pad_token_id": 0,
        })
    },
    spellings: &[("rms_norm_eps", &["layer_norm_eps"])],
    body: Body::Bert,
};

pub(super) fn build(card: &ModelCard, common: Common, head: Head) -> Result<Box<dyn Module>> {
    card.require("is_decoder", false)?;
    card.require("position_embedding_type", "absolute")?;
    let specific = Specific {
        positions: card.size("max_position_embeddings")?,
        token_types: card.size("type_vocab_size")?,
        head_dim: common.shared_head_dim(card)?,
    };
    let (class, forward): (_, Forward) = match head {
        Head::None => ("BertModel", pooled_model),
        Head::Language => ("BertForMaskedLM", masked_lm),
        Head::Classifier => ("BertForSequenceClassification", classifier),
    };
    Ok(Box::new(Config { common, specific }.module(class, forward)))
}

pub(super) fn plans() -> Plans {
    let columns =
        ["**.query", "**.key", "**.value", "**.intermediate.dense"].map(|glob| (glob, "colwise"));
    Plans {
        embedding: "**.word_embeddings",
        head: "cls.predictions.decoder",
        standard: [&columns[..], &[("**.output.dense", "rowwise")]].concat(),
        ..Plans::default()
    }
}

type Config = common::Config<Specific>;

#[derive(Clone, Copy)]
struct Specific {
    positions: usize,
    token_types: usize,
    head_dim: usize,
}

type Forward = fn(&Config, &mut Tracer, &Args) -> Result<Vec<Node>>;

impl Config {
    fn module(self, class: &'static str, forward: Forward) -> impl Module {
        Part(class, move |t: &mut Tracer, args: &Args| forward(&self, t, args))
    }

    fn dense(&self, inputs: usize, outputs: usize) -> Linear<'static> {
        self.linear(inputs, outputs, true)
    }
}

fn masked_lm(c: &Config, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
    let [hidden] = t.child("bert", &c.module("BertModel", model), args.clone())?;
    let head = c.module("BertOnlyMLMHead", |c, t, args| {
        let head = c.module("BertLMPredictionHead", predictions);
        Ok(t.child::<1>("predictions", &head, args.clone())?.into())
    });
    Ok(t.child::<1>("cls", &head, args![hidden])?.into())
}

fn classifier(c: &Config, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
    let [_, pooled] = t.child("bert", &c.module("BertModel", pooled_model), args.clone())?;
    Ok(t.child::<1>("classifier", &c.dense(c.hidden, c.classes), args![pooled])?.into())
}

fn predictions(c: &Config, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
    let transform = c.module("BertPredictionHeadTransform", |c, t, args| {
        let [x] = t.child("dense", &c.dense(c.hidden, c.hidden), args.clone())?;
        let [x] = t.child("transform_act_fn", &c.activation, args![x])?;
        Ok(t.child::<1>("LayerNorm", &c.layer_norm(), args![x])?.into())
    });
    let [x] = t.child("transform", &transform, args.clone())?;
    let decoder = c.head("bert.embeddings.word_embeddings.weight", true);
    Ok(t.child::<1>("decoder", &decoder, args![x])?.into())
}

fn pooled_model(c: &Config, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
    let pooler = c.module("BertPooler", |c, t, args| {
        let [first] = t.method(args.nodes::<1>()?[0], "select", args![1, 0])?;
        let [x] = t.child("dense", &c.dense(c.hidden, c.hidden), args![first])?;
        Ok(t.child::<1>("activation", &Activation::Tanh, args![x])?.into())
    });
    let hidden = model(c, t, args)?[0];
    let [pooled] = t.child("pooler", &pooler, args![hidden])?;
    Ok(vec![hidden, pooled])
}

fn model(c: &Config, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
    let (given @ Tokens { ids, .. }, types) = (Tokens::of(args), args.node_named("token_type_ids"));
    let padding = given.padding.unwrap_or(ids);
    let args = args![ids; token_type_ids = types, position_ids = given.positions(t)];
    let [x] = t.child("embeddings", &c.module("BertEmbeddings", embeddings), args)?;
    let (batch, length) = (t.shape(ids)[0], t.shape(ids)[1]);
    let [real] = t.method(padding, "to", args!["bool"])?;
    let [mask] = t.method(real, "view", args![batch, 1, 1, length])?;
    let encoder = c.module("BertEncoder", |c, t, args| {
        let [mut x, mask] = args.nodes()?;
        for index in 0..c.layers {
            let args = args![x; attention_mask = mask];
            [x] = t.layer(&format!("layer.{index}"), &c.module("BertLayer", layer), args)?;
        }
        Ok(vec![x])
    });
    Ok(t.child::<1>("encoder", &encoder, args![x; attention_mask = mask])?.into())
}

fn embeddings(c: &Config, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
    let [ids, types, positions] = args.nodes()?;
    let [words] = t.child("word_embeddings", &c.padded_table(), args![ids])?;
    let [types] =
        t.child("token_type_embeddings", &c.table(c.specific.token_types), args![types])?;
    let [x] = t.apply("add", args![words, types])?;
    let [places] =
        t.child("position_embeddings", &c.table(c.specific.positions), args![positions])?;
    let [x] = t.apply("add", args![x, places])?;
    let [x] = t.child("LayerNorm", &c.layer_norm(), args![x])?;
    Ok(t.child::<1>("dropout", &Dropout, args![x])?.into())
}

fn layer(c: &Config, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
    let attention = c.module("BertAttention", |c, t, args| {
        let [x, _] = args.nodes()?;
        let [y] = t.child("self", &c.module("BertSelfAttention", self_attention), args.clone())?;
        Ok(t.child::<1>("output", &c.module("BertSelfOutput", output), args![y; residual = x])?
            .into())
    });
    let intermediate = c.module("BertIntermediate", |c, t, args| {
        let [x] = t.child("dense", &c.dense(c.hidden, c.inner), args.clone())?;
        Ok(t.child::<1>("intermediate_act_fn", &c.activation, args![x])?.into())
    });
    let [x] = t.child("attention", &attention, args.clone())?;
    let [y] = t.child("intermediate", &intermediate, args![x])?;
    Ok(t.child::<1>("output", &c.module("BertOutput", output), args![y; residual = x])?.into())
}

fn self_attention(c: &Config, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
    let [x, mask] = args.nodes()?;
    let [q, k, v] = ["query", "key", "value"].map(|name| {
        let [flat] = t.child(name, &c.dense(c.hidden, c.hidden), args![x])?;
        split_heads(t, flat, c.specific.head_dim)
    });
    let [y] = t.function(ATTENTION, args![q?, k?, v?; attn_mask = mask])?;
    Ok(vec![merge_heads(t, y)?])
}

fn output(c: &Config, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
    let [x, residual] = args.nodes()?;
    let [x] = t.child("dense", &c.dense(t.shape(x)[2], c.hidden), args![x])?;
    let [x] = t.child("dropout", &Dropout, args![x])?;
    let [x] = t.apply("add", args![x, residual])?;
    Ok(t.child::<1>("LayerNorm", &c.layer_norm(), args![x])?.into())
}
