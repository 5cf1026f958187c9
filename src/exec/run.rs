//! The interpreter: one step of the flow at a time, whole and on each rank.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use candle_core::Tensor;

use super::compare::{Departure, Divergence, compare};
use super::{Pass, mesh};
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Result, Subject, words};
use crate::graph::{ExprKind, Site};
use crate::layout::{Role, TP};
use crate::plan::{Mode, Step, StepId, StepKind, Tracking, ValueId};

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

/// The positions at which a step fails, and why it does at the first.
type Failure = (Vec<usize>, String);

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

pub fn last_uses(steps: &[Step], values: usize) -> Vec<usize> {
    let mut last = vec![0; values];
    for (index, step) in steps.iter().enumerate() {
        step.inputs.iter().chain(&step.outputs).for_each(|value| last[value.0] = index);
    }
    last
}

impl Run {
    pub fn new(pass: Arc<Pass>, history: usize) -> Self {
        let (plan, flow) = (&pass.plan, &pass.plan.flow);
        let outputs = plan.graph.outputs.iter().filter_map(|&node| flow.of_node(node));
        Self {
            done: 0,
            held: vec![None; flow.values.len()],
            last_use: last_uses(&flow.steps, flow.values.len()),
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
            let (own, whole) = (
                &mesh::reduced(shards, &sharding)?[position],
                mesh::piece(&held.whole, &sharding, position)?,
            );
            let [own, whole] = [own, &whole].map(|tensor| tensor.to_dtype(candle_core::DType::F32));
            own? - whole?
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
        let operands: Vec<_> = given.iter().map(|own| own.whole.clone()).collect();
        let wholes = self
            .run_whole(step, &operands)
            .map_err(|error| self.failure(step, &operands, error))?;
        let sharded = given
            .iter()
            .map(|own| own.shards.as_deref())
            .collect::<Option<Vec<_>>>()
            .filter(|_| self.is_sharded);
        let shards = match sharded.map(|shards| self.run_sharded(step, &shards, &operands, &wholes))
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

    fn run_whole(&self, step: &Step, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let (pass, graph) = (&self.pass, &self.pass.plan.graph);
        let expr = graph.expr(step.expr);
        let source = match (&step.kind, &expr.kind) {
            (StepKind::Op(_), _) => {
                let shapes = expr.outputs.iter().map(|&node| graph.shape(node).to_vec()).collect();
                let site = Site { device: &pass.device, operands, ranges: None, shapes };
                return site
                    .run(graph, step.expr)
                    .map_err(|reason| Diagnostic::new(Code::OpFailed, reason));
            }
            (StepKind::Move(_) | StepKind::Relabel, _) => return Ok(operands.to_vec()),
            (StepKind::Source, ExprKind::Input { name }) => pass.inputs.get(name).cloned().map(Ok),
            (StepKind::Source, ExprKind::Constant { value }) => {
                value.as_ref().map(|value| value.to_computed(&pass.device))
            }
            (StepKind::Source, _) => {
                graph.weight(expr.outputs[0]).map(|weight| pass.weights.get(graph, weight))
            }
        };
        Ok(vec![source.unwrap_or_else(|| Err(Diagnostic::new(Code::OpFailed, "it has no value")))?])
    }

    fn failure(&self, step: &Step, operands: &[Tensor], error: Diagnostic) -> Diagnostic {
        let expr = self.pass.plan.graph.expr(step.expr);
        let error = error.context(&expr.name).about(Subject::Op(expr.name.clone()));
        let Some((_, rule)) = expr.op() else { return error };
        let named = rule
            .operands
            .iter()
            .zip(operands)
            .map(|(operand, own)| format!("{} {}", operand.name, words::dims(own.dims())));
        error.help(format!("its operands are {}", words::join(named, ", ")))
    }

    /// For each of the step's outputs, each position's shard.
    fn run_sharded(
        &self,
        step: &Step,
        given: &[&[Tensor]],
        operands: &[Tensor],
        wholes: &[Tensor],
    ) -> std::result::Result<Vec<Vec<Tensor>>, Failure> {
        let (plan, positions) = (&self.pass.plan, self.pass.plan.grid.ranks());
        let sharding = |value: ValueId| plan.sharding(plan.flow.value(value));
        let everywhere = |reason: String| ((0..positions).collect(), reason);
        let moved = match &step.kind {
            StepKind::Op(Mode::Refused(reason)) => {
                return Err(everywhere(format!("PyTorch raises: {reason}")));
            }
            StepKind::Op(mode) => return self.run_op(step, *mode, given, operands, wholes),
            StepKind::Source => mesh::distribute(&wholes[0], &sharding(step.outputs[0])),
            StepKind::Move(own) if let Some(axis) = own.axis => mesh::exchange(
                given[0],
                &sharding(step.inputs[0]),
                &sharding(step.outputs[0]),
                own.exchange,
                axis,
            ),
            StepKind::Relabel if let Some(reason) = self.lost_size(step, given[0]) => {
                return Err(everywhere(reason));
            }
            StepKind::Move(_) | StepKind::Relabel => Ok(given[0].to_vec()),
        };
        moved.map(|shards| vec![shards]).map_err(|error| everywhere(failed(error).message))
    }

    /// `from_local` takes the whole to be its own shard times the ranks, so uneven shards disagree.
    fn lost_size(&self, step: &Step, shards: &[Tensor]) -> Option<String> {
        let plan = &self.pass.plan;
        let ([from, to], tp) = (
            [step.inputs[0], step.outputs[0]].map(|value| plan.flow.value(value)),
            plan.grid.find(TP)?,
        );
        let (Tracking::Plain, Tracking::DTensor, Role::Shard(dim)) =
            (from.tracking, to.tracking, to.layout.role(tp))
        else {
            return None;
        };
        let size = |coord| {
            Some(shards[plan.grid.moved(0, tp, coord)].dims().get(dim)? * plan.grid.size(tp))
        };
        let (first, last) = (size(0)?, size(plan.grid.size(tp) - 1)?);
        (first != last)
            .then(|| format!("ranks take dim {dim} of the whole tensor to be {first} and {last}"))
    }

    fn run_op(
        &self,
        step: &Step,
        mode: Mode,
        given: &[&[Tensor]],
        operands: &[Tensor],
        wholes: &[Tensor],
    ) -> std::result::Result<Vec<Vec<Tensor>>, Failure> {
        let plan = &self.pass.plan;
        let shardings = |values: &[ValueId]| {
            values.iter().map(|&value| plan.sharding(plan.flow.value(value))).collect::<Vec<_>>()
        };
        let (inputs, outputs) = (shardings(&step.inputs), shardings(&step.outputs));
        let is_cut = |tp| inputs.iter().any(|own| own.layout.role(tp) != Role::Replicate);
        let has_offsets = mode == Mode::Placed || !plan.grid.find(TP).is_some_and(is_cut);
        // A rank that has the very operands of another, or of the whole run, has its results too.
        let key = |operands: &[Tensor], shapes: &[Vec<usize>], ranges| {
            (operands.iter().map(Tensor::id).collect::<Vec<_>>(), shapes.to_vec(), ranges)
        };
        let whole_shapes: Vec<_> = wholes.iter().map(|own| own.dims().to_vec()).collect();
        let mut made = HashMap::from([(key(operands, &whole_shapes, None), Ok(wholes.to_vec()))]);
        let (mut results, mut failure) = (vec![Vec::new(); outputs.len()], None::<Failure>);
        for position in 0..plan.grid.ranks() {
            let own: Vec<_> = given.iter().map(|shards| shards[position].clone()).collect();
            let is_whole =
                own.iter().zip(operands).all(|(shard, whole)| shard.dims() == whole.dims());
            let ranges = (has_offsets && !is_whole)
                .then(|| inputs.iter().map(|own| own.shard_at(position).ranges).collect());
            let shapes: Vec<_> = outputs.iter().map(|own| own.shard_at(position).shape()).collect();
            let site = Site { device: &self.pass.device, operands: &own, ranges, shapes };
            let outcome = made
                .entry(key(&own, &site.shapes, site.ranges.clone()))
                .or_insert_with(|| site.run(&plan.graph, step.expr));
            match outcome {
                Ok(own) if own.len() == results.len() => {
                    results.iter_mut().zip(own).for_each(|(all, own)| all.push(own.clone()))
                }
                other => {
                    let reason = other.clone().map_or_else(
                        |reason| reason,
                        |own| format!("it gives {}", words::count(own.len(), "part")),
                    );
                    failure.get_or_insert((Vec::new(), reason)).0.push(position);
                }
            }
        }
        failure.map_or(Ok(results), Err)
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
        let (is_op, is_view) = plan
            .graph
            .expr(step.expr)
            .op()
            .map_or((false, false), |(_, rule)| (true, rule.is_view));
        let is_new = matches!(step.kind, StepKind::Source)
            || (is_op && !is_view && matches!(step.kind, StepKind::Op(_)));
        if is_new
            && self.first_non_finite.is_none()
            && self.history > 0
            && held.whole.dtype().is_float()
        {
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
            _ => {
                is_view
                    && matches!(step.kind, StepKind::Op(_))
                    && plan.flow.value(value).doubt.is_none()
                    && has_its_shape()
            }
        };
        if !is_sound {
            let (departures, rounding) = compare(&held.whole, shards, &sharding, operands)?;
            self.rounding = self.rounding.max(rounding);
            if let Some((_, first)) = departures.first() {
                self.depart(
                    id,
                    departures.iter().map(|(position, _)| *position).collect(),
                    first.clone(),
                );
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
        for &value in step
            .inputs
            .iter()
            .chain(&step.outputs)
            .filter(|value| self.last_use[value.0] == self.done)
        {
            self.spent.push_back((value, super::size::bytes_held(&self.pass.plan, value)));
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
