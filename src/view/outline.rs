//! The exprs as a tree of modules, with runs of like layers folded into their first.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::style::{ACCENT, FAINT, PLAIN, SPECIAL, STRONG};
use super::tensor;
use super::text::{Span, span};
use crate::diagnostic::{Diagnostic, words};
use crate::graph::{Action, ExprId, ExprKind};
use crate::layout::Exchange;
use crate::plan::{Plan, PlannedTensor, Spot, StepId, is_plumbing};

#[derive(Debug, Default)]
pub struct Outline {
    /// How many layers each layer stands for. 0 if it is folded into an earlier one.
    repeats: HashMap<ExprId, usize>,
    /// The worst finding on each expr or inside it.
    findings: HashMap<ExprId, Diagnostic>,
    /// The cells that a type and a layout take, going by the first layer.
    pub widths: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub expr: ExprId,
    /// For a row that shows a move beside the expr, and not the expr.
    pub step: Option<StepId>,
    pub depth: usize,
    /// How many like layers, or transfers between them, it stands for.
    pub repeats: usize,
}

/// Which rows to show.
#[derive(Clone, Copy)]
pub struct Filter<'a> {
    /// Hides all but the first of like layers.
    pub fold: bool,
    /// A layer that is shown all the same.
    pub unfolded: Option<ExprId>,
    /// Hides the plumbing.
    pub terse: bool,
    /// Shows what is in every module, and not the modules.
    pub flat: bool,
    pub is_open: &'a dyn Fn(ExprId) -> bool,
}

impl Outline {
    pub fn new(plan: &Plan) -> Self {
        let (graph, mut outline) = (&*plan.graph, Self::default());
        for (id, finding) in plan.marks() {
            for holder in std::iter::once(id).chain(graph.ancestors(id)) {
                let worst = outline.findings.entry(holder).or_insert_with(|| finding.clone());
                if finding.severity < worst.severity {
                    *worst = finding.clone();
                }
            }
        }
        let first = graph.exprs().take_while(|(_, expr)| expr.layer == 0).take(500);
        for (expr, _) in first.filter(|&(id, _)| !is_plumbing(graph, id)) {
            let [kind, layout, _] =
                outline.columns(plan, Entry { expr, step: None, depth: 0, repeats: 1 });
            outline.widths =
                [outline.widths[0].max(kind.width()), outline.widths[1].max(layout.width())];
        }
        let mut run: Option<(ExprId, u64)> = None;
        for (id, _) in graph.exprs().filter(|(_, expr)| expr.is_layer()) {
            let of_layer = outline.signature(plan, id);
            run = run.filter(|&(_, signature)| signature == of_layer).or(Some((id, of_layer)));
            outline.repeats.insert(id, 0);
            outline
                .repeats
                .entry(run.map_or(id, |(first, _)| first))
                .and_modify(|count| *count += 1);
        }
        outline
    }

    pub fn entries(&self, plan: &Plan, filter: Filter) -> Vec<Entry> {
        let mut entries = Vec::new();
        self.list(plan, filter, None, 0, &mut entries);
        entries
    }

    fn list(
        &self,
        plan: &Plan,
        filter: Filter,
        call: Option<ExprId>,
        depth: usize,
        entries: &mut Vec<Entry>,
    ) {
        let graph = &plan.graph;
        let is_folded =
            |id| filter.fold && self.repeats.get(&id) == Some(&0) && filter.unfolded != Some(id);
        for expr in graph.children(call) {
            let moves = |is_before| {
                plan.moves_at(expr, is_before).map(move |Spot { step, .. }| Entry {
                    expr,
                    step,
                    depth,
                    repeats: 1,
                })
            };
            if is_folded(expr) {
                let is_transfer =
                    |entry: &Entry| entry.step.is_some_and(|step| is_transfer(plan, step));
                for transfer in moves(true).filter(is_transfer) {
                    match entries.last_mut().filter(|last| is_transfer(last)) {
                        Some(last) => last.repeats += 1,
                        None => entries.push(transfer),
                    }
                }
                continue;
            }
            // A module is fetched just before it is called, so its GetAttr folds with it.
            let is_hidden = filter.terse || is_folded(ExprId(expr.0 + 1));
            if is_hidden && is_plumbing(graph, expr) {
                continue;
            }
            entries.extend(moves(true));
            let repeats = self.repeats.get(&expr).copied().filter(|_| filter.fold).unwrap_or(1);
            let is_inlined = filter.flat && !graph.body(expr).is_empty();
            entries.extend((!is_inlined).then_some(Entry { expr, step: None, depth, repeats }));
            if is_inlined || (filter.is_open)(expr) {
                self.list(plan, filter, Some(expr), depth + usize::from(!is_inlined), entries);
            }
            entries.extend(moves(false));
        }
    }

