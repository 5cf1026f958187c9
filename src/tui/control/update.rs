//! How messages change the state.

use super::copy::copy_if_ready;
use super::{events, navigate, tour};
use crate::diagnostic::Problems;
use crate::tui::app::{App, Effect};
use crate::tui::base::changes::Changes;
use crate::tui::base::event::PaneId;
use crate::tui::base::loaded::{Generation, Shown};
use crate::tui::message::Message;
use crate::workspace::Snapshot;

pub fn update(app: &mut App, message: Message) {
    let is_shown = |generation| app.answers.generation() == Some(generation);
    match message {
        Message::Input(inputs, _) => inputs.into_iter().for_each(|event| events::on(app, event)),
        Message::Continued => app.effects.push(Effect::Repaint),
        Message::Quit(status) => app.effects.push(Effect::Exit(Ok(status))),
        Message::FilesChanged => app.reload(),
        Message::NotWatched(fault) => app.answers.watch_fault = Some(fault),
        Message::Loaded(generation, outcome, _) if generation == app.wanted => {
            tour::leave(app);
            loaded(app, generation, outcome);
            tour::arrive(app);
        }
        Message::Audited(generation, problems) if is_shown(generation) => {
            (app.answers.audit, app.answers.audited) = (None, Some(problems))
        }
        Message::Previewed(shown) if app.finished == Generation::default() => {
            app.answers.shown = Some(shown)
        }
        Message::Listed(listing) => {
            navigate::with_panes(app, |panes, scene| panes.data.receive(listing, scene))
        }
        Message::Scored(report) if is_shown(report.query.generation) => {
            if let Some(Err(fault)) = &report.ending {
                let help = fault.help.as_ref().map(|help| format!("; {help}"));
                app.notice =
                    Some(format!("not scored: {}{}", fault.message, help.unwrap_or_default()));
                app.answers.scoring.stop();
            }
            app.answers.scoring.receive(report)
        }
        Message::Saved(outcome) => (app.panes.data.saving, app.notice) = (None, Some(outcome)),
        Message::LogChanged => app.panes.loss.changes += 1,
        Message::Logged(logged, _) => app.panes.loss.receive(logged),
        Message::StepRows(rows) => app.panes.mesh.rows = Some(rows),
        Message::Rows(page) if is_shown(page.query.generation) => {
            if let Some(rows) = app.panes.data.page.as_ref().and_then(|old| page.changed_since(old))
            {
                app.answers.changes.mark_rows(rows);
            }
            app.panes.data.page = Some(page);
        }
        Message::Batch(query, page) if is_shown(query.generation) => {
            match (&app.answers.batch_page, &page.no_gpu) {
                (Some(old), _) => app.answers.changes.compare_batches(old, &page),
                // At the start this ends the app. After an edit it is a problem like any other.
                (None, Some(reason)) => app.effects.push(Effect::Exit(Err(reason.clone()))),
                (None, None) => {}
            }
            (app.panes.batch.answered, app.answers.batch_page) = (Some(query), Some(*page));
        }
        Message::Ran(page) if is_shown(page.query.generation) => {
            navigate::with_panes(app, |panes, scene| panes.graph.receive(*page, scene))
        }
        Message::Loaded(..)
        | Message::Ran(_)
        | Message::Scored(_)
        | Message::Previewed(_)
        | Message::Audited(..)
        | Message::Rows(_)
        | Message::Batch(..) => {}
    }
    tour::press_keys(app);
    copy_if_ready(app);
}

fn loaded(app: &mut App, generation: Generation, outcome: Result<Shown, Problems>) {
    (app.finished, app.notice) = (generation, None);
    let shown = match outcome {
        Ok(shown) => shown,
        Err(problems) => return app.answers.stale = Some(problems),
    };
    match app.answers.snapshot().filter(|_| !app.answers.is_preview()) {
        Some(old) => {
            // The first step of a capture that was being waited for.
            let has_arrived = old.recorded.is_empty() && !shown.snapshot.recorded.is_empty();
            app.answers.changes = Changes::between(old, &shown.snapshot);
            app.in_view = if has_arrived { PaneId::Layout } else { app.in_view };
        }
        None => app.in_view = first_pane(&shown.snapshot).unwrap_or(app.in_view),
    }
    app.panes.data.page.take_if(|_| shown.snapshot.tasks().is_empty());
    (app.answers.shown, app.answers.stale, app.answers.audited) = (Some(shown), None, None);
}

/// Where there are no rows to open on, the pane that has something to show.
fn first_pane(snapshot: &Snapshot) -> Option<PaneId> {
    let filled = [
        (PaneId::Layout, !snapshot.recorded.is_empty()),
        (PaneId::Graph, snapshot.plan.graph.has_model()),
        (PaneId::Layout, !snapshot.plan.annotations.tensors.is_empty()),
        (PaneId::Loss, snapshot.log.is_some()),
        (PaneId::Problems, !snapshot.problems.is_empty()),
    ];
    let has_no_data = snapshot.loader.as_ref().is_ok_and(|loader| loader.tasks.is_empty());
    filled.into_iter().find(|&(_, is_filled)| is_filled && has_no_data).map(|(pane, _)| pane)
}
