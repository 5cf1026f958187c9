//! A traced model on a mesh: what every stage of planning starts from.

use std::sync::Arc;

use super::flow::Value;
use crate::graph::{Graph, Node};
use crate::layout::{
    AxisRole, AxisSet, FrameworkRules, Layout, Mesh, MeshAxis, Placement, Sharding, Submesh,
    Topology,
};

#[derive(Debug)]
pub struct Deployment {
    pub graph: Arc<Graph>,
    pub topology: Topology,
    /// One stage's mesh, as the user's notations address it.
    pub written_grid: Mesh,
    /// The same with any sub-axes that the plan needs. The flow's layouts address this one.
    pub grid: Mesh,
    /// The axes that styles shard over.
    pub tp: AxisSet,
    /// The axes on which local tensors lose their layouts: `tp`, under PyTorch.
    pub local_axes: AxisSet,
    pub data_axes: AxisSet,
    /// The axes that shard the sequence.
    pub context_axes: AxisSet,
    /// The axes of an expert group: a stage's innermost.
    pub expert_axes: AxisSet,
}

impl Deployment {
    /// `cuts` are the sub-axes that the plan needs, as for [`Mesh::cut_at`], and `ep` is the size of
    /// an expert group.
    pub fn new(
        graph: Arc<Graph>,
        topology: Topology,
        cuts: &[(MeshAxis, usize)],
        ep: usize,
    ) -> Self {
        let written_grid = topology.mesh.without_pp();
        let of_experts = written_grid.axes().find_map(|axis| {
            let (inside, size) = (written_grid.stride(axis), written_grid.size(axis));
            (ep.is_multiple_of(inside) && size.is_multiple_of(ep / inside))
                .then(|| (axis, size / (ep / inside)))
        });
        let grid = written_grid.cut_at(&Vec::from_iter(cuts.iter().copied().chain(of_experts)));
        let [tp, data_axes] =
            [AxisRole::Tensor, AxisRole::Data].map(|role| grid.axes_with(role).collect());
        let context_axes =
            grid.axes_with(AxisRole::Context).filter(|&axis| grid.size(axis) > 1).collect();
        let expert_axes = grid.first_that_make(ep, grid.axes().rev()).unwrap_or_default();
        let local_axes =
            if topology.framework.rules().has_local_tensors { tp } else { AxisSet::default() };
        Self {
            graph,
            topology,
            written_grid,
            grid,
            tp,
            local_axes,
            data_axes,
            context_axes,
            expert_axes,
        }
    }

    /// The axes whose ranks have the same weights and different tokens.
    pub fn token_axes(&self) -> AxisSet {
        self.data_axes.union(self.context_axes)
    }

    pub fn rules(&self) -> &'static FrameworkRules {
        self.topology.framework.rules()
    }

    /// Stages that do not fit the layers have been reported with the topology.
    pub fn stage_of_layer(&self, layer: usize) -> usize {
        self.topology.stages.of_layer(layer as i64).unwrap_or(0)
    }

    pub fn submesh_of_layer(&self, layer: usize) -> Submesh {
        self.topology.stage_submesh(self.stage_of_layer(layer))
    }

    pub fn sharding(&self, value: &Value) -> Sharding {
        Sharding {
            shape: self.graph.shape(value.node).to_vec(),
            layout: value.layout.clone(),
            submesh: self.topology.stage_submesh(value.stage).with_grid(&self.grid),
            framework: self.topology.framework,
        }
    }

    /// On `grid`, if it lies on the ranks of a stage.
    pub fn refined(&self, sharding: Sharding) -> Sharding {
        match self.grid.has_sub_axes() && *sharding.grid() == self.written_grid {
            true => Sharding {
                layout: sharding.layout.refined(&self.grid),
                submesh: sharding.submesh.with_grid(&self.grid),
                ..sharding
            },
            false => sharding,
        }
    }

    pub fn are_parts_of_one(&self, one: MeshAxis, other: MeshAxis) -> bool {
        self.grid.origin(one) == self.grid.origin(other)
    }

    /// The length of `dim` in the largest shard of a node.
    pub fn local_len(&self, node: Node, layout: &Layout, dim: usize) -> usize {
        let split = &layout.dims[dim];
        let largest = |len: usize| {
            split.axes.iter().fold(len, |len, &axis| len.div_ceil(self.grid.size(axis)))
        };
        match &split.segments[..] {
            [] => largest(self.graph.shape(node)[dim]),
            segments => segments.iter().copied().map(largest).sum(),
        }
    }

    /// In a value's largest shard.
    pub fn local_elements(&self, value: &Value) -> usize {
        let lengths =
            (0..value.layout.dims.len()).map(|dim| self.local_len(value.node, &value.layout, dim));
        let is_thinned =
            |&axis: &MeshAxis| !matches!(value.layout.placement(axis), Placement::Shard(_));
        lengths
            .product::<usize>()
            .div_ceil(self.grid.group_size(value.sparse_on.iter().filter(is_thinned).collect()))
    }

    pub fn local_bytes(&self, value: &Value) -> usize {
        self.local_elements(value).saturating_mul(value.dtype.size())
    }
}
