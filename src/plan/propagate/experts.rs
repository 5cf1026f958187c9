//! A module of experts: what its style does to the tokens, and how they reach their experts.

use super::Walk;
use super::moves::Exchanged;
use crate::graph::{BoundOp, ExprId};
use crate::layout::{AxisNotation, AxisSet, Placement};
use crate::plan::annotate::StyledModule;
use crate::plan::flow::{Place, Tracking, ValueId, Why};
use crate::plan::spec::{ExpertExchange, ExpertStyle, Hook};

impl<'a> Walk<'a> {
    pub(super) fn experts_in(&self, call: ExprId) -> Option<&'a StyledModule> {
        self.annotations.styled.get(&call).filter(|styled| styled.style.experts.is_some())
    }

    fn sends_tokens(&self, styled: &StyledModule) -> bool {
        styled.style.experts == Some(ExpertStyle::Dispatch)
            // A group that is not tp has been blamed for masking.
            && (self.spec.parallel.expert_exchange() == ExpertExchange::AllToAll || self.on.expert_axes.minus(self.on.tp) != AxisSet::default())
            && !self.on.expert_axes.is_empty()
    }

    /// The tokens, their experts' numbers or their weights. To be sent, they must differ between tp
    /// ranks, so each keeps its part of the sequence. Otherwise each needs them all.
    pub(super) fn enter_experts(
        &mut self,
        call: ExprId,
        styled: &StyledModule,
        given: ValueId,
    ) -> ValueId {
        let (place, taken) = (Place::before(call), Some(AxisNotation::Replicate));
        let tracked = self.hook(
            styled,
            Hook { taken, wanted: None, meets_weight: false, is_local: false },
            given,
            place,
        );
        let (value, on) = (self.value(tracked), self.on);
        let Some(&length) =
            self.graph.shape(value.node).get(1).filter(|_| self.sends_tokens(styled))
        else {
            return self.ask(tracked, &value.layout.clone().without(on.tp), &styled.at, place);
        };
        // Uneven parts of an axis do not nest, so only those in the expert group are used then.
        let pieces = on.grid.group_size(on.tp.union(on.context_axes))
            * value.layout.dims[1].segments.len().max(1);
        let slices = |&axis: &_| {
            on.grid.size(axis) > 1
                && (length.is_multiple_of(pieces) || on.expert_axes.contains(axis))
        };
        let target = on
            .tp
            .iter()
            .filter(slices)
            .fold(value.layout.clone().without(on.tp), |layout, axis| {
                layout.with_placement(axis, Placement::Shard(1))
            });
        self.ask(tracked, &target, &styled.at, place)
    }

    /// The output is handed back as the `tokens` came in.
    pub(super) fn leave_experts(
        &mut self,
        call: ExprId,
        styled: &StyledModule,
        output: ValueId,
        tokens: ValueId,
    ) -> ValueId {
        let tokens = self.value(tokens);
        let wanted = match tokens.layout.placement_on(self.on.tp) {
            Placement::Shard(dim) => AxisNotation::Shard(dim as i64),
            _ => AxisNotation::Replicate,
        };
        let hook = Hook {
            taken: None,
            wanted: Some(wanted),
            meets_weight: false,
            is_local: tokens.tracking == Tracking::Local,
        };
        self.hook(styled, hook, output, Place::after(call))
    }

    pub(super) fn experts(
        &mut self,
        id: ExprId,
        op: &BoundOp,
        mut inputs: Vec<ValueId>,
        stage: usize,
    ) -> Vec<ValueId> {
        let styled = self.graph.expr(id).parent.and_then(|call| self.experts_in(call));
        if !styled.is_some_and(|styled| self.sends_tokens(styled)) {
            return self.known(id, op, inputs, stage);
        }
        let (sparse_on, home) = (self.on.expert_axes, self.value(inputs[0]).layout.clone());
        let count = self.graph.shape(op.rule.operands[2].node)[0];
        for (operand, why) in [(1, Why::TokenCounts(count)), (0, Why::Routed)] {
            let gathered = self.value(inputs[operand]).layout.clone().without(sparse_on);
            inputs[operand] = self.exchange(
                inputs[operand],
                &gathered,
                Place::before(id),
                Exchanged { sparse_on, ..why.into() },
            );
        }
        let made = self.known(id, op, inputs, stage)[0];
        vec![self.exchange(
            made,
            &home,
            Place::after(id),
            Exchanged { sparse_on, ..Why::Routed.into() },
        )]
    }
}
