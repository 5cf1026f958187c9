//! The box beside the list: a cost's bars, or who holds which slice of a tensor.

use ratatui::layout::Rect;

use super::item::Item;
use crate::diagnostic::words;
use crate::plan::Plan;
use crate::tui::base::boxes::Detail;
use crate::tui::base::scene::Scene;
use crate::view::text::{Line, abridge};
use crate::view::{batch, costs, recorded, tensor};

/// A recorded tensor is read while the pane is drawn, so it must be small.
const VALUES_READ: usize = 1 << 20;

pub fn detail(item: &Item, scene: &Scene, area: Rect) -> Detail {
    let frame = scene.tensor_frame(area);
    let (width, before) = (frame.width, scene.answers.changes.costs.as_ref());
    let (about, lines) = match item {
        Item::Memory(Plan { memory, .. }) => {
            let mut lines = tensor::findings(&memory.verdict(), width);
            lines.extend(costs::memory(
                memory,
                before.map(|costs| &costs.0),
                scene.cursor().rank,
                width,
                usize::MAX,
            ));
            lines.push(Line::default());
            lines.extend(costs::memory_method(memory, width));
            return Detail::new(area, "memory".to_owned(), lines);
        }
        Item::Collectives(plan) => {
            let lines =
                costs::traffic(&plan.traffic, before.map(|costs| &costs.1), width, usize::MAX);
            return Detail::new(area, "collectives".to_owned(), lines);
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
    Detail::new(area, format!("{name}  {about}"), lines)
}
