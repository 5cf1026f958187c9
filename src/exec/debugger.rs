//! Moving through a run: steps, breakpoints, and going back.
//!
//! A *position* counts the steps that have run. The debugger stands after a point, and shows its
//! value.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Extent, Pass, Run};
use crate::diagnostic::Diagnostic;
use crate::graph::{Action, ExprId};
use crate::plan::{FlowPoint, Glob, Mark, Plan, StepId, ValueId, is_plumbing};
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
    /// Of the forward pass.
    End,
    EndOfBackward,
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
    /// The op fails in the unsharded run, which cannot go on.
    Failed(Diagnostic),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub target: Target,
    pub position: usize,
    pub reason: Reason,
}

impl Plan {
    /// The position at which all of `point` has run.
    pub fn position_after(&self, point: FlowPoint) -> usize {
        let made = self.value_at(point).map_or(0, |value| self.flow.value(value).step.0 + 1);
        let (body, end) = (
            self.graph.body(point.expr),
            if point.is_backward { self.flow.steps.len() } else { self.flow.forward_len },
        );
        let inside = (point.step.is_none() && !body.is_empty())
            .then(|| self.flow.steps[..end].iter().rposition(|step| body.contains(&step.expr.0)));
        let least = if point.is_backward { self.flow.forward_len } else { 0 };
        inside
            .flatten()
            .map_or(0, |last| last + 1)
            .max(if point.is_backward && point.step.is_none() { least } else { made })
    }

    pub fn position_of(&self, target: &Target) -> usize {
        match target {
            Target::Start => 0,
            Target::At(mark) => self.point(mark).map_or(0, |point| self.position_after(point)),
            Target::End => self.flow.forward_len,
            Target::EndOfBackward => self.flow.steps.len(),
        }
    }

    /// The end of the pass that goes on from `here`.
    pub fn end_after(&self, here: &Target) -> Target {
        let is_backward = matches!(
            here,
            Target::End | Target::EndOfBackward | Target::At(Mark { is_backward: true, .. })
        );
        if is_backward && self.flow.steps.len() > self.flow.forward_len {
            Target::EndOfBackward
        } else {
            Target::End
        }
    }

    pub fn moved(&self, from: &Target, motion: Motion) -> Target {
        let (position, end) = (self.position_of(from), self.end_after(from));
        let point = if let Target::At(mark) = from { self.point(mark) } else { None };
        let is_backward = end == Target::EndOfBackward;
        let call = point.and_then(|point| self.graph.expr(point.expr).parent);
        let parent = call.map(|call| FlowPoint { is_backward, ..call.into() });
        let is_stop = |&index: &usize| self.is_shown(&self.flow.steps[index]);
        let at_step = |index| self.point_of(StepId(index));
        let next = match motion {
            Motion::Into => (position..self.position_of(&end)).find(is_stop).map(at_step),
            Motion::Back => {
                let mut earlier = (0..position).rev().filter(is_stop).map(at_step);
                let earlier = earlier.find(|&candidate| {
                    Some(candidate) != point.map(|point| FlowPoint { output: 0, ..point })
                });
                return earlier.map_or(Target::Start, |candidate| Target::At(self.mark(candidate)));
            }
            _ if *from == end => None,
            Motion::Over => {
                let mut siblings = self
                    .points_in(call, is_backward)
                    .into_iter()
                    .skip_while(|&sibling| point.is_some_and(|point| sibling != point));
                siblings.nth(usize::from(point.is_some())).or(parent)
            }
            Motion::Out => parent,
        };
        next.map_or(end, |point| Target::At(self.mark(point)))
    }

