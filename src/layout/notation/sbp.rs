//! OneFlow: split, broadcast or partial_sum for each mesh axis.

use super::term::{Term, argument};
use super::{Printed, Syntax, check_one_per_axis, no_such_dim, segments_lost};
use crate::diagnostic::{Result, words};
use crate::layout::{Layout, Mesh, Placement, Reduce};

pub fn parse(term: &Term) -> Option<Placement> {
    let (name, args) = term.call()?;
    match (name.as_str(), args) {
        ("broadcast" | "b", []) => Some(Placement::Replicate),
        ("partial_sum" | "p", []) => Some(Placement::Partial(Reduce::Sum)),
        ("split" | "s", [_]) => argument(args, 0, &["dim", "axis"])?.number().map(Placement::Shard),
        (_, []) => name
            .strip_prefix("split_")
            .or(name.strip_prefix('s'))?
            .parse()
            .ok()
            .map(Placement::Shard),
        _ => None,
    }
}

pub fn from_placements(placements: &[Placement], ndim: usize, grid: &Mesh) -> Result<Layout> {
    check_one_per_axis(Syntax::Sbp, placements.len(), grid)?;
    let mut layout = Layout::replicated(ndim);
    for (axis, placement) in grid.axes().zip(placements) {
        match *placement {
            Placement::Replicate => {}
            Placement::Partial(reduce) => layout.partial.push((axis, reduce)),
            Placement::Shard(dim) => {
                layout.dims.get_mut(dim).ok_or_else(|| no_such_dim(dim, ndim))?.axes.push(axis);
            }
        }
    }
    Ok(layout)
}

pub fn sbp_name(placement: Placement) -> String {
    match placement {
        Placement::Replicate => "broadcast".to_owned(),
        Placement::Partial(reduce) => format!("partial_{}", reduce.name()),
        Placement::Shard(dim) => format!("split_{dim}"),
    }
}

pub fn print(layout: &Layout, grid: &Mesh) -> Printed {
    for (dim, split) in layout.dims.iter().enumerate() {
        let cutting: Vec<_> = split.axes.iter().filter(|&&axis| grid.size(axis) > 1).collect();
        if !cutting.is_sorted() {
            let order = words::join(cutting.iter().map(|&&axis| grid.name(axis)), " before ");
            return Printed::impossible(format!("cannot shard dim {dim} by {order}"));
        }
    }
    if let Some((_, reduce)) = layout.partial.iter().find(|(_, reduce)| *reduce != Reduce::Sum) {
        return Printed::impossible(format!("has no partial {}", reduce.name()));
    }
    let text = words::list(grid.axes().map(|axis| sbp_name(layout.placement(axis))));
    segments_lost(layout).unwrap_or(Printed::exact(text))
}
