//! What keys and clicks do.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::app::{App, Effect, Overlay, moved};
use super::debug::{self, Command};
use super::demo::{self, Place, SCENARIOS};
use super::keys::{self, Action, Copied, Group};
use super::panes::{self, Pane};
use super::prompt;
use super::search::Pick;
use crate::diagnostic::{Location, words};
use crate::workspace::Origin;

/// Terminals drop an OSC 52 sequence that is much longer.
const MAX_COPY_BYTES: usize = 64 << 10;

pub fn on(app: &mut App, event: Event) {
    match event {
        Event::Key(key) if key.kind == KeyEventKind::Release => {}
        // A terminal sends Alt as Esc, so Esc and a quick key arrive like this. Nothing uses Alt.
        Event::Key(key @ KeyEvent { code: KeyCode::Char(_), .. })
            if key.modifiers.contains(KeyModifiers::ALT) =>
        {
            press(app, KeyCode::Esc.into());
            press(app, KeyEvent { modifiers: key.modifiers - KeyModifiers::ALT, ..key });
        }
        Event::Key(key) => press(app, key),
        Event::Paste(text) => match std::mem::take(&mut app.overlay) {
            Overlay::Prompt(prompt) => prompt.paste(app, &text),
            other => app.overlay = other,
        },
        Event::Mouse(mouse) => {
            if let Some(action) = app.targets.action(mouse) {
                app.notice = None;
                match std::mem::take(&mut app.overlay) {
                    Overlay::None => act(app, action),
                    Overlay::Menu(selected) => act_in_menu(app, selected, action),
                    Overlay::Help(_) => {}
                    typing @ Overlay::Prompt(_) => app.overlay = typing,
                }
            }
        }
        Event::Resize(width, height) => app.size = (width, height).into(),
        _ => {}
    }
}

fn press(app: &mut App, key: KeyEvent) {
    app.notice = None;
    let action = match keys::action(key, app) {
        // During a search, `n` is the next match, as it is everywhere else.
        Some(Action::Debug(Command::Move(_)))
            if key.code == KeyCode::Char('n') && app.selection.search.is_some() =>
        {
            Some(Action::NextMatch(1))
        }
        action => action,
    };
    let is_control = key.modifiers == KeyModifiers::CONTROL;
    if let Some(action @ (Action::Quit | Action::Suspend)) = action.filter(|_| is_control) {
        return act(app, action);
    }
    match (std::mem::take(&mut app.overlay), action) {
        (Overlay::Prompt(prompt), _) => prompt.press(app, key),
        (Overlay::Help(shown), Some(Action::Help)) => {
            let next = Group::of(app).into_iter().skip_while(|&group| group != shown).nth(1);
            app.overlay = next.map_or(Overlay::None, Overlay::Help);
        }
        (Overlay::Menu(selected), Some(action)) => act_in_menu(app, selected, action),
        (Overlay::None, Some(action)) => act(app, action),
        _ => {}
    }
}

/// What the menu has no use for closes it, and goes to the panes.
fn act_in_menu(app: &mut App, selected: usize, action: Action) {
    match action {
        Action::Lines(by) => app.overlay = Overlay::Menu(moved(selected, by, SCENARIOS.len())),
        Action::Open | Action::Tour(1) => act(app, Action::Scenario(selected)),
        Action::Back | Action::Menu => {}
        _ => {
            demo::stay(app);
            act(app, action)
        }
    }
}

