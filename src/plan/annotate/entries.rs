//! The standard plan's entries and then the user's, found by the names that they match.

use std::sync::Arc;

use crate::diagnostic::{Location, Problems};
use crate::models::Plans;
use crate::plan::spec::{GlobIndex, PlanSpec, TensorEntry};

#[derive(Debug, Default)]
pub struct Entries {
    pub all: Vec<Arc<TensorEntry>>,
    index: GlobIndex,
}

impl Entries {
    pub fn new(
        spec: &PlanSpec,
        plans: Option<&Plans>,
        has_tp: bool,
        problems: &mut Problems,
    ) -> Self {
        let preset = problems.keep(spec.parallel.preset_entries(plans, has_tp)).unwrap_or_default();
        let all: Vec<_> =
            preset.into_iter().map(Arc::new).chain(spec.tensors.iter().cloned()).collect();
        Self { index: GlobIndex::new(all.iter().map(|entry| &entry.key)), all }
    }

    /// By their place among all entries, in no order.
    pub fn matching(&self, name: &str) -> impl Iterator<Item = usize> {
        self.index.candidates(name).filter(move |&index| self.all[index].key.matches(name))
    }

    /// The one that wins.
    pub fn last(&self, name: &str) -> Option<&TensorEntry> {
        self.matching(name).max().map(|index| &*self.all[index])
    }

    pub fn is_preset(&self, at: &Location) -> bool {
        self.all.iter().take_while(|entry| entry.is_preset).any(|entry| entry.at() == at)
    }
}
