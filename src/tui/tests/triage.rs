//! From the loss curve to the rows, and sorting, marking and saving them.

use ratatui_image::picker::{Picker, ProtocolType};

use super::*;
use crate::view::gallery::Graphics;

impl Harness {
    /// The numbers of the rows in the Data pane's list.
    fn listed_rows(&mut self) -> Vec<usize> {
        let number = regex::Regex::new(r"(?m)^│[❯ ][* ] *(\d+)[• ][ Di!✗][ \d]").unwrap();
        let screen = self.screen();
        let above_histogram = screen.split("\n└").next().unwrap();
        number.captures_iter(above_histogram).map(|found| found[1].parse().unwrap()).collect()
    }
}

#[test]
fn a_spike_leads_to_its_row_and_on_to_a_file_without_it() {
    let mut app = Harness::open("spike.toml", 120, 30);
    app.press("7").shows("a spike at step 40").press("\n").shows("step 40: 4 rows by loss");
    app.shows("row 131, rows.jsonl:132").press("d!").shows("131 --save");
    let (input, target) = (app.read("spike/rows.jsonl"), app.file("clean.jsonl"));
    let save = format!("w{}{}\n", "\x08".repeat(30), target.display());
    app.press(&save).shows("saved 199 rows").press(&save).shows("File exists");
    assert!(app.read("clean.jsonl").lines().eq(input.lines().filter(|row| !row.contains("crawl"))));
    app.press("2").shows("row 131  loss 1");
}

#[test]
fn the_curve_follows_a_growing_log_without_a_reload() {
    let config = "job.log = 'log.csv'\ntask = [{ path = 'harbour.jsonl', builder = 'text' }]\n\
                  tokenizer.path = 'model/tokenizer.json'\nloader = { batch_size = 4, shuffle = false }";
    let mut app = Harness::beside_demo(&[("logged.toml", config)], 100, 30);
    app.press("7").shows("There is no loss in");
    let (mut log, generation) = ("step,loss\n".to_owned(), app.runtime.app.wanted);
    for (lines, said) in
        [("2,1\n4,1.1\n6,1\n8,0.9\n", "4 points, no spike"), ("10,nan\n", "a spike at step 10")]
    {
        log += lines;
        let changes = app.runtime.app.panes.loss.changes;
        app.save("log.csv", &log);
        app.wait_until(|state| state.panes.loss.changes > changes && !state.is_waiting());
        app.shows(said);
    }
    assert_eq!(app.runtime.app.wanted, generation);
    assert_eq!(app.press("\n").shows("steps 9-10").listed_rows(), Vec::from_iter(32..40));
}

#[test]
fn losses_outlast_a_reload_unless_it_changes_them() {
    let mut app = Harness::open("spike.toml", 120, 30);
    app.press("&source=crawl\ns").shows("Loss 1");
    app.press("\x1b").edit("spike.toml", "batch_size = 4", "batch_size = 2");
    app.press(":loader.seed=1\n").shows("Loss 1").press(":loader.max_length=9\n").hides("Loss 1");
}

#[test]
fn rows_are_sorted_by_any_column_and_those_that_lack_it_come_last() {
    let long = "the same long start ".repeat(3);
    let rows = [
        format!(r#"{{"n": 10, "m": {{"t": "{long}b"}}}}"#),
        format!(r#"{{"n": -2.5, "m": {{"t": "{long}a"}}}}"#),
        r#"{"m": {"t": "zebra"}}"#.to_owned(),
        r#"{"n": 9}"#.to_owned(),
    ];
    let mut app = Harness::beside_demo(&[("t.jsonl", &rows.join("\n"))], 120, 30);
    for (keys, order) in
        [("On\n", [1, 3, 0, 2]), ("R", [0, 3, 1, 2]), ("Om.t\n", [1, 0, 2, 3]), ("R", [2, 0, 1, 3])]
    {
        assert_eq!(app.press(keys).listed_rows(), order, "{keys}");
    }
    assert_eq!(app.press("&n>0\n").listed_rows(), [0, 3]);
    app.press("\x1bOnn\n").shows("no row has a column `nn`");
    app.press("&nm=3\n").shows("no row has a column `nm`");
}

#[test]
fn findings_are_marked_and_the_command_names_them() {
    let mut app = Harness::open("chat.toml", 140, 30);
    assert_eq!(
        app.shows(" 2 ✗").press("f").shows("no-trained-tokens: 2 rows").listed_rows(),
        [2, 9]
    );
    app.press("D\x1b:row 0\nd!").shows("3 marked");
    let command = |app: &mut Harness| match app.press("y").runtime.app.effects.pop() {
        Some(Effect::Copy(text)) => text,
        other => panic!("{other:?}"),
    };
    assert!(
        command(&mut app)
            .ends_with("--drop no-trained-tokens --drop-rows 0 --save desk.clean.jsonl")
    );
    // At another length, that finding would be other rows'.
    assert!(command(app.press(":loader.max_length=128\n")).contains("=128' --drop-rows '0,2,9'"));
    app.press("t")
        .shows("128 cuts nothing")
        .edit("chat/desk.jsonl", "boat", "ship")
        .hides("marked");
}

#[test]
fn a_picture_is_drawn_in_half_blocks_or_by_the_terminal() {
    let mut app = Harness::open("images.toml", 120, 30);
    let look = Look { colour: true, ascii: false };
    // The first flag has a red stripe.
    let has_red = |buffer: Buffer| {
        buffer.content.iter().any(|cell| cell.bg == ratatui::style::Color::Rgb(220, 40, 40))
    };
    assert!(
        has_red(app.shows("<[3,12,12] numbers>").draw(look)) && has_red(app.press("2").draw(look))
    );
    let mut picker = Picker::halfblocks();
    picker.set_protocol_type(ProtocolType::Sixel);
    app.runtime.app.graphics = Graphics::Pixels(picker.into());
    app.press("1j").shows("\x1bP").press("?").hides("\x1bP");
}

#[test]
fn a_chinese_target_stands_under_its_token() {
    let config = "tokenizer = { path = 'glm/tokenizer.json', special = { cls = '[CLS]', eos = '[EOS]', mask = '[MASK]', sop = '[SOP]' } }\n\
                  task = [{ path = 't.jsonl', builder = 'glm', pattern = '{a}{mask}', choices = ['雾', '船'] }]";
    let mut app = Harness::beside_demo(
        &[("zh.toml", config), ("t.jsonl", r#"{"a": "港", "label": 1}"#)],
        200,
        50,
    );
    let screen = app.screen();
    let targets: Vec<_> = screen.lines().filter(|line| line.contains("│ target")).collect();
    assert!(targets[0].contains('雾') && targets[1].contains('船'), "{screen}");
}
