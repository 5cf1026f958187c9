//! From one microbatch's lifetimes to a rank's whole step, in the order of its schedule.

use super::lifetimes::{self, Content, Lifetime, Time, Until, during};
use super::{Part, Parts};
use crate::cost::schedule::{Action, Work};
use crate::diagnostic::words;
use crate::graph::ExprId;
use crate::plan::{Plan, StepId};

#[derive(Debug, Default)]
pub struct StageProfile {
    lifetimes: Vec<Lifetime>,
    /// The forward pass, and the backward pass.
    passes: [Pass; 2],
    pub saved: usize,
}

#[derive(Debug, Default)]
struct Pass {
    points: Vec<Point>,
    /// The fullest point of the step's first microbatch, and that of the later ones.
    peaks: [usize; 2],
}

#[derive(Clone, Copy, Debug)]
struct Point {
    time: Time,
    /// What this microbatch holds.
    passing: Parts,
    /// What it has made so far that outlives it.
    lasting: Parts,
}

/// One instant of a rank's step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub action: Action,
    time: Time,
    pub parts: Parts,
    /// What other microbatches have saved for their backward passes.
    pub saved_by_others: usize,
    /// The gradients of earlier microbatches are there already.
    is_later: bool,
}

/// One tensor, or one kind of buffer.
pub struct Alive {
    pub bytes: usize,
    pub part: Part,
    content: Content,
}

pub fn profiles(plan: &Plan, stages: usize) -> Vec<StageProfile> {
    let mut profiles: Vec<StageProfile> =
        std::iter::repeat_with(Default::default).take(stages).collect();
    for lifetime in lifetimes::of(plan) {
        profiles
            .get_mut(lifetime.stage)
            .into_iter()
            .for_each(|profile| profile.lifetimes.push(lifetime));
    }
    let turn = during(StepId(plan.flow.forward_len));
    profiles.iter_mut().for_each(|profile| profile.trace(turn));
    profiles
}

impl StageProfile {
    /// Memory only grows where something is allocated, so those moments are the points.
    fn trace(&mut self, turn: Time) {
        self.lifetimes.sort_by_key(|lifetime| lifetime.from);
        let ending = self.lifetimes.iter().filter_map(|it| {
            if let Until::Time(until) = it.until { Some((until, it)) } else { None }
        });
        let mut ending: Vec<_> = ending.collect();
        let crosses = |(until, it): &&(Time, &Lifetime)| {
            it.part == Part::Activations && it.from < turn && *until >= turn
        };
        self.saved =
            ending.iter().filter(crosses).fold(0, |sum, (_, it)| it.bytes.saturating_add(sum));
        ending.sort_by_key(|(until, _)| *until);
        let (mut ending, mut passing, mut lasting) =
            (ending.into_iter().peekable(), Parts::default(), Parts::default());
        for allocated in self.lifetimes.chunk_by(|a, b| a.from == b.from) {
            let time = allocated[0].from;
            while let Some((_, freed)) = ending.next_if(|(until, _)| *until < time) {
                passing[freed.part] = passing[freed.part].saturating_sub(freed.bytes);
            }
            for lifetime in allocated {
                let parts =
                    if lifetime.until == Until::EndOfStep { &mut lasting } else { &mut passing };
                parts[lifetime.part] = parts[lifetime.part].saturating_add(lifetime.bytes);
            }
            self.passes[usize::from(time >= turn)].points.push(Point { time, passing, lasting });
        }
        for Pass { points, peaks } in &mut self.passes {
            let fullest = |size: fn(&Point) -> usize| {
                (0..points.len()).rev().max_by_key(|&at| size(&points[at])).unwrap_or(0)
            };
            *peaks = [
                fullest(|point| (point.passing + point.lasting).total()),
                fullest(|point| point.passing.total()),
            ];
        }
    }

    fn pass(&self, work: Work) -> &Pass {
        &self.passes[usize::from(work != Work::Forward)]
    }

    pub fn alive_at(&self, moment: &Moment) -> Vec<Alive> {
        let is_alive = |lifetime: &&Lifetime| match lifetime.until {
            Until::Time(until) => (lifetime.from..=until).contains(&moment.time),
            Until::EndOfStep => moment.is_later || lifetime.from <= moment.time,
        };
        let alive = self.lifetimes.iter().filter(is_alive);
        let mut alive: Vec<_> = alive
            .map(|&Lifetime { bytes, part, content, .. }| Alive { bytes, part, content })
            .collect();
        alive.sort_by_key(|alive| std::cmp::Reverse(alive.bytes));
        alive
    }
}

/// What a rank holds besides the microbatch that it works on.
struct Background {
    action: Action,
    saved: usize,
    /// What earlier passes have left on the rank's other stages, and on this one.
    lasting: [Parts; 2],
}

impl Background {
    fn is_later(&self) -> bool {
        self.lasting[1][Part::Gradients] > 0
    }

