//! The backward pass of `from_local`, `to_local`, a redistribute and a send.

use super::{Backward, Meeting, dual, partial_sum};
use crate::layout::{AxisSet, Exchange, Layout, Placement};
use crate::plan::fault::{FlowFault, Found};
use crate::plan::flow::{Mode, Move, Place, StepId, StepKind, Tracking, Value, ValueId, Why};

impl Backward<'_> {
    /// The gradient is brought to the layout that was believed in, and then becomes local too.
    pub(super) fn undo_from_local(
        &mut self,
        gradient: ValueId,
        local: ValueId,
        believed: ValueId,
        place: Place,
    ) -> ValueId {
        let gradient = self.summed_over(gradient, self.on.local_axes, place, &Why::GradientNeeds);
        let mut result = Value {
            dtype: self.value(gradient).dtype,
            ..self.gradient(local, self.value(gradient).layout.clone())
        };
        if self.value(local).layout != self.value(believed).layout {
            let truth = dual(&self.value(local).layout);
            result.layout = self
                .on
                .local_axes
                .iter()
                .fold(result.layout, |layout, tp| layout.with(tp, truth.on(tp)));
            result.doubt = Some(gradient);
        }
        self.flow.push(place, StepKind::ToLocal, vec![gradient], [result])[0]
    }

    /// The gradient is taken to have the layout that the DTensor had.
    pub(super) fn undo_to_local(
        &mut self,
        mut gradient: ValueId,
        dtensor: ValueId,
        place: Place,
    ) -> ValueId {
        if let Some(styled) =
            self.annotations.styled.get(&place.expr).filter(|styled| styled.style.keeps_heads)
        {
            let copies = self.on.tp.iter().filter(|&axis| !styled.axes.contains(axis));
            gradient = self.summed_over(gradient, copies.collect(), place, &Why::GradientNeeds);
        }
        if !self.partial_axes(gradient, self.on.local_axes).is_empty() {
            return self.assume_summed(gradient, self.on.local_axes, true, place);
        }
        let tracking = self.value(dtensor).tracking;
        self.flow.derive(place, StepKind::FromLocal, gradient, |value| value.tracking = tracking)
    }

    pub(super) fn run_hook(&mut self, gradient: ValueId, of: ValueId, place: Place) -> ValueId {
        let axes = self.on.tp.iter().filter(|&axis| self.on.grid.size(axis) > 1).collect();
        let gradient = self.assume_partial(gradient, of, axes, place);
        self.summed_over(gradient, axes, place, &Why::GradientNeeds)
    }

    /// A hook is about to sum the gradient `of` a value over `axes`. If it is complete, that is a fault.
    pub(super) fn assume_partial(
        &mut self,
        gradient: ValueId,
        of: ValueId,
        axes: AxisSet,
        place: Place,
    ) -> ValueId {
        if self.partial_axes(gradient, axes) == axes || self.value(gradient).doubt.is_some() {
            return gradient;
        }
        let Value { node, cause, .. } = self.value(of);
        let found = Found::in_expr(
            FlowFault::GradientOvercounted(*node),
            place.expr,
            cause.as_deref().cloned(),
        );
        self.faults.push(Found { shows_at: vec![self.flow.next_step()], ..found });
        self.flow.derive(place, StepKind::FromLocal, gradient, |value| {
            value.layout = axes.iter().fold(std::mem::take(&mut value.layout), partial_sum)
        })
    }

    pub(super) fn undo_move(
        &mut self,
        gradient: ValueId,
        id: StepId,
        movement: &Move,
        place: Place,
    ) -> ValueId {
        let from = self.value(self.flow.step(id).inputs[0]);
        let (held, before) = (self.value(gradient).layout.clone(), dual(&from.layout));
        let is_free_slice =
            movement.exchange == Exchange::Slice && matches!(movement.why, Why::Operand(..));
        let target = match movement.why {
            // FSDP reduces a gradient once all of its group's are there.
            Why::Fsdp => return gradient,
            Why::Pipeline => {
                let (stage, kind) =
                    (from.stage, StepKind::Move(Move { why: Why::Undoes(id), ..movement.clone() }));
                let sent = self.flow.derive(place, kind, gradient, |value| value.stage = stage);
                self.inherit_meetings(sent, &[gradient]);
                return sent;
            }
            _ if is_free_slice => movement.axes.iter().fold(held, partial_sum),
            _ => {
                let kept = held.partial.iter().filter(|&&(axis, _)| {
                    !movement.axes.contains(axis) && before.placement(axis) == Placement::Replicate
                });
                Layout { partial: kept.copied().collect(), ..before }
            }
        };
        let (sparse_on, is_routed) =
            (from.sparse_on, !self.value(self.flow.step(id).outputs[0]).sparse_on.is_empty());
        if is_routed {
            // A gradient is as sparse as its tensor, on both sides of the move.
            let first = self.flow.values.len();
            let undone = self.reshard(gradient, &target, place, &Why::Undoes(id));
            self.flow.values[first..].iter_mut().for_each(|value| value.sparse_on = sparse_on);
            return undone;
        }
        let is_local = from.tracking == Tracking::Local && from.doubt.is_none();
        let undone = self.reshard(gradient, &target, place, &Why::Undoes(id));
        let on_tp: AxisSet =
            movement.axes.iter().filter(|&axis| self.on.local_axes.contains(axis)).collect();
        let (Why::Operand(operand, _), true) =
            (&movement.why, is_free_slice && is_local && !on_tp.is_empty())
        else {
            return undone;
        };
        let mut later = (id.0..self.flow.forward_len).map(StepId);
        match later.find(|&step| matches!(self.flow.step(step).kind, StepKind::Op(_))) {
            Some(step) if matches!(self.flow.step(step).kind, StepKind::Op(Mode::Local)) => {
                self.partial_since.insert(undone, vec![Meeting { step, operand: *operand }]);
                undone
            }
            // The framework has made the slice, and so mends the gradient too.
            _ => self.summed_over(undone, on_tp, place, &Why::GradientNeeds),
        }
    }
}
