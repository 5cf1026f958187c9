//! What a run has found: its divergence, and the weights whose gradients are wrong.

use super::Run;
use super::compare::compare;
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::graph::Node;
use crate::plan::{Phase, ValueId};

/// A trained weight, and the ranks on which its gradient is wrong.
pub struct WeightGradient {
    pub weight: Node,
    pub value: ValueId,
    pub wrong_on: Vec<usize>,
}

impl Run {
    /// Those that have been made so far.
    pub fn weight_gradients(&self) -> Result<Vec<WeightGradient>> {
        let judged = |&(weight, value): &(Node, ValueId)| {
            let (mut wrong_on, stage) = (Vec::new(), self.plan().flow.value(value).stage);
            for (pass, held) in
                self.passes.iter().zip(self.held(value)).filter(|(_, held)| held.is_suspect)
            {
                let positions: Vec<_> = match &held.shards {
                    Some(shards) => compare(&held.whole, shards, &pass.sharding(value), &[])
                        .map_err(failed)?
                        .0
                        .iter()
                        .map(|it| it.0)
                        .collect(),
                    None => (0..pass.grid().ranks()).collect(),
                };
                wrong_on
                    .extend(positions.into_iter().map(|position| pass.rank_at(stage, position)));
            }
            wrong_on.sort_unstable();
            Ok(WeightGradient { weight, value, wrong_on })
        };
        self.plan()
            .flow
            .weight_gradients
            .iter()
            .filter(|(_, value)| self.holds(*value))
            .map(judged)
            .collect()
    }

    /// The divergence, and the gradients that are wrong for it.
    pub fn findings(&self, gradients: &[WeightGradient]) -> Vec<Diagnostic> {
        let (plan, wrong) =
            (self.plan(), Vec::from_iter(gradients.iter().filter(|it| !it.wrong_on.is_empty())));
        let wrong = wrong.last().map(|last| {
            let name = &plan.graph.producer(last.weight).name;
            let message = format!(
                "{} of {} weights get a wrong gradient, the last of them {name}",
                words::thousands(wrong.len()),
                words::thousands(gradients.len())
            );
            let is_silent = self
                .divergence
                .as_ref()
                .is_some_and(|it| plan.flow.step(it.step).phase != Phase::Forward);
            let help = if is_silent {
                "the loss is right, so the job would run on and train another model"
            } else {
                "mend the forward pass first"
            };
            Diagnostic::new(Code::WrongGradient, message)
                .about(crate::diagnostic::Subject::Tensor(name.clone()))
                .help(help)
        });
        self.divergence.iter().map(|divergence| divergence.diagnostic(plan)).chain(wrong).collect()
    }
}
