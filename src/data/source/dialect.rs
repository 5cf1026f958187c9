//! Splitting CSV and TSV text into records.
//!
//! The usual readers let one stray quote swallow the rows after it, and the `csv` crate cannot be
//! told to object. Here a row whose quotes do not pair up is read with its quotes as plain text.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use super::MAX_ROW_BYTES;
use super::spans::Text;

/// How far a quoted cell may run on over line ends.
const MAX_QUOTED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: char,
    pub width: usize,
    skips_space: bool,
}

enum Quoting {
    Open,
    Stray,
}

pub struct Record<'a> {
    pub cells: Vec<Cow<'a, str>>,
    /// The bytes that it takes, with its line end.
    len: usize,
    pub has_stray_quotes: bool,
}

impl Dialect {
    /// The separator that gives the most lines the same number of cells.
    pub fn detect(head: &str, is_tsv: bool, given: Option<char>) -> Self {
        let usual = given.unwrap_or(if is_tsv { '\t' } else { ',' });
        let others =
            ['|', '\t', ';', ','].into_iter().filter(|&other| given.is_none() && other != usual);
        let fits = others
            .chain([usual])
            .filter_map(|separator| Self::fit(head, separator, separator != usual));
        let best = fits.max_by_key(|(lines, dialect)| {
            (dialect.separator == '\t' && is_tsv, *lines, dialect.width)
        });
        best.map_or(Self { separator: usual, width: 1, skips_space: false }, |(_, dialect)| dialect)
    }

    /// How many of the first lines make a table under `separator`. An `unlikely` one must fit better.
    fn fit(head: &str, separator: char, unlikely: bool) -> Option<(usize, Self)> {
        let mut dialect = Self { separator, width: 0, skips_space: false };
        let mut rest = head;
        let mut widths = Vec::new();
        // Typed by hand, a table may have a space after every separator, from its header on.
        let header = head.lines().find(|line| line.contains(separator))?;
        dialect.skips_space = head.trim_start().starts_with(header)
            && header.split(separator).skip(1).all(|cell| cell.starts_with(' '));
        while !rest.is_empty() && widths.len() < 50 {
            let record = dialect.record(rest);
            widths.extend((!record.is_blank()).then_some(record.cells.len()));
            rest = &rest[record.len..];
        }
        let lines_with = |width| widths.iter().filter(|&&own| own == width).count();
        dialect.width = widths
            .iter()
            .rev()
            .copied()
            .filter(|&width| width > 1)
            .max_by_key(|&width| lines_with(width))?;
        // Separators in some lines of a one-column file are just text.
        let lines = lines_with(dialect.width);
        let titles = widths.iter().take_while(|&&own| own != dialect.width).count();
        let is_set_off = head.starts_with("sep=")
            || head.lines().take(titles + 1).any(|line| line.trim().is_empty());
        let is_table = match unlikely {
            true => {
                4 * lines >= 3 * (widths.len() - titles)
                    && (titles == 0 || is_set_off || lines >= 5 * titles)
            }
            false => 2 * lines >= widths.len() && (lines > 1 || titles == 0),
        };
        is_table.then_some((lines, dialect))
    }

    /// The first record of `text`.
    pub fn record(self, text: &str) -> Record<'_> {
        let is_full_row = |line: &str| line.split(self.separator).count() == self.width;
        // TSV is often written with no quoting, and then two quotes can pair up by chance, over lines
        // that are each a row. In CSV, such lines are more likely a text with commas in it.
        let is_chance = |record: &Record| {
            let mut lines = text[..record.len].lines();
            let spans_lines = lines.clone().nth(1).is_some();
            self.separator == '\t' && self.width > 1 && spans_lines && lines.all(is_full_row)
        };
        self.quoted(text).ok().filter(|record| !is_chance(record)).unwrap_or_else(|| {
            let line = text.split_inclusive('\n').next().unwrap_or_default();
            let cells =
                line.trim_end_matches(['\r', '\n']).split(self.separator).map(Cow::from).collect();
            Record { cells, len: line.len(), has_stray_quotes: true }
        })
    }

    fn quoted(self, text: &str) -> std::result::Result<Record<'_>, Quoting> {
        let (mut cells, mut rest) = (Vec::new(), text);
        loop {
            if let Some(inner) = rest.strip_prefix('"') {
                let mut end = inner.find('"').ok_or(Quoting::Open)?;
                while inner[end + 1..].starts_with('"') {
                    end += 2 + inner[end + 2..].find('"').ok_or(Quoting::Open)?;
                }
                cells.push(inner[..end].replace("\"\"", "\"").replace("\r\n", "\n").into());
                rest = &inner[end + 1..];
                rest = rest.strip_prefix('\r').unwrap_or(rest);
            } else {
                let (cell, after) =
                    rest.split_at(rest.find([self.separator, '\n']).unwrap_or(rest.len()));
                cells.push(cell.trim_end_matches('\r').into());
                rest = after;
            }
            match rest.chars().next() {
                Some(next) if next == self.separator => {
                    let after = &rest[next.len_utf8()..];
                    rest = after.strip_prefix(' ').filter(|_| self.skips_space).unwrap_or(after);
                }
                None | Some('\n') => {
                    let len = text.len() - rest.len().saturating_sub(1);
                    return Ok(Record { cells, len, has_stray_quotes: false });
                }
                Some(_) => return Err(Quoting::Stray),
            }
        }
    }

    /// Calls `visit` with each record, its offset and its line.
    pub fn for_each(
        self,
        text: &Text,
        mut visit: impl FnMut(Record, u64, usize),
    ) -> io::Result<()> {
        let (mut reader, mut pending) = (text.reader(text.start)?, String::new());
        // One byte for each byte, so that offsets hold. A row that is not UTF-8 fails when read.
        let mut read_line = |pending: &mut String| -> io::Result<bool> {
            let mut bytes = Vec::new();
            if reader.by_ref().take(MAX_ROW_BYTES + 1).read_until(b'\n', &mut bytes)? as u64
                > MAX_ROW_BYTES
            {
                return Err(io::Error::other(format!(
                    "a line is longer than {} MiB",
                    MAX_ROW_BYTES >> 20
                )));
            }
            for chunk in bytes.utf8_chunks() {
                pending.push_str(chunk.valid());
                pending.extend(chunk.invalid().iter().map(|_| '?'));
            }
            Ok(!bytes.is_empty())
        };
        let (mut offset, mut line, mut done) = (text.start, 1, 0);
        while done < pending.len() || read_line(&mut pending)? {
            let mut looked_at = done;
            while pending.len() - done < MAX_QUOTED_BYTES
                && (!pending[looked_at..].contains('"') && looked_at > done
                    || matches!(self.quoted(&pending[done..]), Err(Quoting::Open)))
            {
                looked_at = pending.len();
                if !read_line(&mut pending)? {
                    break;
                }
            }
            let record = self.record(&pending[done..]);
            let len = record.len;
            visit(record, offset, line);
            line += pending[done..done + len].matches('\n').count();
            (offset, done) = (offset + len as u64, done + len);
            if 2 * done >= pending.len() {
                pending.drain(..std::mem::take(&mut done));
            }
        }
        Ok(())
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
