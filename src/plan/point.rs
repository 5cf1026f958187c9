//! A place in the flow that can be pointed at: an expr, a move beside one, or one of its gradients.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::{Phase, Plan, Step, StepId, StepKind, ValueId, Why};
use crate::graph::{ExprId, ExprKind, Graph};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowPoint {
    pub expr: ExprId,
    /// `None` for the expr itself. In the backward pass, that is a module with all that is in it.
    pub step: Option<StepId>,
    /// Which of the step's outputs.
    pub output: usize,
    pub is_backward: bool,
}

/// A point by name, which outlasts a reload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mark {
    pub name: String,
    /// Which of the points beside that expr.
    pub beside: Option<usize>,
    pub is_backward: bool,
}

/// The backward points beside each expr, from the first time that one is asked for.
pub(super) type BackwardPoints = OnceLock<HashMap<ExprId, Vec<FlowPoint>>>;

impl From<ExprId> for FlowPoint {
    fn from(expr: ExprId) -> Self {
        Self { expr, step: None, output: 0, is_backward: false }
    }
}

impl Mark {
    pub fn of_expr(name: String) -> Self {
        Self { name, ..Self::default() }
    }
}

/// Exprs that only hand a module, or a module's arguments, along.
pub fn is_plumbing(graph: &Graph, id: ExprId) -> bool {
    let expr = graph.expr(id);
    let names_module = expr.outputs.iter().any(|&node| graph.fact(node).is_none());
    names_module || (matches!(expr.kind, ExprKind::Input { .. }) && expr.parent.is_some())
}

impl Plan {
    /// Whether a step has a point of its own. What is only done again for the backward pass has none.
    pub fn is_shown(&self, step: &Step) -> bool {
        let layout = |values: &[ValueId]| &self.flow.value(values[0]).layout;
        match (step.phase, &step.kind) {
            (_, StepKind::Move(movement))
                if movement.exchange.is_collective() && self.collectives(step).next().is_none() =>
            {
                false
            }
            (Phase::Forward, _) => !step.is_boundary(),
            (Phase::Recompute, _) => false,
            (_, StepKind::Move(movement)) => !matches!(movement.why, Why::Fsdp),
            _ => !step.is_boundary() || layout(&step.inputs) != layout(&step.outputs),
        }
    }

    /// In the order that they run.
    pub fn points_beside(&self, expr: ExprId, is_backward: bool) -> Vec<FlowPoint> {
        if !is_backward {
            let moves = self
                .flow
                .moves_beside(expr)
                .iter()
                .filter(|&&step| self.is_shown(self.flow.step(step)));
            return moves.map(|&step| self.point_of(step)).collect();
        }
        let index = || {
            let mut points = HashMap::<_, Vec<_>>::new();
            for (index, step) in self
                .flow
                .steps
                .iter()
                .enumerate()
                .skip(self.flow.forward_len)
                .filter(|(_, step)| self.is_shown(step))
            {
                let first = self.point_of(StepId(index));
                points
                    .entry(step.expr)
                    .or_default()
                    .extend((0..step.outputs.len()).map(|output| FlowPoint { output, ..first }));
            }
            points
        };
        self.backward_points.get_or_init(index).get(&expr).cloned().unwrap_or_default()
    }

    /// Those that run ahead of `expr`, or of what is inside it; or else those that run after.
    pub fn points_around(
        &self,
        expr: ExprId,
        is_backward: bool,
        run_ahead: bool,
    ) -> Vec<FlowPoint> {
        let mut points = self.points_beside(expr, is_backward);
        points.retain(|point| {
            point
                .step
                .is_some_and(|step| self.flow.step(step).is_before == (run_ahead != is_backward))
        });
        points
    }

    /// Whether a module has anything in it in the backward pass.
    pub fn has_backward_body(&self, call: ExprId) -> bool {
        self.graph.body(call).any(|inner| !self.points_beside(ExprId(inner), true).is_empty())
    }

    /// The points directly inside a module, in the order that they run.
    pub fn points_in(&self, call: Option<ExprId>, is_backward: bool) -> Vec<FlowPoint> {
        let mut exprs: Vec<_> =
            self.graph.children(call).filter(|&expr| !is_plumbing(&self.graph, expr)).collect();
        if is_backward {
            exprs.reverse();
        }
        let of_expr = |expr| {
            let itself = (!is_backward || self.has_backward_body(expr))
                .then_some(FlowPoint { is_backward, ..expr.into() });
            self.points_around(expr, is_backward, true)
                .into_iter()
                .chain(itself)
                .chain(self.points_around(expr, is_backward, false))
        };
        exprs.into_iter().flat_map(of_expr).collect()
    }

    pub fn mark(&self, point: FlowPoint) -> Mark {
        let beside = self
            .points_beside(point.expr, point.is_backward)
            .iter()
            .position(|&other| other == point);
        Mark {
            name: self.graph.expr(point.expr).name.clone(),
            beside,
            is_backward: point.is_backward,
        }
    }

