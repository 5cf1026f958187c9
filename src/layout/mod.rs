//! Where a tensor lives: meshes, the one layout type, its notations, slices and stages. No I/O.

mod attr;
mod framework;
mod global;
mod mesh;
mod notation;
mod placement;
mod sharding;
mod stages;
mod topology;

pub use attr::{Marked, OpAttr, OpOperand, TensorAttr, Validity};
pub use framework::Framework;
pub use global::{GlobalPlan, SbpList, ToGlobal};
pub use mesh::{DP, Mesh, MeshAxis, PP, TP};
pub use notation::{DimsMapping, Notation, Printed, Syntax};
pub use placement::{Placement, RankGrid};
pub use sharding::{Shard, Sharding};
pub use stages::{Stages, python_index};
pub use topology::{Topology, TopologyConfig};

/// For each tensor dim the mesh axes that cut it, and the axes on which the value is partial.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub dims: Vec<Split>,
    pub partial: Vec<(MeshAxis, Reduce)>,
}

/// How one tensor dim is cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Split {
    /// Outermost first.
    pub axes: Vec<MeshAxis>,
    /// The lengths of parts that are each cut on their own (fused qkv). Empty for a plain dim.
    pub segments: Vec<usize>,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Replicate,
    Partial(Reduce),
    Shard(usize),
}

impl Layout {
    pub fn replicated(ndim: usize) -> Self {
        Self { dims: vec![Split::default(); ndim], partial: Vec::new() }
    }

    pub fn role(&self, axis: MeshAxis) -> Role {
        if let Some(dim) = self.dims.iter().position(|split| split.axes.contains(&axis)) {
            return Role::Shard(dim);
        }
        let partial = self.partial.iter().find(|(owing, _)| *owing == axis);
        partial.map_or(Role::Replicate, |(_, reduce)| Role::Partial(*reduce))
    }
}

#[cfg(test)]
mod tests;
