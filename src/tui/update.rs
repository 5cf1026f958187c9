//! How messages change the state. Nothing here waits or does I/O.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::app::{App, Generation, Message, Overlay, Shown, moved};
use super::changes::Changes;
use super::debug::{self, Command};
use super::keys::{self, Action, Prompt};
use super::panes::{self, Pane};
use super::search::{Pick, PickQuery};
use crate::diagnostic::{Problems, Subject};

const MAX_PROMPT: usize = 240;

pub fn update(app: &mut App, message: Message) {
    let is_shown =
        |generation| app.shown.as_ref().is_some_and(|shown| shown.generation == generation);
    match message {
        Message::Key(key) => press(app, key),
        Message::Resized(size) => app.size = size,
        Message::Quit(status) => app.exit = Some(Ok(status)),
        Message::FilesChanged => app.wanted.0 += 1,
        Message::Loaded(generation, outcome, _) if generation == app.wanted => {
            loaded(app, generation, outcome)
        }
        Message::Audited(generation, problems) if is_shown(generation) => {
            (app.audit, app.audited) = (None, Some(problems))
        }
        Message::Previewed(shown) if app.finished == Generation::default() => {
            app.shown = Some(shown)
        }
        Message::Picked(picked) if Some(&picked.query) == PickQuery::of(app).as_ref() => {
            let is_new = app
                .picked
                .replace(picked)
                .is_none_or(|old| Some(old.query.pick) != app.selection.pick);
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
                (None, Some(reason)) => app.exit = Some(Err(reason.clone())),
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
}

fn loaded(app: &mut App, generation: Generation, outcome: Result<Shown, Problems>) {
    (app.finished, app.notice) = (generation, None);
    match outcome {
        Ok(shown) => {
            match app.snapshot().filter(|_| !app.is_preview()) {
                Some(old) => app.changes = Changes::between(&old.plan, &shown.snapshot.plan),
                None if shown.snapshot.tasks().is_empty()
                    && !shown.snapshot.recorded.is_empty() =>
                {
                    app.pane = Pane::Layout
                }
                None if shown.snapshot.tasks().is_empty()
                    && !shown.snapshot.plan.graph.class.is_empty() =>
                {
                    app.pane = Pane::Graph
                }
                None => {}
            }
            // The first step of a capture that was being waited for.
            if app.snapshot().is_some_and(|old| old.recorded.is_empty())
                && !shown.snapshot.recorded.is_empty()
            {
                app.pane = Pane::Layout;
            }
            app.rows.take_if(|_| shown.snapshot.tasks().is_empty());
            (app.shown, app.stale, app.audited) = (Some(shown), None, None);
        }
        Err(problems) => app.stale = Some(problems),
    }
}

fn press(app: &mut App, key: KeyEvent) {
    app.notice = None;
    let action = match keys::action(key, app.pane == Pane::Graph) {
        // During a search, `n` is the next match, as it is everywhere else.
        Some(Action::Debug(Command::Move(_)))
            if key.code == KeyCode::Char('n') && app.selection.search.is_some() =>
        {
            Some(Action::NextMatch(1))
        }
        action => action,
    };
    match std::mem::take(&mut app.overlay) {
        Overlay::Prompt(prompt, text) if key.modifiers != KeyModifiers::CONTROL => {
            type_in(app, prompt, text, key.code)
        }
        Overlay::Help(true) if action == Some(Action::Help) => app.overlay = Overlay::Help(false),
        Overlay::Help(_) if action != Some(Action::Quit) || key.code == KeyCode::Char('q') => {}
        _ => action.into_iter().for_each(|action| act(app, action)),
    }
}

fn act(app: &mut App, action: Action) {
    let (cursor, pane) = (app.cursor(), app.pane);
    if !matches!(action, Action::ScrollDetail(_) | Action::Rank(_)) {
        app.selection.detail_scroll = 0;
    }
    match action {
        Action::Show(index) => panes::show(app, Pane::ALL[index]),
        Action::NextPane(by) => {
            let index = (pane as isize + by).rem_euclid(Pane::ALL.len() as isize);
            panes::show(app, Pane::ALL[index as usize]);
        }
        Action::Back if pane == Pane::Batch && app.selection.slot.is_some() => {
            app.selection.slot = None
        }
        Action::Back if pane == Pane::Data && app.selection.pick.is_some() => {
            app.selection.pick = None
        }
        Action::Back if pane == Pane::Graph && app.is_running() => debug::cancel(app),
        Action::Back if pane == Pane::Graph && app.selection.search.is_some() => {
            app.selection.search = None
        }
        Action::Back => app.pane = app.came_from.take().unwrap_or(pane),
        Action::HalfPages(by) => {
            pane.act(app, Action::Lines(by * (app.size.height as isize / 2 - 3).max(1)))
        }
        Action::ScrollDetail(by) => {
            app.selection.detail_scroll =
                moved(app.selection.detail_scroll, 3 * by, pane.detail_overflow(app) + 1);
        }
        Action::Step(by) => app.selection.cursor.step = moved(cursor.step, by, app.steps()),
        Action::Rank(by) => app.selection.cursor.rank = moved(cursor.rank, by, app.ranks()),
        Action::Epoch(by) => app.selection.cursor.epoch = cursor.epoch.saturating_add_signed(by),
        Action::Micro(by) => {
            app.selection.cursor.micro = moved(cursor.micro, by, app.micro_batches(cursor.step))
        }
        Action::Prompt(prompt) => app.overlay = Overlay::Prompt(prompt, String::new()),
        Action::Sample => {
            let seed = if let Some(Pick::Sample(last)) = app.selection.pick {
                last.wrapping_add(1)
            } else {
                0
            };
            (app.pane, app.selection.pick) = (Pane::Data, Some(Pick::Sample(seed)));
        }
        Action::Cancel => app.audit.take().iter().for_each(|audit| audit.cancel()),
        Action::Help => app.overlay = Overlay::Help(pane == Pane::Graph),
        Action::Debug(command) => _ = debug::act(app, command),
        Action::Reload => app.wanted.0 += 1,
        Action::Quit => app.exit = Some(Ok(0)),
        Action::Lines(_)
        | Action::Sideways(_)
        | Action::Open
        | Action::OtherView
        | Action::Flatten
        | Action::Follow(_)
        | Action::NextMatch(_) => pane.act(app, action),
    }
}

fn type_in(app: &mut App, prompt: Prompt, mut text: String, key: KeyCode) {
    match key {
        KeyCode::Enter if prompt == Prompt::GoTo => {
            let (word, rest) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
            let outcome = debug::command(app, word, rest.trim())
                .unwrap_or_else(|| go_to(app, &text).map(|()| String::new()));
            return app.notice =
                Some(outcome.unwrap_or_else(|reason| reason)).filter(|said| !said.is_empty());
        }
        KeyCode::Enter if prompt == Prompt::Search && app.pane == Pane::Graph => {
            app.selection.search = Some(text).filter(|text| !text.is_empty());
            panes::graph::next_match(app, 0);
            return;
        }
        KeyCode::Enter => {
            let pick = if prompt == Prompt::Search { Pick::Search } else { Pick::Filter };
            return (app.pane, app.selection.pick) =
                (Pane::Data, Some(text).filter(|text| !text.is_empty()).map(pick));
        }
        KeyCode::Esc => return,
        KeyCode::Backspace => drop(text.pop()),
        KeyCode::Char(c) if text.len() < MAX_PROMPT => text.push(c),
        _ => {}
    }
    app.overlay = Overlay::Prompt(prompt, text);
}

/// Follows pairs such as `step 500 rank 3`.
fn go_to(app: &mut App, text: &str) -> Result<(), String> {
    let usage =
        || format!("cannot go to `{text}`: write step, rank, epoch or row, and then a number");
    for pair in text.split_whitespace().collect::<Vec<_>>().chunks(2) {
        let [what, number] = pair else { return Err(usage()) };
        let number: usize = number.replace([',', '_'], "").parse().map_err(|_| usage())?;
        let below = |count: usize| match count.checked_sub(1) {
            Some(last) if number <= last => Ok(number),
            Some(last) => Err(format!("there is no {what} {number}: the last is {last}")),
            None => Err(format!("there is no {what} to go to")),
        };
        match what.to_lowercase().as_str() {
            "step" => app.selection.cursor.step = below(app.steps())?,
            "rank" => app.selection.cursor.rank = below(app.ranks())?,
            "epoch" => app.selection.cursor.epoch = number,
            "row" => {
                let (task, rows) =
                    panes::data::task(app).map_or((0, 0), |task| (task.index, task.file.len()));
                panes::jump(app, Subject::Row { task, row: below(rows)? });
            }
            _ => return Err(usage()),
        }
    }
    Ok(())
}
