//! Packing rows into sequences of `max_length`, as TRL's `pack_dataset` does.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::config::{FromValue, Value};
use crate::data::builders::{Mark, Sequence};
use crate::data::{Built, Task};
use crate::diagnostic::Result;

/// `datasets` maps over this many rows at a time, and no pack reaches across two such groups.
const GROUP: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    /// Whole rows, longest first, each into the fullest pack that has room.
    BestFit,
    /// All rows joined, and cut wherever `max_length` falls.
    Wrapped,
}

impl FromValue for Packing {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[("bfd", Self::BestFit), ("wrapped", Self::Wrapped)])
    }
}

/// Some of one row's tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub row: u32,
    pub tokens: Range<u32>,
}

#[derive(Debug, Default)]
pub struct Packs {
    pieces: Vec<Piece>,
    /// Where each pack's pieces end.
    ends: Vec<usize>,
}

impl Packs {
    /// Packs `rows` in their order. `lengths` has one for every row, and those of 0 are left out.
    pub fn of(rows: &[u32], lengths: &[u32], packing: Packing, size: u32) -> Self {
        let lengths: Vec<_> = rows.iter().map(|&row| lengths[row as usize]).collect();
        let mut packs = Self::from_lengths(&lengths, packing, size);
        packs.pieces.iter_mut().for_each(|piece| piece.row = rows[piece.row as usize]);
        packs
    }

    pub fn reordered(&self, order: &[u32]) -> Self {
        let mut all = Self::default();
        for &pack in order {
            all.pieces.extend_from_slice(self.pieces(pack as usize));
            all.ends.push(all.pieces.len());
        }
        all
    }

    fn from_lengths(lengths: &[u32], packing: Packing, size: u32) -> Self {
        let mut all = Self::default();
        for (group, lengths) in lengths.chunks(GROUP).enumerate() {
            let rows = (group * GROUP..).zip(lengths).filter(|(_, length)| **length > 0);
            let rows =
                rows.map(|(row, &length)| Piece { row: row as u32, tokens: 0..length }).collect();
            for pack in
                if packing == Packing::BestFit { best_fit(rows, size) } else { wrapped(rows, size) }
            {
                all.pieces.extend(pack);
                all.ends.push(all.pieces.len());
            }
        }
        all
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn pieces(&self, pack: usize) -> &[Piece] {
        &self.pieces[pack.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[pack]]
    }

    /// `rows` are the pieces' rows, built.
    pub fn join(&self, pack: usize, rows: &[Built], task: &Task) -> Built {
        let mut joined = Sequence::default();
        for (piece, row) in self.pieces(pack).iter().zip(rows) {
            let start = joined.ids.len();
            joined.boundaries.extend((start > 0).then_some(start));
            for (id, mark) in
                row.sequence.kept().skip(piece.tokens.start as usize).take(piece.tokens.len())
            {
                // Where positions start again, nothing comes before the first token to predict it from.
                let is_first =
                    joined.ids.len() == start && task.recipe.packing == Some(Packing::BestFit);
                joined.marks.push(if is_first { Mark::Masked } else { mark });
                joined.ids.push(id);
            }
        }
        if rows.iter().any(|row| row.sequence.labels.is_some()) {
            let labels = self.pieces(pack).iter().zip(rows).flat_map(|(piece, row)| {
                row.sequence
                    .kept_labels()
                    .skip(piece.tokens.start as usize)
                    .take(piece.tokens.len())
            });
            joined.labels = Some(labels.collect());
        }
        joined.into_built(&task.recipe)
    }
}

fn best_fit(mut rows: Vec<Piece>, size: u32) -> Vec<Vec<Piece>> {
    rows.iter_mut().for_each(|row| row.tokens.end = row.tokens.end.min(size));
    rows.sort_by_key(|row| std::cmp::Reverse(row.tokens.end));
    // The packs that have each amount of room, in the order in which they came to have it.
    let (mut packs, mut by_room) =
        (Vec::<Vec<Piece>>::new(), BTreeMap::<u32, VecDeque<usize>>::new());
    for row in rows {
        let tightest = by_room
            .range_mut(row.tokens.end..)
            .find_map(|(&room, waiting)| Some((room, waiting.pop_front()?)));
        let (room, pack) = tightest.unwrap_or((size, packs.len()));
        packs.resize_with(packs.len().max(pack + 1), Vec::new);
        by_room.entry(room - row.tokens.end).or_default().push_back(pack);
        packs[pack].push(row);
    }
    packs
}

fn wrapped(rows: Vec<Piece>, size: u32) -> Vec<Vec<Piece>> {
    let (mut packs, mut open, mut room) = (Vec::new(), Vec::new(), size);
    for Piece { row, mut tokens } in rows {
        while !tokens.is_empty() {
            let taken = room.min(tokens.end - tokens.start);
            open.push(Piece { row, tokens: tokens.start..tokens.start + taken });
            (tokens.start, room) = (tokens.start + taken, room - taken);
            if room == 0 {
                packs.push(std::mem::take(&mut open));
                room = size;
            }
        }
    }
    packs.extend((!open.is_empty()).then_some(open));
    packs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cases, typed};

    #[test]
    fn packs_are_trls() {
        for case in cases("data/packing.jsonl", |_| true) {
            let packing =
                if case["strategy"] == "bfd" { Packing::BestFit } else { Packing::Wrapped };
            let packs = Packs::from_lengths(
                &typed::<Vec<u32>>(&case["lengths"]),
                packing,
                typed(&case["size"]),
            );
            let pieces = |pack| {
                packs
                    .pieces(pack)
                    .iter()
                    .map(|piece| [piece.row, piece.tokens.start, piece.tokens.end])
                    .collect::<Vec<_>>()
            };
            assert_eq!(
                (0..packs.len()).map(pieces).collect::<Vec<_>>(),
                typed::<Vec<Vec<[u32; 3]>>>(&case["packs"])
            );
        }
    }
}
