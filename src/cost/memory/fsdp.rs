//! The memory that `fully_shard` takes for each of its groups: a layer, or the rest of a stage.

use indexmap::IndexMap;

use super::Part;
use super::lifetimes::{Content, Lifetimes, Time, during};
use crate::graph::ExprId;
use crate::plan::{Phase, Plan, StepId, ValueId, Why};

/// The first and the last moment.
type Span = (Time, Time);

#[derive(Default)]
struct Group {
    /// Its unsharded weights, padded.
    bytes: usize,
    forward: Option<Span>,
    backward: Option<Span>,
    gradients: Vec<ValueId>,
}

type Groups = IndexMap<Option<ExprId>, Group>;

/// For each stage. The first group is the root, whose spans are the stage's.
fn groups(all: &Lifetimes) -> IndexMap<usize, Groups> {
    let (plan, mut stages) = (all.plan, IndexMap::<usize, Groups>::new());
    for (index, step) in plan.flow.steps.iter().enumerate() {
        let (now, result) = (during(StepId(index)), plan.flow.value(step.outputs[0]));
        let (groups, layer) =
            (stages.entry(result.stage).or_default(), plan.graph.layer_call(step.expr));
        for key in [None, layer] {
            let group = groups.entry(key).or_default();
            let span =
                if step.phase == Phase::Forward { &mut group.forward } else { &mut group.backward };
            span.get_or_insert((now, now)).1 = now;
        }
        let gather =
            step.as_move().filter(|it| matches!(it.why, Why::Fsdp) && step.phase == Phase::Forward);
        if let Some(gather) = gather.filter(|_| !plan.annotations.is_alias(result.node)) {
            let bytes = plan.input_bytes(step).saturating_mul(plan.grid.group_size(gather.axes));
            groups[&layer].bytes = groups[&layer].bytes.saturating_add(bytes);
        }
    }
    for id in all.finished_gradients() {
        let gradient = plan.flow.value(id);
        let layer = plan.graph.layer_call(plan.graph.node(gradient.node).producer);
        stages.entry(gradient.stage).or_default().entry(layer).or_default().gradients.push(id);
    }
    stages
}

pub fn add_groups(all: &mut Lifetimes) {
    let is_pipelined = all.plan.topology.stages.count() > 1;
    for (stage, groups) in groups(all) {
        add_gather_buffers(all, stage, &groups, is_pipelined);
        // The root's gradients are reduced last.
        let in_backward_order: Vec<_> = groups
            .iter()
            .rev()
            .filter_map(|(&layer, group)| Some((layer, group, group.backward?)))
            .collect();
        for (index, &(layer, group, (_, end))) in in_backward_order.iter().enumerate() {
            group.gradients.iter().for_each(|&gradient| all.keep(gradient, end + 1));
            let unreduced = group
                .gradients
                .iter()
                .map(|&it| unreduced_bytes(all.plan, it))
                .fold(0, usize::saturating_add);
            if is_pipelined {
                // A stage reduces nothing until its last microbatch.
                all.add_lasting(
                    stage,
                    end + 1,
                    unreduced,
                    Part::Gradients,
                    Content::ReduceBuffer(layer),
                );
                continue;
            }
            let next_reduction = in_backward_order[index + 1..]
                .iter()
                .find(|(_, next, _)| !next.gradients.is_empty());
            let freed = next_reduction.map_or(end + 1, |(.., (_, next_end))| *next_end);
            all.add(
                stage,
                end + 1..=freed,
                unreduced,
                Part::Gathered,
                Content::ReduceBuffer(layer),
            );
            for &id in &group.gradients {
                let (plan, gradient) = (all.plan, all.plan.flow.value(id));
                let element = plan.graph.fact(gradient.node).map_or(0, |fact| fact.dtype.size());
                all.add_lasting(
                    stage,
                    end + 1,
                    plan.local_elements(gradient).saturating_mul(element),
                    Part::Gradients,
                    Content::Value(id),
                );
            }
        }
        for (&layer, group) in &groups {
            add_weights(all, stage, layer, group, is_pipelined);
        }
    }
}

/// The input of the reduce_scatter that leaves this gradient.
fn unreduced_bytes(plan: &Plan, gradient: ValueId) -> usize {
    let gradient = plan.flow.value(gradient);
    plan.local_bytes(gradient)
        .saturating_mul(plan.grid.group_size(plan.annotations.fsdp_of(plan, gradient.node)))
}

fn add_weights(
    all: &mut Lifetimes,
    stage: usize,
    layer: Option<ExprId>,
    group: &Group,
    is_pipelined: bool,
) {
    let (Some(forward), content) = (group.forward, Content::GatheredWeights(layer)) else { return };
    let spans = match group.backward {
        // A stage's backward pass frees none of them.
        _ if is_pipelined => {
            return all.add_lasting(stage, forward.0, group.bytes, Part::Gathered, content);
        }
        Some(backward) if layer.is_some() && all.plan.spec.parallel.reshards_after_forward() => {
            vec![forward, backward]
        }
        backward => vec![(forward.0, backward.unwrap_or(forward).1)],
    };
    for (from, until) in spans {
        all.add(stage, from..=until, group.bytes, Part::Gathered, content);
    }
}

/// Forward, a buffer stays until the next one is filled. Backward, it is filled one group ahead.
fn add_gather_buffers(all: &mut Lifetimes, stage: usize, groups: &Groups, is_pipelined: bool) {
    let starts: Vec<_> = groups
        .iter()
        .filter_map(|(&layer, group)| Some((layer, group.bytes, group.forward?)))
        .collect();
    for (index, &(layer, bytes, (start, end))) in starts.iter().enumerate() {
        let freed = starts.get(index + 1).map_or(end, |(.., (next_start, _))| *next_start);
        all.add(stage, start..=freed, bytes, Part::Gathered, Content::GatherBuffer(layer));
    }
    let root = groups.get(&None).and_then(|root| root.backward);
    let Some((mut fetched, _)) =
        root.filter(|_| !is_pipelined && all.plan.spec.parallel.reshards_after_forward())
    else {
        return;
    };
    for (&layer, group) in groups.iter().rev().filter(|(layer, _)| layer.is_some()) {
        let Some((start, _)) = group.backward else { continue };
        all.add(
            stage,
            fetched..=start - 1,
            group.bytes,
            Part::Gathered,
            Content::GatherBuffer(layer),
        );
        fetched = start;
    }
}
