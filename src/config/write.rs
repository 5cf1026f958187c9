//! A tree of values as the text of a config.

use super::document::{Entry, Kind, Value};
use super::key_part;
use crate::diagnostic::words;

impl Value {
    /// Each value that has a line in a file gets that as a comment.
    pub fn to_config_text(&self) -> String {
        let mut text = String::new();
        write_table(&mut text, "", self.entries().unwrap_or_default());
        text
    }

    /// Without where anything was written.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.kind {
            Kind::Bool(flag) => (*flag).into(),
            Kind::Int(number) => i64::try_from(*number).ok().into(),
            Kind::Float(number) => (*number).into(),
            Kind::Text(text) => text.clone().into(),
            Kind::List(items) => items.iter().map(Self::to_json).collect(),
            Kind::Table(entries) => {
                entries.iter().map(|it| (it.key.clone(), it.value.to_json())).collect()
            }
        }
    }

    fn inline(&self) -> String {
        let pair = |entry: &Entry| format!("{} = {}", key_part(&entry.key), entry.value.inline());
        match &self.kind {
            Kind::Table(entries) => {
                format!("{{ {} }}", words::join(entries.iter().map(pair), ", "))
            }
            Kind::List(items) => words::list(items.iter().map(Self::inline)),
            // JSON's escapes are TOML's too, and keep the text on one line.
            Kind::Text(_) => self.to_json().to_string().replace('\u{7f}', "\\u007f"),
            _ => self.as_toml().unwrap_or_default(),
        }
    }

    /// The tables that get headings of their own, and whether they are a list.
    fn headed(&self) -> Option<(&[Self], bool)> {
        match &self.kind {
            Kind::Table(_) => Some((std::slice::from_ref(self), false)),
            Kind::List(items)
                if !items.is_empty() && items.iter().all(|it| it.entries().is_ok()) =>
            {
                Some((items, true))
            }
            _ => None,
        }
    }
}

fn write_table(text: &mut String, prefix: &str, entries: &[Entry]) {
    for Entry { key, value, .. } in entries.iter().filter(|entry| entry.value.headed().is_none()) {
        let line = format!("{} = {}", key_part(key), value.inline());
        *text += &match value.at.line {
            Some(_) => format!("{line:36} # {}\n", value.at.short().replace(char::is_control, " ")),
            None => line + "\n",
        };
    }
    for entry in entries {
        let Some((tables, is_list)) = entry.value.headed() else { continue };
        let name = format!("{prefix}{}", key_part(&entry.key));
        for table in tables {
            let entries = table.entries().unwrap_or_default();
            if is_list {
                *text += &format!("\n[[{name}]]\n");
            } else if entries.iter().any(|entry| entry.value.headed().is_none()) {
                *text += &format!("\n[{name}]\n");
            }
            write_table(text, &format!("{name}."), entries);
        }
    }
}
