//! Random keys, clicks, resizes and saves, which do not wait for each other.

use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use fastrand::Rng;

use super::*;
use crate::testing::{fixture, seeds};
use crate::tui::app::Overlay;

/// All but those that quit, suspend or ask for a file to write.
const KEYS: &str = "1234567jjjkhlgGJKz\n\n\x1b\x1b\t[]{}()<>a?/&xnNssoOScubvVpUfRXeEyYMrdDt!i,.+-";
const COMMANDS: [&str; 11] = [
    ":step 2 rank 3\n",
    ":row 40\n",
    ":module \t\t\t\n",
    ":tensor up\t\n",
    ":parallel.fsdp=true\n",
    ":framework=jax\n",
    ":unset\n",
    ":slice 9,-1:\n",
    "2w",
    "4w",
    "1&topic=boats\n",
];

/// What the files on disk say, as far as the header shows it.
#[derive(Clone, Copy)]
struct Truth {
    rows: usize,
    dp: usize,
    batch_size: usize,
    is_broken: bool,
}

fn random_events(random: &mut Rng) -> Vec<Event> {
    let (column, row) = (random.u16(..140), random.u16(..40));
    match random.u8(..10) {
        0 => vec![Event::Resize(column, row)],
        1 => {
            let kinds = [MouseEventKind::Down(MouseButton::Left), MouseEventKind::ScrollDown];
            let (kind, modifiers) = (random.choice(kinds).unwrap(), KeyModifiers::NONE);
            vec![Event::Mouse(MouseEvent { kind, column, row, modifiers })]
        }
        2 => {
            "\x1b".chars().chain(random.choice(COMMANDS).unwrap().chars()).map(key_event).collect()
        }
        _ => vec![key_event(random.choice(KEYS.bytes()).unwrap().into())],
    }
}

/// Saves the config or the data, and may break the config: by syntax, by a value, or by cutting it short.
fn random_save(app: &Harness, [config, data]: &[String; 2], truth: &mut Truth, random: &mut Rng) {
    if random.bool() {
        truth.rows = random.usize(8..=48);
        let rows: Vec<_> = data.lines().take(truth.rows - 1).collect();
        let last = random.choice(["{\"text\": \"Fog.\"}", "{\"text\": 3}", "{\"te"]).unwrap();
        return app.save("harbour.jsonl", &format!("{}\n{last}\n", rows.join("\n")));
    }
    (truth.dp, truth.batch_size, truth.is_broken) =
        (random.usize(1..4), random.usize(1..6), random.u8(..3) == 0);
    let text = config
        .replace("[2, 2, 2]", &format!("[2, {}, {}]", truth.dp, random.usize(1..5)))
        .replace("batch_size = 4", &format!("batch_size = {}", truth.batch_size));
    let broken = [
        text.replace("[loader]", "[loader"),
        text.replace("max_length = 48", "max_length = 'x'"),
        text[..text.find("\"tp\"").unwrap()].to_owned(),
    ];
    app.save("run.toml", if truth.is_broken { &broken[random.usize(..3)] } else { &text });
}

fn is_up_to_date(app: &app::App, truth: Truth) -> bool {
    let steps = truth.rows.div_ceil(truth.dp).div_ceil(truth.batch_size);
    let is_right = || {
        let rows = app.answers.loader().map(|loader| loader.tasks[0].file.len());
        (app.answers.steps(), rows) == (steps, Some(truth.rows))
    };
    !app.is_waiting()
        && app.answers.stale.is_some() == truth.is_broken
        && (truth.is_broken || is_right())
}

#[test]
fn nothing_panics_hangs_or_passes_for_current_when_it_is_not() {
    let (mut app, mut random) = (Harness::demo(80, 24), Rng::with_seed(4));
    let originals = ["run.toml", "harbour.jsonl"].map(|name| app.read(name));
    let mut truth = Truth { rows: 48, dp: 2, batch_size: 4, is_broken: false };
    for _ in seeds(30) {
        for _ in 0..25 {
            if random.u8(..10) == 0 {
                random_save(&app, &originals, &mut truth, &mut random);
            }
            let input = Message::Input(random_events(&mut random), None);
            app.runtime.sender().send(input).unwrap();
            app.runtime.step(None);
            let (screen, state) = (app.screen(), &app.runtime.app);
            let fits = state.size.width >= 40 && state.size.height >= 10;
            assert_eq!(screen.contains('┌'), fits, "{screen}");
            // Whatever is not of the newest load must be marked so.
            let pages = [
                state.answers.shown.as_ref().map(|shown| shown.generation),
                state.panes.data.page.as_ref().map(|page| page.query.generation),
                state.answers.batch_page.as_ref().map(|page| page.generation),
            ];
            let is_old = pages.into_iter().flatten().any(|page| page != state.wanted);
            if is_old && fits && matches!(state.overlay, Overlay::None) {
                let is_marked = ["run.toml…", " stale"].iter().any(|mark| screen.contains(mark));
                assert!(is_marked, "{screen}");
            }
        }
        app.wait_until(|state| is_up_to_date(state, truth));
    }
}

#[test]
fn every_kind_of_thing_that_opens_stands_random_keys() {
    let scenarios = ["silent", "spike", "experts", "libai", "images", "glm", "palm", "mapping"]
        .map(|it| format!("{it}.toml"));
    let others = [
        "files/cells.parquet",
        "files/examples.p4.pkl",
        "exported/mixer.pt2",
        "jobs/fsdp-checkpoint",
        "jobs/backward/standard",
    ];
    let others = others.map(|name| fixture(name).to_string_lossy().into_owned());
    let names = [
        &scenarios[..],
        &others,
        &["harbour.jsonl", "model", "idea.graph", "job.yaml", "absent.toml"].map(String::from),
    ]
    .concat();
    for seed in seeds(names.len() as u64) {
        let (demo, name) = (Demo::unpack().unwrap(), &names[seed as usize % names.len()]);
        let job = "model_name_or_path: model\ndatasets: [{path: json, data_files: harbour.jsonl}]\noutput_dir: spike\n";
        std::fs::write(demo.config().with_file_name("job.yaml"), job).unwrap();
        let (mut app, mut random) = (Harness::start(demo, name, 80, 24), Rng::with_seed(seed));
        for pane in '1'..='7' {
            app.press("\x1b\x1b")
                .input(Event::Resize(random.u16(40..170), random.u16(10..50)))
                .press(&pane.to_string());
            for _ in 0..12 {
                app.runtime
                    .sender()
                    .send(Message::Input(random_events(&mut random), None))
                    .unwrap();
                app.runtime.step(None);
                let (screen, size) = (app.screen(), app.runtime.app.size);
                assert_eq!(
                    screen.contains('┌'),
                    size.width >= 40 && size.height >= 10,
                    "{name}:\n{screen}"
                );
            }
        }
    }
}
