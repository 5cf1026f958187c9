//! PyTorch's `DistributedSampler` and accelerate's sharded batches, with direct access to any batch.
//!
//! Both deal out the *places* of one shuffled list, starting it again if it runs out.

use std::sync::{Arc, Mutex};

use rand_mt::Mt;

use super::mixer::MAX_DRAWS;
use crate::data::{LoaderConfig, Samples};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::memory;

/// Trainer sorts at most this many steps' rows at a time.
const MAX_STEPS_IN_GROUP: usize = 50;
/// From this many rows on, `torch.randperm` uses another algorithm.
const INSIDE_OUT_FROM: usize = (u32::MAX / 20) as usize;

#[derive(Debug)]
pub struct Shuffled {
    rows: usize,
    replicas: usize,
    settings: LoaderConfig,
    /// The samples, if they are grouped by length.
    grouped: Option<Arc<Samples>>,
    /// The last shuffle, under its epoch.
    shuffled: Mutex<Option<(usize, Arc<Vec<u32>>)>>,
}

impl Shuffled {
    pub fn new(rows: usize, replicas: usize, settings: &LoaderConfig) -> Self {
        Self {
            rows,
            replicas,
            settings: settings.clone(),
            grouped: None,
            shuffled: Mutex::default(),
        }
    }

    pub fn grouping(self, grouped: Option<Arc<Samples>>) -> Self {
        Self { grouped, ..self }
    }

    /// How many places an epoch deals, over all replicas.
    pub fn dealt(&self) -> usize {
        let LoaderConfig { batch_size, drop_last, sampler_drop_last, .. } = self.settings;
        let round = self.replicas * batch_size;
        let whole = |items: usize, unit: usize, drop: bool| {
            if drop { items / unit * unit } else { items.next_multiple_of(unit) }
        };
        let even = match self.settings.deals_batches() {
            true if self.replicas > 1 => whole(self.rows, round, drop_last),
            true => self.rows,
            false => whole(self.rows, self.replicas, sampler_drop_last),
        };
        if drop_last { whole(even, round, true) } else { even }
    }

    /// For each replica, in an epoch.
    pub fn batches(&self) -> usize {
        self.dealt().div_ceil(self.replicas * self.settings.batch_size)
    }

    /// The key that would drop rows instead of repeating some, if that leaves any.
    pub fn dropping_key(&self) -> Option<&'static str> {
        let (key, fewest) = if self.settings.deals_batches() {
            ("drop_last", self.settings.batch_size)
        } else {
            ("sampler_drop_last", 1)
        };
        (self.rows >= fewest * self.replicas).then_some(key)
    }

    fn place(&self, batch: usize, replica: usize, slot: usize) -> usize {
        match self.settings.deals_batches() {
            true => (batch * self.replicas + replica) * self.settings.batch_size + slot,
            false => (batch * self.settings.batch_size + slot) * self.replicas + replica,
        }
    }

    /// The rows of one batch. `index` must be less than `batches()`.
    pub fn batch(&self, epoch: usize, index: usize, replica: usize) -> Result<Vec<usize>> {
        let order = self.settings.shuffle.then(|| self.order(epoch)).transpose()?;
        let dealt = self.dealt();
        let places = (0..self.settings.batch_size)
            .map(|slot| self.place(index, replica, slot))
            .take_while(|&place| place < dealt);
        Ok(places
            .map(|place| {
                order.as_ref().map_or(place % self.rows, |order| order[place % self.rows] as usize)
            })
            .collect())
    }

    /// Each (batch, replica, slot) that holds `row`.
    pub fn find(&self, epoch: usize, row: usize) -> Result<Vec<(usize, usize, usize)>> {
        let first = match self.settings.shuffle {
            true => self
                .order(epoch)?
                .iter()
                .position(|&other| other as usize == row)
                .unwrap_or(usize::MAX),
            false => row,
        };
        let (size, replicas) = (self.settings.batch_size, self.replicas);
        let seat = |place: usize| match self.settings.deals_batches() {
            true => (place / size / replicas, place / size % replicas, place % size),
            false => (place / replicas / size, place % replicas, place / replicas % size),
        };
        Ok((first..self.dealt()).step_by(self.rows).map(seat).collect())
    }

    fn order(&self, epoch: usize) -> Result<Arc<Vec<u32>>> {
        let epoch = if self.settings.set_epoch { epoch } else { 0 };
        let mut last = self.shuffled.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        last.take_if(|(made_for, _)| *made_for != epoch);
        let order = match (last.take(), &self.grouped) {
            (Some((_, order)), _) => order,
            (None, Some(samples)) => Arc::new(self.grouped_by_length(epoch, samples)?),
            (None, None) => Arc::new(self.permuted(epoch)?),
        };
        Ok(last.insert((epoch, order)).1.clone())
    }

    fn permuted(&self, epoch: usize) -> Result<Vec<u32>> {
        let seed = self.settings.data_seed.unwrap_or(self.settings.seed) + epoch as i128;
        if seed > u64::MAX.into() {
            let message = format!("PyTorch refuses seed + epoch = {seed}, which is past 2^64 - 1");
            return Err(Diagnostic::new(Code::BadArgument, message).help("use a smaller seed"));
        }
        // The generator takes only the low 32 bits.
        randperm(self.rows, &mut Mt::new(seed as u32))
    }

    /// Trainer's `LengthGroupedSampler` draws from the global generator, which runs on through
    /// the epochs. In each, the DataLoader first takes two draws for its own seed.
    fn grouped_by_length(&self, epoch: usize, samples: &Samples) -> Result<Vec<u32>> {
        let for_shuffle =
            if self.rows < INSIDE_OUT_FROM { self.rows.saturating_sub(1) } else { 2 * self.rows };
        let earlier = epoch.saturating_mul(2 + for_shuffle);
        if earlier > MAX_DRAWS {
            let message =
                format!("epoch {epoch} of rows that are grouped by length is not reached");
            return Err(Diagnostic::new(Code::OverLimit, message).help("ask for an earlier one"));
        }
        let mut random = Mt::new(self.settings.seed as u32);
        (0..earlier + 2).for_each(|_| _ = random.next_u32());
        let mut order = randperm(self.rows, &mut random)?;
        let step = self.settings.batch_size * self.settings.accumulation;
        let group = step * (self.rows / (4 * step)).clamp(1, MAX_STEPS_IN_GROUP);
        let longest_first = |sample: u32| std::cmp::Reverse(samples.length(sample as usize));
        order.chunks_mut(group).for_each(|group| group.sort_by_key(|&it| longest_first(it)));
        // The longest row comes first, so that running out of memory shows at once.
        if let Some(longest) =
            (0..self.rows).step_by(group).min_by_key(|&at| longest_first(order[at]))
        {
            order.swap(0, longest);
        }
        Ok(order)
    }
}

