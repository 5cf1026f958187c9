//! One op: its stage, the layouts that it needs, and what the framework does about them.

use super::{Place, Walk};
use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::graph::{Arg, ExprId, Linearity, Node, Rule, UNKNOWN};
use crate::layout::{AxisLayout, AxisRole, Framework, Layout, Placement};

use crate::plan::flow::{Mode, StepId, StepKind, Tracking, Value, ValueId, Why};
use crate::plan::solve::{Held, OperandKind, Solution, Solver};

impl Walk<'_> {
    pub(super) fn op(&mut self, id: ExprId, rule: &Rule) {
        let (plan, place) = (self.plan, Place::before(id));
        let annotated = plan.annotated_op(id);
        let mut inputs: Vec<_> =
            rule.operands.iter().map(|operand| self.of(operand.node)).collect();
        let stage = self.gather_on_one_stage(id, &mut inputs);
        for (index, layout) in annotated.iter().flat_map(|op| &op.input_layouts) {
            inputs[*index] = self.constrain(inputs[*index], layout, &layout.at, place);
        }

        if self.graph.expr(id).op().is_some_and(|(op, _)| op == UNKNOWN) {
            return self.unknown(id, inputs, stage);
        }
        let anchor = self.skip_connection(id, rule, &inputs);
        let mut solution = self.solve(rule, &inputs, anchor.is_some());
        let trackings = inputs.iter().map(|&input| self.value(input).tracking);
        let tracking = anchor.map(|sound| self.value(sound).tracking).or(trackings.max());
        let tracking = tracking.unwrap_or(if self.local_axis.is_some() {
            Tracking::Plain
        } else {
            Tracking::Global
        });
        let mode = self.judge_op(id, &inputs, tracking, &solution);
        let doubt =
            inputs.iter().filter_map(|&input| self.doubt(input)).min().filter(|_| anchor.is_none());
        let cause = self.cause(&inputs);

        for (index, input) in inputs.iter_mut().enumerate() {
            let mut needed = std::mem::take(&mut solution.operands[index]);
            // Nothing moves a plain tensor on tp, not even by a free slice.
            if let Some(tp) = self.local_axis.filter(|_| mode != Mode::Placed) {
                needed = needed.with(tp, self.value(*input).layout.on(tp));
            }
            *input = self.reshard(*input, &needed, place, |axis| {
                Why::Operand(index, solution.obstacle(index, axis))
            });
        }
        let given = || inputs.iter().map(|&input| self.value(input));
        let result = |(&node, layout)| Value {
            node,
            step: StepId(0),
            layout,
            stage,
            tracking,
            doubt,
            is_trained: given().any(|value| value.is_trained),
            follows_weight: given().any(|value| value.follows_weight),
            summed_weight: given()
                .next()
                .filter(|_| inputs.len() == 1)
                .and_then(|only| only.summed_weight),
            unsummed_weight: given()
                .filter_map(|value| value.unsummed_weight)
                .max_by_key(|weight| weight.0),
            cause: cause.clone(),
        };
        let nodes = &self.graph.expr(id).outputs;
        let results = nodes.iter().zip(solution.results).map(result).collect();
        let mut outputs = self.push(Place::after(id), StepKind::Op(mode), inputs, results).to_vec();
        for (index, layout) in annotated.iter().flat_map(|op| &op.output_layouts) {
            outputs[*index] = self.constrain(outputs[*index], layout, &layout.at, Place::after(id));
        }
        nodes.iter().zip(outputs).for_each(|(&node, value)| self.bind(node, value));
    }

    /// Nothing follows from an operator that we lack.
    fn unknown(&mut self, id: ExprId, inputs: Vec<ValueId>, stage: usize) {
        let expr = self.graph.expr(id);
        let given = || inputs.iter().map(|&input| self.value(input));
        let is_cut = given().any(|input| {
            self.grid.axes().any(|axis| {
                self.grid.role(axis) != Some(AxisRole::Data)
                    && input.layout.placement(axis) != Placement::Replicate
            })
        });
        let name = expr
            .args
            .positional
            .get(1)
            .and_then(|name| if let Arg::Text(name) = name { Some(&name[..]) } else { None });
        let message = format!(
            "{} is not known, so the layouts after it are guesses, and a run stops there",
            name.unwrap_or(UNKNOWN)
        );
        let finding = Diagnostic::new(Code::UnknownOp, message)
            .help("try program.run_decompositions(), or write it with other operators");
        let result = |&node: &Node| Value {
            node,
            step: StepId(0),
            layout: Layout::replicated(self.graph.shape(node).len()),
            stage,
            tracking: given().map(|input| input.tracking).max().unwrap_or(Tracking::Global),
            doubt: Some(self.next_value()),
            is_trained: given().any(|input| input.is_trained),
            follows_weight: given().any(|input| input.follows_weight),
            summed_weight: None,
            unsummed_weight: None,
            cause: None,
        };
        let results = expr.outputs.iter().map(result).collect();
        self.report(id, id, if is_cut { finding.severity(Severity::Error) } else { finding });
        let outputs =
            self.push(Place::after(id), StepKind::Op(Mode::Local), inputs, results).to_vec();
        expr.outputs.iter().zip(outputs).for_each(|(&node, value)| self.bind(node, value));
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
        let kind_of = |input| match self.doubt(input) {
            Some(_) => OperandKind::Doubtful,
            None if self.is_weight(input) => OperandKind::Weight,
            None => OperandKind::Activation,
        };
        // A weight's cut on dp only stores it, as in ZeRO: dp ranks never share a computation.
        let is_ignored = |input, axis| match kind_of(input) {
            OperandKind::Weight => self.grid.role(axis) == Some(AxisRole::Data),
            OperandKind::Doubtful => ignores_doubtful && self.tp == Some(axis),
            OperandKind::Activation => false,
        };
        let layout = |&input: &ValueId| {
            let held = self.value(input).layout.clone();
            self.grid
                .axes()
                .filter(|&axis| is_ignored(input, axis))
                .fold(held, |layout, axis| layout.with(axis, AxisLayout::REPLICATED))
        };
        let layouts: Vec<Layout> = inputs.iter().map(layout).collect();
        let held = inputs
            .iter()
            .zip(&layouts)
            .map(|(&input, layout)| Held { layout, kind: kind_of(input) });
        let makes_segments = self.plan.topology.framework == Framework::Torch;
        Solver { grid: self.grid, tp: self.tp, makes_segments }
            .solve(rule, &held.collect::<Vec<_>>())
    }
}
