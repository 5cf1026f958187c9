//! The screen while it is drawn, and what the mouse can hit on it.

use std::sync::Arc;

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::widgets::Widget;
use ratatui_image::protocol::Protocol;

use super::action::Action;
use super::event::Event;

pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub targets: Targets,
    /// Drawn in pixels last of all, unless something lies over the panes.
    pub pictures: Vec<(Rect, Arc<Protocol>)>,
}

#[derive(Default)]
pub struct Targets {
    /// Later ones lie on top.
    pub clicks: Vec<(Rect, Action)>,
    /// Over these the wheel scrolls. Elsewhere it moves the selection.
    pub details: Rect,
}

impl Canvas<'_> {
    pub fn area(&self) -> Rect {
        self.buffer.area
    }

    pub fn render(&mut self, widget: impl Widget, area: Rect) {
        // The terminal can shrink before the app hears of it.
        widget.render(area.intersection(self.buffer.area), self.buffer);
    }

    pub fn on_click(&mut self, area: Rect, action: Action) {
        self.targets.clicks.push((area, action));
    }
}

impl Targets {
    pub fn action(&self, event: MouseEvent) -> Option<Action> {
        let at = Position::new(event.column, event.row);
        let wheel = |by| match self.details.contains(at) {
            true => Action::ScrollDetail(by),
            false => Action::Pane(Event::Lines(by)),
        };
        match event.kind {
            MouseEventKind::ScrollUp => Some(wheel(-1)),
            MouseEventKind::ScrollDown => Some(wheel(1)),
            MouseEventKind::Down(MouseButton::Left) => self
                .clicks
                .iter()
                .rfind(|(area, _)| area.contains(at))
                .map(|(_, action)| action.clone()),
            _ => None,
        }
    }
}
