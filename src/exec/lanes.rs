//! Moves over the data axes, where each data rank is a pass of its own.

use candle_core::{Result, Tensor, bail};

use super::pass::on_data_axes;
use super::run::Held;
use super::{Pass, mesh};
use crate::graph::OpKind;
use crate::layout::{Exchange, Placement};
use crate::plan::{Move, Plan, Step, StepKind, ValueId};

impl Pass {
    /// The move, if it goes between lanes.
    pub(super) fn between_lanes<'a>(&self, step: &'a Step) -> Option<&'a Move> {
        let is_on_data_axes =
            |movement: &&Move| movement.axes.iter().any(|axis| self.plan.data_axes.contains(axis));
        step.as_move().filter(|_| self.replica.is_some()).filter(is_on_data_axes)
    }
}

/// From what each lane holds before a move, what each holds after it.
pub fn exchange(
    passes: &[&Pass],
    steps: &[&Step],
    movement: &Move,
    mut held: Vec<Held>,
) -> Result<Vec<Held>> {
    let (plan, step) = (&passes[0].plan, steps[0]);
    let (from, is_weight) = (
        plan.flow.value(step.inputs[0]),
        plan.graph.is_attribute(plan.flow.value(step.inputs[0]).node),
    );
    if [step.inputs[0], step.outputs[0]]
        .iter()
        .any(|&it| plan.flow.value(it).sparse_on.iter().any(|axis| movement.axes.contains(axis)))
    {
        return Ok(held);
    } else if matches!(movement.exchange, Exchange::AllReduce | Exchange::ReduceScatter) {
        // Where there are several data axes, the sum over all lanes is made at the last of them.
        if !plan
            .data_axes
            .iter()
            .any(|axis| plan.flow.value(step.outputs[0]).layout.is_partial_on(axis))
        {
            sum(&mut held)?;
        }
    } else if matches!(movement.exchange, Exchange::AllGather | Exchange::AllToAll) && !is_weight {
        bail!(
            "the data ranks exchange it, which needs batches of one shape and at most 8 data ranks"
        )
    }
    let mut moved = Vec::new();
    for (index, ((pass, step), held)) in passes.iter().zip(steps).zip(held).enumerate() {
        let (position, [before, after]) = (
            pass.on_full_grid(0),
            [step.inputs[0], step.outputs[0]].map(|value| on_data_axes(&pass.plan, value)),
        );
        let was_replicated = from.layout.placement_on(plan.data_axes) == Placement::Replicate;
        let change = |tensor: &Tensor| match movement.exchange {
            Exchange::MakePartial if was_replicated && index > 0 => tensor.zeros_like(),
            _ if is_weight => Ok(tensor.clone()),
            Exchange::MakePartial => mesh::widened(tensor, &before, &after, position),
            _ => mesh::narrowed(tensor, &before, &after, position),
        };
        let mut held = held.zip(&held, |tensor, _| change(tensor))?;
        // FSDP and the sum of gradients may run over cp as well.
        let within = movement.axes.minus(plan.data_axes);
        if let Some(shards) = held.shards.as_mut().filter(|_| !within.is_empty()) {
            let [from, to] = [step.inputs[0], step.outputs[0]].map(|value| pass.sharding(value));
            *shards = mesh::exchange(shards, &from, &to, movement.exchange, within)?;
        }
        moved.push(held);
    }
    Ok(moved)
}

fn sum(held: &mut [Held]) -> Result<()> {
    let total =
        held[1..].iter().try_fold(held[0].clone(), |total, term| total.zip(term, |a, b| a + b))?;
    held.fill(total);
    Ok(())
}

/// An expert's rank gets the tokens of all lanes. Where no later sum over the data axes brings
/// their shares of its gradient together, that is done here.
pub fn join_expert_gradients(
    plan: &Plan,
    step: &Step,
    output: ValueId,
    held: &mut [Held],
) -> Result<()> {
    let value = plan.flow.value(output);
    let is_of_experts = matches!(step.kind, StepKind::Gradient(_))
        && plan.graph.expr(step.expr).rule().is_some_and(|rule| rule.kind == OpKind::Experts);
    let is_summed_later = plan.data_axes.iter().any(|axis| value.layout.is_partial_on(axis));
    if is_of_experts && plan.graph.is_attribute(value.node) && !is_summed_later {
        sum(held)
    } else {
        Ok(())
    }
}
