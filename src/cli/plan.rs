//! `shardscope plan`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Answer, Context, Outcome};
use crate::diagnostic::words;
use crate::layout::Exchange;
use crate::plan::{Plan, Usage};
use crate::view::style::PLAIN;
use crate::view::text::{Line, pair};
use crate::view::{costs, problem};
use crate::workspace::Needs;

/// How many stages, and how many modules of each collective, fit on one screen.
const SUMMARY: (usize, usize) = (3, 2);

#[derive(clap::Args)]
pub struct Arguments {
    /// The config file, or a model's folder or hub name
    config: PathBuf,
    /// Whose memory to itemize [default: the fullest rank's]
    #[arg(long)]
    rank: Option<usize>,
    /// List every stage and every module, and say how memory is estimated
    #[arg(long)]
    all: bool,
}

pub fn run(Arguments { config, rank, all }: Arguments, context: &Context) -> Outcome {
    let snapshot = context.load_model(config, Needs::Plan, false)?;
    let (plan, width) = (&snapshot.plan, context.format.width);
    let mut answer = Answer { problems: snapshot.problems.clone(), ..Answer::default() };
    let rank = rank.unwrap_or_else(|| plan.memory.fullest().0);
    plan.topology.mesh.check_rank(rank)?;
    if context.format.json {
        answer.json = json(plan, rank);
        return Ok(answer);
    }
    let (stages, modules) = if all { (usize::MAX, usize::MAX) } else { SUMMARY };
    let text = &mut answer.text;
    text.extend(facts(plan).into_iter().flat_map(|(label, fact)| pair(label, fact, PLAIN, width)));
    text.push(Line::default());
    text.extend(costs::memory(&plan.memory, None, rank, width, stages));
    text.extend(costs::memory_method(&plan.memory, width).into_iter().filter(|_| all));
    text.push(Line::default());
    let modules = if plan.traffic.groups.len() > 2 && !all { 0 } else { modules };
    text.extend(costs::traffic(&plan.traffic, None, width, modules));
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
        facts.push(("model", format!("{}: {parameters}, on {shape}", graph.class)));
    }
    facts
}

fn json(plan: &Plan, rank: usize) -> Value {
    let usage = |rank: usize, usage: Usage| {
        let mut object = json!({"rank": rank, "params": usage.params, "total": usage.total()});
        usage.parts().into_iter().for_each(|(name, bytes)| object[name] = bytes.into());
        object
    };
    let count = |kind: Exchange| (kind.name(), plan.traffic.total(|other, _| other == kind).count);
    let traffic = plan.traffic.groups.iter().flat_map(|((kind, axis), modules)| {
        modules.iter().map(move |(module, cost)| {
            json!({
                "kind": kind.name(),
                "axis": axis,
                "module": module,
                "count": cost.count,
                "bytes": cost.bytes,
                "inferred": cost.inferred,
            })
        })
    });
    let mut object = json!({"params": plan.graph.parameters()});
    object["rank_params"] = plan.memory.rank_params().into();
    object["collectives"] = Exchange::COLLECTIVES.into_iter().map(count).collect();
    object["traffic"] = traffic.collect();
    object["memory"] = usage(rank, plan.memory.of_rank(rank));
    object["stages"] = plan
        .memory
        .of_stages()
        .into_iter()
        .map(|(rank, usage_of_stage)| usage(rank, usage_of_stage))
        .collect();
    object["device_size"] = plan.memory.config.device_size.as_deref().copied().into();
    object
}
