//! All that differs between the frameworks.

use std::fmt;
use std::ops::Range;

use super::{StageSplit, Syntax};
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

#[derive(Debug)]
pub struct FrameworkRules {
    /// On tp, a tensor may be a local one, whose layout the job does not know. Styles then act as
    /// `parallelize_module` does, and parameters must suit PyTorch's optimizers and FSDP.
    pub has_local_tensors: bool,
    /// The users of a value share one reshard. In eager code, each makes its own.
    pub shares_reshards: bool,
    /// It can describe a result that is sharded segment by segment.
    pub makes_segments: bool,
    /// It can turn a replicated tensor into a partial one on request.
    pub makes_partial: bool,
    /// An op runs on the stage of its weights.
    pub ops_follow_weights: bool,
    /// The ranks' batches become one global tensor, on one stage. Otherwise each stage reads its own.
    pub has_global_batches: bool,
    /// A pipeline sizes its buffers by the first batch.
    pub fixes_stage_shapes: bool,
    pub usual_split: StageSplit,
    /// It has no layouts but those that this notation can say.
    pub only_notation: Option<Syntax>,
}

const TORCH: FrameworkRules = FrameworkRules {
    has_local_tensors: true,
    shares_reshards: false,
    makes_segments: true,
    makes_partial: false,
    ops_follow_weights: false,
    has_global_batches: false,
    fixes_stage_shapes: true,
    usual_split: StageSplit::Even,
    only_notation: None,
};
/// What those have in common that know every tensor's layout.
const GLOBAL: FrameworkRules = FrameworkRules {
    has_local_tensors: false,
    shares_reshards: true,
    makes_segments: false,
    makes_partial: true,
    fixes_stage_shapes: false,
    ..TORCH
};
const ONEFLOW: FrameworkRules = FrameworkRules {
    has_global_batches: true,
    usual_split: StageSplit::Libai,
    only_notation: Some(Syntax::Sbp),
    ..GLOBAL
};
const PADDLE: FrameworkRules = FrameworkRules { ops_follow_weights: true, ..GLOBAL };
const JAX: FrameworkRules = FrameworkRules { only_notation: Some(Syntax::Spec), ..GLOBAL };

impl Framework {
    pub(crate) fn rules(self) -> &'static FrameworkRules {
        match self {
            Self::Torch => &TORCH,
            Self::Oneflow => &ONEFLOW,
            Self::Paddle => &PADDLE,
            Self::Jax => &JAX,
        }
    }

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

    /// Why the framework will not sharded `len` elements `parts` ways, if it will not.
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
