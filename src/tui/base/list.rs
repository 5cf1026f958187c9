//! A list of which only the items on screen are made.

use ratatui::layout::{Margin, Rect};
use ratatui::widgets::Paragraph;

use super::action::Action;
use super::boxes::outline;
use super::canvas::Canvas;
use super::event::Event;
use crate::view::style::{ACCENT, FAINT, NOTICE, PLAIN, STRONG};
use crate::view::text::{Line, span, window};

/// The cells before each item, for the cursor and the mark of a change.
const GUTTER: usize = 2;

pub struct List<'a> {
    pub title: &'a str,
    pub heading: Option<Line>,
    pub count: usize,
    pub selected: Option<usize>,
    /// What a click on an item does, unless it is to move there, or to open the selected one.
    pub click: Option<fn(usize) -> Action>,
}

impl<'a> List<'a> {
    pub fn new(title: &'a str, count: usize, selected: Option<usize>) -> Self {
        Self { title, heading: None, count, selected, click: None }
    }

    /// The cells that an item may take.
    pub fn width(area: Rect) -> usize {
        usize::from(area.width).saturating_sub(GUTTER + 3)
    }

    /// `item` gives a line, and whether the last reload changed it.
    pub fn draw(self, canvas: &mut Canvas, area: Rect, item: impl Fn(usize) -> (Line, bool)) {
        if area.is_empty() {
            return;
        }
        let (within, here) = (area.inner(Margin::new(1, 1)), self.selected.unwrap_or(0));
        let indented = |line| [span(" ".repeat(GUTTER), PLAIN)].into_iter().chain(line).collect();
        let mut lines: Vec<Line> = self.heading.into_iter().map(indented).collect();
        let room = usize::from(within.height).saturating_sub(lines.len());
        for index in window(here, room, self.count) {
            let ((content, changed), selected) = (item(index), self.selected == Some(index));
            let action = match self.click {
                Some(click) => click(index),
                None if selected => Action::Pane(Event::Open),
                None => Action::Pane(Event::Lines(index as isize - here as isize)),
            };
            canvas.on_click(Rect { y: within.y + lines.len() as u16, height: 1, ..within }, action);
            let gutter = [
                span(if selected { "❯" } else { " " }, ACCENT),
                span(if changed { "*" } else { " " }, NOTICE),
            ];
            let line: Line = gutter.into_iter().chain(content).collect();
            lines.push(line.style(if selected { STRONG } else { PLAIN }));
        }
        outline(canvas, area, self.title);
        let is_cut: Vec<_> = lines.iter().map(|line| line.width() > within.width.into()).collect();
        canvas.render(Paragraph::new(lines), within);
        for (row, _) in within.rows().zip(is_cut).filter(|(_, is_cut)| *is_cut) {
            canvas.render(span("…", FAINT), Rect { x: row.right() - 1, width: 1, ..row });
        }
    }
}

/// Moves an index within `0..count`.
pub fn moved(index: usize, by: isize, count: usize) -> usize {
    let last = count.saturating_sub(1);
    index.min(last).saturating_add_signed(by).min(last)
}
