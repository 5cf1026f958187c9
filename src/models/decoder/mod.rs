//! Decoders, traced from their spec, with the module paths that transformers gives them.

mod attention;
mod differences;
mod mlp;
mod plans;
mod rope;
mod shrink;
mod spec;
mod types;

use std::collections::hash_map::{Entry, HashMap};

pub use spec::Decoder;
use spec::{Layer, Norm};
pub use types::TYPES;

use super::ModelCard;
use super::architecture::Head;
use super::layers::{Embedding, LayerNorm, Part, Tokens, scaled};
use crate::args;
use crate::diagnostic::{Diagnostic, Result};
use crate::graph::{Args, Module, Node, ROPE_TYPES, Tracer};

pub struct WithHead {
    pub class: String,
    pub head: Head,
    pub decoder: Decoder,
}

impl Module for WithHead {
    fn class(&self) -> &str {
        &self.class
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (d, body) = (&self.decoder, self.decoder.names.body);
        if self.head == Head::None {
            return Ok(vec![d.body(t, args, &body[1..])?]);
        }
        let hidden = d.body(t, args, body)?;
        if self.head == Head::Classifier {
            return Ok(vec![d.classify(t, hidden, Tokens::of(args).ids)?]);
        }
        let table = format!("{}.{}.weight", body.join("."), d.names.embedding);
        let [logits] = t.child("lm_head", &d.head(&table, false), args![hidden])?;
        let logits = scaled(t, logits, d.logit_scale)?;
        let Some(cap) = d.logit_cap else { return Ok(vec![logits]) };
        let [shrunk] = t.apply("div", args![logits, cap])?;
        let [squashed] = t.function("tanh", args![shrunk])?;
        Ok(vec![scaled(t, squashed, Some(cap))?])
    }
}

impl Decoder {
    /// What changes a run's result and is not modelled, although the plan's figures hold.
    pub fn unmodelled(&self, card: &ModelCard) -> Vec<Diagnostic> {
        const ROUTER_LOSS: &str = "output_router_logits";
        let is_unknown = |kind: &&str| *kind != "default" && !ROPE_TYPES.contains(kind);
        let rope = self.ropes.iter().map(|rope| &rope.kind[..]).find(is_unknown).map(|kind| {
            let key =
                if card.get("rope_scaling").is_some() { "rope_scaling" } else { "rope_parameters" };
            card.unsupported(key, format!("the rope type `{kind}` is not modelled"))
                .help("the model can be planned, but not run")
        });
        let router_loss =
            (self.experts.is_some() && card.flag(ROUTER_LOSS).unwrap_or(false)).then(|| {
                card.unsupported(ROUTER_LOSS, "the routers' balancing loss is not modelled")
                    .help("the job's loss and its routers' gradients will differ from those here")
            });
        rope.into_iter().chain(router_loss).collect()
    }

    /// Calls a module of the class that is named after the family and `kind`.
    fn call<const N: usize>(
        &self,
        t: &mut Tracer,
        (name, kind): (&str, &str),
        args: Args,
        forward: impl Fn(&mut Tracer, &Args) -> Result<[Node; N]>,
    ) -> Result<[Node; N]> {
        let forward = |t: &mut Tracer, args: &Args| forward(t, args).map(Vec::from);
        t.child(name, &Part(&[self.family, kind].concat(), forward), args)
    }

    /// The layers, inside the modules of these names.
    fn body(&self, t: &mut Tracer, args: &Args, around: &[&str]) -> Result<Node> {
        let [name, inner @ ..] = around else { return self.stack(t, Tokens::of(args)) };
        let [hidden] = self
            .call(t, (name, "Model"), args.clone(), |t, args| Ok([self.body(t, args, inner)?]))?;
        Ok(hidden)
    }

