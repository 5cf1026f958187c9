//! CSV and TSV.
//!
//! The usual readers let one stray quote swallow the rows after it, and the `csv` crate cannot be
//! told to object. Here a row whose quotes do not pair up is read with its quotes as plain text.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use serde_json::Value;

use super::spans::{Index, Spans, Text};
use super::{MAX_ROW_BYTES, Row, Table, bad_file, bad_row};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};

/// How far a quoted cell may run on over line ends.
const MAX_QUOTED_BYTES: usize = 1 << 20;

pub struct Delimited {
    spans: Spans,
    dialect: Dialect,
    columns: Vec<Column>,
    notes: Vec<Diagnostic>,
}

#[derive(Clone, Copy)]
struct Dialect {
    separator: char,
    width: usize,
}

struct Column {
    name: String,
    /// Every cell is empty or a number.
    is_numeric: bool,
}

enum Quoting {
    Open,
    Stray,
}

struct Record<'a> {
    cells: Vec<Cow<'a, str>>,
    /// The bytes that it takes, with its line end.
    len: usize,
    has_stray_quotes: bool,
}

impl Dialect {
    /// The separator that gives the most lines the same number of cells.
    fn detect(head: &str, tabs_first: bool) -> Self {
        let tried = if tabs_first { &['\t'][..] } else { &['|', '\t', ';', ','] };
        let fit = |&separator: &char| {
            let (dialect, mut rest, mut widths) = (Self { separator, width: 0 }, head, Vec::new());
            while !rest.is_empty() && widths.len() < 50 {
                let record = dialect.record(rest);
                widths.extend((!record.is_blank()).then_some(record.cells.len()));
                rest = &rest[record.len..];
            }
            let lines_with = |width| widths.iter().filter(|&&own| own == width).count();
            let width = widths
                .iter()
                .rev()
                .copied()
                .max_by_key(|&width| (width > 1, lines_with(width)))
                .unwrap_or(1);
            // Separators in a few lines of a one-column file are just text.
            let is_table = width > 1
                && 2 * lines_with(width) >= widths.len()
                && (lines_with(width) > 1 || widths[0] == width);
            if is_table {
                (lines_with(width), Self { separator, width })
            } else {
                (0, Self { separator, width: 1 })
            }
        };
        tried
            .iter()
            .map(fit)
            .max_by_key(|(lines, dialect)| (*lines, dialect.width))
            .map_or(Self { separator: ',', width: 1 }, |(_, dialect)| dialect)
    }

    /// The first record of `text`.
    fn record(self, text: &str) -> Record<'_> {
        let is_full_row = |line: &str| line.split(self.separator).count() == self.width;
        // Two stray quotes can pair up by chance, over lines that are each a row in their own right.
        let is_chance = |record: &Record| {
            let mut lines = text[..record.len].lines();
            self.width > 1 && lines.clone().nth(1).is_some() && lines.all(is_full_row)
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
                Some(next) if next == self.separator => rest = &rest[1..],
                None | Some('\n') => {
                    let len = text.len() - rest.len().saturating_sub(1);
                    return Ok(Record { cells, len, has_stray_quotes: false });
                }
                Some(_) => return Err(Quoting::Stray),
            }
        }
    }

    /// Calls `visit` with each record, its offset and its line.
    fn for_each(self, text: &Text, mut visit: impl FnMut(Record, u64, usize)) -> io::Result<()> {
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
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    fn is_blank(&self) -> bool {
        self.filled() == 0
    }
}

/// `007` is a code, not a number.
fn number(cell: &str) -> Option<serde_json::Number> {
    cell.trim().parse().ok()
}