    /// The type (or for a move the bytes), the layout and the verdict of an entry.
    pub fn columns(&self, plan: &Plan, entry: Entry) -> [Span; 3] {
        let [layout, mut mark] =
            entry.tensor(plan).as_deref().map_or_else(Default::default, tensor::badge);
        let kind = match entry.step.map(|step| plan.flow.step(step)) {
            Some(step)
                if step.as_move().is_some_and(|movement| movement.exchange.is_collective()) =>
            {
                format!("{}/rank", words::bytes(plan.move_bytes(step)))
            }
            Some(_) => "free".to_owned(),
            None => {
                if let Some(finding) = self.findings.get(&entry.expr) {
                    mark = tensor::mark(std::slice::from_ref(finding), true);
                }
                let first = plan.graph.expr(entry.expr).outputs.first();
                first.map(|&node| plan.graph.node(node).kind.to_string()).unwrap_or_default()
            }
        };
        [span(kind, PLAIN), layout, mark]
    }

    /// Equal for layers that differ in nothing but their number and their stage.
    fn signature(&self, plan: &Plan, call: ExprId) -> u64 {
        let (graph, mut hasher) = (&plan.graph, DefaultHasher::new());
        let layer = graph.expr(call).name.len();
        for id in (call.0..graph.body(call).end).map(ExprId) {
            let expr = graph.expr(id);
            (expr.name.get(layer..), self.findings.get(&id).map(|finding| finding.code))
                .hash(&mut hasher);
            for &node in &expr.outputs {
                graph.node(node).kind.hash(&mut hasher);
                let value = plan.flow.of_node(node).map(|value| plan.flow.value(value));
                value.map(|value| (&value.layout, value.doubt.is_some())).hash(&mut hasher);
                if let Some(tensor) = plan.annotated_tensor(node) {
                    let attr = &tensor.attr;
                    attr.process_mesh
                        .annotated
                        .then_some(&attr.process_mesh.value)
                        .hash(&mut hasher);
                    (&attr.dims_mapping, &attr.shard_mask, &attr.offload_device, &attr.shape)
                        .hash(&mut hasher);
                    (attr.is_parameter, attr.is_reader).hash(&mut hasher);
                }
            }
            for &step in plan
                .flow
                .moves_beside(id)
                .iter()
                .filter(|&&step| id != call || !is_transfer(plan, step))
            {
                plan.flow
                    .step(step)
                    .as_move()
                    .map(|movement| (movement.exchange, movement.axis))
                    .hash(&mut hasher);
            }
            plan.annotated_op(id).map(|op| op.entry).hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn is_transfer(plan: &Plan, step: StepId) -> bool {
    plan.flow.step(step).as_move().is_some_and(|movement| movement.exchange == Exchange::SendRecv)
}

impl Entry {
    pub fn spot(self) -> Spot {
        Spot { expr: self.expr, step: self.step }
    }

    /// The tensor as this row leaves it. What the config says of it goes with the last row that does.
    pub fn tensor(self, plan: &Plan) -> Option<Arc<PlannedTensor>> {
        let expr = plan.graph.expr(self.expr);
        let last = match expr.kind {
            ExprKind::GetAttr { .. } => None,
            _ => plan.moves_at(self.expr, false).next_back(),
        };
        match last.unwrap_or(self.expr.into()) == self.spot() {
            true => plan.tensor(*expr.outputs.first()?),
            false => plan.moved_tensor(plan.value_at(self.spot())?).map(Arc::new),
        }
    }
}

/// An entry's expr. In `terse` form, a module's call goes by the module's name, and in
/// `flat` form an expr goes by its own.
pub fn label(plan: &Plan, entry: Entry, terse: bool, flat: bool) -> Vec<Span> {
    let (graph, expr) = (&plan.graph, plan.graph.expr(entry.expr));
    if let Some(step) = entry.step.map(|step| plan.flow.step(step)) {
        let is_free = step.as_move().is_none_or(|movement| !movement.exchange.is_collective());
        let times =
            if entry.repeats > 1 { format!(" (×{})", entry.repeats) } else { String::new() };
        let note = match step.as_move() {
            Some(movement) if movement.is_inferred() => "  inferred",
            Some(movement) if movement.is_bundled => "  in one with the others",
            _ => "",
        };
        let name =
            span(format!("⇄ {}", plan.move_name(step)), if is_free { FAINT } else { SPECIAL });
        return vec![name, span(times, ACCENT), span(note, FAINT)];
    }
    let mut spans = match (&expr.kind, &expr.action) {
        (ExprKind::CallMethod { receiver, .. }, Action::Module { .. }) if terse => vec![
            span(format!("{} = ", graph.labels(&expr.outputs)), PLAIN),
            span(graph.label(*receiver).trim_start_matches('%'), STRONG),
        ],
        _ if flat => {
            let parts: Vec<_> = expr.name.split('.').collect();
            vec![
                span(format!("{} = ", graph.labels(&expr.outputs)), PLAIN),
                span(parts[parts.len().saturating_sub(3)..].join("."), PLAIN),
            ]
        }
        _ if terse => vec![span(graph.short_text(entry.expr), PLAIN)],
        _ => vec![span(
            graph.expr_text(entry.expr),
            if is_plumbing(graph, entry.expr) { FAINT } else { PLAIN },
        )],
    };
    if entry.repeats > 1 {
        spans.push(span(format!(" (×{}, all alike)", entry.repeats), ACCENT));
    }
    if let Action::Module { class, .. } = &expr.action {
        spans.push(span(format!("  {class}"), FAINT));
    }
    spans
}