    fn stack(&self, t: &mut Tracer, tokens: Tokens) -> Result<Node> {
        let table = if self.trains_padding { self.table(self.vocab) } else { self.padded_table() };
        let table = Embedding { scale: self.embedding_scale, ..table };
        let [rows] = t.child(self.names.embedding, &table, args![tokens.ids])?;
        t.take_length_from(rows);
        let mut x = scaled(t, rows, self.input_scale)?;
        let mut masks = HashMap::new();
        for &Layer { window, .. } in &self.layers {
            if let Entry::Vacant(slot) = masks.entry(window) {
                let mut args = window
                    .iter()
                    .fold(tokens.mask_arguments(), |args, &window| args.named("window", window));
                if self.attention.sees_both_ways {
                    args = args.named("both_ways", true);
                }
                slot.insert(t.function::<1>("causal_mask", args)?[0]);
            }
        }
        let (span, mut tables) = (self.position_span.unwrap_or(t.shape(x)[1]), Vec::new());
        for rope in &self.ropes {
            let args = args![; position_ids = tokens.positions(t)];
            tables.push(self.call::<2>(
                t,
                ("rotary_emb", "RotaryEmbedding"),
                args,
                |t, args| {
                    let [positions] = args.nodes()?;
                    t.function(
                        "rotary_tables",
                        rope.arguments(
                            positions.into(),
                            self.attention.head_dim,
                            span,
                            self.dtype.short(),
                        ),
                    )
                },
            )?);
        }
        let class = [self.family, "DecoderLayer"].concat();
        for (index, layer) in self.layers.iter().enumerate() {
            let args = args![x; attention_mask = masks[&layer.window]];
            let args = layer
                .rope
                .iter()
                .fold(args, |args, &rope| args.named("position_embeddings", tables[rope]));
            let module =
                Part(&class, |t: &mut Tracer, args: &Args| Ok(vec![self.layer(t, args, layer)?]));
            [x] = t.layer(&format!("layers.{index}"), &module, args)?;
        }
        self.norm(t, Some(self.names.final_norm), x)
    }

    fn layer(&self, t: &mut Tracer, args: &Args, layer: &Layer) -> Result<Node> {
        let (input, norms) = (args.all_nodes()[0], self.norms);
        let add = |t: &mut Tracer, stream: Node, block: Node, norm| {
            let block = self.norm(t, norm, block)?;
            let block = scaled(t, block, self.residual_scale)?;
            t.apply("add", args![stream, block]).map(|[sum]| sum)
        };
        let mut args = args.clone();
        args.positional[0] = self.norm(t, norms.attention[0], input)?.into();
        let [attended] = self.call(t, (self.names.attention, "Attention"), args, |t, args| {
            Ok([self.attend(t, args)?])
        })?;
        let stream = add(t, input, attended, norms.attention[1])?;
        let normed = self.norm(t, norms.mlp[0], if norms.is_parallel { input } else { stream })?;
        let mixed = match self.experts.as_ref().filter(|_| layer.has_experts) {
            Some(experts) => self.mixture(t, normed, experts)?,
            None => self.dense(t, "mlp", normed, self.inner)?,
        };
        add(t, stream, mixed, norms.mlp[1])
    }

    /// With no name, there is none.
    fn norm(&self, t: &mut Tracer, name: Option<&str>, x: Node) -> Result<Node> {
        name.map_or(Ok(x), |name| self.norm_with(t, name, x, self.norm_eps))
    }

    fn norm_with(&self, t: &mut Tracer, name: &str, x: Node, eps: f64) -> Result<Node> {
        let width = t.shape(x).last().copied().unwrap_or(1);
        let [normed] = match self.norm {
            Norm::Layer => t.child(name, &LayerNorm { width, eps, dtype: self.dtype }, args![x])?,
            Norm::Rms | Norm::RmsFromOne => {
                self.call(t, (name, "RMSNorm"), args![x], |t, args| {
                    let ([x], weight) =
                        (args.nodes()?, t.parameter("weight", self.dtype, &[width])?);
                    let args = args![x, weight; eps = eps];
                    t.function(
                        "rms_norm",
                        if self.norm == Norm::Rms { args } else { args.named("offset", 1.0) },
                    )
                })?
            }
        };
        Ok(normed)
    }

    /// A linear layer from the last dim of `x`.
    fn project(
        &self,
        t: &mut Tracer,
        name: &str,
        x: Node,
        outputs: usize,
        bias: bool,
    ) -> Result<Node> {
        let inputs = t.shape(x).last().copied().unwrap_or(1);
        t.child(name, &self.linear(inputs, outputs, bias), args![x]).map(|[y]| y)
    }
}
