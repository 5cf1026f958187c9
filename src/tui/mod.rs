//! The panes. [`app::App`] is the state, `update` changes it, `draw` only reads it, and
//! [`runtime::Runtime`] does all that takes time, on other threads.

mod app;
mod changes;
mod debug;
mod draw;
mod keys;
mod panes;
mod runtime;
mod search;
mod terminal;
mod update;
mod work;

use std::io;

use std::sync::mpsc::Sender;
use std::time::Duration;

use crossterm::event::{self, Event, KeyEventKind};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use self::app::Message;
use self::runtime::Runtime;
use crate::workspace::Workspace;

/// How often the progress of a run, or of a pass over the data, is redrawn.
const PROGRESS_TICK: Duration = Duration::from_millis(200);

/// Gives the exit status, or why the app could not run.
pub fn run(workspace: Workspace, is_demo: bool) -> io::Result<crate::Result<u8>> {
    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut terminal = terminal::Session::enter()?;
    let mut runtime = Runtime::start(workspace, is_demo, terminal.size()?);
    let (on_signal, on_input) = (runtime.sender(), runtime.sender());
    std::thread::spawn(move || {
        signals.forever().try_for_each(|signal| on_signal.send(Message::Quit(128 + signal as u8)))
    });
    std::thread::spawn(move || read_input(&on_input));
    loop {
        if let Some(ending) = runtime.app.exit.take() {
            return Ok(ending);
        }
        terminal.draw(|frame| draw::draw(&runtime.app, frame))?;
        runtime.step(
            (runtime.app.progress().is_some() || runtime.app.is_running()).then_some(PROGRESS_TICK),
        );
    }
}

fn read_input(to: &Sender<Message>) {
    while let Ok(event) = event::read() {
        let message = match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => Message::Key(key),
            Event::Resize(width, height) => Message::Resized((width, height).into()),
            _ => continue,
        };
        if to.send(message).is_err() {
            return;
        }
    }
    to.send(Message::Quit(128 + SIGHUP as u8)).ok();
}

#[cfg(test)]
mod tests;
