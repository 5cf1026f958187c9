//! Every scenario of the demo, as a presenter steps through it.

use super::*;
use crate::diagnostic::Severity;
use crate::tui::demo::scenarios::SCENARIOS;
use crate::tui::demo::tour::Place;

impl Harness {
    pub(super) fn tour(width: u16, height: u16) -> Self {
        let mut app = Self::demo(width, height);
        control::tour::begin(&mut app.runtime.app);
        app
    }

    /// The codes of the errors and warnings.
    fn faults(&self) -> Vec<&'static str> {
        let problems = self.runtime.app.scene().problems();
        problems
            .iter()
            .filter(|problem| problem.severity != Severity::Note)
            .map(|problem| problem.code())
            .collect()
    }
}

/// For each stop, the faults that were planted, and what its hint says is on screen.
#[rustfmt::skip]
const EXPECTED: [(&[&str], &[&str]); 18] = [
    (&[], &["q_proj", "r0 = r2", "r1 = r3", "run.toml:29"]),
    (&[], &["Rank 2's batch at step 1"]),
    (&[], &["o_proj", "⇄ all_reduce(tp)"]),
    (&[], &["parallel.fsdp=true", "61.2 KiB   -61.2 KiB"]),
    (&["layout-mismatch"], &["`key` is replicated", "set at silent.toml:10"]),
    (&["layout-mismatch", "diverged"], &["first divergence", "scaled_dot_product_attention"]),
    (&[], &["every rank agrees"]),
    (&["dims-mapping-reuse"], &["down_proj", "✗", "mapping.toml:12"]),
    (&[], &["[broadcast, split_1]", "(Replicate(), Shard(1))"]),
    (&["no-trained-tokens", "eos-not-trained"], &["row 2, desk.jsonl:3", " cut", "chat.toml:9"]),
    (&["no-trained-tokens", "eos-not-trained"], &["row 5, desk.jsonl:6", " trained"]),
    (&[], &["Light the lamp", " trained"]),
    (&[], &["So[MASK]", "position", "block", "glm.toml:12"]),
    (&[], &["3 rows of causes", "[3,2,24]"]),
    (&[], &["3 rows of topics", "[3,4,24]"]),
    (&[], &["80.0 GiB", "stage 0", "405b.toml:6"]),
    (&[], &["rank 9001", "×128", "65.mlp.up_proj.weight"]),
    (&["heads-split"], &["tp may be 1, 2, 4 or 8"]),
];

#[test]
fn one_key_goes_through_every_scenario_on_a_small_screen() {
    let mut app = Harness::tour(80, 24);
    for scenario in &SCENARIOS {
        app.shows(scenario.title);
    }
    assert_eq!(Place::all().count(), EXPECTED.len());
    for (number, (faults, texts)) in (1..).zip(EXPECTED) {
        app.press(" ").shows(&format!("{number}/18"));
        assert_eq!(app.faults(), faults, "{}", app.screen());
        for text in texts {
            app.shows(text);
        }
    }
    app.press(" ").shows("take the tour");
}

#[test]
fn the_menu_opens_a_scenario_and_the_tour_goes_back() {
    let mut app = Harness::tour(120, 30);
    app.press("jjj\n").shows("chat.toml").shows("10/18").press("B").shows("mapping.toml");
    app.press("H").hides("9/18").press("mk\n").shows("silent.toml").hides("what-if ");
    app.press("m2").shows("Rank 0's batch");
}

#[test]
fn a_scenario_that_the_user_has_broken_does_not_show_anothers_answers() {
    let mut app = Harness::tour(120, 30);
    app.save("silent.toml", "[mesh");
    app.press("j\n").shows(" broken ").shows("config-syntax").hides("q_proj");
}

#[test]
fn a_hint_does_not_suggest_the_change_that_has_been_made() {
    let mut app = Harness::tour(120, 30);
    app.press(" ").shows("E opens").edit("run.toml", "fsdp = false", "fsdp = true");
    app.shows("You have changed run.toml:29").shows("reloaded").press("j").hides("reloaded");
}
