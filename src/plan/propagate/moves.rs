//! Reshards, FSDP's gathers, and the verdict on those that nobody asked for.

use super::{Place, Walk};
use crate::diagnostic::{Code, Diagnostic, words};
use crate::graph::ExprId;
use crate::layout::{AxisLayout, Exchange, Framework, Layout, MeshAxis};
use crate::plan::flow::{Move, StepKind, ValueId, Why};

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

    /// A gather or an all_to_all that no line of the config asks for.
    fn judge_cost(&mut self, from: ValueId, to: ValueId, first_step: usize, id: ExprId) {
        let steps = &self.flow.steps[first_step..];
        let is_costly = |movement: &Move| {
            matches!(movement.exchange, Exchange::AllGather | Exchange::AllToAll)
                && movement.is_inferred()
                && (!self.is_weight(from) || movement.axis == self.tp)
        };
        let Some((step, costly)) = steps
            .iter()
            .find_map(|step| Some((step, step.as_move().filter(|movement| is_costly(movement))?)))
        else {
            return;
        };
        if self.doubt(from).is_some() {
            return;
        }
        let route = words::join(steps.iter().map(|step| self.plan.move_name(step)), ", ");
        let peak = steps
            .iter()
            .map(|step| self.plan.local_bytes(self.value(step.outputs[0])))
            .max()
            .unwrap_or(0);
        let [before, after] = [from, to].map(|value| self.value(value).layout.short(self.grid));
        let obstacle = if let Why::Operand(_, obstacle) = costly.why { obstacle } else { None };
        let heads = costly.axis.and_then(|axis| self.heads_split(id, obstacle, axis));
        let reason =
            heads.map_or_else(|| self.plan.move_reason(step, &self.flow), |heads| heads.message);
        let message = format!(
            "nobody asked for {route}, which takes {before} to {after} and leaves up to {} on \
             each rank: {reason}",
            words::bytes(peak)
        );
        let help = "change the layouts so that they fit, or ask for it once, with `desired_input` \
                    on the module around it";
        let finding = Diagnostic::new(Code::CostlyReshard, message).help(help);
        self.report(id, id, self.blamed_on(finding, &[from]));
    }
}
