//! Stepping, breakpoints and watches.

use super::*;

#[test]
fn continue_stops_at_the_first_divergence_and_shows_the_difference() {
    let mut app = Harness::demo(120, 34);
    app.press("4c").shows("finished: every rank agrees").shows("the weights are random");
    app.press("vvv").shows("Each token's loss in row 0");
    app.edit("run.toml", "\"model.layers.*.self_attn.k_proj", "# ").press("Rc");
    insta::assert_snapshot!(app.screen());
    app.press("5").shows("error[diverged]");
}

#[test]
fn the_debugger_steps_in_over_out_and_back() {
    let mut app = Harness::demo(120, 34);
    app.press("4");
    for (keys, at) in [
        ("sss", "model.embed_tokens.weight"),
        ("o", "model.embed_tokens"),
        ("n", "model.embed_tokens: all_reduce(tp)"),
        ("nnnn", "model.layers.0"),
        ("nn", "model.layers.2: send_recv(pp)"),
        ("S", "model.layers.1.add_1"),
        (":break **.3.mlp\nc", "model.layers.3.mlp.gate_proj.weight"),
        (":break collective\nc", "model.layers.3.mlp.down_proj: all_reduce(tp)"),
        ("/silu\n\x1bbR:break collective\nc", "model.layers.0.mlp.act_fn"),
        ("bX/lm_head.linear\n\x1b:break **.3.mlp\nu", "lm_head.linear"),
    ] {
        app.press(keys).shows(&format!("┌ {at} ─"));
        assert!(
            app.screen().lines().any(|line| line.contains('❯') && line.contains('▶')),
            "{}",
            app.screen()
        );
    }
}

#[test]
fn watches_follow_steps_and_reloads_and_a_shard_can_be_sliced_and_saved() {
    let mut app = Harness::demo(120, 34);
    app.press("4/0.mlp.mul\n\x1bwR")
        .shows("it has not been run yet")
        .press("c")
        .shows("mlp.mul  [8,");
    app.edit("run.toml", "batch_size = 4", "batch_size = 3").shows("mlp.mul  [6,");
    app.press("/0.mlp.mul\n\x1bv}")
        .shows("What rank 1 holds")
        .shows(",88]")
        .press(":slice 2, 1:3, -2:\n")
        .shows("[2, 1:3, 86:88]");
    let file = app.file("shard.npy");
    app.press(&format!(":save {}\n", file.display()));
    assert_eq!(candle_core::Tensor::read_npy(file).unwrap().dims()[2], 88);
    app.press("p")
        .shows("┌ model.layers.0.mlp.act_fn.silu")
        .press("p")
        .shows("up_proj.linear ─")
        .press("U")
        .shows("mlp.mul ─");
    app.press("f").shows("= 0.mlp.mul");
}

#[test]
fn a_graph_by_hand_reloads_and_its_first_nan_and_failing_op_stop_the_run() {
    let mut app = Harness::demo(120, 34);
    std::fs::write(app.file("idea.toml"), "model.path = 'idea.graph'").unwrap();
    let workspace =
        Workspace::new(Origin::Config(app.file("idea.toml")), Vec::new(), Some(DeviceChoice::Cpu));
    app.runtime = Runtime::start(workspace, (120, 34).into());
    app.settle();
    app.edit("idea.graph", "relu", "log").press("c").shows("the first NaN or Inf").shows("┌ log ─");
    app.edit(
        "idea.graph",
        "%active = log(%wide)",
        "%ids = Constant(i64[1] [16])\n%active = embedding(%ids, %down)",
    );
    app.press("Rc").shows("index 16 lies outside").shows("weight         [16,64]  mean");
}

#[test]
fn the_backward_pass_stops_at_the_first_wrong_gradient() {
    let mut app = Harness::demo(130, 36);
    app.press("4c")
        .shows("c runs the backward pass")
        .press("c")
        .shows("those of 39 weights equal the unsharded run's");
    app.press(":plan.\"model.norm\"=\"replicated_with_grad_allreduce\"\nRc")
        .shows("finished: every rank agrees");
    app.press("c").shows("the backward pass of model.norm.weight").shows("by 100.0%");
    insta::assert_snapshot!(app.press("vv").screen());
    app.press(":minus 1\n").shows("less rank 5").press("d").shows("┌ model.norm.weight ─");
    app.press("c").shows("wrong for 1 of 39 weights");
}

#[test]
fn the_backward_pass_is_stepped_through_with_the_same_keys() {
    let mut app = Harness::demo(150, 36);
    app.press("4c");
    for (keys, at) in [
        ("s", "the backward pass of lm_head"),
        (":break **.2.mlp.up_proj\nc", "the backward pass of model.layers.2.mlp.up_proj.linear"),
        ("o", "model.layers.2.mlp.up_proj ─"),
    ] {
        app.press(keys).shows(&format!("┌ {at}")).shows("▶ backward");
    }
}
