//! Graph: the traced exprs, folded by module.

use ratatui::Frame;
use ratatui::layout::{Direction, Rect};

use super::{Detail, List, Pane, jump_to, placeholder, split, tensor_frame};
use crate::diagnostic::{Subject, words};
use crate::graph::{Action as ExprAction, ExprId, Graph};
use crate::plan::Plan;
use crate::tui::app::{App, Selection, moved};
use crate::tui::keys::Action;
use crate::view::outline::{self, Entry, Outline};
use crate::view::style::{ACCENT, PLAIN};
use crate::view::tensor;
use crate::view::text::{Line, clip, fit, pair, span};

struct Tree<'a> {
    plan: &'a Plan,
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

fn tree(app: &App) -> Option<Tree<'_>> {
    let (shown, selection) = (app.shown.as_ref()?, &app.selection);
    let (plan, graph, short) =
        (&shown.snapshot.plan, &shown.snapshot.plan.graph, !selection.all_exprs);
    let entries = shown.outline.entries(graph, short, short, &|id| is_open(graph, selection, id));
    // If the selected expr is out of view, the nearest one before it stands in.
    let wanted = graph.find(&selection.expr).unwrap_or(ExprId(0));
    let selected = entries.partition_point(|entry| entry.expr <= wanted).saturating_sub(1);
    (!entries.is_empty()).then_some(Tree { plan, outline: &shown.outline, entries, selected })
}

/// Unfolds whatever hides the expr of this name, and selects it.
pub(super) fn reveal(app: &mut App, name: &str) {
    let Some(shown) = app.shown.clone() else { return };
    let (graph, selection) = (&shown.snapshot.plan.graph, &mut app.selection);
    let Some(id) = graph.find(name) else { return };
    graph.ancestors(id).for_each(|call| set_open(graph, selection, call, true));
    let folded =
        std::iter::once(id).chain(graph.ancestors(id)).any(|id| shown.outline.is_folded(id));
    selection.all_exprs |= folded || outline::is_plumbing(graph, id);
    selection.expr = name.to_owned();
}

fn areas(app: &App) -> [Rect; 2] {
    split(app.size, 58, Direction::Vertical)
}

pub fn draw(app: &App, frame: &mut Frame) {
    let Some(Tree { plan, outline, entries, selected }) = tree(app) else {
        return placeholder(
            frame,
            "Exprs",
            "No model is traced. Set `path` under [model] to a Llama model's folder or hub name.",
        );
    };
    let (graph, area) = (&plan.graph, areas(app)[0]);
    let width = List::width(area);
    let type_width = 18.min(width / 4);
    let layout_width = (5 * plan.topology.mesh.without_pp().ndim() - 1).max(7).min(width / 5);
    let title = format!("{}: {}", graph.class, words::count(graph.parameters(), "parameter"));
    List { title: &title, heading: None, count: entries.len(), selected: Some(selected) }.draw(
        frame,
        area,
        |index| {
            let entry = entries[index];
            let fold = match is_module(graph, entry.expr) {
                true if is_open(graph, &app.selection, entry.expr) => "▾ ",
                true => "▸ ",
                false => "  ",
            };
            let mut line = Line::default();
            let mut room = width.saturating_sub(type_width + layout_width + 4);
            for part in [span(" ".repeat(entry.depth) + fold, ACCENT)]
                .into_iter()
                .chain(outline::label(graph, entry, !app.selection.all_exprs))
            {
                let part = span(clip(&part.content, room), part.style);
                room = room.saturating_sub(part.width());
                line.push_span(part);
            }
            let [kind, layout, mark] = outline.columns(plan, entry.expr);
            let kind =
                span(format!("{:room$} {} ", "", fit(&kind.content, type_width)), kind.style);
            line.extend([kind, span(fit(&layout.content, layout_width) + " ", layout.style), mark]);
            (line, app.changes.names.contains(&graph.expr(entry.expr).name))
        },
    );
}

pub(super) fn detail(app: &App) -> Option<Detail> {
    let (Tree { plan, entries, selected, .. }, area) = (tree(app)?, areas(app)[1]);
    let (graph, id, frame) = (&plan.graph, entries[selected].expr, tensor_frame(app, area));
    let expr = graph.expr(id);
    let text = if app.selection.all_exprs { graph.expr_text(id) } else { graph.short_text(id) };
    let mut lines = pair(expr.kind.name(), text, PLAIN, frame.width);
    lines.extend(pair("gives", graph.outputs_text(id), PLAIN, frame.width));
    if let (ExprAction::Op { rule, .. }, Some(op)) = (&expr.action, plan.op(id)) {
        lines.extend(pair("factors", rule.to_string(), PLAIN, frame.width));
        lines.push(Line::default());
        lines.extend(tensor::op(&op, frame.width));
    } else if let Some(own) = expr.outputs.first().and_then(|&node| plan.tensor(node)) {
        lines.push(Line::default());
        lines.extend(tensor::tensor(&own, frame));
    }
    Some(Detail { area, title: expr.name.clone(), lines })
}

pub(super) fn act(app: &mut App, action: Action) -> Option<()> {
    let Tree { plan, entries, selected, .. } = tree(app)?;
    let (graph, mut id) = (plan.graph.clone(), entries[selected].expr);
    let (selection, module) = (&mut app.selection, is_module(&graph, id));
    let open = is_open(&graph, selection, id);
    match action {
        Action::Lines(by) => id = entries[moved(selected, by, entries.len())].expr,
        Action::Open if module => set_open(&graph, selection, id, !open),
        Action::Sideways(1) if module => set_open(&graph, selection, id, true),
        Action::Sideways(-1) if open => set_open(&graph, selection, id, false),
        Action::Sideways(-1) => id = graph.expr(id).parent.unwrap_or(id),
        Action::OtherView => selection.all_exprs = !selection.all_exprs,
        _ => {}
    }
    selection.expr.clone_from(&graph.expr(id).name);
    selection.subject = Some(Subject::Tensor(selection.expr.clone()));
    if action == Action::Open && !module {
        jump_to(app, Pane::Layout);
    }
    Some(())
}
