//! The collectives that take a tensor from one layout to another.

use super::{AxisLayout, Layout, MeshAxis, Placement};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Exchange {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    SendRecv,
    /// Each rank drops what is not its own.
    Slice,
    /// One rank keeps each element, so that a later reduction counts it once.
    MakePartial,
}

impl Exchange {
    pub const COLLECTIVES: [Self; 5] =
        [Self::AllReduce, Self::AllGather, Self::ReduceScatter, Self::AllToAll, Self::SendRecv];

    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::AllGather => "all_gather",
            Self::ReduceScatter => "reduce_scatter",
            Self::AllToAll => "all_to_all",
            Self::SendRecv => "send_recv",
            Self::Slice => "slice",
            Self::MakePartial => "make_partial",
        }
    }

    pub fn is_collective(self) -> bool {
        Self::COLLECTIVES.contains(&self)
    }
}

/// One exchange along one axis, and the layout that it leaves.
#[derive(Clone, Debug, PartialEq)]
pub struct Hop {
    pub exchange: Exchange,
    pub axis: MeshAxis,
    pub layout: Layout,
}

impl Layout {
    /// What shrinks a shard comes before what grows it, so that each collective moves little.
    pub fn route(&self, target: &Self) -> Vec<Hop> {
        std::iter::successors(self.next_hop(target), |hop| hop.layout.next_hop(target)).collect()
    }

    fn next_hop(&self, target: &Self) -> Option<Hop> {
        let dims = 0..self.dims.len();
        let on_course = |dim: usize| {
            let (current, wanted) = (&self.dims[dim], &target.dims[dim]);
            current.axes.is_empty()
                || (current.segments == wanted.segments && wanted.axes.starts_with(&current.axes))
        };
        // Only a dim's innermost axis can be undone, and only its next one can be added.
        let undoable = || {
            let astray = dims.clone().filter(|&dim| !on_course(dim));
            astray.filter_map(|dim| self.dims[dim].axes.last().copied())
        };
        let addable = dims.clone().filter(|&dim| on_course(dim));
        let addable =
            addable.filter_map(|dim| target.dims[dim].axes.get(self.dims[dim].axes.len()));
        let cuts = addable.filter_map(|&axis| match self.placement(axis) {
            Placement::Replicate => Some((0, Exchange::Slice, axis)),
            Placement::Partial(_) => Some((1, Exchange::ReduceScatter, axis)),
            Placement::Shard(_) => {
                undoable().any(|other| other == axis).then_some((3, Exchange::AllToAll, axis))
            }
        });
        let owed = self.partial.iter().filter(|owed| !target.partial.contains(owed));
        let reductions =
            owed.filter(|(axis, _)| !matches!(target.placement(*axis), Placement::Shard(_)));
        let lacking =
            target.partial.iter().filter(|(axis, _)| self.placement(*axis) == Placement::Replicate);
        // An axis that moves to another dim may yet find its way by an all_to_all.
        let undo = |axis| match target.placement(axis) {
            Placement::Replicate => (4, Exchange::AllGather, axis),
            placement @ Placement::Shard(_) => {
                (5 + u8::from(placement != self.placement(axis)), Exchange::AllGather, axis)
            }
            Placement::Partial(_) => (7, Exchange::MakePartial, axis),
        };
        let (_, exchange, axis) = cuts
            .chain(reductions.map(|&(axis, _)| (2, Exchange::AllReduce, axis)))
            .chain(undoable().map(undo))
            .chain(lacking.map(|&(axis, _)| (7, Exchange::MakePartial, axis)))
            .min()?;
        let reached = match exchange {
            Exchange::AllReduce | Exchange::AllGather => AxisLayout::REPLICATED,
            _ => target.on(axis),
        };
        Some(Hop { exchange, axis, layout: self.clone().with(axis, reached) })
    }
}
