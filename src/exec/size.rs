//! How much memory a run takes, worked out before it starts.

use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::graph::ATTENTION;
use crate::plan::{Flow, Plan, StepKind, Value, ValueId};

const ELEMENT: usize = size_of::<f32>();
const MAX_STAGE_RANKS: usize = 1024;

/// What a value adds: its whole, and its shards, of which a partial value has many.
/// Parameters are counted apart.
pub fn bytes_held(plan: &Plan, id: ValueId) -> usize {
    let (value, step) = (plan.flow.value(id), plan.flow.step(plan.flow.value(id).step));
    let terms: usize = value.layout.partial.iter().map(|&(axis, _)| plan.grid.size(axis)).product();
    let elements = |value: &Value| plan.graph.shape(value.node).iter().product::<usize>();
    // An `expand` is a view, but whatever reads it makes a copy.
    let grows = || elements(value) > elements(plan.flow.value(step.inputs[0]));
    let copies = match (&step.kind, plan.graph.expr(step.expr).op()) {
        (StepKind::Op(_), Some((_, rule))) if !rule.is_view || grows() => {
            1 + if plan.grid.ranks() > 1 { terms } else { 0 }
        }
        (StepKind::Move(_), _) => terms,
        (StepKind::Source, _) => usize::from(!plan.graph.is_parameter(value.node)),
        _ => 0,
    };
    elements(value).saturating_mul(copies * ELEMENT)
}

/// For each value, the last step that needs it.
pub fn last_uses(flow: &Flow) -> Vec<usize> {
    let mut last = vec![0; flow.values.len()];
    for (index, step) in flow.steps.iter().enumerate() {
        step.inputs.iter().chain(&step.outputs).for_each(|value| last[value.0] = index);
    }
    last
}

fn peak_activations(plan: &Plan) -> usize {
    let (flow, last_use) = (&plan.flow, last_uses(&plan.flow));
    let (mut alive, mut peak) = (0usize, 0);
    for (index, step) in flow.steps.iter().enumerate() {
        let made = step
            .outputs
            .iter()
            .map(|&value| bytes_held(plan, value))
            .fold(0, usize::saturating_add);
        // Attention makes its scores three times over, and a comparison copies both of its sides.
        let scratch = match plan.graph.expr(step.expr).op().filter(|(op, _)| *op == ATTENTION) {
            Some((_, rule)) => {
                let [query, key] =
                    [0, 1].map(|operand| plan.graph.shape(rule.operands[operand].node));
                query[..3]
                    .iter()
                    .chain(&key[2..3])
                    .fold(3 * ELEMENT, |bytes, &size| bytes.saturating_mul(size))
            }
            None => made,
        };
        alive = alive.saturating_add(made);
        peak = alive.saturating_add(scratch).max(peak);
        let spent =
            step.inputs.iter().chain(&step.outputs).filter(|value| last_use[value.0] == index);
        alive = spent.fold(alive, |alive, &value| alive.saturating_sub(bytes_held(plan, value)));
    }
    peak
}

/// Gives the memory that the run leaves free. `loaded` bytes of weights are in memory already.
pub fn check_fits(plan: &Plan, loaded: usize) -> Result<usize> {
    if plan.grid.ranks() > MAX_STAGE_RANKS {
        let message = format!(
            "a run may have {MAX_STAGE_RANKS} ranks on a stage, and this one has {}",
            plan.grid.ranks()
        );
        return Err(Diagnostic::new(Code::OverLimit, message).help("use a smaller mesh"));
    }
    let (weights, activations) =
        (plan.graph.parameters().saturating_mul(ELEMENT), peak_activations(plan));
    let free = crate::memory::available().saturating_add(loaded);
    free.checked_sub(weights.saturating_add(activations)).ok_or_else(|| {
        let message = format!(
            "this run needs {} for weights and {} for activations, and {} are free",
            words::bytes(weights),
            words::bytes(activations),
            words::bytes(free)
        );
        let help = match weights > free / 2 {
            true => {
                "run a smaller copy, with shrink = true or layers = 2 under [run] \
                 (--shrink, --layers 2)"
            }
            false => "use a smaller batch_size or max_length under [loader]",
        };
        Diagnostic::new(Code::OverLimit, message).help(help)
    })
}
