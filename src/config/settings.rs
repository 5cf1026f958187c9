//! Every key that a config has or could have, as its readers have offered them.
//!
//! The readers are the only place where keys are listed, so completion cannot fall behind them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexSet;

use super::document::{Kind, Value};
use crate::diagnostic::{Location, words};

/// The dotted keys, below one table, that a reader would accept.
#[derive(Clone, Debug, Default)]
pub(super) struct Offered(Arc<Mutex<IndexSet<String>>>);

impl Offered {
    pub fn keys(&self) -> MutexGuard<'_, IndexSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Debug)]
pub struct Setting {
    /// As `--set` takes it.
    pub key: String,
    /// As TOML. `None` for a table, and for a key that is not set.
    pub value: Option<String>,
    /// `None` for a key that is not set.
    pub at: Option<Location>,
    pub is_table: bool,
}

/// One part of a dotted key.
pub fn key_part(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { name.to_owned() } else { format!("\"{name}\"") }
}

/// Text as a TOML string.
pub fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

impl Value {
    /// Call this once the document has been read.
    pub fn settings(&self) -> Vec<Setting> {
        let mut all = Vec::new();
        self.list_settings("", &mut all);
        all
    }

    fn list_settings(&self, prefix: &str, all: &mut Vec<Setting>) {
        let children: Vec<_> = match &self.kind {
            Kind::Table(entries) => entries
                .iter()
                .map(|entry| (key_part(&entry.key), &entry.at, &entry.value))
                .collect(),
            Kind::List(items) if self.as_toml().is_none() => items
                .iter()
                .enumerate()
                .map(|(at, item)| (at.to_string(), &item.at, item))
                .collect(),
            _ => return,
        };
        for (name, at, child) in &children {
            let (key, value) = (format!("{prefix}{name}"), child.as_toml());
            let (below, is_table) = (format!("{key}."), value.is_none());
            all.push(Setting { key, value, at: Some((*at).clone()), is_table });
            child.list_settings(&below, all);
        }
        let offered = self.offered.keys();
        for key in offered.iter().filter(|key| children.iter().all(|(name, ..)| name != *key)) {
            let is_table = offered.iter().any(|other| other.starts_with(&format!("{key}.")));
            all.push(Setting { key: format!("{prefix}{key}"), value: None, at: None, is_table });
        }
    }

    /// `None` if it is or holds a table.
    pub(super) fn as_toml(&self) -> Option<String> {
        Some(match &self.kind {
            Kind::Bool(flag) => flag.to_string(),
            Kind::Int(n) => n.to_string(),
            Kind::Float(x) => format!("{x:?}"),
            Kind::Text(text) => quoted(text),
            Kind::List(items) => {
                words::list(items.iter().map(Self::as_toml).collect::<Option<Vec<_>>>()?)
            }
            Kind::Table(_) => return None,
        })
    }
}
