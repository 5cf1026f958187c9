//! Which task each batch comes from, drawn as `numpy.random.choice` draws after `numpy.random.seed`.

use rand_mt::Mt;

/// Reaching a draw means making all those before it.
pub const MAX_DRAWS: usize = 200_000_000;

#[derive(Debug)]
pub struct Mixer {
    seed: u32,
    cumulative: Vec<f64>,
}

impl Mixer {
    /// The ratios must not be negative, nor all be 0.
    pub fn new(ratios: &[f64], seed: u32) -> Self {
        let total: f64 = ratios.iter().sum();
        let sums = ratios.iter().scan(0.0, |sum, ratio| {
            *sum += ratio / total;
            Some(*sum)
        });
        let last = sums.clone().last().unwrap_or(1.0);
        Self { seed, cumulative: sums.map(|sum| sum / last).collect() }
    }

    /// Each draw's task, and how often that task was drawn before.
    pub fn draws(&self) -> impl Iterator<Item = (usize, usize)> {
        let (mut random, mut counts) = (Mt::new(self.seed), vec![0; self.cumulative.len()]);
        (0..MAX_DRAWS).map(move |_| {
            let (high, low) = (random.next_u32() >> 5, random.next_u32() >> 6);
            let uniform = (f64::from(high) * 2f64.powi(26) + f64::from(low)) / 2f64.powi(53);
            let task = self.cumulative.partition_point(|&edge| edge <= uniform);
            counts[task] += 1;
            (task, counts[task] - 1)
        })
    }
}
