//! Follows layouts through the graph, as the framework would.

mod context;
mod experts;
mod heads;
mod hooks;
mod mismatch;
mod moves;
mod ops;
mod stages;

use std::collections::{HashMap, HashSet};

use super::Deployment;
use super::annotate::Annotations;
use super::fault::{Fault, Found};
use super::flow::{Flow, Place, StepKind, Tracking, Value, ValueId};
use super::spec::PlanSpec;
use crate::diagnostic::Location;
use crate::graph::{Action, ExprId, ExprKind, Fact, Graph, Node};
use crate::layout::{AxisSet, Layout, MeshAxis, Placement};

struct Walk<'a> {
    on: &'a Deployment,
    graph: &'a Graph,
    spec: &'a PlanSpec,
    annotations: &'a Annotations,
    flow: Flow,
    faults: Vec<Found>,
    /// Values that took part in a fault. No further fault is reported for them.
    blamed: HashMap<ValueId, ValueId>,
    /// Moves that a later user of the same value can share, by what they lead to.
    shared: HashMap<(ValueId, Layout, usize), ValueId>,
    /// The FSDP groups that have been gathered: a layer's call or none, the stage and the axes.
    gathered: HashSet<(Option<ExprId>, usize, AxisSet)>,
}

pub fn propagate(
    on: &Deployment,
    spec: &PlanSpec,
    annotations: &Annotations,
) -> (Flow, Vec<Found>) {
    let mut walk = Walk {
        on,
        graph: &on.graph,
        spec,
        annotations,
        flow: Flow { of_node: vec![None; on.graph.node_count()], ..Flow::default() },
        faults: Vec::new(),
        blamed: HashMap::new(),
        shared: HashMap::new(),
        gathered: HashSet::new(),
    };
    walk.body(None);
    walk.judge_outputs();
    (Flow { forward_len: walk.flow.steps.len(), ..walk.flow }, walk.faults)
}

