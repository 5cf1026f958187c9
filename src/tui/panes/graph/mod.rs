//! Graph: the traced exprs, folded by module. The debugger runs here.

mod detail;
mod find;

use std::sync::Arc;

use ratatui::layout::{Direction, Rect};

pub(super) use detail::detail;
pub use find::next_match;

use super::{List, Pane, jump_to, placeholder, split};
use crate::diagnostic::{Location, Subject, words};
use crate::exec::debugger::{Breakpoint, Target};
use crate::graph::{Action as ExprAction, ExprId, Graph};
use crate::plan::{Mark, Plan, Spot, is_plumbing};
use crate::tui::app::{App, Selection, moved};
use crate::tui::canvas::Canvas;
use crate::tui::keys::Action;
use crate::view::outline::{self, Entry, Filter, Outline};
use crate::view::style::{ACCENT, BAD, GOOD, PLAIN};
use crate::view::text::{Line, clip, fit, span};

struct Tree<'a> {
    plan: &'a Arc<Plan>,
    outline: &'a Outline,
    entries: Vec<Entry>,
    selected: usize,
}

fn is_module(graph: &Graph, id: ExprId) -> bool {
    matches!(graph.expr(id).action, ExprAction::Module { .. })
}

/// At first, modules that hold other modules are open, in the first layer and outside layers.
fn is_open(graph: &Graph, selection: &Selection, id: ExprId) -> bool {
    let expr = graph.expr(id);
    let by_default =
        expr.layer == 0 && graph.children(Some(id)).any(|child| is_module(graph, child));
    is_module(graph, id) && by_default != selection.toggled.contains(&expr.name)
}

fn set_open(graph: &Graph, selection: &mut Selection, id: ExprId, open: bool) {
    let name = &graph.expr(id).name;
    if is_open(graph, selection, id) != open && !selection.toggled.remove(name) {
        selection.toggled.insert(name.clone());
    }
}

/// While a pass is run, its plan is the one shown: it has the batch's own shapes.
fn shown(app: &App) -> Option<(&Arc<Plan>, &Outline)> {
    let current = app.shown.as_ref().map(|shown| (&shown.snapshot.plan, &*shown.outline));
    app.ran().map(|ran| (&ran.plan, &*ran.outline)).or(current)
}

fn tree(app: &App) -> Option<Tree<'_>> {
    let ((plan, outline), selection) = (shown(app)?, &app.selection);
    let (graph, short) = (&plan.graph, !selection.all_exprs);
    let is_open = |id| is_open(graph, selection, id);
    let filter = Filter {
        fold: short,
        unfolded: graph.find(&selection.unfolded),
        terse: short,
        flat: selection.is_flat,
        is_open: &is_open,
    };
    let entries = outline.entries(plan, filter);
    if entries.is_empty() {
        return None;
    }
    // If the selected expr is out of view, the nearest one before it stands in.
    let wanted = plan.spot(&selection.expr).unwrap_or(ExprId(0).into());
    let exact = entries.iter().position(|entry| entry.spot() == wanted);
    let end = graph.body(wanted.expr).end;
    let nearest = || entries.iter().rposition(|entry| entry.step.is_none() && entry.expr.0 < end);
    let selected = exact.or_else(nearest).unwrap_or(0);
    Some(Tree { plan, outline, entries, selected })
}

pub fn selected(app: &App) -> Option<(Arc<Plan>, Spot)> {
    tree(app).map(|tree| (tree.plan.clone(), tree.entries[tree.selected].spot()))
}

/// Those of the modules, and then of the ops.
pub fn names(app: &App) -> Vec<&str> {
    let Some(graph) = shown(app).map(|(plan, _)| &plan.graph) else { return Vec::new() };
    let (modules, ops): (Vec<_>, Vec<_>) = graph
        .exprs()
        .filter(|&(id, _)| !is_plumbing(graph, id))
        .partition(|&(id, _)| is_module(graph, id));
    modules.into_iter().chain(ops).map(|(_, expr)| &expr.name[..]).collect()
}

/// The line that a finding on the selected expr blames, or else the entry that lays it out.
pub(super) fn source(app: &App) -> Option<Location> {
    let (plan, spot) = selected(app)?;
    let findings = plan.marks().filter(|(id, _)| *id == spot.expr);
    let blamed = findings.filter_map(|(_, finding)| finding.location.as_deref()).next();
    let entry = || plan.line_of(&plan.graph.expr(spot.expr).name);
    blamed.or_else(entry).or_else(|| app.snapshot()?.line_of("plan")).cloned()
}

