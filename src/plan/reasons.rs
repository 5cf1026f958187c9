//! Why each value has its layout, and why each move is made, in words.

use super::flow::{Flow, Phase, Step, StepKind, Tracking, ValueId, Why};
use super::solve::Obstacle;
use super::spec::ContextMethod;
use super::{Deployment, Plan};
use crate::diagnostic::words;
use crate::layout::{AxisSet, Exchange, Placement};

/// `sharded on dim 2 over tp`.
pub fn on_axis(placement: Placement, axis: &str) -> String {
    match placement {
        Placement::Replicate => format!("replicated on {axis}"),
        Placement::Partial(reduce) => format!("a partial {} on {axis}", reduce.name()),
        Placement::Shard(dim) => format!("sharded on dim {dim} over {axis}"),
    }
}

impl Deployment {
    /// With none, it is the pipeline's. An expert group goes by `ep`, unless it is one axis.
    pub fn axes_name(&self, axes: AxisSet) -> String {
        let mesh = &self.topology.mesh;
        match self.grid.names(axes) {
            _ if axes.is_empty() => {
                mesh.pipeline_axis().map_or("pp", |axis| mesh.name(axis)).to_owned()
            }
            names if axes == self.expert_axes && names.contains(['+', '.']) => "ep".to_owned(),
            names => names,
        }
    }

    /// Its expr's name, and whether it belongs to the backward pass.
    pub fn step_name(&self, step: &Step) -> String {
        let name = &self.graph.expr(step.expr).name;
        if step.phase == Phase::Forward {
            name.clone()
        } else {
            format!("the backward pass of {name}")
        }
    }

    /// `all_reduce(tp)`, for the move as it is planned.
    pub fn planned_move_name(&self, step: &Step) -> String {
        step.as_move().map_or_else(String::new, |it| {
            format!("{}({})", it.exchange.name(), self.axes_name(it.axes))
        })
    }

    pub fn move_reason(&self, step: &Step, flow: &Flow) -> String {
        let Some(movement) = step.as_move() else { return String::new() };
        let (from, to) = (flow.value(step.inputs[0]), flow.value(step.outputs[0]));
        let (index, obstacle) = match &movement.why {
            Why::Asked(at) => return format!("{} asks for it", at.short()),
            Why::StyleNeeds(at) => {
                return format!("the style at {} needs its input so", at.short());
            }
            Why::Fsdp => {
                return "FSDP gathers a layer's weights together, before it runs".to_owned();
            }
            Why::Pipeline => {
                return format!("stage {} hands it on to stage {}", from.stage, to.stage);
            }
            Why::Undoes(forward) if flow.step(*forward).as_move().is_some_and(|it| matches!(it.why, Why::Routed | Why::Context(_))) => {
                return "the gradients go back the way that their tensors came".to_owned();
            }
            Why::Sequence => return "context parallel keeps the rank's part of the sequence".to_owned(),
            Why::Context(ContextMethod::Ulysses) => return "attention runs on all of the sequence, for some of the heads".to_owned(),
            Why::Context(_) => return "each rank's queries need the keys and values of all of the sequence".to_owned(),
            Why::Routed if to.layout.partial.len() < from.layout.partial.len() => return "each expert's output goes back to its token's rank".to_owned(),
            Why::Routed => return "each token goes to the ranks of its experts; sizes are those of even routing".to_owned(),
            Why::TokenCounts(_) => return "the ranks tell each other how many tokens each expert will get".to_owned(),
            Why::Undoes(forward) => {
                return format!("the backward pass of {}", self.planned_move_name(flow.step(*forward)));
            }
            Why::GradientNeeds => {
                return "the next step of the backward pass needs the gradient so".to_owned();
            }
            Why::WeightGradient => {
                return "each of these ranks has only its share of the weight's gradient"
                    .to_owned();
            }
            Why::Operand(index, obstacle) => (*index, obstacle),
        };
        let Some(bound) = self.graph.expr(step.expr).op() else { return String::new() };
        let (op, rule) = (bound.name(), &bound.rule);
        let name = &rule.operands[index].name;
        match obstacle {
            Some(Obstacle::Whole) => format!("{op} needs all of that dim of `{name}`"),
            Some(Obstacle::Indivisible) => format!("{op} cannot keep that shard of `{name}`"),
            Some(Obstacle::Segments) => {
                format!("`{name}` is not sharded segment by segment, as {op} needs")
            }
            Some(Obstacle::Contested) => {
                format!("{op} uses that axis for another operand than `{name}`")
            }
            Some(Obstacle::Nonlinear) => format!("{op} is not linear in `{name}`"),
            Some(Obstacle::AddedToWhole) => {
                format!("`{name}` is added to a value that is not partial")
            }
            None if to.layout.partial.len() > from.layout.partial.len() => {
                format!("`{name}` must count once in the sum")
            }
            None => format!("`{name}` must fit the other operands of {op}"),
        }
    }
}

