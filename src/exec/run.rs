//! The interpreter: runs the flow's steps in order, keeps their values, and finds the divergence.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use candle_core::Tensor;

use super::compare::{Departure, Divergence, compare};
use super::reuse::Results;
use super::size::{bytes_held, last_uses};
use super::{Pass, lanes, mesh};
use crate::device::{failed, math};
use crate::diagnostic::Result;
use crate::graph::OpKind;
use crate::layout::Sharding;
use crate::plan::{Phase, Plan, Step, StepId, StepKind, ValueId};

/// How much of the flow is run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Forward,
    Step,
}

#[derive(Clone)]
pub(super) struct Held {
    pub whole: Tensor,
    /// `None` once the sharded run has failed.
    pub shards: Option<Vec<Tensor>>,
    /// It departs from the unsharded run, or comes of a value that does.
    pub is_suspect: bool,
}

pub struct Run {
    /// One for all data ranks, or one for each that is run. Their flows have the same steps.
    pub passes: Vec<Arc<Pass>>,
    pub extent: Extent,
    /// How many steps have run.
    pub done: usize,
    /// For each value, what each pass holds. Empty if it is not made yet, or has been let go.
    held: Vec<Vec<Held>>,
    /// For each value, the last step that needs it.
    last_use: Vec<usize>,
    /// Values that no later step needs, oldest first. They are kept up to `history` bytes.
    spent: VecDeque<(ValueId, usize)>,
    spent_bytes: usize,
    history: usize,
    /// Values that are kept whatever their size.
    pub pinned: HashSet<ValueId>,
    is_sharded: bool,
    pub results: Results,
    pub divergence: Option<Divergence>,
    /// The largest relative difference that was taken for rounding.
    pub rounding: f64,
    pub first_non_finite: Option<StepId>,
    /// Each step that has chosen experts, with its choice in each pass.
    pub(super) routes: Vec<(StepId, Vec<Tensor>)>,
}

impl Extent {
    pub fn steps(self, plan: &Plan) -> usize {
        if self == Self::Forward { plan.flow.forward_len } else { plan.flow.steps.len() }
    }
}

impl Held {
    /// Sound shards give way to pieces of the unsharded value. Deep models amplify rounding, and it
    /// can tip a router's choice, so each step must start from equal inputs to be judged.
    fn drop_rounding(&mut self, sharding: &Sharding) -> candle_core::Result<()> {
        if sharding.layout.partial.is_empty() {
            self.shards = Some(mesh::distribute(&self.whole, sharding)?);
        }
        Ok(())
    }

    /// Ranks that share tensors go on sharing them.
    pub fn zip(
        &self,
        other: &Self,
        combine: impl Fn(&Tensor, &Tensor) -> candle_core::Result<Tensor>,
    ) -> candle_core::Result<Self> {
        let mut made = HashMap::new();
        let mut once = |(a, b): (&Tensor, &Tensor)| {
            let result = made.get(&(a.id(), b.id())).cloned().map_or_else(|| combine(a, b), Ok)?;
            made.insert((a.id(), b.id()), result.clone());
            Ok(result)
        };
        let whole = once((&self.whole, &other.whole))?;
        let pairs = self.shards.as_ref().zip(other.shards.as_ref());
        let shards = pairs
            .map(|(a, b)| a.iter().zip(b).map(once).collect::<candle_core::Result<_>>())
            .transpose()?;
        Ok(Self { whole, shards, is_suspect: self.is_suspect || other.is_suspect })
    }
}

impl Run {
    pub fn new(passes: Vec<Arc<Pass>>, extent: Extent, history: usize) -> Self {
        let plan = passes[0].plan.clone();
        Self {
            passes,
            extent,
            done: 0,
            held: vec![Vec::new(); plan.flow.values.len()],
            last_use: last_uses(&plan, extent),
            spent: VecDeque::new(),
            spent_bytes: 0,
            history,
            pinned: HashSet::new(),
            is_sharded: true,
            results: Results::within(history / 2),
            divergence: None,
            rounding: 0.0,
            first_non_finite: None,
            routes: Vec::new(),
        }
    }

