//! What a key or a click makes the app do.

use super::event::{Event, PaneId};
use super::keys::Key;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// For the pane in view.
    Pane(Event),
    /// A key from that pane's own table.
    PaneKey(PaneId, Key),
    Show(PaneId),
    NextPane(isize),
    HalfPages(isize),
    ScrollDetail(isize),
    Zoom,
    Notations,
    Back,
    Step(isize),
    Rank(isize),
    Epoch(isize),
    Micro(isize),
    Prompt,
    Cancel,
    Reload,
    Edit,
    EditConfig,
    Copy(Copied),
    Mouse,
    Suspend,
    Repaint,
    Tour(isize),
    Scenario(usize),
    Menu,
    TourHints,
    Help,
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Copied {
    Selection,
    Details,
}
