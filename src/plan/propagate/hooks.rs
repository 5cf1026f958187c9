//! What styles and annotations do to a tensor as it enters or leaves a module.

use super::{Place, Walk};
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::graph::{Action, ExprId, Node};
use crate::layout::{AxisLayout, AxisNotation, Framework, Layout, Placement, Sharding};
use crate::models::{LOSS, Loss};
use crate::plan::flow::{StepKind, Tracking, ValueId, Why};
use crate::plan::style::{Hook, StyleKind};
use crate::plan::styled::StyledModule;

impl Walk<'_> {
    /// A module's first argument, as its body gets it.
    pub(super) fn enter(&mut self, call: ExprId, value: ValueId) -> ValueId {
        let place = Place::before(call);
        if self.plan.loss == Some(Loss::VocabParallel) && self.graph.module_path(call) == LOSS {
            // It knows of a cut vocabulary, and takes plain logits to be whole in all else.
            let vocabulary = Placement::Shard(self.value(value).layout.dims.len() - 1);
            let placement = self.tp.map_or(Placement::Replicate, |tp| self.placement(value, tp));
            let is_plain = self.value(value).tracking == Tracking::Plain;
            if !is_plain || placement == Placement::Replicate || placement == vocabulary {
                return self.track(value, Tracking::Global, place);
            }
        }
        let Some(styled) = self.plan.styled.get(&call) else { return value };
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
        let (plan, place) = (self.plan, Place::after(call));
        if let Some((styled, hook)) =
            plan.styled.get(&call).and_then(|styled| Some((styled, styled.style.output_hook()?)))
        {
            value = self.hook(styled, hook, value, place);
        }
        let Some(tensor) = plan.annotated_tensor(node) else { return value };
        let submesh = &tensor.attr.process_mesh;
        match submesh.value.as_stage(&plan.topology.mesh) {
            Some(stage) if submesh.annotated => value = self.send(value, stage, place),
            Some(_) => {}
            None if tensor.findings.is_empty() => {
                self.report_foreign_ranks(call, node, &submesh.value);
                return value;
            }
            None => {}
        }
        match (&tensor.sharding, &tensor.written) {
            (Some(sharding), Some(written)) if !tensor.is_in_doubt => {
                self.constrain(value, &sharding.layout, &written.at, place)
            }
            _ if tensor.is_in_doubt => {
                let doubt = Some(self.next_value());
                self.derive(place, StepKind::Relabel, value, |value| value.doubt = doubt)
            }
            _ => value,
        }
    }

    /// A plain tensor's shape is its shard's, which the model's code takes for the sequence's.
    pub(super) fn judge_length(&mut self, call: ExprId, node: Node, value: ValueId) {
        let is_local_part = |tp| {
            self.value(value).tracking == Tracking::Plain
                && self.placement(value, tp) == Placement::Shard(1)
        };
        if !self.graph.length_sources.contains(&node)
            || self.doubt(value).is_some()
            || !self.local_axis.is_some_and(is_local_part)
        {
            return;
        }
        let message = "the model reads the sequence's length from a plain tensor here, which holds \
                       only this rank's part of the sequence";
        let help = "set local_output = false on the module that shards it, and gather it with \
                    desired_input = \"R\" on the attention";
        let fault = Diagnostic::new(Code::LayoutMismatch, message).help(help);
        self.report(call, call, self.blamed_on(fault, &[value]));
        self.blame(&[value]);
    }

    /// PyTorch then believes in another dim than the sharded one, but a norm moves nothing, and
    /// hands the same shard back.
    fn passes_shard_through(&self, call: ExprId, styled: &StyledModule, value: ValueId) -> bool {
        let last_dim = self.value(value).layout.dims.len().saturating_sub(1);
        let is_other_dim =
            |tp| matches!(self.placement(value, tp), Placement::Shard(dim) if dim != last_dim);
        let is_norm = matches!(&self.graph.expr(call).action, Action::Module { class, .. } if class.ends_with("Norm"));
        styled.style.kind == StyleKind::SequenceParallel
            && styled.style.local_output == Some(true)
            && self.value(value).tracking == Tracking::Plain
            && self.local_axis.is_some_and(is_other_dim)
            && is_norm
    }

    /// Brings a value to a layout that the config gives it.
    pub(super) fn constrain(
        &mut self,
        value: ValueId,
        layout: &Layout,
        at: &Location,
        place: Place,
    ) -> ValueId {
        let tracked = self.track(value, Tracking::Global, place);
        let moved = self.ask(tracked, &layout.clone().effective(self.grid), at, place);
        self.derive(place, StepKind::Relabel, moved, |value| {
            (value.doubt, value.cause) = (None, Some(at.clone()))
        })
    }

    fn ask(&mut self, value: ValueId, target: &Layout, at: &Location, place: Place) -> ValueId {
        let makes_partial = target
            .partial
            .iter()
            .any(|&(axis, _)| self.placement(value, axis) == Placement::Replicate);
        if makes_partial
            && self.plan.topology.framework == Framework::Torch
            && self.doubt(value).is_none()
        {
            let (from, to) = (self.value(value).layout.short(self.grid), target.short(self.grid));
            let message = format!(
                "the tensor is {from}, and PyTorch makes no replicated tensor a partial one, such \
                 as {to}"
            );
            let fault = Diagnostic::new(Code::BadLayout, message)
                .at(at)
                .help("write R or a cut in place of P");
            self.report(place.expr, place.expr, fault);
            self.blame(&[value]);
        }
        self.reshard(value, target, place, |_| Why::Asked(at.clone()))
    }

    fn track(&mut self, value: ValueId, tracking: Tracking, place: Place) -> ValueId {
        if self.local_axis.is_none() || self.value(value).tracking == tracking {
            return value;
        }
        self.derive(place, StepKind::Relabel, value, |value| value.tracking = tracking)
    }

    fn hook(&mut self, styled: &StyledModule, hook: Hook, given: ValueId, place: Place) -> ValueId {
        let (Some(tp), at) = (self.tp, &styled.at) else { return given };
        let (shape, start) =
            (self.graph.shape(self.value(given).node), self.value(given).layout.clone());
        let laid_out = |notation: AxisNotation| {
            let placement = notation.placement(shape.len())?;
            let is_fused =
                hook.is_segmented && placement == Placement::Shard(shape.len().wrapping_sub(1));
            let segments = if is_fused { styled.segments.clone() } else { Vec::new() };
            Ok(start.clone().with(tp, AxisLayout { placement, segments }).effective(self.grid))
        };
        let (taken, wanted) =
            match (hook.taken.map(laid_out).transpose(), hook.wanted.map(laid_out).transpose()) {
                (Ok(taken), Ok(wanted)) => (taken, wanted),
                (Err(fault), _) | (_, Err(fault)) => {
                    let fault: Diagnostic = fault;
                    self.report(place.expr, place.expr, fault.at(at));
                    self.blame(&[given]);
                    return given;
                }
            };
        // A style fixes its input's layout, so an earlier fault casts no doubt on what follows.
        let (mut value, mut doubt) = (given, self.doubt(given).filter(|_| !place.is_before));
        if self.value(given).tracking == Tracking::Plain {
            let believed = taken.clone().unwrap_or(start);
            if let Some(fault) = self.false_belief(given, &believed, styled, place) {
                self.report(place.expr, place.expr, fault.at(at));
                self.blame(&[given]);
                doubt = self.doubt(given);
            }
            value = self.derive(place, StepKind::Relabel, given, |value| {
                (value.layout, value.tracking) = (believed, Tracking::DTensor);
            });
        }
        if let Some(wanted) = wanted {
            self.judge_cut(value, &wanted, at, place.expr);
            let is_asked = !place.is_before
                || (self.local_axis.is_none() && styled.style.desired_input.is_some())
                || taken.is_none_or(|taken| taken == self.value(value).layout);
            value = match is_asked {
                true => self.ask(value, &wanted, at, place),
                false => self.reshard(value, &wanted, place, |_| Why::StyleNeeds(at.clone())),
            };
        }

        let tracking = match self.local_axis {
            None => Tracking::Global,
            Some(_) if hook.is_local => Tracking::Plain,
            Some(_) => Tracking::DTensor,
        };
        self.derive(place, StepKind::Relabel, value, |value| {
            (value.tracking, value.doubt, value.cause) = (tracking, doubt, Some(at.clone()));
        })
    }

    /// Whether the framework can cut `value` as a style asks.
    fn judge_cut(&mut self, value: ValueId, layout: &Layout, at: &Location, id: ExprId) {
        if self.value(value).layout != *layout {
            let sharding =
                Sharding { layout: layout.clone(), ..self.plan.sharding(self.value(value)) };
            sharding.cut_faults().for_each(|fault| self.report(id, id, fault.at(at)));
        }
    }
}
