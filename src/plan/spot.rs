//! A place in the flow that can be pointed at: an expr, or a move beside one.

use super::{Plan, StepId, StepKind, ValueId};
use crate::graph::{ExprId, ExprKind, Graph};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spot {
    pub expr: ExprId,
    pub step: Option<StepId>,
}

/// A spot by name, which outlasts a reload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mark {
    pub name: String,
    /// Which of the moves beside that expr.
    pub beside: Option<usize>,
}

impl From<ExprId> for Spot {
    fn from(expr: ExprId) -> Self {
        Self { expr, step: None }
    }
}

/// Exprs that only hand a module, or a module's arguments, along.
pub fn is_plumbing(graph: &Graph, id: ExprId) -> bool {
    let expr = graph.expr(id);
    let names_module = expr.outputs.iter().any(|&node| graph.fact(node).is_none());
    names_module || (matches!(expr.kind, ExprKind::Input { .. }) && expr.parent.is_some())
}

impl Plan {
    pub fn mark(&self, spot: Spot) -> Mark {
        let beside =
            self.flow.moves_beside(spot.expr).iter().position(|&step| Some(step) == spot.step);
        Mark { name: self.graph.expr(spot.expr).name.clone(), beside }
    }

    pub fn spot(&self, mark: &Mark) -> Option<Spot> {
        let expr = self.graph.find(&mark.name)?;
        Some(Spot {
            expr,
            step: mark.beside.and_then(|index| self.flow.moves_beside(expr).get(index).copied()),
        })
    }

    pub fn spot_of(&self, id: StepId) -> Spot {
        let step = self.flow.step(id);
        Spot { expr: step.expr, step: step.as_move().map(|_| id) }
    }

    /// The moves that run ahead of `expr`, or else those that run after it.
    pub fn moves_at(&self, expr: ExprId, is_before: bool) -> impl DoubleEndedIterator<Item = Spot> {
        let moves = self
            .flow
            .moves_beside(expr)
            .iter()
            .filter(move |&&step| self.flow.step(step).is_before == is_before);
        moves.map(move |&step| Spot { expr, step: Some(step) })
    }

    /// What a move leaves, or an expr's first output before any move that follows.
    pub fn value_at(&self, spot: Spot) -> Option<ValueId> {
        match (spot.step, self.moves_at(spot.expr, false).next().and_then(|after| after.step)) {
            (Some(step), _) => Some(self.flow.step(step).outputs[0]),
            (None, Some(after)) => Some(self.flow.step(after).inputs[0]),
            (None, None) => self.flow.of_node(*self.graph.expr(spot.expr).outputs.first()?),
        }
    }

    /// The values that go into a spot, each under its name.
    pub fn operands_at(&self, spot: Spot) -> Vec<(String, ValueId)> {
        let expr = self.graph.expr(spot.expr);
        match (spot.step, expr.op()) {
            (Some(step), _) => vec![("input".to_owned(), self.flow.step(step).inputs[0])],
            (None, Some((_, rule))) => {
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

    /// The op, move or source that makes a value.
    pub fn producer_of(&self, mut value: ValueId) -> Spot {
        while let StepKind::Relabel = self.flow.step(self.flow.value(value).step).kind {
            value = self.flow.step(self.flow.value(value).step).inputs[0];
        }
        self.spot_of(self.flow.value(value).step)
    }

    /// The ops and moves that take what `spot` makes.
    pub fn users_of(&self, spot: Spot) -> Vec<Spot> {
        let Some(made) = self.value_at(spot).map(|value| self.producer_of(value)) else {
            return Vec::new();
        };
        let steps = self
            .flow
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| !matches!(step.kind, StepKind::Relabel));
        let users = steps
            .filter(|(_, step)| step.inputs.iter().any(|&input| self.producer_of(input) == made));
        users.map(|(index, _)| self.spot_of(StepId(index))).collect()
    }
}
