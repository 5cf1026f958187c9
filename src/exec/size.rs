//! How much memory a run takes, worked out before it starts.

use super::{Extent, lane_shape};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::graph::{OpKind, QUERY_BLOCK};
use crate::plan::{Plan, Step, StepKind, ValueId};

const ELEMENT: usize = size_of::<f32>();
const MAX_STAGE_RANKS: usize = 1024;

fn ranks_run(plan: &Plan, replica: Option<usize>) -> usize {
    plan.grid.ranks() / replica.map_or(1, |_| plan.grid.group_size(plan.data_axes))
}

/// What a value adds: its whole, and its shards, of which a partial value has many.
/// Parameters are counted apart.
pub fn bytes_held(plan: &Plan, id: ValueId, replica: Option<usize>) -> usize {
    let (value, step) = (plan.flow.value(id), plan.flow.step(plan.flow.value(id).step));
    let owing = value
        .layout
        .partial
        .iter()
        .filter(|(axis, _)| replica.is_none() || !plan.data_axes.contains(*axis));
    let terms: usize = owing.map(|&(axis, _)| plan.grid.size(axis)).product();
    let elements = |value| lane_shape(plan, value, replica).iter().product::<usize>();
    // An `expand` is a view, but whatever reads it makes a copy.
    let is_view = plan.graph.expr(step.expr).rule().is_some_and(|rule| rule.is_view());
    let copies = match &step.kind {
        StepKind::Op(_) if is_view && elements(id) <= elements(step.inputs[0]) => 0,
        StepKind::Source => usize::from(!plan.graph.is_parameter(value.node)),
        StepKind::Move(_) if !value.is_gradient => terms,
        _ if step.is_boundary() && !value.is_gradient => 0,
        _ => 1 + if ranks_run(plan, replica) > 1 { terms } else { 0 },
    };
    elements(id).saturating_mul(copies * ELEMENT)
}

/// For each value, the last step that needs it. The model's outputs and the weights' gradients are
/// needed after all steps.
pub fn last_uses(plan: &Plan, extent: Extent) -> Vec<usize> {
    let (flow, mut last) = (&plan.flow, vec![0; plan.flow.values.len()]);
    for (index, step) in flow.steps[..extent.steps(plan)].iter().enumerate() {
        step.inputs.iter().chain(&step.outputs).for_each(|value| last[value.0] = index);
    }
    let outputs = plan.graph.outputs.iter().filter_map(|&node| flow.of_node(node));
    outputs
        .chain(flow.weight_gradients.iter().map(|&(_, value)| value))
        .for_each(|value| last[value.0] = usize::MAX);
    last
}

/// Attention makes a block's scores three times over, and twice that for its gradient.
fn attention_scratch(plan: &Plan, step: &Step, replica: Option<usize>) -> Option<usize> {
    plan.graph.expr(step.expr).rule().filter(|rule| rule.kind == OpKind::Attention)?;
    let (operands, copies) = match &step.kind {
        StepKind::Op(_) => (&step.inputs, 3),
        StepKind::Gradient(gradient) => (&gradient.operands, 6),
        _ => return None,
    };
    let [query, key] = [0, 1].map(|operand| lane_shape(plan, operands[operand], replica));
    let scores = [query[0], query[1], query[2].min(QUERY_BLOCK), key[2]];
    Some(scores.into_iter().fold(copies * ELEMENT, usize::saturating_mul))
}

fn peak_activations(plan: &Plan, replica: Option<usize>, extent: Extent) -> usize {
    let (flow, mut last_use) = (&plan.flow, last_uses(plan, extent));
    // A view or a renamed tensor keeps alive what it is made of.
    let mut sizes: Vec<_> =
        (0..flow.values.len()).map(|value| bytes_held(plan, ValueId(value), replica)).collect();
    for step in flow.steps[..extent.steps(plan)].iter().rev().filter(|step| !step.inputs.is_empty())
    {
        for view in step.outputs.iter().filter(|output| sizes[output.0] == 0) {
            last_use[step.inputs[0].0] = last_use[step.inputs[0].0].max(last_use[view.0]);
        }
    }
    let mut freed = vec![0usize; flow.steps.len()];
    let (mut alive, mut peak) = (0usize, 0);
    for (index, step) in flow.steps[..extent.steps(plan)].iter().enumerate() {
        let mut made = 0usize;
        for output in &step.outputs {
            let bytes = std::mem::take(&mut sizes[output.0]);
            made = made.saturating_add(bytes);
            freed
                .get_mut(last_use[output.0])
                .into_iter()
                .for_each(|freed| *freed = freed.saturating_add(bytes));
        }
        alive = alive.saturating_add(made);
        // A comparison copies both of its sides.
        peak =
            alive.saturating_add(attention_scratch(plan, step, replica).unwrap_or(made)).max(peak);
        alive = alive.saturating_sub(freed[index]);
    }
    peak
}

/// The bytes that a run takes.
#[derive(Clone, Copy)]
pub struct Need {
    weights: usize,
    pub activations: usize,
    extent: Extent,
}

impl Need {
    /// Of passes, each by its plan and its data rank.
    pub fn of<'a>(
        passes: impl IntoIterator<Item = (&'a Plan, Option<usize>)>,
        extent: Extent,
    ) -> Result<Self> {
        let mut need = Self { weights: 0, activations: 0, extent };
        for (plan, replica) in passes {
            if ranks_run(plan, replica) > MAX_STAGE_RANKS {
                let message = format!(
                    "a run may have {MAX_STAGE_RANKS} ranks on a stage, and this one has {}",
                    ranks_run(plan, replica)
                );
                return Err(Diagnostic::new(Code::OverLimit, message).help("use a smaller mesh"));
            }
            need.weights = plan.graph.parameters().saturating_mul(ELEMENT);
            need.activations =
                need.activations.saturating_add(peak_activations(plan, replica, extent));
        }
        Ok(need)
    }

    /// Gives what the run leaves of `free`, which includes the weights that are loaded already.
    pub fn check_fits(self, free: usize) -> Result<usize> {
        free.checked_sub(self.weights.saturating_add(self.activations)).ok_or_else(|| {
            let message = format!(
                "this run needs {} for weights and {} for activations{}, and {} are free",
                words::bytes(self.weights),
                words::bytes(self.activations),
                if self.extent == Extent::Step { " and gradients" } else { "" },
                words::bytes(free)
            );
            let help = "run a smaller copy, with shrink = true or layers = 2 under [run] \
                        (--shrink, --layers 2), or use a smaller batch_size or max_length";
            Diagnostic::new(Code::OverLimit, message).help(help)
        })
    }
}
