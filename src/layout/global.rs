//! LiBai's `to_global`: how the ranks' local batches become one global tensor.

use std::fmt;

use super::notation::{from_placements, sbp_name};
use super::{
    AxisRole, Framework, Mesh, Notation, Placement, RankGrid, Sharding, Submesh, Topology,
};
use crate::config::{FromValue, Value};
use crate::diagnostic::{Code, Diagnostic, Result, words};

/// A field's sbp on the data axis and on the tensor axis, whatever the mesh.
#[derive(Clone, Debug, PartialEq)]
pub struct SbpList([Placement; 2]);

impl Default for SbpList {
    fn default() -> Self {
        Self([Placement::Shard(0), Placement::Replicate])
    }
}

impl SbpList {
    /// Reads as LiBai does. The second value reports an entry that LiBai reads by accident.
    pub fn parse(entries: &[impl AsRef<str>]) -> Result<(Self, Option<Diagnostic>)> {
        let [data, tensor] = entries else {
            let message = format!("a field's sbp has {}", words::count(entries.len(), "entry"));
            return Err(Diagnostic::new(Code::BadLayout, message)
                .help("give two, for dp and for tp: [\"split_0\", \"broadcast\"]"));
        };
        let list = Self([libai_placement(data.as_ref())?, libai_placement(tensor.as_ref())?]);
        let mut read = entries.iter().map(AsRef::as_ref).zip(list.0.map(sbp_name));
        let odd = read.find(|(written, meant)| written != meant).map(|(written, meant)| {
            Diagnostic::new(Code::OddSbp, format!("LiBai reads `{written}` as `{meant}`"))
                .help(format!("write `{meant}`"))
        });
        Ok((list, odd))
    }

    /// One role for each axis of `grid`. As in `get_nd_sbp`, an axis of one rank drops its entry.
    fn placements(&self, grid: &Mesh) -> Vec<Placement> {
        let placement = |axis| match grid.role(axis) {
            Some(AxisRole::Data) if grid.size(axis) > 1 => self.0[0],
            Some(AxisRole::Tensor) if grid.size(axis) > 1 => self.0[1],
            _ => Placement::Replicate,
        };
        grid.axes().map(placement).collect()
    }
}

impl fmt::Display for SbpList {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&words::list(self.0.map(sbp_name)))
    }
}

/// LiBai splits at underscores, so `partial_sum` fails and `split_0_9` passes.
fn libai_placement(entry: &str) -> Result<Placement> {
    let placement = match entry.split('_').collect::<Vec<_>>()[..] {
        ["broadcast"] => Some(Placement::Replicate),
        ["split", dim, ..] => dim.trim().parse().ok().map(Placement::Shard),
        _ => None,
    };
    placement.ok_or_else(|| {
        Diagnostic::new(Code::BadLayout, format!("a field's sbp cannot hold `{entry}`"))
            .help("use split_N or broadcast; anything else goes in to_global = { sbp = [...] }")
    })
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DeviceType {
    #[default]
    Cuda,
    Cpu,
}

impl FromValue for DeviceType {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[("cuda", Self::Cuda), ("cpu", Self::Cpu)])
    }
}

impl fmt::Display for DeviceType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Self::Cuda { "cuda" } else { "cpu" })
    }
}

/// The optional arguments of `to_global`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToGlobal {
    pub sbp: Option<Notation>,
    pub submesh: Option<RankGrid>,
    pub device_type: DeviceType,
}

/// What `to_global` does to a field, whatever its data.
#[derive(Clone, Debug, PartialEq)]
pub struct GlobalPlan {
    /// As OneFlow holds it: one entry for each axis of more than one rank.
    nd_sbp: Vec<Placement>,
    /// One for each axis of the placements' grid.
    placements: Vec<Placement>,
    /// The ranks whose local data is used.
    pub origin: Submesh,
    /// Where the tensor ends up.
    pub target: Submesh,
    pub device_type: DeviceType,
    framework: Framework,
}

