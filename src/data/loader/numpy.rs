//! numpy's generators and its shuffle, bit for bit.

use rand_mt::Mt;
use rand_pcg::Pcg64;
use rand_pcg::rand_core::Rng;

pub trait Generator {
    fn next_32_bits(&mut self) -> u32;

    /// There must be fewer than 2^32 `items`.
    fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len() as u32).rev() {
            let mask = u32::MAX >> last.leading_zeros();
            let other = loop {
                let draw = self.next_32_bits() & mask;
                if draw <= last {
                    break draw;
                }
            };
            items.swap(last as usize, other as usize);
        }
    }
}

/// `numpy.random.RandomState`.
impl Generator for Mt {
    fn next_32_bits(&mut self) -> u32 {
        self.next_u32()
    }
}

/// `numpy.random.default_rng`.
pub struct DefaultRng {
    generator: Pcg64,
    /// Each output gives two 32-bit draws.
    high_half: Option<u32>,
}

impl DefaultRng {
    pub fn new(seed: u64) -> Self {
        let words = seed_sequence(seed).map(u128::from);
        let wide = |at: usize| {
            (words[at] | words[at + 1] << 32) << 64 | words[at + 2] | words[at + 3] << 32
        };
        Self { generator: Pcg64::new(wide(0), wide(4)), high_half: None }
    }

    /// `integers(0, 2**63)`.
    pub fn next_63_bits(&mut self) -> u64 {
        self.generator.next_u64() >> 1
    }
}

impl Generator for DefaultRng {
    fn next_32_bits(&mut self) -> u32 {
        self.high_half.take().unwrap_or_else(|| {
            let output = self.generator.next_u64();
            self.high_half = Some((output >> 32) as u32);
            output as u32
        })
    }
}

/// The first eight words that `SeedSequence(seed)` generates.
fn seed_sequence(seed: u64) -> [u32; 8] {
    let hasher = |mut constant: u32, multiplier: u32| {
        move |word: u32| {
            let word = word ^ constant;
            constant = constant.wrapping_mul(multiplier);
            let word = word.wrapping_mul(constant);
            word ^ word >> 16
        }
    };
    let mut hash = hasher(0x43b0_d7e5, 0x931e_8875);
    let mut pool = [seed as u32, (seed >> 32) as u32, 0, 0].map(&mut hash);
    for from in 0..4 {
        for to in (0..4).filter(|&to| to != from) {
            let mixed = pool[to]
                .wrapping_mul(0xca01_f9dd)
                .wrapping_sub(hash(pool[from]).wrapping_mul(0x4973_f715));
            pool[to] = mixed ^ mixed >> 16;
        }
    }
    let mut hash = hasher(0x8b51_f9dd, 0x58f3_8ded);
    std::array::from_fn(|index| hash(pool[index % 4]))
}

/// Divides by `numpy.sum`, whose order of additions decides the last bit, and so breaks ties.
pub fn normalized(weights: &[f64]) -> Vec<f64> {
    let total = pairwise_sum(weights);
    weights.iter().map(|weight| weight / total).collect()
}

fn pairwise_sum(values: &[f64]) -> f64 {
    if values.len() > 128 {
        let (first, second) = values.split_at(values.len() / 16 * 8);
        return pairwise_sum(first) + pairwise_sum(second);
    }
    let (blocks, rest) = values.as_chunks::<8>();
    let lane = |index: usize| blocks.iter().map(|block| block[index]).sum::<f64>();
    let half = |at: usize| (lane(at) + lane(at + 1)) + (lane(at + 2) + lane(at + 3));
    rest.iter().fold(half(0) + half(4), |sum, value| sum + value)
}
