//! Named axes over ranks.

use std::fmt;
use std::str::FromStr;

use crate::diagnostic::{Code, Diagnostic, Result, words};

/// The axis that deals out the data.
pub const DP: &str = "dp";
/// The tensor-parallel axis.
pub const TP: &str = "tp";
/// The axis that holds pipeline stages.
pub const PP: &str = "pp";

const MAX_RANKS: usize = 1 << 20;
const MAX_AXES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MeshAxis(pub usize);

/// A grid of ranks, numbered row-major. Parse one from text such as `dp=2,tp=4`.
///
/// An axis named `pp` holds pipeline stages. A tensor lives on one stage, so a [`Notation`](super::Notation)
/// addresses only the other axes.
///
/// ```
/// let mesh: shardscope::Mesh = "dp=2,tp=4".parse()?;
/// assert_eq!(mesh.ranks(), 8);
/// # Ok::<(), shardscope::Diagnostic>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mesh {
    axes: Vec<(String, usize)>,
}

impl Mesh {
    pub(crate) fn new(axes: Vec<(String, usize)>) -> Result<Self> {
        let bad = |message: String, help| Err(Diagnostic::new(Code::BadMesh, message).help(help));
        let ranks = axes.iter().try_fold(1usize, |n, (_, size)| n.checked_mul(*size));
        if axes.len() > MAX_AXES || ranks.is_none_or(|n| n > MAX_RANKS) {
            let limit = words::count(MAX_RANKS, "rank");
            let message = format!("a mesh may have at most {limit} and {MAX_AXES} axes");
            return Err(Diagnostic::new(Code::OverLimit, message).help("use a smaller mesh"));
        }
        for (i, (name, size)) in axes.iter().enumerate() {
            if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
                return bad(format!("`{name}` cannot name an axis"), "use letters, digits and _");
            }
            if [DP, TP, PP].iter().any(|role| role.eq_ignore_ascii_case(name) && role != name) {
                return bad(format!("axis `{name}` would have no role"), "write it in lower case");
            }
            if *size == 0 {
                return bad(format!("axis `{name}` has no ranks"), "give it a size of 1 or more");
            }
            if axes[..i].iter().any(|(earlier, _)| earlier == name) {
                return bad(format!("two axes are named `{name}`"), "give each its own name");
            }
        }
        Ok(Self { axes })
    }

    /// How many ranks the mesh has.
    pub fn ranks(&self) -> usize {
        self.axes.iter().map(|(_, size)| size).product()
    }

    pub(crate) fn single() -> Self {
        Self { axes: vec![(DP.to_owned(), 1)] }
    }

    pub(crate) fn ndim(&self) -> usize {
        self.axes.len()
    }

    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = MeshAxis> + Clone + use<> {
        (0..self.axes.len()).map(MeshAxis)
    }

    pub(crate) fn name(&self, axis: MeshAxis) -> &str {
        &self.axes[axis.0].0
    }

    pub(crate) fn size(&self, axis: MeshAxis) -> usize {
        self.axes[axis.0].1
    }

    pub(crate) fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|(_, size)| *size).collect()
    }

    pub(crate) fn find(&self, name: &str) -> Option<MeshAxis> {
        self.axes.iter().position(|(axis_name, _)| axis_name == name).map(MeshAxis)
    }

    /// An absent axis has size 1.
    pub(crate) fn size_of(&self, name: &str) -> usize {
        self.find(name).map_or(1, |axis| self.size(axis))
    }

    /// How many ranks lie between two neighbours on `axis`.
    pub(crate) fn stride(&self, axis: MeshAxis) -> usize {
        self.axes[axis.0 + 1..].iter().map(|(_, size)| size).product()
    }

    pub(crate) fn coord(&self, rank: usize, axis: MeshAxis) -> usize {
        rank / self.stride(axis) % self.size(axis)
    }

    pub(crate) fn coord_on(&self, rank: usize, name: &str) -> usize {
        self.find(name).map_or(0, |axis| self.coord(rank, axis))
    }

    /// The rank that differs from `rank` only by being at `coord` on `axis`.
    pub(crate) fn moved(&self, rank: usize, axis: MeshAxis, coord: usize) -> usize {
        rank - self.coord(rank, axis) * self.stride(axis) + coord * self.stride(axis)
    }

    pub(crate) fn with_size(&self, name: &str, size: usize) -> Self {
        let resized = |(axis_name, old): &(String, usize)| {
            (axis_name.clone(), if axis_name == name { size } else { *old })
        };
        Self { axes: self.axes.iter().map(resized).collect() }
    }

    /// One stage's mesh. A pure pipeline keeps an axis of one rank, for notations to address.
    pub(crate) fn without_pp(&self) -> Self {
        let axes: Vec<_> = self.axes.iter().filter(|(name, _)| name != PP).cloned().collect();
        if axes.is_empty() { Self::single() } else { Self { axes } }
    }

    /// `dp 1, tp 0`.
    pub(crate) fn describe_rank(&self, rank: usize) -> String {
        words::join(self.axes().map(|a| format!("{} {}", self.name(a), self.coord(rank, a))), ", ")
    }

    pub(crate) fn check_rank(&self, rank: usize) -> Result<()> {
        if rank < self.ranks() {
            return Ok(());
        }
        let message = format!("there is no rank {rank} on the mesh {self}");
        let help = format!("ranks run from 0 to {}", self.ranks() - 1);
        Err(Diagnostic::new(Code::BadArgument, message).help(help))
    }
}

impl FromStr for Mesh {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        let axis = |part: &str| {
            let (name, size) = part.split_once('=')?;
            Some((name.trim().to_owned(), size.trim().parse().ok()?))
        };
        Self::new(text.split(',').map(axis).collect::<Option<_>>().ok_or_else(|| {
            Diagnostic::new(Code::BadMesh, format!("`{text}` is not a mesh"))
                .help("write NAME=SIZE for each axis: dp=2,tp=4")
        })?)
    }
}

impl fmt::Display for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&words::join(self.axes.iter().map(|(name, n)| format!("{name}={n}")), ","))
    }
}
