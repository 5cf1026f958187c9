//! The order in which each pipeline rank runs its forward and backward passes under the schedules
//! of `torch.distributed.pipelining` (PyTorch 2.16).
//!
//! [`refusal`] says whether PyTorch accepts the sizes, [`orders()`] lists each rank's actions, and
//! [`lanes()`] places them in time.

mod lanes;
mod orders;
#[cfg(test)]
mod tests;

use std::fmt;

pub use lanes::{Timed, bubble, lanes};
pub use orders::orders;

use crate::layout::Schedule;

/// A kind of pass through a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// Computes the stage's output and saves activations.
    Forward,
    /// Computes the gradients of both the input and the weights.
    Backward,
    /// The half of a backward pass that the previous stage waits for.
    InputBackward,
    /// The half of a backward pass that no stage waits for, so it can fill idle time.
    WeightBackward,
}

impl Work {
    /// PyTorch's letter for it.
    pub fn letter(self) -> char {
        match self {
            Self::Forward => 'F',
            Self::Backward => 'B',
            Self::InputBackward => 'I',
            Self::WeightBackward => 'W',
        }
    }
}

/// One pass of one microbatch through one stage. It prints as in PyTorch: `2F0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Action {
    /// Counted over the whole model, not within the rank.
    pub stage: usize,
    /// The kind of pass.
    pub work: Work,
    /// Counted from 0 within the step.
    pub microbatch: usize,
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}{}", self.stage, self.work.letter(), self.microbatch)
    }
}

/// The numbers that a schedule's order depends on.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The size of the pipeline axis of the mesh.
    pub ranks: usize,
    /// The same on every rank.
    pub stages_per_rank: usize,
    /// In one optimizer step.
    pub microbatches: usize,
}

impl Sizes {
    /// Interleaved schedules run the microbatches in rounds that are large enough to keep every
    /// rank busy. A rank takes a round through all its stages before it starts the next.
    fn rounds(self) -> usize {
        (self.microbatches / self.ranks.max(1)).max(1)
    }
}

/// Why PyTorch raises an error when it builds a schedule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// The schedule works with only one number of stages on each rank.
    StagesPerRank {
        /// That number.
        needed: usize,
    },
    /// There are fewer microbatches than stages.
    FewMicrobatches {
        /// The least number of microbatches that is accepted.
        needed: usize,
    },
    /// The microbatches cannot be divided into equal rounds.
    UnevenRounds {
        /// `max(1, microbatches / ranks)`, which must divide the number of microbatches.
        rounds: usize,
    },
}

/// Why PyTorch would not build `schedule` with these sizes, or `None` if it would.
pub fn refusal(schedule: Schedule, sizes: Sizes) -> Option<Refusal> {
    let stages = sizes.ranks.saturating_mul(sizes.stages_per_rank);
    let rounds = sizes.rounds();
    match schedule {
        Schedule::GPipe | Schedule::OneFOneB if sizes.stages_per_rank != 1 => {
            Some(Refusal::StagesPerRank { needed: 1 })
        }
        _ if schedule.is_v_shaped() && sizes.stages_per_rank != 2 => {
            Some(Refusal::StagesPerRank { needed: 2 })
        }
        Schedule::OneFOneB | Schedule::DualPipeV if sizes.microbatches < stages => {
            Some(Refusal::FewMicrobatches { needed: stages })
        }
        Schedule::Interleaved1F1B | Schedule::InterleavedZeroBubble
            if !sizes.microbatches.is_multiple_of(rounds) =>
        {
            Some(Refusal::UnevenRounds { rounds })
        }
        _ => None,
    }
}

/// The most forward passes whose activations a rank holds at once, over all its stages.
pub fn peak_in_flight(order: &[Action]) -> usize {
    let mut in_flight = 0_usize;
    let mut peak = 0;
    for action in order {
        match action.work {
            Work::Forward => in_flight += 1,
            // The weights' gradients still need the activations.
            Work::InputBackward => {}
            Work::Backward | Work::WeightBackward => in_flight = in_flight.saturating_sub(1),
        }
        peak = peak.max(in_flight);
    }
    peak
}
