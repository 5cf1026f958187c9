//! Taking over the terminal, and giving it back however the program ends.

use std::io::{self, BufWriter, Stdout};
use std::ops::{Deref, DerefMut};

use crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute};
use ratatui::backend::CrosstermBackend;

use crate::diagnostic::guard;

const PANICKED: i32 = 101;

type Terminal = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

pub struct Session(Terminal);

impl Session {
    pub fn enter() -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            if !guard::is_active() {
                restore();
                report(info);
                // On a worker's panic, the panes would wait for ever for its answer.
                std::process::exit(PANICKED);
            }
        }));
        let session = Self(Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(
            64 << 10,
            io::stdout(),
        )))?);
        enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen)?;
        Ok(session)
    }
}

/// Errors are let go: the terminal may be gone already.
fn restore() {
    disable_raw_mode().ok();
    execute!(io::stdout(), LeaveAlternateScreen, cursor::Show).ok();
}

impl Drop for Session {
    fn drop(&mut self) {
        restore();
    }
}

impl Deref for Session {
    type Target = Terminal;

    fn deref(&self) -> &Terminal {
        &self.0
    }
}

impl DerefMut for Session {
    fn deref_mut(&mut self) -> &mut Terminal {
        &mut self.0
    }
}
