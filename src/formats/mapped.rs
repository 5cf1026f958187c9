//! A large file, mapped into memory so that only what is used is read.

use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;

use super::Opened;
use crate::diagnostic::{Code, Diagnostic, Result};

pub struct Mapped {
    opened: Opened,
    map: Mmap,
}

impl Mapped {
    pub fn new(path: &Path) -> Result<Self> {
        let opened = Opened::new(path)?;
        // SAFETY: another process could cut the file short. `bytes` looks for that before each read.
        let map = unsafe { Mmap::map(opened.file()) }
            .map_err(|error| Diagnostic::unreadable(path, &error))?;
        Ok(Self { opened, map })
    }

    pub fn path(&self) -> &Path {
        self.opened.path()
    }

    pub fn all(&self) -> Result<&[u8]> {
        self.bytes(0..self.map.len())
    }

    pub fn bytes(&self, range: Range<usize>) -> Result<&[u8]> {
        self.opened.check_unchanged()?;
        self.map.get(range.clone()).ok_or_else(|| {
            let message = format!(
                "{} has {} bytes, and should have {} or more",
                self.path().display(),
                self.map.len(),
                range.end
            );
            Diagnostic::new(Code::BadFile, message)
                .help("it may have been cut short; copy or download it again")
        })
    }
}

impl std::fmt::Debug for Mapped {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.path().fmt(f)
    }
}
