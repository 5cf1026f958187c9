//! Problems: every diagnostic, with its source line.

use ratatui::layout::{Constraint, Layout, Rect};

use crate::diagnostic::{Diagnostic, Location, Subject};
use crate::tui::base::boxes::{Detail, inner, placeholder};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::{Event, Request};
use crate::tui::base::keys::KeySection;
use crate::tui::base::list::{List, moved};
use crate::tui::base::pane::{Pane, PaneBinding, PaneKeys};
use crate::tui::base::scene::Scene;
use crate::view::problem;

type Binding = PaneBinding<ProblemsPane>;

#[derive(Default)]
pub struct ProblemsPane {
    index: usize,
}

impl ProblemsPane {
    fn selected<'a>(&self, problems: &'a [Diagnostic]) -> Option<&'a Diagnostic> {
        problems.get(moved(self.index, 0, problems.len()))
    }
}

fn areas(scene: &Scene, problems: usize) -> [Rect; 2] {
    let list = (problems + 2).min(usize::from(scene.area.height) / 2);
    Layout::vertical([Constraint::Length(list as u16), Constraint::Fill(1)]).areas(scene.area)
}

fn open(problem: &Diagnostic) -> Vec<Request> {
    match problem.subject.clone() {
        Some(row @ Subject::Row { .. }) if problem.rows.len() > 1 => {
            vec![Request::JumpToSubject(row), Request::ListFaultyRows(problem.code)]
        }
        Some(subject) => vec![Request::JumpToSubject(subject)],
        None => {
            vec![Request::Notice("this problem is not about a row, a tensor or an expr".into())]
        }
    }
}

impl Pane for ProblemsPane {
    fn keys(&self, _scene: &Scene) -> PaneKeys<Self> {
        let bindings = [
            Binding::up_down("previous or next problem").hint("↑↓", "problem"),
            Binding::enter("jump to its row, tensor or expr").hint("Enter", "jump to it"),
        ];
        vec![KeySection::new("The Problems pane", bindings)]
    }

    fn handle(&mut self, event: Event, scene: &Scene) -> Vec<Request> {
        let problems = scene.problems();
        match event {
            Event::Lines(by) => {
                self.index = moved(self.index, by, problems.len());
                Vec::new()
            }
            Event::Open => {
                self.index = moved(self.index, 0, problems.len());
                problems.get(self.index).map_or_else(Vec::new, open)
            }
            _ => Vec::new(),
        }
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas) {
        let problems = scene.problems();
        if problems.is_empty() {
            let verdict = if scene.answers.audited.is_none() {
                "None so far; not all of the data has been read."
            } else {
                "None found."
            };
            return placeholder(canvas, scene.area, "Problems", verdict);
        }
        let (count, area) = (problems.len(), areas(scene, problems.len())[0]);
        let (title, selected) =
            (problem::tally(&problems).to_string(), Some(moved(self.index, 0, count)));
        List::new(&title, count, selected).draw(canvas, area, |index| {
            (problem::one_line(&problems[index], List::width(area)), false)
        });
    }

    fn detail(&self, scene: &Scene) -> Option<Detail> {
        let problems = scene.problems();
        let (selected, area) = (self.selected(&problems)?, areas(scene, problems.len())[1]);
        let lines = problem::in_full(selected, inner(area).width.into());
        Some(Detail { can_zoom: false, ..Detail::new(area, selected.code().to_owned(), lines) })
    }

    fn source(&self, scene: &Scene) -> Option<Location> {
        self.selected(&scene.problems())?.location.as_deref().cloned()
    }

    fn selection_to_copy(&self, scene: &Scene) -> Option<String> {
        Some(self.selected(&scene.problems())?.to_string())
    }
}
