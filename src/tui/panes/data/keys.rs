//! The keys of the Data pane.

use super::marks::suggested_name;
use super::state::{Beside, DataPane};
use crate::tui::base::event::{PaneId, Question, Request};
use crate::tui::base::keys::{ESC, HintPlace, KeySection, LEFT, RIGHT};
use crate::tui::base::pane::{PaneBinding, PaneKeys};
use crate::tui::base::scene::Scene;

type Binding = PaneBinding<DataPane>;

pub const SEARCH: Question =
    Question { asker: PaneId::Data, label: "search: ", placeholder: "text in any column" };
pub const FILTER: Question = Question {
    label: "only rows with: ",
    placeholder: "some text, source=crawl or score>0.5",
    ..SEARCH
};
pub const SORT: Question =
    Question { label: "sort by: ", placeholder: "length, trained, loss or a column", ..SEARCH };
pub const SAVE_KEPT: Question =
    Question { label: "save unmarked rows as: ", placeholder: "a new file", ..SEARCH };
pub const SAVE_MARKED: Question = Question { label: "save marked rows as: ", ..SAVE_KEPT };

pub fn table(pane: &DataPane, scene: &Scene) -> PaneKeys<DataPane> {
    vec![
        KeySection::new("The Data pane", browsing(pane, scene)),
        KeySection::new("Cleaning, in the Data pane", cleaning(pane, scene)),
    ]
}

fn browsing(pane: &DataPane, scene: &Scene) -> Vec<Binding> {
    let has_pick = pane.pick.is_some();
    let is_plain = !has_pick && pane.order.is_none();
    vec![
        Binding::up_down("previous or next row").hint_if(is_plain, "↑↓", "row"),
        Binding::new("← →  h l", "previous or next task")
            .on(LEFT, |pane, scene| pane.change_task(-1, scene))
            .on(RIGHT, |pane, scene| pane.change_task(1, scene))
            .hint_if(scene.answers.tasks().len() > 1, "←→", "task"),
        Binding::new("/", "search the rows, from any pane but Graph and Layout")
            .on(['/'], |_, _| vec![Request::Ask(SEARCH)])
            .in_any_pane()
            .hint_if(is_plain, "/", "search"),
        Binding::new("n N", "next or previous match")
            .on(['n'], |pane, scene| pane.go_to_match(1, scene))
            .on(['N'], |pane, scene| pane.go_to_match(-1, scene))
            .when(has_pick)
            .hint_if(pane.is_searching(), "n N", "match"),
        Binding::new("&", "only rows with some text or COLUMN=VALUE, from any pane")
            .on(['&'], |_, _| vec![Request::Ask(FILTER)])
            .in_any_pane()
            .hint_if(!has_pick, "&", "filter"),
        Binding::new("f", "only rows with the next finding, or the marked ones")
            .on(['f'], DataPane::next_finding)
            .hint("f", "findings")
            .placed(HintPlace::Late),
        Binding::new("x", "some rows at random, from any pane")
            .on(['x'], |pane, _| pane.sample())
            .in_any_pane()
            .hint_if(!has_pick, "x", "sample")
            .placed(HintPlace::Late),
        Binding::new("o  O", "sort by length, trained tokens or loss; by a column")
            .on(['o'], DataPane::next_order)
            .on(['O'], |_, _| vec![Request::Ask(SORT)])
            .hint("o", "sort"),
        Binding::new("R", "reverse the order")
            .on(['R'], DataPane::reverse)
            .when(pane.order.is_some()),
        Binding::new("t", "the task's tokens and lengths, or the row again")
            .on(['t'], |pane, _| pane.toggle(Beside::Stats))
            .hint("t", "stats")
            .placed(HintPlace::Late),
        Binding::new("Esc", "list all rows again, in the file's order")
            .on(ESC, |pane, _| {
                pane.order = None;
                pane.set_pick(None)
            })
            .when(!is_plain)
            .hint("Esc", if pane.is_searching() { "end the search" } else { "all rows" }),
    ]
}

fn cleaning(pane: &DataPane, scene: &Scene) -> Vec<Binding> {
    let has_marks = pane.task(scene).is_some_and(|task| pane.marked(task).is_some());
    let has_model =
        scene.answers.snapshot().is_some_and(|snapshot| snapshot.plan.graph.has_model());
    vec![
        Binding::new("s", "score the listed rows with the model, and sort by loss")
            .on(['s'], DataPane::score)
            .hint_if(has_model && !has_marks, "s", "score"),
        Binding::new("d  D", "mark or unmark this row to be dropped; all listed rows")
            .on(['d'], |pane, scene| pane.mark(false, scene))
            .on(['D'], |pane, scene| pane.mark(true, scene))
            .hint("d", "mark"),
        Binding::new("u", "unmark all rows").on(['u'], DataPane::unmark_all),
        Binding::new("w  W", "save the rows that are not marked; those that are")
            .on(['w'], |pane, scene| ask_name(pane, SAVE_KEPT, "clean", scene))
            .on(['W'], |pane, scene| ask_name(pane, SAVE_MARKED, "marked", scene))
            .hint_if(has_marks, "w", "save")
            .placed(HintPlace::Early),
        Binding::new("!", "the `shardscope filter` command that saves the same")
            .on(['!'], |pane, _| pane.toggle(Beside::Command))
            .hint_if(has_marks, "!", "command")
            .placed(HintPlace::Early),
    ]
}

fn ask_name(pane: &DataPane, question: Question, kind: &str, scene: &Scene) -> Vec<Request> {
    vec![match pane.task(scene).filter(|task| pane.marked(task).is_some()) {
        Some(task) => Request::Suggest(question, suggested_name(task, kind)),
        None => {
            Request::Notice("no row is marked: d marks one, and D all that are listed".to_owned())
        }
    }]
}
