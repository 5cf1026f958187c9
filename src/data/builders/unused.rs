//! Columns that look meant for training, and that the builder has not read.

use super::Inputs;
use crate::diagnostic::{Code, Diagnostic};
use crate::formats::Datum;

/// A column with one of these words in its name is meant for training, however short its text.
const TRAINING_WORDS: [&str; 20] = [
    "system",
    "prompt",
    "instruction",
    "context",
    "input",
    "question",
    "answer",
    "response",
    "completion",
    "output",
    "reasoning",
    "thinking",
    "rationale",
    "history",
    "messages",
    "tools",
    "functions",
    "chosen",
    "rejected",
    "solution",
];
/// Unless the name ends in one of these.
const LABEL_WORDS: [&str; 9] =
    ["id", "ids", "type", "name", "model", "source", "language", "lang", "hash"];

const PROSE_WORDS: usize = 5;
/// Of a script that puts no spaces between words.
const PROSE_CHARACTERS: usize = 10;

pub fn unused_column(inputs: &Inputs) -> Option<Diagnostic> {
    let is_copy = |value: &Datum| {
        let holds = |whole: &str| value.as_str().is_some_and(|part| whole.contains(part));
        inputs.columns_read().any(|read| read.any_text(&holds))
    };
    let (name, _) = inputs.columns_unread().find(|(name, value)| {
        (value.any_text(&is_prose)
            || (value.any_text(&|it| !it.trim().is_empty()) && is_for_training(name)))
            && !is_copy(value)
    })?;
    let message = format!("the column `{name}` looks meant for training, but is not read");
    Some(
        Diagnostic::new(Code::UnusedColumn, message)
            .help("if the job trains on it, name it under `columns`, or join it to the text"),
    )
}

fn is_for_training(name: &str) -> bool {
    let words = || name.split(|c: char| !c.is_alphabetic());
    let is_among = |word: &str, list: &[&str]| list.iter().any(|it| it.eq_ignore_ascii_case(word));
    words().any(|word| is_among(word, &TRAINING_WORDS))
        && !words().next_back().is_some_and(|last| is_among(last, &LABEL_WORDS))
}

fn is_prose(text: &str) -> bool {
    let start = &text[..text.floor_char_boundary(256)];
    let mut words = start.split_whitespace().filter(|word| word.starts_with(char::is_alphabetic));
    let mut ideographs = start.chars().filter(|&c| c >= '\u{2e80}' && c.is_alphabetic());
    words.nth(PROSE_WORDS - 1).is_some() || ideographs.nth(PROSE_CHARACTERS - 1).is_some()
}
