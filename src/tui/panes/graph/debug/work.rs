//! What the debugger asks its worker for, and what comes back.

use std::path::PathBuf;
use std::sync::Arc;

use super::paused::PausedRun;
use super::view::View;
use crate::data::Cursor;
use crate::diagnostic::{Problems, Result};
use crate::exec::Extent;
use crate::exec::debugger::{Breakpoint, Reason, Session, Stop, Target};
use crate::plan::{Mark, Plan};
use crate::progress::Progress;
use crate::tui::base::loaded::Generation;
use crate::view::outline::Outline;
use crate::view::text::Line;
use crate::workspace::{Prepared, Request, Snapshot};

/// How many bytes of earlier values are kept for stepping back.
const HISTORY: usize = 1 << 30;

/// Run to `until`, but stop at a breakpoint after `from`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Goal {
    pub from: Target,
    pub until: Target,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub generation: Generation,
    pub cursor: Cursor,
    pub goal: Goal,
    pub breakpoints: Vec<Breakpoint>,
    pub selected: Mark,
    pub watches: Vec<Mark>,
    pub view: View,
    pub slice: String,
    pub minus: Option<usize>,
    pub save_to: Option<PathBuf>,
    pub slot: usize,
    pub width: usize,
    pub height: usize,
}

pub struct Page {
    pub query: Query,
    pub outcome: Result<Ran>,
}

pub struct Ran {
    /// For the shapes that are run, which may not be the config's.
    pub plan: Arc<Plan>,
    pub outline: Arc<Outline>,
    pub stop: Stop,
    pub problems: Problems,
    /// The run may have gone further before, and know of a divergence that is still to come.
    pub is_ahead_of_divergence: bool,
    /// The ranks that diverge, and the view that shows it best.
    pub departs: Option<(Vec<usize>, View)>,
    pub watches: Vec<Line>,
    pub detail: Vec<Line>,
    pub saved: Option<String>,
}

/// Keeps the pass that is being stepped through.
#[derive(Default)]
pub struct Runner(Option<Kept>);

struct Kept {
    /// The load, and the batch with no rank.
    key: (Generation, Cursor),
    session: Session,
    /// The plan of the picked rank's batch.
    shown: Option<(Arc<Plan>, Arc<Outline>)>,
    notes: Problems,
}

impl Runner {
    pub fn answer(&mut self, query: Query, snapshot: &Snapshot, progress: &Progress) -> Page {
        let outcome =
            self.kept(&query, snapshot).and_then(|kept| kept.answer(&query, snapshot, progress));
        Page { query, outcome }
    }

    fn kept(&mut self, query: &Query, snapshot: &Snapshot) -> Result<&mut Kept> {
        let key = (query.generation, Cursor { rank: 0, ..query.cursor });
        let is_backward = matches!(
            query.goal.until,
            Target::EndOfBackward | Target::At(Mark { is_backward: true, .. })
        );
        let extent = if is_backward { Extent::Step } else { Extent::Forward };
        let suits = |Kept { key: of_kept, session: Session { run, .. }, .. }: &Kept| {
            *of_kept == key
                && run.locate(query.cursor.rank).is_some()
                && (run.extent == Extent::Step || !is_backward)
        };
        let earlier = match self.0.take() {
            Some(kept) if suits(&kept) => return Ok(self.0.insert(kept)),
            other => other.map(|kept| kept.session.run.results),
        };
        let Prepared { passes, notes, spare } =
            snapshot.prepare(&Request { cursor: query.cursor, inputs: None, extent })?;
        let mut session = Session::new(passes, extent, HISTORY.min(spare / 3));
        session.run.results.take_over(earlier.unwrap_or_default());
        Ok(self.0.insert(Kept { key, session, shown: None, notes }))
    }
}

impl Kept {
    fn answer(&mut self, query: &Query, snapshot: &Snapshot, progress: &Progress) -> Result<Ran> {
        let (run, Goal { from, until }) = (&self.session.run, &query.goal);
        let plan =
            run.passes[run.locate(query.cursor.rank).map_or(0, |(index, _)| index)].plan.clone();
        self.shown.take_if(|(shown, _)| !Arc::ptr_eq(shown, &plan));
        let outline =
            self.shown.get_or_insert_with(|| (plan.clone(), Outline::new(&plan).into())).1.clone();
        let watched: Vec<_> =
            query.watches.iter().filter_map(|mark| plan.value_at(plan.point(mark)?)).collect();
        self.session.run.pinned = watched.iter().copied().collect();
        let stop = self.session.go(from, until, &query.breakpoints, progress);

        let point = plan
            .point(&query.selected)
            .filter(|_| query.view != View::Layout || query.save_to.is_some());
        let operands =
            point.into_iter().flat_map(|point| plan.operands_at(point)).map(|(_, value)| value);
        let shown =
            point.and_then(|point| plan.value_at(point)).into_iter().chain(operands).chain(watched);
        let (divergence, gradients) =
            (self.session.run.divergence.clone(), self.session.run.weight_gradients()?);
        let judged = if self.session.run.is_finished() { &gradients[..] } else { &[] };
        let mut problems: Problems =
            self.notes.clone().into_iter().chain(self.session.run.findings(judged)).collect();
        if let Reason::Failed(failure) = &stop.reason {
            problems.push(failure.clone());
        }
        self.session.recall(&shown.collect::<Vec<_>>(), stop.position, progress);
        let paused =
            PausedRun { run: &self.session.run, plan: &plan, position: stop.position, query };
        Ok(Ran {
            is_ahead_of_divergence: divergence
                .as_ref()
                .is_some_and(|it| it.step.0 >= stop.position),
            watches: query.watches.iter().flat_map(|mark| paused.watch(mark)).collect(),
            detail: match (query.view, point) {
                (View::Loss, _) => paused.loss(snapshot),
                (View::Grads, _) => paused.gradients(gradients),
                (View::Experts, _) => paused.experts(point, snapshot)?,
                (_, Some(point)) => paused.detail(point)?,
                (_, None) => Vec::new(),
            },
            saved: query
                .save_to
                .as_ref()
                .map(|path| paused.save(path).unwrap_or_else(|reason| reason)),
            departs: divergence.map(|found| {
                (
                    found.ranks.clone(),
                    if found.difference().is_some() { View::Difference } else { View::Shard },
                )
            }),
            plan: plan.clone(),
            outline,
            stop,
            problems,
        })
    }
}
