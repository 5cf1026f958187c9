//! The first wrong gradient of a captured step, in the order of the backward pass.

use std::cmp::Reverse;

use candle_core::Device;
use indexmap::{IndexMap, IndexSet};

use super::Step;
use super::capture::{GRADIENT, Rank};
use super::diff::{cuts, is_half, is_same_mesh, skipped};
use super::gradient::{Gradient, Rounding};
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::exec::{self, Run, Vantage};
use crate::layout::AxisRole;
use crate::plan::ValueId;

/// What one weight's gradient shows.
pub(super) enum Judgement<'a> {
    Same,
    /// One side lacks what the comparison needs.
    Unknown,
    /// The words follow "the gradient of NAME".
    Differs(&'a Rank, String),
}

const MISSING: &str = "is missing, unlike the one";
const UNWANTED: &str = "exists, but the weight has none";

impl<'a> Judgement<'a> {
    fn of(
        rank: &'a Rank,
        pair: Option<(Gradient, Gradient)>,
        rounding: Rounding,
        source: &str,
    ) -> Result<Self> {
        let Some((got, wanted)) = pair else { return Ok(Self::Unknown) };
        let how = got.difference(&wanted, rounding)?;
        Ok(how.map_or(Self::Same, |how| Self::Differs(rank, format!("{how} {source}"))))
    }
}

impl Rank {
    /// Whether it has the weight, and got as far as recording gradients.
    fn would_record(&self, name: &str) -> bool {
        !self.gradients.is_empty() && self.parameters.contains_key(name)
    }
}

impl Step {
    pub(super) fn has_gradients(&self) -> bool {
        self.ranks.values().any(|rank| !rank.gradients.is_empty())
    }

    /// The weights that have gradients. The backward pass starts on the last stage.
    pub(super) fn backward_order(&self) -> IndexSet<&str> {
        let mut ranks: Vec<_> = self.ranks.values().collect();
        ranks.sort_by_key(|rank| Reverse(self.mesh.coord_on(rank.rank, AxisRole::Pipeline)));
        ranks.into_iter().flat_map(|rank| rank.gradients.keys().map(String::as_str)).collect()
    }

    fn holders<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Rank> {
        self.ranks.values().filter(move |rank| rank.would_record(name))
    }

