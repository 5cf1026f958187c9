//! `shardscope plan`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Answer, Context, Outcome};
use crate::cost::schedule::peak_in_flight;
use crate::cost::{Costs, Part, Pipeline, Traffic, Usage};
use crate::diagnostic::words;
use crate::layout::{AxisRole, Exchange};
use crate::plan::Plan;
use crate::view::style::PLAIN;
use crate::view::text::{Line, pair};
use crate::view::{costs, problem};
use crate::workspace::Needs;

const STAGES_SHOWN: usize = 3;
const CHART_HEIGHT: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config file, or a model's folder or hub name
    config: PathBuf,
    /// Whose memory to itemize [default: the fullest rank's]
    #[arg(long)]
    rank: Option<usize>,
    /// List every stage and every module, and draw memory over time and the schedule
    #[arg(long)]
    all: bool,
}

pub fn run(Arguments { config, rank, all }: Arguments, context: &Context) -> Outcome {
    let snapshot = context.load_model(config, Needs::Plan, false)?;
    let (plan, costs, width) = (&snapshot.plan, &*snapshot.costs, context.format.width);
    let mut answer = Answer { problems: snapshot.problems.clone(), ..Answer::default() };
    let rank = rank.unwrap_or_else(|| costs.memory.fullest().0);
    plan.topology.mesh.check_rank(rank)?;
    if context.format.json {
        answer.json = json(plan, costs, rank);
        answer.json["global_batch"] = snapshot.global_batch().into();
        return Ok(answer);
    }
    let (stages, modules) = if all { (usize::MAX, usize::MAX) } else { (STAGES_SHOWN, 0) };
    let text = &mut answer.text;
    text.extend(facts(plan).into_iter().flat_map(|(label, fact)| pair(label, fact, PLAIN, width)));
    text.push(Line::default());
    let chart = all.then(|| costs::Chart::new(plan, costs, rank, width.min(100)));
    let chart = chart.map(|chart| chart.draw(chart.peak_column(), width, CHART_HEIGHT));
    text.extend(costs::memory(plan, costs, None, rank, width, chart.unwrap_or_default(), stages));
    text.extend(costs::memory_method(width).into_iter().filter(|_| all));
    text.push(Line::default());
    if all && costs.pipeline.stages() > 1 {
        text.extend(costs::schedule(
            &costs.pipeline,
            plan.topology.mesh.coord_on(rank, AxisRole::Pipeline),
            width,
        ));
        text.push(Line::default());
    }
    text.extend(costs::traffic(costs, None, width, modules));
    text.extend([Line::default(), problem::tally(&answer.problems)]);
    Ok(answer)
}

/// The mesh, and the model if there is one.
pub fn facts(plan: &Plan) -> Vec<(&'static str, String)> {
    let (topology, graph) = (&plan.topology, &plan.graph);
    let ranks = words::count(topology.mesh.ranks(), "rank");
    let mut facts =
        vec![("mesh", format!("{}: {ranks}, under {}'s rules", topology.mesh, topology.framework))];
    if let Some(first) = graph.inputs().next() {
        let (parameters, shape) =
            (words::count(graph.parameters(), "parameter"), words::dims(graph.shape(first.1)));
        facts.push(("model", format!("{}: {parameters}, on {shape}", graph.class_name())));
        facts.extend(
            plan.expert_layout().map(|layout| ("experts", costs::experts_summary(plan, &layout))),
        );
    }
    facts
}

fn json(plan: &Plan, costs: &Costs, rank: usize) -> Value {
    let (mesh, memory) = (&plan.topology.mesh, &costs.memory);
    let axes = mesh.axes().filter(|&axis| mesh.size(axis) > 1);
    let forward = traffic_json(&costs.forward);
    let mut object = json!({
        "params": plan.graph.parameters(),
        "mesh": axes.map(|axis| (mesh.name(axis), mesh.size(axis))).collect::<Value>(),
        "collectives": forward["counts"],
        "traffic": forward["traffic"],
        "step": {"forward": forward, "backward": traffic_json(&costs.backward), "grad_reductions": traffic_json(&costs.gradient_sums)},
        "memory": usage_json(plan, rank, memory.of_rank(rank)),
        "stages": memory.along_pipeline().into_iter().map(|(rank, usage)| usage_json(plan, rank, usage)).collect::<Value>(),
        "schedule": schedule_json(&costs.pipeline),
        "device_size": memory.device_size.as_deref(),
    });
    object["rank_params"] = memory.rank_params().into();
    object
}

fn usage_json(plan: &Plan, rank: usize, usage: Usage) -> Value {
    json!({
        "rank": rank,
        "params": usage.params,
        "total": usage.peak(),
        "weights": usage.weights,
        "gradients": usage.gradients,
        "optimizer": usage.optimizer,
        "activations": usage.activations,
        "saved_activations": usage.saved_activations,
        "peak": usage.peak(),
        "peak_at": usage.peak_moment.map(|moment| moment.describe(plan, true)),
        "at_peak": Part::ALL.map(|part| (part.name(), usage.at_peak[part])).into_iter().collect::<Value>(),
    })
}

fn traffic_json(traffic: &Traffic) -> Value {
    let totals =
        Exchange::COLLECTIVES.map(|kind| (kind.name(), traffic.total(|other, _| other == kind)));
    let by_module = traffic.groups.iter().flat_map(|((kind, axis), modules)| {
        modules.iter().map(move |(module, cost)| {
            json!({
                "kind": kind.name(),
                "axis": axis,
                "module": module,
                "count": cost.count,
                "bytes": cost.bytes,
                "sent": cost.sent,
                "inferred": cost.inferred,
            })
        })
    });
    json!({
        "counts": totals.iter().map(|(kind, tally)| (*kind, tally.count)).collect::<Value>(),
        "bytes": totals.iter().map(|(kind, tally)| (*kind, tally.bytes)).collect::<Value>(),
        "traffic": by_module.collect::<Value>(),
    })
}

fn schedule_json(pipeline: &Pipeline) -> Value {
    let orders = pipeline.orders.iter();
    let layers =
        pipeline.layers.iter().map(|runs| runs.iter().cloned().flatten().collect::<Value>());
    json!({
        "name": pipeline.schedule.name(),
        "stage_to_rank": pipeline.stage_to_rank,
        "layers": layers.collect::<Value>(),
        "order": orders.clone().map(|order| order.iter().map(ToString::to_string).collect::<Value>()).collect::<Value>(),
        "peak_in_flight": orders.map(|order| peak_in_flight(order)).collect::<Value>(),
    })
}
