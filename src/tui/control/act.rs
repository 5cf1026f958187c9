//! What each action does.

use super::complete::candidates;
use super::copy::copy_if_ready;
use super::{navigate, tour};
use crate::diagnostic::Location;
use crate::tui::app::{App, Effect, Overlay};
use crate::tui::base::action::Action;
use crate::tui::base::event::{Event, PaneId};
use crate::tui::base::list::moved;
use crate::tui::demo::tour::Place;
use crate::tui::prompt::Prompt;
use crate::workspace::Origin;

pub fn act(app: &mut App, action: Action) {
    (app.copy, app.answers.changes.is_read) = (None, true);
    let (cursor, pane) = (app.scene().cursor(), app.in_view);
    if !matches!(action, Action::ScrollDetail(_) | Action::Rank(_) | Action::Copy(_)) {
        app.selection.detail_scroll = 0;
    }
    match action {
        Action::Pane(event) => navigate::send(app, pane, event),
        Action::PaneKey(id, key) => {
            navigate::with_panes(app, |panes, scene| panes.get_mut(id).press(key, scene))
        }
        Action::Show(id) => navigate::show(app, id),
        Action::NextPane(by) => {
            let index = (pane as isize + by).rem_euclid(PaneId::ALL.len() as isize);
            navigate::show(app, PaneId::ALL[index as usize]);
        }
        Action::Back => navigate::go_back(app),
        Action::Zoom => app.selection.is_zoomed ^= true,
        Action::Notations => app.selection.shows_all_notations ^= true,
        Action::HalfPages(by) => {
            let half_page = (app.size.height as isize / 2 - 3).max(1);
            navigate::send(app, pane, Event::Lines(by * half_page));
        }
        Action::ScrollDetail(by) => {
            let overflow = app.pane().detail(&app.scene()).map_or(0, |detail| detail.overflow());
            app.selection.detail_scroll = moved(app.selection.detail_scroll, 3 * by, overflow + 1);
        }
        Action::Step(by) => app.selection.cursor.step = moved(cursor.step, by, app.answers.steps()),
        Action::Rank(by) => app.selection.cursor.rank = moved(cursor.rank, by, app.answers.ranks()),
        Action::Epoch(by) => app.selection.cursor.epoch = cursor.epoch.saturating_add_signed(by),
        Action::Micro(by) => {
            app.selection.cursor.micro =
                moved(cursor.micro, by, app.answers.micro_batches(cursor.step))
        }
        Action::Prompt => {
            app.overlay = Overlay::Prompt(Prompt::for_command(&|typed| candidates(app, typed)))
        }
        Action::Edit if app.answers.stale.is_some() => edit(app, fault_line(app)),
        Action::Edit => edit(app, app.pane().source(&app.scene())),
        Action::EditConfig => edit(app, line_to_change(app)),
        Action::Copy(what) => {
            app.copy = Some(what);
            copy_if_ready(app);
        }
        Action::Mouse => {
            app.has_mouse = !app.has_mouse;
            let now = if app.has_mouse { "clicks and scrolls" } else { "selects text" };
            app.notice = Some(format!("the mouse now {now}; M changes that back"));
        }
        Action::Tour(by) => _ = tour::advance(app, by),
        Action::Scenario(scenario) => tour::go_to(app, Place { scenario, stop: 0 }),
        Action::Menu => {
            app.overlay = Overlay::Menu(app.tour.as_ref().map_or(0, |tour| tour.at.scenario))
        }
        Action::TourHints => app.tour.iter_mut().for_each(|tour| tour.hides_hints ^= true),
        Action::Cancel if app.answers.scoring_progress().is_some() => {
            app.answers.scoring.stop();
            app.notice = Some("scoring is cancelled; s goes on with it".to_owned());
        }
        Action::Cancel => app.answers.audit.take().iter().for_each(|audit| audit.cancel()),
        Action::Help => app.overlay = Overlay::Help(0),
        Action::Reload => {
            app.distrusts_caches = true;
            app.reload()
        }
        Action::Repaint => app.effects.push(Effect::Repaint),
        Action::Suspend => app.effects.push(Effect::Suspend),
        Action::Quit => app.effects.push(Effect::Exit(Ok(0))),
    }
}

fn line_to_change(app: &App) -> Option<Location> {
    app.tour.as_ref()?.line_to_change(app.answers.snapshot()?).cloned()
}

/// While the config cannot be read, the lines of the answers on screen are out of date.
fn fault_line(app: &App) -> Option<Location> {
    app.scene().problems().first()?.location.as_deref().cloned()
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
