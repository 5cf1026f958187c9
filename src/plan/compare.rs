//! Which layers of a plan are alike, and what differs between two plans.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::quality::FixedState;

use super::{Plan, StepId, Why};
use crate::diagnostic::Code;
use crate::graph::{ExprId, Node};

/// What a reload has changed.
#[derive(Default)]
pub struct Differences {
    /// How many tensors and ops have other attributes.
    pub attributes: usize,
    /// Their names, those of exprs with other layouts, and those of the modules around them.
    pub names: HashSet<String>,
}

impl Plan {
    pub fn is_transfer(&self, step: StepId) -> bool {
        self.flow.step(step).as_move().is_some_and(|movement| movement.axes.is_empty())
    }

    /// For each layer, how many layers of its kind it stands for. 0 if an earlier one stands for it.
    pub fn alike_layers(&self) -> HashMap<ExprId, usize> {
        let (mut codes, mut repeats) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        self.marks().for_each(|(id, finding)| codes.entry(id).or_default().push(finding.code));
        let mut firsts = HashMap::new();
        for (id, _) in self.graph.exprs().filter(|(_, expr)| expr.is_layer()) {
            repeats.insert(id, 0);
            *repeats.entry(*firsts.entry(self.signature(id, &codes)).or_insert(id)).or_default() +=
                1;
        }
        repeats
    }

    /// Equal for layers that differ in nothing but their number and their stage.
    fn signature(&self, call: ExprId, codes: &HashMap<ExprId, Vec<Code>>) -> u64 {
        let (graph, flow, mut hasher) =
            (&self.graph, &self.flow, FixedState::default().build_hasher());
        let layer = graph.expr(call).name.len();
        // A mask or a rotary table that only some layers are given makes them another kind.
        let given = graph.expr(call).args.all_nodes().into_iter();
        let is_made_once = |node: &Node| {
            flow.of_node(*node).is_some_and(|value| !flow.value(value).follows_weight)
        };
        given.skip(1).filter(is_made_once).for_each(|node| node.hash(&mut hasher));
        for id in (call.0..graph.body(call).end).map(ExprId) {
            let expr = graph.expr(id);
            (expr.name.get(layer..), codes.get(&id), self.annotations.op(id).map(|op| op.entry))
                .hash(&mut hasher);
            for &node in &expr.outputs {
                let value = flow.of_node(node).map(|value| flow.value(value));
                (
                    &graph.node(node).kind,
                    value.map(|value| (&value.layout, value.doubt.is_some(), value.is_trained())),
                )
                    .hash(&mut hasher);
                if let Some(attr) = self.annotations.tensor(node).map(|tensor| tensor.attr()) {
                    attr.process_mesh
                        .annotated
                        .then_some(&attr.process_mesh.value)
                        .hash(&mut hasher);
                    (
                        &attr.dims_mapping,
                        &attr.shard_mask,
                        &attr.offload_device,
                        &attr.shape,
                        attr.is_parameter,
                        attr.is_reader,
                    )
                        .hash(&mut hasher);
                }
            }
            let moves = flow.moves_beside(id).iter().filter_map(|&step| flow.step(step).as_move());
            for movement in
                moves.filter(|movement| id != call || !matches!(movement.why, Why::Pipeline))
            {
                (movement.exchange, movement.axes).hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    pub fn differences_from(&self, old: &Self) -> Differences {
        let tensors = |plan: &Self| {
            let tensors = plan.annotations.tensors.iter();
            tensors
                .map(|tensor| {
                    (
                        tensor.name.clone(),
                        (tensor.attr(), tensor.layout.clone(), tensor.dtype, tensor.is_trained),
                    )
                })
                .collect()
        };
        let ops = |plan: &Self| {
            plan.annotations.ops.iter().map(|op| (op.name.clone(), op.attr.clone())).collect()
        };
        let mut names = differing(&tensors(old), &tensors(self));
        names.extend(differing(&ops(old), &ops(self)));
        let (attributes, graph) = (names.len(), &self.graph);
        if Arc::ptr_eq(&old.graph, graph) {
            let is_moved = |&node: &_| {
                let [before, now] = [old, self].map(|plan| {
                    plan.flow.of_node(node).map(|value| &plan.flow.value(value).layout)
                });
                before != now
            };
            let moved = graph.exprs().filter(|(_, expr)| expr.outputs.iter().any(is_moved));
            names.extend(moved.map(|(_, expr)| expr.name.clone()));
        }
        let changed = graph.exprs().filter(|(_, expr)| names.contains(&expr.name));
        let holders: Vec<_> = changed.flat_map(|(id, _)| graph.ancestors(id)).collect();
        names.extend(holders.into_iter().map(|id| graph.expr(id).name.clone()));
        Differences { attributes, names }
    }
}

fn differing<T: PartialEq>(old: &HashMap<String, T>, new: &HashMap<String, T>) -> HashSet<String> {
    old.keys().chain(new.keys()).filter(|&name| old.get(name) != new.get(name)).cloned().collect()
}