    pub fn point(&self, mark: &Mark) -> Option<FlowPoint> {
        let (expr, is_backward) = (self.graph.find(&mark.name)?, mark.is_backward);
        let beside =
            mark.beside.and_then(|index| self.points_beside(expr, is_backward).get(index).copied());
        Some(beside.unwrap_or(FlowPoint { is_backward, ..expr.into() }))
    }

    pub fn point_of(&self, id: StepId) -> FlowPoint {
        let (step, is_backward) = (self.flow.step(id), id.0 >= self.flow.forward_len);
        let is_beside = self.is_shown(step) && (is_backward || step.as_move().is_some());
        FlowPoint { expr: step.expr, step: is_beside.then_some(id), output: 0, is_backward }
    }

    /// What a step leaves, or an expr's first output before any move that follows. For a module in
    /// the backward pass, it is the gradient of the module's first input.
    pub fn value_at(&self, point: FlowPoint) -> Option<ValueId> {
        let (graph, flow) = (&self.graph, &self.flow);
        if let Some(step) = point.step {
            return Some(flow.step(step).outputs[point.output]);
        } else if point.is_backward {
            let inputs =
                graph.children(Some(point.expr)).flat_map(|inner| &graph.expr(inner).outputs);
            return inputs
                .take_while(|&&node| matches!(graph.producer(node).kind, ExprKind::Input { .. }))
                .find_map(|&node| flow.gradient_of(flow.of_node(node)?));
        }
        match flow
            .moves_beside(point.expr)
            .iter()
            .map(|&step| flow.step(step))
            .find(|step| !step.is_before)
        {
            Some(after) => Some(after.inputs[0]),
            None => flow.of_node(*graph.expr(point.expr).outputs.first()?),
        }
    }

    /// The values that go into a point, each under its name.
    pub fn operands_at(&self, point: FlowPoint) -> Vec<(String, ValueId)> {
        let expr = self.graph.expr(point.expr);
        match (point.step.map(|step| self.flow.step(step)), expr.rule()) {
            (Some(step), _) if point.is_backward => {
                step.inputs.iter().map(|&input| (self.value_label(input), input)).collect()
            }
            (Some(step), _) => vec![("input".to_owned(), step.inputs[0])],
            (None, _) if point.is_backward => Vec::new(),
            (None, Some(rule)) => {
                let inputs =
                    self.flow.op_step(expr.outputs[0]).into_iter().flat_map(|step| &step.inputs);
                rule.operands
                    .iter()
                    .map(|operand| operand.name.clone())
                    .zip(inputs.copied())
                    .collect()
            }
            (None, None) => {
                let given = expr.args.all_nodes().into_iter();
                given
                    .filter_map(|node| Some((self.graph.label(node), self.flow.of_node(node)?)))
                    .collect()
            }
        }
    }

    /// `%45`, or for its gradient `∂%45`.
    pub fn value_label(&self, id: ValueId) -> String {
        let value = self.flow.value(id);
        format!("{}{}", if value.is_gradient { "∂" } else { "" }, self.graph.label(value.node))
    }

    /// The point that makes a value.
    pub fn producer_of(&self, mut value: ValueId) -> FlowPoint {
        loop {
            let (id, step) =
                (self.flow.value(value).step, self.flow.step(self.flow.value(value).step));
            let output = step.outputs.iter().position(|&made| made == value).unwrap_or(0);
            match step.inputs.first() {
                _ if self.is_shown(step) && step.phase != Phase::Forward => {
                    return FlowPoint { output, ..self.point_of(id) };
                }
                _ if self.is_shown(step) => return self.point_of(id),
                Some(&input) if !matches!(step.kind, StepKind::Op(_)) => value = input,
                _ => return step.expr.into(),
            }
        }
    }

    /// The points of the same pass that take what `point` makes.
    pub fn users_of(&self, point: FlowPoint) -> Vec<FlowPoint> {
        let Some(made) = self.value_at(point).map(|value| self.producer_of(value)) else {
            return Vec::new();
        };
        let steps = self.flow.steps.iter().enumerate().filter(|(_, step)| self.is_shown(step));
        let users = steps
            .filter(|(_, step)| step.inputs.iter().any(|&input| self.producer_of(input) == made));
        users
            .map(|(index, _)| self.point_of(StepId(index)))
            .filter(|user| user.is_backward == point.is_backward)
            .collect()
    }

    /// From a tensor to its gradient, and from a gradient to its tensor.
    pub fn counterpart(&self, point: FlowPoint) -> Option<FlowPoint> {
        let (flow, id) = (&self.flow, self.value_at(point));
        if point.is_backward {
            let node = id
                .filter(|_| point.step.is_some())
                .and_then(|id| self.graph.aliases(flow.value(id).node).last());
            return Some(node.map_or(point.expr, |node| self.graph.node(node).producer).into());
        }
        let node = flow.value(id?).node;
        let twin = self.annotations.ties.iter().find(|tie| tie.weight == node).map(|tie| tie.twin);
        let finished = [node]
            .into_iter()
            .chain(twin)
            .find_map(|node| flow.weight_gradients.iter().find(|(weight, _)| *weight == node));
        Some(self.producer_of(
            finished.map(|(_, gradient)| *gradient).or_else(|| flow.gradient_of(id?))?,
        ))
    }
}
