//! The whole app, driven by keys and saves, without a terminal.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossterm::event::KeyCode;
use ratatui::backend::TestBackend;

use super::*;
use crate::device::DeviceChoice;
use crate::workspace::{Demo, Origin};

struct Harness {
    runtime: Runtime,
    demo: Demo,
}

impl Harness {
    fn demo(width: u16, height: u16) -> Self {
        let demo = Demo::unpack().unwrap();
        let workspace =
            Workspace::new(Origin::Config(demo.config()), Vec::new(), Some(DeviceChoice::Cpu));
        let mut harness =
            Self { runtime: Runtime::start(workspace, false, (width, height).into()), demo };
        harness.settle();
        harness
    }

    fn wait_until(&mut self, holds: impl Fn(&app::App) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !holds(&self.runtime.app) {
            assert!(Instant::now() < deadline, "stuck at:\n{}", self.screen());
            self.runtime.step(Some(Duration::from_millis(100)));
        }
    }

    fn settle(&mut self) {
        self.wait_until(|app| !app.is_waiting() && app.progress().is_none());
    }

    fn send(&mut self, message: Message) {
        self.runtime.sender().send(message).unwrap();
        self.runtime.step(None);
        self.settle();
    }

    /// `\n` is Enter and `\x1b` is Esc.
    fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '\n' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                _ => KeyCode::Char(key),
            };
            self.send(Message::Key(code.into()));
        }
        self
    }

    fn file(&self, name: &str) -> PathBuf {
        self.demo.config().with_file_name(name)
    }

    /// Saves as editors do, by renaming, and waits for the watcher to notice.
    fn edit(&mut self, name: &str, from: &str, to: &str) -> &mut Self {
        let (text, before) =
            (std::fs::read_to_string(self.file(name)).unwrap(), self.runtime.app.wanted);
        assert!(text.contains(from), "{name} has no {from}");
        std::fs::write(self.file("saving"), text.replacen(from, to, 1)).unwrap();
        std::fs::rename(self.file("saving"), self.file(name)).unwrap();
        self.wait_until(|app| app.wanted != before);
        self.settle();
        self
    }

    fn screen(&self) -> String {
        let size = self.runtime.app.size;
        let mut terminal =
            ratatui::Terminal::new(TestBackend::new(size.width, size.height)).unwrap();
        terminal.draw(|frame| draw::draw(&self.runtime.app, frame)).unwrap();
        let rows = terminal.backend().buffer().content.chunks(size.width.max(1).into());
        rows.map(|row| {
            row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
        })
        .collect()
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        assert!(self.screen().contains(text), "no `{text}` in:\n{}", self.screen());
        self
    }
}

#[test]
fn every_pane_of_the_demo() {
    let times = regex::Regex::new("[0-9.]+ [µm]s").unwrap();
    let mut app = Harness::demo(120, 30);
    for (name, keys) in [
        ("data", "1j"),
        ("batch", "2jj]}}"),
        ("layout", "3jjjjjjjjj"),
        ("graph", "4j"),
        ("problems", "5"),
        ("help", "?"),
    ] {
        insta::assert_snapshot!(name, times.replace_all(&app.press(keys).screen(), "TIME"));
    }
}

