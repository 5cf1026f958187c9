//! Builders turn a row into an instance. They give ragged values and a fill rule, and never pad.

mod checks;
mod tensors;
mod text;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use text::token_fields;

use super::{Instance, Row, Tokenizer};
use crate::config::{FromValue, Value};
use crate::device::{Pad, Side};
use crate::diagnostic::{Code, Diagnostic, Result, words};

/// The label that the loss skips.
const IGNORED: i64 = -100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Builder {
    Tensors,
    Text,
}

/// Everything besides the row that decides what a builder makes.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// How `input_ids` is filled.
    pub pad: Pad,
    pub max_length: usize,
    pub position_ids: bool,
    pub truncation_side: Side,
    pub vocab_size: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Built {
    pub instance: Instance,
    /// The row's tokens before truncation, if it has any.
    ids: Vec<u32>,
    cut: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenRole {
    Trained,
    Special,
    Cut,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub text: String,
    pub role: TokenRole,
}

impl Builder {
    const NAMES: [(&str, Self); 2] = [("tensors", Self::Tensors), ("text", Self::Text)];

    /// The names that it reads, or `None` if it takes any.
    pub fn inputs(self) -> Option<&'static [&'static str]> {
        match self {
            Self::Tensors => None,
            Self::Text => Some(&["text"]),
        }
    }

    pub fn uses_tokenizer(self) -> bool {
        self != Self::Tensors
    }

    pub fn build(self, row: &Row, columns: &[(String, String)], recipe: &Recipe) -> Result<Built> {
        let inputs = Inputs { row, columns };
        match self {
            Self::Tensors => tensors::build(&inputs),
            Self::Text => text::build(&inputs, recipe),
        }
    }
}

impl FromValue for Builder {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&Self::NAMES)
    }
}

impl fmt::Display for Builder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

impl Built {
    /// (kept, cut off).
    pub fn token_counts(&self) -> (usize, usize) {
        (self.ids.len() - self.cut.len(), self.cut.len())
    }

    /// The first `most` tokens, as readable text where there is a tokenizer.
    pub fn tokens(&self, recipe: &Recipe, most: usize) -> Vec<Token> {
        let ids = &self.ids[..self.ids.len().min(most)];
        let tokenizer = recipe.tokenizer.as_deref();
        let numbers = || ids.iter().map(|id| format!("{id} ")).collect();
        let role = |index| match tokenizer.is_some_and(|t| t.is_special(ids[index])) {
            _ if self.cut.contains(&index) => TokenRole::Cut,
            true => TokenRole::Special,
            false => TokenRole::Trained,
        };
        let pieces = tokenizer.map_or_else(numbers, |t| t.pieces(ids)).into_iter().enumerate();
        pieces.map(|(index, text)| Token { text, role: role(index) }).collect()
    }
}

/// A row, seen through the task's `columns`.
struct Inputs<'a> {
    row: &'a Row,
    columns: &'a [(String, String)],
}

impl Inputs<'_> {
    fn require(&self, input: &str) -> Result<&serde_json::Value> {
        let renamed = self.columns.iter().find(|(own, _)| own == input);
        let column = renamed.map_or(input, |(_, column)| column);
        let mut any_case = self.row.iter().filter(|(key, _)| key.eq_ignore_ascii_case(column));
        let only_match =
            || any_case.next().filter(|_| any_case.next().is_none()).map(|(_, value)| value);
        match self.row.get(column).or_else(only_match) {
            Some(value) if value.is_null() => Err(bad_row(format!("`{column}` is null"))),
            Some(value) => Ok(value),
            None => {
                let own = words::join(self.row.keys().take(12), ", ");
                let guess = words::nearest(column, self.row.keys().map(String::as_str));
                let text = self
                    .row
                    .iter()
                    .find(|(_, value)| value.is_string())
                    .map(|(key, _)| key.as_str());
                let guess = guess.or(text).unwrap_or("COLUMN");
                Err(bad_row(format!("there is no column `{column}`, only: {own}")).help(format!(
                    "name the column in the task: columns = {{ {input} = \"{guess}\" }}"
                )))
            }
        }
    }
}

fn bad_row(message: String) -> Diagnostic {
    Diagnostic::new(Code::BadRow, message).help("mend the row, or remove it")
}