    /// The points of the breakpoints that do not depend on values, by position.
    fn stops<'a>(
        &self,
        breakpoints: &'a [Breakpoint],
    ) -> BTreeMap<usize, (FlowPoint, &'a Breakpoint)> {
        let points = |breakpoint: &Breakpoint| -> Vec<FlowPoint> {
            match breakpoint {
                Breakpoint::At(mark) => self.point(mark).into_iter().collect(),
                Breakpoint::Glob(glob) => {
                    let named = self.graph.exprs().filter(|(id, expr)| {
                        glob.matches(&expr.name) && !is_plumbing(&self.graph, *id)
                    });
                    let first_in = |id: ExprId, steps: std::ops::Range<usize>| {
                        let is_module = matches!(self.graph.expr(id).action, Action::Module { .. });
                        let within = if is_module { self.graph.body(id) } else { id.0..id.0 + 1 };
                        let is_first = |step: &crate::plan::Step| {
                            within.contains(&step.expr.0) && self.is_shown(step)
                        };
                        steps
                            .map(StepId)
                            .find(|&step| is_first(self.flow.step(step)))
                            .map(|step| self.point_of(step))
                    };
                    let (turn, end) = (self.flow.forward_len, self.flow.steps.len());
                    let entries = |(id, expr): (ExprId, &crate::graph::Expr)| {
                        let forward = first_in(id, 0..turn)
                            .filter(|_| matches!(expr.action, Action::Module { .. }));
                        [forward.unwrap_or(id.into())].into_iter().chain(first_in(id, turn..end))
                    };
                    named.flat_map(entries).collect()
                }
                Breakpoint::Collective => {
                    let collectives = self.flow.moves().filter(|(id, movement)| {
                        movement.exchange.is_collective()
                            && !movement.is_bundled
                            && self.is_shown(self.flow.step(*id))
                    });
                    collectives.map(|(id, _)| self.point_of(id)).collect()
                }
                Breakpoint::NonFinite | Breakpoint::Divergence => Vec::new(),
            }
        };
        let all = breakpoints.iter().flat_map(|breakpoint| {
            points(breakpoint).into_iter().map(move |point| (point, breakpoint))
        });
        all.map(|(point, breakpoint)| (self.position_after(point), (point, breakpoint))).collect()
    }
}

pub struct Session {
    pub run: Run,
    history: usize,
}

impl Session {
    /// Keeps `history` bytes of earlier values. Going back further runs the pass again.
    pub fn new(passes: Vec<Arc<Pass>>, extent: Extent, history: usize) -> Self {
        Self { run: Run::new(passes, extent, history.max(1)), history: history.max(1) }
    }

    /// Runs up to `until`, but stops at a breakpoint that lies after `from`.
    pub fn go(
        &mut self,
        from: &Target,
        until: &Target,
        breakpoints: &[Breakpoint],
        progress: &Progress,
    ) -> Stop {
        let plan = self.run.plan().clone();
        let (from, end, stops) =
            (plan.position_of(from), plan.position_of(until), plan.stops(breakpoints));
        for position in 1..=end {
            let step = StepId(position - 1);
            let stop = |point, position, reason| Stop {
                target: Target::At(plan.mark(point)),
                position,
                reason,
            };
            progress.done.store(position, Relaxed);
            if self.run.done < position {
                if progress.is_cancelled() {
                    let last =
                        plan.moved(&Target::At(plan.mark(plan.point_of(step))), Motion::Back);
                    return Stop {
                        position: plan.position_of(&last).min(step.0),
                        target: last,
                        reason: Reason::Cancelled,
                    };
                }
                if let Err(failure) = self.run.advance() {
                    return stop(plan.point_of(step), step.0, Reason::Failed(failure));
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
            let event =
                event.map(|(breakpoint, _)| (self.point_of_event(step, &breakpoint), breakpoint));
            let hit = event.or_else(|| {
                stops
                    .get(&position)
                    .filter(|_| position < end)
                    .map(|&(point, breakpoint)| (point, breakpoint.clone()))
            });
            if let Some((point, breakpoint)) = hit.filter(|_| position > from) {
                return stop(point, position, Reason::Hit(breakpoint));
            }
        }
        Stop { target: until.clone(), position: end, reason: Reason::Arrived }
    }

    fn point_of_event(&self, step: StepId, event: &Breakpoint) -> FlowPoint {
        let departed = self.run.divergence.as_ref().filter(|_| {
            *event == Breakpoint::Divergence && step.0 >= self.run.plan().flow.forward_len
        });
        departed.map_or(self.run.plan().point_of(step), |it| self.run.plan().producer_of(it.value))
    }

    /// Makes sure that the run holds those of `values` that are made before `position`.
    pub fn recall(&mut self, values: &[ValueId], position: usize, progress: &Progress) {
        let plan = self.run.plan().clone();
        let is_lost =
            |&value: &ValueId| plan.flow.value(value).step.0 < position && !self.run.holds(value);
        if values.iter().any(is_lost) {
            self.run = Run::new(self.run.passes.clone(), self.run.extent, self.history);
            self.run.pinned.extend(values);
            while self.run.done < position && !progress.is_cancelled() && self.run.advance().is_ok()
            {
                progress.done.store(self.run.done, Relaxed);
            }
        }
    }
}
