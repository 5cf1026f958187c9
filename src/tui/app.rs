//! The state of the panes.

use std::collections::HashSet;

use std::sync::Arc;

use crossterm::event::Event;
use ratatui::layout::Size;

use super::canvas::Targets;
use super::changes::Changes;
use super::debug::{self, Debugger};
use super::demo::Tour;
use super::input::Hold;
use super::keys::{Copied, Direction, Group};
use super::panes::Pane;
use super::prompt::Prompt;
use super::search::{Pick, PickQuery, Picked};
use super::work::{BatchPage, BatchQuery, RowsPage, RowsQuery};
use crate::config::Override;
use crate::data::{Batch, Cursor, Loader};
use crate::diagnostic::{Diagnostic, Location, Problems, Subject};
use crate::formats::Stamp;
use crate::plan::Mark;
use crate::view::outline::Outline;
use crate::workspace::{Audit, Audited, Origin, Snapshot};

/// Numbers the loads, because a slow one can finish after its successor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Generation(pub u64);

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
    Picked(Picked),
    Rows(RowsPage),
    Batch(Box<BatchPage>),
    Ran(Box<debug::Page>),
}

/// What only the owner of the terminal can do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Edit(Location),
    Copy(String),
    Suspend,
    Repaint,
    /// The status to end with, or why the app cannot run.
    Exit(Result<u8, Diagnostic>),
}

/// The last config that could be read, and its answers.
#[derive(Clone)]
pub struct Shown {
    pub generation: Generation,
    pub snapshot: Arc<Snapshot>,
    pub outline: Arc<Outline>,
}

#[derive(Default)]
pub enum Overlay {
    #[default]
    None,
    Help(Group),
    /// The demo's, with the selected scenario.
    Menu(usize),
    Prompt(Prompt),
}

/// What the user has picked. Things go by name, so that a reload keeps them picked.
#[derive(Default)]
pub struct Selection {
    pub cursor: Cursor,
    pub task: usize,
    pub row: usize,
    pub pick: Option<Pick>,
    /// The field, tensor or op that the Batch, Layout and Graph panes share.
    pub subject: Option<Subject>,
    pub field: String,
    /// Set while the keys move among the batch's slots instead of its fields.
    pub slot: Option<usize>,
    pub column: usize,
    pub by_position: bool,
    pub expr: Mark,
    /// The layer that is shown though it is like an earlier one.
    pub unfolded: String,
    pub is_flat: bool,
    /// What is being looked for among the exprs.
    pub search: Option<String>,
    /// The last jump along a value: which way, from where, and to where.
    pub followed: Option<(Direction, Mark, Mark)>,
    /// The modules that are folded or unfolded against their default.
    pub toggled: HashSet<String>,
    pub all_exprs: bool,
    pub problem: usize,
    pub detail_scroll: usize,
    /// The details take the room of the list.
    pub is_zoomed: bool,
}

#[derive(Default)]
pub struct App {
    pub origin: Origin,
    /// Overrides that were typed at the prompt.
    pub what_ifs: Vec<Override>,
    pub history: Vec<String>,
    /// `None` outside the demo.
    pub tour: Option<Tour>,
    pub size: Size,
    pub has_mouse: bool,
    /// Those of the last drawing.
    pub targets: Targets,
    pub pane: Pane,
    /// Where Esc returns to after a jump.
    pub came_from: Option<Pane>,
    pub overlay: Overlay,
    pub selection: Selection,
    /// A line that stays until the next key.
    pub notice: Option<String>,
    pub effects: Vec<Effect>,
    /// A copy that waits until what it is to copy is on screen.
    pub copy: Option<Copied>,

