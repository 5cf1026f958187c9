//! A weight's gradient as a job recorded it, on one rank or put together, and when two differ.

use std::collections::HashSet;

use candle_core::{DType, Device, Tensor};

use super::Step;
use super::capture::{GRADIENT, Rank, bad};
use crate::device::failed;
use crate::diagnostic::{Result, words};
use crate::exec::{self, Statistics};
use crate::layout::{Placement, Reduce, Sharding};

/// A gradient in 16 bits has the rounding of both passes in it.
const HALF_TOLERANCE: f64 = 0.2;
/// Errors that lean one way add up, so a sum may be off by this many times what the norm may.
const SUM_SLACK: f64 = 10.0;
/// The share of the tolerance, times the usual gradient, under which a gradient is all rounding.
const NOISE: f64 = 0.1;

pub(super) struct Gradient {
    pub shape: Vec<usize>,
    /// Of the values and of their squares. `None` if any is not finite.
    sums: Option<[f64; 2]>,
    values: Option<Tensor>,
}

/// What counts as rounding.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    /// As a share of a gradient's norm.
    tolerance: f64,
    /// A root mean square. Some gradients, such as a key bias's, are zero but for rounding.
    noise: f64,
}

fn elements(shape: &[usize]) -> f64 {
    shape.iter().map(|&len| len as f64).product()
}

impl Gradient {
    pub fn of(values: Tensor) -> Result<Self> {
        let Statistics { shape, sum, squares, nans, infinities, .. } = Statistics::of(&values)?;
        let sums = (nans + infinities == 0).then_some([sum, squares]);
        Ok(Self { shape, sums, values: Some(values) })
    }

    /// In words that follow the gradient's name and come before the other's source.
    pub fn difference(&self, wanted: &Self, rounding: Rounding) -> Result<Option<String>> {
        if self.shape != wanted.shape {
            let [got, wanted] = [&self.shape, &wanted.shape].map(words::dims);
            return Ok(Some(format!("has shape {got}, not {wanted} as")));
        }
        let ([sum, squares], [wanted_sum, wanted_squares]) = match (self.sums, wanted.sums) {
            (Some(sums), Some(wanted)) => (sums, wanted),
            (None, Some(_)) => return Ok(Some("is not finite, unlike the one".to_owned())),
            (Some(_), None) => return Ok(Some("is finite, unlike the one".to_owned())),
            (None, None) => return Ok(None),
        };
        let [norm, wanted_norm] = [squares, wanted_squares].map(f64::sqrt);
        if norm.max(wanted_norm) <= rounding.noise * elements(&self.shape).sqrt() {
            return Ok(None);
        }
        let allowed = rounding.tolerance * wanted_norm;
        let instead = |what: &str, got: f64, wanted: f64| {
            format!("has {what} {}, not {} as", words::number(got), words::number(wanted))
        };
        if (norm - wanted_norm).abs() > allowed {
            return Ok(Some(instead("norm", norm, wanted_norm)));
        }
        if let Some((got, wanted)) = self.values.as_ref().zip(wanted.values.as_ref()) {
            let error = Statistics::of(&(got - wanted).map_err(failed)?)?.squares.sqrt();
            let share = words::number(error / wanted_norm);
            return Ok(
                (error > allowed).then(|| format!("is off by {share} of its norm from the one"))
            );
        }
        let allowed = (SUM_SLACK * allowed).max(rounding.tolerance * wanted_sum.abs());
        Ok(((sum - wanted_sum).abs() > allowed).then(|| instead("sum", sum, wanted_sum)))
    }
}

impl Step {
    pub(super) fn gradient_rounding(&self, is_half: bool) -> Rounding {
        let tolerance = if is_half { HALF_TOLERANCE } else { exec::TOLERANCE };
        let size = |(rank, name): (&Rank, &String)| {
            let Gradient { shape, sums, .. } = self.gradient_sums(rank, name).ok()?;
            Some((sums?[1] / elements(&shape)).sqrt()).filter(|&size| size > 0.0)
        };
        let sampled = self.ranks.values().find(|rank| !rank.gradients.is_empty());
        let all =
            sampled.into_iter().flat_map(|rank| rank.gradients.keys().map(move |it| (rank, it)));
        let mut sizes: Vec<_> = all.filter_map(size).collect();
        sizes.sort_by(f64::total_cmp);
        let usual = sizes.get(sizes.len() / 2).copied().unwrap_or(0.0);
        Rounding { tolerance, noise: NOISE * tolerance * usual }
    }

    /// This and the methods below take a rank that has recorded the gradient.
    pub(super) fn gradient_sharding(&self, rank: &Rank, name: &str) -> Result<Sharding> {
        self.sharding(rank, name, &rank.gradients[name])
    }

    /// The local tensor, from the index alone.
    pub(super) fn gradient_sums(&self, rank: &Rank, name: &str) -> Result<Gradient> {
        let shard = self.gradient_sharding(rank, name)?.shard(rank.rank);
        let shape = shard.map(|shard| shard.shape()).unwrap_or_default();
        Ok(Gradient { shape, sums: rank.gradients[name].sums, values: None })
    }

    fn local_gradient(&self, rank: &Rank, name: &str) -> Result<Gradient> {
        let described = self.gradient_sums(rank, name)?;
        match rank.value(&format!("{GRADIENT}{name}"))? {
            None => Ok(described),
            Some(values) if values.dims() == described.shape => {
                Gradient::of(values.to_dtype(DType::F32).map_err(failed)?)
            }
            Some(_) => Err(bad(
                &rank.file,
                format!("the gradient of {name} has another shape than its placements give"),
            )),
        }
    }

