//! Which exprs are listed, and which is selected.

use std::collections::HashSet;
use std::sync::Arc;

use crate::graph::{Action as ExprAction, ExprId, Graph};
use crate::plan::{FlowPoint, Mark, Plan, is_plumbing};
use crate::view::outline::{Entry, Filter, Outline};

/// Things go by name, so that a reload keeps them as they are.
#[derive(Default)]
pub struct TreeState {
    pub expr: Mark,
    /// The layer that is shown though it is like an earlier one.
    unfolded: String,
    /// The modules that are folded or unfolded against their default.
    toggled: HashSet<String>,
    pub is_flat: bool,
    pub all_exprs: bool,
}

pub struct Tree<'a> {
    pub plan: &'a Arc<Plan>,
    pub outline: &'a Outline,
    pub entries: Vec<Entry>,
    pub selected: usize,
}

pub fn is_module(graph: &Graph, id: ExprId) -> bool {
    matches!(graph.expr(id).action, ExprAction::Module { .. })
}

/// A reshard beside a module has the module's expr, but is no module.
pub fn is_module_row(graph: &Graph, point: FlowPoint) -> bool {
    point.step.is_none() && is_module(graph, point.expr)
}

impl TreeState {
    /// At first, modules that hold other modules are open, in the first layer and outside layers.
    pub fn is_open(&self, graph: &Graph, id: ExprId) -> bool {
        let expr = graph.expr(id);
        let by_default =
            expr.layer == 0 && graph.children(Some(id)).any(|child| is_module(graph, child));
        is_module(graph, id) && by_default != self.toggled.contains(&expr.name)
    }

    pub fn set_open(&mut self, graph: &Graph, id: ExprId, open: bool) {
        let name = &graph.expr(id).name;
        if self.is_open(graph, id) != open && !self.toggled.remove(name) {
            self.toggled.insert(name.clone());
        }
    }

    pub fn list<'a>(&self, plan: &'a Arc<Plan>, outline: &'a Outline) -> Option<Tree<'a>> {
        let (graph, short) = (&plan.graph, !self.all_exprs);
        let is_open = |id| self.is_open(graph, id);
        let filter = Filter {
            is_backward: self.expr.is_backward && plan.flow.steps.len() > plan.flow.forward_len,
            fold: short,
            unfolded: graph.find(&self.unfolded),
            terse: short,
            flat: self.is_flat,
            is_open: &is_open,
        };
        let entries = outline.entries(plan, filter);
        if entries.is_empty() {
            return None;
        }
        // If the selected expr is out of view, the nearest one before it stands in.
        let wanted = plan.point(&self.expr).unwrap_or(ExprId(0).into());
        let exact = entries.iter().position(|entry| entry.point == wanted);
        let end = graph.body(wanted.expr).end;
        let is_earlier = |entry: &Entry| entry.point.step.is_none() && entry.point.expr.0 < end;
        let is_around = |entry: &Entry| {
            entry.point.expr == wanted.expr || graph.body(entry.point.expr).contains(&wanted.expr.0)
        };
        let nearest = || {
            entries.iter().rposition(|entry| {
                if filter.is_backward { is_around(entry) } else { is_earlier(entry) }
            })
        };
        let selected = exact.or_else(nearest).unwrap_or(0);
        Some(Tree { plan, outline, entries, selected })
    }

    /// Unfolds whatever hides an expr.
    pub fn uncover(&mut self, graph: &Graph, id: ExprId) {
        graph.ancestors(id).for_each(|call| self.set_open(graph, call, true));
        let layer =
            Some(id).filter(|&id| graph.expr(id).is_layer()).or_else(|| graph.layer_call(id));
        self.unfolded = layer.map(|call| graph.expr(call).name.clone()).unwrap_or_default();
        self.all_exprs |= is_plumbing(graph, id);
    }
}
