//! Each framework's rule for cutting a dim that does not divide evenly.

use std::fmt;
use std::ops::Range;

use crate::config::{FromValue, Value};
use crate::diagnostic::Result;

/// Whose rule cuts a dim of `n` elements into `k` pieces, where that does not come out even.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Framework {
    /// DTensor: pieces of `ceil(n / k)`, so late ranks may get less or nothing.
    #[default]
    Torch,
    /// The first `n % k` pieces have one element more, and none may be empty.
    Oneflow,
    /// As PyTorch, but a rank whose piece would start past the end raises.
    Paddle,
    /// Dims must divide evenly.
    Jax,
}

impl Framework {
    pub(crate) const NAMES: [(&str, Self); 4] = [
        ("torch", Self::Torch),
        ("oneflow", Self::Oneflow),
        ("paddle", Self::Paddle),
        ("jax", Self::Jax),
    ];

    /// Piece `index` of `whole` cut `parts` ways.
    pub(crate) fn cut(self, whole: &Range<usize>, parts: usize, index: usize) -> Range<usize> {
        let len = whole.len();
        let edge = |i: usize| match self {
            Self::Oneflow => i * (len / parts) + i.min(len % parts),
            _ => len.div_ceil(parts).saturating_mul(i).min(len),
        };
        whole.start + edge(index)..whole.start + edge(index + 1)
    }

    /// Why the framework will not cut `len` elements `parts` ways, if it will not.
    pub(crate) fn refusal(self, len: usize, parts: usize) -> Option<&'static str> {
        match self {
            Self::Oneflow if parts > 1 && len < parts => Some("OneFlow allows no empty shard"),
            Self::Paddle if len.div_ceil(parts).saturating_mul(parts - 1) > len => {
                Some("Paddle raises on a rank whose shard would start past the end")
            }
            Self::Jax if !len.is_multiple_of(parts) => Some("JAX needs equal shards"),
            _ => None,
        }
    }
}

impl fmt::Display for Framework {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

impl FromValue for Framework {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&Self::NAMES)
    }
}
