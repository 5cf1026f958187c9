//! What the sampler deals, where that is not simply the rows in their order.

use rayon::prelude::*;

use super::megatron::{Blend, BlendRules};
use super::numpy::{DefaultRng, Generator};
use crate::config::{FromValue, Kind, Section, Value};
use crate::data::{Builder, Built, Care, LoaderConfig, Mark, Packs, SamplerKind, Task};
use crate::diagnostic::Result;
use crate::memory;
use crate::progress::Progress;

/// The keys of a task that leave rows out or reorder them, in the order in which they apply.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RowRules {
    pub shuffle_rows: bool,
    pub hold_out_random: Option<HoldOut>,
    pub drop_masked: bool,
    pub drop_long: bool,
    pub hold_out_last: Option<HoldOut>,
}

/// `test_size` of `train_test_split`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HoldOut {
    Share(f64),
    Rows(usize),
}

impl FromValue for HoldOut {
    fn from_value(value: &Value) -> Result<Self> {
        match value.kind {
            Kind::Float(share) if (0.0..1.0).contains(&share) => Ok(Self::Share(share)),
            Kind::Int(_) => usize::from_value(value).map(Self::Rows),
            _ => Err(value.expected("a share below 1, or a number of rows")),
        }
    }
}

impl HoldOut {
    fn of(self, rows: usize) -> usize {
        match self {
            Self::Share(share) => (share * rows as f64).ceil() as usize,
            Self::Rows(count) => count.min(rows),
        }
    }
}

impl RowRules {
    pub const KEYS: &[&str] =
        &["shuffle_rows", "hold_out_random", "drop_masked", "drop_long", "hold_out_last"];

    pub fn read(task: &Section) -> Result<Self> {
        let flag = |key| Result::Ok(task.get(key)?.unwrap_or(false));
        Ok(Self {
            shuffle_rows: flag("shuffle_rows")?,
            hold_out_random: task.get("hold_out_random")?,
            drop_masked: flag("drop_masked")?,
            drop_long: flag("drop_long")?,
            hold_out_last: task.get("hold_out_last")?,
        })
    }

    pub fn shuffles(&self) -> bool {
        self.shuffle_rows || self.hold_out_random.is_some()
    }

    /// Why the job never batches this row.
    pub fn reason_to_drop(&self, built: &Built) -> Option<&'static str> {
        let is_cut = || built.sequence.count(Mark::Cut) > 0;
        built
            .dropped
            .or((self.drop_long && is_cut()).then_some("it is longer than max_length"))
            .or((self.drop_masked && built.labels == 0).then_some("it has no label left"))
    }
}

/// All that decides a task's samples, besides what its rows build to.
#[derive(Clone, Debug, PartialEq)]
pub enum SampleRules {
    Rows { seed: u64, shuffle_dataset: bool, needs_lengths: bool },
    Blend(BlendRules),
}

impl SampleRules {
    /// `None` if the samples are the rows as they stand.
    pub fn of(task: &Task, settings: &LoaderConfig, replicas: usize) -> Option<Self> {
        task.config.builder.as_ref()?;
        if settings.sampler == SamplerKind::Megatron {
            let each_step = settings.batch_size * settings.accumulation * replicas;
            let weights = task.config.parts.iter().map(|part| part.weight);
            return Some(Self::Blend(BlendRules {
                samples: each_step.saturating_mul(settings.train_iters),
                length: settings.max_length,
                seed: settings.seed as u32,
                training_share: settings.training_share,
                weights: weights.collect(),
            }));
        }
        let LoaderConfig { shuffle_dataset, group_by_length, .. } = *settings;
        let shuffles = shuffle_dataset || task.config.rules.shuffles();
        let needs_lengths = group_by_length || task.recipe.packing.is_some();
        let seed = if shuffles { settings.seed as u64 } else { 0 };
        let changes = shuffles || task.config.rules.hold_out_last.is_some() || task.may_drop();
        (settings.sampler != SamplerKind::Streaming && (changes || needs_lengths))
            .then_some(Self::Rows { seed, shuffle_dataset, needs_lengths })
    }
}

#[derive(Debug)]
pub enum Samples {
    /// `lengths` has one for each of the task's rows, or none.
    Rows {
        rows: Vec<u32>,
        lengths: Vec<u32>,
    },
    Packs(Packs),
    Blend(Blend),
}

