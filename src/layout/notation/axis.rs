//! What one mesh axis does to a tensor, as a style's `input` and `output` are written.

use std::fmt;

use super::{Parsed, Syntax, no_such_dim, placements};
use crate::config::{FromValue, Value};
use crate::diagnostic::Result;
use crate::layout::{Placement, Reduce, python_index};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AxisNotation {
    Replicate,
    Partial(Reduce),
    /// A negative dim counts from the end.
    Shard(i64),
}

impl AxisNotation {
    pub fn placement(self, ndim: usize) -> Result<Placement> {
        match self {
            Self::Replicate => Ok(Placement::Replicate),
            Self::Partial(reduce) => Ok(Placement::Partial(reduce)),
            Self::Shard(dim) => {
                python_index(dim, ndim).map(Placement::Shard).ok_or_else(|| no_such_dim(dim, ndim))
            }
        }
    }
}

impl From<Placement> for AxisNotation {
    fn from(placement: Placement) -> Self {
        match placement {
            Placement::Replicate => Self::Replicate,
            Placement::Partial(reduce) => Self::Partial(reduce),
            Placement::Shard(dim) => Self::Shard(dim as i64),
        }
    }
}

impl FromValue for AxisNotation {
    fn from_value(value: &Value) -> Result<Self> {
        use placements::Entry;

        let single = |syntax: Syntax| match syntax.read(value).ok()?.parsed {
            Parsed::Sbp(placements) if placements.len() == 1 => Some(placements[0].into()),
            Parsed::Placements(entries) => match entries[..] {
                [Entry::Replicate] => Some(Self::Replicate),
                [Entry::Partial(reduce)] => Some(Self::Partial(reduce)),
                [Entry::Shard { dim, split_factor: 1, .. }] => Some(Self::Shard(dim)),
                _ => None,
            },
            _ => None,
        };
        let found = [Syntax::Placements, Syntax::Sbp].into_iter().find_map(single);
        found.ok_or_else(|| value.expected("one placement on tp, such as \"S(1)\", \"R\" or \"P\""))
    }
}

impl fmt::Display for AxisNotation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Replicate => f.write_str("R"),
            Self::Partial(Reduce::Sum) => f.write_str("P"),
            Self::Partial(reduce) => write!(f, "P({})", reduce.name()),
            Self::Shard(dim) => write!(f, "S({dim})"),
        }
    }
}
