//! A captured step against what was expected of it: the prediction, or another capture.

use std::collections::{HashMap, HashSet};

use candle_core::{DType, Tensor};

use super::Step;
use super::capture::{BATCH, Described, OUTPUT, Rank};
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Location, Result, grouped, words};
use crate::exec::{self, Run, Statistics, Vantage};
use crate::layout::{AxisRole, Mesh, Sharding};
use crate::plan::Plan;

/// What counts as rounding where either side computed in 16 bits.
const HALF_TOLERANCE: f64 = 5e-2;
const SAME_WEIGHTS: f64 = 1e-7;

/// What a config says of a step. Both halves are asked for one dp rank at a time.
pub trait Prediction {
    /// `None` if the config has no data.
    fn batch(&self, rank: usize) -> Result<Option<HashMap<String, Tensor>>>;
    /// A run that has not started.
    fn run(&self, rank: usize) -> Result<Run>;
}

/// Where two tensors first differ, in words that follow a name.
pub(super) fn first_difference(got: &Tensor, want: &Tensor) -> Result<Option<String>> {
    if got.dims() != want.dims() {
        return Ok(Some(format!(
            " has shape {}, not {}",
            words::dims(got.dims()),
            words::dims(want.dims())
        )));
    } else if got.elem_count() == 0 {
        return Ok(None);
    }
    let flat = |tensor: &Tensor| tensor.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>();
    let (actual, wanted) = (flat(got).map_err(failed)?, flat(want).map_err(failed)?);
    let differs =
        |(actual, wanted): (&f64, &f64)| actual != wanted && !(actual.is_nan() && wanted.is_nan());
    Ok(actual.iter().zip(&wanted).position(differs).map(|at| {
        let index = (0..got.rank())
            .map(|dim| at / got.dims()[dim + 1..].iter().product::<usize>() % got.dims()[dim]);
        format!("{} is {}, not {}", words::dims(index), actual[at], wanted[at])
    }))
}

fn is_same_mesh(one: &Mesh, other: &Mesh) -> bool {
    let axes = |mesh: &Mesh| {
        mesh.axes()
            .filter(|&axis| mesh.size(axis) > 1)
            .map(|axis| (mesh.name(axis).to_owned(), mesh.size(axis)))
            .collect::<Vec<_>>()
    };
    axes(one) == axes(other)
}

/// Each dim's cuts by the axes' names, which two meshes share where their indices differ.
fn cuts(sharding: &Sharding) -> Vec<Vec<&str>> {
    let grid = sharding.grid();
    sharding
        .layout
        .dims
        .iter()
        .map(|dim| {
            dim.axes
                .iter()
                .filter(|&&axis| grid.size(axis) > 1)
                .map(|&axis| grid.name(axis))
                .collect()
        })
        .collect()
}

impl Step {
    /// `source` completes "not 5 as …".
    fn batch_differs(
        &self,
        number: usize,
        source: &str,
        wanted: impl Fn(&str) -> Result<Option<Tensor>>,
    ) -> Result<Option<Diagnostic>> {
        let rank = &self.ranks[&number];
        for (key, name) in rank.named(BATCH) {
            let Some((got, wanted)) = rank.value(key)?.zip(wanted(name)?) else { continue };
            if let Some(place) = first_difference(&got, &wanted)? {
                let help = "compare the sampler's seed, rank and shuffle, then the padding and the tokenizer";
                return Ok(Some(
                    self.finding(
                        Code::BatchDiffers,
                        rank,
                        key,
                        format!("on rank {number}, {name}{place} as {source}"),
                    )
                    .help(help),
                ));
            }
        }
        Ok(None)
    }

