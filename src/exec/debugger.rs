//! Moving through a run: steps, breakpoints, and going back.
//!
//! A *position* counts the steps that have run. The debugger stands after a spot, and shows its
//! value.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Pass, Run};
use crate::diagnostic::Diagnostic;
use crate::graph::{Action, ExprId};
use crate::plan::{Glob, Mark, Plan, Spot, StepId, StepKind, ValueId, is_plumbing};
use crate::progress::Progress;

#[derive(Clone, Debug, PartialEq)]
pub enum Breakpoint {
    At(Mark),
    /// On entering a module, or at an expr, whose name matches.
    Glob(Glob),
    Collective,
    NonFinite,
    Divergence,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Target {
    #[default]
    Start,
    At(Mark),
    End,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Motion {
    Into,
    Over,
    Out,
    Back,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Arrived,
    Hit(Breakpoint),
    Cancelled,
    /// The op fails in the whole run, which cannot go on.
    Failed(Diagnostic),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub target: Target,
    pub position: usize,
    pub reason: Reason,
}

impl Plan {
    /// The position at which all of `spot` has run.
    pub fn position_after(&self, spot: Spot) -> usize {
        let made = self.value_at(spot).map_or(0, |value| self.flow.value(value).step.0 + 1);
        let body = self.graph.body(spot.expr);
        let inside = (spot.step.is_none() && !body.is_empty())
            .then(|| self.flow.steps.iter().rposition(|step| body.contains(&step.expr.0)));
        made.max(inside.flatten().map_or(0, |last| last + 1))
    }

    pub fn position_of(&self, target: &Target) -> usize {
        match target {
            Target::Start => 0,
            Target::At(mark) => self.spot(mark).map_or(0, |spot| self.position_after(spot)),
            Target::End => self.flow.steps.len(),
        }
    }

    /// The rows directly inside a module, in the order that they run.
    fn spots_in(&self, call: Option<ExprId>) -> impl Iterator<Item = Spot> {
        let exprs = self.graph.children(call).filter(|&expr| !is_plumbing(&self.graph, expr));
        exprs.flat_map(|expr| {
            self.moves_at(expr, true).chain([expr.into()]).chain(self.moves_at(expr, false))
        })
    }

    pub fn moved(&self, from: &Target, motion: Motion) -> Target {
        let position = self.position_of(from);
        let spot = if let Target::At(mark) = from { self.spot(mark) } else { None };
        let parent = spot.and_then(|spot| self.graph.expr(spot.expr).parent);
        let is_stop = |&index: &usize| !matches!(self.flow.steps[index].kind, StepKind::Relabel);
        let at_step = |index| self.spot_of(StepId(index));
        let next = match motion {
            Motion::Into => (position..self.flow.steps.len()).find(is_stop).map(at_step),
            Motion::Back => {
                let mut earlier = (0..position).rev().filter(is_stop).map(at_step);
                return earlier
                    .find(|&candidate| Some(candidate) != spot)
                    .map_or(Target::Start, |candidate| Target::At(self.mark(candidate)));
            }
            _ if *from == Target::End => None,
            Motion::Over => {
                let mut siblings = self
                    .spots_in(parent)
                    .skip_while(|&sibling| spot.is_some_and(|spot| sibling != spot));
                siblings.nth(usize::from(spot.is_some())).or(parent.map(Spot::from))
            }
            Motion::Out => parent.map(Spot::from),
        };
        next.map_or(Target::End, |spot| Target::At(self.mark(spot)))
    }

    /// The spots of the breakpoints that do not depend on values, by position.
    fn stops<'a>(&self, breakpoints: &'a [Breakpoint]) -> BTreeMap<usize, (Spot, &'a Breakpoint)> {
        let spots = |breakpoint: &Breakpoint| -> Vec<Spot> {
            match breakpoint {
                Breakpoint::At(mark) => self.spot(mark).into_iter().collect(),
                Breakpoint::Glob(glob) => {
                    let named = self.graph.exprs().filter(|(id, expr)| {
                        glob.matches(&expr.name) && !is_plumbing(&self.graph, *id)
                    });
                    let entry = |(id, expr): (ExprId, &crate::graph::Expr)| match expr.action {
                        Action::Module { .. } => {
                            let first = self.flow.steps.iter().position(|step| {
                                self.graph.body(id).contains(&step.expr.0)
                                    && !matches!(step.kind, StepKind::Relabel)
                            });
                            first.map_or(id.into(), |index| self.spot_of(StepId(index)))
                        }
                        _ => id.into(),
                    };
                    named.map(entry).collect()
                }
                Breakpoint::Collective => {
                    let collectives = self.flow.moves().filter(|(_, movement)| {
                        movement.exchange.is_collective() && !movement.is_bundled
                    });
                    collectives.map(|(id, _)| self.spot_of(id)).collect()
                }
                Breakpoint::NonFinite | Breakpoint::Divergence => Vec::new(),
            }
        };
        let all = breakpoints.iter().flat_map(|breakpoint| {
            spots(breakpoint).into_iter().map(move |spot| (spot, breakpoint))
        });
        all.map(|(spot, breakpoint)| (self.position_after(spot), (spot, breakpoint))).collect()
    }
}

pub struct Session {
    pub run: Run,
    history: usize,
}

impl Session {
    /// Keeps `history` bytes of earlier values. Going back further runs the pass again.
    pub fn new(pass: Arc<Pass>, history: usize) -> Self {
        Self { run: Run::new(pass, history.max(1)), history: history.max(1) }
    }

