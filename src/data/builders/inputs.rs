//! A row, seen through the task's `columns`.

use serde_json::Value;

use crate::data::Row;
use crate::diagnostic::{Code, Diagnostic, Result, words};

pub struct Inputs<'a> {
    pub row: &'a Row,
    pub columns: &'a [(String, String)],
}

pub fn bad_row(message: String) -> Diagnostic {
    Diagnostic::new(Code::BadRow, message).help("mend the row, or remove it")
}

impl<'a> Inputs<'a> {
    pub fn column<'b>(&'b self, input: &'b str) -> &'b str {
        self.columns.iter().find(|(own, _)| own == input).map_or(input, |(_, column)| column)
    }

    fn find(&self, input: &str) -> Option<&'a Value> {
        let column = self.column(input);
        let mut any_case = self.row.iter().filter(|(key, _)| key.eq_ignore_ascii_case(column));
        let only_match =
            || any_case.next().filter(|_| any_case.next().is_none()).map(|(_, value)| value);
        self.row.get(column).or_else(only_match)
    }

    /// A null is an absent input.
    pub fn get(&self, input: &str) -> Option<&'a Value> {
        self.find(input).filter(|value| !value.is_null())
    }

    /// Which of these inputs says what form the row has: the first with a value, or else the
    /// first with a column, so that an empty cell is reported as one.
    pub fn form<'b>(&self, inputs: &[&'b str]) -> Option<&'b str> {
        let with_value = inputs.iter().find(|input| self.get(input).is_some());
        with_value.or_else(|| inputs.iter().find(|input| self.find(input).is_some())).copied()
    }

    pub fn require(&self, input: &str) -> Result<&'a Value> {
        let column = self.column(input);
        self.get(input).ok_or_else(|| {
            if self.find(input).is_some() {
                return bad_row(format!("`{column}` is null"));
            }
            let text =
                self.row.iter().find(|(_, value)| value.is_string()).map(|(key, _)| key.as_str());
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
            Some(Value::String(_)) => "text",
            Some(Value::Number(_)) => "a number",
            Some(Value::Bool(_)) => "a bool",
            Some(Value::Array(_)) => "a list of something else",
            _ => "an object",
        };
        bad_row(format!("`{}` should be {wanted}, but is {found}", self.column(input)))
            .help("mend the row, or name another column under `columns`")
    }

    /// The input, if it is a list of token ids.
    pub fn ids(&self, input: &str) -> Result<Option<Vec<u32>>> {
        let Some(Value::Array(items)) = self.get(input) else { return Ok(None) };
        let id = |item: &Value| {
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
