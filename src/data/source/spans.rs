//! A text file, and an index of where its rows start.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::kind::Compression;
use super::unpack::unpack;
use super::{MAX_ROW_BYTES, bad_file, bad_row, too_long};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::formats::Opened;

const BOM: &[u8] = b"\xef\xbb\xbf";
const HEAD_BYTES: u64 = 256 << 10;
/// A compressed file may grow by this factor, or to `FREE_BYTES` if that is more.
const MAX_EXPANSION: u64 = 200;
const FREE_BYTES: u64 = 64 << 20;

pub struct Text {
    original: Opened,
    unpacked: Option<File>,
    /// The part to index: without a byte order mark, and perhaps only the head.
    pub start: u64,
    pub end: u64,
    pub is_cut_short: bool,
}

impl Text {
    pub fn open(path: &Path, compression: Option<Compression>, head_only: bool) -> Result<Self> {
        let original = Opened::growing(path)?;
        let limit =
            if head_only { HEAD_BYTES } else { (original.size() * MAX_EXPANSION).max(FREE_BYTES) };
        let unpacked = compression.map(|how| unpack(&original, how, limit + 1)).transpose()?;
        let end = match &unpacked {
            Some(file) => file.metadata().map_err(|error| bad_file(path, error))?.len(),
            None => original.size(),
        };
        let mut text = Self { original, unpacked, start: 0, end, is_cut_short: false };
        if head_only {
            (text.is_cut_short, text.end) = (text.end > limit, text.end.min(limit));
        } else if compression.is_some() && text.end > limit {
            let message =
                format!("{} unpacks to more than {MAX_EXPANSION} times its size", path.display());
            return Err(Diagnostic::new(Code::OverLimit, message)
                .help("if that is right, unpack it yourself"));
        }
        text.start = if text.head().starts_with(BOM) { BOM.len() as u64 } else { 0 };
        Ok(text)
    }

    fn file(&self) -> &File {
        self.unpacked.as_ref().unwrap_or(self.original.file())
    }

    pub fn path(&self) -> &Path {
        self.original.path()
    }

    pub fn head(&self) -> Vec<u8> {
        let mut head = vec![0; (self.end - self.start).min(64 << 10) as usize];
        self.file().read_exact_at(&mut head, self.start).map_or(Vec::new(), |()| head)
    }

    /// Whether it ends within a line that is still being written.
    fn is_unfinished(&self) -> bool {
        let mut last = [0];
        self.unpacked.is_none()
            && self.original.has_grown()
            && self.file().read_exact_at(&mut last, self.end.saturating_sub(1)).is_ok()
            && last != *b"\n"
    }

    pub fn starts_with_array(&self) -> bool {
        self.head().trim_ascii_start().starts_with(b"[")
    }

    /// Whether all of it is one array, rather than JSON Lines whose first row is an array.
    pub fn is_one_array(&self) -> bool {
        let head = self.head();
        let mut lines = head.trim_ascii().split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let first = lines.next().unwrap_or_default();
        let is_alone = first.starts_with(b"[{") && lines.next().is_none();
        first == b"[" || is_alone || (first.starts_with(b"[{") && first.ends_with(b","))
    }

    /// Reads from `offset` to the end. Only one reader may be in use at a time.
    pub fn reader(&self, offset: u64) -> io::Result<BufReader<io::Take<&File>>> {
        self.file().seek(io::SeekFrom::Start(offset))?;
        Ok(BufReader::with_capacity(64 << 10, self.file().take(self.end - offset)))
    }
}

/// Lines or records that are no rows.
#[derive(Default)]
pub struct Skipped {
    count: usize,
    first_line: usize,
}

impl Skipped {
    pub fn add(&mut self, line: usize) {
        if self.count == 0 {
            self.first_line = line;
        }
        self.count += 1;
    }

    pub fn note(&self, path: &Path, noun: &str, help: &str) -> Option<Diagnostic> {
        let message = format!("{} skipped", words::count(self.count, noun));
        let note = Diagnostic::new(Code::BlankRows, message).help(help);
        (self.count > 0).then(|| note.at(&Location::line(path, self.first_line)))
    }
}

#[derive(Default)]
pub struct Index {
    offsets: Vec<u64>,
    /// (row, line) for each row that does not start on the line after the row before.
    line_jumps: Vec<(usize, usize)>,
    last_line: usize,
}

impl Index {
    pub fn push(&mut self, offset: u64, line: usize) {
        if line != self.last_line + 1 {
            self.line_jumps.push((self.offsets.len(), line));
        }
        self.offsets.push(offset);
        self.last_line = line;
    }

    /// `end` is where the last row ends.
    pub fn over(mut self, text: Text, end: u64) -> Spans {
        // A last row that may be cut only marks where the one before it ends.
        if !(text.is_cut_short || text.is_unfinished()) || self.offsets.is_empty() {
            self.offsets.push(end);
        }
        self.offsets.shrink_to_fit();
        Spans { text, index: self }
    }
}

pub struct Spans {
    text: Text,
    index: Index,
}

impl Spans {
    pub fn len(&self) -> usize {
        self.index.offsets.len() - 1
    }

    pub fn line(&self, row: usize) -> usize {
        let jumps = &self.index.line_jumps;
        let (first, line) = jumps[..jumps.partition_point(|(first, _)| *first <= row)]
            .last()
            .copied()
            .unwrap_or((0, 1));
        line + row - first
    }

    pub fn path(&self) -> &Path {
        self.text.path()
    }

    pub fn location(&self, row: usize) -> Location {
        Location::line(self.text.path(), self.line(row))
    }

    /// The row's text, and whatever lies between it and the next.
    pub fn read(&self, row: usize) -> Result<String> {
        String::from_utf8(self.bytes(row)?)
            .map_err(|_| bad_row("it is not UTF-8 text", "save the file as UTF-8"))
    }

    pub fn bytes(&self, row: usize) -> Result<Vec<u8>> {
        self.between(self.index.offsets[row], self.index.offsets[row + 1])
    }

    /// All that comes before the first row: a byte order mark, a title, a header.
    pub fn preamble(&self) -> Result<Vec<u8>> {
        self.between(0, self.index.offsets[0])
    }

    fn between(&self, start: u64, end: u64) -> Result<Vec<u8>> {
        if end - start > MAX_ROW_BYTES {
            return Err(too_long());
        }
        let mut bytes = vec![0; (end - start) as usize];
        match &self.text.unpacked {
            Some(file) => file
                .read_exact_at(&mut bytes, start)
                .map_err(|error| bad_file(self.text.path(), error))?,
            None => self.text.original.read_at(&mut bytes, start)?,
        }
        Ok(bytes)
    }
}
