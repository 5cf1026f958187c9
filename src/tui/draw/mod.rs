//! The frame around the panes.
//!
//! ```text
//!  run.toml   1 Data  2 Batch  3 Layout  4 Graph  5 Problems(1)  6 Mesh  7 Loss      step 12  rank 3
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
use ratatui::layout::Margin;
use ratatui::style::Color;
use ratatui::widgets::{Clear, Paragraph, Wrap};
use ratatui_image::Image;

use super::app::{App, Overlay};
use super::base::boxes::placeholder;
use super::base::canvas::{Canvas, Targets};
use super::base::event::PaneId;
use super::base::pane::AnyPane;
use super::base::scene::Scene;
use crate::view::look::Look;

const SMALLEST: (u16, u16) = (40, 10);

pub fn draw(app: &App, buffer: &mut Buffer, look: Look) -> Targets {
    let mut canvas = Canvas { buffer, targets: Targets::default(), pictures: Vec::new() };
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
    for (area, pixels) in std::mem::take(&mut canvas.pictures) {
        if matches!(app.overlay, Overlay::None) {
            canvas.render(Clear, area);
            canvas.render(Image::new(&pixels), area);
        }
    }
    canvas.targets
}

fn draw_all(app: &App, canvas: &mut Canvas) {
    let ([header, body, footer], scene) = (app.bands(), app.scene());
    let problems = scene.problems();
    header::draw(app, &problems, canvas, header);
    match (&app.answers.shown, &app.answers.stale) {
        (Some(_), _) => draw_pane(app.pane(), &scene, canvas),
        (None, Some(_)) => draw_pane(app.panes.get(PaneId::Problems), &scene, canvas),
        (None, None) => {
            let reason = "Reading the files, and downloading those that are not in the cache.";
            placeholder(canvas, body, "Loading", reason)
        }
    }
    let lines = footer::lines(app, &problems);
    canvas.render(Paragraph::new(lines), footer.inner(Margin::new(1, 0)));
    overlay::draw(app, canvas, body, footer);
}

fn draw_pane(pane: &dyn AnyPane, scene: &Scene, canvas: &mut Canvas) {
    pane.draw(scene, canvas);
    if let Some(detail) = pane.detail(scene) {
        detail.draw(canvas, scene.selection.detail_scroll, scene.selection.is_zoomed);
    }
}
