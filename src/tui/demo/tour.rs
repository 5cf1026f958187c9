//! Where the tour stands.

use std::path::{Path, PathBuf};

use super::scenarios::{Changed, SCENARIOS, Scenario, Stop};
use crate::diagnostic::Location;
use crate::workspace::{Demo, Snapshot};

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
    /// Those of the stop that have yet to be pressed.
    pub keys: &'static str,
    pub hides_hints: bool,
    /// The file of the demo that it has saved, and what it wrote there.
    saved: Option<(PathBuf, String)>,
}

impl Place {
    pub fn scenario(self) -> &'static Scenario {
        &SCENARIOS[self.scenario]
    }

    pub fn stop(self) -> &'static Stop {
        &self.scenario().stops[self.stop]
    }

    /// The stops that Space goes through from here: the tour's, or those of a scenario off it.
    pub fn route(self) -> impl Iterator<Item = Self> {
        let is_on_route = move |&(index, other): &(usize, &Scenario)| {
            index == self.scenario || (other.is_on_tour && self.scenario().is_on_tour)
        };
        let stops = |(scenario, details): (usize, &Scenario)| {
            (0..details.stops.len()).map(move |stop| Self { scenario, stop })
        };
        SCENARIOS.iter().enumerate().filter(is_on_route).flat_map(stops)
    }
}

impl Drop for Tour {
    fn drop(&mut self) {
        self.undo_save();
    }
}

impl Tour {
    /// Before the load of a stop: saves its change in `config`, and undoes an earlier stop's.
    /// A file that the user has edited is left alone.
    pub fn save_change(&mut self, config: &Path) {
        let Some(place) = self.bound_for else { return };
        self.undo_save();
        if let (Changed::BySave { from, to }, Some(original)) =
            (place.stop().changed, Demo::original(config))
            && std::fs::read_to_string(config).is_ok_and(|text| text == original)
        {
            let text = original.replacen(from, to, 1);
            self.saved = std::fs::write(config, &text).ok().map(|()| (config.to_owned(), text));
        }
    }

    fn undo_save(&mut self) {
        if let Some((file, written)) = self.saved.take()
            && let Some(original) = Demo::original(&file)
            && std::fs::read_to_string(&file).is_ok_and(|text| text == written)
        {
            std::fs::write(file, original).ok();
        }
    }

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
