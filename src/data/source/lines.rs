//! Files with one row on each line that is not blank: JSON Lines and plain text.

use std::io::{self, BufRead};

use super::spans::{Index, Spans, Text};
use super::{Row, Table, bad_file, bad_row};
use crate::diagnostic::{Location, Result};
use crate::formats;

type Parse = fn(&str, &dyn Fn() -> Location) -> Result<Row>;

pub struct Lines {
    spans: Spans,
    parse: Parse,
}

impl Lines {
    pub fn open(text: Text, parse: Parse) -> Result<Self> {
        let (index, end) = (index(&text).map_err(|error| bad_file(text.path(), error))?, text.end);
        Ok(Self { spans: index.over(text, end), parse })
    }
}

fn index(text: &Text) -> io::Result<Index> {
    let (mut reader, mut index) = (text.reader(text.start)?, Index::default());
    let (mut offset, mut line_start, mut line, mut is_indexed) = (text.start, text.start, 1, false);
    loop {
        let (block, mut from) = (reader.fill_buf()?, 0);
        for end in memchr::memchr_iter(b'\n', block).chain([block.len()]) {
            if !is_indexed && !block[from..end].trim_ascii_start().is_empty() {
                index.push(line_start, line);
                is_indexed = true;
            }
            if end < block.len() {
                (from, line, line_start, is_indexed) =
                    (end + 1, line + 1, offset + end as u64 + 1, false);
            }
        }
        let read = block.len();
        if read == 0 {
            return Ok(index);
        }
        offset += read as u64;
        reader.consume(read);
    }
}

impl Table for Lines {
    fn len(&self) -> usize {
        self.spans.len()
    }

    fn line(&self, index: usize) -> Option<usize> {
        Some(self.spans.line(index))
    }

    fn row(&self, index: usize) -> Result<Row> {
        (self.parse)(self.spans.read(index)?.lines().next().unwrap_or_default(), &|| {
            self.spans.location(index)
        })
    }
}

pub fn plain_text(line: &str, _: &dyn Fn() -> Location) -> Result<Row> {
    Ok(Row::from_iter([("text".to_owned(), line.into())]))
}

/// `start` gives where `text` starts.
pub fn json_object(text: &str, start: &dyn Fn() -> Location) -> Result<Row> {
    serde_json::from_str(text).map_err(|error| {
        let (below, start) = (error.line().saturating_sub(1), start());
        let line = text.lines().nth(below).unwrap_or_default();
        let column = line.floor_char_boundary(error.column().saturating_sub(1));
        let help = match line {
            _ if line.contains('\r') => "lines end in a bare CR; save the file with LF or CRLF",
            _ if ["NaN", "Infinity"].iter().any(|word| line[column..].starts_with(word)) => {
                "JSON has no NaN or Infinity, though Python writes them; use null"
            }
            _ if text.starts_with('[') => {
                "each row must be an object; a file that is one array must be named .json"
            }
            _ => "each row must be one whole JSON object; mend this one or remove it",
        };
        let at = Location { line: start.line.map(|first| first + below), ..start };
        bad_row(format!("it is not a JSON object: {}", formats::json_reason(&error)), help)
            .at(&at.quoting(line, column..line.ceil_char_boundary(column + 1)))
    })
}
