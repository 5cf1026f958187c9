//! The ranks that hold a tensor, arranged as a grid.

use std::fmt;
use std::sync::Arc;

use super::{AxisRole, Mesh};
use crate::config::{FromValue, Kind, Value};
use crate::diagnostic::{Code, Diagnostic, Result, words};

/// A *position* numbers the grid's cells row-major; a *rank* is the process that sits there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Submesh {
    grid: Mesh,
    ranks: Ranks,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Ranks {
    /// Those at `coord` on a pipeline axis of this size and stride.
    Stage {
        stage: usize,
        coord: usize,
        size: usize,
        stride: usize,
    },
    Listed(Arc<[usize]>),
}

/// Ranks as the user nested them: `[[0, 1], [2, 3]]`.
#[derive(Clone, Debug, PartialEq)]
pub struct RankGrid {
    pub shape: Vec<usize>,
    pub ranks: Vec<usize>,
}

impl Submesh {
    /// Where each place on the pipeline's axis holds one stage.
    pub fn of_stage(mesh: &Mesh, stage: usize) -> Self {
        Self::of_stage_at(mesh, stage, stage)
    }

    pub(super) fn of_stage_at(mesh: &Mesh, stage: usize, coord: usize) -> Self {
        let stride = mesh.pipeline_axis().map_or(1, |pp| mesh.stride(pp));
        let ranks = Ranks::Stage { stage, coord, size: mesh.size_of(AxisRole::Pipeline), stride };
        Self { grid: mesh.without_pp(), ranks }
    }

    /// The same ranks in the same order, on a grid with more or fewer sub-axes.
    pub fn with_grid(&self, grid: &Mesh) -> Self {
        Self { grid: grid.clone(), ranks: self.ranks.clone() }
    }

    pub fn listed(mesh: &Mesh, listed: &RankGrid) -> Result<Self> {
        let bad = |message| Diagnostic::new(Code::BadMesh, message);
        let mut seen = std::collections::HashSet::new();
        for &rank in &listed.ranks {
            mesh.check_rank(rank).map_err(|e| Diagnostic { code: Code::BadMesh, ..e })?;
            if !seen.insert(rank) {
                return Err(bad(format!("rank {rank} is listed twice")).help("list it once"));
            }
        }
        let mut grid = mesh.without_pp();
        if grid.shape() != listed.shape {
            let axes = listed.shape.iter().enumerate().map(|(i, &size)| (format!("axis{i}"), size));
            grid = Mesh::new(axes.collect())?;
        }
        Ok(Self { grid, ranks: Ranks::Listed(listed.ranks.as_slice().into()) })
    }

    pub fn grid(&self) -> &Mesh {
        &self.grid
    }

    /// The stage, where there is more than one.
    pub fn stage(&self) -> Option<usize> {
        match self.ranks {
            Ranks::Stage { stage, size, .. } if size > 1 => Some(stage),
            _ => None,
        }
    }

    /// The first stage of `mesh` whose ranks these are, in their order.
    pub fn as_stage(&self, mesh: &Mesh) -> Option<usize> {
        if let Ranks::Stage { stage, .. } = self.ranks {
            return Some(stage);
        }
        let stage = mesh.coord_on(self.rank_at(0), AxisRole::Pipeline);
        let whole_stage = Self::of_stage(mesh, stage);
        ((whole_stage.grid == self.grid || self.grid.has_sub_axes())
            && whole_stage.ranks().eq(self.ranks()))
        .then_some(stage)
    }

    pub fn rank_at(&self, position: usize) -> usize {
        match &self.ranks {
            Ranks::Stage { coord, size, stride, .. } => {
                (position / stride * size + coord) * stride + position % stride
            }
            Ranks::Listed(ranks) => ranks[position],
        }
    }

    pub fn position_of(&self, rank: usize) -> Option<usize> {
        self.position_like(rank).filter(|&position| self.rank_at(position) == rank)
    }

    /// Where `rank` sits, or else where the rank sits that differs from it only in its stage.
    pub fn position_like(&self, rank: usize) -> Option<usize> {
        match &self.ranks {
            Ranks::Stage { size, stride, .. } => {
                Some(rank / (stride * size) * stride + rank % stride)
                    .filter(|&position| position < self.grid.ranks())
            }
            Ranks::Listed(ranks) => ranks.iter().position(|&listed| listed == rank),
        }
    }

    pub fn ranks(&self) -> impl Iterator<Item = usize> {
        (0..self.grid.ranks()).map(|position| self.rank_at(position))
    }

    /// The first `most` ranks, and the last: `[0, 1, ..., 127]`.
    pub fn abridged(&self, most: usize) -> String {
        let mut shown: Vec<_> = self.ranks().take(most).map(|rank| rank.to_string()).collect();
        if self.grid.ranks() > most {
            shown[most - 1] = format!("..., {}", self.rank_at(self.grid.ranks() - 1));
        }
        words::list(shown)
    }
}

impl fmt::Display for Submesh {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(stage) = self.stage() {
            write!(f, "stage {stage}, ")?;
        }
        let (first, count) = (self.rank_at(0), self.grid.ranks());
        let last = self.rank_at(count - 1);
        let ascending = match &self.ranks {
            Ranks::Stage { .. } => true,
            Ranks::Listed(ranks) => ranks.is_sorted(),
        };
        match count {
            1 => write!(f, "rank {first}"),
            _ if ascending && last - first + 1 == count => write!(f, "ranks {first}-{last}"),
            _ => write!(f, "ranks {}", self.abridged(6)),
        }
    }
}

impl FromValue for RankGrid {
    fn from_value(value: &Value) -> Result<Self> {
        let what = "ranks in lists of equal length, such as [[0, 1], [2, 3]]";
        let Kind::List(items) = &value.kind else { return Err(value.expected(what)) };
        let parts = items.iter().map(|item| match item.kind {
            Kind::List(_) => Self::from_value(item),
            _ => Ok(Self { shape: Vec::new(), ranks: vec![usize::from_value(item)?] }),
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        match parts.first() {
            Some(first) if parts.iter().all(|part| part.shape == first.shape) => Ok(Self {
                shape: [&[parts.len()], &first.shape[..]].concat(),
                ranks: parts.into_iter().flat_map(|part| part.ranks).collect(),
            }),
            _ => Err(value.expected(what)),
        }
    }
}
