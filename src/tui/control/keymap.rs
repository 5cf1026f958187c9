//! The global keys, and the one table that they make with those of the panes.

use crossterm::event::KeyCode::{BackTab, Char, End, F, Home, PageDown, PageUp, Tab};

use crate::tui::app::App;
use crate::tui::base::action::{Action, Copied};
use crate::tui::base::event::{Event, PaneId};
use crate::tui::base::keys::{Binding, DOWN, ENTER, ESC, HintPlace, Key, KeySection, UP};

/// The lines of the help that are not keys: its border and its legend.
const HELP_FRAME: usize = 4;

/// In order of precedence: the keys of the pane in view, the global ones, and the other panes'.
pub fn table(app: &App) -> Vec<KeySection<Action>> {
    let scene = app.scene();
    let of_pane = |id| app.panes.get(id).key_table(id, &scene);
    let mut table = of_pane(app.in_view);
    table.extend(app.tour.as_ref().map(|_| tour()));
    table.extend([moving(app), tools()]);
    let others = PaneId::ALL.into_iter().filter(|&id| id != app.in_view);
    table.extend(others.flat_map(of_pane).map(KeySection::out_of_view));
    table
}

/// The table, with as many whole sections on each page as fit.
pub fn help_pages(app: &App) -> Vec<Vec<KeySection<Action>>> {
    let room = usize::from(app.size.height).saturating_sub(HELP_FRAME);
    let height = |section: &KeySection<Action>| section.bindings.len() + 2;
    let mut pages: Vec<Vec<_>> = Vec::new();
    for section in table(app) {
        match pages.last_mut() {
            Some(page) if page.iter().chain([&section]).map(height).sum::<usize>() <= room => {
                page.push(section)
            }
            _ => pages.push(vec![section]),
        }
    }
    pages
}

/// While the demo's menu is open, these come before the table.
pub fn menu() -> [KeySection<Action>; 1] {
    let bindings = [
        Binding::new("Space", "take the tour from this scenario")
            .on([' '], Action::Pane(Event::Open))
            .hint("Space", "start here"),
        Binding::new("↑ ↓  Enter", "pick a scenario")
            .on(UP, Action::Pane(Event::Lines(-1)))
            .on(DOWN, Action::Pane(Event::Lines(1)))
            .on(ENTER, Action::Pane(Event::Open))
            .hint("↑↓ Enter", "pick one"),
        Binding::new("Esc", "close the menu").on(ESC, Action::Back).hint("Esc", "look around"),
    ];
    [KeySection::new("The menu", bindings)]
}

fn moving(app: &App) -> KeySection<Action> {
    let digits = ('1'..).zip(PaneId::ALL);
    let tabs = digits.fold(Binding::new("1-7  Tab", "switch pane"), |tabs, (digit, id)| {
        tabs.on([digit], Action::Show(id))
    });
    let bindings = [
        tabs.on([Tab], Action::NextPane(1))
            .on([BackTab], Action::NextPane(-1))
            .hint_if(app.in_view == PaneId::default(), "1-7", "pane")
            .placed(HintPlace::Early),
        Binding::new("PgUp PgDn  ^u ^d", "move by a page, or half of one")
            .on([PageUp], Action::HalfPages(-2))
            .on([PageDown], Action::HalfPages(2))
            .on([Key::Control('u')], Action::HalfPages(-1))
            .on([Key::Control('d')], Action::HalfPages(1)),
        Binding::new("Home End  g G", "first or last")
            .on([Home, Char('g')], Action::Pane(Event::Lines(isize::MIN)))
            .on([End, Char('G')], Action::Pane(Event::Lines(isize::MAX))),
        Binding::new("K J  z", "scroll the details; zoom in on them")
            .on(['K'], Action::ScrollDetail(-1))
            .on(['J'], Action::ScrollDetail(1))
            .on(['z'], Action::Zoom),
        Binding::new("Esc", "go back").on(ESC, Action::Back),
        Binding::new("[ ]  < >", "previous or next step; accumulated batch")
            .on(['['], Action::Step(-1))
            .on([']'], Action::Step(1))
            .on(['<'], Action::Micro(-1))
            .on(['>'], Action::Micro(1))
            .hint("[ ]", "step")
            .placed(HintPlace::Last),
        Binding::new("{ }", "previous or next rank")
            .on(['{'], Action::Rank(-1))
            .on(['}'], Action::Rank(1))
            .hint("{ }", "rank")
            .placed(HintPlace::Last),
        Binding::new("( )", "previous or next epoch")
            .on(['('], Action::Epoch(-1))
            .on([')'], Action::Epoch(1)),
        Binding::new("?  F1", "this help")
            .on([Char('?'), F(1)], Action::Help)
            .hint("?", "help")
            .placed(HintPlace::Pinned),
        Binding::new("q  ^c", "quit")
            .on([Key::Char('q'), Key::Control('c')], Action::Quit)
            .hint("q", "quit")
            .placed(HintPlace::Pinned),
    ];
    KeySection::new("Moving about", bindings)
}

fn tools() -> KeySection<Action> {
    let bindings = [
        Binding::new("e  E", "edit the line behind the selection; edit the config")
            .on(['e'], Action::Edit)
            .on(['E'], Action::EditConfig)
            .hint("e", "edit")
            .placed(HintPlace::Late),
        Binding::new(":KEY=VALUE", "a what-if for any config key; :unset ends it")
            .on([':'], Action::Prompt)
            .hint(":", "what-if, go to")
            .placed(HintPlace::Late),
        Binding::new(":step 5 rank 3", "go to; also row, epoch, task, module and tensor"),
        Binding::new("i", "all four notations of a layout, and Paddle's attribute")
            .on(['i'], Action::Notations),
        Binding::new("y  Y", "copy the selection; copy the details")
            .on(['y'], Action::Copy(Copied::Selection))
            .on(['Y'], Action::Copy(Copied::Details)),
        Binding::new("M", "release the mouse to select text, or take it back")
            .on(['M'], Action::Mouse),
        Binding::new("r  c", "reload now; cancel scoring, or the check of the data")
            .on(['r'], Action::Reload)
            .on(['c'], Action::Cancel),
        Binding::new("^z  ^l", "suspend; repaint")
            .on([Key::Control('z')], Action::Suspend)
            .on([Key::Control('l')], Action::Repaint),
    ];
    KeySection::new("Editing, what-ifs and the terminal", bindings)
}

fn tour() -> KeySection<Action> {
    let bindings = [
        Binding::new("Space  B", "the tour's next stop; its previous one")
            .on([' '], Action::Tour(1))
            .on(['B'], Action::Tour(-1))
            .hint("Space", "next")
            .placed(HintPlace::Early),
        Binding::new("m  H", "the menu of scenarios; hide or show the hints")
            .on(['m'], Action::Menu)
            .on(['H'], Action::TourHints)
            .hint("m", "menu")
            .placed(HintPlace::Early),
    ];
    KeySection::new("The demo", bindings)
}
