//! The exprs as a tree of modules, with runs of like layers folded into their first.

use std::collections::HashMap;
use std::sync::Arc;

use super::style::{ACCENT, FAINT, NOTICE, PLAIN, SPECIAL, STRONG};
use super::tensor;
use super::text::{Span, span};
use crate::diagnostic::{Diagnostic, words};
use crate::graph::{Action, ExprId, ExprKind};
use crate::plan::{FlowPoint, Plan, PlannedTensor, Step, StepKind, is_plumbing};

#[derive(Debug, Default)]
pub struct Outline {
    /// How many layers each layer stands for. 0 if it is folded into an earlier one.
    repeats: HashMap<ExprId, usize>,
    /// The worst finding on each point or inside it.
    findings: HashMap<FlowPoint, Diagnostic>,
    /// The cells that a type and a layout take, going by the first layer.
    pub widths: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub point: FlowPoint,
    pub depth: usize,
    /// How many like layers, or transfers between them, it stands for.
    pub repeats: usize,
}

/// Which rows to show.
#[derive(Clone, Copy)]
pub struct Filter<'a> {
    pub is_backward: bool,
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
        let (graph, mut outline) =
            (&*plan.graph, Self { repeats: plan.alike_layers(), ..Self::default() });
        let forward = plan.marks().map(|(id, finding)| (FlowPoint::from(id), finding));
        for (point, finding) in forward
            .chain(plan.backward_marks().map(|(step, finding)| (plan.point_of(step), finding)))
        {
            let around = graph
                .ancestors(point.expr)
                .map(|call| FlowPoint { is_backward: point.is_backward, ..call.into() });
            for holder in std::iter::once(point).chain(around) {
                let worst = outline.findings.entry(holder).or_insert_with(|| finding.clone());
                if finding.severity < worst.severity {
                    *worst = finding.clone();
                }
            }
        }
        let first = graph.exprs().take_while(|(_, expr)| expr.layer == 0).take(500);
        for (expr, _) in first.filter(|&(id, _)| !is_plumbing(graph, id)) {
            let [kind, layout, _] =
                outline.columns(plan, Entry { point: expr.into(), depth: 0, repeats: 1 });
            outline.widths =
                [outline.widths[0].max(kind.width()), outline.widths[1].max(layout.width())];
        }
        outline
    }

    pub fn finding(&self, point: FlowPoint) -> Option<&Diagnostic> {
        self.findings.get(&point)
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
        let (graph, is_backward) = (&plan.graph, filter.is_backward);
        let is_folded =
            |id| filter.fold && self.repeats.get(&id) == Some(&0) && filter.unfolded != Some(id);
        let mut exprs: Vec<_> = graph.children(call).collect();
        if is_backward {
            exprs.reverse();
        }
        for expr in exprs {
            let beside =
                |run_ahead| {
                    plan.points_around(expr, is_backward, run_ahead)
                        .into_iter()
                        .map(|point| Entry { point, depth, repeats: 1 })
                };
            if is_folded(expr) {
                let is_transfer =
                    |entry: &Entry| entry.point.step.is_some_and(|step| plan.is_transfer(step));
                for transfer in beside(!is_backward).filter(is_transfer) {
                    match entries.last_mut().filter(|last| is_transfer(last)) {
                        Some(last) => last.repeats += 1,
                        None => entries.push(transfer),
                    }
                }
                continue;
            }
            // A module is fetched just before it is called, so its GetAttr folds with it.
            if (filter.terse || is_folded(ExprId(expr.0 + 1))) && is_plumbing(graph, expr) {
                continue;
            }
            entries.extend(beside(true));
            if !is_backward || plan.has_backward_body(expr) {
                let repeats = self.repeats.get(&expr).copied().filter(|_| filter.fold).unwrap_or(1);
                let is_inlined = filter.flat && !graph.body(expr).is_empty();
                entries.extend((!is_inlined).then_some(Entry {
                    point: FlowPoint { is_backward, ..expr.into() },
                    depth,
                    repeats,
                }));
                if is_inlined || (filter.is_open)(expr) {
                    self.list(plan, filter, Some(expr), depth + usize::from(!is_inlined), entries);
                }
            }
            entries.extend(beside(false));
        }
    }

    /// The type (or for a move the bytes), the layout and the verdict of an entry.
    pub fn columns(&self, plan: &Plan, entry: Entry) -> [Span; 3] {
        let (tensor, step) =
            (entry.tensor(plan), entry.point.step.map(|step| plan.flow.step(step)));
        let [layout, mut mark] = tensor.as_deref().map_or_else(Default::default, tensor::badge);
        if let Some(finding) = self.findings.get(&entry.point) {
            mark = tensor::mark(std::slice::from_ref(finding), true);
        }
        let kind = match step.and_then(|step| Some((step, step.as_move()?))) {
            Some((step, movement)) if movement.exchange.is_collective() => {
                format!("{}/rank", words::bytes(plan.input_bytes(step)))
            }
            Some(_) => "free".to_owned(),
            None => {
                let first = || {
                    Some(
                        plan.graph
                            .node(*plan.graph.expr(entry.point.expr).outputs.first()?)
                            .kind
                            .to_string(),
                    )
                };
                tensor
                    .map(|tensor| tensor.type_text())
                    .or_else(|| first().filter(|_| !entry.point.is_backward))
                    .unwrap_or_default()
            }
        };
        [span(kind, PLAIN), layout, mark]
    }
}

