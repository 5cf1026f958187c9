//! What each rank holds over a step. `docs/costs.md` has the method.

mod fsdp;
mod lifetimes;
mod state;
mod step;

use std::ops::{Add, Index, IndexMut};

pub use step::{Alive, Moment};

use self::state::State;
use self::step::StageProfile;
use super::Pipeline;
use crate::diagnostic::{Code, Diagnostic, Located, Subject, words};
use crate::layout::{AxisRole, Mesh, Submesh};
use crate::plan::Plan;

#[derive(Debug)]
pub struct Memory {
    pub device_size: Option<Located<usize>>,
    mesh: Mesh,
    state: State,
    stages: Vec<StageProfile>,
    /// For each place on the pipeline's axis, the fullest moment, without weights and optimizer state.
    peaks: Vec<Option<Moment>>,
    /// For each such place, what one microbatch's forward pass leaves for its backward pass.
    saved: Vec<usize>,
    /// The same for all microbatches that are in flight at once.
    most_saved: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Weights,
    Optimizer,
    Gradients,
    /// FSDP's unsharded weights, and the buffers of its collectives.
    Gathered,
    Activations,
    /// The gradients of activations, and what an op needs while it runs.
    Temporaries,
}

/// The bytes of each [`Part`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Parts([usize; Part::ALL.len()]);

/// One rank's memory. All but `params` are bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub params: usize,
    /// These three are what the optimizer's step holds.
    pub weights: usize,
    pub gradients: usize,
    pub optimizer: usize,
    /// What one microbatch saves for its backward pass, and what all do that are in flight at once.
    pub saved_activations: usize,
    pub activations: usize,
    pub at_peak: Parts,
    /// `None` if the peak is the optimizer's step.
    pub peak_moment: Option<Moment>,
}

impl Part {
    pub const ALL: [Self; 6] = [
        Self::Weights,
        Self::Optimizer,
        Self::Gradients,
        Self::Gathered,
        Self::Activations,
        Self::Temporaries,
    ];

    pub fn name(self) -> &'static str {
        ["weights", "optimizer", "gradients", "gathered", "activations", "temporaries"]
            [self as usize]
    }
}

impl Parts {
    pub fn of(part: Part, bytes: usize) -> Self {
        let mut parts = Self::default();
        parts[part] = bytes;
        parts
    }

    pub fn total(&self) -> usize {
        self.0.iter().fold(0, |sum, bytes| bytes.saturating_add(sum))
    }
}

impl Index<Part> for Parts {
    type Output = usize;

    fn index(&self, part: Part) -> &usize {
        &self.0[part as usize]
    }
}

impl IndexMut<Part> for Parts {
    fn index_mut(&mut self, part: Part) -> &mut usize {
        &mut self.0[part as usize]
    }
}

impl Add for Parts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|part| self.0[part].saturating_add(other.0[part])))
    }
}

impl Usage {
    pub fn peak(&self) -> usize {
        self.at_peak.total()
    }

    pub fn state(&self) -> usize {
        self.weights.saturating_add(self.gradients).saturating_add(self.optimizer)
    }

    /// What stays the same through the step.
    pub fn constant(&self) -> Parts {
        Parts::of(Part::Weights, self.weights) + Parts::of(Part::Optimizer, self.optimizer)
    }
}

impl Memory {
    pub(super) fn of(plan: &Plan, pipeline: &Pipeline) -> Self {
        let stages = step::profiles(plan, pipeline.stage_to_rank.len());
        let mut saved = vec![0usize; pipeline.stage_to_rank.len()];
        for (stage, &coord) in stages.iter().zip(&pipeline.stage_to_rank) {
            saved[coord] = saved[coord].saturating_add(stage.saved);
        }
        Self {
            device_size: plan.spec.memory.device_size.clone(),
            mesh: plan.topology.mesh.clone(),
            state: State::of(plan),
            peaks: pipeline.orders.iter().map(|order| step::peak(&stages, order)).collect(),
            most_saved: pipeline
                .orders
                .iter()
                .map(|order| step::most_saved(&stages, order))
                .collect(),
            stages,
            saved,
        }
    }

    pub fn of_rank(&self, rank: usize) -> Usage {
        let (coord, held) =
            (self.mesh.coord_on(rank, AxisRole::Pipeline), self.state.of_rank(rank));
        let at_optimizer = Parts::of(Part::Gradients, held.gradients);
        let moment = self
            .peaks
            .get(coord)
            .copied()
            .flatten()
            .filter(|it| it.parts.total() > at_optimizer.total());
        Usage {
            saved_activations: self.saved.get(coord).copied().unwrap_or(0),
            activations: self.most_saved.get(coord).copied().unwrap_or(0),
            at_peak: held.constant() + moment.map_or(at_optimizer, |moment| moment.parts),
            peak_moment: moment,
            ..held
        }
    }

    /// The fullest rank at each place on the pipeline's axis. Without a mask, that is the first.
    pub fn along_pipeline(&self) -> Vec<(usize, Usage)> {
        let fullest = |coord| {
            let ranks = Submesh::of_stage(&self.mesh, coord);
            let candidates =
                ranks.ranks().take(if self.state.has_masks() { usize::MAX } else { 1 });
            candidates
                .map(|rank| (rank, self.of_rank(rank)))
                .min_by_key(|(_, usage)| std::cmp::Reverse(usage.peak()))
        };
        (0..self.mesh.size_of(AxisRole::Pipeline)).filter_map(fullest).collect()
    }

    pub fn fullest(&self) -> (usize, Usage) {
        self.along_pipeline()
            .into_iter()
            .rev()
            .max_by_key(|(_, usage)| usage.peak())
            .unwrap_or_default()
    }

    /// The weights' elements on each rank.
    pub fn rank_params(&self) -> Vec<usize> {
        self.state.rank_params(self.mesh.ranks())
    }

    /// A rank's step in `count` equal spans, each by its fullest moment. Weights and optimizer state
    /// are left out.
    pub fn over_time(&self, pipeline: &Pipeline, rank: usize, count: usize) -> Vec<Moment> {
        let order = pipeline.orders.get(self.mesh.coord_on(rank, AxisRole::Pipeline));
        order.map(|order| step::sampled(&self.stages, order, count)).unwrap_or_default()
    }

    /// The largest first.
    pub fn alive_at(&self, moment: &Moment) -> Vec<Alive> {
        self.stages[moment.action.stage].alive_at(moment)
    }

    /// Without its help, which takes other plans to give.
    pub fn verdict(&self) -> Option<Diagnostic> {
        let (size, (rank, usage)) = (self.device_size.as_ref()?, self.fullest());
        let need = match usage.state() > size.value {
            _ if usage.peak() <= size.value => return None,
            true => format!(
                "{} for weights, gradients and optimizer state alone",
                words::bytes(usage.state())
            ),
            false => format!("{} at its peak", words::bytes(usage.peak())),
        };
        let message =
            format!("rank {rank} needs {need}, and the device has {}", words::bytes(size.value));
        Some(Diagnostic::new(Code::OverMemory, message).at(&size.at).about(Subject::Memory))
    }
}