    fn placements_differ(
        &self,
        source: &str,
        wanted: impl Fn(usize, &str) -> Option<Sharding>,
    ) -> Result<Option<Diagnostic>> {
        let mut found = indexmap::IndexMap::new();
        for (&number, rank) in &self.ranks {
            for (name, parameter) in &rank.parameters {
                let Some(wanted) = wanted(number, name).filter(|_| !found.contains_key(name))
                else {
                    continue;
                };
                let held = self.sharding(rank, name, parameter)?;
                let is_cut_by_hand = parameter.placements.is_none()
                    && wanted.shard(number).is_some_and(|shard| shard.shape() == parameter.shape);
                let is_as_wanted = held.shape == wanted.shape
                    && cuts(&held) == cuts(&wanted)
                    && wanted.shard(number).is_some();
                if is_cut_by_hand || is_as_wanted {
                    continue;
                }
                let (held, wanted) = (self.describe(&held), self.describe(&wanted));
                let message =
                    format!("on rank {number}, {name} is {held}, not {wanted} as {source}");
                let help = "look for a module that the job's plan leaves out, or a name that matches nothing";
                found.insert(
                    name,
                    self.finding(Code::PlacementDiffers, rank, name, message).help(help),
                );
            }
        }
        Ok(grouped(found.into_values(), "tensor").pop())
    }

    /// `[8,4] S(0),R on stage 1`.
    fn describe(&self, sharding: &Sharding) -> String {
        let grid = sharding.grid();
        let stage = sharding.submesh.stage().filter(|_| grid.ranks() < self.mesh.ranks());
        let stage = stage.map_or(String::new(), |stage| format!(" on stage {stage}"));
        format!("{} {}{stage}", words::dims(&sharding.shape), sharding.layout.short(grid))
    }

    /// The rank's first output to differ, and how many came before it.
    fn output_differs(
        &self,
        number: usize,
        source: &str,
        is_half: bool,
        wanted: impl Fn(&str, &Tensor) -> Result<Option<Tensor>>,
    ) -> Result<Option<(usize, Diagnostic)>> {
        let rank = &self.ranks[&number];
        let tolerance = if is_half || rank.is_half() { HALF_TOLERANCE } else { exec::TOLERANCE };
        for (index, (key, module)) in rank.named(OUTPUT).enumerate() {
            let Some(got) = rank.value(key)? else { continue };
            let Some(wanted) = wanted(module, &got)? else { continue };
            let how = if got.dims() == wanted.dims() {
                let difference = exec::difference(&got, &wanted, &[]).map_err(failed)?;
                if difference.relative <= tolerance {
                    continue;
                }
                format!(
                    "is off by {} of its size, and by up to {}, from the one",
                    words::number(difference.relative),
                    words::number(difference.largest)
                )
            } else {
                format!(
                    "has shape {}, not {} as",
                    words::dims(got.dims()),
                    words::dims(wanted.dims())
                )
            };
            let message = format!(
                "on rank {number}, the output of {} {how} {source}",
                if module.is_empty() { "the model" } else { module }
            );
            return Ok(Some((
                index,
                self.finding(Code::OutputDiffers, rank, key, message).help(
                    "the outputs recorded before it agree; dropout, if it is on, differs too",
                ),
            )));
        }
        Ok(None)
    }

    /// The first tensor that any rank recorded under `prefix`, and that the other side `lacks`.
    fn first_lacking<'a>(
        &'a self,
        prefix: &'a str,
        lacks: impl Fn(&str) -> bool,
    ) -> Option<&'a str> {
        let names = self.ranks.values().flat_map(|rank| rank.named(prefix));
        names.map(|(_, name)| name).find(|name| lacks(name))
    }

    fn other_mesh(&self, mesh: &Mesh, source: &str) -> Diagnostic {
        Diagnostic::new(
            Code::PlacementDiffers,
            format!("the job's mesh is {}, not {mesh} as {source}", self.mesh),
        )
        .at(&Location::file(&self.folder))
    }
}

impl Rank {
    fn is_half(&self) -> bool {
        self.tensors
            .values()
            .chain(self.parameters.values())
            .any(|tensor| tensor.dtype.ends_with("float16"))
    }
}

/// It names no step, so that it is said once for them all.
fn skipped(what: &str, why: &str) -> Diagnostic {
    Diagnostic::new(Code::NotCompared, format!("{what} not compared, because {why}"))
}