impl Walk<'_> {
    fn body(&mut self, call: Option<ExprId>) {
        for id in self.graph.children(call) {
            let expr = self.graph.expr(id);
            match (&expr.action, expr.outputs.first()) {
                (Action::Module { .. }, _) => self.module(id),
                (Action::Op(op), _) => self.op(id, op),
                (Action::None, Some(&node)) if let Some(fact) = self.graph.fact(node) => {
                    match self.graph.node(node).same_as {
                        None => self.source(id, node, fact),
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
        let mut first = None;
        for (index, (&inner, outer)) in inputs.zip(expr.args.all_nodes()).enumerate() {
            let mut value = self.of(outer);
            if expr.is_layer() {
                value = self.send(value, self.on.stage_of_layer(expr.layer), Place::before(call));
            }
            if index == 0 {
                first = Some(value);
            }
            value = match self.experts_in(call) {
                Some(styled) => self.enter_experts(call, styled, value),
                None if index == 0 => self.enter(call, value),
                None => value,
            };
            self.judge_length(call, inner, value);
            self.bind(inner, value);
        }
        self.body(Some(call));
        for (index, &node) in expr.outputs.iter().enumerate() {
            let value = self.of(graph.node(node).same_as.unwrap_or(node));
            let value = match self.experts_in(call).zip(first) {
                Some((styled, tokens)) => self.leave_experts(call, styled, value, tokens),
                None => value,
            };
            let value = if index == 0 { self.leave(call, node, value) } else { value };
            let value = self.with_gradient_hook(node, value, call);
            self.judge_length(call, node, value);
            self.bind(node, value);
        }
    }

    fn source(&mut self, id: ExprId, node: Node, fact: &Fact) {
        let (on, tensor) = (self.on, self.annotations.tensor(node));
        let sharding = tensor.and_then(|tensor| tensor.sharding());
        let stage = sharding.as_ref().and_then(|sharding| self.stage_on(&sharding.submesh, id));
        if let Some(sharding) = sharding.as_ref().filter(|_| stage.is_none()) {
            self.report_foreign_ranks(id, node, &sharding.submesh);
        }
        let layout = sharding
            .filter(|_| stage.is_some())
            .map(|sharding| on.refined(sharding).layout.effective(&on.grid));
        let is_parameter = self.graph.is_parameter(node);
        let is_in_doubt = tensor.is_some_and(|tensor| layout.is_none() || tensor.is_in_doubt);
        let is_cast = is_parameter && fact.dtype.is_float() && !self.annotations.fsdp.is_empty();
        let value = Value {
            node,
            step: self.flow.next_step(),
            layout: layout.unwrap_or_else(|| Layout::replicated(fact.shape.len())),
            stage: stage.unwrap_or_else(|| on.stage_of_layer(self.graph.expr(id).layer)),
            dtype: self
                .spec
                .parallel
                .param_dtype
                .as_deref()
                .copied()
                .filter(|_| is_cast)
                .unwrap_or(fact.dtype),
            tracking: match tensor {
                Some(tensor) if !on.local_axes.is_empty() => tensor.tracking_under_pytorch(),
                _ => self.usual_tracking(),
            },
            doubt: is_in_doubt.then_some(self.flow.next_value()),
            is_gradient: false,
            follows_weight: is_parameter,
            trained_weight: tensor.filter(|tensor| tensor.is_trained).map(|_| node),
            sparse_on: AxisSet::default(),
            repeated_dims: 0,
            cause: tensor
                .and_then(|tensor| tensor.laid_out_by())
                .map(|entry| entry.at().clone().into()),
        };
        let value = self.flow.push(Place::after(id), StepKind::Source, Vec::new(), [value])[0];
        let value = match is_parameter {
            true => self.unshard(id, value),
            false => self.keep_part_of_sequence(id, value),
        };
        let value = self.as_module_takes_it(id, value);
        self.bind(node, value);
    }

    /// That of a tensor of which the config says nothing.
    fn usual_tracking(&self) -> Tracking {
        if self.on.local_axes.is_empty() { Tracking::Global } else { Tracking::Local }
    }

    fn of(&self, node: Node) -> ValueId {
        self.flow
            .of_node(node)
            .expect("exprs come in trace order, so a tensor is bound before its use")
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

    /// What tp does to a local tensor.
    fn local_placement(&self, value: ValueId) -> Option<Placement> {
        let value = Some(self.value(value)).filter(|value| value.tracking == Tracking::Local)?;
        Some(value.layout.placement_on(self.on.local_axes))
    }

    fn derive(
        &mut self,
        place: Place,
        kind: StepKind,
        from: ValueId,
        change: impl FnOnce(&mut Value),
    ) -> ValueId {
        let doubt = self.doubt(from);
        self.flow.derive(place, kind, from, |value| {
            value.doubt = doubt;
            change(value)
        })
    }

    fn doubt(&self, id: ValueId) -> Option<ValueId> {
        self.value(id).doubt.or_else(|| self.blamed.get(&id).copied())
    }

    fn blame(&mut self, values: &[ValueId]) {
        // A mask or a table of positions goes to every layer, and is not what is wrong.
        let (from, flow) = (self.flow.next_value(), &self.flow);
        let is_suspect = |&&value: &&ValueId| values.len() == 1 || flow.value(value).follows_weight;
        self.blamed.extend(values.iter().filter(is_suspect).map(|&value| (value, from)));
    }

    fn report_at(&mut self, expr: ExprId, fault: impl Into<Fault>, at: Option<&Location>) {
        self.faults.push(Found::in_expr(fault, expr, at.cloned()));
    }

    /// At the line behind one of the `suspects`.
    fn report(&mut self, expr: ExprId, fault: impl Into<Fault>, suspects: &[ValueId]) {
        let at = self.flow.line_to_blame(self.on, &self.annotations.entries, suspects);
        self.faults.push(Found::in_expr(fault, expr, at));
    }
}
