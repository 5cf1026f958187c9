//! What the last reload changed, so that the panes can mark it.

use std::collections::HashSet;
use std::sync::Arc;

use super::loaded::BatchPage;
use crate::cost::Costs;
use crate::data::BatchField;
use crate::diagnostic::words;
use crate::view::costs;
use crate::workspace::Snapshot;

#[derive(Default)]
pub struct Changes {
    /// Tensors and ops, and the modules that hold them.
    pub names: HashSet<String>,
    pub fields: HashSet<String>,
    pub rows: HashSet<usize>,
    /// `None` before the first reload.
    tensors_and_ops: Option<usize>,
    /// The costs before the last reload, and how they have changed in a few words.
    pub costs: Option<Arc<Costs>>,
    cost_changes: Vec<String>,
    /// A key has been pressed since, and the summary gives way to the hints.
    pub is_read: bool,
}

impl Changes {
    pub fn between(old: &Snapshot, new: &Snapshot) -> Self {
        let differences = new.plan.differences_from(&old.plan);
        Self {
            names: differences.names,
            tensors_and_ops: Some(differences.attributes),
            costs: old.plan.graph.has_model().then(|| old.costs.clone()),
            cost_changes: costs::changes(&new.costs, &old.costs),
            ..Self::default()
        }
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
            (self.rows.len(), "visible row"),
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
