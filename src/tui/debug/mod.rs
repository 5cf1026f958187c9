//! The debugger's state, and what its keys do. A worker does the running.

mod work;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use work::{Page, Query, Ran, Runner};

use super::app::{App, Generation};
use super::panes::{self, Pane};
use crate::diagnostic::Location;
use crate::exec::debugger::{Breakpoint, Motion, Reason, Target};
use crate::plan::{Glob, Mark};
use crate::progress::Progress;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Move(Motion),
    Continue,
    ToCursor,
    Restart,
    Close,
    Break,
    Watch,
    NextView,
}

/// What the details show of the selected tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum View {
    #[default]
    Layout,
    Whole,
    Shard,
    Difference,
    Loss,
}

/// Run to `until`, but stop at a breakpoint after `from`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Goal {
    pub from: Target,
    pub until: Target,
}

pub struct Debugger {
    /// `None` while nothing is being run.
    pub goal: Option<Goal>,
    pub breakpoints: Vec<Breakpoint>,
    pub watches: Vec<Mark>,
    pub view: View,
    pub slice: String,
    pub save_to: Option<PathBuf>,
    pub page: Option<Page>,
    /// Why the last motion ended, and under which load.
    pub reason: Option<(Generation, Reason)>,
    pub progress: Arc<Progress>,
}

impl Default for Debugger {
    fn default() -> Self {
        let (goal, watches, view, slice, save_to, page, reason, progress) = Default::default();
        let breakpoints = vec![Breakpoint::Divergence, Breakpoint::NonFinite];
        Self { goal, breakpoints, watches, view, slice, save_to, page, reason, progress }
    }
}

impl View {
    pub const ALL: [Self; 5] =
        [Self::Layout, Self::Whole, Self::Shard, Self::Difference, Self::Loss];
}

impl App {
    /// The run, unless it is of an earlier load.
    pub fn ran(&self) -> Option<&Ran> {
        let page = self.debugger.page.as_ref().filter(|_| self.debugger.goal.is_some())?;
        page.outcome.as_ref().ok().filter(|_| {
            Some(page.query.generation) == self.shown.as_ref().map(|shown| shown.generation)
        })
    }

    pub fn is_running(&self) -> bool {
        Query::of(self)
            .is_some_and(|query| self.debugger.page.as_ref().is_none_or(|page| page.query != query))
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

pub fn act(app: &mut App, command: Command) -> Option<()> {
    let (plan, selected) = panes::graph::selected(app)?;
    let (mark, debugger) = (plan.mark(selected), &mut app.debugger);
    let here = debugger.goal.clone().unwrap_or_default().until;
    let (from, until) = match command {
        Command::Move(Motion::Back) => {
            (plan.moved(&here, Motion::Back), plan.moved(&here, Motion::Back))
        }
        Command::Move(motion) => (here.clone(), plan.moved(&here, motion)),
        Command::Continue => (here, Target::End),
        Command::ToCursor => (here, Target::At(mark)),
        Command::Restart => (Target::Start, Target::Start),
        Command::Break => {
            return toggle(&mut debugger.breakpoints, Breakpoint::At(mark)).then_some(());
        }
        Command::Watch => return toggle(&mut debugger.watches, mark).then_some(()),
        Command::Close => {
            (debugger.goal, debugger.view, debugger.page) = (None, View::Layout, None);
            return Some(());
        }
        Command::NextView => {
            debugger.view = View::ALL[(debugger.view as usize + 1) % View::ALL.len()];
            // Values need a run, so the first look at them runs up to here.
            debugger
                .goal
                .get_or_insert(Goal { from: Target::At(mark.clone()), until: Target::At(mark) });
            return Some(());
        }
    };
    if debugger.goal.is_none() && debugger.view == View::Layout {
        debugger.view = View::Whole;
    }
    // A motion that is still under way keeps its breakpoints.
    let under_way = debugger.goal.take().filter(|goal| goal.from != goal.until && from != until);
    (debugger.goal, debugger.reason) =
        (Some(Goal { from: under_way.map_or(from, |goal| goal.from), until: until.clone() }), None);
    follow(app, &until);
    Some(())
}

fn follow(app: &mut App, target: &Target) {
    let mark = match target {
        Target::At(mark) => Some(mark.clone()),
        _ => panes::graph::selected(app).and_then(|(plan, _)| {
            let node = if *target == Target::End {
                *plan.graph.outputs.first()?
            } else {
                plan.graph.inputs().next()?.1
            };
            Some(plan.mark(plan.graph.node(node).producer.into()))
        }),
    };
    mark.into_iter().for_each(|mark| panes::graph::reveal(app, mark));
}

pub fn cancel(app: &App) {
    app.debugger.progress.cancelled.store(true, Relaxed);
}

pub fn receive(app: &mut App, page: Page) {
    let is_wanted = Some(&page.query.goal) == app.debugger.goal.as_ref();
    let (generation, was_motion) =
        (page.query.generation, page.query.goal.from != page.query.goal.until);
    let stop = page
        .outcome
        .as_ref()
        .ok()
        .filter(|_| is_wanted)
        .map(|ran| (ran.stop.clone(), ran.departs.clone()));
    if app.debugger.save_to.is_some() && page.query.save_to == app.debugger.save_to {
        (app.debugger.save_to, app.notice) =
            (None, page.outcome.as_ref().ok().and_then(|ran| ran.saved.clone()));
    }
    let until = page.query.goal.until.clone();
    app.debugger.page = Some(page);
    let Some((stop, departs)) = stop
        .filter(|(stop, _)| was_motion || stop.target != until || stop.reason != Reason::Arrived)
    else {
        return;
    };
    let is_news = app.debugger.reason.as_ref() != Some(&(generation, stop.reason.clone()));
    if let (Reason::Hit(Breakpoint::Divergence), Some((ranks, view))) = (&stop.reason, departs) {
        app.debugger.view = view;
        app.selection.cursor.rank =
            ranks.iter().copied().find(|&rank| rank == app.cursor().rank).unwrap_or(ranks[0]);
    }
    app.debugger.goal = Some(Goal { from: stop.target.clone(), until: stop.target.clone() });
    app.debugger.reason = Some((generation, stop.reason));
    if is_news && stop.target != until {
        follow(app, &stop.target);
    }
}

/// Says what it did.
pub fn toggle_breakpoint(app: &mut App, text: &str) -> Result<String, String> {
    let parsed = breakpoint(app, text)?;
    let now = if toggle(&mut app.debugger.breakpoints, parsed) { "set" } else { "removed" };
    app.pane = Pane::Graph;
    Ok(format!("the breakpoint on {text} is {now}"))
}

fn breakpoint(app: &App, text: &str) -> Result<Breakpoint, String> {
    match text.to_lowercase().as_str() {
        "collective" | "collectives" => Ok(Breakpoint::Collective),
        "nan" | "inf" => Ok(Breakpoint::NonFinite),
        "divergence" => Ok(Breakpoint::Divergence),
        _ => {
            let glob = Glob::new(text.to_owned(), &Location::file(app.origin.path()))
                .map_err(|error| error.message)?;
            let matches = app.snapshot().is_some_and(|snapshot| {
                snapshot.plan.graph.exprs().any(|(_, expr)| glob.matches(&expr.name))
            });
            matches.then_some(Breakpoint::Glob(glob)).ok_or(format!(
                "`{text}` matches no module or expr, nor is it collective, nan or divergence"
            ))
        }
    }
}
