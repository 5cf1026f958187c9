//! Which binding a key goes to, and what the footer and the help say of it.

use super::*;

#[test]
fn a_search_takes_n_and_its_hint_from_the_debugger() {
    let mut app = Harness::demo(120, 34);
    app.press("4s").shows("n over").press("/silu\nn").shows("match 2 of");
    app.press("j").shows("n N match").hides("n over");
    app.press("\x1b").shows("n over").hides("n N match");
}

#[test]
fn the_keys_that_pick_rows_work_from_other_panes() {
    let mut app = Harness::demo(120, 30);
    app.press("3").hides("x sample").press("x").shows("48 at random");
    app.press("4&Gulls\n").shows("in 1 of 48 rows").press("2/gulls\n").shows("in 2 of 48 rows");
    app.press("3\x1b1").shows("in 2 of 48 rows");
}

#[test]
fn the_help_starts_at_the_pane_in_view_and_pages_through_every_key() {
    let mut app = Harness::demo(80, 24);
    let mut pages = app.press("2?").shows("The Batch pane").screen();
    while app.screen().contains("? shows more") {
        pages += &app.press("?").screen();
    }
    for section in control::keymap::table(&app.runtime.app) {
        for binding in section.bindings {
            assert!(pages.contains(binding.meaning), "no `{}` in:\n{pages}", binding.meaning);
        }
    }
    app.press("?").hides("Keys (");
}
