//! What other threads send to the one that draws.

use std::sync::mpsc::Sender;

use crossterm::event::Event;

use super::base::loaded::{BatchPage, Generation, Shown};
use super::base::scoring::ScoreReport;
use super::panes::batch::BatchQuery;
use super::panes::data::{Listing, RowsPage};
use super::panes::graph::debug;
use super::panes::loss::Logged;
use super::panes::mesh::StepRows;
use crate::diagnostic::{Diagnostic, Problems};
use crate::formats::Stamp;
use crate::workspace::Audited;

pub enum Message {
    Input(Vec<Event>, Option<Hold>),
    /// The process was stopped, and the screen is no longer as it was left.
    Continued,
    Quit(u8),
    FilesChanged,
    NotWatched(Diagnostic),
    Loaded(Generation, Result<Shown, Problems>, Vec<Stamp>),
    /// The first rows of data that is still being indexed.
    Previewed(Shown),
    Audited(Generation, Audited),
    Listed(Listing),
    Scored(ScoreReport),
    /// What came of saving rows.
    Saved(String),
    LogChanged,
    Logged(Logged, Vec<Stamp>),
    StepRows(StepRows),
    Rows(RowsPage),
    Batch(BatchQuery, Box<BatchPage>),
    Ran(Box<debug::work::Page>),
}

/// The reader waits until this is dropped, so that it cannot take keys that are meant for an editor.
pub struct Hold(#[expect(dead_code, reason = "only dropped")] pub Sender<()>);
