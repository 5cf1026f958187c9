//! Which pipeline stage an op runs on, and what is sent to it.

use super::{Place, Walk};
use crate::diagnostic::{Code, Diagnostic, words};
use crate::graph::{ExprId, ExprKind, Node};
use crate::layout::{Exchange, Framework, Submesh};
use crate::models::LABELS;
use crate::plan::flow::{Move, StepKind, ValueId, Why};

impl Walk<'_> {
    /// Activations are sent to the op's stage. A weight on another stage is a fault.
    pub(super) fn gather_on_one_stage(&mut self, id: ExprId, inputs: &mut [ValueId]) -> usize {
        let (plan, framework) = (self.plan, self.plan.topology.framework);
        let submesh = plan
            .annotated_op(id)
            .filter(|op| op.at.is_some())
            .map(|op| &op.attr.process_mesh.value);
        // Paddle moves an op to where its weights are.
        let weight =
            inputs.iter().find(|&&input| framework == Framework::Paddle && self.is_weight(input));
        let stage = submesh
            .and_then(|submesh| submesh.as_stage(&plan.topology.mesh))
            .or(weight.map(|&weight| self.value(weight).stage))
            .unwrap_or_else(|| plan.stage_of_layer(self.graph.expr(id).layer));
        for input in inputs {
            let producer = self.graph.producer(self.value(*input).node);
            let is_labels = matches!(&producer.kind, ExprKind::Input { name } if name == LABELS);
            let stays = self.is_weight(*input) || (is_labels && !self.is_on_every_stage(*input));
            if !stays {
                *input = self.send(*input, stage, Place::before(id));
            } else if self.value(*input).stage != stage && self.doubt(*input).is_none() {
                self.report_stages(id, *input, stage);
            }
        }
        stage
    }

    /// Outside OneFlow, each stage reads the batch and makes masks and positions for itself.
    fn is_on_every_stage(&self, value: ValueId) -> bool {
        !self.value(value).follows_weight && self.plan.topology.framework != Framework::Oneflow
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

    fn report_stages(&mut self, id: ExprId, operand: ValueId, stage: usize) {
        let value = self.value(operand);
        let (name, held_stage) = (&self.graph.producer(value.node).name, value.stage);
        let help = match self.is_weight(operand) {
            true => "move whole layers with `stages` under [pipeline]",
            false => "set placement_idx = -1 for that field",
        };
        let message = format!(
            "it runs on stage {stage}, but {name} lives on stage {held_stage}, and nothing sends it"
        );
        let lines = [
            self.plan.placed_at(value.node),
            self.plan.annotated_op(id).and_then(|op| op.at.as_ref()),
        ];
        let finding = Diagnostic::new(Code::StageMismatch, message).help(help);
        self.report(id, id, lines.into_iter().flatten().fold(finding, Diagnostic::at));
    }

    pub(super) fn report_foreign_ranks(&mut self, id: ExprId, node: Node, submesh: &Submesh) {
        let expected = self.plan.submesh(self.graph.expr(id).layer);
        let message = format!(
            "it lives on {submesh} as {}, but its ops run on {expected} as {}",
            words::dims(submesh.grid().shape()),
            words::dims(expected.grid().shape())
        );
        let finding = Diagnostic::new(Code::StageMismatch, message)
            .help("list all the ranks of one stage, nested as the mesh is");
        self.report(id, id, self.plan.placed_at(node).into_iter().fold(finding, Diagnostic::at));
    }
}
