//! What the ranks of one captured step show when they are held against each other.

use std::collections::HashMap;

use super::Step;
use super::capture::{BATCH, Described, Rank};
use super::diff::first_difference;
use crate::diagnostic::{Code, Diagnostic, Location, Result, grouped, words};
use crate::layout::{AxisRole, MeshAxis, Placement};

/// Replicas are equal to the bit, but their sums may be taken in another order.
const SUMMING: f64 = 1e-10;

impl Step {
    /// The first fault of each kind.
    pub fn faults(&self) -> Result<Vec<Diagnostic>> {
        Ok([
            self.missing(),
            self.unequal_tp_batches()?,
            self.equal_dp_batches()?,
            self.drift()?,
            self.non_finite(),
        ]
        .into_iter()
        .flatten()
        .collect())
    }

    fn missing(&self) -> Option<Diagnostic> {
        let count = self.mesh.ranks() - self.ranks.len();
        let absent = (0..self.mesh.ranks()).filter(|rank| !self.ranks.contains_key(rank));
        let message = format!(
            "step {}: {count} of {} wrote nothing: {}{}",
            self.number,
            words::count(self.mesh.ranks(), "rank"),
            words::join(absent.take(8), ", "),
            if count > 8 { ", …" } else { "" }
        );
        (count > 0).then(|| {
            Diagnostic::new(Code::RanksMissing, message)
                .at(&Location::file(&self.folder))
                .help("they are still writing, hang, have failed, or write to another node's disk")
        })
    }

    /// Each rank, beside the first rank that differs from it on `axis` alone.
    fn peers(&self, axis: MeshAxis) -> Vec<(&Rank, &Rank, [usize; 2])> {
        let mut firsts = HashMap::new();
        let pair = |(&number, rank)| {
            let (first, leader) =
                *firsts.entry(self.mesh.moved(number, axis, 0)).or_insert((number, rank));
            (first != number).then_some((leader, rank, [first, number]))
        };
        self.ranks.iter().filter_map(pair).collect()
    }

    fn unequal_tp_batches(&self) -> Result<Option<Diagnostic>> {
        for (first, rank, [one, other]) in
            self.mesh.axes_with(AxisRole::Tensor).flat_map(|axis| self.peers(axis))
        {
            for (key, name) in
                rank.named(BATCH).filter(|(key, _)| rank.tensors[*key].placements.is_none())
            {
                let Some((got, wanted)) = rank.value(key)?.zip(first.value(key)?) else { continue };
                if let Some(place) = first_difference(&got, &wanted)? {
                    let message = format!(
                        "ranks {other} and {one} are tp peers, but got different data: {name}{place}"
                    );
                    let help = "give the sampler the dp rank and size, not the world's, \
                                and seed tp peers alike";
                    return Ok(Some(
                        self.finding(Code::TpDataDiffers, rank, key, message).help(help),
                    ));
                }
            }
        }
        Ok(None)
    }

    fn equal_dp_batches(&self) -> Result<Option<Diagnostic>> {
        let mut seen = HashMap::new();
        for (&number, rank) in &self.ranks {
            let Some((key, _)) = rank.named(BATCH).next() else { continue };
            let same = *seen
                .entry((self.mesh.moved_on(number, AxisRole::Data, 0), rank.batch_hash()?))
                .or_insert(number);
            if same != number {
                let message = format!(
                    "ranks {same} and {number} are different dp ranks, but got the same batch"
                );
                return Ok(Some(
                    self.finding(Code::DpDataSame, rank, key, message)
                        .help("use a DistributedSampler, or shard the dataset by dp rank"),
                ));
            }
        }
        Ok(None)
    }

    fn drift(&self) -> Result<Option<Diagnostic>> {
        let mut drifted = indexmap::IndexMap::new();
        for place in
            self.mesh.axes().filter(|&axis| self.mesh.role(axis) != Some(AxisRole::Pipeline))
        {
            let axis = self.mesh.name(place);
            for (first, rank, [one, other]) in self.peers(place) {
                // A job with no DTensor on this axis may have cut its local tensors by hand.
                let is_described = self.mesh.role(place) == Some(AxisRole::Data)
                    || rank.parameters.values().any(|parameter| {
                        parameter
                            .placements
                            .as_ref()
                            .is_some_and(|placements| placements.contains_key(axis))
                    });
                for (name, parameter) in rank.parameters.iter().filter(|_| is_described) {
                    if first
                        .parameters
                        .get(name)
                        .is_none_or(|first| parameter.has_sums_of(first.sums, SUMMING))
                    {
                        continue;
                    }
                    let sharding = self.sharding(rank, name, parameter)?;
                    if sharding
                        .grid()
                        .find(axis)
                        .is_some_and(|axis| sharding.layout.placement(axis) == Placement::Replicate)
                    {
                        let message = format!(
                            "{name} is replicated over {axis}, but differs between ranks {one} and {other}"
                        );
                        let help = format!(
                            "its gradient is not reduced over {axis}, or the ranks initialised it differently"
                        );
                        drifted.entry(name).or_insert_with(|| {
                            self.finding(Code::ReplicasDrifted, rank, name, message).help(help)
                        });
                    }
                }
            }
        }
        Ok(grouped(drifted.into_values(), "tensor").pop())
    }

    fn non_finite(&self) -> Option<Diagnostic> {
        self.ranks.iter().find_map(|(number, rank)| {
            let (name, _) =
                rank.parameters.iter().find(|(_, parameter)| parameter.sums.is_none())?;
            Some(self.finding(
                Code::NonFinite,
                rank,
                name,
                format!("{name} has NaNs or infinities on rank {number}"),
            ))
        })
    }
}

impl Described {
    pub fn has_sums_of(&self, other: Option<[f64; 2]>, tolerance: f64) -> bool {
        let (Some([sum, squares]), Some([other_sum, other_squares])) = (self.sums, other) else {
            return self.sums.is_none() && other.is_none();
        };
        (sum - other_sum).abs() <= tolerance * sum.abs().max(squares.sqrt())
            && (squares - other_squares).abs() <= tolerance * squares
    }
}
