//! Runs a plan's flow on candle: whole, and on a virtual mesh beside it.

mod compare;
pub mod debugger;
mod inspect;
mod loss;
mod mesh;
mod run;
mod size;
mod step;

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::{Device, Tensor};

pub use compare::{Divergence, TOLERANCE, difference};
pub use inspect::{Plane, Statistics, save};
pub use loss::TokenLosses;
pub use mesh::piece;
pub use run::{Run, Side};
pub use size::check_fits;

use crate::layout::{AxisRole, Mesh, Submesh};
use crate::models::Weights;
use crate::plan::Plan;

/// One forward pass: a plan for the shapes of its inputs, and all that it is run on.
#[derive(Debug)]
pub struct Pass {
    pub plan: Arc<Plan>,
    pub inputs: HashMap<String, Tensor>,
    pub weights: Arc<Weights>,
    pub device: Device,
    /// The job's mesh. The plan's has a dp of 1 if the pass is for one `replica` alone.
    pub mesh: Mesh,
    pub replica: Option<usize>,
    /// For a model with a head, whether each position predicts the next label.
    pub is_causal: Option<bool>,
    /// On a GPU, `inputs` lie in the memory of these.
    pub _batches: Vec<crate::device::Tensor>,
}

impl Pass {
    /// The job's rank at a position of a stage.
    pub fn rank_at(&self, stage: usize, position: usize) -> usize {
        let plan_mesh = &self.plan.topology.mesh;
        let rank = Submesh::of_stage(plan_mesh, stage).rank_at(position);
        let coord = |axis| plan_mesh.coord(rank, axis) * self.mesh.stride(axis);
        let rank = plan_mesh.axes().map(coord).sum();
        self.replica.map_or(rank, |replica| self.mesh.moved_on(rank, AxisRole::Data, replica))
    }

    /// The position that one of the job's ranks has within its stage.
    pub fn position_of(&self, rank: usize) -> usize {
        let grid = &self.plan.grid;
        let coord =
            |axis| self.mesh.find(grid.name(axis)).map_or(0, |it| self.mesh.coord(rank, it));
        grid.axes().map(|axis| coord(axis) % grid.size(axis) * grid.stride(axis)).sum()
    }
}

#[cfg(test)]
mod tests;
