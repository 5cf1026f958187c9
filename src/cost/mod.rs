//! What a step costs: collectives, memory over time, and the pipeline's schedule. No I/O.

mod memory;
mod pipeline;
pub mod schedule;
mod traffic;

pub use memory::{Memory, Moment, Part, Parts, Usage};
pub use pipeline::Pipeline;
pub use traffic::{Tally, Traffic};

use crate::plan::{Phase, Plan};

#[derive(Debug)]
pub struct Costs {
    pub memory: Memory,
    pub pipeline: Pipeline,
    pub forward: Traffic,
    /// With what is recomputed for it.
    pub backward: Traffic,
    /// The sums over tp of replicated weights' gradients.
    pub gradient_sums: Traffic,
}

impl Costs {
    /// For a step of this many microbatches.
    pub fn of(plan: &Plan, microbatches: usize) -> Self {
        let pipeline = Pipeline::of(plan, microbatches);
        let phases: [&[_]; 3] =
            [&[Phase::Forward], &[Phase::Recompute, Phase::Backward], &[Phase::GradientSum]];
        let (memory, [forward, backward, gradient_sums]) = rayon::join(
            || Memory::of(plan, &pipeline),
            || phases.map(|phases| Traffic::of(plan, phases)),
        );
        Self { memory, pipeline, forward, backward, gradient_sums }
    }

    /// Of one microbatch, in all phases.
    pub fn collectives(&self) -> Tally {
        [&self.forward, &self.backward, &self.gradient_sums]
            .map(|traffic| traffic.total(|_, _| true))
            .into_iter()
            .sum()
    }
}
