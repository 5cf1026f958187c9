//! What the Layout pane lists.

use std::sync::Arc;

use crate::data::{Batch, BatchField};
use crate::diagnostic::{Location, Subject, words};
use crate::plan::{ExpertLayout, Plan, PlannedOp, PlannedTensor, TensorKind};
use crate::record::{Recorded, Values};
use crate::tui::base::event::PaneId;
use crate::tui::base::scene::Scene;
use crate::tui::base::source::field_source;
use crate::view::style::{ACCENT, PLAIN};
use crate::view::text::{Span, abridge, span};
use crate::view::{batch, recorded, tensor};
use crate::workspace::Snapshot;

const ROOMY_NAME: usize = 32;

pub enum Item<'a> {
    Memory(&'a Snapshot),
    Collectives(&'a Snapshot),
    Schedule(&'a Snapshot),
    Experts(&'a Plan, ExpertLayout),
    Field(&'a Batch, &'a BatchField),
    Tensor(Arc<PlannedTensor>),
    /// An op that only the config has, and so the Graph pane cannot show.
    Op(&'a PlannedOp),
    Recorded(&'a Recorded),
}

impl Item<'_> {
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
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Memory(_) | Self::Collectives(_) | Self::Schedule(_) | Self::Experts(..) => {
                "cost"
            }
            Self::Field(..) => "field",
            Self::Op(_) => "op",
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
            Self::Recorded(_) => first_of(&["job"]),
        }
        .cloned()
    }

    /// Its kind and its name. In a narrow list, most items are weights, and that goes without saying.
    pub fn label(&self, width: usize) -> (String, String) {
        let (kind, name) = match self.kind() {
            kind if width >= ROOMY_NAME => (format!("{kind:7}"), self.name()),
            "weight" | "cost" | "saved" => (String::new(), self.name().trim_end_matches(".weight")),
            kind => (format!("{kind} "), self.name()),
        };
        let name = abridge(name, width.saturating_sub(kind.len()));
        (kind, name)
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
            Self::Op(op) => [Span::default(), tensor::mark(&op.findings, true)],
        }
    }
}

/// The list, and which item is selected. A tensor picked in the Graph pane joins it at the top.
pub fn items<'a>(scene: &Scene<'a>) -> Option<(Vec<Item<'a>>, usize)> {
    let snapshot = scene.answers.snapshot()?;
    let plan = &snapshot.plan;
    let fields = scene
        .answers
        .batch()
        .into_iter()
        .flat_map(|batch| batch.fields.iter().map(move |field| Item::Field(batch, field)));
    let declared_ops =
        plan.annotations.ops.iter().filter(|op| op.expr.is_none()).map(|op| Item::Op(op));
    let costs = [Item::Memory(snapshot), Item::Collectives(snapshot)]
        .into_iter()
        .chain((snapshot.costs.pipeline.stages() > 1).then_some(Item::Schedule(snapshot)))
        .chain(plan.expert_layout().map(|layout| Item::Experts(plan, layout)))
        .filter(|_| plan.graph.has_model());
    let mut items: Vec<_> = costs
        .chain(fields)
        .chain(plan.annotations.tensors.iter().cloned().map(Item::Tensor))
        .chain(declared_ops)
        .chain(snapshot.recorded.iter().map(Item::Recorded))
        .collect();
    let mut selected = items
        .iter()
        .position(|item| item.is_cost() && Some(item.subject()) == scene.selection.subject);
    if let Some(
        subject @ (Subject::Field(name)
        | Subject::Tensor(name)
        | Subject::Op(name)
        | Subject::Recorded(name)),
    ) = &scene.selection.subject
    {
        selected = items.iter().position(|item| item.name() == name && item.subject() == *subject);
        if let Some(tensor) = selected.is_none().then(|| plan.tensor_named(name)).flatten() {
            selected = items.iter().position(
                |item| matches!(item, Item::Tensor(shown) if Arc::ptr_eq(shown, &tensor)),
            );
            items.splice(0..0, selected.is_none().then_some(Item::Tensor(tensor)));
        }
    }
    (!items.is_empty()).then_some((items, selected.unwrap_or(0)))
}
