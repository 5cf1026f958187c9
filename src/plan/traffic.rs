//! The collectives of one forward pass, counted by kind, axis and module.

use indexmap::IndexMap;

use super::Plan;
use super::flow::Why;
use crate::diagnostic::words;
use crate::layout::Exchange;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traffic {
    /// By kind and axis, and then by module, with `*` for a layer's number.
    pub groups: IndexMap<(Exchange, String), IndexMap<String, Tally>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub count: usize,
    /// What the rank with the largest shards puts in. This is not the traffic on the wire.
    pub bytes: usize,
    /// How many of them the framework inserts unasked.
    pub inferred: usize,
}

impl Traffic {
    pub(super) fn of(plan: &Plan) -> Self {
        let (graph, mut traffic) = (&plan.graph, Self::default());
        for (id, movement) in
            plan.flow.moves().filter(|(_, movement)| movement.exchange.is_collective())
        {
            let step = plan.flow.step(id);
            let module = match movement.why {
                Why::Fsdp => {
                    graph.layer_call(step.expr).map_or("", |layer| graph.module_path(layer))
                }
                _ => graph.module_path(step.expr),
            };
            let modules = traffic
                .groups
                .entry((movement.exchange, plan.axis_name(step).to_owned()))
                .or_default();
            let count = usize::from(!movement.is_bundled);
            let inferred = usize::from(movement.is_inferred());
            let tally = modules.entry(words::unnumbered(module)).or_default();
            // A tied weight is gathered once with the rest of its group.
            let weight = graph.weight(plan.flow.value(step.inputs[0]).node);
            let is_twin =
                movement.is_bundled && weight.is_some_and(|it| plan.is_held_with_twin(it));
            let bytes = if is_twin { 0 } else { plan.move_bytes(step) };
            *tally = [*tally, Tally { count, bytes, inferred }].into_iter().sum();
        }
        traffic.groups.sort_keys();
        traffic
    }

    pub fn total(&self, counts: impl Fn(Exchange, &str) -> bool) -> Tally {
        let groups = self.groups.iter().filter(|((kind, axis), _)| counts(*kind, axis));
        groups.flat_map(|(_, modules)| modules.values().copied()).sum()
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, next| Self {
            count: sum.count + next.count,
            bytes: sum.bytes.saturating_add(next.bytes),
            inferred: sum.inferred + next.inferred,
        })
    }
}
