//! Named axes over ranks.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::roles::{AxisRole, NamedRole};
use crate::diagnostic::{Code, Diagnostic, Result, words};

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
    axes: Arc<[Axis]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Axis {
    name: String,
    size: usize,
    role: Option<NamedRole>,
    /// For a sub-axis and those after it, the axis of the written mesh that it stands for.
    origin: Option<MeshAxis>,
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
            if NamedRole::of(name).is_none() && NamedRole::of(&name.to_lowercase()).is_some() {
                return bad(format!("axis `{name}` would have no role"), "write it in lower case");
            }
            if *size == 0 {
                return bad(format!("axis `{name}` has no ranks"), "give it a size of 1 or more");
            }
            if axes[..i].iter().any(|(earlier, _)| earlier == name) {
                return bad(format!("two axes are named `{name}`"), "give each its own name");
            }
        }
        let axis = |(name, size): (String, _)| Axis {
            role: NamedRole::of(&name),
            name,
            size,
            origin: None,
        };
        Ok(Self { axes: axes.into_iter().map(axis).collect() })
    }

    pub(super) fn set_role(&mut self, axis: MeshAxis, role: NamedRole) {
        Arc::make_mut(&mut self.axes)[axis.0].role = Some(role);
    }

    /// For a mesh that a job has recorded, which has only names and sizes.
    pub(crate) fn take_roles_from(&mut self, other: &Self) {
        for axis in Arc::make_mut(&mut self.axes) {
            axis.role = other.find(&axis.name).map_or(axis.role, |same| other.axes[same.0].role);
        }
    }

    /// How many ranks the mesh has.
    pub fn ranks(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    pub(crate) fn single() -> Self {
        Self {
            axes: [Axis {
                name: "dp".to_owned(),
                size: 1,
                role: Some(NamedRole::Dp),
                origin: None,
            }]
            .into(),
        }
    }

    pub(crate) fn ndim(&self) -> usize {
        self.axes.len()
    }

    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = MeshAxis> + Clone + use<> {
        (0..self.axes.len()).map(MeshAxis)
    }

    pub(crate) fn name(&self, axis: MeshAxis) -> &str {
        &self.axes[axis.0].name
    }

    pub(crate) fn size(&self, axis: MeshAxis) -> usize {
        self.axes[axis.0].size
    }

    pub(crate) fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.size).collect()
    }

    /// For a name that the user or a job has written. Code asks for a role instead.
    pub(crate) fn find(&self, name: &str) -> Option<MeshAxis> {
        self.axes.iter().position(|axis| axis.name == name).map(MeshAxis)
    }

    pub(crate) fn role(&self, axis: MeshAxis) -> Option<AxisRole> {
        self.axes[axis.0].role.map(NamedRole::role)
    }

    /// The outermost first.
    pub(crate) fn axes_with(
        &self,
        role: AxisRole,
    ) -> impl DoubleEndedIterator<Item = MeshAxis> + Clone {
        self.axes().filter(move |&axis| self.role(axis) == Some(role))
    }

    /// The one axis that styles shard over.
    pub(crate) fn tensor_axis(&self) -> Option<MeshAxis> {
        self.axes_with(AxisRole::Tensor).next()
    }

    pub(crate) fn pipeline_axis(&self) -> Option<MeshAxis> {
        self.axes_with(AxisRole::Pipeline).next()
    }

    /// The axes that FSDP shards over unless it is given others.
    pub(crate) fn usual_fsdp_axes(&self) -> impl Iterator<Item = MeshAxis> {
        let roles = [NamedRole::Dp, NamedRole::DpShard, NamedRole::Cp].map(Some);
        self.axes().filter(move |axis| roles.contains(&self.axes[axis.0].role))
    }

    /// Of all the axes with that role together. With none, it is 1.
    pub(crate) fn size_of(&self, role: AxisRole) -> usize {
        self.axes_with(role).map(|axis| self.size(axis)).product()
    }

    /// How many ranks lie between two neighbours on `axis`.
    pub(crate) fn stride(&self, axis: MeshAxis) -> usize {
        self.axes[axis.0 + 1..].iter().map(|axis| axis.size).product()
    }

    pub(crate) fn coord(&self, rank: usize, axis: MeshAxis) -> usize {
        rank / self.stride(axis) % self.size(axis)
    }

    /// The rank's place on all the axes with that role, counted row-major.
    pub(crate) fn coord_on(&self, rank: usize, role: AxisRole) -> usize {
        self.axes_with(role).fold(0, |outer, axis| outer * self.size(axis) + self.coord(rank, axis))
    }

    /// The rank that differs from `rank` only by being at `coord` on `axis`.
    pub(crate) fn moved(&self, rank: usize, axis: MeshAxis, coord: usize) -> usize {
        rank - self.coord(rank, axis) * self.stride(axis) + coord * self.stride(axis)
    }

    /// The same for a place on all the axes with that role.
    pub(crate) fn moved_on(&self, mut rank: usize, role: AxisRole, mut coord: usize) -> usize {
        for axis in self.axes_with(role).rev() {
            rank = self.moved(rank, axis, coord % self.size(axis));
            coord /= self.size(axis);
        }
        rank
    }

    /// The mesh of one data rank: every data axis has size 1.
    pub(crate) fn of_one_replica(&self) -> Self {
        let mut mesh = self.clone();
        self.axes_with(AxisRole::Data)
            .for_each(|axis| Arc::make_mut(&mut mesh.axes)[axis.0].size = 1);
        mesh
    }

    /// One stage's mesh. A pure pipeline keeps an axis of one rank, for notations to address.
    pub(crate) fn without_pp(&self) -> Self {
        let axes: Arc<[_]> =
            self.axes.iter().filter(|axis| axis.role != Some(NamedRole::Pp)).cloned().collect();
        if axes.is_empty() { Self::single() } else { Self { axes } }
    }

    /// With `axis` split into `tp.0`, `tp.1`, ... of these sizes. Every rank keeps its place.
    pub(crate) fn subdivided(&self, axis: MeshAxis, sizes: &[usize]) -> Self {
        let parts = |index: MeshAxis| {
            let written = Axis { origin: Some(self.origin(index)), ..self.axes[index.0].clone() };
            if index != axis {
                return vec![written];
            }
            let part = |(number, &size)| Axis {
                name: format!("{}.{number}", written.name),
                size,
                ..written.clone()
            };
            sizes.iter().enumerate().map(part).collect()
        };
        Self { axes: self.axes().flat_map(parts).collect() }
    }

    pub(crate) fn has_sub_axes(&self) -> bool {
        self.axes.iter().any(|axis| axis.origin.is_some())
    }

    pub(crate) fn origin(&self, axis: MeshAxis) -> MeshAxis {
        self.axes[axis.0].origin.unwrap_or(axis)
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
        f.write_str(&words::join(
            self.axes.iter().map(|axis| format!("{}={}", axis.name, axis.size)),
            ",",
        ))
    }
}
