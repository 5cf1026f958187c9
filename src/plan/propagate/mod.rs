//! Follows layouts through the graph, as the framework would.

mod findings;
mod gradients;
mod heads;
mod hooks;
mod mismatch;
mod moves;
mod ops;
mod stages;

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::Plan;
use super::flow::{Finding, Flow, Step, StepId, StepKind, Tracking, Value, ValueId};
use super::style::StyleKind;
use crate::diagnostic::Code;
use crate::graph::{Action, ExprId, ExprKind, Graph, Node};
use crate::layout::{Framework, Layout, Mesh, MeshAxis, Placement};

/// Where a step goes among the exprs.
#[derive(Clone, Copy)]
struct Place {
    expr: ExprId,
    is_before: bool,
}

struct Walk<'a> {
    plan: &'a Plan,
    graph: &'a Graph,
    grid: &'a Mesh,
    tp: Option<MeshAxis>,
    /// The axis on which plain tensors lose their layouts: tp, under torch.
    local_axis: Option<MeshAxis>,
    flow: Flow,
    /// By code and by a name without layer numbers, so that a fault in every layer is one.
    findings: IndexMap<(Code, String), Finding>,
    /// Values that took part in a fault, and so are not held against later ops.
    blamed: HashMap<ValueId, ValueId>,
    /// Moves that a later user of the same value can share, by what they lead to.
    shared: HashMap<(ValueId, Layout, usize), ValueId>,
    /// The FSDP groups that have been gathered: a layer's call or none, the stage and the axis.
    gathered: HashSet<(Option<ExprId>, usize, MeshAxis)>,
}

impl Place {
    fn before(expr: ExprId) -> Self {
        Self { expr, is_before: true }
    }

    fn after(expr: ExprId) -> Self {
        Self { expr, is_before: false }
    }
}

impl Plan {
    pub(super) fn propagate(&self) -> Flow {
        let (graph, grid) = (&*self.graph, &self.grid);
        let tp = grid.tensor_axis();
        let local_axis = tp.filter(|_| self.topology.framework == Framework::Torch);
        let flow = Flow { of_node: vec![None; graph.node_count()], ..Flow::default() };
        let (findings, blamed, shared, gathered) = Default::default();
        let mut walk = Walk {
            plan: self,
            graph,
            grid,
            tp,
            local_axis,
            flow,
            findings,
            blamed,
            shared,
            gathered,
        };
        walk.body(None);
        walk.judge_outputs();
        walk.finish()
    }
}