#[test]
fn a_problem_leads_to_its_tensor_and_that_to_its_expr() {
    let mut app = Harness::demo(80, 24);
    app.edit("run.toml", "[1, -1]", "[1, 1]");
    for pane in ["1", "2", "3", "4", "5"] {
        app.press(pane).shows("error[dims-mapping-reuse] run.toml:44");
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
        .shows("`query` is cut on dim 1")
        .press("jjjj")
        .shows("o_proj: all_reduce(tp)")
        .shows("S(0),P, 24.0 KiB → S(0),R");
}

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
        .shows("mlp.mul  [4,");
    app.edit("run.toml", "batch_size = 4", "batch_size = 3").shows("mlp.mul  [3,");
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
    app.runtime = Runtime::start(workspace, false, (120, 34).into());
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
fn enter_goes_through_a_findings_example_rows() {
    let mut app = Harness::demo(120, 30);
    app.edit("harbour.jsonl", "{\"text\": \"Two", "{\"txet\": \"Two").edit(
        "harbour.jsonl",
        "{\"text\": \"Ice",
        "{\"txet\": \"Ice",
    );
    app.press("5\n").shows("row 5, harbour").press("\x1b\n").shows("row 18, harbour");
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
    app.runtime = Runtime::start(workspace(), false, (120, 30).into());
    app.wait_until(|app| app.progress().is_some());
    app.shows("of 200,000 rows; c cancels").press("c").shows("was cancelled");
}

#[test]
fn a_broken_config_leaves_the_last_screen_marked_stale() {
    let mut app = Harness::demo(120, 30);
    app.press("2:step 3 rank 6\n").edit("run.toml", "[mesh]", "[mesh");
    app.shows("stale").shows("error[config-syntax] run.toml:5").shows("Rank 6's batch at step 3");
    app.edit("run.toml", "[mesh", "[mesh]").shows("Rank 6's batch at step 3");
    assert!(!app.screen().contains("stale"));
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
    app.edit("harbour.jsonl", "The ferry leaves", "No ferry leaves").shows("* 1  text: No ferry");
    app.edit("model/tokenizer_config.json", "\"<pad>\"", "\"</s>\"")
        .press("2")
        .shows("*input_ids")
        .shows("   2   2   2");
    app.edit("model/config.json", "176", "180")
        .press("3")
        .shows("12 attributes")
        .shows("0.mlp.up_proj.weight");
}

#[test]
fn a_plan_edit_indexes_tokenizes_and_traces_nothing_again() {
    let mut app = Harness::demo(120, 30);
    let before = app.runtime.app.shown.clone().unwrap().snapshot;
    let after = app
        .edit("run.toml", "[1, -1]", "[-1, 1]")
        .shows("* marks 1 attribute changed")
        .runtime
        .app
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
    app.wait_until(|app| app.steps() == 6);
}

#[test]
fn a_slow_load_cannot_replace_its_successor() {
    let mut app = Harness::demo(120, 30);
    let old = app.runtime.app.shown.clone().unwrap();
    app.edit("run.toml", "batch_size = 4", "batch_size = 8").send(Message::Loaded(
        old.generation,
        Ok(old),
        Vec::new(),
    ));
    app.shows("step 0 of 0-2");
}

#[test]
fn any_keys_at_any_size_leave_a_screen() {
    let (mut app, mut random) = (Harness::demo(80, 24), fastrand::Rng::with_seed(4));
    let keys: Vec<_> = "12345jjjkhlgGJK\n\n\x1b[]{}()<>a:?/&xnNssoScubwvpUfRX".chars().collect();
    for _ in 0..400 {
        app.send(Message::Resized((random.u16(..140), random.u16(..40)).into()));
        let (screen, size) = (
            app.press(&keys[random.usize(..keys.len())].to_string()).screen(),
            app.runtime.app.size,
        );
        assert_eq!(screen.contains('┌'), size.width >= 40 && size.height >= 10, "{screen}");
    }
}

/// Runs itself in a pseudo-terminal, where it takes over the screen and has a worker panic.
#[test]
fn a_panic_gives_the_terminal_back_before_it_is_reported() {
    if std::env::var_os("PANIC_IN_TERMINAL").is_some() {
        let _session = terminal::Session::enter();
        std::thread::spawn(|| panic!("planted")).join().ok();
    }
    let pty = portable_pty::native_pty_system().openpty(Default::default()).unwrap();
    let mut command = portable_pty::CommandBuilder::new(std::env::current_exe().unwrap());
    command.args(["a_panic_gives_the_terminal_back", "--nocapture"]);
    command.env("PANIC_IN_TERMINAL", "1");
    let modes = pty.master.get_termios();
    let mut child = pty.slave.spawn_command(command).unwrap();
    drop(pty.slave);
    let output = io::read_to_string(pty.master.try_clone_reader().unwrap()).unwrap();
    assert_eq!((child.wait().unwrap().exit_code(), pty.master.get_termios()), (101, modes));
    assert!(output.split_once("\x1b[?1049l").unwrap().1.contains("planted"), "{output:?}");
}
