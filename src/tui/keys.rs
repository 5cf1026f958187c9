//! Keys, and what they do. The help screen is made from the same table.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Show(usize),
    NextPane(isize),
    Lines(isize),
    HalfPages(isize),
    Sideways(isize),
    ScrollDetail(isize),
    Open,
    Back,
    Step(isize),
    Rank(isize),
    Epoch(isize),
    Micro(isize),
    OtherView,
    Prompt(Prompt),
    NextMatch(isize),
    Sample,
    Cancel,
    Reload,
    Help,
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prompt {
    GoTo,
    Search,
    Filter,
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
pub const BINDINGS: &[Binding] = &[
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
    Binding { shown: "K J", meaning: "scroll the details", keys: &[(char('K'), ScrollDetail(-1)), (char('J'), ScrollDetail(1))] },
    Binding { shown: "Enter", meaning: "open, or jump to the row, tensor or expr", keys: &[(Plain(K::Enter), Open)] },
    Binding { shown: "Esc", meaning: "go back", keys: &[(Plain(K::Esc), Back)] },
    Binding { shown: "[ ]  < >", meaning: "previous or next step; accumulated batch", keys: &[
        (char('['), Step(-1)), (char(']'), Step(1)), (char('<'), Micro(-1)), (char('>'), Micro(1))] },
    Binding { shown: "{ }", meaning: "previous or next rank", keys: &[(char('{'), Rank(-1)), (char('}'), Rank(1))] },
    Binding { shown: "( )", meaning: "previous or next epoch", keys: &[(char('('), Epoch(-1)), (char(')'), Epoch(1))] },
    Binding { shown: ":", meaning: "go to, as in `step 500 rank 3` or `row 17`", keys: &[(char(':'), Action::Prompt(Prompt::GoTo))] },
    Binding { shown: "/  n N  &  x", meaning: "rows: search, next and previous; filter; sample", keys: &[
        (char('/'), Action::Prompt(Prompt::Search)), (char('n'), NextMatch(1)), (char('N'), NextMatch(-1)),
        (char('&'), Action::Prompt(Prompt::Filter)), (char('x'), Sample)] },
    Binding { shown: "a", meaning: "Graph: all exprs; Batch: inputs by position", keys: &[(char('a'), OtherView)] },
    Binding { shown: "r  c", meaning: "reload now; cancel the check of the data", keys: &[(char('r'), Reload), (char('c'), Cancel)] },
    Binding { shown: "?  F1", meaning: "this help", keys: &[(char('?'), Help), (Plain(K::F(1)), Help)] },
    Binding { shown: "q  ^c", meaning: "quit", keys: &[(char('q'), Quit), (Control('c'), Quit)] },
];

pub fn action(event: KeyEvent) -> Option<Action> {
    let key = match event.code {
        K::Char(c) if event.modifiers == KeyModifiers::CONTROL => Control(c),
        code => Plain(code),
    };
    BINDINGS
        .iter()
        .flat_map(|binding| binding.keys)
        .find(|(own, _)| *own == key)
        .map(|(_, action)| *action)
}
