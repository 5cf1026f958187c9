//! Random keys, clicks, resizes and saves, which do not wait for each other.

use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use fastrand::Rng;

use super::*;
use crate::tui::app::Overlay;

const KEYS: &str = "12345jjjkhlgGJKz\n\n\x1b\x1b\t[]{}()<>a?/&xnNssoScubwvpUfRXeEyYMr";
const COMMANDS: [&str; 8] = [
    ":step 2 rank 3\n",
    ":row 40\n",
    ":module \t\t\t\n",
    ":tensor up\t\n",
    ":parallel.fsdp=true\n",
    ":framework=jax\n",
    ":unset\n",
    ":slice 9,-1:\n",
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
        _ => vec![key_event(KEYS.chars().nth(random.usize(..KEYS.len())).unwrap())],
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

/// `SHARDSCOPE_FUZZ_ROUNDS` makes it longer.
#[test]
fn nothing_panics_hangs_or_passes_for_current_when_it_is_not() {
    let rounds =
        std::env::var("SHARDSCOPE_FUZZ_ROUNDS").map_or(40, |rounds| rounds.parse().unwrap());
    let (mut app, mut random) = (Harness::demo(80, 24), Rng::with_seed(4));
    let originals = ["run.toml", "harbour.jsonl"].map(|name| app.read(name));
    let mut truth = Truth { rows: 48, dp: 2, batch_size: 4, is_broken: false };
    for _ in 0..rounds {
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
