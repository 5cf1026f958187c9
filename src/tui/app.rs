//! All the state, and the scene that the panes get of it.

use ratatui::layout::{Constraint, Layout, Rect, Size};

use super::base::action::Copied;
use super::base::answers::Answers;
use super::base::canvas::Targets;
use super::base::event::PaneId;
use super::base::loaded::Generation;
use super::base::pane::AnyPane;
use super::base::scene::{Scene, Selection};
use super::demo::tour::Tour;
use super::panes::Panes;
use super::prompt::Prompt;
use super::remarks::remarks;
use crate::config::Override;
use crate::diagnostic::{Diagnostic, Location};
use crate::view::gallery::Graphics;
use crate::view::text::Line;
use crate::workspace::Origin;

/// Below this width, the tabs take a line of their own.
const ONE_LINE_HEADER: u16 = 150;

/// What only the owner of the terminal can do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Edit(Location),
    Copy(String),
    Suspend,
    Repaint,
    /// The status to end with, or why the app cannot run.
    Exit(Result<u8, Diagnostic>),
}

#[derive(Default)]
pub enum Overlay {
    #[default]
    None,
    /// With the number of its page.
    Help(usize),
    /// The demo's, with the selected scenario.
    Menu(usize),
    Prompt(Prompt),
}

#[derive(Default)]
pub struct App {
    pub origin: Origin,
    /// Overrides that were typed at the prompt.
    pub what_ifs: Vec<Override>,
    pub history: Vec<String>,
    /// `None` outside the demo.
    pub tour: Option<Tour>,
    pub size: Size,
    pub has_mouse: bool,
    pub graphics: Graphics,
    /// Those of the last drawing.
    pub targets: Targets,
    pub panes: Panes,
    pub in_view: PaneId,
    /// Where Esc returns to after a jump.
    pub came_from: Option<PaneId>,
    pub overlay: Overlay,
    pub selection: Selection,
    /// A line that stays until the next key.
    pub notice: Option<String>,
    pub effects: Vec<Effect>,
    /// A copy that waits until what it is to copy is on screen.
    pub copy: Option<Copied>,

    pub wanted: Generation,
    /// The newest load that has finished, well or badly.
    pub finished: Generation,
    /// The user has asked for the next load, so it reads every file again.
    pub distrusts_caches: bool,
    pub answers: Answers,
}

impl App {
    pub fn reload(&mut self) {
        self.wanted.0 += 1;
    }

    pub fn pane(&self) -> &dyn AnyPane {
        self.panes.get(self.in_view)
    }

    pub fn scene(&self) -> Scene<'_> {
        let ran = self.panes.graph.debugger.ran(&self.answers);
        Scene {
            answers: &self.answers,
            selection: &self.selection,
            run_problems: ran.map(|ran| ran.problems.clone()).unwrap_or_default(),
            departed: ran
                .and_then(|ran| ran.departs.clone())
                .map(|(ranks, _)| ranks)
                .unwrap_or_default(),
            area: self.bands()[1],
            screen: self.size,
        }
    }

    /// The panes to change, beside the scene to read.
    pub fn panes_in_scene(&mut self) -> (&mut Panes, Scene<'_>) {
        let Scene { run_problems, departed, area, screen, .. } = self.scene();
        let (answers, selection) = (&self.answers, &self.selection);
        (&mut self.panes, Scene { answers, selection, run_problems, departed, area, screen })
    }

    /// Whether some of what is on screen is about to be replaced.
    pub fn is_waiting(&self) -> bool {
        let scene = self.scene();
        self.finished != self.wanted
            || PaneId::ALL.iter().any(|&id| self.panes.get(id).is_waiting(&scene))
    }

    /// Whether the screen shows a count that goes up by itself.
    pub fn is_busy(&self) -> bool {
        self.answers.progress().is_some() || self.panes.graph.is_running(&self.scene())
    }

    pub fn remarks(&self) -> Vec<Line> {
        let tour = self.tour.as_ref().filter(|_| !matches!(self.overlay, Overlay::Menu(_)));
        remarks(tour, &self.what_ifs, self.answers.snapshot(), self.size)
    }

    /// The header, the body and the footer.
    pub fn bands(&self) -> [Rect; 3] {
        let header = Constraint::Length(if self.size.width < ONE_LINE_HEADER { 2 } else { 1 });
        let footer = Constraint::Length(self.remarks().len() as u16 + 2);
        Layout::vertical([header, Constraint::Fill(1), footer]).areas(Rect::from(self.size))
    }
}
