//! The collectives that take a tensor from one layout to another.

use super::{AxisLayout, AxisSet, Layout, MeshAxis, Placement};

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

/// One exchange, and the layout that it leaves.
#[derive(Clone, Debug, PartialEq)]
pub struct Hop {
    pub exchange: Exchange,
    pub axes: AxisSet,
    pub layout: Layout,
}

/// What shrinks a shard comes before what grows it, so that each collective moves little.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Slice,
    ReduceScatter,
    AllReduce,
    AllToAll,
    GatherForGood,
    GatherToShardAgain,
    /// Late, since the axis may yet reach its other dim by an all_to_all.
    GatherForAnotherDim,
    MakePartial,
}

impl Turn {
    fn exchange(self) -> Exchange {
        match self {
            Self::Slice => Exchange::Slice,
            Self::ReduceScatter => Exchange::ReduceScatter,
            Self::AllReduce => Exchange::AllReduce,
            Self::AllToAll => Exchange::AllToAll,
            Self::GatherForGood | Self::GatherToShardAgain | Self::GatherForAnotherDim => {
                Exchange::AllGather
            }
            Self::MakePartial => Exchange::MakePartial,
        }
    }
}

impl Layout {
    /// Like exchanges in a row are one, if their axes `are_joined`.
    pub fn route(
        &self,
        target: &Self,
        are_joined: impl Fn(MeshAxis, MeshAxis) -> bool,
    ) -> Vec<Hop> {
        let mut hops: Vec<Hop> = Vec::new();
        loop {
            let now = hops.last().map_or(self, |hop| &hop.layout);
            let Some((exchange, axis, layout)) = now.next_hop(target) else { return hops };
            // Axes that shard different dims need a collective each.
            let placements = |axis| (self.placement(axis), target.placement(axis));
            let joins = |last: &&mut Hop| {
                last.exchange == exchange
                    && last.axes.iter().all(|other| {
                        are_joined(other, axis) && placements(other) == placements(axis)
                    })
            };
            match hops.last_mut().filter(joins) {
                Some(last) => (last.axes, last.layout) = (last.axes.with(axis), layout),
                None => hops.push(Hop { exchange, axes: AxisSet::default().with(axis), layout }),
            }
        }
    }

    fn next_hop(&self, target: &Self) -> Option<(Exchange, MeshAxis, Self)> {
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
            Placement::Replicate => Some((Turn::Slice, axis)),
            Placement::Partial(_) => Some((Turn::ReduceScatter, axis)),
            Placement::Shard(_) => {
                undoable().any(|other| other == axis).then_some((Turn::AllToAll, axis))
            }
        });
        let owed = self.partial.iter().filter(|owed| !target.partial.contains(owed));
        let reductions =
            owed.filter(|(axis, _)| !matches!(target.placement(*axis), Placement::Shard(_)));
        let lacking =
            target.partial.iter().filter(|(axis, _)| self.placement(*axis) == Placement::Replicate);
        let undo = |axis| match target.placement(axis) {
            Placement::Replicate => (Turn::GatherForGood, axis),
            wanted if wanted == self.placement(axis) => (Turn::GatherToShardAgain, axis),
            Placement::Shard(_) => (Turn::GatherForAnotherDim, axis),
            Placement::Partial(_) => (Turn::MakePartial, axis),
        };
        let (turn, axis) = cuts
            .chain(reductions.map(|&(axis, _)| (Turn::AllReduce, axis)))
            .chain(undoable().map(undo))
            .chain(lacking.map(|&(axis, _)| (Turn::MakePartial, axis)))
            .min()?;
        let reached = match turn.exchange() {
            Exchange::AllReduce | Exchange::AllGather => AxisLayout::REPLICATED,
            _ => target.on(axis),
        };
        Some((turn.exchange(), axis, self.clone().with(axis, reached)))
    }
}