impl Plan {
    /// The kind of a move, as the job makes it.
    pub fn exchange(&self, step: &Step) -> Option<Exchange> {
        self.collectives(step).next().map(|it| it.exchange).or(step.as_move().map(|it| it.exchange))
    }

    pub fn axis_name(&self, step: &Step) -> String {
        let axes =
            self.collectives(step).next().map(|it| it.axes).or(step.as_move().map(|it| it.axes));
        self.axes_name(axes.unwrap_or_default())
    }

    /// `all_reduce(tp)`.
    pub fn move_name(&self, step: &Step) -> String {
        format!("{}({})", self.exchange(step).map_or("", Exchange::name), self.axis_name(step))
    }

    pub fn reason(&self, id: ValueId) -> String {
        let (value, step) = (self.flow.value(id), self.flow.step(self.flow.value(id).step));
        match &step.kind {
            _ if value.doubt.is_some() => "a guess, since it comes after a fault".to_owned(),
            StepKind::Source => match self.annotations.tensor(value.node) {
                Some(tensor) => tensor.reason().unwrap_or_default(),
                None => "a constant is the same on every rank".to_owned(),
            },
            StepKind::Move(_) => {
                format!("{}: {}", self.move_name(step), self.move_reason(step, &self.flow))
            }
            StepKind::Seed => "the loss's gradient lies as the model's output does".to_owned(),
            StepKind::Gradient(_) if !value.layout.partial.is_empty() => {
                let axes =
                    self.grid.names(value.layout.partial.iter().map(|&(axis, _)| axis).collect());
                format!(
                    "partial on {axes}, whose ranks use the same tensor for different parts of the work"
                )
            }
            StepKind::Gradient(_) => "a gradient is sharded as its tensor is".to_owned(),
            StepKind::Accumulate => "the sum of the gradients from two users".to_owned(),
            StepKind::MissingSum => {
                "the tied weight's gradient should be added here, and is not".to_owned()
            }
            StepKind::FromLocal
            | StepKind::ToLocal
            | StepKind::Annotate
            | StepKind::GradientHook => match (self.flow.value(step.inputs[0]), &value.cause) {
                (before, _) if value.is_gradient && before.layout != value.layout => {
                    format!(
                        "the job takes it to be so, but it is {}",
                        before.layout.short(&self.grid)
                    )
                }
                (before, Some(at)) if before.layout != value.layout || before.doubt.is_some() => {
                    format!("{} takes it to be so", at.short())
                }
                _ => self.reason(step.inputs[0]),
            },
            StepKind::Op(_) => self.op_reason(id, step),
        }
    }

    fn op_reason(&self, id: ValueId, step: &Step) -> String {
        let Some(bound) = self.graph.expr(step.expr).op() else { return String::new() };
        let (op, rule) = (bound.name(), &bound.rule);
        let reason = |axis| {
            let (name, placement) =
                (self.grid.name(axis), self.flow.value(id).layout.placement(axis));
            let placements =
                step.inputs.iter().map(|&input| self.flow.value(input).layout.placement(axis));
            let (operand, given) = rule
                .operands
                .iter()
                .zip(placements)
                .find(|(_, placement)| *placement != Placement::Replicate)?;
            Some(match (placement, given) {
                (Placement::Partial(_), Placement::Shard(_)) => {
                    format!("partial on {name}, which shards the dim that {op} reduces")
                }
                (Placement::Partial(_), _) => {
                    format!("partial on {name}, as `{}` is", operand.name)
                }
                _ => format!("sharded on {name}, as `{}` is", operand.name),
            })
        };
        match words::join(self.grid.axes().filter_map(reason), "; ") {
            none if none.is_empty() => "no operand is sharded or partial".to_owned(),
            some => some,
        }
    }

    /// What PyTorch knows of a value's layout on tp, where that can be less than all.
    pub fn tracking_text(&self, id: ValueId) -> Option<&'static str> {
        match self.flow.value(id).tracking {
            Tracking::Local => Some("a local tensor: the job does not know its layout on tp"),
            Tracking::DTensor => Some("a DTensor on tp"),
            Tracking::Global => None,
        }
    }
}
