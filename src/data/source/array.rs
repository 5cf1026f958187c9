//! A file that is one JSON array of rows. Only brackets and quotes are followed to find them.

use std::io::{self, Read};

use super::lines::json_object;
use super::save::Syntax;
use super::spans::{Index, Spans, Text};
use super::{Row, Table, Wanted, bad_file};
use crate::diagnostic::{Diagnostic, Location, Result};

pub struct JsonArray {
    spans: Spans,
    fault: Option<Diagnostic>,
}

/// The rows, where the array closes, and the line of anything that follows it.
fn scan(text: &Text) -> io::Result<(Index, Option<u64>, Option<usize>)> {
    let (mut index, mut closed_at) = (Index::default(), None);
    let (mut depth, mut line, mut in_string, mut escaped, mut expects_row) =
        (0usize, 1, false, false, false);
    for (byte, offset) in text.reader(text.start)?.bytes().zip(text.start..) {
        let byte = byte?;
        // A string cannot span lines, so a lost quote spoils one row and not all that follow.
        if byte == b'\n' {
            (line, in_string, escaped) = (line + 1, false, false);
        } else if in_string {
            (in_string, escaped) = (escaped || byte != b'"', !escaped && byte == b'\\');
        } else if !byte.is_ascii_whitespace() {
            if closed_at.is_some() {
                return Ok((index, closed_at, Some(line)));
            }
            if std::mem::take(&mut expects_row) && byte != b']' {
                index.push(offset, line);
            }
            match byte {
                b'"' => in_string = true,
                b'[' | b'{' => (depth, expects_row) = (depth + 1, depth == 0),
                b']' | b'}' if depth == 1 => closed_at = Some(offset),
                b']' | b'}' => depth = depth.saturating_sub(1),
                b',' => expects_row = depth == 1,
                _ => {}
            }
        }
    }
    Ok((index, closed_at, None))
}

impl JsonArray {
    pub fn open(text: Text) -> Result<Self> {
        let (index, closed_at, more_at) =
            scan(&text).map_err(|error| bad_file(text.path(), error))?;
        let fault = match (closed_at, more_at) {
            (None, _) if !text.is_cut_short => {
                Some(bad_file(text.path(), "its array is never closed, so rows may be missing"))
            }
            (_, Some(line)) => {
                let fault =
                    bad_file(text.path(), "there is more after its array, which is not read");
                Some(Diagnostic { location: None, ..fault }.at(&Location::line(text.path(), line)))
            }
            _ => None,
        };
        let end = closed_at.unwrap_or(text.end);
        Ok(Self { spans: index.over(text, end), fault })
    }
}

impl Table for JsonArray {
    fn len(&self) -> usize {
        self.spans.len()
    }

    fn as_written(&self) -> Option<(Syntax, &Spans)> {
        Some((Syntax::JsonArray, &self.spans))
    }

    fn line(&self, index: usize) -> Option<usize> {
        Some(self.spans.line(index))
    }

    fn row(&self, index: usize, _: &Wanted) -> Result<Row> {
        json_object(self.spans.read(index)?.trim_end().trim_end_matches(','), &|| {
            self.spans.location(index)
        })
    }

    fn notes(&self) -> Vec<Diagnostic> {
        self.fault.iter().cloned().collect()
    }
}
