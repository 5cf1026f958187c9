//! What the ranks of one captured step show when they are held against each other.

use std::collections::HashMap;

use super::Step;
use super::backward::Judgement;
use super::capture::{BATCH, Described, Forward, GRADIENT, Rank};
use super::diff::{first_difference, is_half, skipped};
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
            self.non_finite().or_else(|| self.non_finite_gradient()),
            self.unreduced_gradient()?,
            self.stopped(Forward::Started, "has not ended"),
            self.stopped(Forward::Raised, "raised an exception"),
            self.without_gradients(),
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

    /// A job with no DTensor on an axis may have sharded its local tensors by hand.
    fn describes(&self, rank: &Rank, axis: MeshAxis) -> bool {
        let mut placed = rank.parameters.values().filter_map(|it| it.placements.as_ref());
        self.mesh.role(axis) == Some(AxisRole::Data)
            || placed.any(|placements| placements.contains_key(self.mesh.name(axis)))
    }

    /// From the sums alone, so that opening a capture reads no gradient.
    fn unreduced_gradient(&self) -> Result<Option<Diagnostic>> {
        let rounding = self.gradient_rounding(is_half(&[self]));
        let axes =
            self.mesh.axes().filter(|&axis| self.mesh.role(axis) != Some(AxisRole::Pipeline));
        let pairs: Vec<_> = axes
            .flat_map(|axis| {
                self.peers(axis).into_iter().map(move |(first, rank, _)| (axis, first, rank))
            })
            .filter(|&(axis, _, rank)| self.describes(rank, axis))
            .collect();
        let judge = |name: &str| {
            for &(axis, first, rank) in &pairs {
                let sums = [first, rank].map(|rank| rank.gradients.get(name).map(|it| it.sums));
                if sums.contains(&None) || sums[0] == sums[1] {
                    continue;
                }
                let (sharding, axis) = (self.gradient_sharding(rank, name)?, self.mesh.name(axis));
                let placement =
                    sharding.grid().find(axis).map(|axis| sharding.layout.placement(axis));
                if placement != Some(Placement::Replicate) {
                    continue;
                }
                let wanted = self.gradient_sums(first, name)?;
                if let Some(how) = self.gradient_sums(rank, name)?.difference(&wanted, rounding)? {
                    let how =
                        format!("is replicated over {axis}, but {how} on rank {}", first.rank);
                    return Ok(Judgement::Differs(rank, how));
                }
            }
            Ok(Judgement::Same)
        };
        let help =
            "the job does not reduce it over that axis, or called `gradients()` before it did";
        Ok(self.first_wrong_gradient(self.backward_order(), help, judge)?.pop())
    }

    /// `ranks 0, 2`, if there are any.
    fn ranks_where(&self, is_meant: impl Fn(&Rank) -> bool) -> Option<String> {
        let numbers: Vec<_> =
            self.ranks.values().filter(|it| is_meant(it)).map(|it| it.rank).collect();
        let more = if numbers.len() > 8 { ", …" } else { "" };
        let noun = if numbers.len() == 1 { "rank" } else { "ranks" };
        (!numbers.is_empty())
            .then(|| format!("{noun} {}{more}", words::join(numbers.iter().take(8), ", ")))
    }

    fn stopped(&self, state: Forward, how: &str) -> Option<Diagnostic> {
        let ranks = self.ranks_where(|rank| rank.forward == Some(state))?;
        let why = format!("its forward pass {how} on {ranks}");
        let note = skipped(&format!("the rest of step {} is", self.number), &why);
        Some(note.at(&Location::file(&self.folder)))
    }

    fn without_gradients(&self) -> Option<Diagnostic> {
        let ranks =
            self.ranks_where(|rank| rank.gradients.is_empty()).filter(|_| self.has_gradients())?;
        Some(skipped("some gradients are", &format!("none came from {ranks}")))
    }

    fn non_finite_gradient(&self) -> Option<Diagnostic> {
        self.backward_order().into_iter().find_map(|name| {
            let is_spoiled =
                |rank: &&Rank| rank.gradients.get(name).is_some_and(|it| it.sums.is_none());
            let rank = self.ranks.values().find(is_spoiled)?;
            let message =
                format!("the gradient of {name} has NaNs or infinities on rank {}", rank.rank);
            Some(self.finding(Code::NonFinite, rank, &format!("{GRADIENT}{name}"), message))
        })
    }

    fn drift(&self) -> Result<Option<Diagnostic>> {
        let mut drifted = indexmap::IndexMap::new();
        for place in
            self.mesh.axes().filter(|&axis| self.mesh.role(axis) != Some(AxisRole::Pipeline))
        {
            let axis = self.mesh.name(place);
            for (first, rank, [one, other]) in self.peers(place) {
                let is_described = self.describes(rank, place);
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
