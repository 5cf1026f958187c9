//! The virtual mesh: cutting a tensor into each rank's shard, and the collectives between them.
//!
//! Shards go by position. Ranks that hold equal values share one tensor, and so share its work.

use std::collections::HashMap;
use std::ops::Range;

use candle_core::{Result, Tensor, TensorId, bail};

use crate::device::math;
use crate::layout::{AxisSet, Exchange, Layout, Placement, Reduce, Sharding};

/// What the rank at `position` holds of `whole`, leaving aside that it may be partial.
pub fn piece(whole: &Tensor, sharding: &Sharding, position: usize) -> Result<Tensor> {
    let mut dims = (0..sharding.shape.len()).filter(|&dim| sharding.pieces(dim) > 1);
    dims.try_fold(whole.clone(), |held, dim| take(&held, dim, sharding.ranges(dim, position)))
}

fn take(tensor: &Tensor, dim: usize, ranges: Vec<Range<usize>>) -> Result<Tensor> {
    let parts = ranges.into_iter().map(|range| tensor.narrow(dim, range.start, range.len()));
    join(parts.collect::<Result<_>>()?, dim)
}

fn join(mut parts: Vec<Tensor>, dim: usize) -> Result<Tensor> {
    if parts.iter().any(|part| part.elem_count() > 0) {
        parts.retain(|part| part.dims().get(dim) != Some(&0));
    }
    // candle can trip over an empty view that starts past the end of its storage.
    let joined = Tensor::cat(&parts, dim)?;
    if joined.elem_count() == 0 { joined.zeros_like() } else { Ok(joined) }
}

pub fn distribute(whole: &Tensor, sharding: &Sharding) -> Result<Vec<Tensor>> {
    let mut now = Sharding { layout: Layout::replicated(sharding.shape.len()), ..sharding.clone() };
    let mut shards = vec![whole.clone(); sharding.grid().ranks()];
    let grid = sharding.grid();
    for hop in now.layout.route(&sharding.layout, |a, b| grid.origin(a) == grid.origin(b)) {
        let next = Sharding { layout: hop.layout, ..sharding.clone() };
        let is_sum = next.layout.placement_on(hop.axes) == Placement::Partial(Reduce::Sum)
            && whole.dtype().is_float()
            && shards.iter().all(|shard| shard.elem_count() > 0);
        // With zeros for all terms but one, an op that is not linear could still give the right
        // sum.
        let term = |(position, held): (usize, &Tensor)| {
            held * *[2.0, -1.0].get(grid.place_in_group(position, hop.axes)).unwrap_or(&0.0)
        };
        shards = match is_sum {
            true => shards.iter().enumerate().map(term).collect::<Result<_>>()?,
            false => exchange(&shards, &now, &next, hop.exchange, hop.axes)?,
        };
        now = next;
    }
    Ok(shards)
}

/// The shards with every pending reduction made.
pub fn reduced(shards: &[Tensor], sharding: &Sharding) -> Result<Vec<Tensor>> {
    let mut owed = sharding.layout.partial.iter();
    owed.try_fold(shards.to_vec(), |shards, &(axis, _)| {
        collect(&shards, sharding, [axis].into_iter().collect())
    })
}

pub fn exchange(
    shards: &[Tensor],
    from: &Sharding,
    to: &Sharding,
    kind: Exchange,
    axes: AxisSet,
) -> Result<Vec<Tensor>> {
    let between = Sharding { layout: from.layout.clone().without(axes), ..from.clone() };
    let whole =
        if kind == Exchange::Slice { shards.to_vec() } else { collect(shards, from, axes)? };
    let mut made: HashMap<(TensorId, usize, Vec<Range<usize>>), Tensor> = HashMap::new();
    let keep = |(position, held): (usize, &Tensor)| {
        let (coord, placement) =
            (to.grid().place_in_group(position, axes), to.layout.placement_on(axes));
        let wanted = match placement {
            Placement::Shard(dim) => {
                within(&between.ranges(dim, position), to.ranges(dim, position))
            }
            Placement::Partial(Reduce::Sum | Reduce::Product) if coord > 0 => Vec::new(),
            _ => return Ok(held.clone()),
        };
        let key = (held.id(), coord, wanted.clone());
        if !made.contains_key(&key) {
            let shard = match placement {
                Placement::Shard(dim) => take(held, dim, wanted)?,
                Placement::Partial(Reduce::Product) => held.ones_like()?,
                _ => held.zeros_like()?,
            };
            made.insert(key.clone(), shard);
        }
        Ok(made[&key].clone())
    };
    whole.iter().enumerate().map(keep).collect()
}

