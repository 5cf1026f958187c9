//! The panes, in a pseudo-terminal.

use std::io::{Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::*;

const SIZE: PtySize = PtySize { rows: 30, cols: 130, pixel_width: 0, pixel_height: 0 };

pub struct Session {
    child: Box<dyn Child + Send + Sync>,
    pty: Box<dyn MasterPty + Send>,
    keys: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    terminal: vt100::Parser,
    modes_at_start: String,
}

impl Session {
    pub fn start(project: &Project, arguments: &[&str], environment: &[(&str, PathBuf)]) -> Self {
        let pty = native_pty_system().openpty(SIZE).unwrap();
        let modes_at_start = format!("{:?}", pty.master.get_termios());
        let mut command = CommandBuilder::new(PROGRAM);
        command.args(arguments);
        command.cwd(project.path(""));
        command.env("TMPDIR", project.path(""));
        command.env("CUDA_VISIBLE_DEVICES", "");
        environment.iter().for_each(|(name, value)| command.env(name, value));
        let child = pty.slave.spawn_command(command).unwrap();
        let (mut reader, (sender, output)) =
            (pty.master.try_clone_reader().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(read @ 1..) = reader.read(&mut buffer) {
                sender.send(buffer[..read].to_vec()).ok();
            }
        });
        let terminal =
            vt100::Parser::new(SIZE.rows.try_into().unwrap(), SIZE.cols.try_into().unwrap(), 0);
        Self {
            child,
            keys: pty.master.take_writer().unwrap(),
            pty: pty.master,
            output,
            terminal,
            modes_at_start,
        }
    }

    pub fn wait_until(&mut self, holds: impl Fn(&vt100::Screen) -> bool) {
        while !holds(self.terminal.screen()) {
            let bytes = self.output.recv_timeout(Duration::from_secs(30));
            self.terminal
                .process(&bytes.unwrap_or_else(|_| {
                    panic!("stuck at:\n{}", self.terminal.screen().contents())
                }));
        }
    }

    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(|screen| screen.contents().contains(text));
    }

    pub fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// The exit status, once the terminal is as it was.
    pub fn finish(mut self) -> u32 {
        self.wait_until(|screen| !screen.alternate_screen() && !screen.hide_cursor());
        let status = self.child.wait().unwrap().exit_code();
        assert_eq!(format!("{:?}", self.pty.get_termios()), self.modes_at_start);
        status
    }
}

#[test]
fn the_demo_opens_and_leaves_nothing_behind() {
    let project = Project::new(&[]);
    let mut session = Session::start(&project, &[], &[]);
    session.wait_for("Edit and save");
    session.press("2]}}");
    session.wait_for("Rank 2's batch at step 1");
    session.press("q");
    assert_eq!(session.finish(), 0);
    assert_eq!(project.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn an_edit_to_the_demo_is_followed_and_kept() {
    let project = Project::new(&[]);
    let mut session = Session::start(&project, &[], &[]);
    session.wait_for("Edit and save");
    let config =
        project.path("").read_dir().unwrap().next().unwrap().unwrap().path().join("run.toml");
    std::fs::write(&config, std::fs::read_to_string(&config).unwrap().replace("[1, -1]", "[1, 1]"))
        .unwrap();
    session.wait_for("dims-mapping-reuse");
    session.press("\x03");
    assert_eq!((session.finish(), config.exists()), (0, true));
}

#[test]
fn a_signal_gives_the_terminal_back() {
    for (signal, status) in [("-TERM", 143), ("-HUP", 129), ("-INT", 130)] {
        let project = Project::new(&[("t.jsonl", "{\"a\": \"\\u001b[?1049l\"}")]);
        let mut session = Session::start(&project, &["t.jsonl"], &[]);
        session.wait_for("\\u{1b}[?1049l");
        let pid = session.child.process_id().unwrap();
        assert!(
            Command::new("sh")
                .arg("-c")
                .arg(format!("kill {signal} {pid}"))
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(session.finish(), status);
    }
}
