//! The experts of one block, as one op. The expert is a reduced dim: a rank gives zeros for the
//! tokens whose experts it does not hold.

use candle_core::{D, DType as Stored, Tensor};
use candle_nn::ops::sigmoid;

use super::gradient::indicator;
use super::linear::{product, summed_outer_products};
use super::routing::ending_in;
use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op, Saved, unary};
use crate::device::math;
use crate::diagnostic::Result;
use crate::graph::rule::FactorKind::{Reduced, Whole};
use crate::graph::rule::{Dim, Linearity, OpKind, Rule, bad_operands};
use crate::layout::Reduce;

// Each token goes through the gated MLP that `index` names. With `limit` and `alpha` the experts are
// gpt-oss's: their matrices are [in, out], gate and up alternate, and both are clamped.
pub const OPS: &[Op] = &[Op {
    name: "grouped_mlp",
    parameters: &[
        "input",
        "index",
        "gate_up",
        "down",
        "gate_up_bias",
        "down_bias",
        "activation",
        "limit",
        "alpha",
    ],
    rule,
    run,
    gradient: Gradient::all(gradients).saving(&[Saved::Operand(0), Saved::ExpertsInner(4)]),
}];

const MATRICES: [&str; 2] = ["gate_up", "down"];
const BIASES: [&str; 2] = ["gate_up_bias", "down_bias"];

#[derive(Clone, Copy)]
enum Gate {
    /// An activation and its slope.
    Plain([unary::Function; 2]),
    Clamped {
        limit: f64,
        alpha: f64,
    },
}

impl Gate {
    fn of(call: &Call) -> Result<Self> {
        if let Some(limit) = call.number("limit")? {
            return Ok(Self::Clamped { limit, alpha: call.number("alpha")?.unwrap_or(1.0) });
        }
        let activation = unary::activation(call.text("activation")?.unwrap_or("silu"));
        activation
            .map(Self::Plain)
            .ok_or_else(|| bad_operands("`activation` must be silu, gelu, gelu_tanh or relu"))
    }

    fn is_clamped(self) -> bool {
        matches!(self, Self::Clamped { .. })
    }

    /// The dim that tells gate from up, once `widened` has three.
    fn pair_dim(self) -> usize {
        if self.is_clamped() { 2 } else { 1 }
    }

    fn halves(self, widened: &Tensor) -> Outcome<[Tensor; 2]> {
        let mut shape = vec![widened.dim(0)?, widened.dim(1)? / 2];
        shape.insert(self.pair_dim(), 2);
        let pairs = widened.reshape(shape)?;
        let half = |index| pairs.get_on_dim(self.pair_dim(), index)?.contiguous();
        Ok([half(0)?, half(1)?])
    }

    /// The two tensors whose product goes on.
    fn factors(self, [gate, up]: &[Tensor; 2]) -> Outcome<[Tensor; 2]> {
        Ok(match self {
            Self::Plain([function, _]) => [function(gate)?, up.clone()],
            Self::Clamped { limit, alpha } => {
                let gate = gate.minimum(limit)?;
                [(sigmoid(&(&gate * alpha)?)? * gate)?, (up.clamp(-limit, limit)? + 1.0)?]
            }
        })
    }

    fn slopes(self, [gate, up]: &[Tensor; 2]) -> Outcome<[Tensor; 2]> {
        Ok(match self {
            Self::Plain([_, slope]) => [slope(gate)?, up.ones_like()?],
            Self::Clamped { limit, alpha } => {
                let (scaled, is_free) = ((gate * alpha)?, indicator(gate.le(limit)?)?);
                [(math::silu_slope(&scaled)? * is_free)?, indicator(up.abs()?.le(limit)?)?]
            }
        })
    }
}

fn rule(call: &Call) -> Result<Rule> {
    let ((tokens, last), gate) = (call.with_last_dim("input")?, Gate::of(call)?);
    let ((down, [count, rows, columns]), mut rule) =
        (call.sized("down")?, Rule::of(OpKind::Experts));
    let (leading, width) =
        (rule.free(&tokens.fact.shape[..last]), rule.dim(tokens.fact.shape[last], Whole));
    let experts = rule.dim(count, Reduced(Reduce::Sum));
    // Each part of the inner dim would add the bias again.
    let inner_kind = if call.get("down_bias").is_some() { Whole } else { Reduced(Reduce::Sum) };
    let inner = rule.dim(if gate.is_clamped() { rows } else { columns }, inner_kind);
    let pair = rule.dim(2, Whole);
    let widened = if gate.is_clamped() { inner.by(&pair) } else { pair.by(&inner) };
    let matrix = |inputs: &Dim, outputs: &Dim| match gate.is_clamped() {
        true => [&experts, inputs, outputs].map(Dim::clone),
        false => [&experts, outputs, inputs].map(Dim::clone),
    };
    rule.needs_offset(&experts);
    let dims = ending_in(&leading, width.clone());
    rule.takes(&tokens, &dims, Linearity::None)?;
    rule.takes(&call.indices("index")?, &leading, Linearity::None)?;
    rule.takes_weight(&call.tensor("gate_up")?, &matrix(&width, &widened), Linearity::None)?;
    rule.takes_weight(&down, &matrix(&inner, &width), Linearity::None)?;
    for (name, outputs) in BIASES.into_iter().zip([&widened, &width]) {
        if let Some(bias) = call.optional_tensor(name)? {
            rule.takes(&bias, &[experts.clone(), outputs.clone()], Linearity::None)?;
        }
    }
    Ok(rule.gives(tokens.fact.dtype, &dims))
}

/// For each expert of the rank, the rows of the tokens that it gets.
struct Queues(Vec<Vec<u32>>);

