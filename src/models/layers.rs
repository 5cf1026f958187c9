//! The modules that architectures share, under their names in `torch.nn`.

use super::ModelCard;
use crate::args;
use crate::device::{DType, Scalar, Tensor};
use crate::diagnostic::Result;
use crate::graph::{Arg, Args, Module, Node, Tracer, adapters};

#[derive(Clone, Copy)]
pub struct Linear<'a> {
    pub inputs: usize,
    pub outputs: usize,
    pub bias: bool,
    pub dtype: DType,
    /// The weight that this one's is tied to.
    pub tied_to: Option<&'a str>,
}

impl Module for Linear<'_> {
    fn class(&self) -> &str {
        "Linear"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let [x] = args.nodes()?;
        let mut args =
            args![x, t.weight("weight", self.dtype, &[self.outputs, self.inputs], self.tied_to)?];
        if self.bias {
            args = args.arg(t.parameter("bias", self.dtype, &[self.outputs])?);
        }
        let [y] = t.function("linear", args)?;
        Ok(vec![adapted(t, x, y, self.dtype)?])
    }
}

/// A projection's output `y` for `x`, with what its LoRA adapter adds, if it has one.
pub fn adapted(t: &mut Tracer, x: Node, y: Node, dtype: DType) -> Result<Node> {
    let Some(rank) = t.adapter_rank() else { return Ok(y) };
    let [inputs, outputs] = [x, y].map(|node| t.shape(node).last().copied().unwrap_or(1));
    let linear = |inputs, outputs| Linear { inputs, outputs, bias: false, dtype, tied_to: None };
    let [narrow] = t.child(adapters::DOWN, &linear(inputs, rank), args![x])?;
    let [change] = t.child(adapters::UP, &linear(rank, outputs), args![narrow])?;
    t.apply("add", args![y, change]).map(|[sum]| sum)
}

pub struct Embedding {
    pub entries: usize,
    pub width: usize,
    pub dtype: DType,
    /// The row that gets no gradient.
    pub padding: Option<usize>,
    pub scale: Option<f64>,
}

impl Module for Embedding {
    fn class(&self) -> &str {
        "Embedding"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let [ids] = args.nodes()?;
        let weight = t.parameter("weight", self.dtype, &[self.entries, self.width])?;
        let args =
            self.padding.map_or(args![ids, weight], |row| args![ids, weight; padding_idx = row]);
        let [rows] = t.function("embedding", args)?;
        Ok(vec![scaled(t, rows, self.scale)?])
    }
}

#[derive(Clone, Copy)]
pub enum Activation {
    Silu,
    Relu,
    Gelu,
    GeluTanh,
    Tanh,
}

impl Activation {
    pub fn read(card: &ModelCard) -> Result<Self> {
        card.read("hidden_act", "silu, relu or a gelu", |name| match name.as_str()? {
            "silu" | "swish" => Some(Self::Silu),
            "relu" => Some(Self::Relu),
            "gelu" => Some(Self::Gelu),
            "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Some(Self::GeluTanh),
            _ => None,
        })
    }
}

impl Module for Activation {
    fn class(&self) -> &str {
        match self {
            Self::Silu => "SiLU",
            Self::Relu => "ReLU",
            Self::Gelu | Self::GeluTanh => "GELU",
            Self::Tanh => "Tanh",
        }
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let [x] = args.nodes()?;
        let (op, args) = match self {
            Self::Silu => ("silu", args![x]),
            Self::Relu => ("relu", args![x]),
            Self::Tanh => ("tanh", args![x]),
            Self::Gelu => ("gelu", args![x]),
            Self::GeluTanh => ("gelu", args![x; approximate = "tanh"]),
        };
        Ok(t.function::<1>(op, args)?.into())
    }
}

#[derive(Clone, Copy)]
pub struct LayerNorm {
    pub width: usize,
    pub eps: f64,
    pub dtype: DType,
}

impl Module for LayerNorm {
    fn class(&self) -> &str {
        "LayerNorm"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let [x] = args.nodes()?;
        let [weight, bias] =
            ["weight", "bias"].map(|name| t.parameter(name, self.dtype, &[self.width]));
        Ok(t.function::<1>("layer_norm", args![x, weight?, bias?; eps = self.eps])?.into())
    }
}

/// As in evaluation, where it drops nothing.
pub struct Dropout;

impl Module for Dropout {
    fn class(&self) -> &str {
        "Dropout"
    }

    fn forward(&self, _: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        Ok(args.nodes::<1>()?.into())
    }
}

/// A module that is a function.
pub struct Part<'a, F>(pub &'a str, pub F);

impl<F: Fn(&mut Tracer, &Args) -> Result<Vec<Node>>> Module for Part<'_, F> {
    fn class(&self) -> &str {
        self.0
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        self.1(t, args)
    }
}

pub fn scaled(t: &mut Tracer, x: Node, factor: Option<f64>) -> Result<Node> {
    factor.map_or(Ok(x), |factor| t.apply("mul", args![x, factor]).map(|[scaled]| scaled))
}

/// What a model is called with.
#[derive(Clone, Copy)]
pub struct Tokens {
    pub ids: Node,
    pub padding: Option<Node>,
    given_positions: Option<Node>,
}

impl Tokens {
    pub fn of(args: &Args) -> Self {
        Self {
            ids: args.all_nodes()[0],
            padding: args.node_named("attention_mask"),
            given_positions: args.node_named("position_ids"),
        }
    }

    pub fn positions(self, t: &Tracer) -> Arg {
        self.given_positions.map_or_else(|| positions(t.shape(self.ids)[1]).into(), Arg::Node)
    }

    /// The arguments of `causal_mask`. As in transformers, positions part documents only where
    /// there is no mask.
    pub fn mask_arguments(self) -> Args {
        self.padding.map_or(args![; position_ids = self.given_positions], |padding| args![padding])
    }
}

/// 0, 1, 2, ... for every row, through any padding.
fn positions(length: usize) -> Tensor {
    Tensor::from_scalars(DType::I64, vec![1, length], (0..length as i64).map(Scalar::Int))
}

/// From [batch, length, heads * width] to [batch, length, heads, width].
pub fn unflatten_heads(t: &mut Tracer, flat: Node, width: usize) -> Result<Node> {
    let (batch, length) = (t.shape(flat)[0], t.shape(flat)[1]);
    t.method(flat, "view", args![batch, length, -1, width]).map(|[split]| split)
}

/// From [batch, length, heads * width] to [batch, heads, length, width].
pub fn split_heads(t: &mut Tracer, flat: Node, width: usize) -> Result<Node> {
    let split = unflatten_heads(t, flat, width)?;
    t.method(split, "transpose", args![1, 2]).map(|[by_head]| by_head)
}

pub fn merge_heads(t: &mut Tracer, by_head: Node) -> Result<Node> {
    let (batch, length) = (t.shape(by_head)[0], t.shape(by_head)[2]);
    let [split] = t.method(by_head, "transpose", args![1, 2])?;
    t.method(split, "reshape", args![batch, length, -1]).map(|[flat]| flat)
}
