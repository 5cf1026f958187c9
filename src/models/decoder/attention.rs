//! A decoder's attention.

use super::Decoder;
use super::spec::{Latent, Projections, QkNorm};
use crate::args;
use crate::diagnostic::Result;
use crate::graph::{ATTENTION, Args, Node, Tracer};
use crate::models::layers::{merge_heads, split_heads, unflatten_heads};

/// The config's `rms_norm_eps` does not reach the latents' norms.
const LATENT_EPS: f64 = 1e-6;

impl Decoder {
    /// `args` are the input, the mask, and the rotary tables if the layer has them.
    pub(super) fn attend(&self, t: &mut Tracer, args: &Args) -> Result<Node> {
        let (given, attention) = (args.all_nodes(), &self.attention);
        let (x, mask, tables) = (given[0], given[1], &given[2..]);
        t.take_length_from(x);
        let [q, k, v] = match attention.projections {
            Projections::Latent(latent) => self.latent_heads(t, x, tables, latent)?,
            _ => {
                let [q, k, v] = self.heads(t, x)?;
                [self.turn(t, q, tables)?, self.turn(t, k, tables)?, v]
            }
        };
        let mut args = args![q, k, v; attn_mask = mask, enable_gqa = true];
        for (name, number) in [("scale", attention.scale), ("softcap", attention.score_cap)] {
            args = number.iter().fold(args, |args, &number| args.named(name, number));
        }
        if attention.has_sinks {
            args = args.named("sinks", t.parameter("sinks", self.dtype, &[self.heads])?);
        }
        let [y] = t.function(ATTENTION, args)?;
        let y = merge_heads(t, y)?;
        let is_neox = matches!(attention.projections, Projections::FusedByHead);
        self.project(
            t,
            if is_neox { "dense" } else { "o_proj" },
            y,
            self.hidden,
            attention.output_bias,
        )
    }

    /// Queries, keys and values, each as [batch, heads, length, width].
    fn heads(&self, t: &mut Tracer, x: Node) -> Result<[Node; 3]> {
        let (head_dim, bias) = (self.attention.head_dim, self.attention.qkv_bias);
        let [queries, keys] = [self.heads, self.attention.kv_heads].map(|heads| heads * head_dim);
        match self.attention.projections {
            Projections::Fused => {
                let fused = self.project(t, "qkv_proj", x, queries + 2 * keys, bias)?;
                let [q, k, v] = t.method(fused, "split", args![[queries, keys, keys]; dim = -1])?;
                Ok([
                    split_heads(t, q, head_dim)?,
                    split_heads(t, k, head_dim)?,
                    split_heads(t, v, head_dim)?,
                ])
            }
            Projections::FusedByHead => {
                let fused = self.project(t, "query_key_value", x, 3 * queries, bias)?;
                let by_head = split_heads(t, fused, 3 * head_dim)?;
                t.method(by_head, "chunk", args![3; dim = -1])
            }
            _ => Ok([
                self.projected_heads(t, x, ("q_proj", Some("q_norm")), queries)?,
                self.projected_heads(t, x, ("k_proj", Some("k_norm")), keys)?,
                self.projected_heads(t, x, ("v_proj", None), keys)?,
            ]),
        }
    }

    fn projected_heads(
        &self,
        t: &mut Tracer,
        x: Node,
        (name, norm): (&str, Option<&str>),
        features: usize,
    ) -> Result<Node> {
        let attention = &self.attention;
        let norm_over = |kind| norm.filter(|_| attention.qk_norm == Some(kind));
        let flat = self.project(t, name, x, features, attention.qkv_bias)?;
        let mut flat = self.norm(t, norm_over(QkNorm::AllHeads), flat)?;
        if let Some(limit) = attention.clip {
            [flat] = t.function("minimum", args![flat, limit])?;
            [flat] = t.function("maximum", args![flat, -limit])?;
        }
        let split = unflatten_heads(t, flat, attention.head_dim)?;
        let split = self.norm(t, norm_over(QkNorm::EachHead), split)?;
        t.method(split, "transpose", args![1, 2]).map(|[by_head]| by_head)
    }

    fn turn(&self, t: &mut Tracer, heads: Node, tables: &[Node]) -> Result<Node> {
        let &[cos, sin] = tables else { return Ok(heads) };
        let is_latent = matches!(self.attention.projections, Projections::Latent(_));
        let flags = [("interleaved", self.attention.is_interleaved), ("at_end", is_latent)];
        let set = flags.into_iter().filter(|(_, is_set)| *is_set);
        let args = set.fold(args![heads, cos, sin], |args, (flag, _)| args.named(flag, true));
        t.function("apply_rotary", args).map(|[turned]| turned)
    }

    fn latent_heads(
        &self,
        t: &mut Tracer,
        x: Node,
        tables: &[Node],
        latent: Latent,
    ) -> Result<[Node; 3]> {
        let Latent { query_rank, kv_rank, unturned_dim, value_dim } = latent;
        let (turned_dim, bias) = (self.attention.head_dim, self.attention.qkv_bias);
        let (batch, length, width) = (t.shape(x)[0], t.shape(x)[1], unturned_dim + turned_dim);
        let q = match query_rank {
            Some(rank) => {
                let narrow = self.project(t, "q_a_proj", x, rank, bias)?;
                let narrow = self.norm_with(t, "q_a_layernorm", narrow, LATENT_EPS)?;
                self.project(t, "q_b_proj", narrow, self.heads * width, false)?
            }
            None => self.project(t, "q_proj", x, self.heads * width, false)?,
        };
        let q = split_heads(t, q, width)?;
        let q = self.turn(t, q, tables)?;

        let both = self.project(t, "kv_a_proj_with_mqa", x, kv_rank + turned_dim, bias)?;
        let [narrow, shared_key] =
            t.method(both, "split", args![[kv_rank, turned_dim]; dim = -1])?;
        let narrow = self.norm_with(t, "kv_a_layernorm", narrow, LATENT_EPS)?;
        let wide =
            self.project(t, "kv_b_proj", narrow, self.heads * (unturned_dim + value_dim), false)?;
        let wide = split_heads(t, wide, unturned_dim + value_dim)?;
        let [unturned, v] = t.method(wide, "split", args![[unturned_dim, value_dim]; dim = -1])?;

        let [shared_key] = t.method(shared_key, "view", args![batch, 1, length, turned_dim])?;
        let shared_key = self.turn(t, shared_key, tables)?;
        let [turned] =
            t.method(shared_key, "expand", args![batch, self.heads, length, turned_dim])?;
        let [k] = t.function("cat", args![[unturned, turned]; dim = -1])?;
        Ok([q, k, v])
    }
}
