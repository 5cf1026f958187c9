//! Copying the selection or the details.

use crate::diagnostic::words;
use crate::tui::app::{App, Effect};
use crate::tui::base::action::Copied;
use crate::view::text::printable;

/// Terminals drop an OSC 52 sequence that is much longer.
const MAX_COPY_BYTES: usize = 64 << 10;

/// Just after a move, the screen still has the row before.
pub fn copy_if_ready(app: &mut App) {
    let Some(what) = app.copy.filter(|_| !app.is_waiting()) else { return };
    let text = text_of(app, what);
    app.copy = None;
    app.notice = Some(match text.filter(|text| !text.is_empty()) {
        None => "there is nothing to copy here".to_owned(),
        Some(text) if text.len() > MAX_COPY_BYTES => {
            format!("{} is more than a terminal will copy", words::bytes(text.len()))
        }
        Some(text) => {
            let said = match text.lines().count() {
                1 => format!("copied {text}"),
                lines => format!("copied {lines} lines"),
            };
            app.effects.push(Effect::Copy(text));
            said
        }
    });
}

fn text_of(app: &App, what: Copied) -> Option<String> {
    let (pane, scene) = (app.pane(), app.scene());
    Some(match what {
        Copied::Selection => printable(&pane.selection_to_copy(&scene)?),
        Copied::Details => {
            let lines = pane.details_to_copy(&scene)?;
            words::join(lines.iter().map(|line| line.to_string().trim_end().to_owned()), "\n")
        }
    })
}
