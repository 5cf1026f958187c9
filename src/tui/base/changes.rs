//! What the last reload changed, so that the panes can mark it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::loaded::BatchPage;
use crate::data::BatchField;
use crate::diagnostic::words;
use crate::plan::{Memory, Plan, Traffic};
use crate::view::costs;

#[derive(Default)]
pub struct Changes {
    /// Tensors and ops, and the modules that hold them.
    pub names: HashSet<String>,
    pub fields: HashSet<String>,
    pub rows: HashSet<usize>,
    /// `None` before the first reload.
    tensors_and_ops: Option<usize>,
    /// The costs before the last reload, and how they have changed in a few words.
    pub costs: Option<(Memory, Traffic)>,
    cost_changes: Vec<String>,
    /// A key has been pressed since, and the summary gives way to the hints.
    pub is_read: bool,
}

impl Changes {
    pub fn between(old: &Plan, new: &Plan) -> Self {
        let tensors = |plan| -> HashMap<_, _> {
            let Plan { tensors, .. }: &Plan = plan;
            tensors
                .iter()
                .map(|t| (t.attr.name.clone(), (t.attr.clone(), t.sharding.clone(), t.dtype)))
                .collect()
        };
        let ops =
            |plan: &Plan| plan.ops.iter().map(|op| (op.name.clone(), op.attr.clone())).collect();
        let mut names = differing(&tensors(old), &tensors(new));
        names.extend(differing(&ops(old), &ops(new)));
        let tensors_and_ops = Some(names.len());
        if Arc::ptr_eq(&old.graph, &new.graph) {
            let layout = |plan: &'_ Plan, node| {
                plan.flow.of_node(node).map(|value| plan.flow.value(value).layout.clone())
            };
            let moved = new.graph.exprs().filter(|(_, expr)| {
                expr.outputs.iter().any(|&node| layout(old, node) != layout(new, node))
            });
            names.extend(moved.map(|(_, expr)| expr.name.clone()));
        }
        let changed = new.graph.exprs().filter(|(_, expr)| names.contains(&expr.name));
        let holders: Vec<_> = changed.flat_map(|(id, _)| new.graph.ancestors(id)).collect();
        names.extend(holders.into_iter().map(|id| new.graph.expr(id).name.clone()));
        let cost_changes = costs::changes((&new.memory, &new.traffic), (&old.memory, &old.traffic));
        let costs =
            (!old.graph.class.is_empty()).then(|| (old.memory.clone(), old.traffic.clone()));
        Self { names, tensors_and_ops, costs, cost_changes, ..Self::default() }
    }

    /// For a reload that the user did not cause.
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    pub fn mark_rows(&mut self, rows: HashSet<usize>) {
        if self.tensors_and_ops.is_some() {
            self.rows = rows;
        }
    }

    pub fn compare_batches(&mut self, old: &BatchPage, new: &BatchPage) {
        let (Ok(before), Ok(after)) = (&old.batch, &new.batch) else { return };
        if self.tensors_and_ops.is_some() && old.generation != new.generation {
            let same_values = before.rows == after.rows && old.source == new.source;
            let same = |a: &BatchField, b: &BatchField| {
                (&a.name, a.tensor.shape(), &a.plan, a.meets_schema)
                    == (&b.name, b.tensor.shape(), &b.plan, b.meets_schema)
            };
            let changed = after
                .fields
                .iter()
                .filter(|field| !same_values || !before.fields.iter().any(|old| same(old, field)));
            self.fields = changed.map(|field| field.name.clone()).collect();
        }
    }

    pub fn summary(&self) -> Option<String> {
        let counts = [
            (self.tensors_and_ops.filter(|_| !self.is_read)?, "attribute"),
            (self.fields.len(), "field"),
            (self.rows.len(), "row"),
        ];
        let changed = counts
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| words::count(count, noun));
        let marked = Some(words::join(changed, ", ")).filter(|some| !some.is_empty());
        let parts = self
            .cost_changes
            .iter()
            .cloned()
            .chain(marked.map(|some| format!("* marks {some} changed")));
        Some(match words::join(parts, "; ") {
            none if none.is_empty() => "reloaded".to_owned(),
            some => format!("reloaded: {some}"),
        })
    }
}

fn differing<T: PartialEq>(old: &HashMap<String, T>, new: &HashMap<String, T>) -> HashSet<String> {
    old.keys().chain(new.keys()).filter(|&name| old.get(name) != new.get(name)).cloned().collect()
}
