//! When each tensor of one microbatch is allocated and freed, as PyTorch would.

use super::Part;
use super::state::gradient_dtype;
use crate::device::DType;
use crate::graph::{BoundOp, ExprId, Linearity, OpKind, Saved};
use crate::layout::Exchange;
use crate::plan::{GradientStep, Objective, Plan, Step, StepId, StepKind, Value, ValueId, Why};

const F32: usize = size_of::<f32>();

/// Twice a step's number, or that and one for the time just after the step.
pub type Time = usize;

pub fn during(step: StepId) -> Time {
    2 * step.0
}

#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub stage: usize,
    pub from: Time,
    pub until: Until,
    pub bytes: usize,
    pub part: Part,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Until {
    Time(Time),
    /// It outlives the microbatch, and the later ones use it too.
    EndOfStep,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Value(ValueId),
    /// What an op keeps for its backward pass, besides operands and results.
    SavedBy(ExprId),
    ScratchOf(ExprId),
    /// These are of a layer, or of what lies outside the layers.
    GatheredWeights(Option<ExprId>),
    GatherBuffer(Option<ExprId>),
    ReduceBuffer(Option<ExprId>),
}

pub struct Lifetimes<'a> {
    pub plan: &'a Plan,
    /// For each value, the one whose memory it shares.
    storage: Vec<ValueId>,
    /// For each value that has memory of its own.
    last_use: Vec<Time>,
    pub others: Vec<Lifetime>,
}

pub fn of(plan: &Plan) -> Vec<Lifetime> {
    let (flow, count) = (&plan.flow, plan.flow.values.len());
    let mut all = Lifetimes {
        plan,
        storage: (0..count).map(ValueId).collect(),
        last_use: vec![0; count],
        others: Vec::new(),
    };
    for (index, step) in flow.steps.iter().enumerate() {
        all.add_step(StepId(index), step);
    }
    match plan.grid.group_size(plan.annotations.fsdp) {
        1 => all.add_unsharded_gradients(),
        _ => super::fsdp::add_groups(&mut all),
    }
    let allocated = flow
        .values
        .iter()
        .zip(0..)
        .filter(|&(value, index)| all.storage[index].0 == index && takes_memory(plan, value));
    let lifetimes = allocated.map(|(value, index)| Lifetime {
        stage: value.stage,
        from: during(value.step),
        until: Until::Time(all.last_use[index]),
        bytes: plan.local_bytes(value),
        part: match (value.is_gradient, plan.graph.is_attribute(value.node)) {
            (true, true) => Part::Gradients,
            (true, false) => Part::Temporaries,
            (false, true) => Part::Gathered,
            (false, false) => Part::Activations,
        },
        content: Content::Value(ValueId(index)),
    });
    lifetimes.chain(all.others.iter().copied()).collect()
}

/// Stored weights are part of the state, and FSDP's copies go by its groups.
fn takes_memory(plan: &Plan, value: &Value) -> bool {
    let step = plan.flow.step(value.step);
    match &step.kind {
        StepKind::Source => !plan.graph.is_attribute(value.node),
        StepKind::Move(movement) => !matches!(movement.why, Why::Fsdp),
        StepKind::Op(_) => {
            plan.graph.expr(step.expr).rule().is_none_or(|rule| rule.kind != OpKind::ImplicitMask)
        }
        _ => true,
    }
}

