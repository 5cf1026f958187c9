//! The interpreter: runs the flow's steps in order, keeps their values, and finds the divergence.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use candle_core::Tensor;

use super::compare::{Departure, Divergence, compare};
use super::size::{bytes_held, last_uses};
use super::{Pass, mesh};
use crate::device::failed;
use crate::diagnostic::Result;
use crate::plan::{Step, StepId, StepKind, ValueId};

/// Which view of a value is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Whole,
    /// What the rank at this position holds.
    Shard(usize),
    /// The same, with any pending reduction made, less its piece of the whole.
    Difference(usize),
}

#[derive(Clone)]
struct Held {
    whole: Tensor,
    /// `None` once the sharded run has failed.
    shards: Option<Vec<Tensor>>,
}

pub struct Run {
    pub pass: Arc<Pass>,
    /// How many steps have run.
    pub done: usize,
    held: Vec<Option<Held>>,
    /// For each value, the last step that needs it.
    last_use: Vec<usize>,
    /// Values that no later step needs, oldest first. They are kept up to `history` bytes.
    spent: VecDeque<(ValueId, usize)>,
    history: usize,
    /// Values that are kept whatever their size.
    pub pinned: HashSet<ValueId>,
    is_sharded: bool,
    pub divergence: Option<Divergence>,
    /// The largest relative difference that was taken for rounding.
    pub rounding: f64,
    pub first_non_finite: Option<StepId>,
}

