//! Joins the debugger to the rows: runs start from the selection, and it follows where they stop.

use super::debug::state::Debugger;
use super::debug::view::View;
use super::debug::work::{Goal, Page, Query};
use super::state::GraphPane;
use crate::exec::debugger::{Breakpoint, Motion, Reason, Target};
use crate::plan::Mark;
use crate::tui::base::boxes::inner;
use crate::tui::base::event::Request;
use crate::tui::base::scene::Scene;

#[derive(Clone, Copy)]
pub enum Travel {
    By(Motion),
    ToEnd,
    ToSelected,
    ToStart,
}

impl GraphPane {
    pub fn run_query(&self, scene: &Scene) -> Option<Query> {
        let (debugger, goal) = (&self.debugger, self.debugger.goal.clone()?);
        let (room, (plan, selected)) = (inner(self.areas(scene)[1]), self.selected(scene)?);
        Some(Query {
            generation: scene.answers.generation()?,
            cursor: scene.cursor(),
            goal,
            breakpoints: debugger.breakpoints.clone(),
            selected: plan.mark(selected),
            watches: debugger.watches.clone(),
            view: debugger.view,
            slice: debugger.slice.clone(),
            minus: debugger.minus,
            save_to: debugger.save_to.clone(),
            slot: scene.selection.slot.unwrap_or(0),
            width: room.width.into(),
            height: usize::from(room.height).saturating_sub(5 + debugger.watches.len()),
        })
    }

    pub fn is_running(&self, scene: &Scene) -> bool {
        self.run_query(scene).is_some_and(|query| self.debugger.awaits(&query))
    }

    pub fn travel(&mut self, travel: Travel, scene: &Scene) -> Vec<Request> {
        let Some((plan, selected)) = self.selected(scene) else { return Vec::new() };
        let here = self.debugger.here();
        let (from, until) = match travel {
            Travel::By(Motion::Back) => {
                (plan.moved(&here, Motion::Back), plan.moved(&here, Motion::Back))
            }
            Travel::By(motion) => (here.clone(), plan.moved(&here, motion)),
            Travel::ToEnd => (here.clone(), plan.end_after(&here)),
            Travel::ToSelected => (here, Target::At(plan.mark(selected))),
            Travel::ToStart => (Target::Start, Target::Start),
        };
        self.debugger.aim(from, until.clone());
        self.reveal_target(&until, scene)
    }

    /// Tells the debugger something about the selected row.
    pub(super) fn debug(
        &mut self,
        scene: &Scene,
        change: impl FnOnce(&mut Debugger, Mark),
    ) -> Vec<Request> {
        if let Some((plan, selected)) = self.selected(scene) {
            change(&mut self.debugger, plan.mark(selected));
        }
        Vec::new()
    }

    pub(super) fn change_view(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        let has_experts = self.selected(scene).is_some_and(|(plan, _)| plan.has_experts());
        self.debug(scene, |debugger, mark| debugger.change_view(by, mark, has_experts))
    }

    fn reveal_target(&mut self, target: &Target, scene: &Scene) -> Vec<Request> {
        let mark = match target {
            Target::At(mark) => Some(mark.clone()),
            Target::EndOfBackward => self.selected(scene).and_then(|(plan, _)| {
                Some(plan.mark(plan.producer_of(plan.flow.weight_gradients.first()?.1)))
            }),
            _ => self.selected(scene).and_then(|(plan, _)| {
                let node = if *target == Target::End {
                    *plan.graph.outputs.first()?
                } else {
                    plan.graph.inputs().next()?.1
                };
                Some(plan.mark(plan.graph.node(node).producer.into()))
            }),
        };
        mark.map_or_else(Vec::new, |mark| self.reveal(mark, scene))
    }

    pub fn receive(&mut self, page: Page, scene: &Scene) -> Vec<Request> {
        let (debugger, mut requests) = (&mut self.debugger, Vec::new());
        let (generation, Goal { from, until }) = (page.query.generation, page.query.goal.clone());
        let ran = page.outcome.as_ref().ok();
        if debugger.save_to.is_some() && page.query.save_to == debugger.save_to {
            debugger.save_to = None;
            requests.extend(ran.and_then(|ran| ran.saved.clone()).map(Request::Notice));
        }
        let is_wanted = Some(&page.query.goal) == debugger.goal.as_ref();
        let stop = ran.filter(|_| is_wanted).map(|ran| (ran.stop.clone(), ran.departs.clone()));
        debugger.page = Some(page);
        let Some((stop, departs)) = stop.filter(|(stop, _)| {
            from != until || stop.target != until || stop.reason != Reason::Arrived
        }) else {
            return requests;
        };
        let is_news = debugger.reason.as_ref() != Some(&(generation, stop.reason.clone()));
        if let (Reason::Hit(Breakpoint::Divergence), Some((ranks, view))) = (&stop.reason, departs)
        {
            debugger.view = view;
            let rank = scene.cursor().rank;
            requests.push(Request::SelectRank(if ranks.contains(&rank) { rank } else { ranks[0] }));
        }
        if stop.target == Target::EndOfBackward && from != until {
            debugger.view = View::Grads;
        }
        debugger.goal = Some(Goal { from: stop.target.clone(), until: stop.target.clone() });
        debugger.reason = Some((generation, stop.reason));
        if is_news && stop.target != until {
            requests.extend(self.reveal_target(&stop.target, scene));
        }
        requests
    }
}
