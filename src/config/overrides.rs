//! `--set KEY=VALUE`, and the what-ifs of the panes.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use toml::de::DeValue;

use super::document::{Entry, Kind, Value, convert};
use super::key_part;
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};

const MAX_KEY_PARTS: usize = 32;

#[derive(Clone, Debug)]
pub struct Override {
    key: Vec<String>,
    value: Value,
}

impl FromStr for Override {
    type Err = Diagnostic;

    fn from_str(argument: &str) -> Result<Self> {
        Self::parse(argument, "--set")
    }
}

/// As it was written.
impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.value.at.excerpt.as_ref().map_or("", |excerpt| &excerpt.text))
    }
}

/// Splits at the dots that are outside quotes.
fn split_key(key: &str) -> Vec<String> {
    let (mut parts, mut part, mut quoted) = (Vec::new(), String::new(), false);
    for c in key.trim().chars() {
        match c {
            '"' | '\'' => quoted = !quoted,
            '.' if !quoted => parts.push(std::mem::take(&mut part)),
            _ => part.push(c),
        }
    }
    parts.push(part);
    parts
}

impl Override {
    /// Diagnostics give `source` where they would give a file.
    pub fn parse(argument: &str, source: &str) -> Result<Self> {
        let at = Location::file(Path::new(source)).quoting(argument, 0..argument.len());
        let parts = argument.split_once('=').map(|(key, text)| (split_key(key), text.trim()));
        let Some((key, text)) = parts.filter(|(key, _)| key.len() <= MAX_KEY_PARTS) else {
            return Err(Diagnostic::new(Code::BadArgument, "expected KEY=VALUE"));
        };
        // The shell has usually eaten the quotes, so what is not a TOML value is text.
        let value = match DeValue::parse(text) {
            Ok(value) => convert(&value, &|_| at.clone())?,
            Err(_) => Value::new(Kind::Text(text.to_owned()), at),
        };
        Ok(Self { key, value })
    }

    pub fn key(&self) -> String {
        words::join(self.key.iter().map(|part| key_part(part)), ".")
    }

    /// The first part of its key.
    pub fn section(&self) -> &str {
        self.key.first().map_or("", String::as_str)
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    /// The value as a shell would have it.
    pub fn text(&self) -> String {
        match &self.value.kind {
            Kind::Text(text) => text.clone(),
            _ => self.to_string().split_once('=').unwrap_or_default().1.trim().to_owned(),
        }
    }

    pub fn new(key: &[&str], kind: Kind, at: &Location) -> Self {
        Self {
            key: key.iter().map(|&part| part.to_owned()).collect(),
            value: Value::new(kind, at.clone()),
        }
    }

    pub fn apply(&self, root: &mut Value) -> Result<()> {
        *self.key.iter().try_fold(root, |parent, part| self.child(parent, part))? =
            self.value.clone();
        Ok(())
    }

    /// A table's entry, made if absent, or a list's item by its index or its `name`.
    fn child<'a>(&self, parent: &'a mut Value, part: &str) -> Result<&'a mut Value> {
        let at = &self.value.at;
        let help = match parent.kind {
            Kind::List(_) => {
                "address a list's item by index or name: task.0.path, task.chat.path".to_owned()
            }
            _ => format!(
                "what comes before it is one value; set that to a table, {{ {part} = ... }}"
            ),
        };
        let found = match &mut parent.kind {
            Kind::Table(entries) => {
                if !entries.iter().any(|entry| entry.key == part) {
                    let value = Value::empty(at.clone());
                    entries.push(Entry { key: part.to_owned(), at: at.clone(), value });
                }
                entries.iter_mut().find(|entry| entry.key == part).map(|entry| &mut entry.value)
            }
            Kind::List(items) => match part.parse::<usize>() {
                Ok(index) => items.get_mut(index),
                Err(_) => items.iter_mut().find(|item| is_named(item, part)),
            },
            _ => None,
        };
        found.ok_or_else(|| {
            Diagnostic::new(Code::BadArgument, format!("the config has no `{part}` to set there"))
                .at(at)
                .help(help)
        })
    }
}

fn is_named(item: &Value, name: &str) -> bool {
    let Kind::Table(entries) = &item.kind else { return false };
    entries.iter().any(|e| e.key == "name" && matches!(&e.value.kind, Kind::Text(t) if t == name))
}
