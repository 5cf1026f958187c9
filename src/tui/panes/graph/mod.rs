//! Graph: the traced exprs, folded by module. The debugger runs here.

pub mod debug;
mod detail;
mod draw;
mod find;
mod keys;
mod run;
mod state;
mod tree;

pub use state::GraphPane;

use crate::diagnostic::{Location, Subject};
use crate::plan::Mark;
use crate::tui::base::boxes::Detail;
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::{Event, Request};
use crate::tui::base::pane::{Pane, PaneKeys};
use crate::tui::base::scene::Scene;

impl Pane for GraphPane {
    fn keys(&self, scene: &Scene) -> PaneKeys<Self> {
        keys::table(self, scene)
    }

    fn handle(&mut self, event: Event, scene: &Scene) -> Vec<Request> {
        match (event, scene.selection.subject.clone()) {
            (Event::Lines(by), _) => self.move_by(by, scene),
            (Event::Open, _) => self.open(scene),
            (Event::Replied(keys::SEARCH, text), _) => {
                self.search = text;
                self.next_match(0, scene)
            }
            (
                Event::Shown,
                Some(
                    Subject::Field(name)
                    | Subject::Tensor(name)
                    | Subject::Op(name)
                    | Subject::Layer(name),
                ),
            ) if name != self.rows.expr.name => self.reveal(Mark::of_expr(name), scene),
            _ => Vec::new(),
        }
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas) {
        draw::draw(self, scene, canvas);
    }

    fn detail(&self, scene: &Scene) -> Option<Detail> {
        detail::detail(self, scene)
    }

    /// The line that a finding on the selected expr blames, or else the entry that lays it out.
    fn source(&self, scene: &Scene) -> Option<Location> {
        let (plan, point) = self.selected(scene)?;
        let findings = plan.marks().filter(|(id, _)| *id == point.expr);
        let blamed = findings.filter_map(|(_, finding)| finding.location.as_deref()).next();
        let entry = || plan.line_of(&plan.graph.expr(point.expr).name);
        blamed.or_else(entry).or_else(|| scene.answers.snapshot()?.line_of("plan")).cloned()
    }

    fn selection_to_copy(&self, scene: &Scene) -> Option<String> {
        self.selected(scene).map(|(plan, point)| plan.mark(point).name)
    }

    fn is_waiting(&self, scene: &Scene) -> bool {
        self.is_running(scene)
    }
}