/// Unfolds whatever hides a spot, and selects it.
pub fn reveal(app: &mut App, mark: Mark) {
    let Some(graph) = shown(app).map(|(plan, _)| plan.graph.clone()) else { return };
    let (Some(id), selection) = (graph.find(&mark.name), &mut app.selection) else { return };
    graph.ancestors(id).for_each(|call| set_open(&graph, selection, call, true));
    let layer = Some(id).filter(|&id| graph.expr(id).is_layer()).or_else(|| graph.layer_call(id));
    selection.unfolded = layer.map(|call| graph.expr(call).name.clone()).unwrap_or_default();
    selection.all_exprs |= is_plumbing(&graph, id);
    selection.subject = Some(Subject::Tensor(mark.name.clone()));
    (selection.expr, selection.detail_scroll) = (mark, 0);
}

pub fn areas(app: &App) -> [Rect; 2] {
    split(app, if app.debugger.goal.is_some() { 50 } else { 58 }, Direction::Vertical)
}

pub fn draw(app: &App, canvas: &mut Canvas) {
    let Some(Tree { plan, outline, entries, selected }) = tree(app) else {
        return placeholder(
            app,
            canvas,
            "Exprs",
            "No model is traced. Set `path` under [model] to a model's folder or hub name.",
        );
    };
    let (graph, area, debugger) = (&plan.graph, areas(app)[0], &app.debugger);
    let width = List::width(area);
    let (type_width, layout_width) =
        (outline.widths[0].max(14).min(width / 3), outline.widths[1].max(7).min(width / 5));
    let title = format!("{}: {}", graph.class, words::count(graph.parameters(), "parameter"));
    let stop = app.ran().map(|ran| &ran.stop);
    let row = |index: usize| {
        let (entry, mark) = (entries[index], plan.mark(entries[index].spot()));
        let fold = match entry.step.is_none() && is_module(graph, entry.expr) {
            true if is_open(graph, &app.selection, entry.expr) => "▾ ",
            true => "▸ ",
            false => "  ",
        };
        let sign = match mark {
            _ if stop.is_some_and(
                |stop| matches!(&stop.target, Target::At(target) if *target == mark),
            ) =>
            {
                span("▶", GOOD)
            }
            _ if debugger.watches.contains(&mark) => span("◆", ACCENT),
            _ if debugger.breakpoints.contains(&Breakpoint::At(mark)) => span("●", BAD),
            _ => span(" ", PLAIN),
        };
        let (mut line, mut room) =
            (Line::from(sign), width.saturating_sub(type_width + layout_width + 5));
        let label = outline::label(plan, entry, !app.selection.all_exprs, app.selection.is_flat);
        for part in [span(" ".repeat(entry.depth) + fold, ACCENT)].into_iter().chain(label) {
            let part = span(clip(&part.content, room), part.style);
            room = room.saturating_sub(part.width());
            line.push_span(part);
        }
        let [kind, layout, mark] = outline.columns(plan, entry);
        let kind = span(format!("{:room$} {} ", "", fit(&kind.content, type_width)), kind.style);
        line.extend([kind, span(fit(&layout.content, layout_width) + " ", layout.style), mark]);
        // What has yet to run is dimmed.
        if stop.is_some_and(|stop| plan.position_after(entry.spot()) > stop.position) {
            line.spans.iter_mut().skip(1).for_each(|part| part.style = part.style.dim());
        }
        (line, app.changes.names.contains(&graph.expr(entry.expr).name))
    };
    List::new(&title, entries.len(), Some(selected)).draw(canvas, area, row);
}

pub(super) fn act(app: &mut App, action: Action) -> Option<()> {
    let Tree { plan, entries, selected, .. } = tree(app)?;
    let by = if let Action::Lines(by) = action { by } else { 0 };
    let (plan, mut spot) = (plan.clone(), entries[moved(selected, by, entries.len())].spot());
    let (graph, id, selection) = (&plan.graph, spot.expr, &mut app.selection);
    let module = spot.step.is_none() && is_module(graph, id);
    let open = module && is_open(graph, selection, id);
    match action {
        Action::Open if module => set_open(graph, selection, id, !open),
        Action::Sideways(1) if module => set_open(graph, selection, id, true),
        Action::Sideways(-1) if open => set_open(graph, selection, id, false),
        Action::Sideways(-1) => spot = graph.expr(id).parent.unwrap_or(id).into(),
        Action::OtherView => selection.all_exprs = !selection.all_exprs,
        Action::Flatten => selection.is_flat = !selection.is_flat,
        Action::NextMatch(by) => return next_match(app, by),
        Action::Follow(direction) => return find::follow(app, &plan, spot, direction),
        _ => {}
    }
    selection.expr = plan.mark(spot);
    selection.subject = Some(Subject::Tensor(selection.expr.name.clone()));
    if action == Action::Open && !module {
        jump_to(app, Pane::Layout);
    }
    Some(())
}
