//! One step of the flow, computed unsharded and on each rank.

use std::collections::HashMap;

use candle_core::Tensor;

use super::{Pass, mesh};
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Result, Subject, words};
use crate::graph::{ExprKind, Site};
use crate::layout::{Placement, Sharding};
use crate::plan::{Mode, Step, StepKind, ValueId};

/// The positions at which a step fails, and why it does at the first.
type Failure = (Vec<usize>, String);
/// For each of a step's outputs, each position's shard.
type Sharded = std::result::Result<Vec<Vec<Tensor>>, Failure>;
type Computed = std::result::Result<Vec<Tensor>, String>;

/// Where a kernel runs: the shapes of the forward op's operands and results there, and what the
/// operands hold.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Extents {
    operands: Vec<Vec<usize>>,
    results: Vec<Vec<usize>>,
    ranges: Option<Vec<Vec<Vec<std::ops::Range<usize>>>>>,
}

impl Pass {
    /// `labels` is how many labels count in the whole step.
    pub(super) fn run_whole(
        &self,
        step: &Step,
        inputs: &[Tensor],
        labels: usize,
    ) -> Result<Vec<Tensor>> {
        let (graph, expr) = (&self.plan.graph, self.plan.graph.expr(step.expr));
        let made = match (&step.kind, &expr.kind) {
            (StepKind::Op(_) | StepKind::Gradient(_), _) => {
                let computed = self.compute(step, inputs, &self.whole_extents(step));
                return computed.map_err(|reason| Diagnostic::new(Code::OpFailed, reason));
            }
            (StepKind::Seed, _) => Some(self.seed(&inputs[0], labels)),
            (StepKind::Accumulate | StepKind::MissingSum, _) => {
                Some(mesh::sum(&inputs[0], &inputs[1]).map_err(failed))
            }
            (StepKind::Source, ExprKind::Input { name }) => self.inputs.get(name).cloned().map(Ok),
            (StepKind::Source, ExprKind::Constant { value }) => {
                value.as_ref().map(|value| value.to_computed(&self.device))
            }
            (StepKind::Source, _) => {
                graph.weight(expr.outputs[0]).map(|weight| self.weights.get(graph, weight))
            }
            _ => return Ok(inputs.to_vec()),
        };
        Ok(vec![made.unwrap_or_else(|| Err(Diagnostic::new(Code::OpFailed, "it has no value")))?])
    }

    pub(super) fn failure(&self, step: &Step, inputs: &[Tensor], error: Diagnostic) -> Diagnostic {
        let expr = self.plan.graph.expr(step.expr);
        let error = error.context(self.plan.step_name(step)).about(Subject::Op(expr.name.clone()));
        let Some(rule) = expr.rule().filter(|_| matches!(step.kind, StepKind::Op(_))) else {
            return error;
        };
        let named =
            rule.operands.iter().zip(inputs).map(|(operand, tensor)| {
                format!("{} {}", operand.name, words::dims(tensor.dims()))
            });
        error.help(format!("its operands are {}", words::join(named, ", ")))
    }

    pub(super) fn run_sharded(
        &self,
        step: &Step,
        given: &[&[Tensor]],
        inputs: &[Tensor],
        wholes: &[Tensor],
    ) -> Sharded {
        let everywhere = |reason: String| ((0..self.grid().ranks()).collect(), reason);
        let moved = match &step.kind {
            StepKind::Op(Mode::Refused(reason)) => {
                return Err(everywhere(format!("PyTorch raises: {reason}")));
            }
            StepKind::Op(mode) => return self.on_each_rank(step, *mode, given, inputs, wholes),
            StepKind::Gradient(gradient) => {
                return self.on_each_rank(step, gradient.mode, given, inputs, wholes);
            }
            StepKind::Accumulate => {
                return self.on_each_rank(step, Mode::Placed, given, inputs, wholes);
            }
            StepKind::Source | StepKind::Seed => {
                mesh::distribute(&wholes[0], &self.sharding(step.outputs[0]))
            }
            StepKind::Move(movement) if !movement.axes.is_empty() => {
                let [from, to] =
                    [step.inputs[0], step.outputs[0]].map(|value| self.sharding(value));
                mesh::exchange(given[0], &from, &to, movement.exchange, movement.axes)
            }
            StepKind::FromLocal if let Some(reason) = self.lost_size(step, given[0]) => {
                return Err(everywhere(reason));
            }
            _ => Ok(given[0].to_vec()),
        };
        moved.map(|shards| vec![shards]).map_err(|error| everywhere(failed(error).message))
    }

    /// `from_local` takes the whole to be its own shard times the ranks, so uneven shards disagree.
    fn lost_size(&self, step: &Step, shards: &[Tensor]) -> Option<String> {
        let (grid, to) = (self.grid(), self.plan.flow.value(step.outputs[0]));
        let mut axes = self
            .plan
            .tp
            .iter()
            .filter(|_| to.tracking == crate::plan::Tracking::DTensor && !to.is_gradient);
        axes.find_map(|tp| {
            let Placement::Shard(dim) = to.layout.placement(tp) else { return None };
            let size =
                |coord| Some(shards[grid.moved(0, tp, coord)].dims().get(dim)? * grid.size(tp));
            let (first, last) = (size(0)?, size(grid.size(tp) - 1)?);
            (first != last).then(|| {
                format!("ranks take dim {dim} of the whole tensor to be {first} and {last}")
            })
        })
    }