impl GlobalPlan {
    pub fn new(
        sbp: &SbpList,
        placement_idx: i64,
        call: &ToGlobal,
        topology: &Topology,
    ) -> Result<Self> {
        let stage = topology.mesh.without_pp();
        let parallel: Vec<_> = stage.axes().filter(|&axis| stage.size(axis) > 1).collect();
        let mut placements = sbp.placements(&stage);
        let nd_sbp = match call.sbp.as_ref().and_then(Notation::as_sbp) {
            Some(given) => given.to_vec(),
            None if parallel.is_empty() => vec![Placement::Replicate],
            None => parallel.iter().map(|axis| placements[axis.0]).collect(),
        };
        let axes = call.submesh.as_ref().map_or(parallel.len().max(1), |grid| grid.shape.len());
        if nd_sbp.len() != axes {
            let (sbp, axes) = (sbp_text(&nd_sbp), words::count(axes, "axis"));
            let message = format!("the sbp {sbp} does not fit a placement of {axes}");
            return Err(Diagnostic::new(Code::BadLayout, message)
                .help("to_global takes one sbp entry for each axis that has more than one rank"));
        }
        let (origin, target) = match &call.submesh {
            Some(listed) => {
                // OneFlow sorts a placement's ranks, whatever order they are given in.
                let mut sorted = listed.clone();
                sorted.ranks.sort_unstable();
                let submesh = Submesh::listed(&topology.mesh, &sorted)?;
                placements.clone_from(&nd_sbp);
                (submesh.clone(), submesh)
            }
            None => {
                parallel
                    .iter()
                    .zip(&nd_sbp)
                    .for_each(|(axis, placement)| placements[axis.0] = *placement);
                (topology.submesh(0)?, topology.submesh(placement_idx)?)
            }
        };
        let (device_type, framework) = (call.device_type, topology.framework);
        Ok(Self { nd_sbp, placements, origin, target, device_type, framework })
    }

    pub fn nd_sbp(&self) -> String {
        sbp_text(&self.nd_sbp)
    }

    /// The rank whose local data ends up at `position` of the target.
    pub fn source_of(&self, position: usize) -> usize {
        let grid = self.origin.grid();
        let broadcast = grid.axes().filter(|axis| self.placements[axis.0] == Placement::Replicate);
        self.origin
            .rank_at(broadcast.fold(position, |position, axis| grid.moved(position, axis, 0)))
    }

    /// Each rank that loses its own data to a broadcast, with the rank whose data it gets.
    pub fn overwritten(&self) -> impl Iterator<Item = (usize, usize)> {
        let pairs = self.origin.ranks().enumerate().map(|(at, rank)| (rank, self.source_of(at)));
        pairs.filter(|(rank, source)| rank != source)
    }

    /// The first two ranks along each axis whose locals are joined or summed.
    pub fn combined(&self) -> impl Iterator<Item = (usize, usize)> {
        let grid = self.origin.grid();
        let axes = grid
            .axes()
            .filter(|&a| grid.size(a) > 1 && self.placements[a.0] != Placement::Replicate);
        axes.map(|axis| (self.origin.rank_at(0), self.origin.rank_at(grid.stride(axis))))
    }

    /// The global tensor, taking every rank's local to have this shape.
    pub fn uniform(&self, local: &[usize]) -> Result<Sharding> {
        let layout = from_placements(&self.placements, local.len(), self.target.grid())?;
        let (submesh, framework) = (self.target.clone(), self.framework);
        let mut sharding = Sharding { shape: local.to_vec(), layout, submesh, framework };
        for dim in 0..local.len() {
            sharding.shape[dim] *= sharding.pieces(dim);
        }
        Ok(sharding)
    }

    /// The global tensor from each rank's own shape. They must be what OneFlow would have cut.
    pub fn assemble<'a>(&self, local: impl Fn(usize) -> &'a [usize]) -> Result<Sharding> {
        let local_at = |position| local(self.origin.rank_at(position));
        let mut sharding = self.uniform(local_at(0))?;
        for dim in 0..sharding.shape.len() {
            let holders = (0..sharding.pieces(dim)).map(|piece| sharding.holder_of(dim, piece, 0));
            sharding.shape[dim] = holders.filter_map(|at| local_at(at).get(dim)).sum();
        }
        for (position, rank) in self.origin.ranks().enumerate() {
            let (held, needed) = (local_at(position), sharding.shard_at(position).shape());
            if held != needed {
                let (held, needed, sbp) = (words::dims(held), words::dims(needed), self.nd_sbp());
                let message =
                    format!("rank {rank} holds {held}, but to_global with {sbp} needs {needed}");
                return Err(Diagnostic::new(Code::LocalShapes, message).help(
                    "give all ranks one shape: set padding = \"max_length\" under [loader]",
                ));
            }
        }
        Ok(sharding)
    }
}

fn sbp_text(placements: &[Placement]) -> String {
    words::list(placements.iter().copied().map(sbp_name))
}
