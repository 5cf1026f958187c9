//! Data: a task's rows, to look at, sort, mark and save, and the selected row at each stage.

mod draw;
mod keys;
mod listing;
mod marks;
mod rows;
mod state;
mod triage;

pub use listing::{ListQuery, Lister, Listing};
pub use marks::SaveQuery;
pub use rows::{RowsPage, RowsQuery};
pub use state::DataPane;

use self::listing::{Pick, SortKey};
use self::state::Beside;
use crate::diagnostic::Location;
use crate::formats::Datum;
use crate::tui::base::boxes::Detail;
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::{Event, Request};
use crate::tui::base::pane::{Pane, PaneKeys};
use crate::tui::base::scene::Scene;
use crate::tui::base::source::row_source;

impl Pane for DataPane {
    fn keys(&self, scene: &Scene) -> PaneKeys<Self> {
        keys::table(self, scene)
    }

    fn handle(&mut self, event: Event, scene: &Scene) -> Vec<Request> {
        match event {
            Event::Lines(by) => self.move_by(by, scene),
            Event::Replied(keys::SEARCH, text) => self.set_pick(text.map(Pick::Search)),
            Event::Replied(keys::FILTER, text) => self.set_pick(text.map(Pick::Filter)),
            Event::Replied(keys::SORT, name) => {
                self.sort_by(name.map(|name| SortKey::named(name.trim())))
            }
            Event::Replied(keys::SAVE_KEPT, Some(name)) => self.save(false, &name, scene),
            Event::Replied(keys::SAVE_MARKED, Some(name)) => self.save(true, &name, scene),
            _ => Vec::new(),
        }
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas) {
        draw::draw(self, scene, canvas);
    }

    fn detail(&self, scene: &Scene) -> Option<Detail> {
        draw::detail(self, scene)
    }

    fn source(&self, scene: &Scene) -> Option<Location> {
        let listed = self.listed(scene)?;
        Some(row_source(listed.task, listed.row(listed.selected)))
    }

    fn selection_to_copy(&self, scene: &Scene) -> Option<String> {
        match self.beside {
            Beside::Command => draw::command(self, scene),
            _ => Some(Datum::from(self.page.as_ref()?.row.clone()?).to_string()),
        }
    }

    fn is_waiting(&self, scene: &Scene) -> bool {
        self.saving.is_some()
            || self.awaits_list(scene)
            || self.page.as_ref().map(|page| &page.query) != self.rows_query(scene).as_ref()
    }
}
