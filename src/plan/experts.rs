//! Which rank holds which experts.

use std::ops::Range;

use super::{Plan, Step, StepKind};
use crate::graph::OpKind;
use crate::layout::Sharding;

/// The experts of a model, going by its first block of them.
pub struct ExpertLayout {
    pub blocks: usize,
    pub count: usize,
    pub per_token: usize,
    /// The parameters of all experts, and those that one token goes through.
    pub parameters: [usize; 2],
    /// Of the first matrix, as the experts are computed.
    pub sharding: Sharding,
}

impl ExpertLayout {
    /// Those of the rank that has the place of `rank` on the block's stage.
    pub fn held_by(&self, rank: usize) -> Range<usize> {
        self.sharding.ranges(0, self.sharding.submesh.position_like(rank).unwrap_or(0))[0].clone()
    }
}

impl Plan {
    /// Whether a step runs an op of this kind, and not its gradient.
    pub fn runs(&self, step: &Step, kind: &OpKind) -> bool {
        matches!(step.kind, StepKind::Op(_))
            && self.graph.expr(step.expr).rule().is_some_and(|rule| rule.kind == *kind)
    }

    pub fn has_experts(&self) -> bool {
        self.flow.forward().iter().any(|step| self.runs(step, &OpKind::Experts))
    }

    pub fn expert_layout(&self) -> Option<ExpertLayout> {
        let blocks: Vec<_> =
            self.flow.forward().iter().filter(|step| self.runs(step, &OpKind::Experts)).collect();
        let shape = |value| self.graph.shape(self.flow.value(value).node);
        let first = &blocks.first()?.inputs;
        let (count, per_token) = (shape(first[2])[0], shape(first[1]).last().copied().unwrap_or(1));
        let weights = blocks.iter().flat_map(|step| &step.inputs[2..]);
        let all =
            weights.map(|&weight| shape(weight).iter().product()).fold(0, usize::saturating_add);
        Some(ExpertLayout {
            blocks: blocks.len(),
            count,
            per_token,
            parameters: [all, (all / count.max(1)).saturating_mul(per_token)],
            sharding: self.sharding(self.flow.value(first[2])),
        })
    }
}
