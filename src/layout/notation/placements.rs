//! DTensor: Shard, Replicate or Partial for each mesh axis. Paddle's variants are read too.

use super::term::{Term, argument};
use super::{AxisNotation, Printed, Syntax, bad_layout, check_one_per_axis, no_such_dim};
use crate::diagnostic::{Result, words};
use crate::layout::stages::python_index;
use crate::layout::{Framework, Layout, Mesh, MeshAxis, Placement, Reduce, Split};

const MAX_SEGMENTS: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Replicate,
    Partial(Reduce),
    Shard { dim: i64, split_factor: usize, order: Option<usize> },
}

pub fn parse(term: &Term) -> Option<Entry> {
    let (name, args) = term.call()?;
    match name.trim_start_matches('_') {
        "r" | "replicate" if args.is_empty() => Some(Entry::Replicate),
        "maskpartial" | "maskp" => Some(Entry::Partial(Reduce::Sum)),
        "p" | "partial" => {
            let reduce = argument(args, 0, &["reduce_op"]).map_or(Some("sum"), Term::word)?;
            Reduce::ALL.into_iter().find(|known| known.name() == reduce).map(Entry::Partial)
        }
        "s" | "shard" | "stridedshard" => {
            // Only the strided form takes its factor by position.
            let position = if name == "s" || name == "shard" { usize::MAX } else { 1 };
            let factor = argument(args, position, &["sf", "split_factor"]);
            let order = argument(args, usize::MAX, &["shard_order"]);
            let all_read = args.len() == 1 + factor.iter().chain(&order).count();
            all_read.then_some(Entry::Shard {
                dim: argument(args, 0, &["dim"])?.number()?,
                split_factor: factor.map_or(Some(1), Term::number).filter(|&n| n > 0)?,
                order: order.map_or(Some(None), |order| order.number().map(Some))?,
            })
        }
        _ => None,
    }
}

pub fn resolve(entries: &[Entry], shape: &[usize], grid: &Mesh) -> Result<Layout> {
    check_one_per_axis(Syntax::Placements, entries.len(), grid)?;
    let mut layout = Layout::replicated(shape.len());
    // Backwards, because a split factor speaks of the axes that come later in the mesh.
    for axis in grid.axes().rev() {
        match entries[axis.0] {
            Entry::Replicate => {}
            Entry::Partial(reduce) => layout.partial.insert(0, (axis, reduce)),
            Entry::Shard { dim, split_factor, .. } => {
                let dim =
                    python_index(dim, shape.len()).ok_or_else(|| no_such_dim(dim, shape.len()))?;
                add_axis(&mut layout.dims[dim], shape[dim], axis, split_factor, grid)?;
            }
        }
    }
    for split in &mut layout.dims {
        split.axes.sort_by_key(|axis| match entries[axis.0] {
            Entry::Shard { order, .. } => order,
            _ => None,
        });
    }
    Ok(layout)
}

/// A factor that equals the sizes of later axes means "after those"; one alone means segments.
fn add_axis(
    split: &mut Split,
    len: usize,
    axis: MeshAxis,
    factor: usize,
    grid: &Mesh,
) -> Result<()> {
    let ways = |n: usize| split.axes[..n].iter().map(|&outer| grid.size(outer)).product::<usize>();
    match (0..=split.axes.len()).find(|&n| ways(n) == factor) {
        Some(n) if split.segments.is_empty() => split.axes.insert(n, axis),
        None if split.axes.is_empty() && factor <= MAX_SEGMENTS => {
            let segment = |i| Framework::Torch.cut(&(0..len), factor, i).len();
            *split = Split { axes: vec![axis], segments: (0..factor).map(segment).collect() };
        }
        _ => {
            let name = grid.name(axis);
            let message =
                format!("the shard on `{name}` does not fit how other axes shard the dim");
            return Err(bad_layout(message).help(format!(
                "a split factor must equal the size of later axes on its dim, \
                 or be the dim's only shard (up to {MAX_SEGMENTS})"
            )));
        }
    }
    Ok(())
}

fn split_factor(split: &Split, grid: &Mesh, axis: MeshAxis) -> usize {
    let outer = split.axes.iter().take_while(|&&outer| outer != axis);
    let later: usize =
        outer.filter(|&&outer| outer > axis).map(|&outer| grid.size(outer)).product();
    later * split.segments.len().max(1)
}

pub fn short(layout: &Layout, grid: &Mesh, axis: MeshAxis) -> String {
    match layout.placement(axis) {
        Placement::Shard(dim) if split_factor(&layout.dims[dim], grid, axis) > 1 => {
            format!("_S({dim},{})", split_factor(&layout.dims[dim], grid, axis))
        }
        placement => AxisNotation::from(placement).to_string(),
    }
}

pub fn print(layout: &Layout, grid: &Mesh) -> Printed {
    let entry = |axis| match layout.placement(axis) {
        Placement::Replicate => "Replicate()".to_owned(),
        Placement::Partial(Reduce::Sum) => "Partial()".to_owned(),
        Placement::Partial(reduce) => format!("Partial('{}')", reduce.name()),
        Placement::Shard(dim) => match split_factor(&layout.dims[dim], grid, axis) {
            1 => format!("Shard({dim})"),
            factor => format!("_StridedShard({dim}, split_factor={factor})"),
        },
    };
    let comma = if grid.ndim() == 1 { "," } else { "" };
    Printed::exact(format!("({}{comma})", words::join(grid.axes().map(entry), ", ")))
}
