//! A file that is read bit by bit, long after it was opened.
//!
//! It is read with `pread`, and never mapped: a mapped file that is cut short kills the process.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::diagnostic::{Code, Diagnostic, Result};

/// How much of each end is compared, to tell a file that was added to from one that was rewritten.
const END_BYTES: u64 = 4096;
/// Large reads are shared out among the cores in blocks of this size.
const BLOCK_BYTES: usize = 2 << 20;

#[derive(Debug)]
pub struct Opened {
    file: File,
    path: PathBuf,
    opened_as: Metadata,
    /// A hash of its two ends.
    ends: u64,
    may_grow: bool,
}

impl Opened {
    pub fn new(path: &Path) -> Result<Self> {
        let file = super::open(path)?;
        let unreadable = |error| Diagnostic::unreadable(path, &error);
        let opened_as = file.metadata().map_err(unreadable)?;
        let ends = hash_ends(&file, opened_as.len()).map_err(unreadable)?;
        Ok(Self { file, path: path.to_owned(), opened_as, ends, may_grow: false })
    }

    /// For a file that rows may be appended to. What it had at first stays readable.
    pub fn growing(path: &Path) -> Result<Self> {
        Ok(Self { may_grow: true, ..Self::new(path)? })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// When it was opened.
    pub fn size(&self) -> u64 {
        self.opened_as.len()
    }

    pub fn has_grown(&self) -> bool {
        self.file.metadata().is_ok_and(|now| now.len() > self.size())
    }

    pub fn read_at(&self, into: &mut [u8], offset: u64) -> Result<()> {
        let read = self.file.read_exact_at(into, offset);
        self.check_unchanged()?;
        read.map_err(|error| Diagnostic::unreadable(&self.path, &error))
    }

    /// For a range that the file's own contents give, and that may be large.
    pub fn bytes(&self, range: Range<usize>) -> Result<Vec<u8>> {
        if range.end as u64 > self.size() {
            let (path, size) = (self.path.display(), self.size());
            let message = format!("{path} has {size} bytes, and should have {} or more", range.end);
            return Err(Diagnostic::new(Code::BadFile, message)
                .help("it may have been cut short; copy or download it again"));
        }
        let mut bytes = vec![0; range.len()];
        bytes.par_chunks_mut(BLOCK_BYTES).enumerate().try_for_each(|(index, block)| {
            self.read_at(block, (range.start + index * BLOCK_BYTES) as u64)
        })?;
        Ok(bytes)
    }

    /// After a rewrite in place, the old offsets could land on another, valid row.
    pub fn check_unchanged(&self) -> Result<()> {
        let (then, now) = (&self.opened_as, self.file.metadata());
        let has_same_ends =
            || hash_ends(&self.file, then.len()).is_ok_and(|ends| ends == self.ends);
        let is_intact = now.is_ok_and(|now| {
            if now.len() != then.len() {
                return self.may_grow && now.len() > then.len() && has_same_ends();
            }
            // A new link or name changes the one time and not the other, but so does `cp -p`.
            let is_untouched = (now.ctime(), now.ctime_nsec()) == (then.ctime(), then.ctime_nsec());
            now.modified().ok() == then.modified().ok() && (is_untouched || has_same_ends())
        });
        if is_intact {
            return Ok(());
        }
        let message = format!("{} changed while it was being read", self.path.display());
        Err(Diagnostic::new(Code::UnreadableFile, message).help("wait until it is written"))
    }
}

fn hash_ends(file: &File, size: u64) -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    let mut end = vec![0; size.min(END_BYTES) as usize];
    for offset in [0, size.saturating_sub(END_BYTES)] {
        file.read_exact_at(&mut end, offset)?;
        hasher.write(&end);
    }
    Ok(hasher.finish())
}
