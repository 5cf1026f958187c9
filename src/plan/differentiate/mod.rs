//! The backward pass, derived from the forward flow: each step is undone, from the last to the first.
//!
//! A gradient has the layout of its tensor, with two exceptions. That of a partial tensor is
//! replicated. That of a replicated tensor is partial, if ranks have used the tensor differently.

mod boundaries;
mod layers;
mod objective;
mod ops;
mod weights;

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
pub use objective::Objective;

use super::Deployment;
use super::annotate::Annotations;
use super::fault::{FlowFault, Found, Held};
use super::flow::{Flow, Move, Phase, Place, StepId, StepKind, Tracking, Value, ValueId, Why};
use super::spec::PlanSpec;
use crate::graph::{ExprId, Node};
use crate::layout::{AxisSet, Exchange, Layout, MeshAxis, Placement, Reduce};

struct Backward<'a> {
    on: &'a Deployment,
    spec: &'a PlanSpec,
    annotations: &'a Annotations,
    flow: Flow,
    faults: Vec<Found>,
    /// For each forward value, the copy that the backward pass uses: gathered again, or recomputed.
    latest: Vec<ValueId>,
    /// For each local gradient that is partial on tp, the forward ops that make it so.
    partial_since: HashMap<ValueId, Vec<Meeting>>,
    /// The meetings whose gradient nothing sums.
    unsummed: IndexMap<Meeting, Unsummed>,
    /// The gradients of tied weights, until the weight that they are tied to is reached.
    tied: Vec<(Node, ValueId)>,
    /// The collectives on weights' gradients that are under way, by layer and stage.
    bundles: HashSet<(Option<ExprId>, usize, Exchange, AxisSet)>,
}

/// A forward op, and its replicated operand that meets a sharded one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Meeting {
    step: StepId,
    operand: usize,
}

#[derive(Default)]
struct Unsummed {
    spoils_earlier: bool,
    shows_at: Vec<StepId>,
}

pub fn differentiate(
    on: &Deployment,
    spec: &PlanSpec,
    annotations: &Annotations,
    forward: Flow,
    is_causal: Option<bool>,
) -> (Flow, Vec<Found>) {
    let (objective, count) = (Objective::of(on, spec, &forward, is_causal), forward.values.len());
    let mut backward = Backward {
        on,
        spec,
        annotations,
        faults: objective::unreached(on, annotations, &forward).into_iter().collect(),
        flow: Flow { gradients: vec![None; count], objective, ..forward },
        latest: (0..count).map(ValueId).collect(),
        partial_since: HashMap::new(),
        unsummed: IndexMap::new(),
        tied: Vec::new(),
        bundles: HashSet::new(),
    };
    backward.seed();
    backward.undo_layers();
    backward.finish()
}

/// The layout of a tensor's gradient, where nothing makes that partial.
fn dual(layout: &Layout) -> Layout {
    Layout { dims: layout.dims.clone(), partial: Vec::new() }
}

