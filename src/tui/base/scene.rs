//! All that a pane may read besides its own state.

use ratatui::layout::{Constraint, Direction, Layout, Rect, Size};

use super::answers::Answers;
use super::boxes::inner;
use super::list::moved;
use crate::data::Cursor;
use crate::diagnostic::{Problems, Subject};
use crate::view::tensor;

/// Below this, some panes put their details under the list.
pub const WIDE: u16 = 120;
/// Below this, all of them do.
const NARROW: u16 = 70;

/// What the panes have picked together. Things go by name, so that a reload keeps them picked.
#[derive(Default)]
pub struct Selection {
    pub cursor: Cursor,
    pub subject: Option<Subject>,
    /// Set while the keys move among the batch's slots instead of its fields.
    pub slot: Option<usize>,
    pub detail_scroll: usize,
    /// The details take the room of the list.
    pub is_zoomed: bool,
    /// A layout is written in every notation, and not only in its framework's.
    pub shows_all_notations: bool,
}

pub struct Scene<'a> {
    pub answers: &'a Answers,
    pub selection: &'a Selection,
    /// What the debugger's run has found.
    pub run_problems: Problems,
    /// The ranks on which that run departs from the unsharded one.
    pub departed: Vec<usize>,
    /// Between the header and the footer.
    pub area: Rect,
    pub screen: Size,
}

impl Scene<'_> {
    /// The selection, held within what the config has now. A later config may have more again.
    pub fn cursor(&self) -> Cursor {
        let Cursor { epoch, step, micro, rank } = self.selection.cursor;
        let step = moved(step, 0, self.answers.steps());
        Cursor {
            epoch,
            step,
            micro: moved(micro, 0, self.answers.micro_batches(step)),
            rank: moved(rank, 0, self.answers.ranks()),
        }
    }

    pub fn problems(&self) -> Problems {
        self.answers.problems(&self.run_problems)
    }

    /// A list of `percent` of the area, and the details. On a narrow screen they go `narrow`.
    pub fn split(&self, percent: u16, narrow: Direction) -> [Rect; 2] {
        let percent = if self.selection.is_zoomed { 0 } else { percent };
        let direction = match self.screen.width {
            ..NARROW => Direction::Vertical,
            NARROW..WIDE => narrow,
            _ => Direction::Horizontal,
        };
        Layout::new(direction, [Constraint::Percentage(percent), Constraint::Fill(1)])
            .areas(self.area)
    }

    /// The room for a tensor's details in `area`, leaving lines for the notations under the picture.
    pub fn tensor_frame(&self, area: Rect) -> tensor::Frame {
        let within = inner(area);
        let beside = if self.selection.shows_all_notations { 20 } else { 7 };
        tensor::Frame {
            rank: Some(self.cursor().rank),
            width: within.width.into(),
            picture_height: usize::from(within.height).saturating_sub(beside).max(9),
            fills_room: true,
            shows_all_notations: self.selection.shows_all_notations,
        }
    }
}
