//! Keys, and what they do. The help screen is made from the same table.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::app::App;
use super::debug::Command;
use super::panes::Pane;
use super::prompt::Purpose;
use crate::exec::debugger::Motion;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Show(usize),
    NextPane(isize),
    Lines(isize),
    HalfPages(isize),
    Sideways(isize),
    ScrollDetail(isize),
    Zoom,
    Open,
    /// A click on one of the batch's fields, or on one of its slots.
    Field(usize),
    Slot(usize),
    Back,
    Step(isize),
    Rank(isize),
    Epoch(isize),
    Micro(isize),
    OtherView,
    Prompt(Purpose),
    NextMatch(isize),
    Debug(Command),
    Flatten,
    Follow(Direction),
    Sample,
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
    Hints,
    Help,
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Producer,
    User,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Copied {
    Selection,
    Details,
}

/// A page of the help.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Group {
    Moving,
    Tools,
    Debugger,
    Tour,
}

pub struct Binding {
    pub shown: &'static str,
    pub meaning: &'static str,
    keys: &'static [(Key, Action)],
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Plain(KeyCode),
    Control(char),
}

const fn char(c: char) -> Key {
    Key::Plain(KeyCode::Char(c))
}

use {Action::*, Key::*, KeyCode as K};

#[rustfmt::skip]
const MOVING: &[Binding] = &[
    Binding { shown: "1-5  Tab", meaning: "switch pane", keys: &[
        (char('1'), Show(0)), (char('2'), Show(1)), (char('3'), Show(2)), (char('4'), Show(3)), (char('5'), Show(4)),
        (Plain(K::Tab), NextPane(1)), (Plain(K::BackTab), NextPane(-1))] },
    Binding { shown: "↑ ↓  k j", meaning: "move", keys: &[
        (Plain(K::Up), Lines(-1)), (Plain(K::Down), Lines(1)), (char('k'), Lines(-1)), (char('j'), Lines(1))] },
    Binding { shown: "← →  h l", meaning: "fold or unfold; scroll values; change task", keys: &[
        (Plain(K::Left), Sideways(-1)), (Plain(K::Right), Sideways(1)), (char('h'), Sideways(-1)), (char('l'), Sideways(1))] },
    Binding { shown: "PgUp PgDn  ^u ^d", meaning: "move by a page, or half of one", keys: &[
        (Plain(K::PageUp), HalfPages(-2)), (Plain(K::PageDown), HalfPages(2)), (Control('u'), HalfPages(-1)), (Control('d'), HalfPages(1))] },
    Binding { shown: "Home End  g G", meaning: "first or last", keys: &[
        (Plain(K::Home), Lines(isize::MIN)), (Plain(K::End), Lines(isize::MAX)), (char('g'), Lines(isize::MIN)), (char('G'), Lines(isize::MAX))] },
    Binding { shown: "K J  z", meaning: "scroll the details; zoom in on them", keys: &[
        (char('K'), ScrollDetail(-1)), (char('J'), ScrollDetail(1)), (char('z'), Zoom)] },
    Binding { shown: "Enter", meaning: "open, or jump to the row, tensor or expr", keys: &[(Plain(K::Enter), Open)] },
    Binding { shown: "Esc", meaning: "go back", keys: &[(Plain(K::Esc), Back)] },
    Binding { shown: "[ ]  < >", meaning: "previous or next step; accumulated batch", keys: &[
        (char('['), Step(-1)), (char(']'), Step(1)), (char('<'), Micro(-1)), (char('>'), Micro(1))] },
    Binding { shown: "{ }", meaning: "previous or next rank", keys: &[(char('{'), Rank(-1)), (char('}'), Rank(1))] },
    Binding { shown: "( )", meaning: "previous or next epoch", keys: &[(char('('), Epoch(-1)), (char(')'), Epoch(1))] },
    Binding { shown: "/  n N  &  x", meaning: "rows: search, next and previous; filter; sample", keys: &[
        (char('/'), Prompt(Purpose::Search)), (char('n'), NextMatch(1)), (char('N'), NextMatch(-1)),
        (char('&'), Prompt(Purpose::Filter)), (char('x'), Sample)] },
    Binding { shown: "a", meaning: "Graph: all exprs; Batch: inputs by position", keys: &[(char('a'), OtherView)] },
    Binding { shown: "?  F1", meaning: "this help", keys: &[(char('?'), Help), (Plain(K::F(1)), Help)] },
    Binding { shown: "q  ^c", meaning: "quit", keys: &[(char('q'), Quit), (Control('c'), Quit)] },
];

