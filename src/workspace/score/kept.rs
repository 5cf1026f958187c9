//! The losses that are known of one task's rows. They last until the rows or the weights change.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use roaring::RoaringBitmap;

use super::{RowLoss, Scored};
use crate::data::Findings;

/// Past this many, the rows with the lowest loss give up their tokens' losses.
const TOKENS_KEPT: usize = 1 << 22;
/// So few rows are scored again to get their tokens' losses back.
const FEW_ROWS: u64 = 1024;

#[derive(Debug, Default)]
pub struct Scores(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    losses: HashMap<u32, f32>,
    /// With those that have a finding in place of a loss.
    tried: RoaringBitmap,
    findings: Findings,
    in_full: HashMap<u32, Arc<RowLoss>>,
    /// The rows of `in_full`, by their loss's bits.
    lowest_first: BTreeSet<(u32, u32)>,
    tokens: usize,
}

fn tokens(loss: &RowLoss) -> usize {
    loss.by_token.iter().map(Vec::len).sum::<usize>() + 1
}

impl Scores {
    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes room for `rows`, and gives those that have yet to be scored.
    pub fn missing(&self, rows: &RoaringBitmap) -> RoaringBitmap {
        let mut kept = self.kept();
        let mut missing = rows - &kept.tried;
        if rows.len() <= FEW_ROWS {
            kept.shrink_to(TOKENS_KEPT / 2, rows);
            missing
                .extend(rows.iter().filter(|row| {
                    kept.losses.contains_key(row) && !kept.in_full.contains_key(row)
                }));
        }
        missing
    }

    pub fn add(&self, scored: Vec<Scored>) {
        let mut kept = self.kept();
        for (row, outcome) in scored {
            let (row, is_new) = (row as u32, kept.tried.insert(row as u32));
            match outcome {
                Ok(_) if kept.in_full.contains_key(&row) => {}
                Ok(loss) => {
                    kept.losses.insert(row, loss.loss);
                    kept.lowest_first.insert((loss.loss.to_bits(), row));
                    kept.tokens += tokens(&loss);
                    kept.in_full.insert(row, loss.into());
                }
                Err(finding) if is_new => kept.findings.add(finding),
                Err(_) => {}
            }
        }
        kept.shrink_to(TOKENS_KEPT, &RoaringBitmap::new());
    }

    pub fn is_empty(&self) -> bool {
        self.kept().losses.is_empty()
    }

    pub fn loss(&self, row: usize) -> Option<f32> {
        self.kept().losses.get(&(row as u32)).copied()
    }

    pub fn in_full(&self, row: usize) -> Option<Arc<RowLoss>> {
        self.kept().in_full.get(&(row as u32)).cloned()
    }

    pub fn with_findings<T>(&self, read: impl FnOnce(&Findings) -> T) -> T {
        read(&self.kept().findings)
    }
}

impl Kept {
    fn shrink_to(&mut self, most: usize, spared: &RoaringBitmap) {
        while self.tokens > most
            && let Some(&lowest) = self.lowest_first.iter().find(|(_, row)| !spared.contains(*row))
        {
            self.lowest_first.remove(&lowest);
            self.tokens -= self.in_full.remove(&lowest.1).map_or(0, |loss| tokens(&loss));
        }
    }
}
