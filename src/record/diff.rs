//! How a captured step's batch, placements and outputs differ from those that were expected.

use candle_core::{DType, Tensor};

use super::Step;
use super::capture::{BATCH, OUTPUT, Rank};
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Location, Result, grouped, words};
use crate::exec;
use crate::layout::{Mesh, Sharding};

/// What counts as rounding where either side computed in 16 bits.
const HALF_TOLERANCE: f64 = 5e-2;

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

pub(super) fn is_same_mesh(one: &Mesh, other: &Mesh) -> bool {
    let axes = |mesh: &Mesh| {
        mesh.axes()
            .filter(|&axis| mesh.size(axis) > 1)
            .map(|axis| (mesh.name(axis).to_owned(), mesh.size(axis)))
            .collect::<Vec<_>>()
    };
    axes(one) == axes(other)
}

/// Each dim's cuts by the axes' names, which two meshes share where their indices differ.
pub(super) fn cuts(sharding: &Sharding) -> Vec<Vec<&str>> {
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
    pub(super) fn batch_differs(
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

    pub(super) fn placements_differ(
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
    pub(super) fn output_differs(
        &self,
        number: usize,
        source: &str,
        tolerance: f64,
        wanted: impl Fn(&str, &Tensor) -> Result<Option<Tensor>>,
    ) -> Result<Option<(usize, Diagnostic)>> {
        let rank = &self.ranks[&number];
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
    pub(super) fn first_lacking<'a>(
        &'a self,
        prefix: &'a str,
        lacks: impl Fn(&str) -> bool,
    ) -> Option<&'a str> {
        let names = self.ranks.values().flat_map(|rank| rank.named(prefix));
        names.map(|(_, name)| name).find(|name| lacks(name))
    }

    pub(super) fn other_mesh(&self, mesh: &Mesh, source: &str) -> Diagnostic {
        Diagnostic::new(
            Code::PlacementDiffers,
            format!("the job's mesh is {}, not {mesh} as {source}", self.mesh),
        )
        .at(&Location::file(&self.folder))
    }
}

impl Rank {
    fn is_half(&self) -> bool {
        let mut tensors = self.tensors.values().chain(self.parameters.values());
        self.half_precision || tensors.any(|tensor| tensor.dtype.ends_with("float16"))
    }
}

/// Whether any of them computed in 16 bits.
pub(super) fn is_half(steps: &[&Step]) -> bool {
    steps.iter().flat_map(|step| step.ranks.values()).any(Rank::is_half)
}

/// The relative difference between outputs that counts as rounding.
pub(super) fn tolerance(steps: &[&Step]) -> f64 {
    if is_half(steps) { HALF_TOLERANCE } else { exec::TOLERANCE }
}

/// It names no step, so that it is said once for them all.
pub(super) fn skipped(what: &str, why: &str) -> Diagnostic {
    Diagnostic::new(Code::NotCompared, format!("{what} not compared, because {why}"))
}

pub(super) fn earliest(found: Vec<(usize, Diagnostic)>) -> Option<Diagnostic> {
    found.into_iter().min_by_key(|(index, _)| *index).map(|(_, finding)| finding)
}
