//! The frame around the panes.
//!
//! ```text
//!  run.toml   1 Data  2 Batch  3 Layout  4 Graph  5 Problems(1)     step 12  rank 3 (dp 1, tp 1)  cpu
//! ┌ list ──────────────────────────┐┌ details ──────────────────────────────────────────────────────┐
//! └────────────────────────────────┘└───────────────────────────────────────────────────────────────┘
//!  the demo's hint, and the what-ifs
//!  error[dims-mapping-reuse] run.toml:14  ...
//!  keys, or the prompt
//! ```

mod footer;
mod header;
mod overlay;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::Color;
use ratatui::widgets::{Paragraph, Wrap};

use super::app::App;
use super::canvas::{Canvas, Targets};
use super::panes::{self, Pane};
use crate::view::look::Look;

const SMALLEST: (u16, u16) = (40, 10);

pub fn draw(app: &App, buffer: &mut Buffer, look: Look) -> Targets {
    let mut canvas = Canvas { buffer, targets: Targets::default() };
    let area = canvas.area().intersection(app.size.into());
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        let notice = format!("Too small: needs {} x {}. q quits.", SMALLEST.0, SMALLEST.1);
        canvas.render(Paragraph::new(notice).wrap(Wrap { trim: true }), area);
    } else {
        draw_all(app, &mut canvas);
    }
    for cell in &mut canvas.buffer.content {
        if !look.colour {
            (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
        }
        if let std::borrow::Cow::Owned(stand_in) = look.text(cell.symbol()) {
            cell.set_symbol(&stand_in);
        }
    }
    canvas.targets
}

fn draw_all(app: &App, canvas: &mut Canvas) {
    let ([header, body, footer], problems) = (bands(app), app.problems());
    header::draw(app, &problems, canvas, header);
    match (&app.shown, &app.stale) {
        (Some(_), _) => app.pane.draw(app, canvas),
        (None, Some(_)) => Pane::Problems.draw(app, canvas),
        (None, None) => {
            let reason = "Reading the files, and downloading those that are not in the cache.";
            panes::placeholder(app, canvas, "Loading", reason)
        }
    }
    let lines = footer::lines(app, &problems);
    canvas.render(Paragraph::new(lines), footer.inner(Margin::new(1, 0)));
    overlay::draw(app, canvas, body, footer);
}

/// The header, the body and the footer.
pub fn bands(app: &App) -> [Rect; 3] {
    let header = Constraint::Length(if app.size.width < panes::WIDE { 2 } else { 1 });
    let footer = Constraint::Length(footer::height(app));
    Layout::vertical([header, Constraint::Fill(1), footer]).areas(Rect::from(app.size))
}
