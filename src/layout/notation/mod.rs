//! The four ways to write a layout. Each is a parser and a printer of [`Layout`].

mod axis;
mod dims_mapping;
mod placements;
mod sbp;
mod spec;
mod term;

use std::fmt;

pub use axis::AxisNotation;
pub use dims_mapping::DimsMapping;
pub(super) use sbp::{from_placements, sbp_name};

use super::{Framework, Layout, Mesh, Placement};
use crate::config::{Kind, Value};
use crate::diagnostic::{Code, Diagnostic, Result, words};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Sbp,
    DimsMapping,
    Placements,
    Spec,
}

/// A layout as someone wrote it. It need not be valid for any tensor or mesh.
///
/// Each constructor fails only on text that it cannot read. All four give the same layouts:
///
/// ```
/// use shardscope::{Framework, Notation, Sharding};
///
/// let mesh = "dp=2,tp=2".parse()?;
/// let shard = |notation| Sharding::new(&[8, 6], &mesh, &notation, Framework::Torch);
/// let rows_by_dp = shard(Notation::placements("S(0), R")?)?;
/// assert_eq!(shard(Notation::sbp("split_0, broadcast")?)?, rows_by_dp);
/// assert_eq!(shard(Notation::dims_mapping("0, -1")?)?, rows_by_dp);
/// assert_eq!(shard(Notation::spec("P('dp', None)")?)?, rows_by_dp);
/// # Ok::<(), shardscope::Diagnostic>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Notation {
    written: String,
    parsed: Parsed,
}

#[derive(Clone, Debug, PartialEq)]
enum Parsed {
    Sbp(Vec<Placement>),
    DimsMapping(DimsMapping),
    Placements(Vec<placements::Entry>),
    Spec(Vec<Vec<String>>),
}

/// A layout in one notation, as far as that notation can say it.
#[derive(Clone, Debug, PartialEq)]
pub struct Printed {
    pub text: Option<String>,
    /// Reads on from "this notation": `cannot say ...`.
    pub lost: Option<String>,
}

impl Syntax {
    pub const ALL: [Self; 4] = [Self::Sbp, Self::DimsMapping, Self::Placements, Self::Spec];

    /// Its key in a config.
    pub fn key(self) -> &'static str {
        ["sbp", "dims_mapping", "placements", "spec"][self as usize]
    }

    pub fn framework(self) -> Framework {
        [Framework::Oneflow, Framework::Paddle, Framework::Torch, Framework::Jax][self as usize]
    }

    fn example(self) -> &'static str {
        match self {
            Self::Sbp => "one of split_N, broadcast or partial_sum for each mesh axis",
            Self::DimsMapping => "a mesh axis number, or -1, for each tensor dim: 0,-1",
            Self::Placements => "one of S(N), R or P for each mesh axis",
            Self::Spec => "axis names or None for each tensor dim: P(('dp','tp'), None)",
        }
    }

    pub fn parse(self, text: &str) -> Result<Notation> {
        let parsed = term::parse(text).and_then(|terms| match self {
            Self::Sbp => terms.iter().map(sbp::parse).collect::<Option<_>>().map(Parsed::Sbp),
            Self::DimsMapping => DimsMapping::parse(&terms).map(Parsed::DimsMapping),
            Self::Placements => {
                terms.iter().map(placements::parse).collect::<Option<_>>().map(Parsed::Placements)
            }
            Self::Spec => spec::parse(&terms).map(Parsed::Spec),
        });
        let parsed = parsed.ok_or_else(|| {
            bad_layout(format!("cannot read `{text}` as {}", self.key()))
                .help(format!("write {}", self.example()))
        })?;
        Ok(Notation { written: text.to_owned(), parsed })
    }

    /// A config may give the notation as one string or as a list of its entries.
    pub fn read(self, value: &Value) -> Result<Notation> {
        fn spell(value: &Value) -> Result<String> {
            match &value.kind {
                Kind::Text(text) if text.is_empty() => Ok("None".to_owned()),
                Kind::Text(text) => Ok(text.clone()),
                Kind::Int(n) => Ok(n.to_string()),
                Kind::List(items) => {
                    items.iter().map(spell).collect::<Result<Vec<_>>>().map(words::list)
                }
                _ => Err(value.expected("text, or a list of entries")),
            }
        }
        self.parse(&spell(value)?).map_err(|error| error.at(&value.at))
    }

    pub fn print(self, layout: &Layout, grid: &Mesh) -> Printed {
        match self {
            Self::Sbp => sbp::print(layout, grid),
            Self::DimsMapping => dims_mapping::print(layout, grid),
            Self::Placements => placements::print(layout, grid),
            Self::Spec => spec::print(layout, grid),
        }
    }
}

