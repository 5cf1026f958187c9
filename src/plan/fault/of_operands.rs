//! The words for an op whose local operands do not go together.

use super::{Held, OperandFault, Wording};
use crate::diagnostic::{Code, Diagnostic, words};
use crate::graph::{BoundOp, ExprId};
use crate::layout::Placement;
use crate::plan::reasons::on_axis;

const REDUCE_FIRST: &str = "reduce it first, with output = \"R\" on the module that makes it";

pub fn mismatch(message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::LayoutMismatch, message).help(help)
}

impl Wording<'_> {
    pub(super) fn of_operands(&self, fault: &OperandFault, id: ExprId) -> Diagnostic {
        let op = self.on.graph.expr(id).op().map_or("", BoundOp::name);
        let (ways, name) = (self.on.grid.group_size(self.on.tp), |held| self.operand(id, held));
        let state = |held: Held| format!("`{}` is {}", name(held), on_axis(held.placement, "tp"));
        match *fault {
            OperandFault::Mixed { dtensor, local } => mismatch(
                format!(
                    "`{}` is a DTensor but `{}` is a local tensor, and PyTorch refuses to mix them",
                    name(dtensor),
                    name(local)
                ),
                match self.flow.value(local.value).node {
                    weight if self.on.graph.is_attribute(weight) => format!(
                        "give \"{}\" a style, or set local_output = true on the module before it",
                        self.module_of(weight)
                    ),
                    _ => "give the modules that make the two the same `output` and `local_output`"
                        .to_owned(),
                },
            ),
            OperandFault::TakenAsReplicated(held) => mismatch(
                format!(
                    "`{}` is a local tensor that is {}, but beside a DTensor it is taken to be \
                     replicated",
                    name(held),
                    on_axis(held.placement, "tp")
                ),
                "give this module a style, or set local_output = false on the one before it",
            ),
            OperandFault::OffsetLost(held) => mismatch(
                format!(
                    "{}, but on a local tensor {op} does not know where its shard lies in the \
                     full tensor",
                    state(held)
                ),
                "give the module a style, which keeps the offset",
            ),
            OperandFault::Nonlinear(held) => mismatch(
                format!(
                    "{}, and {op} is not linear in it, so the ranks' results do not add up to the \
                     right one",
                    state(held)
                ),
                REDUCE_FIRST,
            ),
            OperandFault::NeedsWholeDim(held) => mismatch(
                format!(
                    "{}, but {op} needs all of that dim and sees only its rank's part",
                    state(held)
                ),
                "gather it first, with output = \"R\" on the module that makes it",
            ),
            OperandFault::SplitsParts(held) => mismatch(
                format!(
                    "{}, and that shard falls inside the parts that {op} makes of the dim",
                    state(held)
                ),
                "change tp, or gather it first",
            ),
            OperandFault::SegmentsDiffer(held) => self.segments_differ(id, op, name(held)),
            OperandFault::AddedToPartial { partial, added } => mismatch(
                format!(
                    "{}, so `{}`, which each rank adds to it, counts {ways} times",
                    state(partial),
                    name(added)
                ),
                REDUCE_FIRST,
            ),
            OperandFault::BiasRepeated(held) => mismatch(
                format!(
                    "each rank adds `{}` to its partial sum, so it counts {ways} times",
                    name(held)
                ),
                "use the rowwise style, which adds the bias once",
            ),
            OperandFault::Disagree { pair, is_reduced } => mismatch(
                format!(
                    "{} but {}, and nothing reshards a local tensor",
                    state(pair[1]),
                    state(pair[0])
                ),
                self.how_to_agree(pair, is_reduced),
            ),
        }
    }

    fn segments_differ(&self, id: ExprId, op: &str, name: &str) -> Diagnostic {
        let factors = self.on.graph.expr(id).rule().into_iter().flat_map(|rule| &rule.factors);
        match factors.map(|factor| &factor.parts).find(|parts| !parts.is_empty()) {
            Some(parts) => mismatch(
                format!(
                    "`{name}` holds {} side by side, but is sharded across them, so each rank splits \
                     its shard into the wrong ones",
                    words::count(parts.len(), "fused part")
                ),
                format!(
                    "shard each part on its own, with {{ style = ..., segments = {} }}",
                    words::list(parts)
                ),
            ),
            None => mismatch(
                format!("`{name}` is sharded in segments that {op} does not have"),
                "remove `segments` from the style, or give both operands the same",
            ),
        }
    }

    fn how_to_agree(&self, pair: [Held; 2], is_reduced: bool) -> String {
        let graph = &self.on.graph;
        let replicated = pair.iter().find(|held| held.placement == Placement::Replicate);
        let value = replicated.map(|held| self.flow.value(held.value));
        match value.and_then(|value| Some((value.node, value.trained_weight?))) {
            Some((node, weight)) if is_reduced && graph.is_attribute(node) => {
                format!("add \"{}\" = \"rowwise\"", self.module_of(weight))
            }
            Some((_, weight)) => {
                let entry =
                    self.annotations.entries.last(graph.module_path(graph.node(weight).producer));
                let line = entry
                    .map(|entry| format!(", set at {}", entry.at().short()))
                    .unwrap_or_default();
                format!(
                    "shard both or neither; the replicated one comes from \"{}\"{line}",
                    self.module_of(weight)
                )
            }
            None => "give the modules that make the two the same `output`".to_owned(),
        }
    }
}
