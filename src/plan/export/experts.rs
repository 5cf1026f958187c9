//! The constants of `plan_experts.py`, and the plans for experts that cannot be exported.

use super::literals::{boolean, dict, quoted, tuple};
use super::refused;
use crate::diagnostic::Result;
use crate::graph::{ExprId, OpKind};
use crate::layout::Placement;
use crate::plan::spec::{ExpertExchange, ExpertStyle, StyleKind};
use crate::plan::{Plan, Tracking};

impl Plan {
    fn dispatches(&self, call: ExprId) -> bool {
        let styled = self.annotations.styled.get(&call);
        styled.is_some_and(|styled| styled.style.experts == Some(ExpertStyle::Dispatch))
    }

    pub(super) fn expert_constants(&self) -> Option<String> {
        if self.expert_axes.is_empty() {
            return None;
        }
        let ep = self.grid.group_size(self.expert_axes);
        let shards = self.grid.group_size(self.annotations.fsdp.minus(self.expert_axes));
        let replicas = self.grid.ranks() / ep / shards;
        let sizes = [("ep_replicate", replicas), ("ep_shard", shards), ("ep", ep)];
        let calls = self.graph.exprs().map(|(id, _)| id).filter(|&id| self.dispatches(id));
        let sends_tokens = self.spec.parallel.expert_exchange() == ExpertExchange::AllToAll;
        let constants = [
            dict("EXPERT_MESH: dict[str, int]", sizes.map(|(axis, size)| (axis, size.to_string()))),
            tuple(
                "EXPERT_MODULES: tuple[str, ...]",
                calls.map(|call| quoted(self.graph.module_path(call))),
            ),
            format!("SENDS_TOKENS: bool = {}\n", boolean(sends_tokens)),
        ];
        Some(constants.concat())
    }

    pub(super) fn check_experts(&self) -> Result<()> {
        self.check_tokens_are_whole()?;
        let Some(ep) = &self.spec.parallel.ep else { return Ok(()) };
        if self.grid.group_size(self.tp.minus(self.expert_axes)) > 1 {
            return Err(refused(
                "the exported code needs all of tp inside an expert group",
                "make `ep` a multiple of tp, and tp the mesh's last axis",
            )
            .at(&ep.at));
        }
        let mut dealt = self.styled_weights().filter(|it| it.style.kind == StyleKind::GroupedGemm);
        let owner = |node| self.graph.producer(node).parent;
        match dealt.find(|weight| !owner(weight.node).is_some_and(|call| self.dispatches(call))) {
            Some(weight) => Err(refused(
                format!(
                    "{} is dealt out over `ep`, but its module does not bring tokens to experts",
                    self.graph.producer(weight.node).name
                ),
                "give the module ep_dispatch_experts, and each of its weights grouped_gemm",
            )
            .at(weight.entry.at())),
            None => Ok(()),
        }
    }

    /// transformers flattens a block's tokens, after which no style can name the sequence dim.
    fn check_tokens_are_whole(&self) -> Result<()> {
        let mut experts = self.graph.exprs().filter_map(|(_, expr)| {
            expr.rule().filter(|rule| rule.kind == OpKind::Experts)?;
            let call = expr.parent?;
            let tokens = *self.graph.expr(call).args.all_nodes().first()?;
            Some((call, self.flow.value(self.flow.of_node(tokens)?)))
        });
        let found = experts.find(|(call, tokens)| {
            let style = self.annotations.styled.get(call).map(|styled| &styled.style);
            tokens.layout.placement_on(self.tp) != Placement::Replicate
                || tokens.tracking == Tracking::DTensor
                || style.is_some_and(|it| it.input_hook(false).is_some())
        });
        match found.filter(|_| !self.tp.is_empty()) {
            Some((call, _)) => Err(refused(
                format!(
                    "{} gets its tokens as a DTensor or a shard, and the exported code needs them whole",
                    self.graph.module_path(call)
                ),
                "use parallel.plan = \"standard\" for a mixture of experts",
            )),
            None => Ok(()),
        }
    }
}
