//! JSON Lines files, read by an index of where each row starts.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::diagnostic::{Code, Diagnostic, Location, Result};
use crate::formats::{self, Stamp};

const MAX_ROW_BYTES: u64 = 16 << 20;
const MAX_ROWS: usize = u32::MAX as usize;
const BOM: &[u8] = b"\xef\xbb\xbf";

pub type Row = serde_json::Map<String, serde_json::Value>;

/// Rows are read with `pread`, not mapped: a mapped file that is truncated kills the process.
#[derive(Debug)]
pub struct DataFile {
    file: File,
    stamp: Stamp,
    /// Where each row starts, and then where the file ends.
    offsets: Vec<u64>,
    /// (row, line) for each row that follows a blank line. Other rows' lines follow by counting.
    line_jumps: Vec<(usize, usize)>,
}

impl DataFile {
    /// Whether the name says that this is a data file.
    pub fn is_named_like_one(path: &Path) -> bool {
        let ending = path.extension().unwrap_or_default();
        ["jsonl", "ndjson", "jsonlines"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = formats::open(path)?;
        if !Self::is_named_like_one(path) && path.extension().is_some_and(|end| end != "json") {
            let message = format!("{} is not named as a JSON Lines file", path.display());
            return Err(Diagnostic::new(Code::Unsupported, message)
                .help("convert it to one JSON object a line, in a file that ends in .jsonl"));
        }
        let stamp = Stamp::from_metadata(path, file.metadata());
        let mut data = Self { file, stamp, offsets: Vec::new(), line_jumps: Vec::new() };
        data.index().map_err(|error| Diagnostic::unreadable(path, &error))?;
        Ok(data)
    }

    fn index(&mut self) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(256 << 10, &self.file);
        let mut line_start = if reader.fill_buf()?.starts_with(BOM) { BOM.len() as u64 } else { 0 };
        reader.consume(line_start as usize);
        let (mut offset, mut line, mut last_row_line) = (line_start, 1, 0);
        loop {
            let block = reader.fill_buf()?;
            let mut from = 0;
            for end in memchr::memchr_iter(b'\n', block).chain([block.len()]) {
                if last_row_line != line && !block[from..end].trim_ascii_start().is_empty() {
                    if line != last_row_line + 1 {
                        self.line_jumps.push((self.offsets.len(), line));
                    }
                    self.offsets.push(line_start);
                    last_row_line = line;
                }
                if end < block.len() {
                    (from, line, line_start) = (end + 1, line + 1, offset + end as u64 + 1);
                }
            }
            let read = block.len();
            if self.offsets.len() > MAX_ROWS {
                return Err(io::Error::other(format!("it has more than {MAX_ROWS} rows")));
            }
            if read == 0 {
                self.offsets.push(offset);
                return Ok(());
            }
            offset += read as u64;
            reader.consume(read);
        }
    }

    pub fn path(&self) -> &Path {
        &self.stamp.path
    }

    pub fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn line(&self, row: usize) -> usize {
        let jumps = self.line_jumps.partition_point(|(first, _)| *first <= row);
        let (first, line) = self.line_jumps[..jumps].last().copied().unwrap_or((0, 1));
        line + row - first
    }

    pub fn location(&self, row: usize) -> Location {
        Location::line(self.path(), self.line(row))
    }

    pub fn row(&self, row: usize) -> Result<Row> {
        let at = self.location(row);
        let bytes = self.bytes(row).map_err(|error| error.at(&at))?;
        let bad = |message: String, help| Diagnostic::new(Code::BadRow, message).help(help);
        let Ok(text) = str::from_utf8(&bytes) else {
            return Err(
                bad(format!("row {row} is not UTF-8 text"), "save the file as UTF-8").at(&at)
            );
        };
        let text = text.trim_ascii_end();
        serde_json::from_str(text).map_err(|error| {
            let column = text.floor_char_boundary(error.column().saturating_sub(1));
            let help = match text {
                _ if text.contains('\r') => "lines end in a bare CR; save the file with LF or CRLF",
                _ if ["NaN", "Infinity"].iter().any(|word| text[column..].starts_with(word)) => {
                    "JSON has no NaN or Infinity, though Python writes them; use null"
                }
                _ if text.starts_with('[') => {
                    "write one object on each line, with no array around them"
                }
                _ => "each line must hold one whole JSON object; mend this one or remove it",
            };
            bad(format!("row {row} is not a JSON object: {}", formats::json_reason(&error)), help)
                .at(&at.quoting(text, column..text.ceil_char_boundary(column + 1)))
        })
    }

    fn bytes(&self, row: usize) -> Result<Vec<u8>> {
        let (start, end) = (self.offsets[row], self.offsets[row + 1]);
        if end - start > MAX_ROW_BYTES {
            let message = format!("row {row} is longer than {} MiB", MAX_ROW_BYTES >> 20);
            return Err(Diagnostic::new(Code::BadRow, message).help("put each row on its own line"));
        }
        let mut bytes = vec![0; (end - start) as usize];
        let read = self.file.read_exact_at(&mut bytes, start);
        // After a rewrite in place, the old offsets could land on another, valid row.
        if Stamp::from_metadata(self.path(), self.file.metadata()) != self.stamp {
            let message = format!("{} changed while it was being read", self.path().display());
            return Err(
                Diagnostic::new(Code::UnreadableFile, message).help("wait until it is written")
            );
        }
        read.map(|()| bytes).map_err(|error| Diagnostic::unreadable(self.path(), &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::folder;

    fn open(text: &str) -> (tempfile::TempDir, DataFile) {
        let folder = folder(&[("t.jsonl", text)]);
        let file = DataFile::open(&folder.path().join("t.jsonl")).unwrap();
        (folder, file)
    }

    #[test]
    fn rows_and_lines_survive_any_mix_of_bom_crlf_and_blank_lines() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20 {
            let (mut text, mut lines) =
                (["", "\u{feff}"][random.usize(..2)].to_owned(), Vec::new());
            for line in 1..random.usize(1..60) {
                // Long lines, so that rows and blanks straddle the reader's blocks.
                text += &" ".repeat(random.usize(..30_000) * random.usize(..2));
                if random.bool() {
                    text += &format!("{{\"line\": {line}}}");
                    lines.push(line);
                }
                text += ["\n", "\r\n"][random.usize(..2)];
            }
            let (_folder, file) = open(if random.bool() { text.trim_end() } else { &text });
            assert_eq!((0..file.len()).map(|row| file.line(row)).collect::<Vec<_>>(), lines);
            assert!((0..file.len()).all(|row| file.row(row).unwrap()["line"] == lines[row]));
        }
    }

    #[test]
    fn a_bad_row_keeps_its_number_and_names_its_line() {
        let deep = format!("{{\"x\": {}", "[".repeat(100_000));
        let (_folder, file) =
            open(&format!("{{\"x\": 1}}\n\n{{\"x\": [é\n[1]\n{deep}\n{{\"x\": 4}}"));
        for (row, line) in [(1, 3), (2, 4), (3, 5)] {
            let error = file.row(row).unwrap_err();
            assert_eq!((error.code(), error.location.unwrap().line), ("bad-row", Some(line)));
        }
        assert_eq!(file.row(4).unwrap()["x"], 4);
    }

    #[test]
    fn a_file_rewritten_in_place_is_not_misread() {
        let (_folder, file) = open("{\"x\": 1}\n{\"x\": 2}\n");
        std::fs::write(file.path(), "{\"x\": 7}\n").unwrap();
        assert!(file.row(0).unwrap_err().message.contains("changed while"));
    }
}
