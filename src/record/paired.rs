//! A captured step against the same step of another capture.

use candle_core::Tensor;

use super::Step;
use super::capture::{BATCH, OUTPUT};
use super::diff::{earliest, is_same_mesh, skipped, tolerance};
use crate::diagnostic::{Diagnostic, Result};
use crate::layout::AxisRole;

/// The first token, placement, module output and gradient that differ. On different
/// meshes, each rank is held against the first of its dp rank.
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
    let (tolerance, mut found) = (tolerance(&[step, other]), Vec::new());
    for &number in step.ranks.keys().filter(|_| has_same_batch) {
        let wanted = |module: &str, got: &Tensor| {
            Ok(value(number, format!("{OUTPUT}{module}"))?
                .filter(|wanted| is_alike || wanted.dims() == got.dims()))
        };
        found.extend(step.output_differs(number, SOURCE, tolerance, wanted)?);
    }
    let has_same_forward = has_same_batch && found.is_empty();
    findings.extend(earliest(found));
    let obstacle = match [step, other].map(Step::has_gradients) {
        [false, false] => None,
        [true, false] => Some("the first capture has none"),
        [false, true] => Some("the second capture has none"),
        _ if !has_same_forward => Some("the forward passes differ already"),
        _ => {
            findings.extend(step.gradients_against_capture(other, SOURCE)?);
            None
        }
    };
    findings.extend(obstacle.map(|why| skipped("gradients are", why)));
    let lacks = |key: &str| !other.ranks.values().any(|rank| rank.tensors.contains_key(key));
    if let Some(key) = step.first_lacking("", lacks) {
        findings.push(skipped("some tensors are", &format!("the first capture has no {key}")));
    }
    Ok(findings)
}
