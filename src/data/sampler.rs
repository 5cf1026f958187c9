//! PyTorch's `DistributedSampler` and `BatchSampler`, with direct access to any step.

use std::sync::{Arc, Mutex};

use rand_mt::Mt;

use super::LoaderConfig;
use crate::diagnostic::{Code, Diagnostic, Result};

/// From this many rows on, `torch.randperm` uses another algorithm.
const INSIDE_OUT_FROM: usize = (u32::MAX / 20) as usize;

#[derive(Debug)]
pub struct Sampler {
    rows: usize,
    replicas: usize,
    settings: LoaderConfig,
    /// The last shuffle, under its seed.
    shuffled: Mutex<Option<(u32, Arc<Vec<u32>>)>>,
}

impl Sampler {
    pub fn new(rows: usize, replicas: usize, settings: &LoaderConfig) -> Self {
        Self { rows, replicas, settings: settings.clone(), shuffled: Mutex::default() }
    }

    pub fn rows_per_replica(&self) -> usize {
        share(self.rows, self.replicas, self.settings.sampler_drop_last)
    }

    pub fn steps(&self) -> usize {
        share(self.rows_per_replica(), self.settings.batch_size, self.settings.drop_last)
    }

    /// How many rows are dealt a second time, to give every replica as many.
    pub fn repeated(&self) -> usize {
        (self.rows_per_replica() * self.replicas).saturating_sub(self.rows)
    }

    /// The rows of one batch. `step` must be less than `steps()`.
    pub fn batch(&self, epoch: usize, step: usize, replica: usize) -> Result<Vec<usize>> {
        let first = step * self.settings.batch_size;
        let turns = first..(first + self.settings.batch_size).min(self.rows_per_replica());
        let places = turns.map(|turn| (turn * self.replicas + replica) % self.rows);
        if !self.settings.shuffle {
            return Ok(places.collect());
        }
        let order = self.order(epoch)?;
        Ok(places.map(|place| order[place] as usize).collect())
    }

    fn order(&self, epoch: usize) -> Result<Arc<Vec<u32>>> {
        let seed = self.settings.seed + epoch as i128;
        if seed > u64::MAX.into() {
            let message = format!("PyTorch refuses seed + epoch = {seed}, which is past 2^64 - 1");
            return Err(Diagnostic::new(Code::BadArgument, message).help("use a smaller seed"));
        }
        // The generator takes only the low 32 bits.
        let seed = seed as u32;
        let mut last = self.shuffled.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        last.take_if(|(made_from, _)| *made_from != seed);
        Ok(last.get_or_insert_with(|| (seed, Arc::new(randperm(self.rows, seed)))).1.clone())
    }
}

fn share(items: usize, among: usize, drop_last: bool) -> usize {
    if drop_last { items / among } else { items.div_ceil(among) }
}

fn randperm(n: usize, seed: u32) -> Vec<u32> {
    let mut random = Mt::new(seed);
    let mut order: Vec<u32> = (0..n as u32).collect();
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
    order
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::testing::{cases, typed};

    fn epoch(case: &Value, replica: usize) -> Result<Vec<usize>> {
        let settings = LoaderConfig {
            batch_size: 7,
            seed: case["seed"].to_string().parse().unwrap(),
            shuffle: typed(&case["shuffle"]),
            sampler_drop_last: typed(&case["drop_last"]),
            ..LoaderConfig::default()
        };
        let sampler = Sampler::new(typed(&case["n"]), typed(&case["replicas"]), &settings);
        let batches =
            (0..sampler.steps()).map(|step| sampler.batch(typed(&case["epoch"]), step, replica));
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
    #[ignore = "shuffles 215 million rows twice, in 860 MB"]
    fn huge_shuffles_switch_algorithm_where_pytorch_does() {
        for case in cases("data/randperm_huge.jsonl", |_| true) {
            assert_ends(&randperm(typed(&case["n"]), typed(&case["seed"])), &case);
        }
    }
}
