//! Searching and sampling a task's rows.

use std::collections::BTreeSet;

use rand_mt::Mt;

use crate::data::Task;
use crate::formats::Datum;
use crate::progress::Progress;

impl Task {
    /// The rows with `text` in any value, ascending, or `None` if the search was cancelled.
    pub(crate) fn rows_with_text(&self, text: &str, progress: &Progress) -> Option<Vec<u32>> {
        self.search(|row| row.values().any(|value| holds(value, text)), progress)
    }

    /// Up to `count` distinct rows, ascending.
    pub(crate) fn random_rows(&self, count: usize, seed: u32) -> Vec<u32> {
        let (mut random, mut rows, all) = (Mt::new(seed), BTreeSet::new(), self.file.len());
        while rows.len() < count.min(all) {
            rows.insert((random.next_u64() % all as u64) as u32);
        }
        rows.into_iter().collect()
    }
}

/// Letter case counts only if `text` has a capital.
fn holds(value: &Datum, text: &str) -> bool {
    match value {
        Datum::Text(said) if text.contains(char::is_uppercase) => said.contains(text),
        Datum::Text(said) => said.to_lowercase().contains(text),
        Datum::List(items) => items.iter().any(|item| holds(item, text)),
        Datum::Map(entries) => entries.values().any(|item| holds(item, text)),
        Datum::Bytes(_) => false,
        _ => value.to_string().eq(text),
    }
}
