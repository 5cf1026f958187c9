//! Which builder suits a file, going by its first rows.

use crate::data::Row;
use crate::formats::Datum;

#[derive(Debug, PartialEq)]
pub struct Choice {
    pub builder: &'static str,
    /// Builder inputs, and the columns that they are read from, where their names differ.
    pub columns: Vec<(&'static str, String)>,
    pub reason: String,
}

/// Sets of columns that a builder reads under their own names, and what they must hold.
type Form = (&'static str, &'static [&'static str], fn(&Datum) -> bool);
const FORMS: [Form; 7] = [
    ("chat", &["messages"], is_conversation),
    ("chat", &["conversations"], is_conversation),
    ("chat", &["prompt", "completion"], is_conversation),
    ("chat", &["instruction", "output"], Datum::is_text),
    ("text", &["prompt", "completion"], is_text),
    ("text", &["text"], is_text),
    ("glm", &["text_a"], is_text),
];

/// Other names for a prompt and its completion.
const PAIRS: [[&str; 2]; 4] = [
    ["question", "answer"],
    ["prompt", "response"],
    ["instruction", "response"],
    ["input", "output"],
];

fn is_conversation(value: &Datum) -> bool {
    value.items().first().is_some_and(|first| first["role"].is_text() || first["from"].is_text())
}

fn is_text(value: &Datum) -> bool {
    value.is_text() || value.items().first().and_then(Datum::as_i64).is_some()
}

/// `None` if no column holds text, messages or numbers.
pub fn choose(rows: &[Row]) -> Option<Choice> {
    let cells = || rows.iter().flatten();
    let column = |name: Option<&str>, holds: fn(&Datum) -> bool| {
        let is_named =
            |column_name: &str| name.is_none_or(|name| column_name.eq_ignore_ascii_case(name));
        cells()
            .find(|(column_name, value)| is_named(column_name) && holds(value))
            .map(|(column_name, _)| column_name.clone())
    };
    let by_form = FORMS.iter().find_map(|&(builder, names, holds)| {
        let found: Option<Vec<_>> = names.iter().map(|name| column(Some(name), holds)).collect();
        let reason = format!("the rows have `{}`", found?.join("` and `"));
        Some(Choice { builder, columns: Vec::new(), reason })
    });
    let pair = PAIRS.iter().find_map(|names| {
        let [prompt, completion] = names.map(|name| column(Some(name), Datum::is_text));
        let (prompt, completion) = (prompt?, completion?);
        let reason = format!("`{prompt}` and `{completion}` are a prompt and its completion");
        Some(Choice {
            builder: "text",
            columns: vec![("prompt", prompt), ("completion", completion)],
            reason,
        })
    });
    let mapped = |builder, input, column: String, why: &str| Choice {
        builder,
        reason: format!("`{column}` {why}"),
        columns: vec![(input, column)],
    };
    let numbers =
        |reason: &str| Choice { builder: "tensors", columns: Vec::new(), reason: reason.into() };
    // A label that is no list is a class.
    let has_class =
        ["label", "labels"].iter().any(|name| column(Some(name), Datum::is_number).is_some());
    let token_ids = column(Some("input_ids"), is_text).map(|_| match has_class {
        true => numbers("the rows have `input_ids` and a class"),
        false => Choice { builder: "tokens", ..numbers("the rows have `input_ids`") },
    });
    let longest = cells().filter_map(|(name, value)| Some((value.as_str()?, name)));
    let longest = longest.max_by_key(|(text, _)| text.len());
    let has_numbers = column(None, |value| value.is_number() || value.is_list()).is_some();
    // Beside numbers, a lone word is an id or a class, or a number in a CSV file.
    let prose = longest.filter(|(text, _)| !has_numbers || text.contains(' ') || text.len() > 64);
    by_form
        .or_else(|| {
            Some(mapped("chat", "messages", column(None, is_conversation)?, "holds messages"))
        })
        .or(token_ids)
        .or(pair)
        .or_else(|| Some(mapped("text", "text", prose?.1.clone(), "has the longest text")))
        .or_else(|| has_numbers.then(|| numbers("the rows hold numbers")))
}
