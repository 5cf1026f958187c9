//! Problems: every diagnostic, with its source line.

use ratatui::layout::{Constraint, Layout, Rect};

use super::{Detail, List, body, inner, jump, placeholder};
use crate::diagnostic::{Diagnostic, Subject};
use crate::tui::app::{App, moved};
use crate::tui::canvas::Canvas;
use crate::tui::keys::Action;
use crate::tui::search::Pick;
use crate::view::problem;

fn areas(app: &App, problems: usize) -> [Rect; 2] {
    let body = body(app);
    let list = (problems + 2).min(usize::from(body.height) / 2);
    Layout::vertical([Constraint::Length(list as u16), Constraint::Fill(1)]).areas(body)
}

pub fn draw(app: &App, canvas: &mut Canvas) {
    let problems = app.problems();
    if problems.is_empty() {
        let verdict = if app.audited.is_none() {
            "None so far; not all of the data has been read."
        } else {
            "None found."
        };
        return placeholder(app, canvas, "Problems", verdict);
    }
    let (count, area) = (problems.len(), areas(app, problems.len())[0]);
    let (title, selected) =
        (problem::tally(&problems).to_string(), Some(moved(app.selection.problem, 0, count)));
    List::new(&title, count, selected).draw(canvas, area, |index| {
        (problem::one_line(&problems[index], List::width(area)), false)
    });
}

pub(super) fn selected(app: &App) -> Option<Diagnostic> {
    let problems = app.problems();
    problems.get(moved(app.selection.problem, 0, problems.len())).cloned()
}

pub(super) fn detail(app: &App) -> Option<Detail> {
    let (selected, area) = (selected(app)?, areas(app, app.problems().len())[1]);
    Some(Detail {
        area,
        title: selected.code().to_owned(),
        lines: problem::in_full(&selected, inner(area).width.into()),
    })
}

pub(super) fn act(app: &mut App, action: Action) -> Option<()> {
    let problems = app.problems();
    let by = if let Action::Lines(by) = action { by } else { 0 };
    app.selection.problem = moved(app.selection.problem, by, problems.len());
    if action == Action::Open {
        let problem = problems.get(app.selection.problem)?;
        match problem.subject.clone() {
            Some(row @ Subject::Row { .. }) if problem.rows.len() > 1 => {
                jump(app, row);
                app.selection.pick = Some(Pick::Faulty(problem.code));
            }
            Some(subject) => jump(app, subject),
            None => {
                app.notice = Some("this problem is not about a row, a tensor or an expr".to_owned())
            }
        }
    }
    Some(())
}
