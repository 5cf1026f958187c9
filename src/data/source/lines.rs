//! Files with one row on each line that is not blank: JSON Lines and plain text.

use std::io::{self, BufRead};

use super::save::Syntax;
use super::spans::{Index, Skipped, Spans, Text};
use super::{Row, Table, Wanted, bad_file, bad_row};
use crate::diagnostic::{Diagnostic, Location, Result};
use crate::formats::Datum;

pub struct Lines {
    spans: Spans,
    is_json: bool,
    blank: Skipped,
}

impl Lines {
    pub fn json(text: Text) -> Result<Self> {
        Self::open(text, true, false)
    }

    pub fn plain(text: Text, keeps_blank: bool) -> Result<Self> {
        Self::open(text, false, keeps_blank)
    }

    fn open(text: Text, is_json: bool, keeps_blank: bool) -> Result<Self> {
        let (index, blank) = index(&text, line_ends(is_json), keeps_blank)
            .map_err(|error| bad_file(text.path(), error))?;
        let end = text.end;
        Ok(Self { spans: index.over(text, end), is_json, blank })
    }
}

/// Python ends a line of text at a lone CR too. In JSON that is a space.
fn line_ends(is_json: bool) -> [u8; 2] {
    [b'\n', if is_json { b'\n' } else { b'\r' }]
}

fn index(text: &Text, [one, other]: [u8; 2], keeps_blank: bool) -> io::Result<(Index, Skipped)> {
    let (mut reader, mut index, mut blank) =
        (text.reader(text.start)?, Index::default(), Skipped::default());
    let (mut offset, mut line_start, mut line) = (text.start, text.start, 1);
    let (mut is_indexed, mut follows_cr) = (false, false);
    loop {
        let (block, mut from) = (reader.fill_buf()?, 0);
        for end in memchr::memchr2_iter(one, other, block).chain([block.len()]) {
            let text = &block[from..end];
            if !is_indexed && !(if keeps_blank { text } else { text.trim_ascii_start() }).is_empty()
            {
                index.push(line_start, line);
                is_indexed = true;
            }
            let Some(&ending) = block.get(end) else { break };
            let place = offset + end as u64;
            let is_rest_of_crlf = follows_cr && ending == b'\n' && place == line_start;
            if !is_rest_of_crlf {
                match (is_indexed, keeps_blank) {
                    (false, true) => index.push(line_start, line),
                    (false, false) => blank.add(line),
                    (true, _) => {}
                }
                line += 1;
            }
            (from, line_start, is_indexed, follows_cr) =
                (end + 1, place + 1, false, ending == b'\r');
        }
        let read = block.len();
        if read == 0 {
            return Ok((index, blank));
        }
        offset += read as u64;
        reader.consume(read);
    }
}

impl Table for Lines {
    fn len(&self) -> usize {
        self.spans.len()
    }

    fn as_written(&self) -> Option<(Syntax, &Spans)> {
        Some((if self.is_json { Syntax::JsonLines } else { Syntax::Text }, &self.spans))
    }

    fn line(&self, index: usize) -> Option<usize> {
        Some(self.spans.line(index))
    }

    fn row(&self, index: usize, _: &Wanted) -> Result<Row> {
        let text = self.spans.read(index)?;
        let line = text.lines().next().unwrap_or_default();
        if self.is_json {
            return json_object(line, &|| self.spans.location(index));
        }
        let line = line.split('\r').next().unwrap_or_default();
        Ok(Row::from([("text".to_owned(), line.into())]))
    }

    fn notes(&self) -> Vec<Diagnostic> {
        let help = match self.is_json {
            true => "`datasets` skips them too",
            false => "`datasets` keeps them as rows, and so shuffles the others differently",
        };
        self.blank.note(self.spans.path(), "blank line", help).into_iter().collect()
    }
}

/// `start` gives where `text` starts.
pub fn json_object(text: &str, start: &dyn Fn() -> Location) -> Result<Row> {
    let (reason, offset) = match text.parse() {
        Ok(Datum::Map(row)) => return Ok(*row),
        Ok(_) => ("it is another kind of value".to_owned(), 0),
        Err(error) => (error.reason, text.floor_char_boundary(error.offset)),
    };
    let line_start = text[..offset].rfind('\n').map_or(0, |end| end + 1);
    let (line, below) = (
        text[line_start..].lines().next().unwrap_or_default(),
        text[..offset].matches('\n').count(),
    );
    let column = line.floor_char_boundary((offset - line_start).min(line.len().saturating_sub(1)));
    let help = match line {
        _ if line.contains('\r') => "lines end in a bare CR; save the file with LF or CRLF",
        _ if is_comment(&line[column..]) => "JSON has no comments; take this one out",
        _ if text.starts_with('[') => {
            "each row must be an object; a file that is one array must be named .json"
        }
        _ => "each row must be one whole JSON object; mend this one or remove it",
    };
    let start = start();
    let at = Location { line: start.line.map(|first| first + below), ..start };
    Err(bad_row(format!("it is not a JSON object: {reason}"), help)
        .at(&at.quoting(line, column..line.ceil_char_boundary(column + 1))))
}

pub fn is_comment(text: &str) -> bool {
    ["//", "/*", "#"].iter().any(|start| text.starts_with(start))
}
