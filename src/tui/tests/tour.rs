//! Every scenario of the demo, as a presenter steps through it.

use super::*;
use crate::diagnostic::Severity;
use crate::tui::demo::scenarios::SCENARIOS;
use crate::tui::demo::tour::Place;

impl Harness {
    pub(super) fn tour(width: u16, height: u16) -> Self {
        let mut app = Self::demo(width, height);
        control::tour::begin(&mut app.runtime.app);
        app.runtime.app.tour.as_mut().unwrap().bound_for = None;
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
const EXPECTED: [(&[&str], &[&str]); 19] = [
    (&[], &["8 ranks", "rank 0", "rank 7", "[32:64, 0:64]"]),
    (&["layout-mismatch", "diverged"], &["first divergence", "scaled_dot_product_attention", "silent.toml:8"]),
    (&[], &["every rank agrees", "[qkv]_proj", "reloaded"]),
    (&["grad-partial", "diverged", "wrong-gradient"], &["Loss 6.752 unsharded; 6.752 on rank 0", "✗  model.layers.*.self_attn.q_norm"]),
    (&[], &["a spike at step 40"]),
    (&[], &["❯ 131", "&nbsp;"]),
    (&["no-trained-tokens", "eos-not-trained"], &["slot 0, row 2", " cut", "assistant", "[split_0]", "ranks 0-1"]),
    (&[], &["all_to_all", "a → a0 b0 c0 d0"]),
    (&[], &["rank 3  experts 6-7", "first expert"]),
    (&["over-memory"], &["16,384 ranks", "!!", "tp 7"]),
    (&[], &["memory.recompute=true", "16,384 ranks"]),
    (&[], &["80.0 GiB", "The peak comes in"]),
    (&["dims-mapping-reuse"], &["down_proj", "✗", "mapping.toml:12"]),
    (&[], &["[broadcast, split_1]", "(Replicate(), Shard(1))"]),
    (&[], &["stage 0, ranks 0-3", "stage 1, ranks 4-7"]),
    (&[], &["pp 1 ", "B3"]),
    (&[], &["slot 3, row", "[4,3,12,12]"]),
    (&[], &["pixels, 12×12"]),
    (&[], &["So[MASK]", "✓ 1  the keeper sounded the horn", "Attention"]),
];

#[test]
fn one_key_goes_through_the_tour_on_a_small_screen() {
    let mut app = Harness::tour(80, 24);
    let original = app.read("silent.toml");
    assert_eq!(Place::default().route().count(), 12);
    for (number, (faults, texts)) in (1..=12).zip(EXPECTED) {
        assert_eq!(app.shows(&format!("{number}/12")).faults(), faults, "{}", app.screen());
        texts.iter().for_each(|text| _ = app.shows(text));
        assert_eq!(app.read("silent.toml") != original, number == 3);
        app.press(" ");
    }
    SCENARIOS.iter().for_each(|scenario| _ = app.shows(scenario.title));
}

#[test]
fn the_scenarios_off_the_tour_show_what_their_hints_say() {
    let mut app = Harness::tour(80, 24);
    let later =
        [(&[][..], &["score -", "[3,2,24]"][..]), (&[], &["stale", "the last batch of flags"])];
    let mut expected = EXPECTED[12..].iter().chain(&later);
    for (index, scenario) in SCENARIOS.iter().enumerate().filter(|(_, it)| !it.is_on_tour) {
        app.press(&format!("\x1bmg{}\n", "j".repeat(index)));
        for (faults, texts) in expected.by_ref().take(scenario.stops.len()) {
            assert_eq!(app.faults(), *faults, "{}", app.screen());
            texts.iter().for_each(|text| _ = app.shows(text));
            app.press(" ");
        }
    }
    assert!(expected.next().is_none());
}

#[test]
fn the_menu_opens_a_scenario_and_the_tour_goes_back() {
    let mut app = Harness::tour(120, 30);
    app.press("mjjjj\n").shows("chat.toml").shows("7/12").press("B").shows("spike.toml");
    app.press("H").hides("6/12").press("mkk\n").shows("silent.toml").hides("what-if ");
    app.press("m2").shows("Rank 0's batch");
}

#[test]
fn a_scenario_that_the_user_has_broken_is_not_saved_over_and_shows_no_others_answers() {
    let mut app = Harness::tour(120, 30);
    app.save("silent.toml", "[mesh");
    app.press("  ").shows(" broken").shows("config-syntax").hides("self_attn.q_proj");
    assert_eq!(app.read("silent.toml"), "[mesh");
}

#[test]
fn a_hint_does_not_suggest_the_change_that_has_been_made() {
    let mut app = Harness::tour(120, 30);
    app.shows("E opens").edit("run.toml", "fsdp = false", "fsdp = true");
    app.shows("You have changed run.toml:29").shows("reloaded").press("j").hides("reloaded");
}
