//! PyTorch's pipeline schedules, as far as they decide where a stage lives.

use crate::config::{FromValue, Value};
use crate::diagnostic::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    GPipe,
    OneFOneB,
    Interleaved1F1B,
    LoopedBfs,
    InterleavedZeroBubble,
    ZbvZeroBubble,
    DualPipeV,
}

impl Schedule {
    pub const NAMES: [(&str, Self); 7] = [
        ("GPipe", Self::GPipe),
        ("1F1B", Self::OneFOneB),
        ("Interleaved1F1B", Self::Interleaved1F1B),
        ("LoopedBFS", Self::LoopedBfs),
        ("InterleavedZeroBubble", Self::InterleavedZeroBubble),
        ("ZBVZeroBubble", Self::ZbvZeroBubble),
        ("DualPipeV", Self::DualPipeV),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// Its stages go down the ranks and back up.
    pub fn is_v_shaped(self) -> bool {
        matches!(self, Self::ZbvZeroBubble | Self::DualPipeV)
    }
}

impl FromValue for Schedule {
    fn from_value(value: &Value) -> Result<Self> {
        let name = String::from_value(value)?;
        let known = Self::NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name));
        known.map_or_else(|| value.choice(&Self::NAMES), |(_, schedule)| Ok(*schedule))
    }
}
