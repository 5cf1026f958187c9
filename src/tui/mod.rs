//! The panes. No line imports from a line above it.
//!
//! ```text
//! runtime  input  terminal  editor   threads and the terminal: all that waits
//! draw/  workers  worker             reads the state into a screen | the threads for queries
//! control/                           changes the state: messages, keys, commands, requests
//! app  message                       all the state | what threads send
//! panes/  prompt  remarks  demo/     each with its own state, and unaware of the app
//! base/                              the `Pane` trait, the scene, key bindings, lists and boxes
//! ```

mod app;
mod base;
mod control;
mod demo;
mod draw;
mod editor;
mod input;
mod message;
mod panes;
mod prompt;
mod remarks;
mod runtime;
mod terminal;
mod worker;
mod workers;

use std::io;
use std::time::Duration;

use self::app::Effect;
use self::input::Signals;
use self::runtime::Runtime;
use self::terminal::Session;
use crate::view::look::Look;
use crate::workspace::Workspace;

/// How often the progress of a run, or of a pass over the data, is redrawn.
const PROGRESS_TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Options {
    /// The config lies among the demo's other scenarios.
    pub is_demo: bool,
    pub has_mouse: bool,
    pub look: Look,
}

/// Gives the exit status, or why the app could not run.
pub fn run(workspace: Workspace, options: Options) -> io::Result<crate::Result<u8>> {
    match show(workspace, options) {
        Err(_) if input::has_hung_up(Some(&Default::default())) => Ok(Ok(input::HUNG_UP)),
        ending => ending,
    }
}

fn show(workspace: Workspace, options: Options) -> io::Result<crate::Result<u8>> {
    let mut runtime = Runtime::start(workspace, crossterm::terminal::size()?.into());
    runtime.app.has_mouse = options.has_mouse;
    if options.is_demo {
        control::tour::begin(&mut runtime.app);
    }
    let signals = Signals::forward(runtime.sender())?;
    let mut session = Session::enter()?;
    runtime.app.graphics = session.graphics(options.look)?;
    input::forward(runtime.sender());
    loop {
        let app = &mut runtime.app;
        for effect in std::mem::take(&mut app.effects) {
            match effect {
                Effect::Exit(ending) => return Ok(ending),
                Effect::Copy(text) => terminal::copy(&text)?,
                Effect::Edit(place) => {
                    let outcome =
                        session.lend(|| signals.ignoring_keys(|| editor::open(&place)))?;
                    app.notice = outcome.err();
                }
                Effect::Suspend => session.lend(terminal::suspend)??,
                Effect::Repaint => session.lend(|| ())?,
            }
            app.size = session.size()?;
        }
        session.capture_mouse(app.has_mouse)?;
        app.targets = session.paint(|buffer| draw::draw(app, buffer, options.look))?;
        let is_busy = app.is_busy();
        runtime.step(is_busy.then_some(PROGRESS_TICK));
    }
}

#[cfg(test)]
mod tests;
