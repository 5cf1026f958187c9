//! What styles and annotations do to a tensor as it enters or leaves a module.

use std::sync::Arc;

use super::Walk;
use crate::diagnostic::{Location, Result};
use crate::graph::{ExprId, Node, OpKind};
use crate::layout::{AxisLayout, AxisNotation, Layout, Placement, Sharding};
use crate::models::{LOSS, Loss};
use crate::plan::annotate::StyledModule;
use crate::plan::fault::FlowFault;
use crate::plan::flow::{Place, StepKind, Tracking, ValueId, Why};
use crate::plan::spec::{Hook, StyleKind};

impl Walk<'_> {
    /// A module's first argument, as its body gets it.
    pub(super) fn enter(&mut self, call: ExprId, value: ValueId) -> ValueId {
        let place = Place::before(call);
        if self.spec.loss() == Some(Loss::VocabParallel) && self.graph.module_path(call) == LOSS {
            // Local logits are assumed to be sharded only along the vocabulary.
            let vocabulary = Placement::Shard(self.value(value).layout.dims.len() - 1);
            if self
                .local_placement(value)
                .is_none_or(|it| [Placement::Replicate, vocabulary].contains(&it))
            {
                return self.track(value, Tracking::Global, place);
            }
        }
        let Some(styled) = self.annotations.styled.get(&call) else { return value };
        if self.passes_shard_through(call, styled, value) {
            return self.track(value, Tracking::DTensor, place);
        }
        styled
            .style
            .input_hook(styled.is_lookup)
            .map_or(value, |hook| self.hook(styled, hook, value, place))
    }

    /// A module's first output, as its caller gets it.
    pub(super) fn leave(&mut self, call: ExprId, node: Node, mut value: ValueId) -> ValueId {
        let (annotations, place) = (self.annotations, Place::after(call));
        if let Some(styled) = annotations.styled.get(&call)
            && styled.style.experts.is_none()
            && let Some(hook) = styled.style.output_hook()
        {
            value = self.hook(styled, hook, value, place);
        }
        let Some(tensor) = annotations.tensor(node) else { return value };
        match self.stage_on(&tensor.submesh, call) {
            Some(stage) if tensor.has_listed_ranks() => value = self.send(value, stage, place),
            None if tensor.findings.is_empty() => {
                self.report_foreign_ranks(call, node, &tensor.submesh);
                return value;
            }
            _ => {}
        }
        match (&tensor.layout, tensor.written()) {
            _ if tensor.is_in_doubt => {
                let doubt = Some(self.flow.next_value());
                self.derive(place, StepKind::Annotate, value, |value| value.doubt = doubt)
            }
            (Some(layout), Some((_, at))) => {
                self.constrain(value, &layout.refined(&self.on.grid), at, place)
            }
            _ => value,
        }
    }

    /// A module with local parameters computes on its own weights' shards.
    pub(super) fn as_module_takes_it(&mut self, id: ExprId, weight: ValueId) -> ValueId {
        let styled = self.graph.expr(id).parent.and_then(|call| self.annotations.styled.get(&call));
        let is_unwrapped =
            styled.is_some_and(|it| it.style.has_local_params && it.style.experts.is_none());
        match is_unwrapped && self.value(weight).tracking == Tracking::DTensor {
            true => self.derive(Place::after(id), StepKind::ToLocal, weight, |value| {
                value.tracking = Tracking::Local
            }),
            false => weight,
        }
    }

    pub(super) fn with_gradient_hook(&mut self, node: Node, value: ValueId, id: ExprId) -> ValueId {
        match self.annotations.gradient_hooks.get(&node).filter(|_| !self.on.local_axes.is_empty())
        {
            Some(at) => self.derive(Place::after(id), StepKind::GradientHook, value, |value| {
                value.cause = Some(at.clone())
            }),
            None => value,
        }
    }

    /// A local tensor's shape is its shard's, which the model's code takes for the sequence's.
    pub(super) fn judge_length(&mut self, call: ExprId, node: Node, value: ValueId) {
        if self.local_placement(value) == Some(Placement::Shard(1))
            && self.graph.length_sources.contains(&node)
            && self.doubt(value).is_none()
        {
            self.report(call, FlowFault::LocalLength, &[value]);
            self.blame(&[value]);
        }
    }

    /// PyTorch then believes in another dim than the sharded one, but a norm moves nothing, and
    /// hands the same shard back.
    fn passes_shard_through(&self, call: ExprId, styled: &StyledModule, value: ValueId) -> bool {
        let last_dim = self.value(value).layout.dims.len().saturating_sub(1);
        // An export spells a norm out, so its class must tell.
        let is_norm = || {
            let mut rules =
                self.graph.children(Some(call)).filter_map(|id| self.graph.expr(id).rule());
            rules.any(|rule| rule.kind == OpKind::Norm)
                || self.graph.module_class(call).ends_with("Norm")
        };
        styled.style.kind == StyleKind::SequenceParallel
            && styled.style.local_output == Some(true)
            && matches!(self.local_placement(value), Some(Placement::Shard(dim)) if dim != last_dim)
            && is_norm()
    }

    /// Brings a value to a layout that the config gives it.
    pub(super) fn constrain(
        &mut self,
        value: ValueId,
        layout: &Layout,
        at: &Location,
        place: Place,
    ) -> ValueId {
        let (tracked, at) = (self.track(value, Tracking::Global, place), Arc::new(at.clone()));
        let moved = self.ask(tracked, &layout.clone().effective(&self.on.grid), &at, place);
        self.derive(place, StepKind::Annotate, moved, |value| {
            (value.doubt, value.cause) = (None, Some(at))
        })
    }

    pub(super) fn ask(
        &mut self,
        value: ValueId,
        target: &Layout,
        at: &Arc<Location>,
        place: Place,
    ) -> ValueId {
        let makes_partial = target
            .partial
            .iter()
            .any(|&(axis, _)| self.placement(value, axis) == Placement::Replicate);
        if makes_partial && !self.on.rules().makes_partial && self.doubt(value).is_none() {
            let layouts = [self.value(value).layout.clone(), target.clone()];
            self.report_at(place.expr, FlowFault::MadePartial(layouts), Some(at));
            self.blame(&[value]);
        }
        self.reshard(value, target, place, |_| Why::Asked(at.clone()))
    }

    fn track(&mut self, value: ValueId, tracking: Tracking, place: Place) -> ValueId {
        let kind = match self.value(value).tracking {
            held if held == tracking => return value,
            Tracking::Local => StepKind::FromLocal,
            _ => StepKind::Annotate,
        };
        self.derive(place, kind, value, |value| value.tracking = tracking)
    }

    /// `value`'s layout, with tp doing what a hook's `notation` says.
    fn on_tp(
        &self,
        value: ValueId,
        notation: AxisNotation,
        styled: &StyledModule,
        hook: Hook,
    ) -> Result<Layout> {
        let start = &self.value(value).layout;
        let placement = notation.placement(start.dims.len())?;
        let meets_weight =
            hook.meets_weight && placement == Placement::Shard(start.dims.len().wrapping_sub(1));
        let of_axis = |axis| match meets_weight {
            _ if self.on.grid.size(axis) == 1 => AxisLayout::REPLICATED,
            true if !styled.axes.contains(axis) => AxisLayout::REPLICATED,
            true => AxisLayout { placement, segments: styled.segments.clone() },
            false => AxisLayout { placement, segments: Vec::new() },
        };
        // The parts of tp shard a dim in their order.
        let is_so = self.on.tp.iter().all(|axis| start.on(axis) == of_axis(axis));
        let cleared = if is_so { start.clone() } else { start.clone().without(self.on.tp) };
        Ok(self.on.tp.iter().fold(cleared, |layout, axis| layout.with(axis, of_axis(axis))))
    }

    pub(super) fn hook(
        &mut self,
        styled: &StyledModule,
        hook: Hook,
        given: ValueId,
        place: Place,
    ) -> ValueId {
        if self.on.tp.is_empty() {
            return given;
        }
        let (at, has_local_tensors) = (&styled.at, !self.on.local_axes.is_empty());
        let laid_out = |notation: Option<_>| {
            notation.map(|it| self.on_tp(given, it, styled, hook)).transpose()
        };
        let (taken, wanted) = match (laid_out(hook.taken), laid_out(hook.wanted)) {
            (Ok(taken), Ok(wanted)) => (taken, wanted),
            (Err(fault), _) | (_, Err(fault)) => {
                self.report_at(place.expr, FlowFault::Impossible(fault), Some(at));
                self.blame(&[given]);
                return given;
            }
        };
        // A style fixes its input's layout, so an earlier fault casts no doubt on what follows.
        let (mut value, mut doubt) = (given, self.doubt(given).filter(|_| !place.is_before));
        if self.value(given).tracking == Tracking::Local {
            let believed = taken.clone().unwrap_or_else(|| self.value(given).layout.clone());
            if let Some(belief) = self.false_belief(given, &believed, styled) {
                self.report_at(
                    place.expr,
                    FlowFault::FalseBelief { belief, is_input: place.is_before },
                    Some(at),
                );
                self.blame(&[given]);
                doubt = self.doubt(given);
            }
            value = self.derive(place, StepKind::FromLocal, given, |value| {
                (value.layout, value.tracking) = (believed, Tracking::DTensor)
            });
        }
        if let Some(wanted) = wanted {
            self.judge_split(value, &wanted, at, place.expr);
            let is_asked = !place.is_before
                || (!has_local_tensors && styled.style.desired_input.is_some())
                || taken.is_none_or(|taken| taken == self.value(value).layout);
            value = match is_asked {
                true => self.ask(value, &wanted, at, place),
                false => self.reshard(value, &wanted, place, |_| Why::StyleNeeds(at.clone())),
            };
        }
        let (kind, tracking) = match has_local_tensors {
            false => (StepKind::Annotate, Tracking::Global),
            true if hook.is_local => (StepKind::ToLocal, Tracking::Local),
            true => (StepKind::Annotate, Tracking::DTensor),
        };
        self.derive(place, kind, value, |value| {
            (value.tracking, value.doubt, value.cause) = (tracking, doubt, Some(at.clone()))
        })
    }

    /// Whether the framework can shard `value` as a style asks.
    fn judge_split(&mut self, value: ValueId, layout: &Layout, at: &Location, id: ExprId) {
        if self.value(value).layout != *layout {
            let sharding =
                Sharding { layout: layout.clone(), ..self.on.sharding(self.value(value)) };
            sharding
                .split_faults()
                .for_each(|fault| self.report_at(id, FlowFault::Impossible(fault), Some(at)));
        }
    }
}