impl Samples {
    /// This may take a pass over all of the task's rows.
    pub fn of(task: &Task, rules: &SampleRules) -> Result<Self> {
        let (seed, shuffle_dataset, needs_lengths) = match *rules {
            SampleRules::Blend(ref rules) => return Blend::of(task, rules).map(Self::Blend),
            SampleRules::Rows { seed, shuffle_dataset, needs_lengths } => {
                (seed, shuffle_dataset, needs_lengths)
            }
        };
        let shuffle = |items: &mut [u32]| DefaultRng::new(seed).shuffle(items);
        let row_rules = task.config.rules;
        let mut rows = memory::room_for(task.file.len(), "choosing among")?;
        rows.extend(0..task.file.len() as u32);
        if row_rules.shuffle_rows {
            shuffle(&mut rows);
        }
        if let Some(held) = row_rules.hold_out_random {
            shuffle(&mut rows);
            rows.drain(..held.of(rows.len()));
        }
        let mut lengths = Vec::new();
        if needs_lengths || task.may_drop() {
            lengths = measure(task, needs_lengths);
            rows.retain(|&row| lengths[row as usize] != DROPPED);
        }
        rows.truncate(rows.len() - row_rules.hold_out_last.map_or(0, |held| held.of(rows.len())));
        if shuffle_dataset {
            shuffle(&mut rows);
        }
        let Some(packing) = task.recipe.packing else {
            lengths.retain(|_| needs_lengths);
            return Ok(Self::Rows { rows, lengths });
        };
        let packs = Packs::of(&rows, &lengths, packing, task.recipe.max_length as u32);
        let mut order = Vec::from_iter(0..packs.len() as u32);
        shuffle(&mut order);
        Ok(Self::Packs(if shuffle_dataset { packs.reordered(&order) } else { packs }))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Rows { rows, .. } => rows.len(),
            Self::Packs(packs) => packs.len(),
            Self::Blend(blend) => blend.len(),
        }
    }

    pub fn rows_of(&self, sample: usize) -> Vec<usize> {
        let pieces = match self {
            Self::Rows { rows, .. } => return vec![rows[sample] as usize],
            Self::Packs(packs) => packs.pieces(sample).to_vec(),
            // The failure is reported when the sample is built.
            Self::Blend(blend) => blend.pieces(sample).unwrap_or_default(),
        };
        pieces.iter().map(|piece| piece.row as usize).collect()
    }

    pub fn holding(&self, row: usize) -> Result<Vec<usize>> {
        match self {
            Self::Blend(blend) => blend.holding(row),
            _ => {
                Ok((0..self.len()).filter(|&sample| self.rows_of(sample).contains(&row)).collect())
            }
        }
    }

    /// The sample's tokens, where the rules asked for lengths.
    pub fn length(&self, sample: usize) -> usize {
        match self {
            Self::Rows { rows, lengths } => {
                lengths.get(rows[sample] as usize).map_or(0, |&length| length as usize)
            }
            Self::Packs(packs) => packs.pieces(sample).iter().map(|it| it.tokens.len()).sum(),
            Self::Blend(_) => 0,
        }
    }
}

const DROPPED: u32 = u32::MAX;

/// Each row's length, or [`DROPPED`]. It is 0 for a row that cannot be built, or need not be.
fn measure(task: &Task, needs_lengths: bool) -> Vec<u32> {
    let length = |row| {
        let Ok(columns) = task.read(row, Care::Quick) else { return 0 };
        if !needs_lengths && task.surely_keeps(row, &columns) {
            return 0;
        }
        let built = task.build_from(row, &columns, Care::Quick);
        built.map_or(0, |built| if built.dropped.is_some() { DROPPED } else { built.length as u32 })
    };
    let mut lengths = Vec::new();
    task.in_rounds(task.wanted(), &Progress::default(), |rows| {
        lengths.par_extend(rows.into_par_iter().map(length))
    });
    lengths
}

impl Task {
    fn may_drop(&self) -> bool {
        let RowRules { drop_masked, drop_long, .. } = self.config.rules;
        let mut builders = self.config.parts.iter().filter_map(|part| part.builder.as_ref());
        drop_masked || drop_long || builders.any(|it| Builder::drops_rows(it, &self.recipe))
    }
}