impl Queues {
    fn of(k: &Kernel) -> Outcome<Self> {
        let (held, count) = k.span("gate_up", 0)?;
        let held: Vec<_> = held.into_iter().flatten().collect();
        let mut weights = MATRICES.iter().chain(&BIASES).filter_map(|name| k.optional(name));
        if weights.any(|weight| weight.dims()[0] != held.len()) {
            return Err("the weights differ in their number of experts".into());
        }
        let mut queues = vec![Vec::new(); held.len()];
        for (id, row) in
            k.value("index", Stored::I64)?.flatten_all()?.to_vec1::<i64>()?.into_iter().zip(0..)
        {
            let expert = usize::try_from(id).ok().filter(|&expert| expert < count);
            let expert = expert.ok_or_else(|| format!("there is no expert {id} among {count}"))?;
            if let Ok(place) = held.binary_search(&expert) {
                queues[place].push(row);
            }
        }
        Ok(Self(queues))
    }

    fn busy(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&expert| !self.0[expert].is_empty())
    }

    fn take(&self, expert: usize, rows: &Tensor) -> Outcome<Tensor> {
        Ok(rows.index_select(&Tensor::new(&self.0[expert][..], rows.device())?, 0)?)
    }

    /// What the busy experts have `made`, each row in its token's place, and zeros elsewhere.
    fn restore(&self, made: &[Tensor], like: &Tensor) -> Outcome<Tensor> {
        let zeros = as_rows(like)?.zeros_like()?;
        if made.is_empty() {
            return Ok(zeros.reshape(like.shape())?);
        }
        let places = Tensor::new(self.0.concat(), like.device())?;
        Ok(zeros
            .index_add(&places, &Tensor::cat(made, 0)?.contiguous()?, 0)?
            .reshape(like.shape())?)
    }
}

fn as_rows(tokens: &Tensor) -> Outcome<Tensor> {
    Ok(tokens.contiguous()?.reshape(((), tokens.dim(D::Minus1)?))?)
}

/// One of an expert's two projections.
struct Projection {
    /// As [in, out].
    matrix: Tensor,
    bias: Option<Tensor>,
}

impl Projection {
    fn of(k: &Kernel, expert: usize, which: usize) -> Outcome<Self> {
        let stored = k.shard(MATRICES[which])?.get(expert)?;
        Ok(Self {
            matrix: if Gate::of(k)?.is_clamped() { stored } else { stored.t()? },
            bias: k.optional(BIASES[which]).map(|bias| bias.get(expert)).transpose()?,
        })
    }

    fn apply(&self, rows: &Tensor) -> Outcome<Tensor> {
        let projected = product(rows, &self.matrix)?;
        Ok(self.bias.iter().try_fold(projected, |sum, bias| sum.broadcast_add(bias))?)
    }
}

fn run(k: &Kernel) -> Computed {
    let (queues, gate, rows) = (Queues::of(k)?, Gate::of(k)?, as_rows(k.shard("input")?)?);
    let through = |expert| {
        let widened = Projection::of(k, expert, 0)?.apply(&queues.take(expert, &rows)?)?;
        let [opened, up] = gate.factors(&gate.halves(&widened)?)?;
        Projection::of(k, expert, 1)?.apply(&(opened * up)?)
    };
    let made = queues.busy().map(through).collect::<Outcome<Vec<_>>>()?;
    Ok(vec![queues.restore(&made, k.shard("input")?)?])
}

fn gradients(k: &Kernel, given: &[Tensor]) -> Computed {
    let (queues, gate) = (Queues::of(k)?, Gate::of(k)?);
    let (rows, of_rows) = (as_rows(k.shard("input")?)?, as_rows(&given[0])?);
    let names = MATRICES.iter().chain(&BIASES);
    let of_weights = names.map(|name| {
        k.optional(name).map(|it| Tensor::zeros(it.shape(), Stored::F32, it.device())).transpose()
    });
    let (of_weights, mut of_tokens) =
        (of_weights.collect::<candle_core::Result<Vec<_>>>()?, Vec::new());
    for expert in queues.busy() {
        let (x, of_output) = (queues.take(expert, &rows)?, queues.take(expert, &of_rows)?);
        let (widen, narrow) = (Projection::of(k, expert, 0)?, Projection::of(k, expert, 1)?);
        let halves = gate.halves(&widen.apply(&x)?)?;
        let ([opened, up], [gate_slope, up_slope]) =
            (gate.factors(&halves)?, gate.slopes(&halves)?);
        let of_inner = product(&of_output, &narrow.matrix.t()?)?;
        let of_halves = [((&of_inner * &up)? * gate_slope)?, ((&of_inner * &opened)? * up_slope)?];
        let of_widened = Tensor::stack(&of_halves, gate.pair_dim())?.flatten_from(1)?;
        of_tokens.push(product(&of_widened, &widen.matrix.t()?)?);
        let as_stored = |inputs, outputs| match gate.is_clamped() {
            true => summed_outer_products(inputs, outputs),
            false => summed_outer_products(outputs, inputs),
        };
        let inner = (opened * up)?;
        let found = [
            as_stored(&x, &of_widened)?,
            as_stored(&inner, &of_output)?,
            of_widened.sum(0)?,
            of_output.sum(0)?,
        ];
        for (all, one) in of_weights.iter().zip(found) {
            all.iter()
                .try_for_each(|all| all.slice_set(&one.unsqueeze(0)?.contiguous()?, 0, expert))?;
        }
    }
    let of_operands = [queues.restore(&of_tokens, k.shard("input")?)?, k.shard("index")?.clone()];
    Ok(of_operands.into_iter().chain(of_weights.into_iter().flatten()).collect())
}