fn earliest(found: Vec<(usize, Diagnostic)>) -> Option<Diagnostic> {
    found.into_iter().min_by_key(|(index, _)| *index).map(|(_, finding)| finding)
}

/// The first token, placement and module output that differ from the prediction.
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
    if step.ranks.values().any(|rank| rank.named(OUTPUT).next().is_some()) {
        findings.extend(match is_sound && has_batch && !planned.is_empty() {
            true => predicted_outputs(step, prediction)
                .unwrap_or_else(|error| Some(skipped("outputs are", &error.message))),
            false => {
                Some(skipped("outputs are", "that needs the same batch, model and placements"))
            }
        });
    }
    Ok(findings)
}

fn predicted_outputs(step: &Step, prediction: &dyn Prediction) -> Result<Option<Diagnostic>> {
    let (mut found, mut last) = (Vec::new(), None::<Run>);
    let modules =
        || step.ranks.values().flat_map(|rank| rank.named(OUTPUT)).map(|(_, module)| module);
    for (&number, rank) in &step.ranks {
        let mut run = last
            .take()
            .filter(|run| run.locate(number).is_some())
            .map_or_else(|| prediction.run(number), Ok)?;
        let plan = run.plan().clone();
        for (name, parameter) in &rank.parameters {
            if !has_weight(&run, step.sharding(rank, name, parameter)?, number, name, parameter)? {
                let why = format!("{name} has other values than in the config's weights");
                return Ok(Some(
                    skipped("outputs are", &why)
                        .help("name a checkpoint of this step as `weights` under [run]"),
                ));
            }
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
        found.extend(step.output_differs(number, "predicted", false, shard)?);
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

/// The same for two captures. On different meshes, each rank is held against the first of its dp rank.
pub fn against_capture(step: &Step, other: &Step) -> Result<Vec<Diagnostic>> {
    const SOURCE: &str = "in the first capture";
    let is_alike = is_same_mesh(&step.mesh, &other.mesh);
    if step.mesh.size_of(AxisRole::Data) != other.mesh.size_of(AxisRole::Data) {
        return Ok(vec![step.other_mesh(&other.mesh, SOURCE)]);
    }
    let twin = |number: usize, key: &str| {
        if is_alike {
            return other.ranks.get(&number);
        }
        let replica = step.mesh.coord_on(number, AxisRole::Data);
        let peers = other
            .ranks
            .iter()
            .filter(|(peer, _)| other.mesh.coord_on(**peer, AxisRole::Data) == replica);
        peers.map(|(_, rank)| rank).find(|rank| rank.tensors.contains_key(key))
    };
    let value = |number, key: String| twin(number, &key).map_or(Ok(None), |rank| rank.value(&key));
    let mut batches = step.ranks.keys().map(|&number| {
        step.batch_differs(number, SOURCE, |name| value(number, format!("{BATCH}{name}")))
    });
    let mut findings = Vec::from_iter(batches.find_map(Result::transpose).transpose()?);
    let has_same_batch = findings.is_empty();
    findings.extend(match is_alike {
        true => step.placements_differ(SOURCE, |number, name| {
            let rank = other.ranks.get(&number)?;
            other.sharding(rank, name, rank.parameters.get(name)?).ok()
        })?,
        false => {
            Some(skipped("placements, and outputs that are sharded, are", "the meshes differ"))
        }
    });
    let (is_half, mut found) = (other.ranks.values().any(Rank::is_half), Vec::new());
    for &number in step.ranks.keys().filter(|_| has_same_batch) {
        let wanted = |module: &str, got: &Tensor| {
            Ok(value(number, format!("{OUTPUT}{module}"))?
                .filter(|wanted| is_alike || wanted.dims() == got.dims()))
        };
        found.extend(step.output_differs(number, SOURCE, is_half, wanted)?);
    }
    findings.extend(earliest(found));
    let lacks = |key: &str| !other.ranks.values().any(|rank| rank.tensors.contains_key(key));
    if let Some(key) = step.first_lacking("", lacks) {
        findings.push(skipped("some tensors are", &format!("the first capture has no {key}")));
    }
    Ok(findings)
}
