//! Where the tour stands.

use super::scenarios::{SCENARIOS, Scenario, Stop};
use crate::diagnostic::Location;
use crate::workspace::Snapshot;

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
    pub bound_for: Option<Place>,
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

impl Tour {
    /// The line that the scenario invites the user to change.
    pub fn line_to_change<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Location> {
        snapshot.line_of(self.at.scenario().change.key)
    }

    /// Whether the scenario's change is in effect.
    pub fn is_changed(&self, snapshot: &Snapshot) -> bool {
        let change = &self.at.scenario().change;
        snapshot.settings.iter().any(|setting| {
            setting.key == change.key && setting.value.as_deref() == Some(change.value)
        })
    }
}
