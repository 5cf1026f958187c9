//! What-ifs, going to things by name, and completion.

use super::*;

#[test]
fn a_what_if_changes_the_answers_and_not_the_file() {
    let mut app = Harness::demo(120, 30);
    let before = app.read("run.toml");
    app.press(":loader.batch_size = 8\n").shows("step 0 of 0-2").shows("what-if  loader");
    app.press(":set loader.batch_size=12\n:mesh.shape=[2,1,2]\n").shows("step 0 of 0-3");
    assert_eq!((app.read("run.toml"), app.runtime.app.what_ifs.len()), (before, 2));
    app.edit("run.toml", "max_length = 48", "max_length = 40").shows("step 0 of 0-3");
    app.press(":unset mesh.shape\n").shows("step 0 of 0-1");
    app.press(":unset\n").shows("step 0 of 0-5").hides(":unset");
}

#[test]
fn a_bad_what_if_says_why_and_how_to_end_it() {
    let mut app = Harness::demo(120, 30);
    app.press(":framework=tensorflow\n")
        .shows("stale")
        .shows("one of torch")
        .shows(":unset ends it");
    app.press(":unset\n:loader.sed=1\n5").shows("did you mean `seed`?").hides("stale");
    app.press(":modul x\n").shows("try `module`");
}

#[test]
fn keys_complete_whether_or_not_the_config_has_them() {
    let mut app = Harness::demo(120, 30);
    app.press(":max_l").shows("loader.max_length=").shows("now 48").press("\t20\n");
    app.shows("what-if  loader.max_length=20");
    for (typed, completed) in [
        ("shri", "run.shrink="),
        ("set add_e", "set task.0.add_eos="),
        ("special.mas", "tokenizer.special.mask="),
        ("*.input_l", "plan.\"model.layers.*.input_layernorm\"="),
        ("unset ", "unset loader.max_length"),
        ("↑", "loader.max_length=20"),
    ] {
        let tab = if typed == "↑" { "" } else { "\t" };
        app.press(&format!(":{typed}{tab}")).shows(&format!("\n :{completed}\n")).press("\x1b");
    }
}

#[test]
fn modules_and_tensors_are_gone_to_by_the_end_of_their_name() {
    let mut app = Harness::demo(120, 30);
    app.press(":module 3.mlp\n").shows("┌ model.layers.3.mlp ─");
    app.press(":tensor 2.self_attn.k\t\n").shows("weight model.layers.2.self_attn.k_proj.weight");
    app.press(":module lm_haed\n").shows("did you mean `lm_head`?");
    app.press(":task harbour\n").shows("row 0, harbour");
}
