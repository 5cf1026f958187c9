//! How many tokens a task has, how long its rows are, and what `max_length` cuts.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use crate::data::{Survey, Task};

#[derive(Debug, Default)]
pub struct Stats {
    pub rows: usize,
    /// These are in no other figure.
    pub unbuilt: usize,
    /// After the cut, and without the rows that the job drops.
    pub tokens: usize,
    pub trained_tokens: usize,
    /// Rows, and the tokens that they lose.
    pub truncated: usize,
    pub cut_tokens: usize,
    /// How many rows have each length, before the cut.
    pub lengths: BTreeMap<usize, usize>,
    /// The whole lengths of the rows that the survey read in part.
    pub(in crate::data) long_rows: HashMap<usize, u32>,
}

impl Stats {
    pub(in crate::data) fn of(survey: &Survey, task: &Task) -> Self {
        let measure = |&row: &usize| Some((row, task.uncut_length(row).ok()? as u32));
        let mut stats = Self {
            rows: task.file.len(),
            unbuilt: task.file.len(),
            long_rows: survey.partly_read.par_iter().filter_map(measure).collect(),
            ..Self::default()
        };
        for (number, row) in survey.rows.iter().enumerate().filter(|(_, row)| row.is_built()) {
            let uncut = stats.long_rows.get(&number).map_or(row.uncut, |&whole| whole) as usize;
            stats.unbuilt -= 1;
            *stats.lengths.entry(uncut).or_default() += 1;
            if row.tokens > 0 {
                stats.tokens += row.tokens as usize;
                stats.trained_tokens += row.labels as usize;
                stats.truncated += usize::from(uncut > row.length as usize);
                stats.cut_tokens += uncut - row.length as usize;
            }
        }
        stats
    }

    /// The shortest length that `percent` of the rows do not exceed.
    pub fn percentile(&self, percent: usize) -> Option<usize> {
        let (wanted, mut seen) = (((self.rows - self.unbuilt) * percent).div_ceil(100), 0);
        self.lengths.iter().find_map(|(&length, count)| {
            seen += count;
            (seen >= wanted).then_some(length)
        })
    }

    pub fn longest(&self) -> usize {
        self.lengths.last_key_value().map_or(0, |(&length, _)| length)
    }
}