impl Delimited {
    pub fn open(text: Text, tabs_first: bool, has_header: bool) -> Result<Self> {
        let head = text.head();
        let first_line =
            head.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii_end();
        if str::from_utf8(first_line).is_err_and(|error| error.error_len().is_some())
            || first_line.contains(&0)
        {
            return Err(
                bad_file(text.path(), "it is not UTF-8 text").help("save the file as UTF-8")
            );
        }
        if first_line.contains(&b'\r') {
            return Err(bad_file(text.path(), "its lines end in a bare CR")
                .help("save the file with LF or CRLF"));
        }
        let dialect = Dialect::detect(&String::from_utf8_lossy(&head), tabs_first);
        let column = |name: String| Column { name, is_numeric: true };
        let mut columns = (!has_header)
            .then(|| (0..dialect.width).map(|index| column(index.to_string())).collect::<Vec<_>>());
        let (mut index, mut titles, mut strays) = (Index::default(), Vec::new(), (0, None));
        let visit = |record: Record, offset, line| match &mut columns {
            _ if record.is_blank() => {}
            // A title has one cell, though a spreadsheet pads it with empty ones.
            None if dialect.width > 1 && record.filled() == 1 && !record.cells[0].is_empty() => {
                titles.push(line)
            }
            None => {
                columns =
                    Some(record.cells.iter().map(|name| column(name.trim().to_owned())).collect())
            }
            Some(columns) => {
                index.push(offset, line);
                strays = (
                    strays.0 + usize::from(record.has_stray_quotes),
                    strays.1.or(record.has_stray_quotes.then_some(line)),
                );
                for (column, cell) in columns
                    .iter_mut()
                    .zip(&record.cells)
                    .filter(|_| record.cells.len() == dialect.width)
                {
                    column.is_numeric =
                        column.is_numeric && (cell.trim().is_empty() || number(cell).is_some());
                }
            }
        };
        dialect.for_each(&text, visit).map_err(|error| bad_file(text.path(), error))?;
        let mut columns = columns.unwrap_or_default();
        for position in 0..columns.len() {
            if columns[position].name.is_empty()
                || columns[..position].iter().any(|earlier| earlier.name == columns[position].name)
            {
                columns[position].name += &format!("_{position}");
            }
        }
        let note = |code, line, message: String| {
            Diagnostic::new(code, message).at(&Location::line(text.path(), line))
        };
        let notes = [
            titles.first().map(|&line| {
                note(
                    Code::TitleRows,
                    line,
                    format!(
                        "{} above the header left out, as a title",
                        words::count(titles.len(), "line")
                    ),
                )
            }),
            strays.1.map(|line| {
                note(
                    Code::StrayQuotes,
                    line,
                    format!(
                        "quotes that do not pair up are read as text, in {}",
                        words::count(strays.0, "row")
                    ),
                )
                .help(
                    "pandas and datasets would merge such rows with the next: give them quoting=3",
                )
            }),
            columns
                .iter()
                .find(|column| {
                    has_header
                        && number(&column.name).is_some()
                        && column.is_numeric
                        && column.name != "0"
                        || has_header && column.name.len() > 60
                })
                .map(|_| {
                    note(
                        Code::NoHeader,
                        1,
                        "the first row is taken as the header, but looks like data".to_owned(),
                    )
                    .help("set header = false in the task, or pass --no-header")
                }),
        ];
        let (end, dialect) = (text.end, Dialect { width: columns.len(), ..dialect });
        Ok(Self {
            spans: index.over(text, end),
            dialect,
            columns,
            notes: notes.into_iter().flatten().collect(),
        })
    }
}

impl Table for Delimited {
    fn len(&self) -> usize {
        self.spans.len()
    }

    fn line(&self, index: usize) -> Option<usize> {
        Some(self.spans.line(index))
    }

    fn row(&self, index: usize) -> Result<Row> {
        let text = self.spans.read(index)?;
        let Record { cells, .. } = self.dialect.record(&text);
        if cells.len() != self.columns.len() {
            let (own, separator) = (words::count(cells.len(), "cell"), self.dialect.separator);
            let message = format!(
                "it has {own}, but there are {}",
                words::count(self.columns.len(), "column")
            );
            let at =
                self.spans.location(index).quoting(text.lines().next().unwrap_or_default(), 0..1);
            return Err(bad_row(
                message,
                &format!("put quotes around a cell that holds {separator:?}"),
            )
            .at(&at));
        }
        let value = |column: &Column, cell: Cow<str>| match cell.trim() {
            "" => Value::Null,
            _ => number(&cell)
                .filter(|_| column.is_numeric)
                .map_or_else(|| cell.into(), Value::Number),
        };
        Ok(self
            .columns
            .iter()
            .zip(cells)
            .map(|(column, cell)| (column.name.clone(), value(column, cell)))
            .collect())
    }

    fn notes(&self) -> Vec<Diagnostic> {
        self.notes.clone()
    }
}
