//! What comes before a layer's backward pass: FSDP's second gather, and recomputation.

use std::ops::Range;

use super::Backward;
use crate::graph::{ExprId, Saved};
use crate::plan::flow::{Move, Phase, Place, Step, StepId, StepKind, Value, ValueId, Why};

fn is_fsdp_gather(step: &Step) -> bool {
    matches!(step.as_move(), Some(Move { why: Why::Fsdp, .. }))
}

impl Backward<'_> {
    pub(super) fn undo_layers(&mut self) {
        // FSDP fetches each layer ahead, before it knows whether the backward pass gets that far.
        let mut is_prefetched = self.flow.steps.len() > self.flow.forward_len;
        for (layer, steps) in self.runs().into_iter().rev() {
            if layer.is_some() {
                let mut outputs =
                    self.flow.steps[steps.clone()].iter().flat_map(|step| &step.outputs);
                let is_reached = outputs.any(|&value| self.flow.gradient_of(value).is_some());
                if (is_reached || is_prefetched) && self.spec.parallel.reshards_after_forward() {
                    self.repeat(steps.clone(), Phase::Backward, is_fsdp_gather);
                }
                if is_reached && self.spec.memory.recomputes {
                    let is_computed = |step: &Step| {
                        !is_fsdp_gather(step) && !matches!(step.kind, StepKind::Source)
                    };
                    self.repeat(
                        steps.start..self.last_saved(steps.clone()),
                        Phase::Recompute,
                        is_computed,
                    );
                }
                is_prefetched = is_reached;
            }
            steps.rev().for_each(|step| self.undo(StepId(step)));
        }
    }

    /// The forward steps, in runs that lie within one layer or outside all.
    fn runs(&self) -> Vec<(Option<ExprId>, Range<usize>)> {
        let mut runs: Vec<(_, Range<usize>)> = Vec::new();
        for (index, step) in self.flow.forward().iter().enumerate() {
            let layer = self.on.graph.layer_call(step.expr);
            match runs.last_mut().filter(|(last, _)| *last == layer) {
                Some((_, steps)) => steps.end += 1,
                None => runs.push((layer, index..index + 1)),
            }
        }
        runs
    }

    /// Where recomputation stops: as soon as it has made the last tensor that is saved.
    fn last_saved(&self, steps: Range<usize>) -> usize {
        let needed_up_to = |index: usize| {
            let step = &self.flow.steps[index];
            let is_trained = |value: &ValueId| self.value(*value).is_trained();
            let op = self.on.graph.expr(step.expr).op().filter(|_| {
                matches!(step.kind, StepKind::Op(_)) && step.outputs.iter().any(is_trained)
            })?;
            let trained: Vec<_> =
                (0..step.inputs.len()).filter(|&at| is_trained(&step.inputs[at])).collect();
            op.saved(&trained)
                .map(|saved| index + usize::from(!matches!(saved, Saved::Operand(_))))
                .max()
        };
        steps.clone().rev().find_map(needed_up_to).unwrap_or(steps.start)
    }

    /// Runs some forward steps again. Their results take the place of the first ones.
    fn repeat(&mut self, steps: Range<usize>, phase: Phase, is_wanted: impl Fn(&Step) -> bool) {
        for index in steps {
            let step = &self.flow.steps[index];
            if !is_wanted(step) {
                continue;
            }
            let (place, originals) =
                (Place { expr: step.expr, is_before: step.is_before, phase }, step.outputs.clone());
            let inputs = step.inputs.iter().map(|input| self.latest[input.0]).collect();
            let outputs: Vec<Value> =
                originals.iter().map(|&value| self.value(value).clone()).collect();
            for (original, &copy) in
                originals.iter().zip(self.flow.push(place, step.kind.clone(), inputs, outputs))
            {
                self.latest[original.0] = copy;
            }
        }
    }
}
