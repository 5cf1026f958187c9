//! Megatron's indexed datasets. A row is one sequence, with its token ids under `text`.
//!
//! The index is a header, each sequence's length (i32), and each one's byte offset (i64).

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{MAX_ROW_BYTES, Row, Table, Wanted, bad_file, bad_row, too_long};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats::{Datum, Opened};
use crate::memory;

const MAGIC: &[u8] = b"MMIDIDX\0\0";
const HEADER: u64 = 34;

pub struct Indexed {
    index: Opened,
    tokens: Opened,
    sequences: u64,
    token_bytes: usize,
    is_signed: bool,
}

pub fn tokens_path(index: &Path) -> PathBuf {
    index.with_extension("bin")
}

fn integer(bytes: &[u8], is_signed: bool) -> i64 {
    let sign = if is_signed && bytes[bytes.len() - 1] >= 0x80 { -1 } else { 0 };
    bytes.iter().rev().fold(sign, |value, &byte| value << 8 | i64::from(byte))
}

impl Indexed {
    pub fn open(path: &Path) -> Result<Self> {
        let (index, mut header) = (Opened::new(path)?, [0; HEADER as usize]);
        if index.read_at(&mut header, 0).is_err()
            || !header.starts_with(MAGIC)
            || integer(&header[9..17], false) != 1
        {
            return Err(bad_file(path, "it is not a Megatron index of version 1"));
        }
        let (token_bytes, is_signed) = match header[17] {
            1 => (1, false),
            2 => (1, true),
            3 => (2, true),
            4 => (4, true),
            5 => (8, true),
            8 => (2, false),
            code => return Err(bad_file(path, format!("its type {code} is not one of token ids"))),
        };
        let sequences = integer(&header[18..26], false) as u64;
        if sequences > (index.size() - HEADER) / 12 {
            return Err(bad_file(
                path,
                format!("it is too short for the {sequences} sequences that it claims"),
            ));
        }
        Ok(Self {
            index,
            tokens: Opened::new(&tokens_path(path))?,
            sequences,
            token_bytes,
            is_signed,
        })
    }
}

impl Indexed {
    /// Of the first `count` sequences.
    pub fn token_counts(&self, count: usize) -> Result<Vec<u32>> {
        let mut counts = memory::room_for(count, "measuring")?;
        counts.resize(count, 0_u32);
        self.index.read_at(bytemuck::cast_slice_mut(&mut counts), HEADER)?;
        counts.iter_mut().for_each(|count| *count = u32::from_le(*count));
        Ok(counts)
    }

    pub fn token_ids(&self, index: usize, range: Range<u32>) -> Result<Vec<u32>> {
        let id = |value: i64| {
            let refused =
                |_| bad_row(format!("{value} cannot be a token id"), "build the files again");
            u32::try_from(value).map_err(refused)
        };
        self.values(index, range)?.into_iter().map(id).collect()
    }

    fn values(&self, index: usize, range: Range<u32>) -> Result<Vec<i64>> {
        let mut offset = [0; 8];
        self.index.read_at(&mut offset, HEADER + 4 * self.sequences + 8 * index as u64)?;
        let [skipped, bytes] =
            [range.start as usize, range.len()].map(|tokens| (tokens * self.token_bytes) as u64);
        let offset = u64::from_le_bytes(offset).saturating_add(skipped);
        if offset.saturating_add(bytes) > self.tokens.size() {
            return Err(bad_row(
                "it lies past the end of the .bin file",
                "the two files do not match: copy or build them again",
            ));
        }
        let mut tokens =
            if bytes > MAX_ROW_BYTES { return Err(too_long()) } else { vec![0; bytes as usize] };
        self.tokens.read_at(&mut tokens, offset)?;
        Ok(tokens.chunks_exact(self.token_bytes).map(|it| integer(it, self.is_signed)).collect())
    }
}

pub fn not_a_prefix() -> Diagnostic {
    Diagnostic::new(Code::BadValue, "Megatron's sampler reads only its own indexed datasets")
        .help("name one pair of .idx and .bin files in each task, by their common prefix")
}

impl Table for Indexed {
    fn len(&self) -> usize {
        self.sequences as usize
    }

    fn row(&self, index: usize, _: &Wanted) -> Result<Row> {
        let mut length = [0; 4];
        self.index.read_at(&mut length, HEADER + 4 * index as u64)?;
        let ids = self.values(index, 0..u32::from_le_bytes(length))?.into_iter();
        Ok(Row::from_iter([("text".to_owned(), ids.map(Datum::Int).collect())]))
    }

    fn as_indexed(&self) -> Option<&Indexed> {
        Some(self)
    }

    fn largest_id(&self) -> Option<u64> {
        Some(u64::MAX >> (64 - 8 * self.token_bytes + usize::from(self.is_signed)))
    }
}
