//! A script's text, in which each character remembers where it was written.

use std::ops::Range;
use std::path::Path;

use brush_parser::SourcePosition;

use crate::config::{Lines, Override};
use crate::diagnostic::Location;

/// How far ahead of the cursor a character of the current word is looked for.
const LOOKAHEAD: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// With its offset in the file.
    Written(char, u32),
    /// From an override, with the number of its place.
    Given(char, u32),
    /// Any text, with the number of its [`Unknown`].
    Unknown(u32),
}

pub type Text = Vec<Cell>;

impl Cell {
    pub fn char(self) -> Option<char> {
        if let Self::Written(c, _) | Self::Given(c, _) = self { Some(c) } else { None }
    }

    pub fn is_space(self) -> bool {
        self.char().is_some_and(|c| c.is_ascii_whitespace())
    }
}

pub fn known(text: &[Cell]) -> Option<String> {
    text.iter().map(|cell| cell.char()).collect()
}

pub fn first_unknown(text: &[Cell]) -> Option<u32> {
    text.iter().find_map(|cell| if let Cell::Unknown(id) = cell { Some(*id) } else { None })
}

#[derive(Clone, Debug)]
pub struct Unknown {
    /// A clause, such as "`$X` is not set in the script".
    pub why: String,
    /// The variable that would supply it.
    pub variable: Option<String>,
    /// It would come from the environment, where defaults take it to be absent.
    pub is_unset: bool,
    pub at: Location,
}

#[derive(Clone, Debug)]
pub struct Word {
    /// Without what is unknown.
    pub text: String,
    pub at: Location,
    pub unknown: Option<Unknown>,
}

pub struct Source<'a> {
    pub text: &'a str,
    lines: Lines,
    /// The offset of each character, which is what the parser counts.
    offsets: Vec<u32>,
    /// How far the word that is being expanded has been read.
    pub cursor: usize,
    given: Vec<Location>,
    pub unknowns: Vec<Unknown>,
}

impl<'a> Source<'a> {
    pub fn new(path: &Path, text: &'a str) -> Self {
        let offsets = text.char_indices().map(|(offset, _)| offset as u32).collect();
        Self {
            text,
            lines: Lines::new(path, text),
            offsets,
            cursor: 0,
            given: Vec::new(),
            unknowns: Vec::new(),
        }
    }

    pub fn offset(&self, position: &SourcePosition) -> usize {
        self.offsets.get(position.index).map_or(self.text.len(), |&offset| offset as usize)
    }

    pub fn locate(&self, bytes: Range<usize>) -> Location {
        self.lines.locate(bytes)
    }

    pub fn here(&self) -> Location {
        self.locate(self.cursor..self.cursor + 1)
    }

    /// Moves to where `word` is next written. The parser gives no place for an array's items.
    pub fn seek(&mut self, word: &str) {
        let rest = &self.text[self.cursor..];
        let rest = &rest[..rest.floor_char_boundary(word.len() + 16 * LOOKAHEAD)];
        let is_code = |&(at, _): &(usize, _)| {
            !rest[..at].rsplit('\n').next().is_some_and(|it| it.contains('#'))
        };
        self.cursor += rest.match_indices(word).find(is_code).map_or(0, |(at, _)| at);
    }

    /// `text` comes next in the file, but for the quotes and line breaks that the parser took out.
    pub fn take(&mut self, text: &str) -> Text {
        let cell = |c: char| {
            let ahead =
                self.text[self.cursor..].char_indices().take(LOOKAHEAD).find(|it| it.1 == c);
            let offset = self.cursor + ahead.map_or(0, |(at, _)| at);
            self.cursor = offset + ahead.map_or(0, |_| c.len_utf8());
            Cell::Written(c, offset as u32)
        };
        text.chars().map(cell).collect()
    }

    /// Text that the script computes at `offset`.
    pub fn computed(text: &str, offset: usize) -> Text {
        text.chars().map(|c| Cell::Written(c, offset as u32)).collect()
    }

    pub fn given(&mut self, change: &Override) -> Text {
        self.given.push(change.value().at.clone());
        change.text().chars().map(|c| Cell::Given(c, self.given.len() as u32 - 1)).collect()
    }

    pub fn unknown(&mut self, unknown: Unknown) -> Cell {
        self.unknowns.push(unknown);
        Cell::Unknown(self.unknowns.len() as u32 - 1)
    }

    pub fn word(&self, text: &[Cell]) -> Word {
        let unknown = first_unknown(text).map(|id| self.unknowns[id as usize].clone());
        let known: String = text.iter().filter_map(|cell| cell.char()).collect();
        let at = match (text.first(), &unknown) {
            (Some(&Cell::Written(_, offset)), _) => {
                self.locate(offset as usize..offset as usize + known.len())
            }
            (Some(&Cell::Given(_, id)), _) => self.given[id as usize].clone(),
            (_, Some(unknown)) => unknown.at.clone(),
            _ => self.here(),
        };
        Word { text: known, at, unknown }
    }
}
