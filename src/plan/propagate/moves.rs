//! Reshards, FSDP's gathers and transfers between stages.

use super::{Place, Walk};
use crate::graph::{ExprId, ExprKind};
use crate::layout::{AxisLayout, Exchange, Framework, Layout, MeshAxis};
use crate::plan::flow::{Move, StepKind, ValueId, Why};

impl Walk<'_> {
    pub(super) fn is_weight(&self, value: ValueId) -> bool {
        matches!(self.graph.producer(self.value(value).node).kind, ExprKind::GetAttr { .. })
    }

    /// `why` gives the reason for a move along an axis.
    pub(super) fn reshard(
        &mut self,
        from: ValueId,
        target: &Layout,
        place: Place,
        why: impl Fn(MeshAxis) -> Why,
    ) -> ValueId {
        if self.value(from).layout == *target {
            return from;
        }
        // PyTorch runs eagerly, so each user reshards for itself.
        let key = (self.plan.topology.framework != Framework::Torch)
            .then(|| (from, target.clone(), self.value(from).stage));
        if let Some(&made) = key.as_ref().and_then(|key| self.shared.get(key)) {
            return made;
        }
        let (mut value, first_step) = (from, self.flow.steps.len());
        for hop in self.value(from).layout.route(target) {
            let why = why(hop.axis);
            let unit = (self.graph.layer_call(place.expr), self.value(from).stage, hop.axis);
            let is_bundled = matches!(why, Why::Fsdp) && !self.gathered.insert(unit);
            let kind = StepKind::Move(Move {
                exchange: hop.exchange,
                axis: Some(hop.axis),
                why,
                is_bundled,
            });
            value = self.derive(place, kind, value, |value| value.layout = hop.layout);
        }
        self.shared.extend(key.map(|key| (key, value)));
        self.judge_cost(from, value, first_step, place.expr);
        value
    }

    /// FSDP gathers a weight before its module runs.
    pub(super) fn unshard(&mut self, id: ExprId, weight: ValueId) -> ValueId {
        let stored = self.value(weight).layout.clone();
        let whole = self
            .plan
            .fsdp
            .iter()
            .fold(stored, |layout, &axis| layout.with(axis, AxisLayout::REPLICATED));
        self.reshard(weight, &whole, Place::after(id), |_| Why::Fsdp)
    }

    /// Outside OneFlow, each stage reads the batch and makes masks and positions for itself.
    pub(super) fn is_on_every_stage(&self, value: ValueId) -> bool {
        !self.value(value).is_trained && self.plan.topology.framework != Framework::Oneflow
    }

    pub(super) fn send(&mut self, from: ValueId, stage: usize, place: Place) -> ValueId {
        if self.value(from).stage == stage || self.is_on_every_stage(from) {
            return from;
        }
        let key = (from, self.value(from).layout.clone(), stage);
        if let Some(&sent) = self.shared.get(&key) {
            return sent;
        }
        let kind = StepKind::Move(Move {
            exchange: Exchange::SendRecv,
            axis: None,
            why: Why::Pipeline,
            is_bundled: false,
        });
        let sent = self.derive(place, kind, from, |value| value.stage = stage);
        self.shared.insert(key, sent);
        sent
    }
}
