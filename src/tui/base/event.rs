//! What the app tells a pane, and what a pane asks of the app.

use std::ops::RangeInclusive;

use super::scoring::ScoreScope;
use crate::diagnostic::{Code, Subject};

/// The variant's name is the tab's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PaneId {
    #[default]
    Data,
    Batch,
    Layout,
    Graph,
    Problems,
    Mesh,
    Loss,
}

impl PaneId {
    pub const ALL: [Self; 7] = [
        Self::Data,
        Self::Batch,
        Self::Layout,
        Self::Graph,
        Self::Problems,
        Self::Mesh,
        Self::Loss,
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Lines(isize),
    Open,
    /// Only from a pane that numbers its lists. Other clicks come as `Lines` or `Open`.
    Click {
        list: usize,
        index: usize,
    },
    /// The pane has come into view, and should show the shared subject.
    Shown,
    /// The reply to a [`Request::Ask`], unless it was left empty.
    Replied(Question, Option<String>),
}

#[derive(Debug)]
pub enum Request {
    Select(Subject),
    SelectSlot(Option<usize>),
    SelectRank(usize),
    SelectMicro(usize),
    /// Selects the subject in the pane that shows it best.
    JumpToSubject(Subject),
    /// Esc returns from a jump.
    JumpTo(PaneId),
    /// Switches pane, and leaves all that is selected as it is.
    Focus(PaneId),
    Unzoom,
    /// Narrows the Data pane to the rows that have this kind of problem.
    ListFaultyRows(Code),
    /// Goes to the last of these log steps, and lists their rows in the Data pane by loss.
    OpenSteps(RangeInclusive<usize>),
    Score(ScoreScope),
    /// Rows whose scoring has ended are not scored again after a reload.
    ForgetScored,
    Notice(String),
    Ask(Question),
    /// With this text typed already.
    Suggest(Question, String),
}

/// What a pane opens the prompt for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Question {
    pub asker: PaneId,
    pub label: &'static str,
    pub placeholder: &'static str,
}
