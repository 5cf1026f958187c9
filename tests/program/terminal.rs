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
    /// All that the program has written.
    written: String,
    modes_at_start: String,
}

impl Session {
    pub fn start(project: &Project, arguments: &[&str], environment: &[(&str, PathBuf)]) -> Self {
        Self::of(PROGRAM, project, arguments, environment)
    }

    fn of(
        program: &str,
        project: &Project,
        arguments: &[&str],
        environment: &[(&str, PathBuf)],
    ) -> Self {
        let pty = native_pty_system().openpty(SIZE).unwrap();
        let modes_at_start = format!("{:?}", pty.master.get_termios());
        let mut command = CommandBuilder::new(program);
        for name in ["NO_COLOR", "VISUAL", "SHARDSCOPE_ASCII", "SHARDSCOPE_NO_MOUSE"] {
            command.env_remove(name);
        }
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
            written: String::new(),
            modes_at_start,
        }
    }

    pub fn wait_until(&mut self, holds: impl Fn(&vt100::Screen) -> bool) {
        while !holds(self.terminal.screen()) {
            let bytes = self.output.recv_timeout(Duration::from_secs(30));
            let bytes = bytes
                .unwrap_or_else(|_| panic!("stuck at:\n{}", self.terminal.screen().contents()));
            self.terminal.process(&bytes);
            self.written += &String::from_utf8_lossy(&bytes);
        }
    }

    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(|screen| screen.contents().contains(text));
    }

    pub fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    fn proc_path(&self, name: &str) -> PathBuf {
        Path::new("/proc").join(self.child.process_id().unwrap().to_string()).join(name)
    }

    /// The sum of the numbers after `label`, in the `/proc` files that match `pattern`.
    fn total(&self, pattern: &str, label: &str) -> usize {
        let files = glob::glob(self.proc_path(pattern).to_str().unwrap()).unwrap().flatten();
        let text: String = files.flat_map(std::fs::read_to_string).collect();
        let numbers =
            text.lines().filter_map(|line| line.split_once(label)?.1.split_whitespace().next());
        numbers.map(|number| number.parse::<usize>().unwrap()).sum()
    }

    /// Returns once no thread has been woken for a while.
    fn wait_for_rest(&self) {
        let wakings = || {
            std::thread::sleep(Duration::from_millis(700));
            self.total("task/*/status", "ctxt_switches:")
        };
        assert!((0..20).any(|_| wakings() == wakings()), "it never rests");
    }

    /// The exit status, once the terminal is as it was.
    pub fn finish(mut self) -> u32 {
        self.wait_until(|screen| {
            !screen.alternate_screen() && !screen.hide_cursor() && !has_mouse(screen)
        });
        let status = self.child.wait().unwrap().exit_code();
        assert_eq!(format!("{:?}", self.pty.get_termios()), self.modes_at_start);
        status
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.child.kill().ok();
    }
}

