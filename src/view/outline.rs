//! The exprs as a tree of modules, with runs of like layers folded into their first.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::style::{FAINT, PLAIN, STRONG};
use super::tensor;
use super::text::{Span, span};
use crate::diagnostic::{Diagnostic, Subject};
use crate::graph::{Action, ExprId, ExprKind, Graph};
use crate::plan::Plan;

#[derive(Debug, Default)]
pub struct Outline {
    /// How many layers each layer stands for. 0 if it is folded into an earlier one.
    repeats: HashMap<ExprId, usize>,
    /// The worst finding on each expr or inside it.
    findings: HashMap<ExprId, Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub expr: ExprId,
    pub depth: usize,
    /// How many like layers it stands for.
    pub repeats: usize,
}

impl Outline {
    pub fn new(plan: &Plan) -> Self {
        let (graph, mut outline) = (&*plan.graph, Self::default());
        let mut run: Option<(ExprId, u64)> = None;
        for (id, _) in graph
            .exprs()
            .filter(|(_, expr)| matches!(expr.action, Action::Module { is_layer: true, .. }))
        {
            let own = signature(plan, id);
            run = run.filter(|&(_, signature)| signature == own).or(Some((id, own)));
            outline.repeats.insert(id, 0);
            outline
                .repeats
                .entry(run.map_or(id, |(first, _)| first))
                .and_modify(|count| *count += 1);
        }
        let tensors = plan.tensors.iter().flat_map(|tensor| &tensor.findings);
        let mut named: HashMap<&str, &Diagnostic> = HashMap::new();
        for finding in tensors.chain(plan.ops.iter().flat_map(|op| &op.findings)) {
            if let Some(Subject::Tensor(name) | Subject::Op(name) | Subject::Field(name)) =
                &finding.subject
            {
                named.entry(name).or_insert(finding);
            }
        }
        for (id, finding) in
            graph.exprs().filter_map(|(id, expr)| Some((id, *named.get(expr.name.as_str())?)))
        {
            for holder in std::iter::once(id).chain(graph.ancestors(id)) {
                let worst = outline.findings.entry(holder).or_insert_with(|| finding.clone());
                if finding.severity < worst.severity {
                    *worst = finding.clone();
                }
            }
        }
        outline
    }

    pub fn is_folded(&self, id: ExprId) -> bool {
        self.repeats.get(&id) == Some(&0)
    }

    /// The rows to show. `fold` hides all but the first of like layers, and `terse` the plumbing.
    pub fn entries(
        &self,
        graph: &Graph,
        fold: bool,
        terse: bool,
        is_open: &dyn Fn(ExprId) -> bool,
    ) -> Vec<Entry> {
        let mut entries: Vec<Entry> = Vec::new();
        let mut pending = vec![graph.children(None)];
        while let Some(siblings) = pending.last_mut() {
            let Some(expr) = siblings.next() else {
                pending.pop();
                continue;
            };
            // A module is fetched just before it is called, so its GetAttr folds with it.
            let fetches_folded = self.is_folded(ExprId(expr.0 + 1)) && is_plumbing(graph, expr);
            if (fold && (self.is_folded(expr) || fetches_folded))
                || (terse && is_plumbing(graph, expr))
            {
                continue;
            }
            let repeats = self.repeats.get(&expr).copied().filter(|_| fold).unwrap_or(1);
            entries.push(Entry { expr, depth: pending.len() - 1, repeats });
            if is_open(expr) {
                pending.push(graph.children(Some(expr)));
            }
        }
        entries
    }

    /// The type, the layout and the verdict of an expr's first output.
    pub fn columns(&self, plan: &Plan, id: ExprId) -> [Span; 3] {
        let first = plan.graph.expr(id).outputs.first().copied();
        let tensor = first.and_then(|node| plan.tensor(node));
        let [layout, mut mark] = tensor.as_deref().map_or_else(Default::default, tensor::badge);
        if let Some(finding) = self.findings.get(&id) {
            mark = tensor::mark(std::slice::from_ref(finding), true);
        }
        [
            span(
                first.map(|node| plan.graph.node(node).kind.to_string()).unwrap_or_default(),
                PLAIN,
            ),
            layout,
            mark,
        ]
    }
}

/// Exprs that only hand a module, or a module's arguments, along.
pub fn is_plumbing(graph: &Graph, id: ExprId) -> bool {
    let expr = graph.expr(id);
    let names_module = expr.outputs.iter().any(|&node| graph.fact(node).is_none());
    names_module || (matches!(expr.kind, ExprKind::Input { .. }) && expr.parent.is_some())
}

/// An entry's expr. In `terse` form, a module's call goes by the module's name.
pub fn label(graph: &Graph, entry: Entry, terse: bool) -> Vec<Span> {
    let expr = graph.expr(entry.expr);
    let mut spans = match (&expr.kind, &expr.action) {
        (ExprKind::CallMethod { receiver, .. }, Action::Module { .. }) if terse => vec![
            span(format!("{} = ", graph.labels(&expr.outputs)), PLAIN),
            span(graph.label(*receiver).trim_start_matches('%'), STRONG),
        ],
        _ if terse => vec![span(graph.short_text(entry.expr), PLAIN)],
        _ => vec![span(
            graph.expr_text(entry.expr),
            if is_plumbing(graph, entry.expr) { FAINT } else { PLAIN },
        )],
    };
    if entry.repeats > 1 {
        spans.push(span(format!(" (×{}, all alike)", entry.repeats), super::style::ACCENT));
    }
    if let Action::Module { class, .. } = &expr.action {
        spans.push(span(format!("  {class}"), FAINT));
    }
    spans
}

/// Equal for layers that differ in nothing but their number and their stage.
fn signature(plan: &Plan, call: ExprId) -> u64 {
    let (graph, mut hasher) = (&plan.graph, DefaultHasher::new());
    let layer = graph.expr(call).name.len();
    for id in (call.0..graph.body(call).end).map(ExprId) {
        let expr = graph.expr(id);
        expr.name.get(layer..).hash(&mut hasher);
        for &node in &expr.outputs {
            graph.node(node).kind.hash(&mut hasher);
            if let Some(tensor) = plan.annotated_tensor(node) {
                let attr = &tensor.attr;
                tensor.sharding.as_ref().map(|sharding| &sharding.layout).hash(&mut hasher);
                attr.process_mesh.annotated.then_some(&attr.process_mesh.value).hash(&mut hasher);
                (&attr.dims_mapping, &attr.shard_mask, &attr.offload_device, &attr.shape)
                    .hash(&mut hasher);
                (attr.is_parameter, attr.is_reader, tensor.findings.len()).hash(&mut hasher);
            }
        }
        plan.annotated_op(id).map(|op| op.entry).hash(&mut hasher);
    }
    hasher.finish()
}
