//! Sets of mesh axes, and axes that are split into sub-axes.

use std::collections::BTreeSet;

use super::{Layout, Mesh, MeshAxis, Sharding, Split};
use crate::diagnostic::words;

/// The axes that a collective runs over, or that have a role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AxisSet(u64);

impl AxisSet {
    pub fn contains(self, axis: MeshAxis) -> bool {
        self.0 >> axis.0 & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn with(self, axis: MeshAxis) -> Self {
        Self(self.0 | 1 << axis.0)
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The outermost first.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = MeshAxis> + Clone {
        let end = (u64::BITS - self.0.leading_zeros()) as usize;
        (0..end).map(MeshAxis).filter(move |&axis| self.contains(axis))
    }
}

impl FromIterator<MeshAxis> for AxisSet {
    fn from_iter<I: IntoIterator<Item = MeshAxis>>(axes: I) -> Self {
        axes.into_iter().fold(Self::default(), Self::with)
    }
}

impl Mesh {
    /// How many ranks take part in a collective over `axes`.
    pub(crate) fn group_size(&self, axes: AxisSet) -> usize {
        axes.iter().map(|axis| self.size(axis)).product()
    }

    pub(crate) fn place_in_group(&self, rank: usize, axes: AxisSet) -> usize {
        axes.iter().fold(0, |outer, axis| outer * self.size(axis) + self.coord(rank, axis))
    }

    /// The ranks that differ from `rank` only on `axes`, of which the last varies fastest.
    pub(crate) fn group_of(&self, rank: usize, axes: impl Iterator<Item = MeshAxis>) -> Vec<usize> {
        axes.fold(vec![rank], |group, axis| {
            let along = |rank| (0..self.size(axis)).map(move |coord| self.moved(rank, axis, coord));
            group.into_iter().flat_map(along).collect()
        })
    }

    /// `dp_shard+cp`. All parts of one axis go by its name.
    pub(crate) fn names(&self, axes: AxisSet) -> String {
        let name = |axis| match self.parts_of(self.origin(axis)).all(|part| axes.contains(part)) {
            true => self.name(axis).split('.').next().unwrap_or_default(),
            false => self.name(axis),
        };
        let mut names: Vec<_> = axes.iter().map(name).collect();
        names.dedup();
        words::join(names, "+")
    }

    /// The first few of `axes` whose sizes multiply to `ranks`, if any do.
    pub(crate) fn first_that_make(
        &self,
        ranks: usize,
        axes: impl Iterator<Item = MeshAxis>,
    ) -> Option<AxisSet> {
        let mut taken = AxisSet::default();
        for axis in axes.filter(|&axis| self.size(axis) > 1) {
            if self.group_size(taken) < ranks {
                taken = taken.with(axis);
            }
        }
        (self.group_size(taken) == ranks).then_some(taken)
    }

    /// With sub-axes, so that for each of `cuts` the outer parts of that axis have that many ranks.
    /// A cut that does not nest with a smaller one is left out.
    pub(crate) fn cut_at(&self, cuts: &[(MeshAxis, usize)]) -> Self {
        self.axes().rev().fold(self.clone(), |grid, axis| {
            let of_axis = cuts.iter().filter(|(cut, _)| *cut == axis).map(|(_, ranks)| *ranks);
            let (mut parts, mut covered) = (Vec::new(), 1);
            for ranks in BTreeSet::from_iter(of_axis.chain([self.size(axis)])) {
                if ranks > covered && ranks.is_multiple_of(covered) {
                    parts.push(ranks / std::mem::replace(&mut covered, ranks));
                }
            }
            if parts.len() > 1 { grid.subdivided(axis, &parts) } else { grid }
        })
    }

    /// What an axis of the mesh as it was written has been split into.
    pub(crate) fn parts_of(&self, written: MeshAxis) -> impl Iterator<Item = MeshAxis> + Clone {
        self.axes().filter(move |&axis| self.origin(axis) == written)
    }
}

impl Layout {
    /// The same layout, on a `grid` that has sub-axes.
    pub fn refined(&self, grid: &Mesh) -> Self {
        self.with_axes(|axis| grid.parts_of(axis).collect())
    }

    fn with_axes(&self, replace: impl Fn(MeshAxis) -> Vec<MeshAxis>) -> Self {
        let split = |split: &Split| {
            let mut axes: Vec<_> = split.axes.iter().copied().flat_map(&replace).collect();
            axes.dedup();
            Split { axes, segments: split.segments.clone() }
        };
        let owed = |&(axis, reduce)| replace(axis).into_iter().map(move |axis| (axis, reduce));
        let mut partial: Vec<_> = self.partial.iter().flat_map(owed).collect();
        partial.dedup();
        Self { dims: self.dims.iter().map(split).collect(), partial }
    }
}

impl Sharding {
    /// On the mesh as it was `written`, unless the parts of an axis do different things.
    pub(crate) fn coarsened(self, written: &Mesh) -> Self {
        let grid = self.grid();
        if !grid.has_sub_axes() {
            return self;
        }
        let layout = self.layout.with_axes(|axis| vec![grid.origin(axis)]);
        match layout.refined(grid) == self.layout {
            true => Self { layout, submesh: self.submesh.with_grid(written), ..self },
            false => self,
        }
    }
}
