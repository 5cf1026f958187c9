//! The whole app, driven by keys and saves, without a terminal.

mod debugger;
mod hard_use;
mod job_files;
mod keys;
mod manners;
mod mesh;
mod panes;
mod prompt;
mod reloading;
mod tour;
mod triage;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode};
use ratatui::buffer::Buffer;

use super::message::Message;
use super::*;
use crate::device::DeviceChoice;
use crate::workspace::{Demo, Origin};

/// An edit to `run.toml` that gives the head a layout which is not valid.
const BAD_HEAD: [&str; 2] =
    ["\"lm_head\" = \"colwise_gather_output\"", "\"lm_head.weight\" = { dims_mapping = [1, 1] }"];

struct Harness {
    runtime: Runtime,
    demo: Demo,
}

fn key_event(key: char) -> Event {
    let code = match key {
        '\n' => KeyCode::Enter,
        '\x1b' => KeyCode::Esc,
        '\t' => KeyCode::Tab,
        '\x08' => KeyCode::Backspace,
        '↑' => KeyCode::Up,
        _ => KeyCode::Char(key),
    };
    Event::Key(code.into())
}

impl Harness {
    fn demo(width: u16, height: u16) -> Self {
        Self::open("run.toml", width, height)
    }

    /// One of the demo's files.
    fn open(name: &str, width: u16, height: u16) -> Self {
        Self::start(Demo::unpack().unwrap(), name, width, height)
    }

    /// Adds `files` to the demo's, and opens the first.
    fn beside_demo(files: &[(&str, &str)], width: u16, height: u16) -> Self {
        let demo = Demo::unpack().unwrap();
        files.iter().for_each(|(name, text)| {
            std::fs::write(demo.config().with_file_name(name), text).unwrap()
        });
        Self::start(demo, files[0].0, width, height)
    }

    fn start(demo: Demo, name: &str, width: u16, height: u16) -> Self {
        let origin = Origin::guess(demo.config().with_file_name(name));
        let workspace = Workspace::new(origin, Vec::new(), Some(DeviceChoice::Cpu));
        let mut harness = Self { runtime: Runtime::start(workspace, (width, height).into()), demo };
        harness.settle();
        harness
    }

    fn wait_until(&mut self, holds: impl Fn(&app::App) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !holds(&self.runtime.app) {
            assert!(Instant::now() < deadline, "stuck at:\n{}", self.screen());
            self.runtime.step(Some(Duration::from_millis(100)));
        }
    }

    fn settle(&mut self) {
        self.wait_until(|app| {
            let has_keys_to_press = app.tour.as_ref().is_some_and(|tour| !tour.keys.is_empty());
            !app.is_waiting()
                && !has_keys_to_press
                && app.answers.progress().or(app.answers.scoring_progress()).is_none()
        });
    }

    fn send(&mut self, message: Message) {
        self.runtime.sender().send(message).unwrap();
        self.runtime.step(None);
        self.settle();
    }

    fn input(&mut self, event: Event) -> &mut Self {
        self.send(Message::Input(vec![event], None));
        self
    }
    fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            self.input(key_event(key));
        }
        self
    }

    fn file(&self, name: &str) -> PathBuf {
        self.demo.config().with_file_name(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.file(name)).unwrap()
    }

    /// As editors do, by renaming.
    fn save(&self, name: &str, text: &str) {
        std::fs::write(self.file("saving"), text).unwrap();
        std::fs::rename(self.file("saving"), self.file(name)).unwrap();
    }

    /// Saves, and waits for the watcher to notice.
    fn edit(&mut self, name: &str, from: &str, to: &str) -> &mut Self {
        let (text, before) = (self.read(name), self.runtime.app.wanted);
        assert!(text.contains(from), "{name} has no {from}");
        self.save(name, &text.replacen(from, to, 1));
        self.wait_until(|app| app.wanted != before);
        self.settle();
        self
    }

    fn draw(&mut self, look: Look) -> Buffer {
        let mut buffer = Buffer::empty(self.runtime.app.size.into());
        self.runtime.app.targets = draw::draw(&self.runtime.app, &mut buffer, look);
        buffer
    }

    fn screen(&mut self) -> String {
        let buffer = self.draw(Look { colour: true, ascii: false });
        let rows = buffer.content.chunks(buffer.area.width.max(1).into());
        rows.map(|row| {
            row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
        })
        .collect()
    }

    #[track_caller]
    fn hides(&mut self, text: &str) -> &mut Self {
        assert!(!self.screen().contains(text), "`{text}` is in:\n{}", self.screen());
        self
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        assert!(self.screen().contains(text), "no `{text}` in:\n{}", self.screen());
        self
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
