//! The debugger's state: where the run should stand, its breakpoints, and its last answer.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::view::View;
use super::work::{Goal, Page, Query, Ran};
use crate::diagnostic::Location;
use crate::exec::debugger::{Breakpoint, Reason, Target};
use crate::plan::{Glob, Mark};
use crate::progress::Progress;
use crate::tui::base::answers::Answers;
use crate::tui::base::loaded::Generation;

pub struct Debugger {
    /// `None` while nothing is being run.
    pub goal: Option<Goal>,
    pub breakpoints: Vec<Breakpoint>,
    pub watches: Vec<Mark>,
    pub view: View,
    pub slice: String,
    /// The rank that a difference is taken from, in place of the unsharded run.
    pub minus: Option<usize>,
    pub save_to: Option<PathBuf>,
    pub page: Option<Page>,
    /// Why the last motion ended, and under which load.
    pub reason: Option<(Generation, Reason)>,
    pub progress: Arc<Progress>,
}

impl Default for Debugger {
    fn default() -> Self {
        Self {
            goal: None,
            breakpoints: vec![Breakpoint::Divergence, Breakpoint::NonFinite],
            watches: Vec::new(),
            view: View::default(),
            slice: String::new(),
            minus: None,
            save_to: None,
            page: None,
            reason: None,
            progress: Arc::default(),
        }
    }
}

impl Debugger {
    /// The run, unless it is of an earlier load.
    pub fn ran(&self, answers: &Answers) -> Option<&Ran> {
        let page = self.page.as_ref().filter(|_| self.goal.is_some())?;
        page.outcome.as_ref().ok().filter(|_| Some(page.query.generation) == answers.generation())
    }

    pub fn awaits(&self, query: &Query) -> bool {
        self.page.as_ref().is_none_or(|page| page.query != *query)
    }

    /// Where the next motion starts.
    pub fn here(&self) -> Target {
        self.goal.clone().unwrap_or_default().until
    }

    pub fn aim(&mut self, from: Target, until: Target) {
        if self.goal.is_none() && self.view == View::Layout {
            self.view = View::Whole;
        }
        // A motion that is still under way keeps its breakpoints.
        let under_way = self.goal.take().filter(|goal| goal.from != goal.until && from != until);
        self.goal = Some(Goal { from: under_way.map_or(from, |goal| goal.from), until });
        self.reason = None;
    }

    pub fn change_view(&mut self, by: isize, mark: Mark, has_experts: bool) {
        self.view = self.view.moved(by, has_experts);
        // Values need a run, so the first look at them runs up to here.
        self.goal.get_or_insert(Goal { from: Target::At(mark.clone()), until: Target::At(mark) });
    }

    pub fn subtract(&mut self, rank: Option<usize>) {
        self.minus = rank;
        self.view = if self.goal.is_some() { View::Difference } else { self.view };
    }

    pub fn cancel(&self) {
        self.progress.cancel();
    }

    pub fn close(&mut self) {
        (self.goal, self.view, self.page) = (None, View::Layout, None);
    }

    /// Looking at another tensor lets the run go on. Only another goal interrupts it.
    pub fn interrupt_if_outdated(&mut self, asked: Option<&Query>, wanted: Option<&Query>) {
        let aim = |query: &Query| (query.generation, query.cursor.step, query.goal.clone());
        let has_stopped =
            self.progress.is_cancelled() && !wanted.is_some_and(|query| self.awaits(query));
        if wanted.map(aim) != asked.map(aim) || has_stopped {
            self.cancel();
            self.progress = Arc::default();
        }
    }

    pub fn toggle_watch(&mut self, mark: Mark) {
        toggle(&mut self.watches, mark);
    }

    /// Whether it is set now.
    pub fn toggle_breakpoint(&mut self, breakpoint: Breakpoint) -> bool {
        toggle(&mut self.breakpoints, breakpoint)
    }
}

fn toggle<T: PartialEq>(all: &mut Vec<T>, item: T) -> bool {
    let found = all.iter().position(|other| *other == item);
    match found {
        Some(index) => drop(all.remove(index)),
        None => all.push(item),
    }
    found.is_none()
}

pub fn parse_breakpoint(
    text: &str,
    config: &Path,
    answers: &Answers,
) -> Result<Breakpoint, String> {
    match text.to_lowercase().as_str() {
        "collective" | "collectives" => Ok(Breakpoint::Collective),
        "nan" | "inf" => Ok(Breakpoint::NonFinite),
        "divergence" => Ok(Breakpoint::Divergence),
        _ => {
            let glob = Glob::new(text.to_owned(), &Location::file(config))
                .map_err(|error| error.message)?;
            let matches = answers.snapshot().is_some_and(|snapshot| {
                snapshot.plan.graph.exprs().any(|(_, expr)| glob.matches(&expr.name))
            });
            matches.then_some(Breakpoint::Glob(glob)).ok_or(format!(
                "`{text}` matches no module or expr, nor is it collective, nan or divergence"
            ))
        }
    }
}