impl Entry {
    /// The tensor as this row leaves it. What the config says of it goes with the last row that does.
    pub fn tensor(self, plan: &Plan) -> Option<Arc<PlannedTensor>> {
        let expr = plan.graph.expr(self.point.expr);
        let last = match expr.kind {
            ExprKind::GetAttr { .. } => None,
            _ => plan.points_around(self.point.expr, false, false).pop(),
        };
        match last.unwrap_or(self.point.expr.into()) == self.point {
            true => plan.tensor(*expr.outputs.first()?),
            false => plan.value_tensor(plan.value_at(self.point)?).map(Arc::new),
        }
    }
}

/// A step of the backward pass that is no move, such as `∂%36 = linear_backward(∂%45)`.
pub fn backward_text(plan: &Plan, step: &Step, output: usize) -> String {
    let (made, labels) = (plan.value_label(step.outputs[output]), |values: &[_]| {
        words::join(values.iter().map(|&value| plan.value_label(value)), ", ")
    });
    match (&step.kind, plan.graph.expr(step.expr).op()) {
        (StepKind::Gradient(gradient), Some(op)) => format!(
            "{made} = {}_backward({})",
            op.name(),
            labels(&step.inputs[..gradient.given.len()])
        ),
        (StepKind::Seed, _) => format!("{made} = the loss's gradient"),
        (StepKind::Accumulate, _) => format!("{made} += another user's"),
        (StepKind::MissingSum, _) => format!("{made} lacks {}", labels(&step.inputs[1..])),
        _ => format!(
            "{made} is taken for {}",
            plan.flow.value(step.outputs[0]).layout.short(&plan.grid)
        ),
    }
}

/// An entry's expr. In `terse` form, a module's call goes by the module's name, and in
/// `flat` form an expr goes by its own.
pub fn label(plan: &Plan, entry: Entry, terse: bool, flat: bool) -> Vec<Span> {
    let (graph, id, expr) = (&plan.graph, entry.point.expr, plan.graph.expr(entry.point.expr));
    if let Some(step) = entry.point.step.map(|step| plan.flow.step(step)) {
        if step.as_move().is_none() {
            return vec![span(
                backward_text(plan, step, entry.point.output),
                if step.is_boundary() { NOTICE } else { PLAIN },
            )];
        }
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
        (ExprKind::CallMethod { receiver, .. }, _) if entry.point.is_backward => {
            vec![span(graph.label(*receiver).trim_start_matches('%'), STRONG)]
        }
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
        _ if terse => vec![span(graph.short_text(id), PLAIN)],
        _ => vec![span(graph.expr_text(id), if is_plumbing(graph, id) { FAINT } else { PLAIN })],
    };
    if entry.repeats > 1 {
        let kind =
            if Some(entry.repeats) == graph.layers() { ", all alike" } else { " of this kind" };
        spans.push(span(format!(" (×{}{kind})", entry.repeats), ACCENT));
    }
    if let Action::Module { class, .. } = &expr.action {
        spans.push(span(format!("  {class}"), FAINT));
    }
    spans
}
