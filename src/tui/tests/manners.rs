//! The editor, the clipboard, the mouse, and terminals that show less.

use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::style::Color;

use super::*;

impl Harness {
    /// The text of the line that `keys` send the editor to.
    fn edited_line(&mut self, keys: &str) -> String {
        let Some(Effect::Edit(at)) = self.press(keys).runtime.app.effects.pop() else {
            panic!("{keys} opens no editor")
        };
        let text = std::fs::read_to_string(&at.file).unwrap();
        text.lines().nth(at.line.unwrap_or(1) - 1).unwrap().to_owned()
    }

    /// Points at the first place that shows `text`.
    fn point(&mut self, kind: MouseEventKind, text: &str) -> &mut Self {
        let screen = self.shows(text).screen();
        let find = |(row, line): (u16, &str)| Some((row, line[..line.find(text)?].chars().count()));
        let (row, column) = (0..).zip(screen.lines()).find_map(find).unwrap();
        let modifiers = KeyModifiers::NONE;
        self.input(Event::Mouse(MouseEvent { kind, row, column: column as u16, modifiers }))
    }

    fn click(&mut self, text: &str) -> &mut Self {
        self.point(MouseEventKind::Down(MouseButton::Left), text)
    }
}

#[test]
fn the_editor_opens_at_the_line_behind_the_selection() {
    let mut app = Harness::demo(120, 30);
    for (keys, start) in [
        ("je", "{\"text\": \"The ferry leaves"),
        ("2e", "[loader]"),
        ("jje", "[fields.labels]"),
        (":tensor memory\ne", "[memory]"),
        (":tensor 2.mlp.up_proj.weight\ne", "\"model.layers.*.mlp.up_proj\""),
        (":module 1.self_attn.o_proj.linear\ne", "\"model.layers.*.self_attn.o_proj\""),
        (":module lm_head\ne", "\"lm_head\""),
        ("E", "# A small Llama"),
    ] {
        let line = app.edited_line(keys);
        assert!(line.starts_with(start), "{keys:?} opens {line}");
    }
    assert!(app.edit("run.toml", BAD_HEAD[0], BAD_HEAD[1]).edited_line("5e").contains("[1, 1] }"));
    assert_eq!(app.edit("run.toml", "[mesh]", "[mesh").edited_line("1e"), "[mesh");
}

#[test]
fn the_selection_is_copied_as_text_that_is_of_use_elsewhere() {
    let mut app = Harness::demo(120, 30);
    let row = r#"{"text":"Fog lay on the harbour until noon.","topic":"weather"}"#;
    let copied = app.press("y:module 1.mlp\ny").runtime.app.effects.split_off(0);
    assert_eq!(copied, [row, "model.layers.1.mlp"].map(|text| Effect::Copy(text.to_owned())));
    app.edit("harbour.jsonl", "Fog", &"Fog ".repeat(20_000)).press("1y");
    assert_eq!(app.shows("more than a terminal will copy").runtime.app.effects, []);
}

#[test]
fn the_mouse_picks_tabs_and_rows_and_scrolls_what_it_is_over() {
    let mut app = Harness::demo(120, 24);
    app.click("The lamp turns").shows("row 3, harbour");
    app.point(MouseEventKind::ScrollDown, "The ferry").shows("row 4, harbour");
    app.click("6 Mesh").click("rank 5").shows("rank 5 (pp 1").click("rank 0");
    app.click("2 Batch").click("attention_mask").shows("attention_mask: min 0");
    app.click("  29   30").click("  29   30").shows("row 29, harbour");
    app.press(":tensor q_proj.weight\n")
        .press("i")
        .point(MouseEventKind::ScrollDown, "dim 0")
        .hides("dim 0");
    Harness::tour(80, 24).press("m").click("A chat set").press("1").shows("desk: 12 rows");
}

#[test]
fn every_screen_can_do_without_unicode_and_colour() {
    let mut app = Harness::tour(200, 60);
    let data = app.read("harbour.jsonl");
    // The last scenario is slow in a debug build, and has no symbol of its own.
    for key in format!("?\x1b2346vvvv{}14vwb", " ".repeat(8)).chars() {
        let buffer = app.press(&key.to_string()).draw(Look { colour: false, ascii: true });
        for cell in buffer.content {
            assert!(
                cell.symbol().is_ascii() || data.contains(cell.symbol()),
                "{} in:\n{}",
                cell.symbol(),
                app.screen()
            );
            assert_eq!((cell.fg, cell.bg), (Color::Reset, Color::Reset));
        }
    }
}
