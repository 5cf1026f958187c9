//! Boxes with a title, and the one that holds a pane's details.

use ratatui::layout::{Margin, Rect};
use ratatui::widgets::{Block, Paragraph};

use super::canvas::Canvas;
use crate::view::gallery::Gallery;
use crate::view::style::{ACCENT, FAINT, PLAIN, STRONG};
use crate::view::text::{Line, clip_start, line, paragraph, span};

/// The box beside or under a pane's list.
pub struct Detail {
    pub area: Rect,
    pub title: String,
    pub lines: Vec<Line>,
    /// They come before the lines.
    pub gallery: Gallery,
    /// Whether it takes the list's room when the user zooms in.
    pub can_zoom: bool,
}

impl Detail {
    pub fn new(area: Rect, title: String, lines: Vec<Line>) -> Self {
        Self { area, title, lines, gallery: Gallery::default(), can_zoom: true }
    }

    /// How many lines do not fit.
    pub fn overflow(&self) -> usize {
        (self.gallery.lines.len() + self.lines.len()).saturating_sub(inner(self.area).height.into())
    }

    pub fn draw(self, canvas: &mut Canvas, scroll: usize, is_zoomed: bool) {
        let (overflow, area) = (self.overflow(), self.area);
        let scroll = scroll.min(overflow);
        canvas.targets.details = area;
        let (Gallery { lines, overlays }, within) = (self.gallery, inner(area));
        boxed(
            canvas,
            area,
            &self.title,
            lines.into_iter().chain(self.lines).skip(scroll).collect(),
        );
        let placed = overlays
            .into_iter()
            .map(|(at, pixels)| (Rect { x: within.x + at.x, y: within.y + at.y, ..at }, pixels));
        canvas.pictures.extend(placed.filter(|(at, _)| scroll == 0 && within.union(*at) == within));
        let scrolling = match overflow {
            0 => "",
            _ if scroll < overflow => " J more ",
            _ => " K back ",
        };
        let zooming = match is_zoomed {
            _ if !self.can_zoom => "",
            true => " z shows the list ",
            false if overflow > 0 => " z zoom ",
            false => "",
        };
        let hint = line([scrolling, zooming].concat(), ACCENT.not_dim());
        canvas
            .render(hint.right_aligned(), Rect { y: area.bottom() - 1, height: 1, ..inner(area) });
    }
}

/// The part of a box that text goes in.
pub fn inner(area: Rect) -> Rect {
    area.inner(Margin::new(2, 1))
}

pub fn outline(canvas: &mut Canvas, area: Rect, title: &str) {
    let title = span(
        format!(" {} ", clip_start(title, usize::from(area.width).saturating_sub(4))),
        STRONG.not_dim(),
    );
    canvas.render(Block::bordered().border_style(FAINT).title(title), area);
}

pub fn boxed(canvas: &mut Canvas, area: Rect, title: &str, lines: Vec<Line>) {
    outline(canvas, area, title);
    canvas.render(Paragraph::new(lines), inner(area));
}

/// Says why there is nothing to show.
pub fn placeholder(canvas: &mut Canvas, area: Rect, title: &str, reason: &str) {
    boxed(canvas, area, title, paragraph(reason, PLAIN, inner(area).width.into()));
}
