//! One op: its stage, the layouts that it needs, and what the framework does about them.

use std::borrow::Cow;

use super::Walk;
use crate::device::DType;
use crate::graph::{BoundOp, Dim, ExprId, FactorKind, Linearity, Node, OpKind, Rule};
use crate::layout::{AxisSet, Layout, MeshAxis, Placement};
use crate::plan::fault::FlowFault;
use crate::plan::flow::{Mode, Place, StepKind, Value, ValueId, Why};
use crate::plan::solve::{Held, OperandKind, Solution, Solver};

impl Walk<'_> {
    pub(super) fn op(&mut self, id: ExprId, op: &BoundOp) {
        let (rule, place, annotated) = (&op.rule, Place::before(id), self.annotations.op(id));
        let mut inputs: Vec<_> =
            rule.operands.iter().map(|operand| self.of(operand.node)).collect();
        let stage = self.gather_on_one_stage(id, &mut inputs);
        for (index, layout) in annotated.iter().flat_map(|op| &op.input_layouts) {
            inputs[*index] = self.constrain(inputs[*index], layout, &layout.at, place);
        }
        let mut outputs = match rule.kind {
            OpKind::Unknown { .. } => self.unknown(id, op, inputs, stage),
            OpKind::Attention => self.attention(id, op, inputs, stage),
            OpKind::Experts => self.experts(id, op, inputs, stage),
            _ => self.known(id, op, inputs, stage),
        };
        for (index, layout) in annotated.iter().flat_map(|op| &op.output_layouts) {
            outputs[*index] = self.constrain(outputs[*index], layout, &layout.at, Place::after(id));
        }
        for (&node, value) in self.graph.expr(id).outputs.iter().zip(outputs) {
            let value = self.with_gradient_hook(node, value, id);
            self.bind(node, value);
        }
    }

    pub(super) fn known(
        &mut self,
        id: ExprId,
        op: &BoundOp,
        mut inputs: Vec<ValueId>,
        stage: usize,
    ) -> Vec<ValueId> {
        let (rule, place) = (&op.rule, Place::before(id));
        let anchor = self.skip_connection(id, rule, &inputs);
        let mut solution = self.solve(rule, &inputs, anchor.is_some());
        self.size_repeated_operands(&mut inputs, &solution, place);
        let trackings = inputs.iter().map(|&input| self.value(input).tracking);
        let tracking = anchor
            .map(|sound| self.value(sound).tracking)
            .or(trackings.max())
            .unwrap_or(self.usual_tracking());
        let mode = self.judge_op(id, rule, &inputs, tracking, &solution);
        let doubt =
            inputs.iter().filter_map(|&input| self.doubt(input)).min().filter(|_| anchor.is_none());
        let cause = self.flow.cause(self.on, &inputs).cloned();

        for (index, input) in inputs.iter_mut().enumerate() {
            let mut needed = std::mem::take(&mut solution.operands[index]);
            // Nothing moves a local tensor on tp, not even by a free slice.
            for tp in self.on.local_axes.iter().filter(|_| mode != Mode::Placed) {
                needed = needed.with(tp, self.value(*input).layout.on(tp));
            }
            let why = |axis| Why::Operand(index, solution.obstacle(index, axis));
            *input = self.reshard(*input, &needed, place, why);
        }
        let result = |(index, layout)| Value {
            tracking,
            doubt,
            cause: cause.clone(),
            ..self.result(id, op, &inputs, index, layout, stage)
        };
        let results: Vec<_> = solution.results.into_iter().enumerate().map(result).collect();
        self.flow.push(Place::after(id), StepKind::Op(mode), inputs, results).to_vec()
    }

    /// Nothing follows from an operator that we lack.
    fn unknown(
        &mut self,
        id: ExprId,
        op: &BoundOp,
        inputs: Vec<ValueId>,
        stage: usize,
    ) -> Vec<ValueId> {
        let given = || inputs.iter().map(|&input| self.value(input));
        let others: AxisSet =
            self.on.grid.axes().filter(|&axis| !self.on.data_axes.contains(axis)).collect();
        let is_sharded =
            given().any(|input| input.layout.placement_on(others) != Placement::Replicate);
        let result = |(index, &node): (usize, &Node)| Value {
            tracking: given().map(|input| input.tracking).max().unwrap_or(self.usual_tracking()),
            doubt: Some(self.flow.next_value()),
            ..self.result(
                id,
                op,
                &inputs,
                index,
                Layout::replicated(self.graph.shape(node).len()),
                stage,
            )
        };
        let results: Vec<_> = self.graph.expr(id).outputs.iter().enumerate().map(result).collect();
        self.report_at(id, FlowFault::UnknownOp { is_sharded }, None);
        self.flow.push(Place::after(id), StepKind::Op(Mode::Local), inputs, results).to_vec()
    }

    /// What follows for a result from its operands alone.
    fn result(
        &self,
        id: ExprId,
        op: &BoundOp,
        inputs: &[ValueId],
        index: usize,
        layout: Layout,
        stage: usize,
    ) -> Value {
        let (given, (dtype, dims)) =
            (|| inputs.iter().map(|&input| self.value(input)), &op.rule.results[index]);
        let weights = given()
            .filter_map(|value| value.trained_weight)
            .filter(|_| dtype.is_float() && !op.stops_gradients());
        Value {
            node: self.graph.expr(id).outputs[index],
            step: self.flow.next_step(),
            layout,
            stage,
            dtype: if op.rule.kind == OpKind::Cast {
                *dtype
            } else {
                self.computed_in(*dtype, inputs)
            },
            tracking: self.usual_tracking(),
            doubt: None,
            is_gradient: false,
            follows_weight: given().any(|value| value.follows_weight),
            trained_weight: weights.max_by_key(|weight| weight.0),
            sparse_on: if op.rule.kind == OpKind::Experts {
                self.value(inputs[0]).sparse_on
            } else {
                AxisSet::default()
            },
            repeated_dims: self.repeated_dims(&op.rule, inputs, dims),
            cause: None,
        }
    }

    /// Under mixed precision, a result of the `traced` dtype gets that which its operands now have.
    fn computed_in(&self, traced: DType, inputs: &[ValueId]) -> DType {
        let alike = inputs.iter().map(|&input| self.value(input)).filter(|value| {
            value.follows_weight
                && self.graph.fact(value.node).is_some_and(|fact| fact.dtype == traced)
        });
        alike.map(|value| value.dtype).max_by_key(|dtype| dtype.size()).unwrap_or(traced)
    }

    fn repeated_dims(&self, rule: &Rule, inputs: &[ValueId], dims: &[Dim]) -> u64 {
        let repeats = |&factor: &usize| {
            let mut spanned = rule.operands.iter().zip(inputs).flat_map(|(operand, &input)| {
                let dims =
                    operand.dims.iter().zip(0..).filter(move |(dim, _)| dim.0.contains(&factor));
                dims.map(move |(_, dim)| {
                    self.value(input).repeated_dims.unbounded_shr(dim) & 1 == 1
                })
            });
            rule.factors[factor].kind == FactorKind::Free
                && spanned.all(|is_repeated| is_repeated && !rule.is_view())
        };
        let may_repeat = rule.kind == OpKind::View
            || inputs.iter().any(|&input| self.value(input).repeated_dims != 0);
        let is_repeated = |dim: &Dim| {
            rule.kind == OpKind::Fill
                || (may_repeat && !dim.0.is_empty() && dim.0.iter().all(repeats))
        };
        dims.iter()
            .zip(0..)
            .filter(|(dim, _)| is_repeated(dim))
            .fold(0, |all, (_, dim)| all | 1u64.unbounded_shl(dim))
    }

    /// Code such as `x.new_empty(...)` or `x.expand(...)` is given the sizes of the rank's own shards.
    fn size_repeated_operands(
        &mut self,
        inputs: &mut [ValueId],
        solution: &Solution,
        place: Place,
    ) {
        for (index, input) in inputs.iter_mut().enumerate() {
            let (value, needed) = (self.value(*input), &solution.operands[index]);
            if value.repeated_dims == 0
                || self.local_placement(*input) != Some(Placement::Replicate)
            {
                continue;
            }
            let is_free = |&tp: &MeshAxis| matches!(needed.placement(tp), Placement::Shard(dim) if value.repeated_dims.unbounded_shr(dim as u32) & 1 == 1);
            let sized = self
                .on
                .local_axes
                .iter()
                .filter(is_free)
                .fold(value.layout.clone(), |layout, tp| layout.with(tp, needed.on(tp)));
            *input = self.reshard(*input, &sized, place, |_| Why::Operand(index, None));
        }
    }

    /// In a sum with a doubtful operand, the sound one from before the fault: it sets the layout.
    fn skip_connection(&self, id: ExprId, rule: &Rule, inputs: &[ValueId]) -> Option<ValueId> {
        let fault = inputs.iter().filter_map(|&input| self.doubt(input)).min()?;
        let is_sum = rule.operands.iter().all(|operand| operand.linearity == Linearity::Adds);
        let shape = self.graph.shape(*self.graph.expr(id).outputs.first()?);
        inputs.iter().copied().find(|&input| {
            is_sum
                && input < fault
                && self.doubt(input).is_none()
                && self.graph.shape(self.value(input).node) == shape
        })
    }

    fn solve(&self, rule: &Rule, inputs: &[ValueId], ignores_doubtful: bool) -> Solution {
        let dealing =
            if rule.kind == OpKind::Experts { self.on.expert_axes } else { AxisSet::default() };
        let storing = self.on.data_axes.minus(dealing);
        let held = |&input: &ValueId| {
            let (kind, ignored) = match self.doubt(input) {
                Some(_) if ignores_doubtful => (OperandKind::Doubtful, self.on.tp),
                Some(_) => (OperandKind::Doubtful, AxisSet::default()),
                // Sharding a weight on dp only stores it, as in ZeRO: dp ranks share no computation.
                None if self.is_weight(input) => (OperandKind::Weight, storing),
                None => (OperandKind::Activation, AxisSet::default()),
            };
            let layout = &self.value(input).layout;
            let layout = match layout.placement_on(ignored) {
                Placement::Replicate => Cow::Borrowed(layout),
                _ => Cow::Owned(layout.clone().without(ignored)),
            };
            Held { layout, kind }
        };
        let solver = Solver {
            grid: &self.on.grid,
            tp: self.on.tp.union(dealing),
            makes_segments: self.on.rules().makes_segments,
        };
        solver.solve(rule, &inputs.iter().map(held).collect::<Vec<_>>())
    }
}
