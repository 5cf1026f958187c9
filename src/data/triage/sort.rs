//! Rows in the order of a column, in 36 bytes a row however long its values are.
//!
//! Each pass over the rows orders those that are still tied by the next few bytes of their text.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use roaring::RoaringBitmap;

use super::condition::Column;
use crate::data::Task;
use crate::diagnostic::Result;
use crate::formats::Datum;
use crate::memory;
use crate::progress::Progress;

const TEXT_BYTES: usize = 22;
/// Texts that agree for this many passes stay in the file's order.
const MOST_PASSES: usize = 8;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Number,
    Text,
    /// A list, an object or bytes, by its length.
    Sized,
    #[default]
    Missing,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// The first place of the rows that it has been tied with so far.
    place: u32,
    kind: Kind,
    bytes: [u8; TEXT_BYTES],
    has_more: bool,
}

impl Key {
    fn read(&mut self, value: &Datum, pass: usize, is_descending: bool) {
        let mut bytes = [0; TEXT_BYTES];
        let mut write = |float: f64, tie_break: i64| {
            let bits = if float < 0.0 { !float.to_bits() } else { float.to_bits() | 1 << 63 };
            bytes[..8].copy_from_slice(&bits.to_be_bytes());
            bytes[8..16].copy_from_slice(&(tie_break as u64 ^ 1 << 63).to_be_bytes());
        };
        let (kind, float, integer) = match value {
            Datum::Bool(flag) => (Kind::Number, f64::from(*flag), i64::from(*flag)),
            Datum::Int(number) => (Kind::Number, *number as f64, *number),
            Datum::Float(number) if !number.is_nan() => (Kind::Number, *number, *number as i64),
            Datum::WideInt(digits) => (Kind::Number, digits.parse().unwrap_or_default(), 0),
            Datum::Bytes(all) => (Kind::Sized, all.len() as f64, 0),
            Datum::List(items) => (Kind::Sized, items.len() as f64, 0),
            Datum::Map(entries) => (Kind::Sized, entries.len() as f64, 0),
            Datum::Text(_) => (Kind::Text, 0.0, 0),
            Datum::Null | Datum::Float(_) => (Kind::Missing, 0.0, 0),
        };
        let rest = value.as_str().and_then(|text| text.as_bytes().get(pass * TEXT_BYTES..));
        match rest {
            Some(rest) => bytes.iter_mut().zip(rest).for_each(|(to, from)| *to = *from),
            None => write(float, integer),
        }
        self.bytes = if is_descending { bytes.map(|byte| !byte) } else { bytes };
        (self.kind, self.has_more) = (kind, rest.is_some_and(|rest| rest.len() >= TEXT_BYTES));
    }
}

impl Task {
    /// Rows that lack a value come last either way. `None` if it was cancelled.
    pub fn sorted_by_column(
        &self,
        rows: &RoaringBitmap,
        column: &Column,
        is_descending: bool,
        progress: &Progress,
    ) -> Result<Option<Vec<u32>>> {
        let mut keyed: Vec<(Key, u32)> = memory::room_for(rows.len() as usize, "sorting")?;
        keyed.extend(rows.iter().map(|row| (Key { has_more: true, ..Key::default() }, row)));
        let (wanted, is_seen) = (column.wanted(), AtomicBool::new(rows.is_empty()));
        for pass in 0..MOST_PASSES {
            keyed.par_sort_unstable_by_key(|(_, row)| *row);
            let has_finished = self.in_rounds(&wanted, progress, |round| {
                let [from, to] = [round.start, round.end]
                    .map(|edge| keyed.partition_point(|(_, row)| (*row as usize) < edge));
                keyed[from..to].par_iter_mut().filter(|(key, _)| key.has_more).for_each(
                    |(key, row)| {
                        let columns = self.file.columns(*row as usize, &wanted).unwrap_or_default();
                        let value = column.of(&columns);
                        is_seen.fetch_or(value.is_some(), Relaxed);
                        key.read(value.unwrap_or(&Datum::Null), pass, is_descending);
                    },
                );
            });
            if !has_finished {
                return Ok(None);
            }
            keyed.par_sort_unstable();
            if !settle_ties(&mut keyed) {
                break;
            }
        }
        match is_seen.into_inner() {
            true => Ok(Some(keyed.iter().map(|(_, row)| *row).collect())),
            false => Err(column.absent(self)),
        }
    }
}

/// Whether some rows are tied, and have more text.
fn settle_ties(sorted: &mut [(Key, u32)]) -> bool {
    let (mut place, mut is_open) = (0, false);
    for tied in sorted.chunk_by_mut(|one, other| one.0 == other.0) {
        let has_more = tied.len() > 1 && tied[0].0.has_more;
        tied.iter_mut().for_each(|(key, _)| *key = Key { place, has_more, ..*key });
        (place, is_open) = (place + tied.len() as u32, is_open || has_more);
    }
    is_open
}