fn act(app: &mut App, action: Action) {
    (app.copy, app.changes.is_read) = (None, true);
    let (cursor, pane) = (app.cursor(), app.pane);
    if !matches!(action, Action::ScrollDetail(_) | Action::Rank(_) | Action::Copy(_)) {
        app.selection.detail_scroll = 0;
    }
    match action {
        Action::Show(index) => panes::show(app, Pane::ALL[index]),
        Action::NextPane(by) => {
            let index = (pane as isize + by).rem_euclid(Pane::ALL.len() as isize);
            panes::show(app, Pane::ALL[index as usize]);
        }
        Action::Back => go_back(app),
        Action::Zoom => app.selection.is_zoomed ^= true,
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
        Action::Prompt(purpose) => prompt::open(app, purpose),
        Action::Sample => {
            let seed = match app.selection.pick {
                Some(Pick::Sample(last)) => last.wrapping_add(1),
                _ => 0,
            };
            (app.pane, app.selection.pick) = (Pane::Data, Some(Pick::Sample(seed)));
            app.selection.is_zoomed = false;
        }
        Action::Edit if app.stale.is_some() => edit(app, fault_line(app)),
        Action::Edit => edit(app, pane.source(app)),
        Action::EditConfig => edit(app, demo::line_to_change(app).cloned()),
        Action::Copy(what) => {
            app.copy = Some(what);
            copy_if_ready(app);
        }
        Action::Mouse => {
            app.has_mouse = !app.has_mouse;
            let now = if app.has_mouse { "clicks and scrolls" } else { "selects text" };
            app.notice = Some(format!("the mouse now {now}; M changes that back"));
        }
        Action::Tour(by) => _ = demo::advance(app, by),
        Action::Scenario(scenario) => demo::go_to(app, Place { scenario, stop: 0 }),
        Action::Menu => {
            app.overlay = Overlay::Menu(app.tour.as_ref().map_or(0, |tour| tour.at.scenario))
        }
        Action::Hints => app.tour.iter_mut().for_each(|tour| tour.hides_hints ^= true),
        Action::Cancel => app.audit.take().iter().for_each(|audit| audit.cancel()),
        Action::Help => app.overlay = Overlay::Help(Group::of(app)[0]),
        Action::Debug(command) => _ = debug::act(app, command),
        Action::Reload => {
            app.distrusts_caches = true;
            app.reload()
        }
        Action::Repaint => app.effects.push(Effect::Repaint),
        Action::Suspend => app.effects.push(Effect::Suspend),
        Action::Quit => app.effects.push(Effect::Exit(Ok(0))),
        Action::Lines(_)
        | Action::Sideways(_)
        | Action::Open
        | Action::Field(_)
        | Action::Slot(_)
        | Action::OtherView
        | Action::Flatten
        | Action::Follow(_)
        | Action::NextMatch(_) => pane.act(app, action),
    }
}

/// Undoes the innermost thing that the user is in.
fn go_back(app: &mut App) {
    match app.pane {
        Pane::Batch if app.selection.slot.is_some() => app.selection.slot = None,
        Pane::Data if app.selection.pick.is_some() => app.selection.pick = None,
        Pane::Graph if app.is_running() => debug::cancel(app),
        Pane::Graph if app.selection.search.is_some() => app.selection.search = None,
        Pane::Data | Pane::Layout | Pane::Graph if app.selection.is_zoomed => {
            app.selection.is_zoomed = false
        }
        pane => app.pane = app.came_from.take().unwrap_or(pane),
    }
}

/// While the config cannot be read, the lines of the answers on screen are out of date.
fn fault_line(app: &App) -> Option<Location> {
    app.problems().first()?.location.as_deref().cloned()
}

/// A place with no line is a binary file or a what-if, and the config stands in for it.
fn edit(app: &mut App, place: Option<Location>) {
    match (place.filter(|place| place.line.is_some()), &app.origin) {
        (Some(place), _) => app.effects.push(Effect::Edit(place)),
        (None, Origin::Config(path)) => app.effects.push(Effect::Edit(Location::file(path))),
        (None, _) => {
            app.notice = Some("no line lies behind this; `shardscope init` writes a config".into())
        }
    }
}

/// Just after a move, the screen still has the row before.
pub fn copy_if_ready(app: &mut App) {
    let Some(what) = app.copy.filter(|_| !app.is_waiting()) else { return };
    let text = match what {
        Copied::Selection => app.pane.selected_text(app),
        Copied::Details => app.pane.detail_text(app),
    };
    app.copy = None;
    app.notice = Some(match text.filter(|text| !text.is_empty()) {
        None => "there is nothing to copy here".to_owned(),
        Some(text) if text.len() > MAX_COPY_BYTES => {
            format!("{} is more than a terminal will copy", words::bytes(text.len()))
        }
        Some(text) => {
            let said = match text.lines().count() {
                1 => format!("copied {text}"),
                lines => format!("copied {lines} lines"),
            };
            app.effects.push(Effect::Copy(text));
            said
        }
    });
}
