//! Paddle: for each tensor dim, the mesh axis that shards it, or -1.

use std::fmt;

use super::Printed;
use super::term::Term;
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::layout::{Layout, Mesh, MeshAxis};

/// Kept as written, valid or not. A dim lists several axes in Paddle's `multi_dims_mapping`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DimsMapping(Vec<Vec<i64>>);

impl DimsMapping {
    pub(super) fn parse(terms: &[Term]) -> Option<Self> {
        let dim = |term: &Term| match term {
            Term::List(axes) => axes.iter().map(Term::number).collect(),
            _ => term.number().map(|axis| if axis == -1 { Vec::new() } else { vec![axis] }),
        };
        terms.iter().map(dim).collect::<Option<_>>().map(Self)
    }

    pub fn of(layout: &Layout) -> Self {
        let numbers = |axes: &[MeshAxis]| axes.iter().map(|axis| axis.0 as i64).collect();
        Self(layout.dims.iter().map(|split| numbers(&split.axes)).collect())
    }

    /// Applies Paddle's three rules in Paddle's order, and names the first that fails.
    pub fn resolve(&self, ndim: usize, grid: &Mesh) -> Result<Layout> {
        if self.0.len() != ndim {
            let (entries, dims) = (words::count(self.0.len(), "entry"), words::count(ndim, "dim"));
            let message = format!("dims_mapping {self} has {entries}, but the tensor has {dims}");
            return Err(Diagnostic::new(Code::DimsMappingRank, message)
                .help("give one entry for each tensor dim; -1 leaves a dim unsharded"));
        }
        let uses =
            self.0.iter().enumerate().flat_map(|(dim, axes)| axes.iter().map(move |&a| (dim, a)));
        let uses: Vec<_> = uses.collect();
        if let Some((dim, axis)) = uses.iter().find(|(_, a)| !(0..grid.ndim() as i64).contains(a)) {
            let axes = words::count(grid.ndim(), "axis");
            let message = format!(
                "dims_mapping {self} puts dim {dim} on axis {axis}, but the mesh has {axes}"
            );
            let legal = grid.axes().map(|axis| format!(", {} ({})", axis.0, grid.name(axis)));
            return Err(Diagnostic::new(Code::DimsMappingRange, message)
                .help(format!("use one of -1 (unsharded){}", legal.collect::<String>())));
        }
        let mut layout = Layout::replicated(ndim);
        for (dim, number) in uses {
            let axis = MeshAxis(number as usize);
            if let Some(first) = layout.dims.iter().position(|split| split.axes.contains(&axis)) {
                let name = grid.name(axis);
                let message = format!(
                    "dims_mapping {self} uses axis {number} (`{name}`) \
                     for dim {first} and again for dim {dim}"
                );
                return Err(Diagnostic::new(Code::DimsMappingReuse, message)
                    .help("a mesh axis can shard only one dim: set one of the two to -1"));
            }
            layout.dims[dim].axes.push(axis);
        }
        Ok(layout)
    }

    fn is_flat(&self) -> bool {
        self.0.iter().all(|axes| axes.len() <= 1 && axes != &[-1])
    }
}

impl fmt::Display for DimsMapping {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&match self.is_flat() {
            true => words::list(self.0.iter().map(|axes| axes.first().unwrap_or(&-1))),
            false => words::list(self.0.iter().map(words::list)),
        })
    }
}

pub fn print(layout: &Layout, grid: &Mesh) -> Printed {
    let mapping = DimsMapping::of(layout);
    let mut printed = Printed::by_dim(mapping.to_string(), layout, grid);
    if !mapping.is_flat() {
        printed.lost.get_or_insert_with(|| "needs the multi_dims_mapping form".to_owned());
    }
    printed
}