fn randperm(n: usize, random: &mut Mt) -> Result<Vec<u32>> {
    let mut order = memory::room_for(n, "shuffling")?;
    order.extend(0..n as u32);
    if n < INSIDE_OUT_FROM {
        for i in 0..n.saturating_sub(1) {
            order.swap(i, i + (random.next_u32() % (n - i) as u32) as usize);
        }
    } else {
        for i in 0..n {
            let draw = u64::from(random.next_u32()) << 32 | u64::from(random.next_u32());
            order.swap(i, (draw % (i as u64 + 1)) as usize);
        }
    }
    Ok(order)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::testing::{cases, typed};

    fn defaults() -> LoaderConfig {
        let root = crate::config::parse("run.toml".as_ref(), "").unwrap();
        let mut problems = Default::default();
        LoaderConfig::read(&root.section(&[], &mut problems).unwrap(), &mut problems).unwrap().value
    }

    #[test]
    fn every_rank_gets_accelerates_batches_and_each_row_is_found_in_them() {
        for case in cases("data/sampler_accelerate.jsonl", |_| true) {
            let (batch_size, drop_last) = (typed(&case["batch_size"]), typed(&case["drop_last"]));
            let settings = LoaderConfig {
                sampler: crate::data::SamplerKind::Accelerate,
                batch_size,
                drop_last,
                seed: typed::<i64>(&case["seed"]).into(),
                ..defaults()
            };
            let sampler = Shuffled::new(typed(&case["n"]), typed(&case["replicas"]), &settings);
            let epoch = typed(&case["epoch"]);
            let batches = |replica| {
                (0..sampler.batches())
                    .map(|index| sampler.batch(epoch, index, replica).unwrap())
                    .collect()
            };
            let want: Vec<Vec<Vec<usize>>> = typed(&case["ranks"]);
            assert_eq!((0..sampler.replicas).map(batches).collect::<Vec<Vec<_>>>(), want, "{case}");
            let seats = (0..sampler.rows).flat_map(|row| {
                sampler.find(epoch, row).unwrap().into_iter().map(move |seat| (row, seat))
            });
            assert_eq!(
                seats
                    .filter(|&(row, (index, replica, slot))| want[replica][index][slot] == row)
                    .count(),
                want.concat().concat().len()
            );
        }
    }

    fn epoch(case: &Value, replica: usize) -> Result<Vec<usize>> {
        let settings = LoaderConfig {
            batch_size: 7,
            seed: case["seed"].to_string().parse().unwrap(),
            shuffle: typed(&case["shuffle"]),
            sampler_drop_last: typed(&case["drop_last"]),
            ..defaults()
        };
        let sampler = Shuffled::new(typed(&case["n"]), typed(&case["replicas"]), &settings);
        let batches =
            (0..sampler.batches()).map(|step| sampler.batch(typed(&case["epoch"]), step, replica));
        Ok(batches.collect::<Result<Vec<_>>>()?.concat())
    }

    fn assert_ends<T: PartialEq + serde::de::DeserializeOwned>(got: &[T], want: &Value) {
        assert!(got.starts_with(&typed::<Vec<T>>(&want["first"])), "{want}");
        assert!(got.ends_with(&typed::<Vec<T>>(&want["last"])), "{want}");
    }

    #[test]
    fn every_rank_gets_pytorchs_rows() {
        for case in cases("data/sampler.jsonl", |_| true) {
            assert_eq!(epoch(&case, 0).is_err(), case.get("error").is_some(), "{case}");
            for (replica, want) in case["ranks"].as_array().into_iter().flatten().enumerate() {
                assert_eq!(epoch(&case, replica).unwrap(), typed::<Vec<usize>>(want), "{case}");
            }
            for want in case["rank_ends"].as_array().into_iter().flatten() {
                let got = epoch(&case, typed(&want["rank"])).unwrap();
                assert_eq!(got.len(), want["len"]);
                assert_ends(&got, want);
            }
        }
    }

    #[test]
    #[ignore = "shuffles 215 million rows twice, in 860 MB; CI runs it"]
    fn huge_shuffles_switch_algorithm_where_pytorch_does() {
        for case in cases("data/randperm_huge.jsonl", |_| true) {
            assert_ends(
                &randperm(typed(&case["n"]), &mut Mt::new(typed(&case["seed"]))).unwrap(),
                &case,
            );
        }
    }
}
