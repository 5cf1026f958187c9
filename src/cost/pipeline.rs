//! The job's stages, the order in which its ranks run them, and whether PyTorch would.

use std::ops::RangeInclusive;

use super::schedule::{self, Action, Refusal, Sizes};
use crate::diagnostic::{Code, Diagnostic, Location, Subject, words};
use crate::layout::{AxisRole, Schedule};
use crate::plan::Plan;

/// Of stages times microbatches.
const MAX_PASSES: usize = 1 << 18;

#[derive(Debug)]
pub struct Pipeline {
    pub schedule: Schedule,
    /// The line that names the schedule, unless it is the one that we assume.
    pub named_at: Option<Location>,
    pub sizes: Sizes,
    /// For each place on the pipeline's axis. Empty without a model.
    pub orders: Vec<Vec<Action>>,
    pub stage_to_rank: Vec<usize>,
    /// For each stage, its runs of layers.
    pub layers: Vec<Vec<RangeInclusive<usize>>>,
    refusal: Option<Refusal>,
}

impl Pipeline {
    pub(super) fn of(plan: &Plan, microbatches: usize) -> Self {
        let (stages, ranks) =
            (&plan.topology.stages, plan.topology.mesh.size_of(AxisRole::Pipeline));
        let sizes =
            Sizes { ranks, stages_per_rank: stages.per_rank, microbatches: microbatches.max(1) };
        let usual =
            if stages.per_rank == 1 { Schedule::OneFOneB } else { Schedule::Interleaved1F1B };
        let refusal = stages.schedule.as_deref().and_then(|&named| schedule::refusal(named, sizes));
        let schedule = stages.schedule.as_deref().copied().unwrap_or(usual);
        let count =
            if plan.graph.has_model() && stages.count() <= MAX_PASSES { stages.count() } else { 0 };
        // The usual schedules repeat themselves once the pipeline is full.
        let listed =
            Sizes { microbatches: sizes.microbatches.min(MAX_PASSES / count.max(1)), ..sizes };
        let mut layers = vec![Vec::<RangeInclusive<usize>>::new(); count];
        for layer in (0..plan.graph.layers().unwrap_or(0)).filter(|_| count > 0) {
            let runs = &mut layers[plan.stage_of_layer(layer)];
            let first = runs.pop_if(|run| run.end() + 1 == layer).map_or(layer, |run| *run.start());
            runs.push(first..=layer);
        }
        let is_listable = refusal.is_none() && listed.microbatches == sizes.microbatches;
        Self {
            schedule,
            named_at: stages.schedule.as_ref().map(|named| named.at.clone()),
            sizes,
            orders: match count {
                0 => Vec::new(),
                _ if is_listable || !schedule.is_v_shaped() => {
                    schedule::orders(if is_listable { schedule } else { usual }, listed)
                }
                _ => Vec::new(),
            },
            stage_to_rank: (0..count).map(|stage| stages.pp_coord(stage)).collect(),
            layers,
            refusal,
        }
    }

    pub fn stages(&self) -> usize {
        self.sizes.ranks * self.sizes.stages_per_rank
    }

    pub fn verdict(&self) -> Option<Diagnostic> {
        let (name, Sizes { ranks, stages_per_rank, microbatches }) =
            (self.schedule.name(), self.sizes);
        let given = words::count(microbatches, "microbatch");
        let more = |needed| format!("set accumulation = {needed} or more under [loader]");
        let fault = match self.refusal {
            Some(Refusal::StagesPerRank { needed }) => {
                let message = format!(
                    "{name} takes {} for each rank, not {stages_per_rank}",
                    words::count(needed, "stage")
                );
                Diagnostic::new(Code::BadSchedule, message)
                    .help(format!("set stages_per_rank = {needed}, or name another schedule"))
            }
            Some(Refusal::FewMicrobatches { needed }) => {
                let message = format!("{name} refuses a step of {given}, since it needs {needed}");
                Diagnostic::new(Code::FewMicrobatches, message)
                    .severity(crate::diagnostic::Severity::Error)
                    .help(more(needed))
            }
            Some(Refusal::UnevenRounds { rounds }) => {
                let message =
                    format!("{name} runs {given} in {rounds} equal rounds, and they do not divide");
                Diagnostic::new(Code::BadSchedule, message)
                    .help(format!("make accumulation under [loader] a multiple of {ranks}"))
            }
            None if self.named_at.is_some()
                && self.stages().saturating_mul(microbatches) > MAX_PASSES =>
            {
                let message = format!(
                    "a schedule may have {} stages times microbatches",
                    words::thousands(MAX_PASSES)
                );
                Diagnostic::new(Code::OverLimit, message).help("use a smaller accumulation")
            }
            None if microbatches < self.stages() && ranks > 1 && !self.orders.is_empty() => {
                let message = format!(
                    "a step of {given} cannot fill {} stages, so most ranks wait most of the time",
                    self.stages()
                );
                Diagnostic::new(Code::FewMicrobatches, message).help(more(self.stages()))
            }
            None => return None,
        };
        Some(self.named_at.iter().fold(fault.about(Subject::Schedule), Diagnostic::at))
    }
}