    /// The worst that `judge` says of the weight on any rank.
    fn on_each_rank<'a>(
        &'a self,
        name: &str,
        mut judge: impl FnMut(&'a Rank) -> Result<Judgement<'a>>,
    ) -> Result<Judgement<'a>> {
        let mut worst = Judgement::Same;
        for rank in self.holders(name) {
            match judge(rank)? {
                Judgement::Same => {}
                Judgement::Unknown => worst = Judgement::Unknown,
                differs => return Ok(differs),
            }
        }
        Ok(worst)
    }

    /// The first of `names` whose gradient differs, and the first that could not be judged.
    pub(super) fn first_wrong_gradient<'a>(
        &'a self,
        names: IndexSet<&str>,
        help: &str,
        judge: impl Fn(&str) -> Result<Judgement<'a>>,
    ) -> Result<Vec<Diagnostic>> {
        let (mut wrong, mut unknown) = (Vec::new(), None);
        for name in names {
            match judge(name)? {
                Judgement::Same => {}
                Judgement::Unknown => _ = unknown.get_or_insert(name),
                Judgement::Differs(rank, how) => wrong.push((name, rank, how)),
            }
        }
        let first = wrong.first().map(|(name, rank, how)| {
            let others = match wrong.len() {
                1 => String::new(),
                count => {
                    format!("; it is the first of {} in backward order", words::thousands(count))
                }
            };
            let message = format!("on rank {}, the gradient of {name} {how}{others}", rank.rank);
            let start = if rank.gradients.contains_key(*name) { GRADIENT } else { "" };
            self.finding(Code::WrongGradient, rank, &format!("{start}{name}"), message).help(help)
        });
        let unknown = unknown.map(|name| {
            skipped("some gradients are", &format!("one side has too little of that of {name}"))
        });
        Ok(first.into_iter().chain(unknown).collect())
    }

    /// Against the unsharded gradients of a run of the whole step.
    pub(super) fn gradients_against_run(&self, mut run: Run) -> Result<Vec<Diagnostic>> {
        const SOURCE: &str = "predicted";
        let plan = run.plan().clone();
        run.pinned.extend(plan.flow.weight_gradients.iter().map(|&(_, value)| value));
        run.finish()?;
        let graph = &plan.graph;
        let mut made = plan.flow.weight_gradients.clone();
        made.sort_by_key(|&(_, value)| plan.flow.value(value).step.0);
        let made: IndexMap<&str, ValueId> =
            made.iter().map(|&(node, value)| (graph.producer(node).name.as_str(), value)).collect();
        let reduces_in_half =
            plan.spec.parallel.reduce_dtype.as_ref().is_some_and(|it| it.size() < 4);
        let rounding = self.gradient_rounding(reduces_in_half || is_half(&[self]));
        let judge = |name: &str| {
            let Some(weight) = graph.weight_named(name) else { return Ok(Judgement::Unknown) };
            let value = made.get(name).or_else(|| made.get(weight.tied_to.as_deref()?));
            let is_frozen = plan.annotations.tensor(weight.node).is_some_and(|it| !it.is_trained);
            self.on_each_rank(name, |rank| match (value, rank.gradients.contains_key(name)) {
                (Some(&value), true) => {
                    let wanted = self.predicted_shard(&run, value, rank, name)?;
                    Judgement::of(
                        rank,
                        self.gradient_on(rank, name)?.zip(Some(wanted)),
                        rounding,
                        SOURCE,
                    )
                }
                (Some(_), false) => Ok(Judgement::Differs(rank, format!("{MISSING} {SOURCE}"))),
                (None, true) if is_frozen => Ok(Judgement::Differs(
                    rank,
                    "exists, but the config freezes that weight".into(),
                )),
                (None, true) => Ok(Judgement::Unknown),
                (None, false) => Ok(Judgement::Same),
            })
        };
        let help = "the prediction is the gradient of the mean loss over the labels of all data \
                    ranks, before any scaling or clipping";
        self.first_wrong_gradient(
            made.keys().copied().chain(self.backward_order()).collect(),
            help,
            judge,
        )
    }

    /// The job's gradient may be laid out otherwise than its weight, so its placements say which part.
    fn predicted_shard(
        &self,
        run: &Run,
        value: ValueId,
        rank: &Rank,
        name: &str,
    ) -> Result<Gradient> {
        let seen = |vantage| {
            let tensor = run.get(value, rank.rank, vantage);
            tensor.map_err(|reason| Diagnostic::new(Code::OpFailed, format!("{name}: {reason}")))
        };
        let (whole, sharding) = (seen(Vantage::Unsharded)?, self.gradient_sharding(rank, name)?);
        let shard = match sharding.submesh.position_of(rank.rank) {
            Some(at) if whole.dims() == sharding.shape => {
                exec::piece(&whole, &sharding, at).map_err(failed)?
            }
            // A weight that the job has sharded by hand.
            _ => seen(Vantage::Shard)?,
        };
        Gradient::of(shard.to_device(&Device::Cpu).map_err(failed)?)
    }

    /// Rank by rank where both lay a gradient out alike, and otherwise as a whole.
    pub(super) fn gradients_against_capture(
        &self,
        other: &Step,
        source: &str,
    ) -> Result<Vec<Diagnostic>> {
        let rounding = other.gradient_rounding(is_half(&[self, other]));
        let is_alike = is_same_mesh(&self.mesh, &other.mesh);
        let judge = |name: &str| {
            let (Some(_), Some(other_first)) =
                (self.holders(name).next(), other.holders(name).next())
            else {
                return Ok(Judgement::Unknown);
            };
            let mut has_compared_whole = false;
            self.on_each_rank(name, |rank| {
                let twin =
                    other.ranks.get(&rank.rank).filter(|twin| is_alike && twin.would_record(name));
                let counterpart = twin.unwrap_or(other_first);
                match [rank, counterpart].map(|rank| rank.gradients.contains_key(name)) {
                    [false, false] => return Ok(Judgement::Same),
                    [false, true] => {
                        return Ok(Judgement::Differs(rank, format!("{MISSING} {source}")));
                    }
                    [true, false] => {
                        return Ok(Judgement::Differs(rank, format!("{UNWANTED} {source}")));
                    }
                    [true, true] => {}
                }
                let held = self.gradient_sharding(rank, name)?;
                let wanted = other.gradient_sharding(counterpart, name)?;
                let pair = if held.shape != wanted.shape {
                    // At least one is sharded by hand, and nothing says how.
                    None
                } else if twin.is_some() && cuts(&held) == cuts(&wanted) {
                    self.gradient_on(rank, name)?.zip(other.gradient_on(counterpart, name)?)
                } else if std::mem::replace(&mut has_compared_whole, true) {
                    return Ok(Judgement::Same);
                } else {
                    self.whole_gradient(rank, name)?.zip(other.whole_gradient(counterpart, name)?)
                };
                Judgement::of(rank, pair, rounding, source)
            })
        };
        let help = "the forward passes agree as far as they were recorded; look at what the backward \
                    pass does before this weight, and at how the loss is scaled";
        let (ours, theirs) = (self.backward_order(), other.backward_order());
        // The longer list has the weights that only one side trains in their places.
        let [longer, shorter] =
            if ours.len() >= theirs.len() { [ours, theirs] } else { [theirs, ours] };
        self.first_wrong_gradient(longer.into_iter().chain(shorter).collect(), help, judge)
    }
}