impl Walk<'_> {
    fn body(&mut self, call: Option<ExprId>) {
        for id in self.graph.children(call) {
            let expr = self.graph.expr(id);
            match (&expr.action, expr.outputs.first()) {
                (Action::Module { .. }, _) => self.module(id),
                (Action::Op { rule, .. }, _) => self.op(id, rule),
                (Action::None, Some(&node)) if self.graph.fact(node).is_some() => {
                    match self.graph.node(node).same_as {
                        None => self.source(id, node),
                        Some(same) if self.flow.of_node(node).is_none() => {
                            self.bind(node, self.of(same))
                        }
                        Some(_) => {}
                    }
                }
                (Action::None, _) => {}
            }
        }
    }

    fn module(&mut self, call: ExprId) {
        let (graph, expr) = (self.graph, self.graph.expr(call));
        let inputs = graph.children(Some(call)).map(|id| graph.expr(id));
        let inputs = inputs.take_while(|input| matches!(input.kind, ExprKind::Input { .. }));
        let inputs =
            inputs.flat_map(|input| &input.outputs).filter(|&&node| graph.fact(node).is_some());
        for (index, (&inner, outer)) in inputs.zip(expr.args.all_nodes()).enumerate() {
            let mut value = self.of(outer);
            if expr.is_layer() {
                value = self.send(value, self.plan.stage_of_layer(expr.layer), Place::before(call));
            }
            if index == 0 {
                value = self.enter(call, value);
            }
            self.judge_length(call, inner, value);
            self.bind(inner, value);
        }
        self.body(Some(call));
        for (index, &node) in expr.outputs.iter().enumerate() {
            let value = self.of(graph.node(node).same_as.unwrap_or(node));
            let value = if index == 0 { self.leave(call, node, value) } else { value };
            self.judge_length(call, node, value);
            self.bind(node, value);
        }
    }

    fn source(&mut self, id: ExprId, node: Node) {
        let (plan, expr) = (self.plan, self.graph.expr(id));
        let tensor = plan.annotated_tensor(node);
        let entry = tensor.and_then(|tensor| tensor.entry).map(|index| &plan.entries[index]);
        let sharding = tensor.and_then(|tensor| tensor.sharding.as_ref());
        let stage = sharding.and_then(|sharding| sharding.submesh.as_stage(&plan.topology.mesh));
        let layout = sharding
            .filter(|_| stage.is_some())
            .map(|sharding| sharding.layout.clone().effective(self.grid));
        let style = entry.and_then(|entry| entry.style());
        let is_hooked = style.is_some_and(|style| style.kind == StyleKind::ReducedGradients);
        let is_parameter = self.graph.is_parameter(node);
        let is_trained = is_parameter && self.graph.weight(node).is_some_and(|it| !it.is_frozen);
        let is_in_doubt = tensor.is_some_and(|tensor| layout.is_none() || tensor.is_in_doubt);
        let value = Value {
            node,
            step: StepId(0),
            layout: layout.unwrap_or_else(|| Layout::replicated(self.graph.shape(node).len())),
            stage: stage.unwrap_or_else(|| plan.stage_of_layer(expr.layer)),
            tracking: match entry {
                _ if self.local_axis.is_none() => Tracking::Global,
                Some(_) if style.is_some() && !is_hooked => Tracking::DTensor,
                Some(entry) if entry.notation.is_some() && !entry.is_local => Tracking::Global,
                _ => Tracking::Plain,
            },
            doubt: is_in_doubt.then_some(self.next_value()),
            is_trained,
            follows_weight: is_parameter,
            summed_weight: (is_trained && is_hooked).then_some(node),
            unsummed_weight: (is_trained && !is_hooked).then_some(node),
            cause: entry.map(|entry| entry.at().clone()),
        };
        let mut value = self.push(Place::after(id), StepKind::Source, Vec::new(), vec![value])[0];
        if let Some(sharding) = sharding.filter(|_| stage.is_none()) {
            self.report_foreign_ranks(id, node, &sharding.submesh);
        }
        if is_parameter {
            value = self.unshard(id, value);
        }
        self.bind(node, value);
    }

    /// Every tensor node is bound before its first use, since exprs come in trace order.
    fn of(&self, node: Node) -> ValueId {
        self.flow.of_node(node).unwrap_or(ValueId(0))
    }

    fn bind(&mut self, node: Node, value: ValueId) {
        self.flow.of_node[node.0] = Some(value);
    }

    fn value(&self, id: ValueId) -> &Value {
        self.flow.value(id)
    }

    fn is_weight(&self, value: ValueId) -> bool {
        self.graph.is_attribute(self.value(value).node)
    }

    fn placement(&self, value: ValueId, axis: MeshAxis) -> Placement {
        self.value(value).layout.placement(axis)
    }

    fn next_value(&self) -> ValueId {
        ValueId(self.flow.values.len())
    }

    fn push(
        &mut self,
        place: Place,
        kind: StepKind,
        inputs: Vec<ValueId>,
        outputs: Vec<Value>,
    ) -> &[ValueId] {
        let (step, first) = (StepId(self.flow.steps.len()), self.flow.values.len());
        if let StepKind::Move(_) = kind {
            self.flow.moves.entry(place.expr).or_default().push(step);
        }
        self.flow.values.extend(outputs.into_iter().map(|value| Value { step, ..value }));
        let outputs = (first..self.flow.values.len()).map(ValueId).collect();
        self.flow.steps.push(Step {
            expr: place.expr,
            is_before: place.is_before,
            kind,
            inputs,
            outputs,
        });
        &self.flow.steps[step.0].outputs
    }

    /// A step that makes one value from another.
    fn derive(
        &mut self,
        place: Place,
        kind: StepKind,
        from: ValueId,
        change: impl FnOnce(&mut Value),
    ) -> ValueId {
        let mut value = Value { doubt: self.doubt(from), ..self.value(from).clone() };
        change(&mut value);
        self.push(place, kind, vec![from], vec![value])[0]
    }
}
