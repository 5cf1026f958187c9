//! The modules that architectures share, under their names in `torch.nn`.

use crate::args;
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::{Args, Module, Node, Tracer};

#[derive(Clone, Copy)]
pub struct Linear {
    pub inputs: usize,
    pub outputs: usize,
    pub bias: bool,
    pub dtype: DType,
    /// The weight that this one's is tied to.
    pub tied_to: Option<&'static str>,
}

impl Module for Linear {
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
        Ok(t.function::<1>("linear", args)?.into())
    }
}

pub struct Embedding {
    pub entries: usize,
    pub width: usize,
    pub dtype: DType,
}

impl Module for Embedding {
    fn class(&self) -> &str {
        "Embedding"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let [ids] = args.nodes()?;
        let weight = t.parameter("weight", self.dtype, &[self.entries, self.width])?;
        Ok(t.function::<1>("embedding", args![ids, weight])?.into())
    }
}

#[derive(Clone, Copy)]
pub enum Activation {
    Silu,
    Relu,
    Gelu,
    GeluTanh,
}

impl Activation {
    /// From transformers' `hidden_act`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "silu" | "swish" => Some(Self::Silu),
            "relu" => Some(Self::Relu),
            "gelu" => Some(Self::Gelu),
            "gelu_new" | "gelu_pytorch_tanh" => Some(Self::GeluTanh),
            _ => None,
        }
    }
}

impl Module for Activation {
    fn class(&self) -> &str {
        match self {
            Self::Silu => "SiLU",
            Self::Relu => "ReLU",
            Self::Gelu | Self::GeluTanh => "GELU",
        }
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let [x] = args.nodes()?;
        let (op, args) = match self {
            Self::Silu => ("silu", args![x]),
            Self::Relu => ("relu", args![x]),
            Self::Gelu => ("gelu", args![x]),
            Self::GeluTanh => ("gelu", args![x; approximate = "tanh"]),
        };
        Ok(t.function::<1>(op, args)?.into())
    }
}