fn has_mouse(screen: &vt100::Screen) -> bool {
    screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None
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
    std::fs::write(
        &config,
        std::fs::read_to_string(&config).unwrap().replace("[2, 2, 2]", "[2, 2, 8]"),
    )
    .unwrap();
    session.wait_for("heads-split");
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

const ROWS: (&str, &str) = ("-it's $a.jsonl", "{\"a\": \"first\"}\n\n{\"a\": \"second\"}\n");

fn open_rows(project: &Project, environment: &[(&str, PathBuf)]) -> Session {
    let mut session = Session::start(project, &["--", ROWS.0], environment);
    session.wait_for("a: second");
    session
}

#[test]
fn the_editor_gets_the_line_and_every_key_and_its_save_is_shown() {
    let script =
        "echo \"at $1 of ${2##*/}\"; read -r typed; sed -i \"${1#+}s/second/$typed/\" \"$2\"";
    let project = Project::new(&[ROWS, ("my editor", script)]);
    let mut session = open_rows(&project, &[("EDITOR", "sh 'my editor'".into())]);
    session.press("je");
    session.wait_for("at +3 of -it's $a.jsonl");
    assert!(!session.terminal.screen().alternate_screen() && !has_mouse(session.terminal.screen()));
    session.press("quay\n");
    session.wait_for("a: quay");
    session.press("e");
    session.wait_until(|screen| screen.contents().matches("at +3").count() == 2);
    session.press("\x03");
    session.wait_for("sh ended with signal");
    session.press("q");
    assert_eq!(session.finish(), 0);
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_and_fg_repaints() {
    let project = Project::new(&[ROWS]);
    let script = "set -m; \"$0\" -- \"$1\"; echo stopped; read -r _; fg";
    let mut session = Session::of("bash", &project, &["-c", script, PROGRAM, ROWS.0], &[]);
    session.wait_for("a: second");
    session.press("\x1a");
    session
        .wait_until(|screen| !screen.alternate_screen() && screen.contents().contains("stopped"));
    session.press("\n");
    session.wait_for("a: second");
    session.press("q");
    assert_eq!(session.finish(), 0);
}

#[test]
fn the_mouse_is_really_released_and_a_copy_goes_to_the_terminal() {
    let project = Project::new(&[ROWS]);
    let mut session = open_rows(&project, &[]);
    session.wait_until(has_mouse);
    session.press("\x1b[<0;12;5My");
    session.wait_for("copied");
    // base64 of {"a":"second"}.
    assert!(session.written.contains("\x1b]52;c;eyJhIjoic2Vjb25kIn0="), "{:?}", session.written);
    session.press("M");
    session.wait_until(|screen| !has_mouse(screen));
    session.press("q");
    assert_eq!(session.finish(), 0);
}

#[test]
fn no_color_and_ascii_reach_the_bytes_and_the_selection_still_shows() {
    let project = Project::new(&[ROWS]);
    let mut session =
        open_rows(&project, &[("NO_COLOR", "1".into()), ("SHARDSCOPE_ASCII", "1".into())]);
    session.wait_for("> 0   a: first");
    let colour = regex::Regex::new(r"\x1b\[([0-9;]*;)?([349][0-8]|10[0-7])(;[0-9;]*)?m").unwrap();
    assert!(session.written.is_ascii() && !colour.is_match(&session.written));
    assert!(colour.is_match(&open_rows(&project, &[]).written));
    let screen = session.terminal.screen();
    assert!((0..SIZE.cols).any(|column| screen.cell(1, column).unwrap().inverse()));
}

#[test]
fn no_thread_wakes_while_nothing_happens() {
    let project = Project::new(&[]);
    let mut session = Session::start(&project, &[], &[]);
    session.wait_for("Edit and save");
    session.press("4c");
    session.wait_for("every rank agrees");
    session.wait_for_rest();
}

#[test]
#[ignore = "takes two minutes; CI runs it"]
fn a_thousand_reloads_leave_memory_threads_and_watches_flat() {
    let project = Project::new(&[]);
    let rows = jsonl((0..40).map(|row| serde_json::json!({"text": [1, row, 2]})));
    let save = |number: usize| {
        project.write(&format!("{}/rows.jsonl", number % 7), &rows);
        let config = format!(
            "model.path = '{DEMO_MODEL}'\nmesh = {{ names = ['tp'], shape = [{}] }}\nparallel.plan = 'standard'\n\
             task = [{{ path = '{}/rows.jsonl', builder = 'text', name = 'save{number}' }}]\nloader.max_length = {}",
            1 + number % 2,
            number % 7,
            8 + number % 5
        );
        project.write("saving", config);
        std::fs::rename(project.path("saving"), project.path("run.toml")).unwrap();
    };
    save(0);
    // The allocator's heaps, one for each thread, take some hundred reloads to reach their size.
    // After that they waver by up to 5 MiB.
    let returns_pages = [("MIMALLOC_PURGE_DELAY", "0".into())];
    let mut session = Session::start(&project, &["run.toml"], &returns_pages);
    let [early, late] = [0..300, 300..1000].map(|numbers| {
        for number in numbers {
            save(number);
            session.wait_for(&format!("save{number}: 40 rows"));
        }
        session.wait_for_rest();
        let watches =
            glob::glob(session.proc_path("fdinfo/*").to_str().unwrap()).unwrap().flatten();
        let descriptors: Vec<_> = watches.flat_map(std::fs::read_to_string).collect();
        let watches = descriptors.concat().matches("inotify wd:").count();
        (
            session.total("status", "RssAnon:"),
            [session.total("status", "Threads:"), descriptors.len(), watches],
        )
    });
    println!("KiB, and threads, descriptors and watches: {early:?}, then {late:?}");
    assert!(early.1[2] > 0 && late.1 == early.1);
    assert!(late.0 < early.0 + (12 << 10));
}

#[test]
fn a_paste_is_text_for_the_prompt_and_never_keys() {
    let project = Project::new(&[ROWS]);
    let mut session = open_rows(&project, &[]);
    session.press("\x1b[200~q\x1b[201~/\x1b[200~pasted\x1b[201~");
    session.wait_for("search: pasted");
}

#[test]
fn every_pane_opens_on_a_data_file_alone() {
    let project = Project::new(&[ROWS]);
    let mut session = open_rows(&project, &[]);
    for tab in ["2 Batch", "3 Layout", "4 Graph", "5 Problems", "6 Mesh", "7 Loss"] {
        session.press(&format!("{}jcn", &tab[..1]));
        session.wait_until(|screen| {
            let tabs = screen.rows(0, SIZE.cols).nth(1).unwrap();
            let column = tabs.find(tab).and_then(|at| at.try_into().ok());
            column.and_then(|column| screen.cell(1, column)).is_some_and(|cell| cell.inverse())
        });
    }
    session.press("q");
    assert_eq!(session.finish(), 0);
}

#[test]
fn rows_that_are_appended_or_written_through_another_link_are_shown() {
    let project = Project::new(&[ROWS, ("elsewhere/.keep", "")]);
    let mut session = open_rows(&project, &[]);
    // No event comes for a write in another folder, as none does over NFS.
    std::fs::hard_link(project.path(ROWS.0), project.path("elsewhere/link")).unwrap();
    let mut file = std::fs::File::options().append(true).open(project.path("elsewhere/link"));
    file.as_mut().unwrap().write_all(b"{\"a\": \"third\"}\n").unwrap();
    session.wait_for("a: third");
}
