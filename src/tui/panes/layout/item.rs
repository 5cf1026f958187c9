//! One line of the Layout pane.

use std::sync::Arc;

use crate::data::{Batch, BatchField};
use crate::diagnostic::{Location, Subject, words};
use crate::plan::{ExpertLayout, Plan, PlannedOp, PlannedTensor, TensorKind};
use crate::record::{Recorded, Values};
use crate::tui::base::event::PaneId;
use crate::tui::base::source::field_source;
use crate::view::catalog::{Layer, Leaf, local_bytes};
use crate::view::style::{ACCENT, PLAIN};
use crate::view::text::{Span, abridge, span};
use crate::view::{batch, recorded, tensor};
use crate::workspace::Snapshot;

pub enum Item<'a> {
    Memory(&'a Snapshot),
    Collectives(&'a Snapshot),
    Schedule(&'a Snapshot),
    Experts(&'a Plan, &'a ExpertLayout),
    Field(&'a Batch, &'a BatchField),
    Tensor(Arc<PlannedTensor>),
    /// An op that only the config has, and so the Graph pane cannot show.
    Op(&'a PlannedOp),
    Recorded(&'a Recorded),
    Layer(&'a Layer),
}

impl<'a> Item<'a> {
    pub fn of(leaf: Leaf, snapshot: &'a Snapshot) -> Self {
        match leaf {
            Leaf::Planned(index) => Self::Tensor(snapshot.plan.annotations.tensors[index].clone()),
            Leaf::Recorded(index) => Self::Recorded(&snapshot.recorded[index]),
        }
    }

    /// What the fullest rank holds of it.
    pub fn bytes(&self) -> Option<usize> {
        match self {
            Self::Tensor(tensor) => local_bytes(tensor),
            Self::Field(_, field) => Some(field.tensor.len() * field.tensor.dtype().size()),
            Self::Layer(layer) => Some(layer.bytes).filter(|_| !layer.is_recorded),
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Memory(_) => "memory",
            Self::Collectives(_) => "collectives",
            Self::Schedule(_) => "schedule",
            Self::Experts(..) => "experts",
            Self::Field(_, field) => &field.name,
            Self::Tensor(tensor) => &tensor.name,
            Self::Op(op) => &op.name,
            Self::Recorded(tensor) => &tensor.name,
            Self::Layer(layer) => &layer.name,
        }
    }

    pub fn subject(&self) -> Subject {
        let name = self.name().to_owned();
        match self {
            Self::Memory(_) => Subject::Memory,
            Self::Collectives(_) => Subject::Collectives,
            Self::Schedule(_) => Subject::Schedule,
            Self::Experts(..) => Subject::Experts,
            Self::Field(..) => Subject::Field(name),
            Self::Tensor(_) => Subject::Tensor(name),
            Self::Op(_) => Subject::Op(name),
            Self::Recorded(_) => Subject::Recorded(name),
            Self::Layer(layer) => layer.subject(),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Memory(_) | Self::Collectives(_) | Self::Schedule(_) | Self::Experts(..) => {
                "cost"
            }
            Self::Field(..) => "field",
            Self::Op(_) => "op",
            Self::Layer(Layer { is_recorded: true, .. }) => "job",
            Self::Layer(_) => "layer",
            Self::Recorded(Recorded { values: Values::Saved(_), .. }) => "saved",
            Self::Recorded(_) => "job",
            Self::Tensor(tensor) => match tensor.kind {
                TensorKind::Input => "input",
                TensorKind::Weight => "weight",
                TensorKind::Activation => "output",
                TensorKind::Declared => "tensor",
            },
        }
    }

    pub fn is_cost(&self) -> bool {
        self.kind() == "cost"
    }

    /// The other pane that shows it.
    pub fn home(&self, plan: &Plan) -> Option<PaneId> {
        match self {
            Self::Field(..) => Some(PaneId::Batch),
            _ if self.is_cost() => None,
            _ => plan.graph.find(self.name()).map(|_| PaneId::Graph),
        }
    }

    pub fn source(&self, snapshot: &Snapshot) -> Option<Location> {
        let first_of = |keys: &[&str]| keys.iter().find_map(|key| snapshot.line_of(key));
        match self {
            Self::Field(_, field) => return field_source(snapshot, &field.name),
            Self::Memory(_) => first_of(&["memory", "parallel", "mesh"]),
            Self::Collectives(_) => first_of(&["plan", "parallel", "mesh"]),
            Self::Experts(..) => first_of(&["parallel.ep", "parallel", "mesh"]),
            Self::Schedule(_) => first_of(&["pipeline", "loader.accumulation", "mesh"]),
            Self::Tensor(tensor)
                if tensor.kind == TensorKind::Input && tensor.written().is_none() =>
            {
                return field_source(snapshot, &tensor.name);
            }
            Self::Tensor(tensor) => snapshot.plan.line_of(&tensor.name).or(first_of(&["plan"])),
            Self::Op(op) => first_of(&[&format!("ops.{}", crate::config::key_part(&op.name))]),
            Self::Recorded(_) | Self::Layer(Layer { is_recorded: true, .. }) => first_of(&["job"]),
            Self::Layer(_) => first_of(&["plan", "parallel"]),
        }
        .cloned()
    }

    /// Its kind and its name, less that of the `layer` that it is listed under. Most are weights,
    /// which goes without saying.
    pub fn label(&self, layer: Option<&Layer>, width: usize) -> (String, String) {
        let name = &self.name()[layer.map_or(0, |layer| layer.name.len() + 1)..];
        let kind = match self.kind() {
            "weight" | "cost" | "saved" | "layer" => String::new(),
            kind => format!("{kind} "),
        };
        let room = width.saturating_sub(kind.len());
        (
            kind,
            abridge(if name.len() > room { name.trim_end_matches(".weight") } else { name }, room),
        )
    }

    pub fn badge(&self) -> [Span; 2] {
        match self {
            Self::Memory(Snapshot { costs, .. }) => {
                let mark = tensor::mark(
                    costs.memory.verdict().as_slice(),
                    costs.memory.device_size.is_some(),
                );
                [span(words::bytes(costs.memory.fullest().1.peak()), PLAIN), mark]
            }
            Self::Collectives(Snapshot { costs, .. }) => {
                [span(format!("×{}", costs.collectives().count), PLAIN), Span::default()]
            }
            Self::Schedule(Snapshot { costs, .. }) => [
                span(costs.pipeline.schedule.name(), PLAIN),
                tensor::mark(costs.pipeline.verdict().as_slice(), true),
            ],
            Self::Experts(_, layout) => [
                span(format!("{} of {}", layout.held_by(0).len(), layout.count), PLAIN),
                Span::default(),
            ],
            Self::Field(batch, field) => {
                let layout = field.global.as_ref().map(|global| global.layout.short(global.grid()));
                [
                    span(layout.unwrap_or_default(), ACCENT),
                    tensor::mark(&batch::findings(batch, field), true),
                ]
            }
            Self::Tensor(tensor) => tensor::badge(tensor),
            Self::Recorded(tensor) => recorded::badge(tensor),
            Self::Layer(layer) => [Span::default(), tensor::mark(layer.worst.as_slice(), true)],
            Self::Op(op) => [Span::default(), tensor::mark(&op.findings, true)],
        }
    }
}