impl Backward<'_> {
    fn undo(&mut self, id: StepId) {
        let step = self.flow.step(id);
        let place = Place { expr: step.expr, is_before: step.is_before, phase: Phase::Backward };
        let gradient = match (&step.kind, self.flow.gradient_of(step.outputs[0])) {
            (&StepKind::Op(mode), _) => return self.undo_op(id, mode, place),
            (StepKind::Source, gradient) => {
                return self.finish_weight(step.outputs[0], gradient, place);
            }
            (_, None) => return,
            (_, Some(gradient)) => gradient,
        };
        let (input, output) = (step.inputs[0], step.outputs[0]);
        let gradient = match step.kind.clone() {
            StepKind::FromLocal => self.undo_from_local(gradient, input, output, place),
            StepKind::ToLocal => self.undo_to_local(gradient, input, place),
            StepKind::GradientHook => self.run_hook(gradient, output, place),
            StepKind::Move(movement) => self.undo_move(gradient, id, &movement, place),
            _ => gradient,
        };
        self.add(input, gradient, place);
    }

    fn value(&self, id: ValueId) -> &Value {
        self.flow.value(id)
    }

    /// A gradient of the forward value `of`.
    fn gradient(&self, of: ValueId, layout: Layout) -> Value {
        let &Value {
            node,
            step,
            stage,
            dtype,
            tracking,
            doubt,
            follows_weight,
            sparse_on,
            ref cause,
            ..
        } = self.value(of);
        Value {
            node,
            step,
            layout,
            stage,
            dtype,
            tracking,
            doubt,
            is_gradient: true,
            follows_weight,
            trained_weight: None,
            sparse_on,
            repeated_dims: 0,
            cause: cause.clone(),
        }
    }

    /// Adds one user's share to the gradient of the forward value `of`.
    fn add(&mut self, of: ValueId, gradient: ValueId, place: Place) {
        let total = self
            .flow
            .gradient_of(of)
            .map_or(gradient, |earlier| self.sum(of, [earlier, gradient], place));
        self.flow.gradients[of.0] = Some(total);
    }

    fn sum(&mut self, of: ValueId, mut terms: [ValueId; 2], place: Place) -> ValueId {
        let [first, second] = terms.map(|term| &self.value(term).layout);
        let shards =
            |layout: &Layout| layout.dims.iter().map(|split| split.axes.len()).sum::<usize>();
        let mut layout = dual(if shards(second) > shards(first) { second } else { first });
        let (is_local, mut lost) = (self.value(of).tracking == Tracking::Local, AxisSet::default());
        for &(axis, reduce) in first.partial.iter().chain(&second.partial) {
            let is_shared = first.is_partial_on(axis) && second.is_partial_on(axis);
            if is_local && self.on.local_axes.contains(axis) && !is_shared {
                lost = lost.with(axis);
            } else if layout.placement(axis) == Placement::Replicate {
                layout = layout.with_placement(axis, Placement::Partial(reduce));
            }
        }
        for term in &mut terms {
            *term = self.assume_summed(*term, lost, true, place);
            *term = self.reshard(*term, &layout, place, &Why::GradientNeeds);
        }
        let total = Value {
            doubt: terms.iter().find_map(|&term| self.value(term).doubt),
            ..self.gradient(of, layout)
        };
        let total = self.flow.push(place, StepKind::Accumulate, terms.to_vec(), [total])[0];
        self.inherit_meetings(total, &terms);
        total
    }

    fn reshard(
        &mut self,
        mut gradient: ValueId,
        target: &Layout,
        place: Place,
        why: &Why,
    ) -> ValueId {
        if self.value(gradient).layout == *target {
            return gradient;
        }
        for hop in self.value(gradient).layout.route(target, |a, b| self.on.are_parts_of_one(a, b))
        {
            let kind = StepKind::Move(Move {
                exchange: hop.exchange,
                axes: hop.axes,
                why: why.clone(),
                is_bundled: false,
            });
            let moved = self.flow.derive(place, kind, gradient, |value| value.layout = hop.layout);
            self.inherit_meetings(moved, &[std::mem::replace(&mut gradient, moved)]);
        }
        gradient
    }

    fn partial_axes(&self, gradient: ValueId, among: AxisSet) -> AxisSet {
        let partial = self.value(gradient).layout.partial.iter().map(|&(axis, _)| axis);
        partial.filter(|&axis| among.contains(axis)).collect()
    }

    /// All-reduces a gradient on those of `axes` where it is partial.
    fn summed_over(
        &mut self,
        gradient: ValueId,
        axes: AxisSet,
        place: Place,
        why: &Why,
    ) -> ValueId {
        match self.partial_axes(gradient, axes) {
            none if none.is_empty() => gradient,
            axes => self.reshard(
                gradient,
                &self.value(gradient).layout.clone().without(axes),
                place,
                why,
            ),
        }
    }

    /// The job takes a gradient to be complete on `axes`. If it is partial there, that is a fault.
    fn assume_summed(
        &mut self,
        gradient: ValueId,
        axes: AxisSet,
        spoils_earlier: bool,
        place: Place,
    ) -> ValueId {
        let axes = self.partial_axes(gradient, axes);
        if axes.is_empty() {
            return gradient;
        }
        for &meeting in self.partial_since.get(&gradient).into_iter().flatten() {
            let unsummed = self.unsummed.entry(meeting).or_default();
            unsummed.spoils_earlier |= spoils_earlier;
            unsummed.shows_at.push(self.flow.next_step());
        }
        self.flow.derive(place, StepKind::FromLocal, gradient, |value| {
            value.layout = std::mem::take(&mut value.layout).without(axes)
        })
    }

    fn inherit_meetings(&mut self, gradient: ValueId, from: &[ValueId]) {
        if self.partial_since.is_empty()
            || self.partial_axes(gradient, self.on.local_axes).is_empty()
        {
            return;
        }
        let inherited = from.iter().filter_map(|term| self.partial_since.get(term)).flatten();
        let mut meetings: Vec<_> = inherited.copied().collect();
        meetings.sort_unstable();
        meetings.dedup();
        self.partial_since.insert(gradient, meetings);
    }

    fn finish(mut self) -> (Flow, Vec<Found>) {
        self.unsummed.sort_keys();
        self.faults.sort_by_key(|found| found.expr);
        for (Meeting { step, operand }, Unsummed { spoils_earlier, shows_at }) in self.unsummed {
            let (flow, step) = (&self.flow, self.flow.step(step));
            let held = |operand: usize| {
                let value = step.inputs[operand];
                Held {
                    operand,
                    value,
                    placement: flow.value(value).layout.placement_on(self.on.local_axes),
                }
            };
            let others = (0..step.inputs.len()).filter(|&other| other != operand).map(held);
            let sharded = others
                .min_by_key(|other| other.placement == Placement::Replicate)
                .unwrap_or(held(operand));
            let fault =
                FlowFault::GradientPartial { replicated: held(operand), sharded, spoils_earlier };
            let at = flow.line_to_blame(self.on, &self.annotations.entries, &step.inputs);
            self.faults.push(Found { shows_at, ..Found::in_expr(fault, step.expr, at) });
        }
        self.flow.weight_gradients.sort_by_key(|(weight, _)| weight.0);
        (self.flow, self.faults)
    }
}

fn partial_sum(layout: Layout, axis: MeshAxis) -> Layout {
    layout.with_placement(axis, Placement::Partial(Reduce::Sum))
}
