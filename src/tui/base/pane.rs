//! What a pane is.

use super::action::Action;
use super::boxes::Detail;
use super::canvas::Canvas;
use super::event::{Event, PaneId, Request};
use super::keys::{self, Binding, DOWN, ENTER, Key, KeySection, UP};
use super::scene::Scene;
use crate::diagnostic::Location;
use crate::view::text::Line;

pub type Handler<P> = fn(&mut P, &Scene) -> Vec<Request>;
pub type PaneBinding<P> = Binding<Handler<P>>;
pub type PaneKeys<P> = Vec<KeySection<Handler<P>>>;

pub trait Pane {
    /// While the pane is in view, these come before the global keys.
    fn keys(&self, scene: &Scene) -> PaneKeys<Self>
    where
        Self: Sized;

    fn handle(&mut self, event: Event, scene: &Scene) -> Vec<Request>;

    /// Draws all but the details.
    fn draw(&self, scene: &Scene, canvas: &mut Canvas);

    /// The app draws and scrolls these, in the same way for every pane.
    fn detail(&self, scene: &Scene) -> Option<Detail>;

    /// The line of a file that lies behind the selection.
    fn source(&self, scene: &Scene) -> Option<Location>;

    /// The selection, in the form that is most use elsewhere.
    fn selection_to_copy(&self, scene: &Scene) -> Option<String>;

    fn details_to_copy(&self, scene: &Scene) -> Option<Vec<Line>> {
        self.detail(scene).map(|detail| detail.lines)
    }

    /// Whether a worker has yet to answer what the pane asks now.
    fn is_waiting(&self, _scene: &Scene) -> bool {
        false
    }
}

/// A pane of any type. [`Pane::keys`] names the type, so `dyn Pane` cannot reach the keys.
pub trait AnyPane: Pane {
    fn key_table(&self, id: PaneId, scene: &Scene) -> Vec<KeySection<Action>>;

    fn press(&mut self, key: Key, scene: &Scene) -> Vec<Request>;
}

impl<P: Pane> AnyPane for P {
    fn key_table(&self, id: PaneId, scene: &Scene) -> Vec<KeySection<Action>> {
        let sections = self.keys(scene).into_iter();
        sections.map(|section| section.rebound(|key| Action::PaneKey(id, key))).collect()
    }

    fn press(&mut self, key: Key, scene: &Scene) -> Vec<Request> {
        keys::action(&self.keys(scene), key).map_or_else(Vec::new, |handler| handler(self, scene))
    }
}

impl<P: Pane> PaneBinding<P> {
    pub fn up_down(meaning: &'static str) -> Self {
        Self::new("↑ ↓  k j", meaning)
            .on(UP, |pane, scene| pane.handle(Event::Lines(-1), scene))
            .on(DOWN, |pane, scene| pane.handle(Event::Lines(1), scene))
    }

    pub fn enter(meaning: &'static str) -> Self {
        Self::new("Enter", meaning).on(ENTER, |pane, scene| pane.handle(Event::Open, scene))
    }
}
