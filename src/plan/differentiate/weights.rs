//! From a weight's gradient to what the optimizer is given: ties, sums over tp, and data axes.

use super::{Backward, dual};
use crate::layout::{AxisSet, Placement};
use crate::plan::annotate::TieKind;
use crate::plan::flow::{Move, Phase, Place, StepKind, Tracking, ValueId, Why};

impl Backward<'_> {
    pub(super) fn finish_weight(
        &mut self,
        weight: ValueId,
        mut gradient: Option<ValueId>,
        place: Place,
    ) {
        let (node, ties) = (self.value(weight).node, &self.annotations.ties);
        if let Some(tie) = ties.iter().find(|tie| tie.weight == node) {
            let Some(gradient) = gradient else { return };
            let gradient = if tie.kind == TieKind::Shared {
                gradient
            } else {
                self.reduced(weight, gradient, place)
            };
            return self.tied.push((node, gradient));
        }
        let of_twins = ties.iter().filter(|tie| tie.twin == node);
        let of_twins: Vec<_> = of_twins
            .filter_map(|tie| {
                Some((tie, self.tied.iter().find(|(weight, _)| *weight == tie.weight)?.1))
            })
            .collect();
        for &(_, other) in of_twins.iter().filter(|(tie, _)| tie.kind == TieKind::Shared) {
            gradient =
                Some(gradient.map_or(other, |first| self.sum(weight, [first, other], place)));
        }
        gradient = gradient.map(|gradient| self.reduced(weight, gradient, place));
        for &(tie, other) in of_twins.iter().filter(|(tie, _)| tie.kind != TieKind::Shared) {
            gradient = Some(match (gradient, tie.kind) {
                (None, _) => other,
                (Some(first), TieKind::Broken) => {
                    let of_copy = self.missing_sum([other, first], place);
                    self.flow.weight_gradients.push((tie.weight, of_copy));
                    self.missing_sum([first, other], place)
                }
                (Some(first), _) => self.sum(weight, [first, other], place),
            });
        }
        self.flow.weight_gradients.extend(gradient.map(|gradient| (node, gradient)));
    }

    fn missing_sum(&mut self, terms: [ValueId; 2], place: Place) -> ValueId {
        let kept = self.value(terms[0]).clone();
        self.flow.push(place, StepKind::MissingSum, terms.to_vec(), [kept])[0]
    }

    fn reduced(&mut self, weight: ValueId, gradient: ValueId, place: Place) -> ValueId {
        let mut gradient = self.summed_over_tp(weight, gradient, place);
        let (on, fsdp, stored) = (self.on, self.annotations.fsdp, self.value(weight));
        let group = (on.graph.layer_call(place.expr), stored.stage);
        let dtype = self.reduce_dtype(weight);
        // Only FSDP brings a table's unsharded gradient to the table's layout.
        let is_dense = |&tp: &_| {
            fsdp.is_empty()
                && stored.tracking == Tracking::DTensor
                && self.value(gradient).layout.placement(tp) == Placement::Replicate
        };
        let target = dual(&stored.layout).without(on.tp.iter().filter(is_dense).collect());
        let is_data = |axis| on.token_axes().contains(axis) || fsdp.contains(axis);
        for hop in self
            .value(gradient)
            .layout
            .route(&target, |a, b| on.are_parts_of_one(a, b) || (is_data(a) && is_data(b)))
        {
            let is_bundled = hop.axes.iter().all(is_data)
                && !self.bundles.insert((group.0, group.1, hop.exchange, hop.axes));
            let kind = StepKind::Move(Move {
                exchange: hop.exchange,
                axes: hop.axes,
                why: Why::WeightGradient,
                is_bundled,
            });
            gradient = self.flow.derive(place, kind, gradient, |value| {
                (value.layout, value.dtype) = (hop.layout, dtype)
            });
        }
        gradient
    }

    fn reduce_dtype(&self, weight: ValueId) -> crate::device::DType {
        let stored = self.on.graph.fact(self.value(weight).node).map(|fact| fact.dtype);
        self.spec
            .parallel
            .reduce_dtype
            .as_deref()
            .copied()
            .or(stored)
            .unwrap_or(self.value(weight).dtype)
    }

    fn summed_over_tp(&mut self, weight: ValueId, mut gradient: ValueId, place: Place) -> ValueId {
        let (on, stored) = (self.on, self.value(weight));
        let replicating: AxisSet = on
            .tp
            .iter()
            .filter(|&tp| {
                on.grid.size(tp) > 1 && stored.layout.placement(tp) == Placement::Replicate
            })
            .collect();
        let has_hook =
            self.annotations.tensor(stored.node).is_some_and(|tensor| tensor.has_gradient_hook());
        if stored.tracking == Tracking::Local && !has_hook {
            return self.assume_summed(gradient, on.local_axes, false, place);
        }
        if stored.tracking == Tracking::Local {
            gradient = self.assume_partial(gradient, weight, replicating, place);
        }
        let place = Place { phase: Phase::GradientSum, ..place };
        let summed = self.summed_over(gradient, replicating, place, &Why::WeightGradient);
        if summed != gradient && !self.annotations.fsdp.is_empty() {
            self.flow.values[summed.0].dtype = self.reduce_dtype(weight);
        }
        summed
    }
}