    /// The rank's shard, with any pending sum made. `None` if a term of that was not kept.
    pub(super) fn gradient_on(&self, rank: &Rank, name: &str) -> Result<Option<Gradient>> {
        let sharding = self.gradient_sharding(rank, name)?;
        let (grid, mut holders, mut divisor) = (sharding.grid(), vec![rank.rank], 1);
        for axis in grid.axes() {
            match sharding.layout.placement(axis) {
                Placement::Partial(Reduce::Sum) => {}
                Placement::Partial(Reduce::Avg) => divisor *= grid.size(axis),
                Placement::Partial(_) => return Ok(None),
                Placement::Replicate | Placement::Shard(_) => continue,
            }
            let Some(axis) = self.mesh.find(grid.name(axis)) else { continue };
            let peers =
                |holder| (0..self.mesh.size(axis)).map(move |at| self.mesh.moved(holder, axis, at));
            holders = holders.into_iter().flat_map(peers).collect();
        }
        if holders.len() == 1 {
            return self.local_gradient(rank, name).map(Some);
        }
        let mut terms = Vec::new();
        for holder in holders {
            let holder = self.ranks.get(&holder).filter(|it| it.gradients.contains_key(name));
            let term = holder.map(|holder| self.local_gradient(holder, name)).transpose()?;
            let Some(values) = term.and_then(|term| term.values) else { return Ok(None) };
            terms.push(values);
        }
        let total = terms[1..].iter().try_fold(terms[0].clone(), |total, term| total + term);
        Gradient::of(total.and_then(|total| total / divisor as f64).map_err(failed)?).map(Some)
    }

    /// The shards of `rank`'s stage put together, with values if all have them. `None` if one is missing.
    pub(super) fn whole_gradient(&self, rank: &Rank, name: &str) -> Result<Option<Gradient>> {
        let sharding = self.gradient_sharding(rank, name)?;
        let (mut seen, mut shards) = (HashSet::new(), Vec::new());
        for holder in self.ranks.values().filter(|holder| holder.gradients.contains_key(name)) {
            let Some(position) = sharding.submesh.position_of(holder.rank) else { continue };
            if sharding.shard_at(position).shape().contains(&0) {
                continue;
            } else if seen.insert(sharding.shard_at(position).ranges) {
                shards.extend(self.gradient_on(holder, name)?.map(|shard| (position, shard)));
            }
        }
        let held: f64 = shards.iter().map(|(_, shard)| elements(&shard.shape)).sum();
        if shards.is_empty() || held != elements(&sharding.shape) {
            return Ok(None);
        }
        let sums = shards.iter().try_fold([0.0; 2], |[sum, squares], (_, shard)| {
            shard.sums.map(|sums| [sum + sums[0], squares + sums[1]])
        });
        let values: Option<Vec<_>> =
            shards.into_iter().map(|(position, shard)| Some((position, shard.values?))).collect();
        let values = values.map(|shards| joined(&shards, &sharding)).transpose().map_err(failed)?;
        Ok(Some(Gradient { shape: sharding.shape, sums, values }))
    }
}

/// Sharding the elements' numbers shows where each shard's elements belong.
fn joined(shards: &[(usize, Tensor)], sharding: &Sharding) -> candle_core::Result<Tensor> {
    let (shape, count) = (&sharding.shape[..], sharding.shape.iter().product());
    let numbers = Tensor::arange(0, count as i64, &Device::Cpu)?.reshape(shape)?;
    let mut whole = vec![0f32; count];
    for (position, shard) in shards {
        let places = exec::piece(&numbers, sharding, *position)?.flatten_all()?.to_vec1::<i64>()?;
        for (place, value) in places.into_iter().zip(shard.flatten_all()?.to_vec1()?) {
            whole[place as usize] = value;
        }
    }
    Tensor::from_vec(whole, shape, &Device::Cpu)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUNDING: Rounding = Rounding { tolerance: 1e-3, noise: 1e-4 };

    fn difference(got: [f32; 2], wanted: [f32; 2], has_values: bool) -> Option<String> {
        let [mut got, wanted] = [got, wanted]
            .map(|values| Gradient::of(Tensor::new(&values, &Device::Cpu).unwrap()).unwrap());
        got.values.take_if(|_| !has_values);
        got.difference(&wanted, ROUNDING).unwrap()
    }

    #[test]
    fn sums_show_a_scale_or_a_sign_and_only_values_show_a_swap() {
        assert_eq!(difference([6.0, 8.0], [3.0, 4.0], false).unwrap(), "has norm 10, not 5 as");
        assert_eq!(difference([-3.0, 4.0], [3.0, 4.0], false).unwrap(), "has sum 1, not 7 as");
        assert_eq!(difference([4.0, 3.0], [3.0, 4.0], false), None);
        assert!(difference([4.0, 3.0], [3.0, 4.0], true).unwrap().starts_with("is off by 0.28"));
    }

    #[test]
    fn rounding_is_no_difference_even_where_it_is_all_there_is() {
        assert_eq!(difference([3.001, 4.0], [3.0, 4.0], true), None);
        assert_eq!(difference([1e-8, -3e-8], [0.0, 1e-8], true), None);
        assert!(difference([1.0, 0.0], [0.0, 1e-8], true).is_some());
        assert!(difference([f32::NAN, 0.0], [0.0, 1e-8], true).is_some());
    }
}
