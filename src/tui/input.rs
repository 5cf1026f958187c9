//! Keys, the mouse and signals, as messages. Each thread sleeps until something happens.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use crossterm::event::{self, Event};
use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::message::{Hold, Message};

/// crossterm looks for no event at all if it is given no time.
const AN_INSTANT: Duration = Duration::from_micros(20);
pub const HUNG_UP: u8 = 128 + SIGHUP as u8;

pub fn forward(to: Sender<Message>) {
    let on_hang_up = to.clone();
    // crossterm reads a closed terminal for ever, and not every terminal sends a signal.
    std::thread::spawn(move || {
        while !has_hung_up(None) {}
        on_hang_up.send(Message::Quit(HUNG_UP)).ok();
    });
    std::thread::spawn(move || {
        while let Ok(events) = waiting_events() {
            let (hold, released) = mpsc::channel();
            if to.send(Message::Input(events, Some(Hold(hold)))).is_err() {
                return;
            }
            released.recv().ok();
        }
        to.send(Message::Quit(HUNG_UP)).ok();
    });
}

/// Waits for that, for as long as `patience` if there is one.
pub fn has_hung_up(patience: Option<&rustix::event::Timespec>) -> bool {
    let terminal = io::stdin();
    poll(&mut [PollFd::new(&terminal, PollFlags::empty())], patience).is_ok_and(|ready| ready > 0)
}

/// At least one, and all that have piled up, so that a held key costs one redraw and not many.
fn waiting_events() -> io::Result<Vec<Event>> {
    let mut events = vec![event::read()?];
    while events.len() < 256 && event::poll(AN_INSTANT)? {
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
        let handle = Self { is_lent: Arc::default() };
        let is_lent = handle.is_lent.clone();
        std::thread::spawn(move || {
            signals.forever().try_for_each(|signal| match signal {
                SIGINT | SIGQUIT if is_lent.load(Relaxed) => Ok(()),
                SIGCONT => to.send(Message::Continued).map_err(drop),
                _ => to.send(Message::Quit(128 + signal as u8)).map_err(drop),
            })
        });
        Ok(handle)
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
