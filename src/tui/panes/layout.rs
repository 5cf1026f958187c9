//! Layout: the costs, and every field, weight and annotated tensor, and who holds which slice of it.

use std::sync::Arc;

use ratatui::layout::{Direction, Rect};

use super::{Detail, List, Pane, jump_to, placeholder, split, tensor_frame};
use crate::data::{Batch, BatchField};
use crate::diagnostic::{Location, Subject, words};
use crate::plan::{Plan, PlannedOp, PlannedTensor, TensorKind};
use crate::record::{Recorded, Values};
use crate::tui::app::{App, moved};
use crate::tui::canvas::Canvas;
use crate::tui::keys::Action;
use crate::view::style::{ACCENT, FAINT, PLAIN};
use crate::view::text::{Line, Span, abridge, fit, span};
use crate::view::{batch, costs, recorded, tensor};

/// A recorded tensor is read while the pane is drawn, so it must be small.
const VALUES_READ: usize = 1 << 20;

const ROOMY_NAME: usize = 32;

enum Item<'a> {
    Memory(&'a Plan),
    Collectives(&'a Plan),
    Field(&'a Batch, &'a BatchField),
    Tensor(Arc<PlannedTensor>),
    /// An op that only the config has, and so the Graph pane cannot show.
    Op(&'a PlannedOp),
    Recorded(&'a Recorded),
}

impl Item<'_> {
    fn name(&self) -> &str {
        match self {
            Self::Memory(_) => "memory",
            Self::Collectives(_) => "collectives",
            Self::Field(_, field) => &field.name,
            Self::Tensor(tensor) => &tensor.attr.name,
            Self::Op(op) => &op.name,
            Self::Recorded(tensor) => &tensor.name,
        }
    }

    fn subject(&self) -> Subject {
        let name = self.name().to_owned();
        match self {
            Self::Memory(_) => Subject::Memory,
            Self::Collectives(_) => Subject::Collectives,
            Self::Field(..) => Subject::Field(name),
            Self::Tensor(_) => Subject::Tensor(name),
            Self::Op(_) => Subject::Op(name),
            Self::Recorded(_) => Subject::Recorded(name),
        }
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Memory(_) | Self::Collectives(_) => "cost",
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

    /// Its kind and its name. In a narrow list, most items are weights, and that goes without saying.
    fn label(&self, width: usize) -> (String, String) {
        let (kind, name) = match self.kind() {
            kind if width >= ROOMY_NAME => (format!("{kind:7}"), self.name()),
            "weight" | "cost" | "saved" => (String::new(), self.name().trim_end_matches(".weight")),
            kind => (format!("{kind} "), self.name()),
        };
        let name = abridge(name, width.saturating_sub(kind.len()));
        (kind, name)
    }

    fn badge(&self) -> [Span; 2] {
        match self {
            Self::Memory(plan) => {
                let verdict = plan.memory.verdict();
                let mark =
                    tensor::mark(verdict.as_slice(), plan.memory.config.device_size.is_some());
                [span(words::bytes(plan.memory.fullest().1.total()), PLAIN), mark]
            }
            Self::Collectives(plan) => [
                span(format!("×{}", plan.traffic.total(|_, _| true).count), PLAIN),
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
fn items(app: &App) -> Option<(Vec<Item<'_>>, usize)> {
    let plan = &app.snapshot()?.plan;
    let fields = app
        .batch()
        .into_iter()
        .flat_map(|batch| batch.fields.iter().map(move |field| Item::Field(batch, field)));
    let declared_ops = plan.ops.iter().filter(|op| op.expr.is_none()).map(|op| Item::Op(op));
    let costs = [Item::Memory(plan), Item::Collectives(plan)]
        .into_iter()
        .filter(|_| !plan.graph.class.is_empty());
    let mut items: Vec<_> = costs
        .chain(fields)
        .chain(plan.tensors.iter().cloned().map(Item::Tensor))
        .chain(declared_ops)
        .chain(app.snapshot()?.recorded.iter().map(Item::Recorded))
        .collect();
    let mut selected = (app.selection.subject == Some(Subject::Collectives))
        .then_some(1)
        .filter(|_| items.len() > 1);
    if let Some(
        subject @ (Subject::Field(name)
        | Subject::Tensor(name)
        | Subject::Op(name)
        | Subject::Recorded(name)),
    ) = &app.selection.subject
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

fn areas(app: &App) -> [Rect; 2] {
    split(app, 42, Direction::Horizontal)
}

pub fn draw(app: &App, canvas: &mut Canvas) {
    let Some((items, selected)) = items(app) else {
        return placeholder(
            app,
            canvas,
            "Tensors",
            "There are no tensors. Name a model under [model], or give a [[task]] a builder.",
        );
    };
    let area = areas(app)[0];
    let width = List::width(area);
    let widest = app.shown.as_ref().map_or(0, |shown| shown.outline.widths[1]);

    let layout_width = widest.max(9).min(width / 3);
    let name_width = width.saturating_sub(layout_width + 3);
    let title = words::count(items.iter().filter(|item| item.kind() != "cost").count(), "tensor");
    List::new(&title, items.len(), Some(selected)).draw(canvas, area, |index| {
        let (item, [layout, mark]) = (&items[index], items[index].badge());
        let (kind, name) = item.label(name_width);
        let name = fit(&name, (name_width + 1).saturating_sub(kind.len()));
        let layout = span(fit(&layout.content, layout_width) + " ", layout.style);
        let changed =
            if let Item::Field(..) = item { &app.changes.fields } else { &app.changes.names };
        (
            vec![span(kind, FAINT), span(name, PLAIN), layout, mark].into(),
            changed.contains(item.name()),
        )
    });
}

pub(super) fn detail(app: &App) -> Option<Detail> {
    let ((items, selected), area) = (items(app)?, areas(app)[1]);
    let (item, frame) = (&items[selected], tensor_frame(app, area));
    let (width, before) = (frame.width, app.changes.costs.as_ref());
    let (about, lines) = match item {
        Item::Memory(Plan { memory, .. }) => {
            let mut lines = tensor::findings(&memory.verdict(), width);
            lines.extend(costs::memory(
                memory,
                before.map(|costs| &costs.0),
                app.cursor().rank,
                width,
                usize::MAX,
            ));
            lines.push(Line::default());
            lines.extend(costs::memory_method(memory, width));
            return Some(Detail { area, title: "memory".to_owned(), lines });
        }
        Item::Collectives(plan) => {
            let lines =
                costs::traffic(&plan.traffic, before.map(|costs| &costs.1), width, usize::MAX);
            return Some(Detail { area, title: "collectives".to_owned(), lines });
        }
        Item::Field(batch, field) => {
            let shape = field.global.as_ref().map_or(field.tensor.shape(), |global| &global.shape);
            (
                format!("{}{}", field.tensor.dtype().short(), words::dims(shape)),
                batch::field_layout(batch, field, frame),
            )
        }
        Item::Tensor(tensor) => (tensor.type_text(), tensor::tensor(tensor, frame)),
        Item::Recorded(recorded) => {
            (recorded::type_text(recorded), recorded::detail(recorded, frame, VALUES_READ))
        }
        Item::Op(op) => (
            op.attr.op_type.clone(),
            [tensor::findings(&op.findings, width), tensor::op(op, width)].concat(),
        ),
    };
    let (kind, room) = (item.kind(), width.saturating_sub(about.len() + 2));
    let name = match room.checked_sub(kind.len() + 1 + item.name().len()) {
        Some(_) => format!("{kind} {}", item.name()),
        None => abridge(item.name(), room),
    };
    Some(Detail { area, title: format!("{name}  {about}"), lines })
}

/// Everything in the list, by name.
pub fn subjects(app: &App) -> Vec<(String, Subject)> {
    let items = items(app).into_iter().flat_map(|(items, _)| items);
    items.map(|item| (item.name().to_owned(), item.subject())).collect()
}

pub(super) fn selected_name(app: &App) -> Option<String> {
    items(app).map(|(items, selected)| items[selected].name().to_owned())
}

pub(super) fn source(app: &App) -> Option<Location> {
    let ((items, selected), snapshot) = (items(app)?, app.snapshot()?);
    let first_of = |keys: &[&str]| keys.iter().find_map(|key| snapshot.line_of(key));
    match &items[selected] {
        Item::Field(_, field) => return super::batch::field_source(app, &field.name),
        Item::Memory(_) => first_of(&["memory", "parallel", "mesh"]),
        Item::Collectives(_) => first_of(&["plan", "parallel", "mesh"]),
        Item::Tensor(tensor) if tensor.kind == TensorKind::Input && tensor.written.is_none() => {
            return super::batch::field_source(app, &tensor.attr.name);
        }
        Item::Tensor(tensor) => snapshot.plan.line_of(&tensor.attr.name).or(first_of(&["plan"])),
        Item::Op(op) => first_of(&[&format!("ops.{}", crate::config::key_part(&op.name))]),
        Item::Recorded(_) => first_of(&["job"]),
    }
    .cloned()
}

pub(super) fn act(app: &mut App, action: Action) -> Option<()> {
    let (items, selected) = items(app)?;
    let by = if let Action::Lines(by) = action { by } else { 0 };
    let item = &items[moved(selected, by, items.len())];
    let home = match item {
        Item::Field(..) => Some(Pane::Batch),
        Item::Memory(_) | Item::Collectives(_) => None,
        _ => app.snapshot()?.plan.graph.find(item.name()).map(|_| Pane::Graph),
    };
    app.selection.subject = Some(item.subject());
    if action == Action::Open {
        jump_to(app, home?);
    }
    Some(())
}
