//! Going from stop to stop of the demo.

use super::act::act;
use super::{command, keymap, navigate};
use crate::config::Override;
use crate::tui::app::{App, Overlay};
use crate::tui::base::action::Action;
use crate::tui::base::keys::{self, ENTER, Key};
use crate::tui::base::scene::{Selection, WIDE};
use crate::tui::demo::scenarios::Changed;
use crate::tui::demo::tour::{Place, Tour};
use crate::tui::panes::Panes;
use crate::workspace::Origin;

/// The first scenario is being loaded.
pub fn begin(app: &mut App) {
    let mut tour = Tour::default();
    tour.bound_for = Some(Place::default());
    (app.tour, app.in_view) = (Some(tour), Place::default().stop().pane);
}

/// For a user who is quicker than the tour, and has gone elsewhere.
pub fn stay(app: &mut App, action: &Action) {
    if let Some(tour) = app.tour.as_mut().filter(|_| !matches!(action, Action::Tour(_))) {
        tour.bound_for.take_if(|place| *place == tour.at);
        tour.keys = "";
    }
}

/// Past either end lies the menu.
pub fn advance(app: &mut App, by: isize) -> Option<()> {
    let here = app.tour.as_ref().map(|tour| tour.bound_for.unwrap_or(tour.at))?;
    let index = here.route().position(|place| place == here)?.checked_add_signed(by);
    match index.and_then(|index| here.route().nth(index)) {
        Some(place) => go_to(app, place),
        None => app.overlay = Overlay::Menu(0),
    }
    Some(())
}

pub fn go_to(app: &mut App, place: Place) {
    let (Some(tour), scenario) = (&mut app.tour, place.scenario()) else { return };
    (tour.bound_for, tour.keys) = (Some(place), "");
    app.origin = Origin::Config(app.origin.path().with_file_name(scenario.file));
    let change = (place.stop().changed == Changed::AsWhatIf).then(|| scenario.change.as_what_if());
    app.what_ifs = change.iter().flat_map(|text| Override::parse(text, "what-if")).collect();
    app.reload();
}

/// Called before a load is shown. Nothing of one scenario carries over into another.
pub fn leave(app: &mut App) -> Option<()> {
    let tour = app.tour.as_ref()?;
    let is_same_scenario = tour.bound_for?.scenario == tour.at.scenario;
    app.panes.reset();
    app.selection = Selection::default();
    app.answers.scoring.stop();
    if !is_same_scenario {
        app.panes = Panes::default();
        (app.answers.shown, app.answers.batch_page) = (None, None);
        app.answers.scoring.notes = Default::default();
        app.answers.changes.forget();
    }
    Some(())
}

/// Called once a load is shown, to go to what the hint is about.
pub fn arrive(app: &mut App) -> Option<()> {
    let tour = app.tour.as_mut()?;
    tour.at = tour.bound_for.take()?;
    let stop = tour.at.stop();
    tour.keys = stop.keys;
    if stop.changed == Changed::No {
        app.answers.changes.forget();
    }
    // A command fails only where the user has edited the scenario.
    stop.commands.iter().for_each(|text| drop(command::run(app, text)));
    navigate::show(app, stop.pane);
    app.selection.is_zoomed = stop.zooms && app.size.width < WIDE;
    Some(())
}

/// Presses the stop's keys, each once the one before it has had its answer.
pub fn press_keys(app: &mut App) {
    while let Some(mut keys) = app.tour.as_ref().map(|tour| tour.keys.chars())
        && let Some(key) = keys.next().filter(|_| !app.is_waiting() && app.answers.audit.is_none())
    {
        app.tour.iter_mut().for_each(|tour| tour.keys = keys.as_str());
        let key = if key == '\n' { ENTER[0] } else { Key::Char(key) };
        let (is_read, is_zoomed) = (app.answers.changes.is_read, app.selection.is_zoomed);
        keys::action(&keymap::table(app), key).into_iter().for_each(|action| act(app, action));
        (app.answers.changes.is_read, app.selection.is_zoomed) = (is_read, is_zoomed);
    }
}
