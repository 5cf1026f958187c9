//! Why each value has its layout, and why each move is made, in words.

use super::Plan;
use super::flow::{Flow, Step, StepKind, Tracking, ValueId, Why};
use super::solve::Obstacle;
use crate::diagnostic::words;
use crate::layout::Placement;

/// `cut on dim 2 over tp`.
pub fn on_axis(placement: Placement, axis: &str) -> String {
    match placement {
        Placement::Replicate => format!("replicated on {axis}"),
        Placement::Partial(reduce) => format!("a partial {} on {axis}", reduce.name()),
        Placement::Shard(dim) => format!("cut on dim {dim} over {axis}"),
    }
}

impl Plan {
    pub fn axis_name(&self, step: &Step) -> &str {
        let mesh = &self.topology.mesh;
        match step.as_move().and_then(|movement| movement.axis) {
            Some(axis) => self.grid.name(axis),
            None => mesh.pipeline_axis().map_or("pp", |axis| mesh.name(axis)),
        }
    }

    /// `all_reduce(tp)`.
    pub fn move_name(&self, step: &Step) -> String {
        format!(
            "{}({})",
            step.as_move().map_or("", |movement| movement.exchange.name()),
            self.axis_name(step)
        )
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
            Why::Operand(index, obstacle) => (*index, obstacle),
        };
        let Some((op, rule)) = self.graph.expr(step.expr).op() else { return String::new() };
        let name = &rule.operands[index].name;
        match obstacle {
            Some(Obstacle::Whole) => format!("{op} needs all of that dim of `{name}`"),
            Some(Obstacle::Indivisible) => format!("{op} cannot keep that cut of `{name}`"),
            Some(Obstacle::Segments) => {
                format!("`{name}` is not cut segment by segment, as {op} needs")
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

    pub fn reason(&self, id: ValueId) -> String {
        let (value, step) = (self.flow.value(id), self.flow.step(self.flow.value(id).step));
        match &step.kind {
            _ if value.doubt.is_some() => "a guess, since it comes after a fault".to_owned(),
            StepKind::Source => match self.annotated_tensor(value.node) {
                Some(tensor) => tensor.reason.clone(),
                None => "a constant is the same on every rank".to_owned(),
            },
            StepKind::Move(_) => {
                format!("{}: {}", self.move_name(step), self.move_reason(step, &self.flow))
            }
            StepKind::Relabel => match (self.flow.value(step.inputs[0]), &value.cause) {
                (before, Some(at)) if before.layout != value.layout || before.doubt.is_some() => {
                    format!("{} takes it to be so", at.short())
                }
                _ => self.reason(step.inputs[0]),
            },
            StepKind::Op(_) => self.op_reason(id, step),
        }
    }

    fn op_reason(&self, id: ValueId, step: &Step) -> String {
        let Some((op, rule)) = self.graph.expr(step.expr).op() else { return String::new() };
        let reason = |axis| {
            let (name, placement) =
                (self.grid.name(axis), self.flow.value(id).layout.placement(axis));
            let standard_plan =
                step.inputs.iter().map(|&input| self.flow.value(input).layout.placement(axis));
            let (operand, given) = rule
                .operands
                .iter()
                .zip(standard_plan)
                .find(|(_, placement)| *placement != Placement::Replicate)?;
            Some(match (placement, given) {
                (Placement::Partial(_), Placement::Shard(_)) => {
                    format!("partial on {name}, which cuts the dim that {op} reduces")
                }
                (Placement::Partial(_), _) => {
                    format!("partial on {name}, as `{}` is", operand.name)
                }
                _ => format!("cut on {name}, as `{}` is", operand.name),
            })
        };
        match words::join(self.grid.axes().filter_map(reason), "; ") {
            none if none.is_empty() => "no operand is cut or partial".to_owned(),
            some => some,
        }
    }

    /// What PyTorch knows of a value's layout on tp, where that can be less than all.
    pub fn tracking_text(&self, id: ValueId) -> Option<&'static str> {
        match self.flow.value(id).tracking {
            Tracking::Plain => Some("a plain tensor: the job does not know its layout on tp"),
            Tracking::DTensor => Some("a DTensor on tp"),
            Tracking::Global => None,
        }
    }
}