impl Lifetimes<'_> {
    pub fn keep(&mut self, value: ValueId, until: Time) {
        let last = &mut self.last_use[self.storage[value.0].0];
        *last = until.max(*last);
    }

    fn add_step(&mut self, id: StepId, step: &Step) {
        let (plan, now) = (self.plan, during(id));
        for (index, &output) in step.outputs.iter().enumerate() {
            if self.shares_input(step, index) {
                self.storage[output.0] = self.storage[step.inputs[0].0];
            }
            self.keep(output, now);
        }
        match (&step.kind, plan.graph.expr(step.expr).op()) {
            (StepKind::Gradient(gradient), Some(op)) => {
                step.inputs[..gradient.given.len()].iter().for_each(|&given| self.keep(given, now));
                self.add_saved(id, gradient, op);
            }
            (StepKind::Seed, _) => self.add_loss(id, step),
            _ => step.inputs.iter().for_each(|&input| self.keep(input, now)),
        }
    }

    /// Whether an output is the first input, or a view of it.
    fn shares_input(&self, step: &Step, output: usize) -> bool {
        let (plan, rule) = (self.plan, self.plan.graph.expr(step.expr).rule());
        let Some(&input) = step.inputs.first() else { return false };
        let [from, to] = [input, step.outputs[output]].map(|value| plan.flow.value(value));
        let is_idle_cast =
            rule.is_some_and(|rule| rule.kind == OpKind::Cast) && from.dtype == to.dtype;
        match (&step.kind, rule) {
            (StepKind::Op(_), Some(rule)) => rule.is_view() || is_idle_cast,
            (StepKind::Gradient(gradient), Some(rule)) => {
                let is_added = rule.operands[gradient.wanted[output]].linearity == Linearity::Adds;
                let is_alike =
                    from.dtype == to.dtype && plan.local_elements(from) == plan.local_elements(to);
                (rule.is_view() || is_added || is_idle_cast) && is_alike
            }
            (StepKind::Move(movement), _) => {
                movement.exchange == Exchange::MakePartial
                    || matches!(movement.why, Why::WeightGradient)
            }
            _ => step.is_boundary(),
        }
    }

    fn add_saved(&mut self, id: StepId, gradient: &GradientStep, op: &BoundOp) {
        let (plan, now, forward) = (self.plan, during(id), self.plan.flow.step(gradient.forward));
        let first = plan.flow.value(gradient.operands[0]);
        let (elements, mut hidden) = (plan.local_elements(first), 0usize);
        for saved in op.saved(&gradient.wanted) {
            match saved {
                Saved::Operand(operand) => self.keep(gradient.operands[operand], now),
                Saved::Result => self.keep(forward.outputs[0], now),
                Saved::Widened if first.dtype == DType::F32 => self.keep(gradient.operands[0], now),
                Saved::Widened => hidden = hidden.saturating_add(elements.saturating_mul(F32)),
                Saved::Intermediate | Saved::IntermediateFor(_) => {
                    hidden = hidden.saturating_add(plan.local_bytes(first))
                }
                Saved::ExpertsInner(count) => {
                    let [_, _, _, down, ..] = gradient.operands[..] else { continue };
                    let (down, width) =
                        (plan.flow.value(down), plan.graph.shape(first.node).last());
                    let matrix = plan.local_elements(down)
                        / plan.local_len(down.node, &down.layout, 0).max(1);
                    let width = width.copied().unwrap_or(1).max(1);
                    hidden = hidden.saturating_add(
                        (plan.local_bytes(first) / width).saturating_mul(matrix / width * count),
                    );
                }
                Saved::RowStatistic => {
                    let width = first
                        .layout
                        .dims
                        .len()
                        .checked_sub(1)
                        .map_or(1, |last| plan.local_len(first.node, &first.layout, last));
                    hidden = hidden.saturating_add((elements / width.max(1)).saturating_mul(F32));
                }
            }
        }
        let stage = plan.flow.value(forward.outputs[0]).stage;
        let scratch = elements.saturating_mul(F32 * op.gradient_temporaries());
        self.add(
            stage,
            during(gradient.forward)..=now,
            hidden,
            Part::Activations,
            Content::SavedBy(forward.expr),
        );
        self.add(stage, now..=now, scratch, Part::Temporaries, Content::ScratchOf(forward.expr));
    }

    /// A loss that the graph does not have takes the memory of an f32 cross-entropy.
    fn add_loss(&mut self, id: StepId, step: &Step) {
        let (plan, now) = (self.plan, during(id));
        let Some(Objective::Logits { logits, .. }) = plan.flow.objective else {
            return self.keep(step.inputs[0], now);
        };
        let logits = plan.flow.value(logits);
        let bytes = plan.local_elements(logits).saturating_mul(F32);
        let scratch = bytes.saturating_mul(2).saturating_sub(plan.local_bytes(logits));
        let end_of_forward = during(StepId(plan.flow.forward_len - 1));
        self.add(
            logits.stage,
            end_of_forward..=now,
            bytes,
            Part::Activations,
            Content::SavedBy(step.expr),
        );
        self.add(
            logits.stage,
            now..=now,
            scratch,
            Part::Temporaries,
            Content::ScratchOf(step.expr),
        );
    }

    pub fn add(
        &mut self,
        stage: usize,
        times: std::ops::RangeInclusive<Time>,
        bytes: usize,
        part: Part,
        content: Content,
    ) {
        if bytes > 0 && !times.is_empty() {
            self.others.push(Lifetime {
                stage,
                from: *times.start(),
                until: Until::Time(*times.end()),
                bytes,
                part,
                content,
            });
        }
    }

    pub fn add_lasting(
        &mut self,
        stage: usize,
        from: Time,
        bytes: usize,
        part: Part,
        content: Content,
    ) {
        self.others.push(Lifetime { stage, from, until: Until::EndOfStep, bytes, part, content });
    }

    /// Each weight's gradient, as it leaves the backward pass for the optimizer.
    pub fn finished_gradients(&self) -> Vec<ValueId> {
        let flow = &self.plan.flow;
        let of_copies = |value: ValueId| {
            let step = flow.step(flow.value(value).step);
            let is_across_stages =
                step.inputs.iter().any(|&term| flow.value(term).stage != flow.value(value).stage);
            if is_across_stages { step.inputs.clone() } else { vec![value] }
        };
        flow.weight_gradients.iter().flat_map(|&(_, gradient)| of_copies(gradient)).collect()
    }

    fn add_unsharded_gradients(&mut self) {
        for id in self.finished_gradients() {
            let (plan, gradient) = (self.plan, self.plan.flow.value(id));
            let dtype = gradient_dtype(
                plan,
                plan.graph.fact(gradient.node).map_or(gradient.dtype, |fact| fact.dtype),
            );
            let bytes = plan.local_elements(gradient).saturating_mul(dtype.size());
            self.add_lasting(
                gradient.stage,
                during(gradient.step) + 1,
                bytes,
                Part::Gradients,
                Content::Value(id),
            );
        }
    }
}
