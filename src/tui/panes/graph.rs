//! Graph: the traced exprs, folded by module.

use ratatui::Frame;
use ratatui::layout::{Direction, Rect};

use super::{Detail, List, Pane, jump_to, placeholder, split, tensor_frame};
use crate::diagnostic::{Subject, words};
use crate::graph::{Action as ExprAction, ExprId, Graph};
use crate::plan::Plan;
use crate::tui::app::{App, Selection, moved};
use crate::tui::keys::Action;
use crate::view::outline::{self, Entry, Filter, Outline};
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
    let filter = Filter { fold: short, terse: short, is_open: &|id| is_open(graph, selection, id) };
    let entries = shown.outline.entries(plan, filter);
    // If the selected expr is out of view, the nearest one before it stands in.
    let wanted = graph.find(&selection.expr).unwrap_or(ExprId(0));
    let step =
        selection.beside.and_then(|index| plan.flow.moves_beside(wanted).get(index).copied());
    let exact = entries.iter().position(|entry| (entry.expr, entry.step) == (wanted, step));
    let nearest = || entries.iter().rposition(|entry| entry.step.is_none() && entry.expr <= wanted);
    let selected = exact.or_else(nearest).unwrap_or(0);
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
    (selection.expr, selection.beside) = (name.to_owned(), None);
}

fn areas(app: &App) -> [Rect; 2] {
    split(app.size, 58, Direction::Vertical)
}

pub fn draw(app: &App, frame: &mut Frame) {
    let Some(Tree { plan, outline, entries, selected }) = tree(app) else {
        return placeholder(
            frame,
            "Exprs",
            "No model is traced. Set `path` under [model] to a model's folder or hub name.",
        );
    };
    let (graph, area) = (&plan.graph, areas(app)[0]);
    let width = List::width(area);
    let (type_width, layout_width) =
        (outline.widths[0].max(14).min(width / 3), outline.widths[1].max(7).min(width / 5));
    let title = format!("{}: {}", graph.class, words::count(graph.parameters(), "parameter"));
    List { title: &title, heading: None, count: entries.len(), selected: Some(selected) }.draw(
        frame,
        area,
        |index| {
            let entry = entries[index];
            let fold = match entry.step.is_none() && is_module(graph, entry.expr) {
                true if is_open(graph, &app.selection, entry.expr) => "▾ ",
                true => "▸ ",
                false => "  ",
            };
            let mut line = Line::default();
            let mut room = width.saturating_sub(type_width + layout_width + 4);
            for part in [span(" ".repeat(entry.depth) + fold, ACCENT)]
                .into_iter()
                .chain(outline::label(plan, entry, !app.selection.all_exprs))
            {
                let part = span(clip(&part.content, room), part.style);
                room = room.saturating_sub(part.width());
                line.push_span(part);
            }
            let [kind, layout, mark] = outline.columns(plan, entry);
            let kind =
                span(format!("{:room$} {} ", "", fit(&kind.content, type_width)), kind.style);
            line.extend([kind, span(fit(&layout.content, layout_width) + " ", layout.style), mark]);
            (line, app.changes.names.contains(&graph.expr(entry.expr).name))
        },
    );
}

pub(super) fn detail(app: &App) -> Option<Detail> {
    let (Tree { plan, entries, selected, .. }, area) = (tree(app)?, areas(app)[1]);
    let (graph, entry, frame) = (&plan.graph, entries[selected], tensor_frame(app, area));
    let (id, expr, width) = (entry.expr, graph.expr(entry.expr), frame.width);
    let own = plan.marks().filter(|(at, _)| *at == id).map(|(_, finding)| finding);
    let (tensor, mut title) = (entry.tensor(plan), expr.name.clone());
    let mut lines = tensor::findings(
        own.filter(|own| tensor.as_ref().is_none_or(|t| !t.findings.contains(own))),
        width,
    );
    if let Some(step) = entry.step.map(|step| plan.flow.step(step)) {
        let [from, to] = [step.inputs[0], step.outputs[0]].map(|value| plan.flow.value(value));
        let [before, after] = [from, to].map(|value| {
            format!("{}, {}", value.layout.short(&plan.grid), words::bytes(plan.local_bytes(value)))
        });
        title = format!(
            "{} {} {title}",
            plan.move_name(step),
            if step.is_before { "before" } else { "after" }
        );
        lines.extend(pair(
            "moves",
            format!("{} {}", graph.label(from.node), graph.node(from.node).kind),
            PLAIN,
            width,
        ));
        lines.extend(pair("on each rank", format!("{before} → {after}"), PLAIN, width));
    } else {
        let text = if app.selection.all_exprs { graph.expr_text(id) } else { graph.short_text(id) };
        lines.extend(pair(expr.kind.name(), text, PLAIN, width));
        lines.extend(pair("gives", graph.outputs_text(id), PLAIN, width));
        lines.extend(
            expr.op().iter().flat_map(|(_, rule)| pair("factors", rule.to_string(), PLAIN, width)),
        );
    }
    lines.extend(tensor.iter().flat_map(|own| tensor::tensor(own, frame)));
    if let Some(op) = plan.op(id).filter(|_| entry.step.is_none()) {
        lines.push(Line::default());
        lines.extend(tensor::op(&op, width));
    }
    Some(Detail { area, title, lines })
}

pub(super) fn act(app: &mut App, action: Action) -> Option<()> {
    let Tree { plan, entries, selected, .. } = tree(app)?;
    let by = if let Action::Lines(by) = action { by } else { 0 };
    let (graph, Entry { expr: mut id, step, .. }) =
        (plan.graph.clone(), entries[moved(selected, by, entries.len())]);
    let mut beside = plan.flow.moves_beside(id).iter().position(|&own| Some(own) == step);
    let (selection, module) = (&mut app.selection, step.is_none() && is_module(&graph, id));
    let open = module && is_open(&graph, selection, id);
    match action {
        Action::Open if module => set_open(&graph, selection, id, !open),
        Action::Sideways(1) if module => set_open(&graph, selection, id, true),
        Action::Sideways(-1) if open => set_open(&graph, selection, id, false),
        Action::Sideways(-1) => (id, beside) = (graph.expr(id).parent.unwrap_or(id), None),
        Action::OtherView => selection.all_exprs = !selection.all_exprs,
        _ => {}
    }
    (selection.expr, selection.beside) = (graph.expr(id).name.clone(), beside);
    selection.subject = Some(Subject::Tensor(selection.expr.clone()));
    if action == Action::Open && !module {
        jump_to(app, Pane::Layout);
    }
    Some(())
}
