//! Data: a task's rows and their lengths, and the selected row at each stage.

mod draw;
mod pick;
mod rows;
mod state;

pub use pick::{PickQuery, Picked};
pub use rows::{RowsPage, RowsQuery};
pub use state::DataPane;

use self::pick::Pick;
use crate::diagnostic::Location;
use crate::formats::Datum;
use crate::tui::base::boxes::Detail;
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::{Event, PaneId, Question, Request};
use crate::tui::base::keys::{ESC, KeySection, LEFT, RIGHT};
use crate::tui::base::pane::{Pane, PaneBinding, PaneKeys};
use crate::tui::base::scene::Scene;
use crate::tui::base::source::row_source;

type Binding = PaneBinding<DataPane>;

const SEARCH: Question =
    Question { asker: PaneId::Data, label: "search: ", placeholder: "text in any column" };
const FILTER: Question = Question { label: "only rows with: ", ..SEARCH };

impl Pane for DataPane {
    fn keys(&self, scene: &Scene) -> PaneKeys<Self> {
        let has_pick = self.pick.is_some();
        let mixes_tasks = scene.answers.loader().is_some_and(|loader| loader.is_endless());
        let bindings = [
            Binding::up_down("previous or next row").hint("↑↓", "row"),
            Binding::new("← →  h l", "previous or next task")
                .on(LEFT, |pane, scene| pane.change_task(-1, scene))
                .on(RIGHT, |pane, scene| pane.change_task(1, scene))
                .hint_if(mixes_tasks && !has_pick, "←→", "task"),
            Binding::new("/", "search the rows, from any pane but Graph")
                .on(['/'], |_, _| vec![Request::Ask(SEARCH)])
                .in_any_pane()
                .hint_if(!has_pick, "/", "search"),
            Binding::new("n N", "next or previous match")
                .on(['n'], |pane, scene| pane.go_to_match(1, scene))
                .on(['N'], |pane, scene| pane.go_to_match(-1, scene))
                .when(has_pick)
                .hint_if(self.is_searching(), "n N", "match"),
            Binding::new("&", "only the rows with some text, from any pane")
                .on(['&'], |_, _| vec![Request::Ask(FILTER)])
                .in_any_pane()
                .hint_if(!has_pick, "&", "filter"),
            Binding::new("x", "some rows at random, from any pane")
                .on(['x'], |pane, _| pane.sample())
                .in_any_pane()
                .hint_if(!has_pick, "x", "sample"),
            Binding::new("Esc", "end the search, the filter or the sample")
                .on(ESC, |pane, _| pane.set_pick(None))
                .when(has_pick)
                .hint("Esc", if self.is_searching() { "end the search" } else { "all rows" }),
        ];
        vec![KeySection::new("The Data pane", bindings)]
    }

    fn handle(&mut self, event: Event, scene: &Scene) -> Vec<Request> {
        match event {
            Event::Lines(by) => self.move_by(by, scene),
            Event::Replied(SEARCH, text) => self.set_pick(text.map(Pick::Search)),
            Event::Replied(FILTER, text) => self.set_pick(text.map(Pick::Filter)),
            _ => Vec::new(),
        }
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas) {
        draw::draw(self, scene, canvas);
    }

    fn detail(&self, scene: &Scene) -> Option<Detail> {
        let task = self.task(scene)?;
        let page = self.page_of(task).filter(|page| page.query.row < task.file.len());
        let title = page.map(|page| {
            format!("row {}, {}", page.query.row, task.file.location(page.query.row).short())
        });
        let lines = page.map(|page| page.detail.clone()).unwrap_or_default();
        Some(Detail::new(state::areas(scene)[1], title.unwrap_or("row".to_owned()), lines))
    }

    fn source(&self, scene: &Scene) -> Option<Location> {
        let listed = self.listed(scene)?;
        Some(row_source(listed.task, listed.row(listed.selected)))
    }

    fn selection_to_copy(&self, _scene: &Scene) -> Option<String> {
        Some(Datum::from(self.page.as_ref()?.row.clone()?).to_string())
    }

    fn is_waiting(&self, scene: &Scene) -> bool {
        (self.pick_query(scene).is_some() && self.found(scene).is_none())
            || self.page.as_ref().map(|page| &page.query) != self.rows_query(scene).as_ref()
    }
}
