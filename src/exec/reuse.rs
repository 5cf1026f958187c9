//! The unsharded forward pass does not depend on the plan, so a run takes over an earlier run's.

use std::collections::HashMap;

use candle_core::{Tensor, TensorId};

use super::Pass;
use crate::diagnostic::Result;
use crate::plan::{Phase, Step, StepKind};

/// A call as it is written, and the tensors that it is given.
type Call = (Option<usize>, String, Vec<TensorId>);

/// A tensor never changes, so a result holds for as long as its operands are the same tensors.
#[derive(Default)]
pub struct Results {
    earlier: HashMap<Call, Vec<Tensor>>,
    kept: HashMap<Call, Vec<Tensor>>,
    /// How many more bytes may be kept.
    room: usize,
}

fn are_equal(one: &Tensor, other: &Tensor) -> bool {
    let compare = || one.eq(other)?.flatten_all()?.to_vec1::<u8>();
    one.id() == other.id() || compare().is_ok_and(|equal| !equal.contains(&0))
}

impl Results {
    pub fn within(room: usize) -> Self {
        Self { room, ..Self::default() }
    }

    pub fn take_over(&mut self, from: Self) {
        self.earlier = from.kept;
    }

    pub(super) fn recall_or(
        &mut self,
        pass: &Pass,
        step: &Step,
        inputs: &[Tensor],
        compute: impl FnOnce() -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let (graph, is_op) = (&pass.plan.graph, matches!(step.kind, StepKind::Op(_)));
        let expr = graph.expr(step.expr);
        let is_input =
            matches!(step.kind, StepKind::Source) && !graph.is_attribute(expr.outputs[0]);
        // On a GPU, a batch's memory goes with its pass.
        if !pass.device.is_cpu()
            || (self.room == 0 && self.earlier.is_empty())
            || step.phase != Phase::Forward
            || !(is_op || is_input)
        {
            return compute();
        }
        let shapes: Vec<_> = step.outputs.iter().map(|&value| pass.shape(value)).collect();
        let written = format!("{} {:?} {:?} {shapes:?}", expr.name, expr.kind, expr.args);
        let call = (pass.replica, written, inputs.iter().map(Tensor::id).collect());
        let results = match self.earlier.remove(&call) {
            Some(earlier) if is_op => earlier,
            // A batch is stacked anew for each run.
            earlier => {
                let made = compute()?;
                earlier.filter(|earlier| are_equal(&earlier[0], &made[0])).unwrap_or(made)
            }
        };
        let is_view = expr.rule().is_some_and(|rule| rule.is_view());
        let bytes = results
            .iter()
            .filter(|_| !is_view)
            .map(|it| it.elem_count() * it.dtype().size_in_bytes());
        self.room = self.room.saturating_sub(bytes.sum());
        if self.room > 0 {
            self.kept.insert(call, results.clone());
        }
        Ok(results)
    }
}