impl Run {
    pub fn new(pass: Arc<Pass>, history: usize) -> Self {
        let (plan, flow) = (&pass.plan, &pass.plan.flow);
        let outputs = plan.graph.outputs.iter().filter_map(|&node| flow.of_node(node));
        Self {
            done: 0,
            held: vec![None; flow.values.len()],
            last_use: last_uses(flow),
            spent: VecDeque::new(),
            history,
            pinned: outputs.collect(),
            is_sharded: true,
            divergence: None,
            rounding: 0.0,
            first_non_finite: None,
            pass,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.done == self.pass.plan.flow.steps.len()
    }

    pub fn holds(&self, value: ValueId) -> bool {
        self.held[value.0].is_some()
    }

    /// A value that the run [`Self::holds`], or why there is none to show.
    pub fn get(&self, value: ValueId, side: Side) -> std::result::Result<Tensor, String> {
        let held = self.held[value.0].as_ref().ok_or("it has not been computed")?;
        let (Side::Shard(position) | Side::Difference(position)) = side else {
            return Ok(held.whole.clone());
        };
        let shards = held.shards.as_ref().ok_or("the sharded run failed before it was made")?;
        let sharding = self.pass.plan.sharding(self.pass.plan.flow.value(value));
        let difference = || {
            let (shard, whole) = (
                &mesh::reduced(shards, &sharding)?[position],
                mesh::piece(&held.whole, &sharding, position)?,
            );
            let [shard, whole] =
                [shard, &whole].map(|tensor| tensor.to_dtype(candle_core::DType::F32));
            shard? - whole?
        };
        match side {
            Side::Difference(_) => difference()
                .map_err(|_| "the shard has another shape than its piece of the whole".to_owned()),
            _ => Ok(shards[position].clone()),
        }
    }

    /// The whole run's first output, once it is made.
    pub fn output(&self) -> Option<Tensor> {
        let plan = &self.pass.plan;
        self.get(plan.flow.of_node(*plan.graph.outputs.first()?)?, Side::Whole).ok()
    }

    pub fn finish(&mut self) -> Result<()> {
        while !self.is_finished() {
            self.advance()?;
        }
        Ok(())
    }

    /// Fails only if the whole run does. A failure on a rank is a divergence.
    pub fn advance(&mut self) -> Result<()> {
        let (pass, id) = (self.pass.clone(), StepId(self.done));
        let step = pass.plan.flow.step(id);
        let given: Vec<_> =
            step.inputs.iter().filter_map(|input| self.held[input.0].clone()).collect();
        let operands: Vec<_> = given.iter().map(|operand| operand.whole.clone()).collect();
        let wholes = pass
            .run_whole(step, &operands)
            .map_err(|error| pass.failure(step, &operands, error))?;
        let sharded = given
            .iter()
            .map(|operand| operand.shards.as_deref())
            .collect::<Option<Vec<_>>>()
            .filter(|_| self.is_sharded);
        let shards = match sharded.map(|shards| pass.run_sharded(step, &shards, &operands, &wholes))
        {
            Some(Ok(shards)) => shards.into_iter().map(Some).collect(),
            Some(Err((positions, reason))) => {
                self.depart(id, positions, Departure::Failed(reason));
                self.is_sharded = false;
                vec![None; wholes.len()]
            }
            None => vec![None; wholes.len()],
        };
        for ((&value, whole), shards) in step.outputs.iter().zip(wholes).zip(shards) {
            let held = Held { whole, shards };
            self.judge(id, value, &held, &operands).map_err(failed)?;
            self.held[value.0] = Some(held);
        }
        self.release(step);
        self.done += 1;
        Ok(())
    }

    fn judge(
        &mut self,
        id: StepId,
        value: ValueId,
        held: &Held,
        operands: &[Tensor],
    ) -> candle_core::Result<()> {
        let pass = self.pass.clone();
        let (plan, step) = (&pass.plan, pass.plan.flow.step(id));
        let is_op = matches!(step.kind, StepKind::Op(_));
        let is_view =
            is_op && plan.graph.expr(step.expr).op().is_some_and(|(_, rule)| rule.is_view);
        let is_new = matches!(step.kind, StepKind::Source) || (is_op && !is_view);
        // Only the debugger, which keeps a history, stops at a NaN.
        let seeks_non_finite = self.first_non_finite.is_none() && self.history > 0;
        if is_new && seeks_non_finite && held.whole.dtype().is_float() {
            self.first_non_finite =
                (!held.whole.sum_all()?.to_scalar::<f32>()?.is_finite()).then_some(id);
        }
        let Some(shards) = held.shards.as_ref().filter(|_| self.divergence.is_none()) else {
            return Ok(());
        };
        let sharding = plan.sharding(plan.flow.value(value));
        // What only cuts, renames or rearranges sound values needs no more than the right shape.
        let has_its_shape = || {
            shards
                .iter()
                .enumerate()
                .all(|(at, shard)| shard.dims() == sharding.shard_at(at).shape())
        };
        let is_sound = match step.kind {
            StepKind::Source => true,
            StepKind::Relabel => plan.flow.value(step.inputs[0]).layout == sharding.layout,
            _ => is_view && plan.flow.value(value).doubt.is_none() && has_its_shape(),
        };
        if !is_sound {
            let (departures, rounding) = compare(&held.whole, shards, &sharding, operands)?;
            self.rounding = self.rounding.max(rounding);
            if let Some((_, first)) = departures.first() {
                let positions = departures.iter().map(|(position, _)| *position).collect();
                self.depart(id, positions, first.clone());
            }
        }
        Ok(())
    }

    fn depart(&mut self, step: StepId, positions: Vec<usize>, kind: Departure) {
        let flow = &self.pass.plan.flow;
        let stage = flow.value(flow.step(step).outputs[0]).stage;
        let ranks =
            positions.into_iter().map(|position| self.pass.rank_at(stage, position)).collect();
        self.divergence.get_or_insert(Divergence { step, ranks, kind });
    }

    fn release(&mut self, step: &Step) {
        let touched = step.inputs.iter().chain(&step.outputs);
        for &value in touched.filter(|value| self.last_use[value.0] == self.done) {
            self.spent.push_back((value, bytes_held(&self.pass.plan, value)));
        }
        let mut kept: usize = self.spent.iter().map(|(_, bytes)| bytes).sum();
        while let Some((value, bytes)) =
            self.spent.pop_front_if(|_| kept > self.history || self.history == 0)
        {
            kept -= bytes;
            self.held[value.0].take_if(|_| !self.pinned.contains(&value));
        }
    }
}
