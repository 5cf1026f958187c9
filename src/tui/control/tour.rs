//! Going from stop to stop of the demo.

use super::{command, navigate};
use crate::config::Override;
use crate::tui::app::{App, Overlay};
use crate::tui::base::scene::{Selection, WIDE};
use crate::tui::demo::tour::{Place, Tour};
use crate::tui::panes::Panes;
use crate::tui::panes::graph::Travel;
use crate::workspace::Origin;

/// Opens the menu over the first scenario, which is being loaded.
pub fn begin(app: &mut App) {
    app.tour = Some(Tour { bound_for: Some(Place::default()), ..Tour::default() });
    app.overlay = Overlay::Menu(0);
}

/// For a user who is quicker than the first load, and has gone elsewhere.
pub fn stay(app: &mut App) {
    app.tour.iter_mut().for_each(|tour| _ = tour.bound_for.take_if(|place| *place == tour.at));
}

/// Past either end lies the menu.
pub fn advance(app: &mut App, by: isize) -> Option<()> {
    let here = app.tour.as_ref().map(|tour| tour.bound_for.unwrap_or(tour.at))?;
    let index = Place::all().position(|place| place == here)?.checked_add_signed(by);
    match index.and_then(|index| Place::all().nth(index)) {
        Some(place) => go_to(app, place),
        None => app.overlay = Overlay::Menu(0),
    }
    Some(())
}

pub fn go_to(app: &mut App, place: Place) {
    let (Some(tour), scenario) = (&mut app.tour, place.scenario()) else { return };
    tour.bound_for = Some(place);
    app.origin = Origin::Config(app.origin.path().with_file_name(scenario.file));
    let change = place.stop().tries_change.then(|| scenario.change.as_what_if());
    app.what_ifs = change.iter().flat_map(|text| Override::parse(text, "what-if")).collect();
    app.reload();
}

/// Called before a load is shown. Nothing of one scenario carries over into another.
pub fn leave(app: &mut App) -> Option<()> {
    let tour = app.tour.as_ref()?;
    let is_same_scenario = tour.bound_for?.scenario == tour.at.scenario;
    app.panes.reset();
    app.selection = Selection::default();
    if !is_same_scenario {
        app.panes = Panes::default();
        (app.answers.shown, app.answers.batch_page) = (None, None);
        app.answers.changes.forget();
    }
    Some(())
}

/// Called once a load is shown, to go to what the hint is about.
pub fn arrive(app: &mut App) -> Option<()> {
    let tour = app.tour.as_mut()?;
    tour.at = tour.bound_for.take()?;
    let stop = tour.at.stop();
    if !stop.tries_change {
        app.answers.changes.forget();
    }
    // A command fails only where the user has edited the scenario.
    stop.commands.iter().for_each(|text| drop(command::run(app, text)));
    navigate::show(app, stop.pane);
    app.selection.is_zoomed = stop.zooms && app.size.width < WIDE;
    if stop.runs {
        navigate::with_panes(app, |panes, scene| panes.graph.travel(Travel::ToEnd, scene));
    }
    Some(())
}
