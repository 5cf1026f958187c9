//! A captured step against what a config predicts of it.

use std::collections::{HashMap, HashSet};

use candle_core::Tensor;

use super::Step;
use super::capture::{BATCH, Described, OUTPUT, Rank};
use super::diff::{earliest, is_same_mesh, skipped, tolerance};
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::exec::{self, Run, Statistics, Vantage};
use crate::layout::Sharding;
use crate::plan::Plan;

const SAME_WEIGHTS: f64 = 1e-7;
const NEEDS_SAME_START: &str = "that needs the same batch, model and placements";

/// What a config says of a step. Batches and forward passes are asked for one rank at a time.
pub trait Prediction {
    /// `None` if the config has no data.
    fn batch(&self, rank: usize) -> Result<Option<HashMap<String, Tensor>>>;
    /// A run that has not started.
    fn run(&self, rank: usize) -> Result<Run>;
    /// A run of both passes on all data ranks that has not started, or why the job's gradients
    /// cannot be predicted.
    fn whole_step(&self) -> Result<Run>;
}

/// The first token, placement, module output and gradient that differ from the prediction.
pub fn against_prediction(
    step: &Step,
    plan: &Plan,
    prediction: &dyn Prediction,
) -> Result<Vec<Diagnostic>> {
    const SOURCE: &str = "predicted";
    if !is_same_mesh(&step.mesh, &plan.topology.mesh) {
        return Ok(vec![step.other_mesh(&plan.topology.mesh, "in the config")]);
    }
    let (mut findings, mut has_batch, mut built) = (Vec::new(), false, HashSet::new());
    for (&number, rank) in &step.ranks {
        let Some(batch) = prediction.batch(number)? else { break };
        has_batch |= rank.named(BATCH).any(|(_, name)| batch.contains_key(name));
        built.extend(batch.keys().cloned());
        if let Some(finding) =
            step.batch_differs(number, SOURCE, |name| Ok(batch.get(name).cloned()))?
        {
            findings.push(finding);
            break;
        }
    }
    let weights =
        plan.graph.weights.iter().filter_map(|weight| plan.annotations.tensor(weight.node));
    let planned: HashMap<_, _> = weights
        .filter(|tensor| !tensor.is_in_doubt)
        .filter_map(|tensor| Some((tensor.name.as_str(), tensor.sharding()?)))
        .collect();
    findings.extend(step.placements_differ("planned", |_, name| planned.get(name).cloned())?);
    let is_sound = findings.is_empty();
    if !has_batch {
        findings.push(skipped(
            "batches are",
            "the config builds none of the fields that were recorded",
        ));
    } else if let Some(name) = step.first_lacking(BATCH, |name| !built.contains(name)) {
        findings.push(skipped("some fields are", &format!("the config builds no {name}")));
    }
    if let Some(name) = step
        .ranks
        .values()
        .flat_map(|rank| rank.parameters.keys())
        .find(|name| plan.graph.find(name).is_none())
    {
        findings.push(skipped("some placements are", &format!("the config's model has no {name}")));
    }
    let can_run = is_sound && has_batch && !planned.is_empty();
    if step.ranks.values().any(|rank| rank.named(OUTPUT).next().is_some()) {
        findings.extend(match can_run {
            true => predicted_outputs(step, prediction)
                .unwrap_or_else(|error| Some(skipped("outputs are", &error.message))),
            false => Some(skipped("outputs are", NEEDS_SAME_START)),
        });
    }
    if step.has_gradients() {
        let not_compared = |why: &str| vec![skipped("gradients are", why)];
        findings.extend(if !can_run {
            not_compared(NEEDS_SAME_START)
        } else if findings.iter().any(Diagnostic::is_error) {
            not_compared("the forward pass differs already")
        } else if step.ranks.values().any(|rank| rank.batches.is_some_and(|count| count > 1)) {
            not_compared("the job summed them over several batches, and only the first is kept")
        } else {
            predicted_gradients(step, prediction)
                .unwrap_or_else(|error| not_compared(&error.message))
        });
    }
    Ok(findings)
}

fn predicted_gradients(step: &Step, prediction: &dyn Prediction) -> Result<Vec<Diagnostic>> {
    let run = prediction.whole_step()?;
    for rank in step.ranks.values() {
        if let Some(note) = other_weights(step, &run, rank, "gradients are")? {
            return Ok(vec![note]);
        }
    }
    step.gradients_against_run(run)
}

/// A `not-compared` note, if the rank's weights are not the run's.
fn other_weights(step: &Step, run: &Run, rank: &Rank, what: &str) -> Result<Option<Diagnostic>> {
    for (name, parameter) in &rank.parameters {
        if !has_weight(run, step.sharding(rank, name, parameter)?, rank.rank, name, parameter)? {
            let why = format!("{name} has other values than in the config's weights");
            let help = "name a checkpoint of this step as `weights` under [run]";
            return Ok(Some(skipped(what, &why).help(help)));
        }
    }
    Ok(None)
}

fn predicted_outputs(step: &Step, prediction: &dyn Prediction) -> Result<Option<Diagnostic>> {
    let (mut found, mut last) = (Vec::new(), None::<Run>);
    let tolerance = tolerance(&[step]);
    let modules =
        || step.ranks.values().flat_map(|rank| rank.named(OUTPUT)).map(|(_, module)| module);
    for (&number, rank) in &step.ranks {
        let mut run = last
            .take()
            .filter(|run| run.locate(number).is_some())
            .map_or_else(|| prediction.run(number), Ok)?;
        let plan = run.plan().clone();
        if let Some(note) = other_weights(step, &run, rank, "outputs are")? {
            return Ok(Some(note));
        }
        if !run.is_finished() {
            let wanted: HashSet<_> = modules().collect();
            run.pinned.extend(wanted.into_iter().filter_map(|module| plan.output_of(module)));
            run.finish()?;
        }
        let shard = |module: &str, _: &Tensor| match plan.output_of(module) {
            Some(value) => run
                .get(value, number, Vantage::Shard)
                .map(Some)
                .map_err(|reason| Diagnostic::new(Code::OpFailed, format!("{module}: {reason}"))),
            None => Ok(None),
        };
        found.extend(step.output_differs(number, "predicted", tolerance, shard)?);
        last = Some(run);
    }
    let unknown = last.and_then(|run| {
        step.first_lacking(OUTPUT, |module| run.plan().output_of(module).is_none())
    });
    Ok(earliest(found).or(unknown
        .map(|module| skipped("some outputs are", &format!("the config's model has no {module}")))))
}

/// Whether the run's weight `name` has the sums that `rank` recorded for its piece of it.
fn has_weight(
    run: &Run,
    sharding: Sharding,
    rank: usize,
    name: &str,
    recorded: &Described,
) -> Result<bool> {
    let graph = &run.plan().graph;
    let weight = graph.weight_named(name);
    let Some(weight) = weight.filter(|weight| graph.shape(weight.node) == sharding.shape) else {
        return Ok(true);
    };
    let whole = run.passes[0].weights.get(graph, weight)?;
    let position = sharding.submesh.position_of(rank).unwrap_or(0);
    let expected = Statistics::of(&exec::piece(&whole, &sharding, position).map_err(failed)?)?;
    Ok(recorded.has_sums_of(Some([expected.sum, expected.squares]), SAME_WEIGHTS))
}
