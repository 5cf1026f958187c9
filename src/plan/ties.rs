//! Tied weights: one tensor under two names.

use super::{Plan, PlannedTensor};
use crate::diagnostic::{Code, Diagnostic, Located, Subject};
use crate::graph::{Node, Weight};
use crate::layout::Framework;

impl Plan {
    /// `parallelize_module` gives a styled module a new weight, which breaks its tie.
    pub(super) fn is_untied_by_style(&self, tensor: &PlannedTensor) -> bool {
        let has_style = tensor.entry.is_some_and(|index| self.entries[index].style.is_some());
        has_style && self.topology.framework == Framework::Torch
    }

    /// A tied weight is held once, unless it is on another stage, which needs a copy.
    pub(super) fn is_held_with_twin(&self, weight: &Weight) -> bool {
        let twin = weight.tied_to.as_ref().and_then(|name| self.tensor_named(name));
        twin.zip(self.annotated_tensor(weight.node)).is_some_and(|(twin, tensor)| {
            let is_untied = self.is_untied_by_style(tensor) || self.is_untied_by_style(&twin);
            twin.attr.process_mesh.value == tensor.attr.process_mesh.value
                && (self.reties || !is_untied)
        })
    }

    /// Each tied weight, with the one that it is tied to.
    pub(super) fn ties(&self) -> Vec<(Node, Node)> {
        let graph = &self.graph;
        let tie = |weight: &Weight| {
            let twin = graph.find(weight.tied_to.as_deref()?)?;
            Some((weight.node, graph.expr(twin).outputs[0]))
        };
        graph.weights.iter().filter_map(tie).collect()
    }

    pub(super) fn judge_tie(
        &self,
        (first, twin): (Node, Node),
        retie: Option<&Located<bool>>,
    ) -> Option<Diagnostic> {
        let (first, twin) = (self.annotated_tensor(first)?, self.annotated_tensor(twin)?);
        let [here, there] = [first.sharding.as_ref()?, twin.sharding.as_ref()?]
            .map(|s| s.layout.clone().effective(s.grid()).short(s.grid()));
        let (one, other) = (&first.attr.name, &twin.attr.name);
        let at = self.entries[first.entry.or(twin.entry)?].at();
        let unties = format!("parallelize_module unties {one} from {other}");
        let finding = match retie {
            _ if here != there => {
                let message =
                    format!("{one} is {here}, but it is tied to {other}, which is {there}");
                let help = "they are one tensor: give both the same layout, as colwise on the \
                            head and embedding_rowwise do";
                Diagnostic::new(Code::TiedLayouts, message).help(help)
            }
            _ if !self.is_untied_by_style(first) && !self.is_untied_by_style(twin) => return None,
            Some(Located { value: false, at }) => {
                let message =
                    unties + ", so each gets only part of their gradient and they drift apart";
                let help = "point the one at the other again after parallelizing";
                Diagnostic::new(Code::TiedLayouts, message).at(at).help(help)
            }
            _ => Diagnostic::new(Code::Retied, unties + "; the job is taken to tie them again")
                .help("if it does not, set retie = false under [parallel]"),
        };
        Some(finding.at(at).about(Subject::Tensor(one.clone())))
    }
}
