//! One batch to run, with the plan for its shapes.
//!
//! A pass holds all data ranks if their batches are alike. Otherwise each data rank has a pass of its
//! own, a *lane*, in which the data axes have size 1.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::{Device, Tensor};

use crate::layout::{AxisRole, Mesh, Placement, Sharding};
use crate::models::Weights;
use crate::plan::{Plan, ValueId};

#[derive(Debug)]
pub struct Pass {
    /// For the job's whole mesh, as if every data rank had a batch of this one's shape.
    pub plan: Arc<Plan>,
    pub inputs: HashMap<String, Tensor>,
    pub weights: Arc<Weights>,
    pub device: Device,
    /// The data rank, if this is a lane.
    pub replica: Option<usize>,
    /// In a GLM batch, how many rows each sample is.
    pub choices: Option<usize>,
    /// On a GPU, `inputs` lie in the memory of these.
    pub _batches: Vec<crate::device::Tensor>,
}

/// A value's shape in the unsharded run. In a lane, only weights are more than one data rank's.
pub fn lane_shape(plan: &Plan, id: ValueId, replica: Option<usize>) -> Vec<usize> {
    let value = plan.flow.value(id);
    match replica.filter(|_| !plan.graph.is_attribute(value.node)) {
        Some(replica) => {
            on_data_axes(plan, id).shard_at(plan.grid.moved_on(0, AxisRole::Data, replica)).shape()
        }
        None => plan.graph.shape(value.node).to_vec(),
    }
}

/// What the data axes alone do to a value.
pub(super) fn on_data_axes(plan: &Plan, id: ValueId) -> Sharding {
    let (value, sharding) = (plan.flow.value(id), plan.sharding(plan.flow.value(id)));
    let others = plan.grid.axes().filter(|&axis| !plan.data_axes.contains(axis));
    // A lane has all experts, so its tokens stay with it.
    let routed = value.sparse_on.iter().filter(|&axis| plan.data_axes.contains(axis));
    let layout = routed.fold(sharding.layout.without(others.collect()), |layout, axis| {
        layout.with_placement(axis, Placement::Shard(0))
    });
    Sharding { layout, ..sharding }
}

impl Pass {
    /// The ranks of one stage that this pass runs. A *position* is a place on it.
    pub(super) fn grid(&self) -> Mesh {
        if self.replica.is_some() {
            self.plan.grid.of_one_replica()
        } else {
            self.plan.grid.clone()
        }
    }

    pub(super) fn shape(&self, id: ValueId) -> Vec<usize> {
        lane_shape(&self.plan, id, self.replica)
    }

    /// How the pass's unsharded tensor is dealt to its positions.
    pub(super) fn sharding(&self, id: ValueId) -> Sharding {
        let sharding = self.plan.sharding(self.plan.flow.value(id));
        if self.replica.is_none() {
            return sharding;
        }
        Sharding {
            shape: self.shape(id),
            layout: sharding.layout.without(self.plan.data_axes),
            submesh: sharding.submesh.with_grid(&self.grid()),
            ..sharding
        }
    }

    /// The place on the plan's grid of one of this pass's positions.
    pub(super) fn on_full_grid(&self, position: usize) -> usize {
        let (full, grid) = (&self.plan.grid, self.grid());
        let position = grid.axes().map(|axis| grid.coord(position, axis) * full.stride(axis)).sum();
        self.replica.map_or(position, |replica| full.moved_on(position, AxisRole::Data, replica))
    }

    /// The job's rank at a position of a stage.
    pub(super) fn rank_at(&self, stage: usize, position: usize) -> usize {
        self.plan.topology.stage_submesh(stage).rank_at(self.on_full_grid(position))
    }

    /// The position that one of the job's ranks has within its stage, if this pass runs it.
    pub fn position_of(&self, rank: usize) -> Option<usize> {
        let (full, grid) = (&self.plan.grid, self.grid());
        let place = self.plan.topology.stage_submesh(0).position_like(rank)?;
        let position = grid
            .axes()
            .map(|axis| full.coord(place, axis) % grid.size(axis) * grid.stride(axis))
            .sum();
        self.replica
            .is_none_or(|replica| full.coord_on(place, AxisRole::Data) == replica)
            .then_some(position)
    }
}