    /// The forward op's operands and results, each as the value that says how it is laid out here.
    fn op_values(&self, step: &Step) -> [Vec<ValueId>; 2] {
        let StepKind::Gradient(gradient) = &step.kind else {
            return [step.inputs.clone(), step.outputs.clone()];
        };
        let (mut operands, mut results) =
            (gradient.operands.clone(), self.plan.flow.step(gradient.forward).outputs.clone());
        gradient.wanted.iter().zip(&step.outputs).for_each(|(&at, &made)| operands[at] = made);
        gradient.given.iter().zip(&step.inputs).for_each(|(&at, &given)| results[at] = given);
        [operands, results]
    }

    fn whole_extents(&self, step: &Step) -> Extents {
        let [operands, results] = self
            .op_values(step)
            .map(|values| values.into_iter().map(|value| self.shape(value)).collect::<Vec<_>>());
        // A lane's mean is over the rows of all data ranks.
        let all = |shape: &Vec<usize>| {
            shape.iter().map(|&len| Vec::from_iter(std::iter::once(0..len))).collect()
        };
        Extents {
            ranges: self.replica.map(|_| operands.iter().map(all).collect()),
            operands,
            results,
        }
    }

    fn compute(&self, step: &Step, inputs: &[Tensor], extents: &Extents) -> Computed {
        let (graph, Extents { ranges, results, .. }) = (&self.plan.graph, extents.clone());
        let site = |operands| Site { device: &self.device, operands, ranges, shapes: results };
        let reason = |error| failed(error).message;
        match (&step.kind, graph.expr(step.expr).op()) {
            (StepKind::Op(_), Some(op)) => site(inputs).run(graph, op),
            (StepKind::Gradient(gradient), Some(op)) => {
                let zeros =
                    |shape: &Vec<usize>| Tensor::new(0f32, &self.device)?.broadcast_as(&shape[..]);
                let mut inputs = inputs.iter().cloned();
                let mut next_if = |is_given, shape| {
                    inputs
                        .by_ref()
                        .take(usize::from(is_given))
                        .next()
                        .map_or_else(|| zeros(shape), Ok)
                };
                let results = extents
                    .results
                    .iter()
                    .enumerate()
                    .map(|(at, shape)| next_if(gradient.given.contains(&at), shape));
                let results = results.collect::<candle_core::Result<Vec<_>>>().map_err(reason)?;
                let is_read = |at| gradient.wanted.iter().any(|&of| op.rule.gradient_reads(of, at));
                let operands = extents
                    .operands
                    .iter()
                    .enumerate()
                    .map(|(at, shape)| next_if(is_read(at), shape));
                let operands = operands.collect::<candle_core::Result<Vec<_>>>().map_err(reason)?;
                site(&operands).run_gradient(graph, op, &results, &gradient.wanted)
            }
            _ => Ok(vec![mesh::sum(&inputs[0], &inputs[1]).map_err(reason)?]),
        }
    }

    fn on_each_rank(
        &self,
        step: &Step,
        mode: Mode,
        given: &[&[Tensor]],
        inputs: &[Tensor],
        wholes: &[Tensor],
    ) -> Sharded {
        let [operands, results] = self
            .op_values(step)
            .map(|values| values.into_iter().map(|value| self.sharding(value)).collect::<Vec<_>>());
        let is_sharded = |sharding: &Sharding| {
            sharding.layout.placement_on(self.plan.tp) != Placement::Replicate
        };
        let has_offsets = mode == Mode::Placed || !operands.iter().any(is_sharded);
        // A rank that has the very inputs of another, or of the unsharded run, has its results too.
        let (ids, whole) = (
            |inputs: &[Tensor]| inputs.iter().map(Tensor::id).collect::<Vec<_>>(),
            self.whole_extents(step),
        );
        let mut made = HashMap::from([((ids(inputs), whole.clone()), Ok(wholes.to_vec()))]);
        let (mut outputs, mut failure) = (vec![Vec::new(); wholes.len()], None::<Failure>);
        for position in 0..self.grid().ranks() {
            let local: Vec<_> = given.iter().map(|shards| shards[position].clone()).collect();
            let shapes = |shardings: &[Sharding]| {
                shardings.iter().map(|it| it.shard_at(position).shape()).collect::<Vec<_>>()
            };
            let mut extents =
                Extents { operands: shapes(&operands), results: shapes(&results), ranges: None };
            extents.ranges = match extents.operands == whole.operands {
                true => whole.ranges.clone(),
                false => has_offsets
                    .then(|| operands.iter().map(|it| it.shard_at(position).ranges).collect()),
            };
            match made
                .entry((ids(&local), extents.clone()))
                .or_insert_with(|| self.compute(step, &local, &extents))
            {
                Ok(parts) if parts.len() == outputs.len() => {
                    outputs.iter_mut().zip(parts).for_each(|(all, part)| all.push(part.clone()))
                }
                other => {
                    let reason = other.clone().map_or_else(
                        |reason| reason,
                        |parts| format!("it gives {}", words::count(parts.len(), "part")),
                    );
                    failure.get_or_insert((Vec::new(), reason)).0.push(position);
                }
            }
        }
        failure.map_or(Ok(outputs), Err)
    }
}
