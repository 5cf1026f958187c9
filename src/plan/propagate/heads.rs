//! The verdict on a view that would cut an attention head in two.

use super::Walk;
use crate::graph::{Expr, ExprId, OpKind};
use crate::layout::{MeshAxis, Placement};
use crate::plan::fault::Heads;
use crate::plan::solve::{Obstacle, Solution};

/// What stands in the way of the first operand's cut on `axis`.
pub fn obstacle(solution: &Solution, axis: MeshAxis) -> Option<Obstacle> {
    let (from, to) = (solution.operands.first()?, solution.results.first()?);
    // A single head is no factor of the view, so its cut lands on the head's own width.
    let cuts_width = to.dims.len() > from.dims.len()
        && to.placement(axis) == Placement::Shard(to.dims.len() - 1);
    solution.obstacle(0, axis).or(cuts_width.then_some(Obstacle::Indivisible))
}

impl Walk<'_> {
    /// For a view beside an attention op, which the cut on `axis` does not survive.
    pub(super) fn heads_split(
        &self,
        id: ExprId,
        obstacle: Option<Obstacle>,
        axis: MeshAxis,
    ) -> Option<Heads> {
        let expr = self.graph.expr(id);
        if obstacle != Some(Obstacle::Indivisible) || !expr.rule()?.is_view() {
            return None;
        }
        let (query, shared) = self.head_counts(expr.parent)?;
        let axis = self.on.grid.origin(axis);
        (!shared.is_multiple_of(self.on.written_grid.size(axis))).then_some(Heads {
            query,
            shared,
            axis,
        })
    }

    /// The query heads and the KV heads of the attention in a module.
    fn head_counts(&self, call: Option<ExprId>) -> Option<(usize, usize)> {
        let graph = self.graph;
        let exprs = || graph.children(call).map(|id| graph.expr(id));
        let attention =
            exprs().filter_map(Expr::rule).find(|rule| rule.kind == OpKind::Attention)?;
        let [query, key] = [0, 1].map(|operand| graph.shape(attention.operands[operand].node)[1]);
        // An export repeats its KV heads before attention, so they show only where they are made.
        let heads_made = |expr: &Expr| {
            let view = expr.rule().filter(|rule| rule.is_view())?;
            let (from, to) = (graph.shape(view.operands[0].node), graph.shape(expr.outputs[0]));
            (from.len() == 3 && to.len() == 4 && from[..2] == to[..2]).then(|| to[2])
        };
        Some((query, exprs().filter_map(heads_made).fold(key, usize::min)))
    }
}
