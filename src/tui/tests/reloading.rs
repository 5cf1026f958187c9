//! Saves, and what they leave alone.

use super::*;

#[test]
fn large_data_shows_its_first_rows_and_its_check_can_be_cancelled() {
    let (mut app, rows) =
        (Harness::demo(120, 30), "{\"text\": \"Fog lay on the harbour.\"}\n".repeat(200_000));
    std::fs::write(app.file("large.jsonl"), rows).unwrap();
    let workspace = || {
        Workspace::new(
            Origin::Config(app.file("run.toml")),
            vec!["task.0.path=large.jsonl".parse().unwrap()],
            Some(DeviceChoice::Cpu),
        )
    };
    assert!((1..200_000).contains(&workspace().preview().unwrap().tasks()[0].file.len()));
    app.runtime = Runtime::start(workspace(), (120, 30).into());
    app.wait_until(|app| app.answers.progress().is_some());
    app.shows("of 200,000 rows; c cancels").press("c").shows("was cancelled");
}

#[test]
fn a_broken_config_leaves_the_last_screen_marked_stale() {
    let mut app = Harness::demo(120, 30);
    app.press("2:step 3 rank 6\n").edit("run.toml", "[mesh]", "[mesh");
    app.shows("stale").shows("error[config-syntax] run.toml:5").shows("Rank 6's batch at step 3");
    app.edit("run.toml", "[mesh", "[mesh]").shows("Rank 6's batch at step 3");
    app.hides("stale");
}

#[test]
fn the_selection_outlasts_a_config_that_has_no_room_for_it() {
    let mut app = Harness::demo(120, 30);
    app.press("2:rank 7\n").edit("run.toml", "[2, 2, 2]", "[2, 1, 2]").shows("Rank 3's batch");
    app.edit("run.toml", "[2, 1, 2]", "[2, 2, 2]").shows("Rank 7's batch");
}

#[test]
fn data_tokenizer_and_model_files_are_followed_and_changes_marked() {
    let mut app = Harness::demo(120, 30);
    app.edit("harbour.jsonl", "The ferry leaves", "No ferry leaves").shows("* 1   text: No ferry");
    app.edit("model/tokenizer_config.json", "\"<pad>\"", "\"</s>\"")
        .press("2")
        .shows("*input_ids")
        .press("k")
        .shows("   2   2   2");
    app.edit("model/config.json", "176", "180")
        .shows("12 attributes")
        .press("3")
        .shows("*  mlp.up_proj");
}

#[test]
fn a_plan_edit_indexes_tokenizes_and_traces_nothing_again() {
    let mut app = Harness::demo(120, 30);
    let before = app.runtime.app.answers.shown.clone().unwrap().snapshot;
    let after = app
        .edit("run.toml", "\"colwise_gather_output\"", "\"colwise\"")
        .shows("reloaded")
        .runtime
        .app
        .answers
        .shown
        .clone()
        .unwrap()
        .snapshot;
    let (old, new) = (&before.tasks()[0], &after.tasks()[0]);
    assert!(
        Arc::ptr_eq(&old.file, &new.file) && Arc::ptr_eq(&before.plan.graph, &after.plan.graph)
    );
    assert!(Arc::ptr_eq(
        old.recipe.tokenizer.as_ref().unwrap(),
        new.recipe.tokenizer.as_ref().unwrap()
    ));
}

#[test]
fn a_missing_file_is_picked_up_when_it_appears() {
    let mut app = Harness::demo(120, 30);
    app.edit("run.toml", "harbour.jsonl", "later/new.jsonl")
        .shows("error[unreadable-file] run.toml:19");
    std::fs::create_dir(app.file("later")).unwrap();
    std::fs::copy(app.file("harbour.jsonl"), app.file("later/new.jsonl")).unwrap();
    app.wait_until(|app| app.answers.steps() == 6);
}

#[test]
fn a_slow_load_cannot_replace_its_successor() {
    let mut app = Harness::demo(120, 30);
    let old = app.runtime.app.answers.shown.clone().unwrap();
    app.edit("run.toml", "batch_size = 4", "batch_size = 8").send(Message::Loaded(
        old.generation,
        Ok(old),
        Vec::new(),
    ));
    app.shows("step 0 of 0-2");
}
