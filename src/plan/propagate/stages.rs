//! Which pipeline stage an op runs on, and what is sent to it.

use super::Walk;
use crate::graph::{ExprId, ExprKind, Node};
use crate::layout::{AxisSet, Exchange, Submesh};
use crate::models::LABELS;
use crate::plan::fault::FlowFault;
use crate::plan::flow::{Move, Place, StepKind, ValueId, Why};

impl Walk<'_> {
    /// Activations are sent to the op's stage. A weight on another stage is a fault.
    pub(super) fn gather_on_one_stage(&mut self, id: ExprId, inputs: &mut [ValueId]) -> usize {
        let (annotations, op_at) =
            (self.annotations, self.annotations.op(id).and_then(|op| op.at.as_ref()));
        let submesh =
            annotations.op(id).filter(|_| op_at.is_some()).map(|op| &op.attr.process_mesh.value);
        let weight = inputs
            .iter()
            .find(|&&input| self.on.rules().ops_follow_weights && self.is_weight(input));
        let stage = submesh
            .and_then(|submesh| self.stage_on(submesh, id))
            .or(weight.map(|&weight| self.value(weight).stage))
            .unwrap_or_else(|| self.on.stage_of_layer(self.graph.expr(id).layer));
        for input in inputs {
            let node = self.value(*input).node;
            let is_labels = matches!(&self.graph.producer(node).kind, ExprKind::Input { name } if name == LABELS);
            let stays = self.is_weight(*input) || (is_labels && !self.is_on_every_stage(*input));
            if !stays {
                *input = self.send(*input, stage, Place::before(id));
            } else if self.value(*input).stage != stage && self.doubt(*input).is_none() {
                let at = annotations.tensor(node).and_then(|tensor| tensor.placed_at()).or(op_at);
                self.report_at(id, FlowFault::WrongStage { value: *input, stage }, at);
            }
        }
        stage
    }

    /// The stage that has just these ranks. Of several, that of the expr's layer is preferred.
    pub(super) fn stage_on(&self, submesh: &Submesh, id: ExprId) -> Option<usize> {
        let (first, stages) = (submesh.as_stage(&self.on.topology.mesh)?, &self.on.topology.stages);
        let usual = self.on.stage_of_layer(self.graph.expr(id).layer);
        Some(if submesh.stage().is_none() && stages.pp_coord(usual) == stages.pp_coord(first) {
            usual
        } else {
            first
        })
    }

    /// Each stage may read the batch, and make masks and positions for itself.
    fn is_on_every_stage(&self, value: ValueId) -> bool {
        !self.value(value).follows_weight && !self.on.rules().has_global_batches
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
            axes: AxisSet::default(),
            why: Why::Pipeline,
            is_bundled: false,
        });
        let sent = self.derive(place, kind, from, |value| value.stage = stage);
        self.shared.insert(key, sent);
        sent
    }

    pub(super) fn report_foreign_ranks(&mut self, id: ExprId, node: Node, submesh: &Submesh) {
        let at = self.annotations.tensor(node).and_then(|tensor| tensor.placed_at());
        self.report_at(id, FlowFault::ForeignRanks(submesh.clone()), at);
    }
}
