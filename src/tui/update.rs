//! How messages change the state. Nothing here waits or does I/O.

use super::act;
use super::app::{App, Effect, Generation, Message, Shown};
use super::changes::Changes;
use super::panes::{self, Pane};
use super::search::PickQuery;
use super::{debug, demo};
use crate::diagnostic::Problems;
use crate::workspace::Snapshot;

pub fn update(app: &mut App, message: Message) {
    let is_shown =
        |generation| app.shown.as_ref().is_some_and(|shown| shown.generation == generation);
    match message {
        Message::Input(events, _) => events.into_iter().for_each(|event| act::on(app, event)),
        Message::Continued => app.effects.push(Effect::Repaint),
        Message::Quit(status) => app.effects.push(Effect::Exit(Ok(status))),
        Message::FilesChanged => app.reload(),
        Message::NotWatched(fault) => app.watch_fault = Some(fault),
        Message::Loaded(generation, outcome, _) if generation == app.wanted => {
            demo::leave(app);
            loaded(app, generation, outcome);
            demo::arrive(app);
        }
        Message::Audited(generation, problems) if is_shown(generation) => {
            (app.audit, app.audited) = (None, Some(problems))
        }
        Message::Previewed(shown) if app.finished == Generation::default() => {
            app.shown = Some(shown)
        }
        Message::Picked(picked) if Some(&picked.query) == PickQuery::of(app).as_ref() => {
            let old = app.picked.replace(picked);
            let is_new = old.is_none_or(|old| Some(old.query.pick) != app.selection.pick);
            app.selection.row =
                panes::data::next_match(app, 0).filter(|_| is_new).unwrap_or(app.selection.row);
        }
        Message::Rows(page) if is_shown(page.query.generation) => {
            app.rows.iter().for_each(|old| app.changes.compare_rows(old, &page));
            app.rows = Some(page);
        }
        Message::Batch(page) if is_shown(page.query.generation) => {
            match (&app.batch, &page.no_gpu) {
                (Some(old), _) => app.changes.compare_batches(old, &page),
                // At the start this ends the app. After an edit it is a problem like any other.
                (None, Some(reason)) => app.effects.push(Effect::Exit(Err(reason.clone()))),
                (None, None) => {}
            }
            app.batch = Some(*page);
        }
        Message::Ran(page) if is_shown(page.query.generation) => debug::receive(app, *page),
        Message::Loaded(..)
        | Message::Ran(_)
        | Message::Previewed(_)
        | Message::Picked(_)
        | Message::Audited(..)
        | Message::Rows(_)
        | Message::Batch(_) => {}
    }
    act::copy_if_ready(app);
}

fn loaded(app: &mut App, generation: Generation, outcome: Result<Shown, Problems>) {
    (app.finished, app.notice) = (generation, None);
    let shown = match outcome {
        Ok(shown) => shown,
        Err(problems) => return app.stale = Some(problems),
    };
    match app.snapshot().filter(|_| !app.is_preview()) {
        Some(old) => {
            // The first step of a capture that was being waited for.
            let has_arrived = old.recorded.is_empty() && !shown.snapshot.recorded.is_empty();
            app.changes = Changes::between(&old.plan, &shown.snapshot.plan);
            app.pane = if has_arrived { Pane::Layout } else { app.pane };
        }
        None => app.pane = first_pane(&shown.snapshot).unwrap_or(app.pane),
    }
    app.rows.take_if(|_| shown.snapshot.tasks().is_empty());
    (app.shown, app.stale, app.audited) = (Some(shown), None, None);
}

/// Where there are no rows to open on, the pane that has something to show.
fn first_pane(snapshot: &Snapshot) -> Option<Pane> {
    let filled = [
        (Pane::Layout, !snapshot.recorded.is_empty()),
        (Pane::Graph, !snapshot.plan.graph.class.is_empty()),
        (Pane::Layout, !snapshot.plan.tensors.is_empty()),
        (Pane::Problems, !snapshot.problems.is_empty()),
    ];
    let has_no_data = snapshot.loader.as_ref().is_ok_and(|loader| loader.tasks.is_empty());
    filled.into_iter().find(|&(_, is_filled)| is_filled && has_no_data).map(|(pane, _)| pane)
}
