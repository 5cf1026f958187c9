//! Searching and sampling a task's rows.

use rand_mt::Mt;
use rayon::prelude::*;
use roaring::RoaringBitmap;

use crate::data::{Row, Task, Wanted};
use crate::formats::Datum;
use crate::progress::Progress;

impl Task {
    /// The rows that `is_match` holds for, or `None` if the search was cancelled.
    pub(super) fn search(
        &self,
        wanted: &Wanted,
        is_match: impl Fn(&Row) -> bool + Sync,
        progress: &Progress,
    ) -> Option<RoaringBitmap> {
        let matches = |&row: &usize| self.file.columns(row, wanted).is_ok_and(|it| is_match(&it));
        let mut found = RoaringBitmap::new();
        let has_finished = self.in_rounds(wanted, progress, |rows| {
            let matching = rows.into_par_iter().filter(matches).map(|row| row as u32);
            found.extend(matching.collect::<Vec<_>>())
        });
        has_finished.then_some(found)
    }

    pub fn all_rows(&self) -> RoaringBitmap {
        let mut rows = RoaringBitmap::new();
        rows.insert_range(0..self.file.len() as u32);
        rows
    }

    /// The rows with `text` in any value, or `None` if the search was cancelled.
    pub fn rows_with_text(&self, text: &str, progress: &Progress) -> Option<RoaringBitmap> {
        self.search(&Wanted::All, |row| row.values().any(|value| holds(value, text)), progress)
    }

    /// Up to `count` rows.
    pub fn random_rows(&self, count: usize, seed: u32) -> RoaringBitmap {
        let (mut random, mut rows, all) = (Mt::new(seed), RoaringBitmap::new(), self.file.len());
        while rows.len() < count.min(all) as u64 {
            rows.insert((random.next_u64() % all as u64) as u32);
        }
        rows
    }
}

/// Letter case counts only if `text` has a capital.
pub(super) fn holds(value: &Datum, text: &str) -> bool {
    match value {
        Datum::Text(said) if text.contains(char::is_uppercase) => said.contains(text),
        Datum::Text(said) => said.to_lowercase().contains(text),
        Datum::List(items) => items.iter().any(|item| holds(item, text)),
        Datum::Map(entries) => entries.values().any(|item| holds(item, text)),
        Datum::Bytes(_) => false,
        _ => value.to_string().eq(text),
    }
}