#[rustfmt::skip]
const TOOLS: &[Binding] = &[
    Binding { shown: "e  E", meaning: "edit the line behind the selection; edit the config", keys: &[(char('e'), Edit), (char('E'), EditConfig)] },
    Binding { shown: ":KEY=VALUE", meaning: "a what-if for any config key; :unset ends it", keys: &[(char(':'), Prompt(Purpose::Command))] },
    Binding { shown: ":step 5 rank 3", meaning: "go to; also row, epoch, task, module and tensor", keys: &[] },
    Binding { shown: "y  Y", meaning: "copy the selection; copy the details", keys: &[
        (char('y'), Copy(Copied::Selection)), (char('Y'), Copy(Copied::Details))] },
    Binding { shown: "M", meaning: "release the mouse to select text, or take it back", keys: &[(char('M'), Mouse)] },
    Binding { shown: "r  c", meaning: "reload now; cancel the check of the data", keys: &[(char('r'), Reload), (char('c'), Cancel)] },
    Binding { shown: "^z  ^l", meaning: "suspend; repaint", keys: &[(Control('z'), Suspend), (Control('l'), Repaint)] },
];

#[rustfmt::skip]
const TOUR: &[Binding] = &[
    Binding { shown: "Space  B", meaning: "the tour's next stop; its previous one", keys: &[(char(' '), Tour(1)), (char('B'), Tour(-1))] },
    Binding { shown: "m  H", meaning: "the menu of scenarios; hide or show the hints", keys: &[(char('m'), Menu), (char('H'), Hints)] },
];

#[rustfmt::skip]
const DEBUGGER: &[Binding] = &[
    Binding { shown: "s  F11", meaning: "step: run the next expr or collective", keys: &[
        (char('s'), Debug(Command::Move(Motion::Into))), (Plain(K::F(11)), Debug(Command::Move(Motion::Into)))] },
    Binding { shown: "n  F10", meaning: "step over a module", keys: &[
        (char('n'), Debug(Command::Move(Motion::Over))), (Plain(K::F(10)), Debug(Command::Move(Motion::Over)))] },
    Binding { shown: "o", meaning: "step out of this module", keys: &[(char('o'), Debug(Command::Move(Motion::Out)))] },
    Binding { shown: "S  Backspace", meaning: "step back", keys: &[
        (char('S'), Debug(Command::Move(Motion::Back))), (Plain(K::Backspace), Debug(Command::Move(Motion::Back)))] },
    Binding { shown: "c  F5", meaning: "continue to a breakpoint, a divergence or a NaN", keys: &[
        (char('c'), Debug(Command::Continue)), (Plain(K::F(5)), Debug(Command::Continue))] },
    Binding { shown: "u", meaning: "run to the selected row", keys: &[(char('u'), Debug(Command::ToCursor))] },
    Binding { shown: "R  X  Esc", meaning: "back to the start; end the run; interrupt it", keys: &[
        (char('R'), Debug(Command::Restart)), (char('X'), Debug(Command::Close))] },
    Binding { shown: "b  F9", meaning: "breakpoint on this row", keys: &[(char('b'), Debug(Command::Break)), (Plain(K::F(9)), Debug(Command::Break))] },
    Binding { shown: ":break WHAT", meaning: "on a glob, or on collective, nan or divergence", keys: &[] },
    Binding { shown: "w", meaning: "watch this tensor", keys: &[(char('w'), Debug(Command::Watch))] },
    Binding { shown: "v", meaning: "view: layout, whole, shard, difference, loss", keys: &[(char('v'), Debug(Command::NextView))] },
    Binding { shown: ":slice 0, 4:8", meaning: "pick the values to show", keys: &[] },
    Binding { shown: ":save FILE", meaning: "write them as .safetensors or .npy", keys: &[] },
    Binding { shown: "p  U", meaning: "jump to a producer, or to a user; again for the next", keys: &[
        (char('p'), Follow(Direction::Producer)), (char('U'), Follow(Direction::User))] },
    Binding { shown: "/  n N", meaning: "search by name, glob, type or %id", keys: &[] },
    Binding { shown: "f  a", meaning: "flatten the modules; show every layer and expr", keys: &[(char('f'), Flatten)] },
];

impl Group {
    /// Every group, with the one that is most use now first.
    pub fn of(app: &App) -> Vec<Self> {
        let mut groups = vec![Self::Moving, Self::Tools, Self::Debugger];
        groups.rotate_right(usize::from(app.pane == Pane::Graph));
        groups.extend(app.tour.as_ref().map(|_| Self::Tour));
        groups
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Moving => "Moving about",
            Self::Tools => "Editing, what-ifs and the terminal",
            Self::Debugger => "The debugger, in the Graph pane",
            Self::Tour => "The demo",
        }
    }

    pub fn bindings(self) -> &'static [Binding] {
        [MOVING, TOOLS, DEBUGGER, TOUR][self as usize]
    }
}

pub fn action(event: KeyEvent, app: &App) -> Option<Action> {
    let key = match event.code {
        K::Char(c) if event.modifiers == KeyModifiers::CONTROL => Control(c),
        code => Plain(code),
    };
    let is_active = |group: &Group| *group != Group::Debugger || app.pane == Pane::Graph;
    let bindings = Group::of(app).into_iter().filter(is_active).flat_map(Group::bindings);
    bindings
        .flat_map(|binding| binding.keys)
        .find(|(bound_key, _)| *bound_key == key)
        .map(|(_, action)| *action)
}