    pub wanted: Generation,
    /// The newest load that has finished, well or badly.
    pub finished: Generation,
    pub shown: Option<Shown>,
    /// Why the config on disk cannot be read. Whatever is shown is then out of date.
    pub stale: Option<Problems>,
    pub watch_fault: Option<Diagnostic>,
    /// The user has asked for the next load, so it reads every file again.
    pub distrusts_caches: bool,
    /// The pass over the data, while it runs.
    pub audit: Option<Audit>,
    pub audited: Option<Audited>,
    pub picked: Option<Picked>,
    pub rows: Option<RowsPage>,
    pub batch: Option<BatchPage>,
    pub changes: Changes,
    pub debugger: Debugger,
}

impl App {
    pub fn reload(&mut self) {
        self.wanted.0 += 1;
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.shown.as_ref().map(|shown| &*shown.snapshot)
    }

    /// The batch on screen. While the next is being built, this is the one before.
    pub fn batch(&self) -> Option<&Batch> {
        self.batch.as_ref()?.batch.as_deref().ok()
    }

    /// Whether only the first rows are there yet. No load has the first generation.
    pub fn is_preview(&self) -> bool {
        self.shown.as_ref().is_some_and(|shown| shown.generation == Generation::default())
    }

    pub fn loader(&self) -> Option<&Loader> {
        self.snapshot()?.loader.as_ref().ok()
    }

    pub fn steps(&self) -> usize {
        self.loader().map_or(0, Loader::steps)
    }

    pub fn micro_batches(&self, step: usize) -> usize {
        self.loader().map_or(0, |loader| loader.micro_batches(step))
    }

    pub fn ranks(&self) -> usize {
        self.snapshot().map_or(1, |snapshot| snapshot.plan.topology.mesh.ranks())
    }

    /// The selection, held within what the config has now. A later config may have more again.
    pub fn cursor(&self) -> Cursor {
        let Cursor { epoch, step, micro, rank } = self.selection.cursor;
        let step = moved(step, 0, self.steps());
        Cursor {
            epoch,
            step,
            micro: moved(micro, 0, self.micro_batches(step)),
            rank: moved(rank, 0, self.ranks()),
        }
    }

    pub fn problems(&self) -> Problems {
        let mut problems = match (&self.stale, &self.shown) {
            (Some(broken), _) => broken.clone(),
            (None, None) => Problems::default(),
            (None, Some(Shown { snapshot, generation, .. })) => {
                let known = self
                    .audited
                    .as_ref()
                    .map_or(&snapshot.problems, |audited| &audited.problems)
                    .clone();
                let current =
                    self.batch.as_ref().is_some_and(|page| page.query.generation == *generation);
                snapshot.with_batch(
                    known,
                    self.batch().filter(|_| current).into_iter().flat_map(|batch| &*batch.problems),
                )
            }
        };
        let page = self.batch.as_ref().filter(|_| self.stale.is_none());
        problems.extend(page.and_then(|page| page.no_gpu.clone()));
        problems.extend(page.and_then(|page| page.values.as_ref().err().cloned()));
        problems.extend(
            self.ran().filter(|_| self.stale.is_none()).iter().flat_map(|ran| ran.problems.clone()),
        );
        problems.extend(self.watch_fault.clone());
        problems.sorted()
    }

    /// Rows checked and rows in all, while the check runs.
    pub fn progress(&self) -> Option<(usize, usize)> {
        self.audit.as_ref().map(Audit::progress)
    }

    /// Whether some of what is on screen is about to be replaced.
    pub fn is_waiting(&self) -> bool {
        self.finished != self.wanted
            || self.is_running()
            || PickQuery::of(self).is_some_and(|query| {
                self.picked.as_ref().is_none_or(|picked| picked.query != query)
            })
            || self.rows.as_ref().map(|page| &page.query) != RowsQuery::of(self).as_ref()
            || self.batch.as_ref().map(|page| &page.query) != BatchQuery::of(self).as_ref()
    }
}

/// Moves an index within `0..count`.
pub fn moved(index: usize, by: isize, count: usize) -> usize {
    let last = count.saturating_sub(1);
    index.min(last).saturating_add_signed(by).min(last)
}
