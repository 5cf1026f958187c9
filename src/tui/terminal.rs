//! Taking over the terminal, and giving it back however the program ends.

use std::io::{self, BufWriter, Stdout};
use std::mem::ManuallyDrop;

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::Print;
use crossterm::terminal::{
    Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute};
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::Size;
use ratatui_image::picker::cap_parser::QueryStdioOptions;
use ratatui_image::picker::{Picker, ProtocolType};
use rustix::process::{Signal, kill_current_process_group};

use crate::diagnostic::guard;
use crate::view::gallery::Graphics;
use crate::view::look::Look;

const GRAPHICS_TIMEOUT_MS: i32 = 1000;
const PANICKED: i32 = 101;
/// Buttons and the wheel. crossterm's own command adds every motion, which would wake us when idle.
const CAPTURE_MOUSE: &str = "\x1b[?1000h\x1b[?1006h";
const RELEASE_MOUSE: &str = "\x1b[?1006l\x1b[?1000l";

type Terminal = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

pub struct Session {
    /// Dropping it would print an error if the terminal is gone, and that print would panic.
    terminal: ManuallyDrop<Terminal>,
    has_mouse: bool,
}

impl Session {
    pub fn enter() -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            if !guard::is_active() {
                restore();
                report(info);
                crate::formats::discard_unfinished();
                // On a worker's panic, the panes would wait for ever for its answer.
                std::process::exit(PANICKED);
            }
        }));
        Ok(Self { terminal: ManuallyDrop::new(take_over()?), has_mouse: false })
    }

    /// Gives the terminal back for as long as `work` takes. All of it is painted again afterwards.
    pub fn lend<T>(&mut self, work: impl FnOnce() -> T) -> io::Result<T> {
        self.terminal.show_cursor()?;
        restore();
        let outcome = work();
        (*self.terminal, self.has_mouse) = (take_over()?, false);
        Ok(outcome)
    }

    /// This may ask the terminal, so it must come before any key is read.
    pub fn graphics(&mut self, look: Look) -> io::Result<Graphics> {
        if !look.colour || look.ascii {
            return Ok(Graphics::Shades);
        }
        // To get through tmux, the library would change the user's tmux settings.
        let is_multiplexed = ["TERM", "TERM_PROGRAM"]
            .into_iter()
            .flat_map(std::env::var)
            .any(|name| name.starts_with("tmux") || name.starts_with("screen"));
        if is_multiplexed || !crossterm::terminal::window_size().is_ok_and(|size| size.width > 0) {
            return Ok(Graphics::HalfBlocks);
        }
        let options = QueryStdioOptions { timeout_ms: GRAPHICS_TIMEOUT_MS, ..Default::default() };
        let picker = Picker::from_query_stdio_with_options(options).ok();
        // One that does not know the question prints it.
        execute!(io::stdout(), Clear(ClearType::All))?;
        let picker = picker.filter(|picker| picker.protocol_type() != ProtocolType::Halfblocks);
        Ok(picker.map_or(Graphics::HalfBlocks, |picker| Graphics::Pixels(picker.into())))
    }

    pub fn size(&self) -> io::Result<Size> {
        self.terminal.size()
    }

    pub fn capture_mouse(&mut self, wanted: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.has_mouse, wanted) != wanted {
            execute!(io::stdout(), Print(if wanted { CAPTURE_MOUSE } else { RELEASE_MOUSE }))?;
        }
        Ok(())
    }

    pub fn paint<T: Default>(&mut self, draw: impl FnOnce(&mut Buffer) -> T) -> io::Result<T> {
        let mut drawn = T::default();
        self.terminal.draw(|frame| drawn = draw(frame.buffer_mut()))?;
        Ok(drawn)
    }
}

fn take_over() -> io::Result<Terminal> {
    let output = BufWriter::with_capacity(64 << 10, io::stdout());
    let terminal = Terminal::new(CrosstermBackend::new(output))?;
    enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste, Clear(ClearType::All))
        .inspect_err(|_| restore())?;
    Ok(terminal)
}

/// Errors are let go: the terminal may be gone already.
fn restore() {
    execute!(
        io::stdout(),
        Print(RELEASE_MOUSE),
        DisableBracketedPaste,
        LeaveAlternateScreen,
        cursor::Show
    )
    .ok();
    disable_raw_mode().ok();
}

/// OSC 52 goes to the terminal's own clipboard, so it works over SSH.
pub fn copy(text: &str) -> io::Result<()> {
    execute!(io::stdout(), CopyToClipboard::to_clipboard_from(text))
}

/// What Ctrl-z does outside raw mode. Where no shell could resume us, the kernel ignores it.
pub fn suspend() -> io::Result<()> {
    Ok(kill_current_process_group(Signal::TSTP)?)
}

impl Drop for Session {
    fn drop(&mut self) {
        restore();
    }
}
