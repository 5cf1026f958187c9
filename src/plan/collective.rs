//! The collectives that the job makes for a move.
//!
//! Most moves are one collective of their own kind. Routing is planned and run as a gather of the
//! tokens and a reduce-scatter of the results, with zeros for those of absent experts; the job leaves
//! the zeros out, which makes each an all_to_all. Ring attention is a gather in several hops.

use std::mem::discriminant;

use super::spec::ContextMethod;
use super::{Move, Plan, Step, Why};
use crate::layout::{AxisSet, Exchange};

#[derive(Clone, Copy, Debug)]
pub struct Collective {
    pub exchange: Exchange,
    /// Empty between stages.
    pub axes: AxisSet,
    /// 0 if it travels with an earlier one.
    pub count: usize,
    /// The size of the inputs, on the rank with the largest shards.
    pub bytes: usize,
    /// What that rank sends, and also what it receives, if the collective goes round a ring.
    pub sent: usize,
}

impl Plan {
    /// None for a move that sends nothing.
    pub fn collectives(&self, step: &Step) -> impl Iterator<Item = Collective> + use<> {
        let movement = step.as_move().filter(|it| it.exchange.is_collective());
        movement
            .map_or([None; 2], |movement| self.collectives_of(step, movement))
            .into_iter()
            .flatten()
    }

    fn collectives_of(&self, step: &Step, movement: &Move) -> [Option<Collective>; 2] {
        let forward = match movement.why {
            Why::Undoes(id) => Some(self.flow.step(id)),
            _ => None,
        };
        let first = forward.unwrap_or(step);
        let Move { why, is_bundled, .. } = first.as_move().unwrap_or(movement);
        let shard = self.local_bytes(self.flow.value(first.outputs[0]));
        let one = |exchange, axes, bytes| {
            let sent = sent(exchange, bytes, self.grid.group_size(axes));
            Collective { exchange, axes, count: usize::from(!is_bundled), bytes, sent }
        };
        let (cp, ranks) = (self.context_axes, self.grid.group_size(self.context_axes));
        // The hops of one such move are one collective, which the last of them stands for.
        let is_counted = !self
            .flow
            .steps
            .get(self.flow.value(first.outputs[0]).step.0 + 1)
            .is_some_and(|next| {
                next.inputs == first.outputs
                    && next.as_move().is_some_and(|it| discriminant(&it.why) == discriminant(why))
            });
        let made = match why {
            Why::Routed | Why::TokenCounts(_) | Why::Context(_) if !is_counted => return [None; 2],
            Why::Routed => one(Exchange::AllToAll, self.expert_axes, shard),
            Why::TokenCounts(experts) => {
                one(Exchange::AllToAll, self.expert_axes, experts * size_of::<i64>())
            }
            Why::Context(ContextMethod::Ulysses) => one(Exchange::AllToAll, cp, shard),
            // Keys and values go round again for the backward pass, and their gradients follow them.
            Why::Context(method) => {
                let hops = |count: usize| {
                    let bytes = shard.saturating_mul(count);
                    Collective {
                        count: if *is_bundled { 0 } else { count },
                        bytes,
                        sent: bytes,
                        ..one(Exchange::AllToAll, cp, shard)
                    }
                };
                let keys = if *method == ContextMethod::Ring {
                    hops(ranks - 1)
                } else {
                    one(Exchange::AllGather, cp, shard)
                };
                return [Some(keys), forward.map(|_| hops(ranks))];
            }
            _ => Collective {
                count: usize::from(!movement.is_bundled),
                ..one(movement.exchange, movement.axes, self.move_bytes(step))
            },
        };
        [Some(made), None]
    }

    /// The size of the input of a move that is one collective.
    fn move_bytes(&self, step: &Step) -> usize {
        let [from, to] = [step.inputs[0], step.outputs[0]].map(|value| self.flow.value(value));
        match step.as_move() {
            // It pads its input.
            Some(Move { exchange: Exchange::ReduceScatter, axes, .. }) => {
                self.local_bytes(to).saturating_mul(self.grid.group_size(*axes))
            }
            _ => self.local_elements(from).saturating_mul(to.dtype.size()),
        }
    }

    /// What the rank with the largest shards puts into a move.
    pub fn input_bytes(&self, step: &Step) -> usize {
        let sent = self.collectives(step).map(|it| it.bytes).reduce(usize::saturating_add);
        sent.unwrap_or_else(|| self.move_bytes(step))
    }
}

fn sent(exchange: Exchange, input: usize, ranks: usize) -> usize {
    let all_but_one_share = input - input / ranks;
    match exchange {
        Exchange::AllGather => input.saturating_mul(ranks - 1),
        Exchange::ReduceScatter | Exchange::AllToAll => all_but_one_share,
        Exchange::AllReduce => all_but_one_share.saturating_mul(2),
        Exchange::SendRecv => input,
        Exchange::Slice | Exchange::MakePartial => 0,
    }
}
