//! Tensors and ops with the layouts that propagation has given them, for showing.

use std::sync::Arc;

use super::annotate::{unannotated_op, unannotated_tensor};
use super::flow::ValueId;
use super::tensor::Origin;
use super::{Plan, PlannedOp, PlannedTensor, TensorKind};
use crate::graph::{ExprId, Node};
use crate::layout::{DimsMapping, Sharding};

impl Plan {
    /// What is known of a tensor node. A value keeps its annotation across module boundaries.
    pub fn tensor(&self, node: Node) -> Option<Arc<PlannedTensor>> {
        let id = self.flow.of_node(node)?;
        let mut aliases =
            self.graph.aliases(node).take_while(|&alias| self.flow.of_node(alias) == Some(id));
        match aliases.find_map(|alias| self.annotations.by_node.get(&alias)) {
            Some(tensor) if tensor.kind != TensorKind::Activation || tensor.written().is_some() => {
                Some(tensor.clone())
            }
            Some(tensor) => Some(Arc::new(self.inferred((**tensor).clone(), id))),
            None => Some(Arc::new(
                self.inferred(unannotated_tensor(self, node, TensorKind::Activation)?, id),
            )),
        }
    }

    /// What a move or a backward step leaves.
    pub fn value_tensor(&self, id: ValueId) -> Option<PlannedTensor> {
        Some(self.inferred(
            unannotated_tensor(self, self.flow.value(id).node, TensorKind::Activation)?,
            id,
        ))
    }

    pub fn tensor_named(&self, name: &str) -> Option<Arc<PlannedTensor>> {
        let listed = self.annotations.tensors.iter().find(|tensor| tensor.name == name).cloned();
        listed.or_else(|| self.tensor(*self.graph.expr(self.graph.find(name)?).outputs.first()?))
    }

    /// Without sub-axes, where they make no difference.
    pub fn shown_sharding(&self, id: ValueId) -> Sharding {
        self.sharding(self.flow.value(id)).coarsened(&self.written_grid)
    }

    fn inferred(&self, mut tensor: PlannedTensor, id: ValueId) -> PlannedTensor {
        let value = self.flow.value(id);
        tensor.set(self.shown_sharding(id));
        PlannedTensor {
            dtype: Some(value.dtype),
            is_in_doubt: value.doubt.is_some(),
            origin: Origin::Inferred(self.reason(id)),
            tracking: self.tracking_text(id),
            ..tensor
        }
    }

    /// `None` for an expr that is no op.
    pub fn op(&self, id: ExprId) -> Option<PlannedOp> {
        let annotated = self.annotations.op(id).cloned();
        let mut op = annotated.or_else(|| unannotated_op(self, &self.annotations.by_node, id))?;
        let step = self.flow.op_step(*self.graph.expr(id).outputs.first()?)?;
        for (operand, &value) in op
            .attr
            .inputs
            .iter_mut()
            .chain(&mut op.attr.outputs)
            .zip(step.inputs.iter().chain(&step.outputs))
        {
            operand
                .dims_mapping
                .value
                .get_or_insert_with(|| DimsMapping::of(&self.shown_sharding(value).layout));
        }
        if op.at.is_none() {
            op.attr.process_mesh.value = self.shown_sharding(step.outputs[0]).submesh;
            op.attr.pipeline_stage = op.attr.process_mesh.value.stage();
        }
        Some(op)
    }
}