    /// For the steps and their layouts, which all passes share.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.passes[0].plan
    }

    /// The pass that runs `rank`, by its number, and the rank's position in it.
    pub fn locate(&self, rank: usize) -> Option<(usize, usize)> {
        self.passes
            .iter()
            .enumerate()
            .find_map(|(index, pass)| Some((index, pass.position_of(rank)?)))
    }

    /// The ranks of a stage that are run, in order.
    pub fn ranks_of_stage(&self, stage: usize) -> Vec<usize> {
        let ranks = self
            .passes
            .iter()
            .flat_map(|pass| (0..pass.grid().ranks()).map(move |at| pass.rank_at(stage, at)));
        let mut ranks: Vec<_> = ranks.collect();
        ranks.sort_unstable();
        ranks
    }

    pub fn is_finished(&self) -> bool {
        self.done == self.extent.steps(self.plan())
    }

    pub fn holds(&self, value: ValueId) -> bool {
        !self.held[value.0].is_empty()
    }

    pub(super) fn held(&self, value: ValueId) -> &[Held] {
        &self.held[value.0]
    }

    pub fn finish(&mut self) -> Result<()> {
        math::among_threads(&self.passes[0].device.clone(), || {
            while !self.is_finished() {
                self.advance()?;
            }
            Ok(())
        })
    }

    /// Fails only if the unsharded run does. A failure on a rank is a divergence.
    pub fn advance(&mut self) -> Result<()> {
        math::among_threads(&self.passes[0].device.clone(), || self.run_step())
    }

    fn run_step(&mut self) -> Result<()> {
        let (passes, id) = (self.passes.clone(), StepId(self.done));
        let (first, step) = (&passes[0], passes[0].plan.flow.step(id));
        let made = match first.between_lanes(step) {
            Some(movement) => {
                let steps: Vec<_> = passes.iter().map(|pass| pass.plan.flow.step(id)).collect();
                let passes: Vec<_> = passes.iter().map(|pass| &**pass).collect();
                let moved =
                    lanes::exchange(&passes, &steps, movement, self.held[step.inputs[0].0].clone());
                moved
                    .map_err(|error| first.failure(step, &[], failed(error)))?
                    .into_iter()
                    .map(|held| vec![held])
                    .collect()
            }
            None => (0..passes.len())
                .map(|index| self.advance_pass(index, id))
                .collect::<Result<Vec<_>>>()?,
        };
        for (&value, held) in made.into_iter().flat_map(|outputs| step.outputs.iter().zip(outputs))
        {
            self.held[value.0].push(held);
        }
        for &output in &step.outputs {
            lanes::join_expert_gradients(&first.plan, step, output, &mut self.held[output.0])
                .map_err(failed)?;
        }
        if step.phase == Phase::Forward && first.plan.runs(step, &OpKind::Routing) {
            self.routes.push((
                id,
                self.held(step.outputs[0]).iter().map(|held| held.whole.clone()).collect(),
            ));
        }
        self.is_sharded &= step
            .outputs
            .iter()
            .flat_map(|value| &self.held[value.0])
            .all(|held| held.shards.is_some());
        self.release(step);
        self.done += 1;
        Ok(())
    }

    fn advance_pass(&mut self, index: usize, id: StepId) -> Result<Vec<Held>> {
        let pass = self.passes[index].clone();
        let step = pass.plan.flow.step(id);
        let given: Vec<_> =
            step.inputs.iter().map(|input| self.held[input.0][index].clone()).collect();
        let inputs: Vec<_> = given.iter().map(|input| input.whole.clone()).collect();
        let labels = if matches!(step.kind, StepKind::Seed) { self.counted_labels()? } else { 0 };
        let wholes = self
            .results
            .recall_or(&pass, step, &inputs, || pass.run_whole(step, &inputs, labels))
            .map_err(|error| pass.failure(step, &inputs, error))?;
        let sharded = given
            .iter()
            .map(|input| input.shards.as_deref())
            .collect::<Option<Vec<_>>>()
            .filter(|_| self.is_sharded);
        let is_suspect = given.iter().any(|input| input.is_suspect);
        let shards = match sharded.map(|shards| pass.run_sharded(step, &shards, &inputs, &wholes)) {
            Some(Ok(shards)) => shards.into_iter().map(Some).collect(),
            Some(Err((positions, reason))) => {
                self.depart(&pass, step.outputs[0], positions, Departure::Failed(reason));
                vec![None; wholes.len()]
            }
            None => vec![None; wholes.len()],
        };
        let judged = |((&value, whole), shards)| {
            let mut held = Held { whole, shards, is_suspect };
            self.seek_non_finite(step, id, &held.whole)?;
            held.is_suspect = is_suspect || self.departs(&pass, value, &held, &inputs)?;
            if !held.is_suspect
                && !matches!(step.kind, StepKind::Source | StepKind::Seed)
                && !step.is_boundary()
            {
                held.drop_rounding(&pass.sharding(value))?;
            }
            Ok(held)
        };
        step.outputs
            .iter()
            .zip(wholes)
            .zip(shards)
            .map(judged)
            .collect::<candle_core::Result<_>>()
            .map_err(failed)
    }

    /// Only the debugger, which keeps a history, stops at a NaN.
    fn seek_non_finite(
        &mut self,
        step: &Step,
        id: StepId,
        made: &Tensor,
    ) -> candle_core::Result<()> {
        let is_view = self.plan().graph.expr(step.expr).rule().is_some_and(|rule| rule.is_view());
        let is_new =
            matches!(step.kind, StepKind::Source | StepKind::Op(_) | StepKind::Gradient(_))
                && !is_view;
        if is_new && self.first_non_finite.is_none() && self.history > 0 && made.dtype().is_float()
        {
            self.first_non_finite =
                (!math::widened(made)?.sum_all()?.to_scalar::<f32>()?.is_finite()).then_some(id);
        }
        Ok(())
    }

    /// For a value whose inputs are sound.
    fn departs(
        &mut self,
        pass: &Pass,
        id: ValueId,
        held: &Held,
        inputs: &[Tensor],
    ) -> candle_core::Result<bool> {
        let Some(shards) = &held.shards else { return Ok(true) };
        let (flow, sharding) = (&pass.plan.flow, pass.sharding(id));
        let (value, step) = (flow.value(id), flow.step(flow.value(id).step));
        // What only shards, renames or rearranges sound values needs no more than the right shape.
        let is_view = pass.plan.graph.expr(step.expr).rule().is_some_and(|rule| rule.is_view());
        let has_its_shape = || {
            shards
                .iter()
                .enumerate()
                .all(|(at, shard)| shard.dims() == sharding.shard_at(at).shape())
        };
        let is_sound = match &step.kind {
            StepKind::Source | StepKind::Seed => true,
            _ if step.is_boundary() => flow.value(step.inputs[0]).layout == value.layout,
            StepKind::Op(_) | StepKind::Gradient(_) if is_view => {
                value.doubt.is_none() && has_its_shape()
            }
            // A gradient may be all rounding, and only the op that makes it tells its true scale.
            StepKind::Move(_) | StepKind::Accumulate => value.is_gradient && has_its_shape(),
            _ => false,
        };
        if is_sound {
            return Ok(false);
        }
        let scales = if let StepKind::Gradient(gradient) = &step.kind {
            &inputs[..gradient.given.len()]
        } else {
            inputs
        };
        let (departures, rounding) = compare(&held.whole, shards, &sharding, scales)?;
        self.rounding = self.rounding.max(rounding);
        if let Some((_, first)) = departures.first() {
            self.depart(
                pass,
                id,
                departures.iter().map(|(position, _)| *position).collect(),
                first.clone(),
            );
        }
        Ok(!departures.is_empty())
    }

    fn depart(&mut self, pass: &Pass, id: ValueId, positions: Vec<usize>, kind: Departure) {
        let value = pass.plan.flow.value(id);
        let first = self.divergence.get_or_insert(Divergence {
            step: value.step,
            value: id,
            ranks: Vec::new(),
            kind,
        });
        if first.value == id {
            first
                .ranks
                .extend(positions.into_iter().map(|position| pass.rank_at(value.stage, position)));
            first.ranks.sort_unstable();
        }
    }

    fn release(&mut self, step: &Step) {
        for &value in step
            .inputs
            .iter()
            .chain(&step.outputs)
            .filter(|value| self.last_use[value.0] == self.done)
        {
            let bytes =
                self.passes.iter().map(|pass| bytes_held(&pass.plan, value, pass.replica)).sum();
            self.spent.push_back((value, bytes));
            self.spent_bytes += bytes;
        }
        while let Some((value, bytes)) =
            self.spent.pop_front_if(|_| self.spent_bytes > self.history || self.history == 0)
        {
            self.spent_bytes -= bytes;
            if !self.pinned.contains(&value) {
                self.held[value.0].clear();
            }
        }
    }
}
