//! A layout applied to a shape: who holds which slice.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{AxisRole, Framework, Layout, Mesh, MeshAxis, Notation, Submesh};
use crate::diagnostic::{Code, Diagnostic, Result, words};

/// A tensor's shape, cut over the ranks of a mesh.
///
/// ```
/// use shardscope::{Framework, Notation, Sharding};
///
/// let notation = Notation::placements("S(0), R")?;
/// let sharding = Sharding::new(&[10, 4], &"dp=4,tp=2".parse()?, &notation, Framework::Torch)?;
/// let last = sharding.shard(7).unwrap();
/// assert_eq!((last.offset(), last.shape()), (vec![9, 0], vec![1, 4]));
/// # Ok::<(), shardscope::Diagnostic>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    pub(crate) shape: Vec<usize>,
    pub(crate) layout: Layout,
    pub(crate) submesh: Submesh,
    pub(crate) framework: Framework,
}

/// The part of a tensor that one rank holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Shard {
    /// For each dim, one range from each of its segments.
    pub(crate) ranges: Vec<Vec<Range<usize>>>,
}

impl Shard {
    /// Where the shard starts on each dim. On one that is sharded in segments, where its first part does.
    pub fn offset(&self) -> Vec<usize> {
        let first = |ranges: &[Range<usize>]| {
            ranges.iter().find(|range| !range.is_empty()).or(ranges.last()).map(|range| range.start)
        };
        self.ranges.iter().filter_map(|ranges| first(ranges)).collect()
    }

    /// The shape of the rank's local tensor.
    pub fn shape(&self) -> Vec<usize> {
        self.ranges.iter().map(|ranges| ranges.iter().map(Range::len).sum()).collect()
    }
}

impl Sharding {
    /// Cuts `shape` over `mesh` (over its first stage, if it has a `pp` axis).
    /// Fails if the notation does not fit, or if the framework would refuse the cut.
    pub fn new(
        shape: &[usize],
        mesh: &Mesh,
        notation: &Notation,
        framework: Framework,
    ) -> Result<Self> {
        let sharding = Self::resolve(shape, Submesh::of_stage(mesh, 0), notation, framework)?;
        sharding.faults().into_iter().find(Diagnostic::is_error).map_or(Ok(sharding), Err)
    }

    /// What `rank` holds, or `None` if the tensor does not live there.
    pub fn shard(&self, rank: usize) -> Option<Shard> {
        self.submesh.position_of(rank).map(|position| self.shard_at(position))
    }

    /// Succeeds even for a cut that the framework refuses, so that it can be drawn.
    pub(crate) fn resolve(
        shape: &[usize],
        submesh: Submesh,
        notation: &Notation,
        framework: Framework,
    ) -> Result<Self> {
        let layout = notation.resolve(shape, submesh.grid())?;
        Ok(Self { shape: shape.to_vec(), layout, submesh, framework })
    }

    pub(crate) fn grid(&self) -> &Mesh {
        self.submesh.grid()
    }

    pub(crate) fn shard_at(&self, position: usize) -> Shard {
        Shard { ranges: (0..self.shape.len()).map(|dim| self.ranges(dim, position)).collect() }
    }

    pub(crate) fn ranges(&self, dim: usize, position: usize) -> Vec<Range<usize>> {
        let grid = self.grid();
        let split = &self.layout.dims[dim];
        // The parts of one axis shard a dim at once, which matters where that is uneven.
        let narrow = |range, parts: &[MeshAxis], is_tail: bool| {
            let (count, index) = parts.iter().fold((1, 0), |(count, index), &axis| {
                (count * grid.size(axis), index * grid.size(axis) + grid.coord(position, axis))
            });
            let is_mirrored = is_tail && grid.role(parts[0]) == Some(AxisRole::Context);
            self.framework.cut(&range, count, if is_mirrored { count - 1 - index } else { index })
        };
        let axes = split.axes.chunk_by(|&a, &b| grid.origin(a) == grid.origin(b));
        let of_segment = |(index, whole)| {
            let is_tail = index == 1 && split.is_head_tail(grid);
            axes.clone().fold(whole, |range, parts| narrow(range, parts, is_tail))
        };
        self.segments(dim).into_iter().enumerate().map(of_segment).collect()
    }

