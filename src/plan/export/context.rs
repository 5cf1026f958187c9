//! The constants of `plan_context.py`, and the attention that `context_parallel` cannot shard.

use super::literals::{boolean, quoted};
use super::refused;
use crate::diagnostic::Result;
use crate::graph::{Arg, Args, OpKind};
use crate::layout::{AxisRole, MeshAxis};
use crate::plan::Plan;
use crate::plan::spec::ContextMethod;

fn is_given(args: &Args, name: &str) -> bool {
    args.named.iter().any(|(key, arg)| key == name && !matches!(arg, Arg::None | Arg::Bool(false)))
}

impl Plan {
    /// The axis of `written_grid` that shards the sequence, if one does.
    pub(super) fn context_axis(&self) -> Option<MeshAxis> {
        self.annotations.sequence.as_ref()?;
        self.written_grid.axes_with(AxisRole::Context).next()
    }

    pub(super) fn context_constants(&self) -> Option<String> {
        let (axis, (_, split)) = self.context_axis().zip(self.annotations.sequence.as_ref())?;
        let is_ring = self.spec.parallel.context_method() == ContextMethod::Ring;
        Some(format!(
            "CONTEXT_AXIS: str = {}\nROTATE_METHOD: str = {}\nIS_HEAD_TAIL: bool = {}\n",
            quoted(self.written_grid.name(axis)),
            quoted(if is_ring { "alltoall" } else { "allgather" }),
            boolean(!split.segments.is_empty()),
        ))
    }

    pub(super) fn check_context(&self) -> Result<()> {
        if self.context_axis().is_none() {
            return Ok(());
        }
        let method = self.spec.parallel.context.as_ref();
        if let Some(method) = method.filter(|method| method.value == ContextMethod::Ulysses) {
            return Err(refused(
                "PyTorch's context_parallel has no Ulysses",
                "set parallel.context to \"ring\" or \"all_gather\"",
            )
            .at(&method.at));
        }
        let mut attentions = self.graph.exprs().filter_map(|(_, expr)| {
            expr.rule().filter(|rule| rule.kind == OpKind::Attention).map(|_| &expr.args)
        });
        match attentions.find_map(|args| self.beyond_causal_attention(args)) {
            Some(feature) => Err(refused(
                format!(
                    "PyTorch's context_parallel shards only plain causal attention, and this has {feature}"
                ),
                "give the ranks of cp to dp or tp",
            )),
            None => Ok(()),
        }
    }

    fn beyond_causal_attention(&self, attention: &Args) -> Option<&'static str> {
        let mask = attention.node_named("attn_mask").and_then(|it| self.graph.aliases(it).last());
        let mask = mask.map(|mask| self.graph.producer(mask));
        let mask = mask.filter(|it| it.rule().is_some_and(|it| it.kind == OpKind::ImplicitMask));
        let mask_has = |name| mask.is_some_and(|mask| is_given(&mask.args, name));
        [
            (is_given(attention, "sinks"), "sinks"),
            (is_given(attention, "softcap"), "capped scores"),
            (mask_has("window"), "a sliding window"),
            (mask_has("both_ways"), "tokens that attend both ways"),
            (mask_has("position_ids"), "packed documents"),
            (mask.is_none() && !is_given(attention, "is_causal"), "another mask, or none"),
        ]
        .into_iter()
        .find_map(|(applies, feature)| applies.then_some(feature))
    }
}
