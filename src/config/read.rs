//! Typed reading, with errors that point at the line.

use std::path::{Path, PathBuf};

use super::document::{Entry, Kind, Value};
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result, words};

pub trait FromValue: Sized {
    fn from_value(value: &Value) -> Result<Self>;
}

/// A table whose keys have been checked.
pub struct Section<'a> {
    entries: &'a [Entry],
    pub at: &'a Location,
    /// The nearest table that the config has, and the way from there to this one.
    table: &'a Value,
    prefix: String,
}

impl<'a> Section<'a> {
    pub fn value(&self, key: &str) -> Option<&'a Value> {
        self.entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    pub fn get<T: FromValue>(&self, key: &str) -> Result<Option<T>> {
        let read = |value| T::from_value(value).map_err(|e| e.context(format_args!("`{key}`")));
        self.value(key).map(read).transpose()
    }

    pub fn require<T: FromValue>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| {
            Diagnostic::new(Code::BadValue, format!("this table has no `{key}`"))
                .at(self.at)
                .help(format!("add `{key} = ...`"))
        })
    }

    /// A count from 1 to `limit`.
    pub fn at_most(&self, key: &str, limit: usize) -> Result<Option<usize>> {
        match self.get::<Located<std::num::NonZeroUsize>>(key)? {
            Some(n) if n.get() > limit => {
                let message = format!("`{key}` may be at most {}", words::thousands(limit));
                Err(Diagnostic::new(Code::OverLimit, message).at(&n.at).help("use a smaller one"))
            }
            n => Ok(n.map(|n| n.get())),
        }
    }

    /// The table under `key`, which is empty if absent.
    pub fn section(&self, key: &str, known: &[&str], problems: &mut Problems) -> Result<Self> {
        match self.value(key) {
            Some(value) => value.section(known, problems).map_err(|error| {
                error
                    .context(format!("`{key}`"))
                    .help(format!("write it as {key} = {{ {} = ... }}", known[0]))
            }),
            None => {
                let prefix = format!("{}{key}.", self.prefix);
                self.table.offered.keys().extend(known.iter().map(|key| format!("{prefix}{key}")));
                Ok(Self { entries: &[], at: self.at, table: self.table, prefix })
            }
        }
    }

    /// The entries under `key`, a table whose keys the user chooses.
    pub fn entries(&self, key: &str) -> Result<&'a [Entry]> {
        self.value(key).map_or(Ok(&[]), Value::entries)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

impl Value {
    /// Reports each key that is not `known`, and reads on.
    pub fn section(&self, known: &[&str], problems: &mut Problems) -> Result<Section<'_>> {
        let entries = self.entries()?;
        for entry in entries.iter().filter(|entry| !known.contains(&entry.key.as_str())) {
            problems.push(
                Diagnostic::new(Code::UnknownKey, format!("unknown key `{}`", entry.key))
                    .at(&entry.at)
                    .help(words::suggest(&entry.key, known.iter().copied())),
            );
        }
        self.offered.keys().extend(known.iter().map(|&key| key.to_owned()));
        Ok(Section { entries, at: &self.at, table: self, prefix: String::new() })
    }

    pub fn entries(&self) -> Result<&[Entry]> {
        match &self.kind {
            Kind::Table(entries) => Ok(entries),
            _ => Err(self.expected("a table")),
        }
    }

    /// One of a fixed set of words, in any letter case.
    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T> {
        let word = String::from_value(self).unwrap_or_default();
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
        found.map(|(_, choice)| choice.clone()).ok_or_else(|| {
            let names = words::join(choices.iter().map(|(name, _)| name), ", ");
            self.expected(&format!("one of {names}"))
        })
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = match &self.kind {
            Kind::Bool(flag) => flag.to_string(),
            Kind::Int(n) => n.to_string(),
            Kind::Float(x) => format!("{x:?}"),
            Kind::Text(text) => format!("the text \"{text}\""),
            Kind::List(_) => "a list".to_owned(),
            Kind::Table(_) => "a table".to_owned(),
        };
        Diagnostic::new(Code::BadValue, format!("expected {what}, found {found}"))
            .at(&self.at)
            .help(format!("write {what} here"))
    }

    fn integer<T: TryFrom<i128>>(&self, what: &str) -> Result<T> {
        match self.kind {
            Kind::Int(n) => n.try_into().map_err(|_| self.expected(what)),
            _ => Err(self.expected(what)),
        }
    }
}

macro_rules! integers {
    ($($type:ty: $what:literal,)*) => {$(
        impl FromValue for $type {
            fn from_value(value: &Value) -> Result<Self> {
                value.integer($what)
            }
        }
    )*};
}

integers! {
    i64: "a whole number",
    i128: "a whole number",
    u32: "a whole number from 0 to 4294967295",
    usize: "a whole number, 0 or more",
}

impl FromValue for std::num::NonZeroUsize {
    fn from_value(value: &Value) -> Result<Self> {
        let what = "a whole number, 1 or more";
        Self::new(value.integer(what)?).ok_or_else(|| value.expected(what))
    }
}

impl FromValue for bool {
    fn from_value(value: &Value) -> Result<Self> {
        match value.kind {
            Kind::Bool(flag) => Ok(flag),
            _ => Err(value.expected("true or false")),
        }
    }
}

impl FromValue for f64 {
    fn from_value(value: &Value) -> Result<Self> {
        match value.kind {
            Kind::Float(x) => Ok(x),
            Kind::Int(n) => Ok(n as f64),
            _ => Err(value.expected("a number")),
        }
    }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Result<Self> {
        match &value.kind {
            Kind::Text(text) => Ok(text.clone()),
            _ => Err(value.expected("text in quotes")),
        }
    }
}

impl FromValue for char {
    fn from_value(value: &Value) -> Result<Self> {
        String::from_value(value)?
            .parse()
            .ok()
            .filter(char::is_ascii)
            .ok_or_else(|| value.expected("one ASCII character"))
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: &Value) -> Result<Self> {
        match &value.kind {
            Kind::List(items) => items.iter().map(T::from_value).collect(),
            _ => Err(value.expected("a list")),
        }
    }
}

impl<T: FromValue> FromValue for Located<T> {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(Located::new(T::from_value(value)?, &value.at))
    }
}

/// A path as written in a config that lies in `folder`.
pub fn resolve_path(folder: &Path, written: &str) -> PathBuf {
    match written.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(written),
    }
}
