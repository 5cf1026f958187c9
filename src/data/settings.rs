//! `[loader]`.

use super::Packing;
use crate::config::{FromValue, Section, Value};
use crate::device::Side;
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result};

const MAX_BATCH_SIZE: usize = 1 << 16;
const MAX_LENGTH: usize = 1 << 24;
const MAX_ITERATIONS: usize = u32::MAX as usize;
const MAX_WORKERS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SamplerKind {
    #[default]
    Torch,
    Accelerate,
    Trainer,
    Megatron,
    Streaming,
}

impl SamplerKind {
    const NAMES: [(&str, Self); 5] = [
        ("torch", Self::Torch),
        ("accelerate", Self::Accelerate),
        ("trainer", Self::Trainer),
        ("megatron", Self::Megatron),
        ("streaming", Self::Streaming),
    ];

    /// The keys that only this sampler reads.
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Torch | Self::Accelerate => &[],
            Self::Trainer => &["data_seed", "group_by_length"],
            Self::Megatron => &["train_iters", "split", "eod_mask_loss", "reset_position_ids"],
            Self::Streaming => &["buffer_size", "num_workers"],
        }
    }

    /// Whether its jobs get their rows from `datasets.load_dataset`.
    pub fn uses_datasets(self) -> bool {
        matches!(self, Self::Trainer | Self::Streaming)
    }
}

impl FromValue for SamplerKind {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&Self::NAMES)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoaderConfig {
    pub batch_size: usize,
    pub max_length: usize,
    pub shuffle: bool,
    pub seed: i128,
    pub drop_last: bool,
    pub sampler_drop_last: bool,
    pub keep_one_task: bool,
    pub sampler: SamplerKind,
    pub accumulation: usize,
    pub set_epoch: bool,
    pub only_rank0: bool,
    pub pad_to_max_length: bool,
    pub position_ids: bool,
    pub packing: Option<Packing>,
    /// `None` leaves it to the tokenizer.
    pub padding_side: Option<Side>,
    pub truncation_side: Option<Side>,
    pub data_seed: Option<i128>,
    pub group_by_length: bool,
    pub padding_free: bool,
    pub pad_to_multiple_of: usize,
    pub shuffle_dataset: bool,
    pub train_iters: usize,
    /// Of each prefix's documents, by Megatron's `split`.
    pub training_share: f64,
    pub eod_mask_loss: bool,
    pub reset_position_ids: bool,
    pub buffer_size: usize,
    pub num_workers: usize,
}

impl LoaderConfig {
    const KEYS: &[&str] = &[
        "batch_size",
        "max_length",
        "shuffle",
        "seed",
        "drop_last",
        "sampler_drop_last",
        "keep_one_task",
        "sampler",
        "accumulation",
        "set_epoch",
        "only_rank0",
        "padding",
        "padding_side",
        "truncation_side",
        "position_ids",
        "packing",
        "padding_free",
        "pad_to_multiple_of",
        "shuffle_dataset",
    ];