/// Of a shard under `from`, the part that the same position holds under `to`.
pub fn narrowed(shard: &Tensor, from: &Sharding, to: &Sharding, position: usize) -> Result<Tensor> {
    let mut dims = (0..to.shape.len()).filter(|&dim| from.pieces(dim) != to.pieces(dim));
    dims.try_fold(shard.clone(), |held, dim| {
        take(&held, dim, within(&from.ranges(dim, position), to.ranges(dim, position)))
    })
}

/// The other way round, with zeros for what the position does not hold.
pub fn widened(shard: &Tensor, from: &Sharding, to: &Sharding, position: usize) -> Result<Tensor> {
    let mut dims = (0..to.shape.len()).filter(|&dim| from.pieces(dim) != to.pieces(dim));
    dims.try_fold(shard.clone(), |held, dim| {
        let (inner, outer) = (&from.ranges(dim, position)[0], &to.ranges(dim, position)[0]);
        held.pad_with_zeros(dim, inner.start - outer.start, outer.end - inner.end)
    })
}

/// Where the indices `wanted` lie in a shard that holds the indices `held`.
fn within(held: &[Range<usize>], wanted: Vec<Range<usize>>) -> Vec<Range<usize>> {
    let local = |index: usize| {
        held.iter().map(|range| range.len().min(index.saturating_sub(range.start))).sum::<usize>()
    };
    wanted.into_iter().map(|range| local(range.start)..local(range.start) + range.len()).collect()
}

/// An all_reduce or an all_gather: afterwards the ranks along `axes` hold the same.
fn collect(shards: &[Tensor], sharding: &Sharding, axes: AxisSet) -> Result<Vec<Tensor>> {
    let (grid, placement) = (sharding.grid(), sharding.layout.placement_on(axes));
    let in_order: Vec<_> = match placement {
        Placement::Shard(dim) => sharding.layout.dims[dim]
            .axes
            .iter()
            .copied()
            .filter(|&axis| axes.contains(axis))
            .collect(),
        _ => axes.iter().collect(),
    };
    let mut made: HashMap<Vec<TensorId>, Tensor> = HashMap::new();
    let of_position = |position| {
        let peers = grid.group_of(position, in_order.iter().copied());
        let key: Vec<_> = peers.iter().map(|&peer| shards[peer].id()).collect();
        if !made.contains_key(&key) {
            let result = match placement {
                Placement::Replicate => return Ok(shards[position].clone()),
                Placement::Partial(reduce) => {
                    combine(peers.iter().map(|&peer| &shards[peer]), reduce)?
                }
                Placement::Shard(dim) => gather(shards, sharding, &peers, dim)?,
            };
            made.insert(key.clone(), result);
        }
        Ok(made[&key].clone())
    };
    (0..shards.len()).map(of_position).collect()
}

/// Shards of two shapes fail, and are not broadcast.
pub fn sum(one: &Tensor, other: &Tensor) -> Result<Tensor> {
    match one.dims() == other.dims() {
        true if one.elem_count() == 0 => Ok(one.clone()),
        true => math::add(one, other),
        false => one + other,
    }
}

fn combine<'a>(
    mut terms: impl ExactSizeIterator<Item = &'a Tensor>,
    reduce: Reduce,
) -> Result<Tensor> {
    let count = terms.len();
    let Some(first) = terms.next() else { bail!("an axis has no ranks") };
    // CUDA refuses to launch a kernel on nothing.
    if first.elem_count() == 0 {
        return Ok(first.clone());
    }
    let total = terms.try_fold(first.clone(), |total, term| match reduce {
        Reduce::Sum | Reduce::Avg => sum(&total, term),
        Reduce::Product => total * term,
        Reduce::Max => total.maximum(term),
        Reduce::Min => total.minimum(term),
    })?;
    if reduce == Reduce::Avg && total.dtype().is_float() { total / count as f64 } else { Ok(total) }
}

fn gather(shards: &[Tensor], sharding: &Sharding, peers: &[usize], dim: usize) -> Result<Tensor> {
    if sharding.layout.dims[dim].segments.is_empty() {
        return join(peers.iter().map(|&peer| shards[peer].clone()).collect(), dim);
    }
    let mut parts = Vec::new();
    for &peer in peers {
        let mut start = 0;
        for (segment, range) in sharding.ranges(dim, peer).into_iter().enumerate() {
            parts.push(((segment, range.start), shards[peer].narrow(dim, start, range.len())?));
            start += range.len();
        }
    }
    parts.sort_by_key(|(place, _)| *place);
    join(parts.into_iter().map(|(_, part)| part).collect(), dim)
}
