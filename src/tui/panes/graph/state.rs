//! The Graph pane's state, and moving among its rows.

use std::sync::Arc;

use ratatui::layout::{Direction, Rect};

use super::debug::state::Debugger;
use super::tree::{Tree, TreeState, is_module, is_module_row};
use crate::diagnostic::Subject;
use crate::plan::{FlowPoint, Mark, Plan, is_plumbing};
use crate::tui::base::event::{PaneId, Request};
use crate::tui::base::list::moved;
use crate::tui::base::scene::Scene;
use crate::view::outline::Outline;

#[derive(Default)]
pub struct GraphPane {
    pub(super) rows: TreeState,
    pub(super) search: Option<String>,
    /// The last jump along a value: which way, from where, and to where.
    pub(super) followed: Option<(Towards, Mark, Mark)>,
    pub debugger: Debugger,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Towards {
    Producer,
    User,
}

impl GraphPane {
    /// While a pass is run, its plan is the one shown: it has the batch's own shapes.
    fn shown<'a>(&'a self, scene: &Scene<'a>) -> Option<(&'a Arc<Plan>, &'a Outline)> {
        let current =
            scene.answers.shown.as_ref().map(|shown| (&shown.snapshot.plan, &*shown.outline));
        self.debugger.ran(scene.answers).map(|ran| (&ran.plan, &*ran.outline)).or(current)
    }

    pub(super) fn tree<'a>(&'a self, scene: &Scene<'a>) -> Option<Tree<'a>> {
        let (plan, outline) = self.shown(scene)?;
        self.rows.list(plan, outline)
    }

    pub(super) fn selected(&self, scene: &Scene) -> Option<(Arc<Plan>, FlowPoint)> {
        self.tree(scene).map(|tree| (tree.plan.clone(), tree.entries[tree.selected].point))
    }

    pub(super) fn areas(&self, scene: &Scene) -> [Rect; 2] {
        scene.split(if self.debugger.goal.is_some() { 50 } else { 58 }, Direction::Vertical)
    }

    /// Those of the modules, and then of the ops.
    pub fn names<'a>(&'a self, scene: &Scene<'a>) -> Vec<&'a str> {
        let Some(graph) = self.shown(scene).map(|(plan, _)| &plan.graph) else { return Vec::new() };
        let (modules, ops): (Vec<_>, Vec<_>) = graph
            .exprs()
            .filter(|&(id, _)| !is_plumbing(graph, id))
            .partition(|&(id, _)| is_module(graph, id));
        modules.into_iter().chain(ops).map(|(_, expr)| &expr.name[..]).collect()
    }

    fn select(&mut self, mark: Mark) -> Vec<Request> {
        self.rows.expr = mark;
        vec![Request::Select(Subject::Tensor(self.rows.expr.name.clone()))]
    }

    /// Unfolds whatever hides a point, and selects it.
    pub fn reveal(&mut self, mark: Mark, scene: &Scene) -> Vec<Request> {
        let Some(graph) = self.shown(scene).map(|(plan, _)| plan.graph.clone()) else {
            return Vec::new();
        };
        let Some(id) = graph.find(&mark.name) else { return Vec::new() };
        self.rows.uncover(&graph, id);
        self.select(mark)
    }

    pub(super) fn move_by(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        let Some(Tree { plan, entries, selected, .. }) = self.tree(scene) else {
            return Vec::new();
        };
        let point = entries[moved(selected, by, entries.len())].point;
        self.select(plan.mark(point))
    }

    pub(super) fn open(&mut self, scene: &Scene) -> Vec<Request> {
        let Some((plan, point)) = self.selected(scene) else { return Vec::new() };
        let mut requests = self.select(plan.mark(point));
        if is_module_row(&plan.graph, point) {
            let is_open = self.rows.is_open(&plan.graph, point.expr);
            self.rows.set_open(&plan.graph, point.expr, !is_open);
        } else {
            requests.push(Request::JumpTo(PaneId::Layout));
        }
        requests
    }

    pub(super) fn unfold(&mut self, scene: &Scene) -> Vec<Request> {
        let Some((plan, point)) = self.selected(scene) else { return Vec::new() };
        if is_module_row(&plan.graph, point) {
            self.rows.set_open(&plan.graph, point.expr, true);
        }
        self.select(plan.mark(point))
    }

    /// With nothing to fold, it goes to the enclosing module.
    pub(super) fn fold(&mut self, scene: &Scene) -> Vec<Request> {
        let Some((plan, mut point)) = self.selected(scene) else { return Vec::new() };
        let (graph, id) = (&plan.graph, point.expr);
        if is_module_row(graph, point) && self.rows.is_open(graph, id) {
            self.rows.set_open(graph, id, false);
        } else {
            point = graph
                .expr(id)
                .parent
                .map_or(point, |call| FlowPoint { is_backward: point.is_backward, ..call.into() });
        }
        self.select(plan.mark(point))
    }

    /// Goes from a tensor to its gradient, or back.
    pub(super) fn turn(&mut self, scene: &Scene) -> Vec<Request> {
        let Some((plan, point)) = self.selected(scene) else { return Vec::new() };
        match plan.counterpart(point) {
            Some(other) => self.reveal(plan.mark(other), scene),
            None => vec![Request::Notice(
                "this has no gradient: no trained weight lies before it".to_owned(),
            )],
        }
    }

    /// Changes what is listed. The row that stood in for a hidden expr becomes the selection.
    pub(super) fn relist(&mut self, scene: &Scene, change: fn(&mut TreeState)) -> Vec<Request> {
        let requests = self.move_by(0, scene);
        change(&mut self.rows);
        requests
    }
}
