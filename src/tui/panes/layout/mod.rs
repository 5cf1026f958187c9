//! Layout: the costs, and every field, weight and annotated tensor, and who holds which slice of it.

mod detail;
mod item;
mod tree;

use ratatui::layout::{Direction, Rect};
pub use tree::subjects;

use self::item::Item;
use self::tree::{Folding, Row, Tree};
use crate::diagnostic::{Location, Subject, words};
use crate::tui::base::boxes::{Detail, placeholder};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::{Event, PaneId, Question, Request};
use crate::tui::base::keys::{ESC, KeySection, LEFT, RIGHT};
use crate::tui::base::list::{List, moved};
use crate::tui::base::pane::{Pane, PaneBinding, PaneKeys};
use crate::tui::base::scene::Scene;
use crate::view::costs::Chart;
use crate::view::style::{ACCENT, FAINT, PLAIN};
use crate::view::text::{Line, fit, span};

type Binding = PaneBinding<LayoutPane>;

const SEARCH: Question =
    Question { asker: PaneId::Layout, label: "search: ", placeholder: "a part of a tensor's name" };
/// From this width on, the list has a column for the size.
const SIZED: usize = 44;
const SIZE_WIDTH: usize = 10;

/// Its selection is the shared subject.
#[derive(Default)]
pub struct LayoutPane {
    folding: Folding,
    /// The picked column of the memory chart. `None` follows the peak.
    moment: Option<usize>,
}

fn areas(scene: &Scene) -> [Rect; 2] {
    scene.split(42, Direction::Horizontal)
}

impl LayoutPane {
    /// The one that lies `by` lines from the selected one.
    fn row_at<'a>(&self, by: isize, scene: &Scene<'a>) -> Option<Row<'a>> {
        let Tree { mut rows, selected } = self.folding.tree(scene)?;
        Some(rows.swap_remove(moved(selected, by, rows.len())))
    }

    fn memory_chart<'a>(&self, scene: &Scene<'a>) -> Option<Chart<'a>> {
        let Item::Memory(snapshot) = self.row_at(0, scene)?.item else { return None };
        Some(detail::chart(snapshot, scene, areas(scene)[1]))
    }

    fn move_in_time(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        self.moment = (self.memory_chart(scene))
            .map(|chart| moved(self.moment.unwrap_or(chart.peak_column()), by, chart.columns()));
        Vec::new()
    }

    /// The expr that runs at the picked moment.
    fn expr_in_time(&self, scene: &Scene) -> Option<Subject> {
        let (chart, plan) = (self.memory_chart(scene)?, &scene.answers.snapshot()?.plan);
        let step = chart.moment(self.moment.unwrap_or(chart.peak_column()))?.step();
        Some(Subject::Op(plan.graph.expr(plan.flow.step(step).expr).name.clone()))
    }

    /// The selected layer, or on folding, the one that the selected tensor is in.
    fn set_open(&mut self, opens: bool, scene: &Scene) -> Vec<Request> {
        match self.row_at(0, scene) {
            Some(Row { item: Item::Layer(layer), is_open, .. }) if is_open != opens => {
                self.folding.toggle(layer)
            }
            Some(Row { layer: Some(layer), .. }) if !opens => {
                return vec![Request::Select(layer.subject())];
            }
            _ => {}
        }
        Vec::new()
    }

    fn line(&self, row: &Row, width: usize, layout_width: usize) -> Line {
        let size_width = if width >= SIZED { SIZE_WIDTH } else { 0 };
        let (item, [layout, mark]) = (&row.item, row.item.badge());
        let (branch, layout) = match item {
            Item::Layer(layer) => {
                let repeats = (layer.alike.len() > 1 && !self.folding.shows_every_layer)
                    .then(|| format!("×{}", layer.alike.len()));
                (if row.is_open { "▾ " } else { "▸ " }, span(repeats.unwrap_or_default(), ACCENT))
            }
            _ => (if row.layer.is_some() { "  " } else { "" }, layout),
        };
        let name_width =
            width.saturating_sub(branch.chars().count() + layout_width + size_width + 3);
        let (kind, name) = item.label(row.layer, name_width);
        let name = fit(&name, (name_width + 1).saturating_sub(kind.len()));
        let size = item.bytes().filter(|_| size_width > 0).map(|bytes| words::bytes(bytes) + " ");
        vec![
            span(branch, ACCENT),
            span(kind, FAINT),
            span(name, PLAIN),
            span(fit(&layout.content, layout_width) + " ", layout.style),
            span(format!("{:>size_width$}", size.unwrap_or_default()), FAINT),
            mark,
        ]
        .into()
    }
}