    fn at(&self, point: &Point) -> Moment {
        let [elsewhere, here] = self.lasting;
        let lasting = Parts(std::array::from_fn(|part| here.0[part].max(point.lasting.0[part])));
        let parts = elsewhere + lasting + point.passing + Parts::of(Part::Activations, self.saved);
        Moment {
            action: self.action,
            time: point.time,
            parts,
            saved_by_others: self.saved,
            is_later: self.is_later(),
        }
    }
}

fn backgrounds<'a>(
    stages: &'a [StageProfile],
    order: &'a [Action],
) -> impl Iterator<Item = (&'a Pass, Background)> {
    let (mut saved, mut lasting) = (0usize, Vec::<(usize, Parts)>::new());
    order.iter().map(move |&action| {
        let (stage, is_forward) = (&stages[action.stage], action.work == Work::Forward);
        let left = |is_here| {
            lasting
                .iter()
                .filter(|(of, _)| (*of == action.stage) == is_here)
                .fold(Parts::default(), |sum, (_, parts)| sum + *parts)
        };
        let others = if is_forward { saved } else { saved.saturating_sub(stage.saved) };
        let (pass, background) = (
            stage.pass(action.work),
            Background { action, saved: others, lasting: [left(false), left(true)] },
        );
        saved = match action.work {
            Work::Forward => saved.saturating_add(stage.saved),
            Work::InputBackward => saved,
            Work::Backward | Work::WeightBackward => others,
        };
        if let Some(last) =
            pass.points.last().filter(|last| last.lasting.total() > background.lasting[1].total())
        {
            lasting.retain(|(of, _)| *of != action.stage);
            lasting.push((action.stage, last.lasting));
        }
        (pass, background)
    })
}

fn fullest(moments: impl Iterator<Item = Moment>) -> Option<Moment> {
    moments.min_by_key(|moment| std::cmp::Reverse(moment.parts.total()))
}

pub fn peak(stages: &[StageProfile], order: &[Action]) -> Option<Moment> {
    fullest(
        backgrounds(stages, order)
            .flat_map(|(pass, background)| {
                pass.peaks.map(|at| Some(background.at(pass.points.get(at)?)))
            })
            .flatten(),
    )
}

pub fn most_saved(stages: &[StageProfile], order: &[Action]) -> usize {
    let saved = |(_, it): (_, Background)| it.saved.saturating_add(stages[it.action.stage].saved);
    backgrounds(stages, order).map(saved).max().unwrap_or(0)
}

/// Each action gets an equal share of the `count` spans.
pub fn sampled(stages: &[StageProfile], order: &[Action], count: usize) -> Vec<Moment> {
    let mut spans: Vec<Option<Moment>> = vec![None; count];
    for (index, (pass, background)) in
        backgrounds(stages, order).enumerate().filter(|(_, (pass, _))| !pass.points.is_empty())
    {
        let (first, points) = (index * count / order.len(), pass.points.len());
        let shares = ((index + 1) * count / order.len() - first).max(1);
        for (share, span) in spans.iter_mut().skip(first).take(shares).enumerate() {
            let start = share * points / shares;
            let within = start..((share + 1) * points / shares).max(start + 1);
            let candidates = if shares == 1 { pass.peaks.to_vec() } else { within.collect() };
            *span = fullest(
                span.iter()
                    .copied()
                    .chain(candidates.into_iter().map(|at| background.at(&pass.points[at]))),
            );
        }
    }
    spans.into_iter().flatten().collect()
}

impl Moment {
    pub fn step(&self) -> StepId {
        StepId(self.time / 2)
    }

    /// `the backward pass of lm_head.linear`, with its microbatch and stage if there are several.
    pub fn describe(&self, plan: &Plan, has_several: bool) -> String {
        let (Action { stage, work, microbatch }, expr) =
            (self.action, plan.flow.step(self.step()).expr);
        let pass = if work == Work::Forward { "forward" } else { "backward" };
        let of_stage = if plan.topology.stages.count() > 1 {
            format!(" on stage {stage}")
        } else {
            String::new()
        };
        let among =
            if has_several { format!(", in microbatch {microbatch}{of_stage}") } else { of_stage };
        format!("the {pass} pass of {}{among}", plan.graph.expr(expr).name)
    }
}

impl Alive {
    /// With `*` for a layer's number.
    pub fn name(&self, plan: &Plan) -> String {
        let name = |expr: ExprId| words::unnumbered(&plan.graph.expr(expr).name);
        let group = |layer: Option<ExprId>| layer.map_or("the root".to_owned(), name);
        match self.content {
            Content::Value(value) => {
                let value = plan.flow.value(value);
                let made_by = plan.graph.aliases(value.node).last().unwrap_or(value.node);
                format!(
                    "{}{}",
                    if value.is_gradient { "∂ " } else { "" },
                    name(plan.graph.node(made_by).producer)
                )
            }
            Content::SavedBy(expr) => format!("{}: saved inside", name(expr)),
            Content::ScratchOf(expr) => format!("{}: scratch", name(expr)),
            Content::GatheredWeights(layer) => format!("{}: gathered weights", group(layer)),
            Content::GatherBuffer(layer) => format!("{}: all_gather buffer", group(layer)),
            Content::ReduceBuffer(layer) => format!("{}: unreduced gradients", group(layer)),
        }
    }
}
