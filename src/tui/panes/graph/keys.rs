//! The keys of the Graph pane and its debugger.

use crossterm::event::KeyCode::{Backspace, Char, F};

use super::debug::state::Debugger;
use super::run::Travel;
use super::state::{GraphPane, Towards};
use crate::exec::debugger::{Breakpoint, Motion};
use crate::tui::base::event::{PaneId, Question, Request};
use crate::tui::base::keys::{ESC, HintPlace, KeySection, LEFT, RIGHT};
use crate::tui::base::pane::{PaneBinding, PaneKeys};
use crate::tui::base::scene::Scene;

type Binding = PaneBinding<GraphPane>;

pub const SEARCH: Question = Question {
    asker: PaneId::Graph,
    label: "search: ",
    placeholder: "a name, a glob, a type or a %id",
};

pub fn table(pane: &GraphPane, scene: &Scene) -> PaneKeys<GraphPane> {
    let is_running = pane.is_running(scene);
    vec![
        KeySection::new("The Graph pane", browsing(pane, is_running)),
        KeySection::new("The debugger, in the Graph pane", debugging(pane, is_running)),
    ]
}

fn browsing(pane: &GraphPane, is_running: bool) -> Vec<Binding> {
    let (is_idle, is_searching) = (pane.debugger.goal.is_none(), pane.search.is_some());
    vec![
        Binding::up_down("previous or next expr").hint_if(is_idle, "↑↓", "expr"),
        Binding::new("← →  h l", "fold or unfold a module")
            .on(LEFT, GraphPane::fold)
            .on(RIGHT, GraphPane::unfold)
            .hint_if(is_idle, "←→", "fold"),
        Binding::enter("fold or unfold, or jump to the tensor's layout"),
        Binding::new("/", "search by name, glob, type or %id")
            .on(['/'], |_, _| vec![Request::Ask(SEARCH)])
            .hint_if(is_idle && !is_searching, "/", "search")
            .placed(HintPlace::Late),
        Binding::new("n N", "during a search, the next or previous match")
            .on(['n'], |pane, scene| pane.next_match(1, scene))
            .on(['N'], |pane, scene| pane.next_match(-1, scene))
            .when(is_searching)
            .hint("n N", "match"),
        Binding::new("Esc", "end the search")
            .on(ESC, |pane, _| {
                pane.search = None;
                Vec::new()
            })
            .when(is_searching && !is_running),
        Binding::new("p  U", "jump to a producer, or to a user; again for the next")
            .on(['p'], |pane, scene| pane.follow(Towards::Producer, scene))
            .on(['U'], |pane, scene| pane.follow(Towards::User, scene)),
        Binding::new("d", "jump from a tensor to its gradient, or back")
            .on(['d'], GraphPane::turn)
            .hint("d", if pane.rows.expr.is_backward { "forward" } else { "gradient" })
            .placed(HintPlace::Late),
        Binding::new("f  a", "flatten the modules; show every layer and expr")
            .on(['f'], |pane, scene| pane.relist(scene, |rows| rows.is_flat ^= true))
            .on(['a'], |pane, scene| pane.relist(scene, |rows| rows.all_exprs ^= true)),
    ]
}

fn debugging(pane: &GraphPane, is_running: bool) -> Vec<Binding> {
    let has_run = pane.debugger.goal.is_some();
    vec![
        Binding::new("s  F11", "step: run the next expr or collective")
            .on([Char('s'), F(11)], |pane, scene| pane.travel(Travel::By(Motion::Into), scene))
            .hint("s", "step"),
        Binding::new("n  F10", "step over a module")
            .on([Char('n'), F(10)], |pane, scene| pane.travel(Travel::By(Motion::Over), scene))
            .hint_if(has_run, "n", "over"),
        Binding::new("o", "step out of this module")
            .on(['o'], |pane, scene| pane.travel(Travel::By(Motion::Out), scene)),
        Binding::new("c  F5", "continue to a breakpoint, a divergence or the pass's end")
            .on([Char('c'), F(5)], |pane, scene| pane.travel(Travel::ToEnd, scene))
            .hint("c", if has_run { "continue" } else { "run" }),
        Binding::new("S  Backspace", "step back")
            .on([Char('S'), Backspace], |pane, scene| pane.travel(Travel::By(Motion::Back), scene))
            .hint_if(has_run, "S", "back"),
        Binding::new("u", "run to the selected row")
            .on(['u'], |pane, scene| pane.travel(Travel::ToSelected, scene)),
        Binding::new("R  X", "back to the start; end the run")
            .on(['R'], |pane, scene| pane.travel(Travel::ToStart, scene))
            .on(['X'], |pane, scene| pane.debug(scene, |debugger, _| debugger.close())),
        Binding::new("Esc", "interrupt the run")
            .on(ESC, |pane, scene| pane.debug(scene, |debugger, _| debugger.cancel()))
            .when(is_running),
        Binding::new("v  V", "view: layout, whole, shard, difference, loss, ranks, grads")
            .on(['v'], |pane, scene| pane.change_view(1, scene))
            .on(['V'], |pane, scene| pane.change_view(-1, scene))
            .hint_if(has_run, "v", "view"),
        Binding::new(":slice 0, 4:8", "pick the values to show"),
        Binding::new(":minus 3", "subtract rank 3; with no number, the unsharded run"),
        Binding::new(":save FILE", "write them as .safetensors or .npy"),
        Binding::new("b  F9", "breakpoint on this row")
            .on([Char('b'), F(9)], |pane, scene| {
                pane.debug(scene, |debugger, mark| {
                    _ = debugger.toggle_breakpoint(Breakpoint::At(mark))
                })
            })
            .hint_if(has_run, "b", "break"),
        Binding::new(":break WHAT", "on a glob, or on collective, nan or divergence"),
        Binding::new("w", "watch this tensor")
            .on(['w'], |pane, scene| pane.debug(scene, Debugger::toggle_watch))
            .hint_if(has_run, "w", "watch"),
    ]
}