    pub fn read(root: &Section, problems: &mut Problems) -> Result<Located<Self>> {
        let of_samplers = SamplerKind::NAMES.iter().flat_map(|(_, kind)| kind.keys());
        let keys: Vec<_> = Self::KEYS.iter().chain(of_samplers).copied().collect();
        let section = root.section("loader", &keys, problems)?;
        let flag = |key, default| Ok(section.get(key)?.unwrap_or(default));
        let seed = |key| match (section.get::<i128>(key)?, section.value(key)) {
            (Some(seed), Some(value)) if !(i64::MIN.into()..=u64::MAX.into()).contains(&seed) => {
                Err(value.expected("a seed from -2^63 to 2^64 - 1"))
            }
            (seed, _) => Ok(seed),
        };
        let sampler: SamplerKind = section.get("sampler")?.unwrap_or_default();
        problems.extend(keys_of_other_samplers(&section, sampler));
        let train_iters = section.at_most("train_iters", MAX_ITERATIONS)?;
        if sampler == SamplerKind::Megatron {
            section.require::<usize>("train_iters")?;
        }
        let is_trainer = sampler == SamplerKind::Trainer;
        let padding = section.value("padding");
        let settings = Self {
            batch_size: section.at_most("batch_size", MAX_BATCH_SIZE)?.unwrap_or(8),
            max_length: section.at_most("max_length", MAX_LENGTH)?.unwrap_or(512),
            shuffle: flag("shuffle", true)?,
            seed: seed("seed")?.unwrap_or(0),
            drop_last: flag("drop_last", false)?,
            sampler_drop_last: flag("sampler_drop_last", false)?,
            keep_one_task: flag("keep_one_task", true)?,
            sampler,
            accumulation: section.at_most("accumulation", MAX_BATCH_SIZE)?.unwrap_or(1),
            set_epoch: flag("set_epoch", true)?,
            only_rank0: flag("only_rank0", false)?,
            pad_to_max_length: padding
                .map_or(Ok(false), |it| it.choice(&[("longest", false), ("max_length", true)]))?,
            position_ids: flag("position_ids", false)?,
            packing: section.get("packing")?,
            padding_side: section.get("padding_side")?,
            truncation_side: section.get("truncation_side")?,
            data_seed: seed("data_seed")?.filter(|_| is_trainer),
            group_by_length: flag("group_by_length", false)? && is_trainer,
            padding_free: flag("padding_free", false)?,
            pad_to_multiple_of: section.at_most("pad_to_multiple_of", MAX_LENGTH)?.unwrap_or(1),
            shuffle_dataset: flag("shuffle_dataset", false)?,
            train_iters: train_iters.unwrap_or(0),
            training_share: section.value("split").map_or(Ok(0.969), training_share)?,
            eod_mask_loss: flag("eod_mask_loss", false)?,
            reset_position_ids: flag("reset_position_ids", false)?,
            buffer_size: section.at_most("buffer_size", u32::MAX as usize)?.unwrap_or(1000),
            num_workers: match section.get("num_workers")? {
                None | Some(0_usize) => 0,
                Some(_) => section.at_most("num_workers", MAX_WORKERS)?.unwrap_or(0),
            },
        };
        Ok(Located::new(settings, section.at))
    }

    /// Whether whole batches are dealt to ranks, as accelerate deals them, and not single rows.
    pub fn deals_batches(&self) -> bool {
        self.sampler != SamplerKind::Torch
    }

    /// The width of a causal batch whose longest row has this many tokens.
    pub fn padded_width(&self, longest: usize) -> usize {
        let at_least = if self.pad_to_max_length { self.max_length } else { 0 };
        longest.max(at_least).next_multiple_of(self.pad_to_multiple_of)
    }
}

fn keys_of_other_samplers(section: &Section, chosen: SamplerKind) -> Vec<Diagnostic> {
    let others = SamplerKind::NAMES.iter().filter(|(_, kind)| *kind != chosen);
    let keys = others.flat_map(|(name, kind)| kind.keys().iter().map(move |key| (name, key)));
    let finding = |(name, key): (&&str, &&str)| {
        let unused =
            Diagnostic::new(Code::NoMatch, format!("`{key}` has no effect on this sampler"));
        Some(unused.at(&section.value(key)?.at).help(format!("it is for sampler = \"{name}\"")))
    };
    keys.filter_map(finding).collect()
}

/// Megatron's `--split` weighs training, validation and test.
fn training_share(value: &Value) -> Result<f64> {
    let text = String::from_value(value).or(f64::from_value(value).map(|it| it.to_string()))?;
    let weight = |part: &str| part.trim().parse().ok().filter(|&it: &f64| it >= 0.0);
    let weights: Option<Vec<_>> = text.split([',', '/']).map(weight).collect();
    let share = weights.filter(|it| it.len() <= 3).map(|it| it[0] / it.iter().sum::<f64>());
    share
        .filter(|it| it.is_finite())
        .ok_or_else(|| value.expected("three weights, as in \"98,1,1\""))
}
