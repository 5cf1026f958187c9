//! Keys, the mouse and signals, as messages. Both threads sleep until something happens.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use crossterm::event::{self, Event};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::app::Message;

/// The reader waits until this is dropped, so that it cannot take keys that are meant for an editor.
pub struct Hold(#[expect(dead_code, reason = "only dropped")] Sender<()>);

pub fn forward(to: Sender<Message>) {
    std::thread::spawn(move || {
        while let Ok(events) = waiting_events() {
            let (hold, released) = mpsc::channel();
            if to.send(Message::Input(events, Some(Hold(hold)))).is_err() {
                return;
            }
            released.recv().ok();
        }
        to.send(Message::Quit(128 + SIGHUP as u8)).ok();
    });
}

/// At least one, and all that have piled up, so that a held key costs one redraw and not many.
fn waiting_events() -> io::Result<Vec<Event>> {
    let mut events = vec![event::read()?];
    while events.len() < 256 && event::poll(Duration::ZERO)? {
        events.push(event::read()?);
    }
    Ok(events)
}

pub struct Signals {
    is_lent: Arc<AtomicBool>,
}

impl Signals {
    pub fn forward(to: Sender<Message>) -> io::Result<Self> {
        let mut signals =
            signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGCONT])?;
        let own = Self { is_lent: Arc::default() };
        let is_lent = own.is_lent.clone();
        std::thread::spawn(move || {
            signals.forever().try_for_each(|signal| match signal {
                SIGINT | SIGQUIT if is_lent.load(Relaxed) => Ok(()),
                SIGCONT => to.send(Message::Continued).map_err(drop),
                _ => to.send(Message::Quit(128 + signal as u8)).map_err(drop),
            })
        });
        Ok(own)
    }

    /// Ctrl-c in an editor reaches its whole process group, and so this program too.
    pub fn ignoring_keys<T>(&self, work: impl FnOnce() -> T) -> T {
        self.is_lent.store(true, Relaxed);
        let outcome = work();
        // The editor can die of the signal before our own thread has seen it.
        std::thread::sleep(Duration::from_millis(20));
        self.is_lent.store(false, Relaxed);
        outcome
    }
}
