//! Carries out what panes request, and goes from one pane to another.

use std::ops::RangeInclusive;

use crate::data::Cursor;
use crate::diagnostic::{Code, Diagnostic, Result, Subject};
use crate::tui::app::{App, Overlay};
use crate::tui::base::event::{Event, PaneId, Request};
use crate::tui::base::scene::Scene;
use crate::tui::base::scoring::ScoreScope;
use crate::tui::panes::Panes;
use crate::tui::prompt::Prompt;
use crate::workspace::Snapshot;

/// Lets a pane change, and then carries out its requests in order.
pub fn with_panes(app: &mut App, change: impl FnOnce(&mut Panes, &Scene) -> Vec<Request>) {
    let (panes, scene) = app.panes_in_scene();
    for request in change(panes, &scene) {
        carry_out(app, request);
    }
}

pub fn send(app: &mut App, id: PaneId, event: Event) {
    with_panes(app, |panes, scene| panes.get_mut(id).handle(event, scene));
}

fn carry_out(app: &mut App, request: Request) {
    match request {
        Request::Select(subject) => {
            (app.selection.subject, app.selection.detail_scroll) = (Some(subject), 0)
        }
        Request::SelectSlot(slot) => app.selection.slot = slot,
        Request::SelectRank(rank) => app.selection.cursor.rank = rank,
        Request::SelectMicro(micro) => app.selection.cursor.micro = micro,
        Request::JumpToSubject(subject) => jump_to_subject(app, subject),
        Request::JumpTo(id) => jump_to(app, id),
        Request::Focus(id) => app.in_view = id,
        Request::Unzoom => app.selection.is_zoomed = false,
        Request::ListFaultyRows(code) => app.panes.data.list_faulty_rows(code),
        Request::Notice(text) => app.notice = Some(text),
        Request::OpenSteps(steps) => {
            open_steps(app, steps).unwrap_or_else(|fault| app.notice = Some(fault.message))
        }
        Request::Score(scope) => app.answers.scoring.begin(scope),
        Request::ForgetScored if app.answers.scoring_progress().is_some() => {}
        Request::ForgetScored => app.answers.scoring.stop(),
        Request::Ask(question) => carry_out(app, Request::Suggest(question, String::new())),
        Request::Suggest(question, text) => {
            app.overlay = Overlay::Prompt(Prompt::for_question(question, text))
        }
    }
}

fn open_steps(app: &mut App, steps: RangeInclusive<usize>) -> Result<()> {
    let no_data =
        || Diagnostic::new(Code::BadArgument, "there is no data to look for the step's rows in");
    let loader = app.answers.loader().ok_or_else(no_data)?;
    let cursor = loader.at_log_step(*steps.end(), Cursor { micro: 0, ..app.scene().cursor() })?;
    let task = loader.whole_step(cursor, false)?.first().map_or(0, |batch| batch.task);
    let has_model = app.answers.snapshot().is_some_and(|snapshot| snapshot.plan.graph.has_model());
    app.selection.cursor = cursor;
    app.panes.data.list_steps(task, steps.clone(), has_model);
    if has_model {
        app.answers.scoring.begin(ScoreScope::Steps(steps));
    }
    jump_to(app, PaneId::Data);
    Ok(())
}

/// Switches pane, and brings the shared selection into view there.
pub fn show(app: &mut App, id: PaneId) {
    send(app, id, Event::Shown);
    app.selection.is_zoomed &= id == app.in_view;
    (app.in_view, app.came_from) = (id, None);
}

pub fn jump_to(app: &mut App, id: PaneId) {
    let from = app.in_view;
    show(app, id);
    app.came_from = Some(from);
}

/// Selects `subject` in the pane that shows it best.
pub fn jump_to_subject(app: &mut App, subject: Subject) {
    let pane = match &subject {
        &Subject::Row { task, row } => {
            app.panes.data.select(task, row);
            return jump_to(app, PaneId::Data);
        }
        Subject::Op(name) | Subject::Tensor(name)
            if app.answers.snapshot().is_some_and(|Snapshot { plan, .. }| {
                plan.graph.find(name).is_some()
                    && plan.annotations.tensors.iter().all(|tensor| tensor.name != *name)
            }) =>
        {
            PaneId::Graph
        }
        _ => PaneId::Layout,
    };
    app.selection.subject = Some(subject);
    jump_to(app, pane);
}

/// Leaves the zoom, or else returns from the last jump.
pub fn go_back(app: &mut App) {
    if app.selection.is_zoomed
        && app.pane().detail(&app.scene()).is_some_and(|detail| detail.can_zoom)
    {
        app.selection.is_zoomed = false;
    } else if let Some(id) = app.came_from.take() {
        app.in_view = id;
    }
}
