//! The guided demo: a menu of scenarios, and a tour through them.

mod scenarios;

pub use scenarios::{SCENARIOS, Scenario, Stop};

use super::app::{App, Overlay};
use super::debug::{self, Command};
use super::{panes, prompt};
use crate::config::Override;
use crate::diagnostic::Location;
use crate::workspace::Origin;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub scenario: usize,
    pub stop: usize,
}

#[derive(Default)]
pub struct Tour {
    /// The stop that is on screen.
    pub at: Place,
    /// The stop whose config is being loaded.
    bound_for: Option<Place>,
    pub hides_hints: bool,
}

impl Place {
    pub fn scenario(self) -> &'static Scenario {
        &SCENARIOS[self.scenario]
    }

    pub fn stop(self) -> &'static Stop {
        &self.scenario().stops[self.stop]
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let stops = |(scenario, details): (usize, &Scenario)| {
            (0..details.stops.len()).map(move |stop| Self { scenario, stop })
        };
        SCENARIOS.iter().enumerate().flat_map(stops)
    }
}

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
    if tour.bound_for?.scenario != tour.at.scenario {
        (app.shown, app.rows, app.batch, app.picked, app.changes) = Default::default();
    }
    debug::cancel(app);
    (app.selection, app.debugger) = Default::default();
    Some(())
}

/// Called once a load is shown, to go to what the hint is about.
pub fn arrive(app: &mut App) -> Option<()> {
    let tour = app.tour.as_mut()?;
    tour.at = tour.bound_for.take()?;
    let stop = tour.at.stop();
    if !stop.tries_change {
        app.changes.forget();
    }
    // A command fails only where the user has edited the scenario.
    stop.commands.iter().for_each(|command| drop(prompt::run(app, command)));
    panes::show(app, stop.pane);
    app.selection.is_zoomed = stop.zooms && app.size.width < panes::WIDE;
    stop.runs.then(|| debug::act(app, Command::Continue))?
}

/// The line that the scenario invites the user to change.
pub fn line_to_change(app: &App) -> Option<&Location> {
    app.snapshot()?.line_of(app.tour.as_ref()?.at.scenario().change.key)
}

/// Whether the scenario's change is in effect.
pub fn is_changed(app: &App) -> bool {
    let (Some(tour), Some(snapshot)) = (&app.tour, app.snapshot()) else { return false };
    let change = &tour.at.scenario().change;
    snapshot
        .settings
        .iter()
        .any(|setting| setting.key == change.key && setting.value.as_deref() == Some(change.value))
}
