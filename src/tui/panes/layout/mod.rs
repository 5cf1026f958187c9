//! Layout: the costs, and every field, weight and annotated tensor, and who holds which slice of it.

mod detail;
mod item;

use ratatui::layout::{Direction, Rect};

use self::item::{Item, items};
use crate::diagnostic::{Location, Subject, words};
use crate::tui::base::boxes::{Detail, placeholder};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::{Event, PaneId, Request};
use crate::tui::base::keys::{KeySection, LEFT, RIGHT};
use crate::tui::base::list::{List, moved};
use crate::tui::base::pane::{Pane, PaneBinding, PaneKeys};
use crate::tui::base::scene::Scene;
use crate::view::style::{FAINT, PLAIN};
use crate::view::text::{fit, span};

type Binding = PaneBinding<LayoutPane>;

/// Its selection is the shared subject.
#[derive(Default)]
pub struct LayoutPane {
    /// The picked column of the memory chart. `None` follows the peak.
    moment: Option<usize>,
}

/// Everything in the list, by name.
pub fn subjects(scene: &Scene) -> Vec<(String, Subject)> {
    let items = items(scene).into_iter().flat_map(|(items, _)| items);
    items.map(|item| (item.name().to_owned(), item.subject())).collect()
}

/// The item that lies `by` lines from the selected one.
fn item_at<'a>(by: isize, scene: &Scene<'a>) -> Option<Item<'a>> {
    let (mut items, selected) = items(scene)?;
    Some(items.swap_remove(moved(selected, by, items.len())))
}

fn areas(scene: &Scene) -> [Rect; 2] {
    scene.split(42, Direction::Horizontal)
}

fn memory_chart<'a>(scene: &Scene<'a>) -> Option<crate::view::costs::Chart<'a>> {
    let Item::Memory(snapshot) = item_at(0, scene)? else { return None };
    Some(detail::chart(snapshot, scene, areas(scene)[1]))
}

impl LayoutPane {
    fn move_in_time(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        self.moment = memory_chart(scene)
            .map(|chart| moved(self.moment.unwrap_or(chart.peak_column()), by, chart.columns()));
        Vec::new()
    }

    /// The expr that runs at the picked moment.
    fn expr_in_time(&self, scene: &Scene) -> Option<Subject> {
        let (chart, plan) = (memory_chart(scene)?, &scene.answers.snapshot()?.plan);
        let step = chart.moment(self.moment.unwrap_or(chart.peak_column()))?.step();
        Some(Subject::Op(plan.graph.expr(plan.flow.step(step).expr).name.clone()))
    }
}

impl Pane for LayoutPane {
    fn keys(&self, scene: &Scene) -> PaneKeys<Self> {
        let bindings = [
            Binding::up_down("previous or next cost or tensor").hint("↑↓", "tensor"),
            Binding::new("← →  h l", "in the memory chart, an earlier or later moment")
                .on(LEFT, |pane, scene| pane.move_in_time(-1, scene))
                .on(RIGHT, |pane, scene| pane.move_in_time(1, scene))
                .when(matches!(item_at(0, scene), Some(Item::Memory(_))))
                .hint("←→", "moment"),
            Binding::enter("jump to its field or its expr").hint("Enter", "jump to it"),
        ];
        vec![KeySection::new("The Layout pane", bindings)]
    }

    fn handle(&mut self, event: Event, scene: &Scene) -> Vec<Request> {
        let by = match event {
            Event::Lines(by) => by,
            Event::Open if let Some(expr) = self.expr_in_time(scene) => {
                return vec![Request::Select(expr), Request::JumpTo(PaneId::Graph)];
            }
            Event::Open => 0,
            _ => return Vec::new(),
        };
        let (Some(item), Some(snapshot)) = (item_at(by, scene), scene.answers.snapshot()) else {
            return Vec::new();
        };
        let mut requests = vec![Request::Select(item.subject())];
        if event == Event::Open {
            requests.extend(item.home(&snapshot.plan).map(Request::JumpTo));
        }
        requests
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas) {
        let Some((items, selected)) = items(scene) else {
            let reason =
                "There are no tensors. Name a model under [model], or give a [[task]] a builder.";
            return placeholder(canvas, scene.area, "Tensors", reason);
        };
        let (area, changes) = (areas(scene)[0], &scene.answers.changes);
        let width = List::width(area);
        let widest = scene.answers.shown.as_ref().map_or(0, |shown| shown.outline.widths[1]);
        let layout_width = widest.max(9).min(width / 3);
        let name_width = width.saturating_sub(layout_width + 3);
        let title = words::count(items.iter().filter(|item| !item.is_cost()).count(), "tensor");
        List::new(&title, items.len(), Some(selected)).draw(canvas, area, |index| {
            let (item, [layout, mark]) = (&items[index], items[index].badge());
            let (kind, name) = item.label(name_width);
            let name = fit(&name, (name_width + 1).saturating_sub(kind.len()));
            let layout = span(fit(&layout.content, layout_width) + " ", layout.style);
            let changed = if let Item::Field(..) = item { &changes.fields } else { &changes.names };
            (
                vec![span(kind, FAINT), span(name, PLAIN), layout, mark].into(),
                changed.contains(item.name()),
            )
        });
    }

    fn detail(&self, scene: &Scene) -> Option<Detail> {
        Some(detail::detail(&item_at(0, scene)?, self.moment, scene, areas(scene)[1]))
    }

    fn source(&self, scene: &Scene) -> Option<Location> {
        item_at(0, scene)?.source(scene.answers.snapshot()?)
    }

    fn selection_to_copy(&self, scene: &Scene) -> Option<String> {
        Some(item_at(0, scene)?.name().to_owned())
    }
}
