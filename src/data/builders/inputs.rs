//! A row, seen through the task's `columns`.

use std::cell::RefCell;
use std::path::Path;

use crate::data::Row;
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::formats::Datum;

pub struct Inputs<'a> {
    pub row: &'a Row,
    pub columns: &'a [(String, String)],
    pub source: Source<'a>,
    /// The places in `row` of the columns that have been asked for.
    read: RefCell<Vec<usize>>,
}

/// Where a row comes from, and how closely it is checked.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub file: &'a Path,
    /// The file gives every object the keys of all, as Parquet and Arrow do.
    pub has_one_schema: bool,
    /// Whether to tokenize it a second time, by `tokenizer.json` alone.
    pub compares_ids: bool,
}

pub fn bad_row(message: String) -> Diagnostic {
    Diagnostic::new(Code::BadRow, message).help("mend the row, or remove it")
}

impl<'a> Inputs<'a> {
    pub fn new(row: &'a Row, columns: &'a [(String, String)], source: Source<'a>) -> Self {
        Self { row, columns, source, read: RefCell::default() }
    }

    pub fn columns_read(&self) -> impl Iterator<Item = &'a Datum> {
        self.read.borrow().clone().into_iter().map(|place| &self.row[place])
    }

    pub fn columns_unread(&self) -> impl Iterator<Item = (&'a String, &'a Datum)> {
        let columns = self.row.iter().enumerate();
        columns.filter(|(place, _)| !self.read.borrow().contains(place)).map(|(_, column)| column)
    }

    pub fn column<'b>(&'b self, input: &'b str) -> &'b str {
        self.columns.iter().find(|(name, _)| name == input).map_or(input, |(_, column)| column)
    }

    fn place(&self, input: &str) -> Option<usize> {
        let column = self.column(input);
        let names = self.row.keys().enumerate();
        let mut any_case = names.filter(|(_, name)| name.eq_ignore_ascii_case(column));
        let mut only_match = || any_case.next().filter(|_| any_case.next().is_none());
        self.row.get_index_of(column).or_else(|| only_match().map(|(place, _)| place))
    }

    fn find(&self, input: &str) -> Option<&'a Datum> {
        Some(&self.row[self.place(input)?])
    }

    /// A null is an absent input.
    pub fn get(&self, input: &str) -> Option<&'a Datum> {
        let place = self.place(input)?;
        self.read.borrow_mut().push(place);
        Some(&self.row[place]).filter(|value| !value.is_null())
    }

    /// Which of these inputs says what form the row has: the first with a value, or else the
    /// first with a column, so that an empty cell is reported as one.
    pub fn form<'b>(&self, inputs: &[&'b str]) -> Option<&'b str> {
        let with_value =
            inputs.iter().find(|input| self.find(input).is_some_and(|it| !it.is_null()));
        with_value.or_else(|| inputs.iter().find(|input| self.find(input).is_some())).copied()
    }

    pub fn require(&self, input: &str) -> Result<&'a Datum> {
        let column = self.column(input);
        self.get(input).ok_or_else(|| {
            if self.find(input).is_some() {
                return bad_row(format!("`{column}` is null"));
            }
            let text =
                self.row.iter().find(|(_, value)| value.is_text()).map(|(key, _)| key.as_str());
            let text = text.filter(|name| name.len() < 40);
            let guess = words::nearest(column, self.row.keys().map(String::as_str))
                .or(text)
                .unwrap_or("COLUMN");
            bad_row(format!(
                "there is no column `{column}`, only: {}",
                words::join(self.row.keys().take(12), ", ")
            ))
            .help(format!("name the column in the task: columns = {{ {input} = \"{guess}\" }}"))
        })
    }

    pub fn wrong_type(&self, input: &str, wanted: &str) -> Diagnostic {
        let found = match self.find(input) {
            Some(Datum::Text(_)) => "text",
            Some(value) if value.is_number() => "a number",
            Some(Datum::Bytes(_)) => "bytes that are not UTF-8",
            Some(Datum::Bool(_)) => "a bool",
            Some(Datum::List(_)) => "a list of something else",
            _ => "an object",
        };
        bad_row(format!("`{}` should be {wanted}, but is {found}", self.column(input)))
            .help("mend the row, or name another column under `columns`")
    }

    /// The input, if it is a list of token ids.
    pub fn ids(&self, input: &str) -> Result<Option<Vec<u32>>> {
        let Some(Datum::List(items)) = self.get(input) else { return Ok(None) };
        let id = |item: &Datum| {
            let id = item.as_i64().ok_or_else(|| self.wrong_type(input, "text or token ids"))?;
            u32::try_from(id).map_err(|_| {
                Diagnostic::new(Code::TokenOutOfRange, format!("{id} cannot be a token id"))
                    .help("ids run from 0 to the size of the vocabulary, less one")
            })
        };
        items.iter().map(id).collect::<Result<_>>().map(Some)
    }

    pub fn text(&self, input: &str) -> Result<&'a str> {
        self.require(input)?.as_str().ok_or_else(|| self.wrong_type(input, "text"))
    }
}
