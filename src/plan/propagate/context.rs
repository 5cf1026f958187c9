//! Context parallel: the sequence is sharded everywhere, and only attention communicates.

use super::Walk;
use super::moves::Exchanged;
use crate::graph::{BoundOp, ExprId, gcd};
use crate::layout::{AxisSet, Placement};
use crate::plan::fault::FlowFault;
use crate::plan::flow::{Place, ValueId, Why};
use crate::plan::spec::ContextMethod;

/// Of queries, keys and values.
const HEADS: usize = 1;
const POSITIONS: usize = 2;

impl Walk<'_> {
    pub(super) fn keep_part_of_sequence(&mut self, id: ExprId, input: ValueId) -> ValueId {
        let value = self.value(input);
        let is_free = value.layout.placement_on(self.on.context_axes) == Placement::Replicate;
        let Some((_, split)) = self.annotations.sequence.as_ref().filter(|(node, _)| {
            *node == value.node && is_free && value.layout.dims[1].axes.is_empty()
        }) else {
            return input;
        };
        let mut target = value.layout.clone();
        target.dims[1] = split.clone();
        self.exchange(input, &target, Place::after(id), Why::Sequence.into())
    }

    pub(super) fn attention(
        &mut self,
        id: ExprId,
        op: &BoundOp,
        mut inputs: Vec<ValueId>,
        stage: usize,
    ) -> Vec<ValueId> {
        let (cp, place) = (self.on.context_axes, Place::before(id));
        let home = self.value(inputs[0]).layout.clone();
        if home.placement_on(cp) != Placement::Shard(POSITIONS) {
            return self.known(id, op, inputs, stage);
        }
        let mut method = self.spec.parallel.context_method();
        if method == ContextMethod::Ulysses {
            if let Some(of_shared) = self.axes_for_shared_heads(id, &inputs) {
                for (input, axes) in inputs.iter_mut().zip([cp, of_shared, of_shared]) {
                    let by_heads = axes
                        .iter()
                        .fold(self.value(*input).layout.clone().without(cp), |layout, axis| {
                            layout.with_placement(axis, Placement::Shard(HEADS))
                        });
                    *input = self.exchange(*input, &by_heads, place, Why::Context(method).into());
                }
                let made = self.known(id, op, inputs, stage)[0];
                let mut by_positions = self.value(made).layout.clone().without(cp);
                by_positions.dims[POSITIONS] = home.dims[POSITIONS].clone();
                return vec![self.exchange(
                    made,
                    &by_positions,
                    Place::after(id),
                    Why::Context(method).into(),
                )];
            }
            method = ContextMethod::Ring;
        }
        // Keys and values travel as one buffer.
        for (operand, is_bundled) in [(1, false), (2, true)] {
            let gathered = self.value(inputs[operand]).layout.clone().without(cp);
            inputs[operand] = self.exchange(
                inputs[operand],
                &gathered,
                place,
                Exchanged { why: Why::Context(method), sparse_on: cp, is_bundled },
            );
        }
        self.known(id, op, inputs, stage)
    }

    /// The parts of cp over which Ulysses deals out the KV heads. `None`, and a fault, if it cannot.
    fn axes_for_shared_heads(&mut self, id: ExprId, inputs: &[ValueId]) -> Option<AxisSet> {
        let (grid, cp) = (&self.on.grid, self.on.context_axes);
        let [query, shared] = [0, 1].map(|operand| {
            let value = self.value(inputs[operand]);
            self.on.local_len(value.node, &value.layout, HEADS)
        });
        let ranks = grid.group_size(cp);
        let fits = query.is_multiple_of(ranks)
            && (shared.is_multiple_of(ranks) || ranks.is_multiple_of(shared));
        if !fits && self.doubt(inputs[0]).is_none() {
            let at = self.spec.parallel.context.as_ref().map(|it| &it.at);
            self.report_at(id, FlowFault::ContextHeads { query, shared }, at);
        }
        // Where cp has no such parts, every rank gets all KV heads.
        fits.then(|| grid.first_that_make(gcd(shared, ranks), cp.iter()).unwrap_or_default())
    }
}
