//! Tied weights: one tensor under two names.

use super::{Plan, PlannedTensor};
use crate::diagnostic::{Code, Diagnostic, Located, Subject};
use crate::layout::Framework;

impl Plan {
    /// `parallelize_module` gives a styled module a new weight, which breaks its tie.
    pub(super) fn is_untied_by_style(&self, tensor: &PlannedTensor) -> bool {
        let has_style = tensor.entry.is_some_and(|index| self.entries[index].style.is_some());
        has_style && self.topology.framework == Framework::Torch
    }

    pub(super) fn judge_tie(
        &self,
        own: &PlannedTensor,
        twin: &PlannedTensor,
        retie: Option<&Located<bool>>,
    ) -> Option<Diagnostic> {
        let [here, there] = [own.sharding.as_ref()?, twin.sharding.as_ref()?]
            .map(|s| s.layout.clone().effective(s.grid()).short(s.grid()));
        let (one, other) = (&own.attr.name, &twin.attr.name);
        let at = self.entries[own.entry.or(twin.entry)?].at();
        let finding = match retie {
            _ if here != there => Diagnostic::new(Code::TiedLayouts, format!("{one} is {here}, but it is tied to {other}, which is {there}"))
                .help("they are one tensor: give both the same layout, as colwise on the head and embedding_rowwise do"),
            _ if !self.is_untied_by_style(own) && !self.is_untied_by_style(twin) => return None,
            Some(Located { value: false, at }) => Diagnostic::new(Code::TiedLayouts, format!("parallelize_module unties {one} from {other}, so each gets only part of their gradient and they drift apart"))
                .at(at)
                .help("point the one at the other again after parallelizing"),
            _ => Diagnostic::new(Code::Retied, format!("parallelize_module unties {one} from {other}; the job is taken to tie them again"))
                .help("if it does not, set retie = false under [parallel]"),
        };
        Some(finding.at(at).about(Subject::Tensor(one.clone())))
    }
}
