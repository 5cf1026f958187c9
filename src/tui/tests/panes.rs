//! What each pane shows, and the jumps between them.

use super::*;

#[test]
fn every_pane_of_the_demo() {
    let times = regex::Regex::new("[0-9.]+ [µm]s").unwrap();
    let mut app = Harness::demo(120, 30);
    for (name, keys) in [
        ("data", "1j"),
        ("batch", "2jj]}}"),
        ("layout", "3jjjjjjjj"),
        ("graph", "4j"),
        ("problems", "5"),
        ("mesh", "6"),
        ("help", "5?"),
    ] {
        insta::assert_snapshot!(name, times.replace_all(&app.press(keys).screen(), "TIME"));
    }
}

#[test]
fn a_problem_leads_to_its_tensor_and_that_to_its_expr() {
    let mut app = Harness::demo(80, 24);
    app.edit("run.toml", BAD_HEAD[0], BAD_HEAD[1]);
    for pane in ["1", "2", "3", "4", "6", "7", "5"] {
        app.press(pane).shows("error[dims-mapping-reuse] run.toml:43");
    }
    insta::assert_snapshot!(app.press("\n").screen());
    app.press("\n").shows("❯*    %weight = GetAttr").press("\x1b").shows("weight lm_head.weight");
}

#[test]
fn costs_are_bars_that_show_what_the_last_save_changed() {
    let mut app = Harness::demo(120, 30);
    app.press("3").edit("run.toml", "fsdp = false", "fsdp = true");
    insta::assert_snapshot!("memory", app.screen());
    insta::assert_snapshot!("collectives", app.press("j").screen());
}

#[test]
fn a_silent_fault_leads_to_its_op_and_a_collective_is_a_step() {
    let mut app = Harness::demo(120, 30);
    app.edit("run.toml", "\"model.layers.*.self_attn.k_proj", "# ").press("5\n");
    app.shows("❯       %")
        .shows("`query` is sharded on dim 1")
        .press("jjjj")
        .shows("o_proj: all_reduce(tp)")
        .shows("S(0),P, 24.0 KiB → S(0),R");
}

#[test]
fn a_slot_leads_to_its_row() {
    // PyTorch's randperm(48) with seed 0 starts 44, 22, 29.
    Harness::demo(120, 30)
        .press("2\nj\n")
        .shows("row 29, harbour.jsonl:30")
        .press(":row 48\n")
        .shows("the last is 47");
}

#[test]
fn rows_are_searched_filtered_and_sampled() {
    let mut app = Harness::demo(120, 30);
    app.press("/gulls\n")
        .shows("\"gulls\" in 2 of 48 rows")
        .shows("row 22, harbour")
        .press("n")
        .shows("row 43, harbour")
        .press("n")
        .shows("row 22, harbour");
    app.press("&Gulls\n")
        .shows("in 1 of 48 rows")
        .shows("row 43, harbour")
        .press("&nowhere\njk")
        .shows("in 0 of 48");
    app.press("x").shows("48 at random").press("\x1b").shows("harbour: 48 rows");
}

#[test]
fn enter_lists_a_findings_rows_and_a_mended_one_leaves_the_list() {
    let mut app = Harness::demo(120, 30);
    app.edit("harbour.jsonl", "{\"text\": \"Two", "{\"txet\": \"Two").edit(
        "harbour.jsonl",
        "{\"text\": \"Ice",
        "{\"txet\": \"Ice",
    );
    app.press("5\n")
        .shows("bad-row: 2 rows")
        .shows("row 5, harbour")
        .press("j")
        .shows("row 18, harbour");
    app.edit("harbour.jsonl", "txet\": \"Ice", "text\": \"Ice")
        .shows("bad-row: 1 row")
        .shows("row 5, harbour");
    app.press("\x1b").shows("harbour: 48 rows");
}

#[test]
fn a_cloze_row_is_drawn_with_its_positions_and_attention() {
    let mut app = Harness::demo(120, 44);
    let glm = "builder = 'glm'\npattern = '{topic}: {mask}'\nchoices = { weather = 'fog', boats = 'a boat', market = 'ice', lighthouse = 'lamp' }\n\
               columns.label = 'topic'\n[tokenizer]\nspecial = { cls = '<s>', mask = '_', sop = '>' }\n[fields.label]";
    app.edit("run.toml", "builder = \"text\"\n\n[fields.labels]", glm)
        .edit("run.toml", "[-1, -1]", "[-1]");
    insta::assert_snapshot!(app.press("j").screen());
}

#[test]
fn a_moment_of_the_memory_chart_leads_to_its_expr_and_the_schedule_has_lanes() {
    let mut app = Harness::demo(130, 40);
    app.press("3")
        .press(&"h".repeat(20))
        .shows("in the forward pass of model.")
        .press("\n")
        .shows("250,432 parameters");
    insta::assert_snapshot!(app.press(":loader.accumulation=4\n:tensor schedule\n").screen());
}
