//! An optimizer step as a whole: its number in the job's log, and its batches on all ranks.

use std::ops::RangeInclusive;

use roaring::RoaringBitmap;

use crate::data::{Cursor, Loader, Mark, SamplerKind};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::layout::AxisRole;

/// Counting a batch's tokens means building it.
const MAX_BATCHES_COUNTED: usize = 256;
const MAX_STEP_ROWS: usize = 1 << 24;
/// A stream's epochs may differ in length, so each has to be laid out.
const MAX_STREAMED_EPOCHS: usize = 10_000;

/// One data rank's microbatch.
#[derive(Clone, Debug)]
pub struct StepBatch {
    /// The first rank that gets it.
    pub rank: usize,
    pub micro: usize,
    pub task: usize,
    pub rows: Vec<usize>,
    /// `None` where they were not counted.
    pub tokens: Option<TokenCounts>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TokenCounts {
    pub all: usize,
    pub trained: usize,
}

impl Loader {
    /// The epoch and step that the log numbers `number`: from 1, and on through the epochs.
    pub fn at_log_step(&self, number: usize, cursor: Cursor) -> Result<Cursor> {
        self.batches()?;
        let absent = |message, help| Err(Diagnostic::new(Code::BadArgument, message).help(help));
        let Some(mut step) = number.checked_sub(1) else {
            return absent("the log has no step 0".to_owned(), "its first step is 1");
        };
        if self.has_one_epoch() {
            return Ok(Cursor { epoch: 0, step, ..cursor });
        } else if self.settings.sampler != SamplerKind::Streaming {
            return Ok(Cursor { epoch: step / self.steps(), step: step % self.steps(), ..cursor });
        }
        for epoch in 0..MAX_STREAMED_EPOCHS {
            match step.checked_sub(self.steps_at(Cursor { epoch, ..cursor })) {
                Some(later) => step = later,
                None => return Ok(Cursor { epoch, step, ..cursor }),
            }
        }
        let epochs = words::count(MAX_STREAMED_EPOCHS, "epoch");
        absent(format!("step {number} lies beyond {epochs}"), "ask for an earlier one")
    }

    pub fn log_step(&self, cursor: Cursor) -> usize {
        let before = match self.settings.sampler {
            SamplerKind::Streaming => (0..cursor.epoch.min(MAX_STREAMED_EPOCHS))
                .map(|epoch| self.steps_at(Cursor { epoch, ..cursor }))
                .sum(),
            _ if self.has_one_epoch() => 0,
            _ => cursor.epoch.saturating_mul(self.steps()),
        };
        before.saturating_add(cursor.step).saturating_add(1)
    }

    /// Whether it stands for a trainer whose log numbers the steps.
    pub fn is_logged(&self) -> bool {
        matches!(self.settings.sampler, SamplerKind::Trainer | SamplerKind::Megatron)
            && self.steps() > 0
    }

    fn has_one_epoch(&self) -> bool {
        self.is_endless() || self.settings.sampler == SamplerKind::Megatron
    }

    /// For each task, the rows that any rank gets in these steps, as the log numbers them.
    pub fn rows_in_steps(&self, steps: RangeInclusive<usize>) -> Result<Vec<RoaringBitmap>> {
        let mut rows = vec![RoaringBitmap::new(); self.tasks.len()];
        for number in steps {
            for batch in self.whole_step(self.at_log_step(number, Cursor::default())?, false)? {
                rows[batch.task].extend(batch.rows.iter().map(|&row| row as u32));
            }
        }
        Ok(rows)
    }

    /// Every data rank's batches at the cursor's step, by rank. One that has run out has none.
    pub fn whole_step(&self, cursor: Cursor, counts_tokens: bool) -> Result<Vec<StepBatch>> {
        let first_rank = |replica| self.topology.mesh.moved_on(0, AxisRole::Data, replica);
        let each_rank = self.settings.accumulation * self.settings.batch_size;
        if each_rank.saturating_mul(self.replicas()) > MAX_STEP_ROWS {
            let message = format!("a step has more than {}", words::count(MAX_STEP_ROWS, "row"));
            return Err(Diagnostic::new(Code::OverLimit, message).help("ask for one rank's batch"));
        }
        let mut batches = Vec::new();
        for replica in 0..self.replicas() {
            let rank = first_rank(replica);
            for micro in 0..self.micro_batches_at(Cursor { rank, ..cursor }) {
                let deal = self.deal(Cursor { rank, micro, ..cursor }, replica)?;
                let is_counted = counts_tokens && batches.len() < MAX_BATCHES_COUNTED;
                let tokens = is_counted.then(|| self.unstacked(&deal)).transpose()?.map(|local| {
                    let sequences = || local.slots.iter().map(|slot| &slot.sequence);
                    let count = |mark| sequences().map(|it| it.count(mark)).sum::<usize>();
                    let trained = count(Mark::Trained);
                    // A Megatron sample's last token is only a label.
                    let labels_only =
                        if deal.task.blend().is_some() { local.slots.len() } else { 0 };
                    TokenCounts { all: trained + count(Mark::Masked) - labels_only, trained }
                });
                let rows = deal.samples.iter().flat_map(|&it| deal.task.rows_of(it)).collect();
                batches.push(StepBatch { rank, micro, task: deal.task.index, rows, tokens });
            }
        }
        if batches.is_empty() {
            self.check(cursor)?;
        }
        Ok(batches)
    }
}