    /// Runs up to `until`, but stops at a breakpoint that lies after `from`.
    pub fn go(
        &mut self,
        from: &Target,
        until: &Target,
        breakpoints: &[Breakpoint],
        progress: &Progress,
    ) -> Stop {
        let plan = self.run.pass.plan.clone();
        let (from, end, stops) =
            (plan.position_of(from), plan.position_of(until), plan.stops(breakpoints));
        for position in 1..=end {
            let step = StepId(position - 1);
            let stop = |spot, position, reason| Stop {
                target: Target::At(plan.mark(spot)),
                position,
                reason,
            };
            progress.done.store(position, Relaxed);
            if self.run.done < position {
                if progress.cancelled.load(Relaxed) {
                    let last = plan.moved(&Target::At(plan.mark(plan.spot_of(step))), Motion::Back);
                    return Stop {
                        position: plan.position_of(&last).min(step.0),
                        target: last,
                        reason: Reason::Cancelled,
                    };
                }
                if let Err(failure) = self.run.advance() {
                    return stop(plan.spot_of(step), step.0, Reason::Failed(failure));
                }
            }
            let events = [
                (
                    Breakpoint::Divergence,
                    self.run.divergence.as_ref().map(|divergence| divergence.step),
                ),
                (Breakpoint::NonFinite, self.run.first_non_finite),
            ];
            let event = events
                .into_iter()
                .find(|(breakpoint, at)| *at == Some(step) && breakpoints.contains(breakpoint));
            let event = event.map(|(breakpoint, _)| (plan.spot_of(step), breakpoint));
            let hit = event.or_else(|| {
                stops
                    .get(&position)
                    .filter(|_| position < end)
                    .map(|&(spot, breakpoint)| (spot, breakpoint.clone()))
            });
            if let Some((spot, breakpoint)) = hit.filter(|_| position > from) {
                return stop(spot, position, Reason::Hit(breakpoint));
            }
        }
        Stop { target: until.clone(), position: end, reason: Reason::Arrived }
    }

    /// Makes sure that the run holds those of `values` that are made before `position`.
    pub fn recall(&mut self, values: &[ValueId], position: usize, progress: &Progress) {
        let pass = self.run.pass.clone();
        let is_lost = |&value: &ValueId| {
            pass.plan.flow.value(value).step.0 < position && !self.run.holds(value)
        };
        if values.iter().any(is_lost) {
            self.run = Run::new(pass.clone(), self.history);
            self.run.pinned.extend(values);
            while self.run.done < position
                && !progress.cancelled.load(Relaxed)
                && self.run.advance().is_ok()
            {
                progress.done.store(self.run.done, Relaxed);
            }
        }
    }
}
