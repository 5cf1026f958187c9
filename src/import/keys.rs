//! One table of a job's keys, which remembers what became of each.

use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroUsize;

use super::yaml::is_null;
use crate::config::{Entry, FromValue, Kind, Value};
use crate::diagnostic::{Diagnostic, Located, Location, Result, words};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyUse {
    Read,
    /// It changes neither the batches nor the plan.
    NoEffect,
    NotModelled,
    Unknown,
}

pub struct Keys {
    /// Without those that are null, which stand for absent ones.
    entries: Vec<Entry>,
    nulls: Vec<Entry>,
    /// What goes before a key's name in messages.
    prefix: String,
    pub at: Location,
    uses: RefCell<HashMap<String, KeyUse>>,
    /// Why a script's flag has no value that can be known.
    unknown_values: HashMap<String, Diagnostic>,
}

/// A size, small enough that products of two cannot overflow.
pub fn count(value: &Value) -> Result<Located<usize>> {
    match NonZeroUsize::from_value(value)?.get() {
        count if count > u32::MAX as usize => Err(value.expected("a number below 2^32")),
        count => Ok(Located::new(count, &value.at)),
    }
}

/// `*` stands for any text, at the start or the end of a pattern or both.
pub fn matches(pattern: &str, key: &str) -> bool {
    match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(_), Some(_)) => key.contains(pattern.trim_matches('*')),
        (Some(end), None) => key.ends_with(end),
        (None, Some(start)) => key.starts_with(start),
        (None, None) => key == pattern,
    }
}

/// Whether Python would take it for true.
pub fn is_on(value: &Value) -> bool {
    match &value.kind {
        Kind::Bool(flag) => *flag,
        Kind::Int(number) => *number != 0,
        Kind::Float(number) => *number != 0.0,
        Kind::Text(text) => !["", "none", "no", "false"].contains(&&*text.to_lowercase()),
        Kind::List(items) => !items.is_empty(),
        Kind::Table(entries) => !entries.is_empty(),
    }
}

impl Keys {
    pub fn of(table: &Value, prefix: &str) -> Result<Self> {
        let (nulls, entries) = table.entries()?.iter().cloned().partition(|it| is_null(&it.value));
        Ok(Self {
            entries,
            nulls,
            prefix: prefix.to_owned(),
            at: table.at.clone(),
            uses: RefCell::default(),
            unknown_values: HashMap::new(),
        })
    }

    pub fn with_unknown_values(self, unknown_values: HashMap<String, Diagnostic>) -> Self {
        Self { unknown_values, ..self }
    }

    pub fn name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// This does not count as reading it.
    pub fn peek(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.peek(key).is_some()
    }

    /// Where the key is set to null, for the few that take that for a value.
    pub fn null_at(&self, key: &str) -> Option<&Location> {
        self.nulls.iter().find(|entry| entry.key == key).map(|entry| &entry.at)
    }

    pub fn mark(&self, key: &str, used: KeyUse) {
        self.uses.borrow_mut().insert(key.to_owned(), used);
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.uses.borrow_mut().entry(key.to_owned()).or_insert(KeyUse::Read);
        self.peek(key)
    }

    pub fn value(&self, key: &str) -> Result<Option<&Value>> {
        let value = self.entry(key).map(|entry| &entry.value);
        self.unknown_values.get(key).map_or(Ok(value), |unknown| Err(unknown.clone()))
    }

    fn read<T>(&self, key: &str, read: impl Fn(&Value) -> Result<T>) -> Result<Option<T>> {
        let named = |error: Diagnostic| error.context(format_args!("`{}`", self.name(key)));
        self.value(key)?.map(|value| read(value).map_err(named)).transpose()
    }

    pub fn get<T: FromValue>(&self, key: &str) -> Result<Option<Located<T>>> {
        self.read(key, Located::from_value)
    }

    /// A default has the table's own place.
    pub fn get_or<T: FromValue>(&self, key: &str, default: T) -> Result<Located<T>> {
        Ok(self.get(key)?.unwrap_or_else(|| Located::new(default, &self.at)))
    }

    pub fn text(&self, key: &str) -> Result<Option<Located<String>>> {
        self.get(key)
    }

    pub fn text_or(&self, key: &str, default: &str) -> Result<Located<String>> {
        self.get_or(key, default.to_owned())
    }

    pub fn count(&self, key: &str) -> Result<Option<Located<usize>>> {
        self.read(key, count)
    }

    pub fn count_or(&self, key: &str, default: usize) -> Result<Located<usize>> {
        Ok(self.count(key)?.unwrap_or_else(|| Located::new(default, &self.at)))
    }

    /// Where the key is turned on, if it is.
    pub fn on(&self, key: &str) -> Option<&Location> {
        self.entry(key).filter(|entry| is_on(&entry.value)).map(|entry| &entry.at)
    }

    /// A list of names, or one text that has commas between them.
    pub fn names(&self, key: &str) -> Result<Option<Located<Vec<String>>>> {
        self.read(key, |value| match &value.kind {
            Kind::Text(text) => Ok(Located::new(
                text.split(',').map(|it| it.trim().to_owned()).collect(),
                &value.at,
            )),
            _ => Located::from_value(value),
        })
    }

    pub fn table(&self, key: &str) -> Result<Option<Self>> {
        self.read(key, |value| Self::of(value, &self.name(&format!("{key}."))))
    }

    pub fn tables(&self, key: &str) -> Result<Vec<Self>> {
        let tables = self.read(key, |value| match &value.kind {
            Kind::List(items) => {
                items.iter().map(|it| Self::of(it, &self.name(&format!("{key}.")))).collect()
            }
            _ => Err(value.expected("a list")),
        });
        Ok(tables?.unwrap_or_default())
    }

    /// Each key, and what became of it if anything has.
    /// Of the keys that have been asked for, the one that `key` may be a misspelling of.
    pub fn nearest_known(&self, key: &str) -> Option<String> {
        let uses = self.uses.borrow();
        let mut absent: Vec<_> =
            uses.keys().map(String::as_str).filter(|it| !self.has(it)).collect();
        absent.sort_unstable();
        words::nearest(key, absent).map(|known| self.name(known))
    }

    pub fn uses(&self) -> impl Iterator<Item = (&Entry, Option<KeyUse>)> {
        self.entries.iter().map(|entry| (entry, self.uses.borrow().get(&entry.key).copied()))
    }
}
