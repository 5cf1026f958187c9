//! The box beside the list: a cost's bars, or who holds which slice of a tensor.

use ratatui::layout::Rect;

use super::item::Item;
use crate::diagnostic::{Subject, words};
use crate::layout::AxisRole;
use crate::tui::base::boxes::Detail;
use crate::tui::base::loaded::Shown;
use crate::tui::base::scene::Scene;
use crate::view::catalog::{Layer, Leaf};
use crate::view::style::PLAIN;
use crate::view::text::{Line, abridge, paragraph, span, table};
use crate::view::{batch, costs, recorded, tensor};
use crate::workspace::Snapshot;

/// A recorded tensor is read while the pane is drawn, so it must be small.
const VALUES_READ: usize = 1 << 20;

pub fn chart<'a>(snapshot: &'a Snapshot, scene: &Scene, area: Rect) -> costs::Chart<'a> {
    costs::Chart::new(
        &snapshot.plan,
        &snapshot.costs,
        scene.cursor().rank,
        scene.tensor_frame(area).width,
    )
}

/// `moment` is the column of the memory chart that is picked, if not its peak.
pub fn detail(item: &Item, moment: Option<usize>, scene: &Scene, area: Rect) -> Detail {
    let frame = scene.tensor_frame(area);
    let (width, rank, before) =
        (frame.width, scene.cursor().rank, scene.answers.changes.costs.as_deref());
    let findings = |snapshot: &Snapshot, subject| {
        tensor::findings(
            snapshot.problems.iter().filter(|problem| problem.subject.as_ref() == Some(&subject)),
            width,
        )
    };
    let (about, lines) = match item {
        Item::Memory(snapshot @ Snapshot { plan, costs, .. }) => {
            let chart = chart(snapshot, scene, area);
            let picked =
                moment.map_or(chart.peak_column(), |column| column.min(chart.columns() - 1));
            let chart = chart.draw(picked, width, (usize::from(area.height) / 3).max(5));
            let memory = costs::memory(
                plan,
                costs,
                before.map(|costs| &costs.memory),
                rank,
                width,
                chart,
                usize::MAX,
            );
            let lines = [
                findings(snapshot, Subject::Memory),
                memory,
                vec![Line::default()],
                costs::memory_method(width),
            ];
            return Detail::new(area, "memory".to_owned(), lines.concat());
        }
        Item::Collectives(snapshot) => {
            return Detail::new(
                area,
                "collectives".to_owned(),
                costs::traffic(&snapshot.costs, before, width, usize::MAX),
            );
        }
        Item::Schedule(snapshot @ Snapshot { plan, costs, .. }) => {
            let lanes = costs::schedule(
                &costs.pipeline,
                plan.topology.mesh.coord_on(rank, AxisRole::Pipeline),
                width,
            );
            return Detail::new(
                area,
                "schedule".to_owned(),
                [findings(snapshot, Subject::Schedule), lanes].concat(),
            );
        }
        Item::Experts(plan, layout) => {
            return Detail::new(
                area,
                "experts".to_owned(),
                costs::expert_ranks(plan, layout, rank, width),
            );
        }
        Item::Field(batch, field) => {
            let shape = field.global.as_ref().map_or(field.tensor.shape(), |global| &global.shape);
            (
                format!("{}{}", field.tensor.dtype().short(), words::dims(shape)),
                batch::field_layout(batch, field, frame),
            )
        }
        Item::Tensor(tensor) => (tensor.type_text(), tensor::tensor(tensor, frame)),
        Item::Layer(layer) => {
            (words::count(layer.leaves.len(), "tensor"), layer_table(layer, scene, width))
        }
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

fn layer_table(layer: &Layer, scene: &Scene, width: usize) -> Vec<Line> {
    let Some(Shown { snapshot, catalog, .. }) = &scene.answers.shown else { return Vec::new() };
    let row = |&leaf: &Leaf| {
        let item = Item::of(leaf, snapshot);
        let [layout, mark] = item.badge();
        let size = item.bytes().map(words::bytes).unwrap_or_default();
        let shape = leaf.sharding(snapshot).filter(|_| width >= 70).map(|it| words::dims(it.shape));
        let name = item.label(Some(layer), width.saturating_sub(26).max(12)).1;
        [span(name, PLAIN)]
            .into_iter()
            .chain(shape.map(|it| span(it, PLAIN)))
            .chain([layout, span(size, PLAIN), mark])
            .collect()
    };
    let alike = &catalog.layers[layer.first_alike].alike;
    let number = |layer: &usize| catalog.layers[*layer].name.rsplit('.').next().unwrap_or_default();
    let numbers = match alike.len() {
        ..=6 => words::join(alike.iter().map(number), ", "),
        count => format!(
            "{}, …, {}",
            words::join(alike[..3].iter().map(number), ", "),
            number(&alike[count - 1])
        ),
    };
    let held = (!layer.is_recorded)
        .then(|| format!("A rank holds {} of this layer. ", words::bytes(layer.bytes)));
    let others = (alike.len() > 1)
        .then(|| format!("Layers {numbers} are laid out alike; a lists them all."));
    let summary =
        paragraph(&(held.unwrap_or_default() + &others.unwrap_or_default()), PLAIN, width);
    [summary, vec![Line::default()], table(layer.leaves.iter().map(row).collect())].concat()
}
