//! A decoder's MLP, dense or a mixture of experts.

use super::Decoder;
use super::spec::{Experts, Mlp, Router, Shared};
use crate::args;
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::{Node, Tracer};
use crate::models::layers::{Activation, scaled};

impl Decoder {
    pub(super) fn dense(&self, t: &mut Tracer, name: &str, x: Node, inner: usize) -> Result<Node> {
        let (bias, hidden) = (self.mlp_bias, self.hidden);
        let activate =
            |t: &mut Tracer, name, x| t.child(name, &self.activation, args![x]).map(|[y]| y);
        let [y] = self.call(t, (name, "MLP"), args![x], |t, args| {
            let [x] = args.nodes()?;
            let (gate, up) = match self.mlp {
                Mlp::Plain => {
                    let wide = self.project(t, "dense_h_to_4h", x, inner, bias)?;
                    let wide = activate(t, "act", wide)?;
                    return Ok([self.project(t, "dense_4h_to_h", wide, hidden, bias)?]);
                }
                Mlp::Gated => {
                    let gate = self.project(t, "gate_proj", x, inner, bias)?;
                    (activate(t, "act_fn", gate)?, self.project(t, "up_proj", x, inner, bias)?)
                }
                Mlp::FusedGated => {
                    let both = self.project(t, "gate_up_proj", x, 2 * inner, bias)?;
                    let [gate, up] = t.method(both, "chunk", args![2; dim = -1])?;
                    (activate(t, "activation_fn", gate)?, up)
                }
            };
            let [gated] = t.apply("mul", args![gate, up])?;
            Ok([self.project(t, "down_proj", gated, hidden, bias)?])
        })?;
        Ok(y)
    }

    pub(super) fn mixture(&self, t: &mut Tracer, x: Node, experts: &Experts) -> Result<Node> {
        let router = if experts.clamp.is_some() { "router" } else { "gate" };
        let [y] = self.call(t, ("mlp", "SparseMoeBlock"), args![x], |t, args| {
            let [x] = args.nodes()?;
            let [_, weights, index] =
                self.call(t, (router, "TopKRouter"), args![x], |t, args| {
                    self.choose(t, args.nodes::<1>()?[0], experts)
                })?;
            let args = args![x; top_k_index = index, top_k_weights = weights];
            let [routed] = self.call(t, ("experts", "Experts"), args, |t, args| {
                self.experts(t, args.nodes()?, experts)
            })?;
            let shared = match experts.shared {
                None => return Ok([routed]),
                Some(Shared::Added(inner)) => self.dense(t, "shared_experts", x, inner)?,
                Some(Shared::Gated(inner)) => {
                    let shared = self.dense(t, "shared_expert", x, inner)?;
                    let logit = self.project(t, "shared_expert_gate", x, 1, false)?;
                    let [gate] = t.function("sigmoid", args![logit])?;
                    t.apply::<1>("mul", args![gate, shared])?[0]
                }
            };
            t.apply("add", args![routed, shared])
        })?;
        Ok(y)
    }

    /// The logits, and the weights and the numbers of each token's experts.
    fn choose(&self, t: &mut Tracer, mut x: Node, experts: &Experts) -> Result<[Node; 3]> {
        let mut weight = t.parameter("weight", self.dtype, &[experts.count, self.hidden])?;
        let call = |t: &mut Tracer, op, args| t.function(op, args).map(|[result]| result);
        if matches!(experts.router, Router::Sigmoid { .. }) {
            (x, weight) = (call(t, "to", args![x, "f32"])?, call(t, "to", args![weight, "f32"])?);
        }
        let mut args = args![x, weight];
        if experts.clamp.is_some() {
            args = args.arg(t.parameter("bias", self.dtype, &[experts.count])?);
        }
        let (logits, k) = (call(t, "linear", args)?, experts.per_token);
        let (scores, choice) = match experts.router {
            Router::TopThenSoftmax => (logits, args![logits, k]),
            Router::Softmax { .. } => {
                let wide = call(t, "to", args![logits, "f32"])?;
                let scores = call(t, "softmax", args![wide, -1])?;
                (scores, args![scores, k])
            }
            Router::Sigmoid { groups, kept_groups, .. } => {
                let scores = call(t, "sigmoid", args![logits])?;
                let bias = t.buffer("e_score_correction_bias", DType::F32, &[experts.count])?;
                (scores, args![scores, k; bias = bias, groups = groups, kept_groups = kept_groups])
            }
        };
        let index = call(t, "top_experts", choice)?;
        let mut weights = call(t, "take_scores", args![scores, index])?;
        let (renormalizes, scale) = match experts.router {
            Router::TopThenSoftmax => {
                return Ok([logits, call(t, "softmax", args![weights, -1])?, index]);
            }
            Router::Softmax { renormalizes } => (renormalizes, None),
            Router::Sigmoid { renormalizes, scale, .. } => (renormalizes, Some(scale)),
        };
        if renormalizes {
            let total = call(t, "sum", args![weights, -1; keepdim = true])?;
            [weights] = t.apply("div", args![weights, total])?;
        }
        Ok([logits, scaled(t, weights, scale)?, index])
    }

    fn experts(
        &self,
        t: &mut Tracer,
        [x, index, weights]: [Node; 3],
        experts: &Experts,
    ) -> Result<[Node; 1]> {
        let (&Experts { count, inner, .. }, hidden) = (experts, self.hidden);
        let [copies] = t.function("dispatch", args![x, index])?;
        let mut parameter =
            |name, shape: &[usize]| t.parameter(name, self.dtype, &[&[count], shape].concat());
        let args = match experts.clamp {
            Some((limit, alpha)) => args![
                copies, index,
                parameter("gate_up_proj", &[hidden, 2 * inner])?, parameter("down_proj", &[inner, hidden])?,
                parameter("gate_up_proj_bias", &[2 * inner])?, parameter("down_proj_bias", &[hidden])?;
                limit = limit, alpha = alpha
            ],
            None => {
                let activation = match self.activation {
                    Activation::Silu => "silu",
                    Activation::Relu => "relu",
                    Activation::Gelu => "gelu",
                    Activation::GeluTanh => "gelu_tanh",
                    Activation::Tanh => "tanh",
                };
                let gate_up = parameter("gate_up_proj", &[2 * inner, hidden])?;
                args![copies, index, gate_up, parameter("down_proj", &[hidden, inner])?; activation = activation]
            }
        };
        let [outputs] = t.function("grouped_mlp", args)?;
        t.function("combine", args![outputs, weights])
    }
}
