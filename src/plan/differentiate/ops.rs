//! The backward pass of one op, whose layouts follow from those of its forward pass.

use super::{Backward, Meeting, dual};
use crate::graph::{BoundOp, OpKind};
use crate::layout::{AxisSet, Layout, Placement, Reduce};
use crate::plan::PlannedTensor;
use crate::plan::fault::{FlowFault, Found};
use crate::plan::flow::{
    GradientStep, Mode, Place, StepId, StepKind, Tracking, Value, ValueId, Why,
};

/// What each mesh axis is to one op.
#[derive(Default)]
struct Axes {
    /// Its ranks do different work, so a replicated operand's gradient is partial.
    busy: AxisSet,
    /// Its ranks need the unsharded operands, and compute the unsharded gradient.
    gathered: AxisSet,
    /// The given gradients are partial on it, and so are those that come of them.
    passing: AxisSet,
}

impl Backward<'_> {
    pub(super) fn undo_op(&mut self, id: StepId, mode: Mode, place: Place) {
        let (on, step) = (self.on, self.flow.step(id));
        let given: Vec<_> = (0..step.outputs.len())
            .filter(|&at| self.flow.gradient_of(step.outputs[at]).is_some())
            .collect();
        let Some(op) = on.graph.expr(step.expr).op().filter(|_| !given.is_empty()) else { return };
        let (inputs, outputs) = (step.inputs.clone(), step.outputs.clone());
        let wanted: Vec<_> =
            (0..inputs.len()).filter(|&at| self.value(inputs[at]).is_trained()).collect();
        let mut taken: Vec<_> =
            given.iter().filter_map(|&at| self.flow.gradient_of(outputs[at])).collect();
        let axes = self.axes_of(op, mode, &inputs, &outputs, &taken);
        for (gradient, &at) in taken.iter_mut().zip(&given) {
            *gradient = self.fitted(*gradient, outputs[at], mode, &axes, place);
        }
        let gradients = taken.len();

        let mut operands: Vec<_> = inputs.iter().map(|input| self.latest[input.0]).collect();
        for (at, operand) in operands.iter_mut().enumerate() {
            if wanted.iter().any(|&of| op.rule.gradient_reads(of, at)) {
                if !axes.gathered.is_empty() {
                    let unsharded = self.value(*operand).layout.clone().without(axes.gathered);
                    *operand = self.reshard(*operand, &unsharded, place, &Why::GradientNeeds);
                }
                taken.push(*operand);
            }
        }
        let doubt = inputs.iter().chain(&outputs).find_map(|&value| self.value(value).doubt);
        if !op.has_known_gradient() && doubt.is_none() {
            self.faults.push(Found::in_expr(FlowFault::GradientUnknown, place.expr, None));
        }
        let result = |&at: &usize| Value {
            doubt,
            ..self.gradient(inputs[at], self.gradient_layout(&inputs, at, &axes))
        };
        let results: Vec<_> = wanted.iter().map(result).collect();
        let forward = self.value(self.latest[outputs[0].0]).step;
        let kind = StepKind::Gradient(Box::new(GradientStep {
            mode,
            forward,
            operands,
            given,
            wanted: wanted.clone(),
        }));
        let (made, given) = (self.flow.next_value().0, taken[..gradients].to_vec());
        self.flow.push(place, kind, taken, results);

        for (gradient, at) in (made..).map(ValueId).zip(wanted) {
            let gradient = match self.partial_axes(gradient, on.local_axes) {
                partial
                    if partial.is_empty() || self.value(gradient).tracking != Tracking::Local =>
                {
                    gradient
                }
                // A layer that shards its own weight sums its input's gradient, as Megatron's do.
                partial if mode == Mode::Placed || self.has_sharded_weight(&inputs) => {
                    self.summed_over(gradient, partial, place, &Why::GradientNeeds)
                }
                _ if doubt.is_some() => gradient,
                partial if partial.iter().any(|axis| axes.busy.contains(axis)) => {
                    self.partial_since.insert(gradient, vec![Meeting { step: id, operand: at }]);
                    gradient
                }
                _ => {
                    self.inherit_meetings(gradient, &given);
                    gradient
                }
            };
            self.add(inputs[at], gradient, place);
        }
    }

    fn axes_of(
        &self,
        op: &BoundOp,
        mode: Mode,
        inputs: &[ValueId],
        outputs: &[ValueId],
        given: &[ValueId],
    ) -> Axes {
        let (on, mut axes, result) = (self.on, Axes::default(), self.value(outputs[0]));
        for layout in inputs.iter().chain(outputs).map(|&value| &self.value(value).layout) {
            let sharding = layout.dims.iter().flat_map(|split| &split.axes);
            axes.busy = sharding
                .chain(layout.partial.iter().map(|(axis, _)| axis))
                .copied()
                .fold(axes.busy, AxisSet::with);
        }
        // Which rank holds a maximum is not known locally. DTensor also gives each rank the gradient
        // of a whole table whose rows are sharded.
        let is_dense =
            matches!(op.rule.kind, OpKind::Lookup { .. }) && result.tracking == Tracking::DTensor;
        for &(axis, reduce) in result.layout.partial.iter().filter(|_| mode == Mode::Placed) {
            if !matches!(reduce, Reduce::Sum | Reduce::Avg) || (is_dense && on.tp.contains(axis)) {
                axes.gathered = axes.gathered.with(axis);
            }
        }
        // A framework that knows every layout sums on tp at the first op. Eager code puts it off.
        let may_pass = |axis| {
            on.token_axes().contains(axis)
                || (on.local_axes.contains(axis) && result.tracking != Tracking::Global)
        };
        let partial = given.iter().flat_map(|&gradient| &self.value(gradient).layout.partial);
        axes.passing = partial
            .map(|&(axis, _)| axis)
            .filter(|&axis| may_pass(axis) && !axes.busy.contains(axis))
            .collect();
        axes
    }

    /// The gradient of the result `of`, as the op's backward pass needs it.
    fn fitted(
        &mut self,
        mut gradient: ValueId,
        of: ValueId,
        mode: Mode,
        axes: &Axes,
        place: Place,
    ) -> ValueId {
        let (held, result) = (&self.value(gradient).layout, &self.value(of).layout);
        if held.dims == result.dims
            && held.partial.iter().map(|&(axis, _)| axis).eq(axes.passing.iter())
        {
            return gradient;
        }
        let mut needed = axes.passing.iter().fold(dual(result), super::partial_sum);
        if mode != Mode::Placed {
            let lost = self.on.local_axes.iter().filter(|&axis| !axes.passing.contains(axis));
            gradient = self.assume_summed(gradient, lost.collect(), true, place);
            needed = self
                .on
                .local_axes
                .iter()
                .fold(needed, |needed, tp| needed.with(tp, self.value(gradient).layout.on(tp)));
        }
        self.reshard(gradient, &needed, place, &Why::GradientNeeds)
    }

    fn gradient_layout(&self, inputs: &[ValueId], at: usize, axes: &Axes) -> Layout {
        let held = &self.value(inputs[at]).layout;
        let mut layout = dual(held).without(axes.gathered);
        for axis in self.on.grid.axes().filter(|&axis| held.placement(axis) == Placement::Replicate)
        {
            if axes.passing.contains(axis)
                || (axes.busy.contains(axis) && !axes.gathered.contains(axis))
            {
                // It is proportional to an operand that is partial, if there is one.
                let is_averaged = |&input: &ValueId| {
                    self.value(input).layout.placement(axis) == Placement::Partial(Reduce::Avg)
                };
                let reduce = if inputs.iter().any(is_averaged) { Reduce::Avg } else { Reduce::Sum };
                layout.partial.push((axis, reduce));
            }
        }
        layout
    }

    fn has_sharded_weight(&self, inputs: &[ValueId]) -> bool {
        inputs.iter().map(|&input| self.value(input)).any(|value| {
            let is_by_hand =
                |tensor: &PlannedTensor| tensor.tracking_under_pytorch() != Tracking::DTensor;
            self.on.graph.is_attribute(value.node)
                && self.annotations.tensor(value.node).is_none_or(is_by_hand)
                && value.layout.placement_on(self.on.local_axes) != Placement::Replicate
        })
    }
}
