//! Reshards, FSDP's gathers, and the verdict on those that nobody asked for.

use super::Walk;
use crate::graph::ExprId;
use crate::layout::{AxisSet, Exchange, Hop, Layout, MeshAxis};
use crate::plan::fault::FlowFault;
use crate::plan::flow::{Move, Place, StepId, StepKind, ValueId, Why};

pub struct Exchanged {
    pub why: Why,
    pub sparse_on: AxisSet,
    pub is_bundled: bool,
}

impl From<Why> for Exchanged {
    fn from(why: Why) -> Self {
        Self { why, sparse_on: AxisSet::default(), is_bundled: false }
    }
}

impl Walk<'_> {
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
        let key =
            self.on.rules().shares_reshards.then(|| (from, target.clone(), self.value(from).stage));
        if let Some(&made) = key.as_ref().and_then(|key| self.shared.get(key)) {
            return made;
        }
        let (mut value, first_step) = (from, self.flow.steps.len());
        for hop in self.value(from).layout.route(target, |a, b| self.on.are_parts_of_one(a, b)) {
            let Some(why) = hop.axes.iter().next().map(&why) else { continue };
            let kind = StepKind::Move(Move {
                exchange: hop.exchange,
                axes: hop.axes,
                why,
                is_bundled: false,
            });
            value = self.derive(place, kind, value, |value| value.layout = hop.layout);
        }
        self.shared.extend(key.map(|key| (key, value)));
        self.judge_cost(from, first_step, place.expr);
        value
    }

    /// A reshard that the job makes in its own way, and after which a rank holds its share on `sparse_on`.
    pub(super) fn exchange(
        &mut self,
        mut value: ValueId,
        target: &Layout,
        place: Place,
        how: Exchanged,
    ) -> ValueId {
        let Exchanged { why, sparse_on, is_bundled } = how;
        for Hop { exchange, axes, layout } in
            self.value(value).layout.route(target, |a, b| self.on.are_parts_of_one(a, b))
        {
            let kind = StepKind::Move(Move { exchange, axes, why: why.clone(), is_bundled });
            value = self.derive(place, kind, value, |value| {
                (value.layout, value.sparse_on) = (layout, sparse_on)
            });
        }
        value
    }

    /// FSDP gathers a weight before its module runs, over all of its axes at once.
    pub(super) fn unshard(&mut self, id: ExprId, mut weight: ValueId) -> ValueId {
        if self.annotations.fsdp.is_empty() {
            return weight;
        }
        let stored = self.value(weight);
        let axes = self.annotations.fsdp_of(self.on, stored.node);
        let group = (self.graph.layer_call(id), stored.stage, axes);
        for hop in stored.layout.route(&stored.layout.clone().without(axes), |_, _| true) {
            let is_bundled = !self.gathered.insert(group);
            let kind = StepKind::Move(Move {
                exchange: hop.exchange,
                axes: hop.axes,
                why: Why::Fsdp,
                is_bundled,
            });
            weight = self.derive(Place::after(id), kind, weight, |value| value.layout = hop.layout);
        }
        weight
    }

    /// A gather or an all_to_all that no line of the config asks for.
    fn judge_cost(&mut self, from: ValueId, first_step: usize, id: ExprId) {
        let steps = first_step..self.flow.steps.len();
        let is_costly = |movement: &&Move| {
            matches!(movement.exchange, Exchange::AllGather | Exchange::AllToAll)
                && movement.is_inferred()
                && (!self.is_weight(from)
                    || movement.axes.iter().any(|axis| self.on.tp.contains(axis)))
        };
        let costly = steps
            .clone()
            .map(StepId)
            .find_map(|step| Some((step, self.flow.step(step).as_move().filter(is_costly)?)));
        if let Some((costly, movement)) = costly.filter(|_| self.doubt(from).is_none()) {
            let obstacle =
                if let Why::Operand(_, obstacle) = movement.why { obstacle } else { None };
            let heads = movement.axes.iter().find_map(|axis| self.heads_split(id, obstacle, axis));
            self.report(id, FlowFault::CostlyReshard { steps, costly, heads }, &[from]);
        }
    }
}
