//! A value of a run, as one rank has it.

use candle_core::{DType, Tensor};

use super::{Run, mesh};
use crate::device::{failed, math};
use crate::plan::ValueId;

/// How a value is looked at, for one rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vantage {
    /// In the unsharded run of that rank's batch.
    Unsharded,
    Shard,
    /// The shard, with any pending reduction made, less its piece of the unsharded value.
    Difference,
    /// The shard, less that of another rank.
    Minus(usize),
}

impl Run {
    /// A value that the run [`Self::holds`], or why there is none to show.
    pub fn get(
        &self,
        value: ValueId,
        rank: usize,
        vantage: Vantage,
    ) -> std::result::Result<Tensor, String> {
        math::widened(&self.as_held(value, rank, vantage)?).map_err(|error| failed(error).message)
    }

    fn as_held(&self, value: ValueId, rank: usize, vantage: Vantage) -> Result<Tensor, String> {
        if let Vantage::Minus(other) = vantage {
            let (shard, others) =
                (self.get(value, rank, Vantage::Shard)?, self.get(value, other, Vantage::Shard)?);
            let difference = || shard.to_dtype(DType::F32)? - others.to_dtype(DType::F32)?;
            return difference().map_err(|_| "the two ranks' shards differ in shape".to_owned());
        }
        let (index, position) = self
            .locate(rank)
            .ok_or_else(|| format!("rank {rank} is not among those that are run"))?;
        let (pass, held) =
            (&self.passes[index], self.held(value).get(index).ok_or("it has not been computed")?);
        if vantage == Vantage::Unsharded {
            return Ok(held.whole.clone());
        }
        let (shards, sharding) = (
            held.shards.as_ref().ok_or("the sharded run failed before it was made")?,
            pass.sharding(value),
        );
        let seen = || {
            let mut seen = shards[position].clone();
            if vantage == Vantage::Difference {
                let (shard, piece) = (
                    &mesh::reduced(shards, &sharding)?[position],
                    mesh::piece(&held.whole, &sharding, position)?,
                );
                seen = (shard.to_dtype(DType::F32)? - piece.to_dtype(DType::F32)?)?;
            }
            // A lane keeps the weights that the data axes shard in one piece.
            let stored = pass.plan.sharding(pass.plan.flow.value(value));
            let nests = stored
                .layout
                .dims
                .iter()
                .zip(&sharding.layout.dims)
                .all(|(all, in_lane)| all.axes.starts_with(&in_lane.axes));
            match pass.replica.is_some() && stored.shape == sharding.shape {
                true if !nests && vantage == Vantage::Shard => {
                    mesh::piece(&held.whole, &stored, pass.on_full_grid(position))
                }
                true if !nests => Ok(seen),
                true => mesh::narrowed(
                    &seen,
                    &crate::layout::Sharding { layout: sharding.layout.clone(), ..stored.clone() },
                    &stored,
                    pass.on_full_grid(position),
                ),
                false => Ok(seen),
            }
        };
        seen().map_err(|_| "the shard has another shape than its piece of the whole".to_owned())
    }

    /// Which part of a value a rank holds. Rows are counted over all data ranks.
    pub fn shard_of(&self, value: ValueId, rank: usize) -> Option<crate::layout::Shard> {
        let (index, position) = self.locate(rank)?;
        let pass = &self.passes[index];
        Some(pass.plan.sharding(pass.plan.flow.value(value)).shard_at(pass.on_full_grid(position)))
    }

    /// How far a rank is from the unsharded run, as a share of the values. `None` if it has another shape.
    pub fn distance(&self, value: ValueId, rank: usize) -> Option<f64> {
        let (index, position) = self.locate(rank)?;
        let (held, sharding) = (self.held(value).get(index)?, self.passes[index].sharding(value));
        let (shard, piece) = (
            mesh::reduced(held.shards.as_ref()?, &sharding).ok()?.swap_remove(position),
            mesh::piece(&held.whole, &sharding, position).ok()?,
        );
        let found = (shard.dims() == piece.dims())
            .then(|| super::difference(&shard, &piece, &[]).ok())??;
        // A sound value was judged on the scale of its operands.
        Some(if held.is_suspect { found.relative } else { found.relative.min(super::TOLERANCE) })
    }
}
