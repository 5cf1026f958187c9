//! Splitting CSV and TSV text into records.
//!
//! Valid text is split as written. In other text, the usual readers let one stray quote swallow the
//! rows after it, and the `csv` crate cannot be told to object. Here a record whose quotes do not
//! pair up is one line, with its quotes as plain text.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use memchr::memchr;

use super::MAX_ROW_BYTES;
use super::spans::Text;

const WINDOW_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: char,
    pub width: usize,
    /// Typed by hand, a table may have a space after every separator.
    pub skips_space: bool,
    /// The file is TSV with stray quotes, so it was written with no quoting. Two quotes may then
    /// pair up by chance, over lines that are each a row.
    pub doubts_quotes: bool,
}

enum BadQuoting {
    /// The quote at this offset is not closed.
    Open(usize),
    Stray,
}

pub struct Record<'a> {
    pub cells: Vec<Cow<'a, str>>,
    /// The bytes that it takes, with its line end.
    pub len: usize,
    pub has_stray_quotes: bool,
}

impl Dialect {
    pub fn new(separator: char) -> Self {
        Self { separator, width: 1, skips_space: false, doubts_quotes: false }
    }

    /// The first record of `text`, which holds all of it.
    pub fn record(self, text: &[u8]) -> Record<'_> {
        self.quoted(text).unwrap_or_else(|_| self.unquoted(text))
    }

    /// The first record of `text`, unless it may go on past the end.
    pub fn whole_record(self, text: &[u8]) -> Option<Record<'_>> {
        let record = match self.quoted(text) {
            Err(BadQuoting::Open(_)) => return None,
            quoted => quoted.unwrap_or_else(|_| self.unquoted(text)),
        };
        (record.len < text.len()).then_some(record)
    }

    fn unquoted(self, text: &[u8]) -> Record<'_> {
        let end = memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len());
        let line = String::from_utf8_lossy(&text[..end]);
        let cells = line.split(self.separator).map(|cell| cell.to_owned().into()).collect();
        Record { cells, len: end + line_end(&text[end..]).unwrap_or(0), has_stray_quotes: true }
    }

    fn quoted(self, text: &[u8]) -> Result<Record<'_>, BadQuoting> {
        let mut encoded = [0; 4];
        let separator = self.separator.encode_utf8(&mut encoded).as_bytes();
        let (mut cells, mut rest) = (Vec::new(), text);
        loop {
            let opened_at = text.len() - rest.len();
            let (cell, after) = match rest.strip_prefix(b"\"") {
                Some(inner) => quoted_cell(inner).ok_or(BadQuoting::Open(opened_at))?,
                None => plain_cell(rest, separator),
            };
            cells.push(cell);
            if let Some(next) = after.strip_prefix(separator) {
                rest = next.strip_prefix(b" ").filter(|_| self.skips_space).unwrap_or(next);
                continue;
            }
            let len = text.len() - after.len() + line_end(after).ok_or(BadQuoting::Stray)?;
            return match self.doubts_quotes && self.is_several_rows(&text[..len]) {
                true => Err(BadQuoting::Stray),
                false => Ok(Record { cells, len, has_stray_quotes: false }),
            };
        }
    }

    fn is_several_rows(self, record: &[u8]) -> bool {
        let record = String::from_utf8_lossy(record);
        let is_row = |line: &str| line.split(self.separator).count() == self.width;
        record.lines().nth(1).is_some() && record.lines().all(is_row)
    }

    /// Calls `visit` with each record, its offset and its line. Each byte is looked at a few times
    /// at most, since the window doubles when a record does not fit.
    pub fn for_each(
        self,
        text: &Text,
        mut visit: impl FnMut(Record, u64, usize),
    ) -> io::Result<()> {
        let (mut offset, mut line, mut size) = (text.start, 1, WINDOW_BYTES);
        let mut window = Vec::new();
        while offset < text.end {
            window.clear();
            text.reader(offset)?.take(size as u64).read_to_end(&mut window)?;
            let is_last = window.len() < size;
            let mut rest = &window[..];
            while !rest.is_empty() {
                let is_too_long = rest.len() as u64 > MAX_ROW_BYTES;
                let record = match self.whole_record(rest) {
                    Some(record) => record,
                    None if is_last => self.record(rest),
                    None if is_too_long => self.past_the_limit(text, rest, offset, line)?,
                    None => break,
                };
                let (taken, after) = rest.split_at(record.len);
                visit(record, offset, line);
                line +=
                    memchr::memchr_iter(b'\n', taken).count() + usize::from(taken.ends_with(b"\r"));
                (offset, rest) = (offset + taken.len() as u64, after);
            }
            if is_last {
                break;
            }
            size = WINDOW_BYTES.max(2 * rest.len());
        }
        Ok(())
    }

    /// A record with no end in sight is one line if its quote is a stray one, and else too long.
    fn past_the_limit<'a>(
        self,
        text: &Text,
        rest: &'a [u8],
        offset: u64,
        line: usize,
    ) -> io::Result<Record<'a>> {
        let record = self.unquoted(rest);
        if let Err(BadQuoting::Open(quote)) = self.quoted(rest)
            && record.len < rest.len()
            && !self.closes_well(text.reader(offset + quote as u64 + 1)?)?
        {
            return Ok(record);
        }
        let reason = format!("the row at line {line} is longer than {} MiB", MAX_ROW_BYTES >> 20);
        Err(io::Error::new(io::ErrorKind::FileTooLarge, reason))
    }

    /// Whether the quoted cell that `reader` is in ends as one should.
    fn closes_well(self, mut reader: impl BufRead) -> io::Result<bool> {
        loop {
            reader.skip_until(b'"')?;
            match reader.fill_buf()? {
                [] => return Ok(false),
                [b'"', ..] => reader.consume(1),
                next => {
                    let separator = self.separator.to_string();
                    return Ok(next.starts_with(separator.as_bytes()) || line_end(next).is_some());
                }
            }
        }
    }
}

/// The cell that starts after an opening quote, and what follows its closing one.
fn quoted_cell(inner: &[u8]) -> Option<(Cow<'_, str>, &[u8])> {
    let mut end = memchr(b'"', inner)?;
    let first_quote = end;
    while inner.get(end + 1) == Some(&b'"') {
        end += 2 + memchr(b'"', &inner[end + 2..])?;
    }
    let cell = String::from_utf8_lossy(&inner[..end]);
    let cell = if end == first_quote { cell } else { cell.replace("\"\"", "\"").into() };
    Some((cell, &inner[end + 1..]))
}

fn plain_cell<'a>(text: &'a [u8], separator: &[u8]) -> (Cow<'a, str>, &'a [u8]) {
    let ends_cell = |&at: &usize| text[at] != separator[0] || text[at..].starts_with(separator);
    let end = memchr::memchr3_iter(separator[0], b'\n', b'\r', text).find(ends_cell);
    let (cell, after) = text.split_at(end.unwrap_or(text.len()));
    (String::from_utf8_lossy(cell), after)
}

/// The length of the line end that `text` starts with. The end of the text counts as one.
fn line_end(text: &[u8]) -> Option<usize> {
    match text {
        [] => Some(0),
        [b'\r', b'\n', ..] => Some(2),
        [b'\r' | b'\n', ..] => Some(1),
        _ => None,
    }
}

impl Record<'_> {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    pub fn is_blank(&self) -> bool {
        self.filled() == 0
    }
}