impl Notation {
    /// OneFlow's notation: `split_0, broadcast`.
    pub fn sbp(text: &str) -> Result<Self> {
        Syntax::Sbp.parse(text)
    }

    /// Paddle's notation: `0, -1`.
    pub fn dims_mapping(text: &str) -> Result<Self> {
        Syntax::DimsMapping.parse(text)
    }

    /// DTensor's notation: `S(0), R`, or as PyTorch prints it.
    pub fn placements(text: &str) -> Result<Self> {
        Syntax::Placements.parse(text)
    }

    /// JAX's notation: `P(('y', 'x'), None)`.
    pub fn spec(text: &str) -> Result<Self> {
        Syntax::Spec.parse(text)
    }

    pub(crate) fn syntax(&self) -> Syntax {
        match self.parsed {
            Parsed::Sbp(_) => Syntax::Sbp,
            Parsed::DimsMapping(_) => Syntax::DimsMapping,
            Parsed::Placements(_) => Syntax::Placements,
            Parsed::Spec(_) => Syntax::Spec,
        }
    }

    pub(crate) fn as_dims_mapping(&self) -> Option<&DimsMapping> {
        match &self.parsed {
            Parsed::DimsMapping(mapping) => Some(mapping),
            _ => None,
        }
    }

    pub(super) fn as_sbp(&self) -> Option<&[Placement]> {
        match &self.parsed {
            Parsed::Sbp(placements) => Some(placements),
            _ => None,
        }
    }

    pub(crate) fn resolve(&self, shape: &[usize], grid: &Mesh) -> Result<Layout> {
        match &self.parsed {
            Parsed::Sbp(placements) => from_placements(placements, shape.len(), grid),
            Parsed::DimsMapping(mapping) => mapping.resolve(shape.len(), grid),
            Parsed::Placements(entries) => placements::resolve(entries, shape, grid),
            Parsed::Spec(dims) => spec::resolve(dims, shape.len(), grid),
        }
    }
}

impl fmt::Display for Notation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl Layout {
    /// `S(0),R`: the compact form for lists.
    pub fn short(&self, grid: &Mesh) -> String {
        words::join(grid.axes().map(|axis| placements::short(self, grid, axis)), ",")
    }
}

impl Printed {
    fn exact(text: String) -> Self {
        Self { text: Some(text), lost: None }
    }

    fn impossible(lost: String) -> Self {
        Self { text: None, lost: Some(lost) }
    }

    /// For the notations that go by tensor dim, and so have no word for a partial axis.
    fn by_dim(text: String, layout: &Layout, grid: &Mesh) -> Self {
        let axes = words::join(layout.partial.iter().map(|(axis, _)| grid.name(*axis)), ", ");
        let lost = (!axes.is_empty()).then(|| format!("cannot say that it is partial on {axes}"));
        segments_lost(layout).unwrap_or(Self { text: Some(text), lost })
    }
}

fn segments_lost(layout: &Layout) -> Option<Printed> {
    let dim = layout.dims.iter().position(|split| !split.segments.is_empty())?;
    Some(Printed::impossible(format!("cannot shard dim {dim} segment by segment")))
}

fn bad_layout(message: String) -> Diagnostic {
    Diagnostic::new(Code::BadLayout, message)
}

fn check_one_per_axis(syntax: Syntax, entries: usize, grid: &Mesh) -> Result<()> {
    if entries == grid.ndim() {
        return Ok(());
    }
    let (entries, axes) = (words::count(entries, "entry"), words::count(grid.ndim(), "mesh axis"));
    let names = words::join(grid.axes().map(|axis| grid.name(axis)), ", ");
    Err(bad_layout(format!("{} has {entries} for {axes}", syntax.key()))
        .help(format!("give one entry for each of: {names}")))
}

fn no_such_dim(dim: impl fmt::Display, ndim: usize) -> Diagnostic {
    bad_layout(format!("a tensor of {} has no dim {dim} to split", words::count(ndim, "dim")))
        .help("dims count from 0")
}
