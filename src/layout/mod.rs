//! Where a tensor lives: meshes, the one layout type, its notations, slices and stages. No I/O.

mod attr;
mod axes;
mod framework;
mod global;
mod mesh;
mod notation;
mod reshard;
mod roles;
mod schedule;
mod sharding;
mod stages;
mod submesh;
mod topology;

pub use attr::{Marked, OpAttr, OpOperand, TensorAttr, Validity};
pub use axes::AxisSet;
pub use framework::{Framework, FrameworkRules};
pub use global::{GlobalPlan, SbpList, ToGlobal};
pub use mesh::{Mesh, MeshAxis};
pub use notation::{AxisNotation, DimsMapping, Notation, Printed, Syntax};
pub use reshard::{Exchange, Hop};
pub use roles::AxisRole;
pub use schedule::Schedule;
pub use sharding::{Shard, Sharding};
pub use stages::{StageSplit, Stages, python_index};
pub use submesh::{RankGrid, Submesh};
pub use topology::{Topology, TopologyConfig};

/// For each tensor dim the mesh axes that shard it, and the axes on which the value is partial.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    pub dims: Vec<Split>,
    pub partial: Vec<(MeshAxis, Reduce)>,
}

/// How one tensor dim is sharded.
#[derive(Clone, Debug, Default, Eq, Hash)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "it is the derived equality, but faster")]
pub struct Split {
    /// Outermost first.
    pub axes: Vec<MeshAxis>,
    /// The lengths of parts that are each cut on their own (fused qkv). Empty for a plain dim.
    pub segments: Vec<usize>,
}

impl Split {
    /// A sequence's two halves, of which context parallel deals the second out backwards, so that
    /// each rank has as much causal attention to compute.
    pub fn is_head_tail(&self, grid: &Mesh) -> bool {
        self.segments.len() == 2
            && self.axes.first().is_some_and(|&axis| grid.role(axis) == Some(AxisRole::Context))
    }
}

/// `==` calls `memcmp`, which on AVX-512 is very slow for the dangling pointer of an empty `Vec`.
impl PartialEq for Split {
    fn eq(&self, other: &Self) -> bool {
        self.axes.iter().eq(&other.axes) && self.segments.iter().eq(&other.segments)
    }
}

/// The reduction that the ranks of a partial value still owe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduce {
    Sum,
    Avg,
    Max,
    Min,
    Product,
}

impl Reduce {
    const ALL: [Self; 5] = [Self::Sum, Self::Avg, Self::Max, Self::Min, Self::Product];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Avg => "avg",
            Self::Max => "max",
            Self::Min => "min",
            Self::Product => "product",
        }
    }
}

/// What one mesh axis does to a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Placement {
    Replicate,
    Partial(Reduce),
    Shard(usize),
}

/// All that one axis does to a tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct AxisLayout {
    pub placement: Placement,
    /// Those of the dim that it shards.
    pub segments: Vec<usize>,
}

impl AxisLayout {
    pub const REPLICATED: Self = Self { placement: Placement::Replicate, segments: Vec::new() };
}

impl Layout {
    pub fn replicated(ndim: usize) -> Self {
        Self { dims: vec![Split::default(); ndim], partial: Vec::new() }
    }

    pub fn placement(&self, axis: MeshAxis) -> Placement {
        if let Some(dim) = self.dims.iter().position(|split| split.axes.contains(&axis)) {
            return Placement::Shard(dim);
        }
        let partial = self.partial.iter().find(|(owing, _)| *owing == axis);
        partial.map_or(Placement::Replicate, |(_, reduce)| Placement::Partial(*reduce))
    }

    pub fn on(&self, axis: MeshAxis) -> AxisLayout {
        match self.placement(axis) {
            placement @ Placement::Shard(dim) => {
                AxisLayout { placement, segments: self.dims[dim].segments.clone() }
            }
            placement => AxisLayout { placement, segments: Vec::new() },
        }
    }

    /// With another job for `axis`. A new cut goes inside those that its dim has.
    pub fn with(mut self, axis: MeshAxis, new: AxisLayout) -> Self {
        if self.on(axis) == new {
            return self;
        }
        self.partial.retain(|(other, _)| *other != axis);
        for split in self.dims.iter_mut().filter(|split| split.axes.contains(&axis)) {
            split.axes.retain(|other| *other != axis);
            if split.axes.is_empty() {
                split.segments.clear();
            }
        }
        match new.placement {
            Placement::Replicate => {}
            Placement::Partial(reduce) => {
                self.partial.push((axis, reduce));
                self.partial.sort_by_key(|(axis, _)| *axis);
            }
            Placement::Shard(dim) => {
                self.dims[dim].axes.push(axis);
                if !new.segments.is_empty() {
                    self.dims[dim].segments = new.segments;
                }
            }
        }
        self
    }

    pub fn with_placement(self, axis: MeshAxis, placement: Placement) -> Self {
        self.with(axis, AxisLayout { placement, segments: Vec::new() })
    }

    /// Replicated on `axes`.
    pub fn without(self, axes: AxisSet) -> Self {
        axes.iter().fold(self, |layout, axis| layout.with(axis, AxisLayout::REPLICATED))
    }

    pub fn is_partial_on(&self, axis: MeshAxis) -> bool {
        self.partial.iter().any(|(owing, _)| *owing == axis)
    }

    /// What the first of `axes` does that does anything.
    pub fn placement_on(&self, axes: AxisSet) -> Placement {
        let mut placements = axes.iter().map(|axis| self.placement(axis));
        placements.find(|it| *it != Placement::Replicate).unwrap_or(Placement::Replicate)
    }

    /// Without the axes of one rank, which neither cut nor owe anything.
    pub fn effective(self, grid: &Mesh) -> Self {
        let idle = grid.axes().filter(|&axis| grid.size(axis) == 1);
        idle.fold(self, |layout, axis| layout.with(axis, AxisLayout::REPLICATED))
    }
}

#[cfg(test)]
mod tests;