impl Pane for LayoutPane {
    fn keys(&self, scene: &Scene) -> PaneKeys<Self> {
        let is_searching = self.folding.search.is_some();
        let bindings = [
            Binding::up_down("previous or next cost or tensor").hint("↑↓", "tensor"),
            Binding::new("← →  h l", "in the memory chart, an earlier or later moment")
                .on(LEFT, |pane, scene| pane.move_in_time(-1, scene))
                .on(RIGHT, |pane, scene| pane.move_in_time(1, scene))
                .when(matches!(self.row_at(0, scene), Some(Row { item: Item::Memory(_), .. })))
                .hint("←→", "moment"),
            Binding::new("← →  h l", "fold or unfold a layer")
                .on(LEFT, |pane, scene| pane.set_open(false, scene))
                .on(RIGHT, |pane, scene| pane.set_open(true, scene))
                .hint("←→", "fold"),
            Binding::new("a", "list every layer, or only the first of each kind").on(
                ['a'],
                |pane, _| {
                    pane.folding.shows_every_layer ^= true;
                    Vec::new()
                },
            ),
            Binding::new("/", "list only the tensors with some text in their name")
                .on(['/'], |_, _| vec![Request::Ask(SEARCH)])
                .hint_if(!is_searching, "/", "search"),
            Binding::new("Esc", "end the search")
                .on(ESC, |pane, scene| pane.handle(Event::Replied(SEARCH, None), scene))
                .when(is_searching)
                .hint("Esc", "all tensors"),
            Binding::enter("jump to its field or its expr").hint("Enter", "jump to it"),
        ];
        vec![KeySection::new("The Layout pane", bindings)]
    }

    fn handle(&mut self, event: Event, scene: &Scene) -> Vec<Request> {
        let by = match &event {
            Event::Lines(by) => *by,
            Event::Open if let Some(expr) = self.expr_in_time(scene) => {
                return vec![Request::Select(expr), Request::JumpTo(PaneId::Graph)];
            }
            Event::Open => 0,
            Event::Replied(SEARCH, text @ Some(_)) => {
                self.folding.search.clone_from(text);
                let rows = self.folding.tree(scene).into_iter().flat_map(|tree| tree.rows);
                let mut found = rows.filter(|row| !matches!(row.item, Item::Layer(_)));
                return Vec::from_iter(found.next().map(|row| Request::Select(row.item.subject())));
            }
            // What another pane has selected must not be hidden.
            Event::Replied(SEARCH, None) | Event::Shown => {
                self.folding.search = None;
                return Vec::new();
            }
            _ => return Vec::new(),
        };
        let (Some(Row { item, .. }), Some(snapshot)) =
            (self.row_at(by, scene), scene.answers.snapshot())
        else {
            return Vec::new();
        };
        let mut requests = vec![Request::Select(item.subject())];
        if event == Event::Open {
            requests.extend(item.home(&snapshot.plan).map(Request::JumpTo));
        }
        requests
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas) {
        let (Some(Tree { rows, selected }), Some(shown)) =
            (self.folding.tree(scene), &scene.answers.shown)
        else {
            let reason = match self.folding.search {
                Some(_) => "No tensor has that in its name. Esc lists them all again.",
                None => {
                    "There are no tensors. Name a model under [model], or give a [[task]] a builder."
                }
            };
            return placeholder(canvas, scene.area, "Tensors", reason);
        };
        let (area, changes) = (areas(scene)[0], &scene.answers.changes);
        let width = List::width(area);
        let layout_width = shown.outline.widths[1].max(9).min(width / 3);
        let fields = scene.answers.batch().map_or(0, |batch| batch.fields.len());
        let count =
            fields + shown.snapshot.plan.annotations.tensors.len() + shown.snapshot.recorded.len();
        let title = match &self.folding.search {
            Some(text) => format!("tensors with \"{text}\""),
            None if width >= SIZED => {
                format!("{}, with their size on a rank", words::count(count, "tensor"))
            }
            None => words::count(count, "tensor"),
        };
        List::new(&title, rows.len(), Some(selected)).draw(canvas, area, |index| {
            let changed = if let Item::Field(..) = rows[index].item {
                &changes.fields
            } else {
                &changes.names
            };
            (
                self.line(&rows[index], width, layout_width),
                changed.contains(rows[index].item.name()),
            )
        });
    }

    fn detail(&self, scene: &Scene) -> Option<Detail> {
        Some(detail::detail(&self.row_at(0, scene)?.item, self.moment, scene, areas(scene)[1]))
    }

    fn source(&self, scene: &Scene) -> Option<Location> {
        self.row_at(0, scene)?.item.source(scene.answers.snapshot()?)
    }

    fn selection_to_copy(&self, scene: &Scene) -> Option<String> {
        Some(self.row_at(0, scene)?.item.name().to_owned())
    }
}
