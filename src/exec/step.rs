//! One step of the flow, computed whole and on each rank.

use std::collections::HashMap;

use candle_core::Tensor;

use super::{Pass, mesh};
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Result, Subject, words};
use crate::graph::{ExprKind, Site};
use crate::layout::Placement;
use crate::plan::{Mode, Step, StepKind, Tracking, ValueId};

/// The positions at which a step fails, and why it does at the first.
type Failure = (Vec<usize>, String);
/// For each of a step's outputs, each position's shard.
type Sharded = std::result::Result<Vec<Vec<Tensor>>, Failure>;

impl Pass {
    pub(super) fn run_whole(&self, step: &Step, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let graph = &self.plan.graph;
        let expr = graph.expr(step.expr);
        let source = match (&step.kind, &expr.kind) {
            (StepKind::Op(_), _) => {
                let shapes = expr.outputs.iter().map(|&node| graph.shape(node).to_vec()).collect();
                let site = Site { device: &self.device, operands, ranges: None, shapes };
                return site
                    .run(graph, step.expr)
                    .map_err(|reason| Diagnostic::new(Code::OpFailed, reason));
            }
            (StepKind::Move(_) | StepKind::Relabel, _) => return Ok(operands.to_vec()),
            (StepKind::Source, ExprKind::Input { name }) => self.inputs.get(name).cloned().map(Ok),
            (StepKind::Source, ExprKind::Constant { value }) => {
                value.as_ref().map(|value| value.to_computed(&self.device))
            }
            (StepKind::Source, _) => {
                graph.weight(expr.outputs[0]).map(|weight| self.weights.get(graph, weight))
            }
        };
        Ok(vec![source.unwrap_or_else(|| Err(Diagnostic::new(Code::OpFailed, "it has no value")))?])
    }

    pub(super) fn failure(
        &self,
        step: &Step,
        operands: &[Tensor],
        error: Diagnostic,
    ) -> Diagnostic {
        let expr = self.plan.graph.expr(step.expr);
        let error = error.context(&expr.name).about(Subject::Op(expr.name.clone()));
        let Some((_, rule)) = expr.op() else { return error };
        let named =
            rule.operands.iter().zip(operands).map(|(operand, tensor)| {
                format!("{} {}", operand.name, words::dims(tensor.dims()))
            });
        error.help(format!("its operands are {}", words::join(named, ", ")))
    }

    pub(super) fn run_sharded(
        &self,
        step: &Step,
        given: &[&[Tensor]],
        operands: &[Tensor],
        wholes: &[Tensor],
    ) -> Sharded {
        let (plan, positions) = (&self.plan, self.plan.grid.ranks());
        let sharding = |value: ValueId| plan.sharding(plan.flow.value(value));
        let everywhere = |reason: String| ((0..positions).collect(), reason);
        let moved = match &step.kind {
            StepKind::Op(Mode::Refused(reason)) => {
                return Err(everywhere(format!("PyTorch raises: {reason}")));
            }
            StepKind::Op(mode) => return self.run_op(step, *mode, given, operands, wholes),
            StepKind::Source => mesh::distribute(&wholes[0], &sharding(step.outputs[0])),
            StepKind::Move(movement) if let Some(axis) = movement.axis => mesh::exchange(
                given[0],
                &sharding(step.inputs[0]),
                &sharding(step.outputs[0]),
                movement.exchange,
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
        let plan = &self.plan;
        let ([from, to], tp) = (
            [step.inputs[0], step.outputs[0]].map(|value| plan.flow.value(value)),
            plan.grid.tensor_axis()?,
        );
        let (Tracking::Plain, Tracking::DTensor, Placement::Shard(dim)) =
            (from.tracking, to.tracking, to.layout.placement(tp))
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
    ) -> Sharded {
        let plan = &self.plan;
        let shardings = |values: &[ValueId]| {
            values.iter().map(|&value| plan.sharding(plan.flow.value(value))).collect::<Vec<_>>()
        };
        let (inputs, outputs) = (shardings(&step.inputs), shardings(&step.outputs));
        let is_cut = |tp| {
            inputs.iter().any(|sharding| sharding.layout.placement(tp) != Placement::Replicate)
        };
        let has_offsets = mode == Mode::Placed || !plan.grid.tensor_axis().is_some_and(is_cut);
        // A rank that has the very operands of another, or of the whole run, has its results too.
        let key = |operands: &[Tensor], shapes: &[Vec<usize>], ranges| {
            (operands.iter().map(Tensor::id).collect::<Vec<_>>(), shapes.to_vec(), ranges)
        };
        let whole_shapes: Vec<_> = wholes.iter().map(|whole| whole.dims().to_vec()).collect();
        let mut made = HashMap::from([(key(operands, &whole_shapes, None), Ok(wholes.to_vec()))]);
        let (mut results, mut failure) = (vec![Vec::new(); outputs.len()], None::<Failure>);
        for position in 0..plan.grid.ranks() {
            let local_operands: Vec<_> =
                given.iter().map(|shards| shards[position].clone()).collect();
            let is_whole = local_operands
                .iter()
                .zip(operands)
                .all(|(shard, whole)| shard.dims() == whole.dims());
            let ranges = (has_offsets && !is_whole).then(|| {
                inputs.iter().map(|sharding| sharding.shard_at(position).ranges).collect()
            });
            let shapes: Vec<_> =
                outputs.iter().map(|sharding| sharding.shard_at(position).shape()).collect();
            let site = Site { device: &self.device, operands: &local_operands, ranges, shapes };
            let outcome = made
                .entry(key(&local_operands, &site.shapes, site.ranges.clone()))
                .or_insert_with(|| site.run(&plan.graph, step.expr));
            match outcome {
                Ok(parts) if parts.len() == results.len() => {
                    results.iter_mut().zip(parts).for_each(|(all, part)| all.push(part.clone()))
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
        failure.map_or(Ok(results), Err)
    }
}