    pub(crate) fn segments(&self, dim: usize) -> Vec<Range<usize>> {
        let lengths = match self.layout.dims[dim].segments.as_slice() {
            [] => &self.shape[dim..=dim],
            lengths => lengths,
        };
        let mut end = 0;
        let next = |len: &usize| {
            end += len;
            end - len..end
        };
        lengths.iter().map(next).collect()
    }

    /// Into how many pieces each segment of `dim` is sharded.
    pub(crate) fn pieces(&self, dim: usize) -> usize {
        self.layout.dims[dim].axes.iter().map(|&axis| self.grid().size(axis)).product()
    }

    /// Which piece of `dim` the rank at `position` holds.
    pub(crate) fn piece_at(&self, dim: usize, position: usize) -> usize {
        let (grid, axes) = (self.grid(), &self.layout.dims[dim].axes);
        axes.iter().fold(0, |piece, &axis| piece * grid.size(axis) + grid.coord(position, axis))
    }

    /// The position that holds `piece` of `dim`, and is otherwise like `position`.
    pub(crate) fn holder_of(&self, dim: usize, mut piece: usize, mut position: usize) -> usize {
        for &axis in self.layout.dims[dim].axes.iter().rev() {
            position = self.grid().moved(position, axis, piece % self.grid().size(axis));
            piece /= self.grid().size(axis);
        }
        position
    }

    /// The elements that the rank at `position` holds. No rank holds more than the first.
    pub(crate) fn elements_at(&self, position: usize) -> usize {
        let len = |dim| self.ranges(dim, position).iter().map(Range::len).sum::<usize>();
        (0..self.shape.len()).map(len).product()
    }

    /// The first dim whose pieces are not all of one length.
    pub(crate) fn uneven_dim(&self) -> Option<usize> {
        (0..self.shape.len()).find(|&dim| {
            let (pieces, segments) = (self.pieces(dim), &self.layout.dims[dim].segments);
            segments.iter().chain([&self.shape[dim]]).any(|len| !len.is_multiple_of(pieces))
        })
    }

    /// What the framework would refuse, or do badly.
    pub(crate) fn faults(&self) -> Vec<Diagnostic> {
        self.split_faults().chain(self.inexpressible()).collect()
    }

    pub(crate) fn split_faults(&self) -> impl Iterator<Item = Diagnostic> {
        let first = self.uneven_dim().unwrap_or(self.shape.len());
        (first..self.shape.len()).filter_map(|dim| self.split_fault(dim))
    }

    fn inexpressible(&self) -> Option<Diagnostic> {
        let syntax = self.framework.rules().only_notation?;
        let lost = syntax.print(&self.layout, self.grid()).lost?;
        let message = format!("{} has no such layout: its notation {lost}", self.framework);
        Some(Diagnostic::new(Code::BadLayout, message).help("change the layout or the framework"))
    }

    /// Follows the few distinct piece lengths down the axes, so that mesh size costs nothing.
    fn split_fault(&self, dim: usize) -> Option<Diagnostic> {
        let (grid, size) = (self.grid(), self.shape[dim]);
        let mut lengths: BTreeSet<_> = self.segments(dim).iter().map(Range::len).collect();
        let help = || format!("make it a multiple of {}, or leave it whole", self.pieces(dim));
        for &axis in &self.layout.dims[dim].axes {
            let (name, parts) = (grid.name(axis), grid.size(axis));
            for len in std::mem::take(&mut lengths) {
                if let Some(reason) = self.framework.refusal(len, parts) {
                    let piece =
                        if len == size { String::new() } else { format!("a piece of {len} of ") };
                    let message = format!(
                        "{piece}dim {dim} (size {size}) cannot be sharded {parts} ways on `{name}`: {reason}"
                    );
                    return Some(Diagnostic::new(Code::CannotSplit, message).help(help()));
                }
                let first_short = (len / len.div_ceil(parts).max(1)).min(parts - 1);
                let piece = |index| self.framework.cut(&(0..len), parts, index).len();
                lengths.extend([0, first_short, parts - 1].map(piece));
            }
        }
        (size > 0 && lengths.contains(&0)).then(|| {
            let pieces = words::count(self.pieces(dim), "piece");
            let message =
                format!("dim {dim} (size {size}) is sharded into {pieces}, and some are empty");
            Diagnostic::new(Code::EmptyShard, message).help(help())
        })
    }
}
