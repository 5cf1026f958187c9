//! The collectives of one phase of a microbatch, counted by kind, axis and module.

use indexmap::IndexMap;

use crate::diagnostic::words;
use crate::layout::{AxisSet, Exchange};
use crate::plan::{Collective, Phase, Plan, Why};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traffic {
    /// By kind and axis, and then by module, with `*` for a layer's number.
    pub groups: IndexMap<(Exchange, String), IndexMap<String, Tally>>,
    /// What each of those axes' names stands for. Empty between stages.
    pub axes: IndexMap<String, AxisSet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub count: usize,
    /// The size of the inputs, on the rank with the largest shards.
    pub bytes: usize,
    /// What that rank sends, and also what it receives, if the collective goes round a ring.
    pub sent: usize,
    /// How many of them the framework inserts unasked.
    pub inferred: usize,
}

impl Traffic {
    pub(super) fn of(plan: &Plan, phases: &[Phase]) -> Self {
        let (graph, flow, mut traffic) = (&plan.graph, &plan.flow, Self::default());
        for step in flow.steps.iter().filter(|step| phases.contains(&step.phase)) {
            let Some(movement) = step.as_move().filter(|it| it.exchange.is_collective()) else {
                continue;
            };
            let is_for_group = matches!(movement.why, Why::Fsdp | Why::WeightGradient)
                && step.phase != Phase::GradientSum;
            let module = match is_for_group {
                true => graph.layer_call(step.expr).map_or("", |layer| graph.module_path(layer)),
                false => graph.module_path(step.expr),
            };
            // A tied weight is gathered once with the rest of its group.
            if movement.is_bundled
                && plan.annotations.is_alias(flow.value(step.inputs[0]).node)
                && matches!(movement.why, Why::Fsdp)
            {
                continue;
            }
            for Collective { exchange, axes, count, bytes, sent } in plan.collectives(step) {
                let added =
                    Tally { count, bytes, sent, inferred: usize::from(movement.is_inferred()) };
                let name = plan.axes_name(axes);
                if !traffic.axes.contains_key(&name) {
                    traffic.axes.insert(name.clone(), axes);
                }
                let modules = traffic.groups.entry((exchange, name)).or_default();
                let tally = modules.entry(words::unnumbered(module)).or_default();
                *tally = [*tally, added].into_iter().sum();
            }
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
            sent: sum.sent.saturating_add(next.sent),
            inferred: sum.inferred + next.inferred,
        })
    }
}
