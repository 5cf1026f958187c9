//! JAX: for each tensor dim, the names of the axes that shard it, outermost first.

use super::term::Term;
use super::{Printed, bad_layout};
use crate::diagnostic::{Result, words};
use crate::layout::{Layout, Mesh, Placement, Split};

pub fn parse(terms: &[Term]) -> Option<Vec<Vec<String>>> {
    let dims = match terms.first().and_then(Term::call) {
        Some((name, args)) if terms.len() == 1 && (name == "p" || name == "partitionspec") => args,
        _ => terms,
    };
    let name = |term: &Term| term.word().map(str::to_owned);
    let dim = |term: &Term| match term {
        Term::List(names) => names.iter().map(name).collect(),
        _ if term.word()?.eq_ignore_ascii_case("none") => Some(Vec::new()),
        _ => Some(vec![name(term)?]),
    };
    dims.iter().map(dim).collect()
}

pub fn resolve(dims: &[Vec<String>], ndim: usize, grid: &Mesh) -> Result<Layout> {
    if dims.len() > ndim {
        let (entries, dims) = (words::count(dims.len(), "entry"), words::count(ndim, "dim"));
        return Err(bad_layout(format!("the spec has {entries}, but the tensor has {dims}"))
            .help("give at most one entry for each tensor dim"));
    }
    let mut layout = Layout::replicated(ndim);
    for (dim, names) in dims.iter().enumerate() {
        for name in names {
            let axis = grid.find(name).ok_or_else(|| {
                bad_layout(format!(
                    "a tensor cannot be sharded on `{name}`: its stage has no such axis"
                ))
                .help(words::suggest(name, grid.axes().map(|axis| grid.name(axis))))
            })?;
            if layout.placement(axis) != Placement::Replicate {
                return Err(bad_layout(format!("the spec uses axis `{name}` twice"))
                    .help("a mesh axis can shard only one dim: remove one of the two"));
            }
            layout.dims[dim].axes.push(axis);
        }
    }
    Ok(layout)
}

pub fn print(layout: &Layout, grid: &Mesh) -> Printed {
    let entry = |split: &Split| {
        let names = words::join(split.axes.iter().map(|&a| format!("'{}'", grid.name(a))), ", ");
        match split.axes.len() {
            0 => "None".to_owned(),
            1 => names,
            _ => format!("({names})"),
        }
    };
    let text = format!("P({})", words::join(layout.dims.iter().map(entry), ", "));
    Printed::by_dim(text, layout, grid)
}
