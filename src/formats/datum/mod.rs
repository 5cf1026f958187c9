//! A value in a row of data. It holds what Python's would, which is more than JSON can:
//! NaN, infinities, integers of any width, and bytes.

mod parse;
mod write;

use std::hash::{Hash, Hasher};

use indexmap::IndexMap;
use serde_json::Value as Json;

pub use write::{JsonStyle, hex, python_float};

pub type Entries = IndexMap<String, Datum>;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Datum {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// The decimal digits of an integer that is no `i64`.
    WideInt(String),
    Float(f64),
    Text(String),
    /// Bytes that are not UTF-8.
    Bytes(Vec<u8>),
    List(Vec<Datum>),
    Map(Box<Entries>),
}

impl Datum {
    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect::<Entries>().into()
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::List(_))
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int(_) | Self::WideInt(_) | Self::Float(_))
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_i64(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            _ => None,
        }
    }

    pub fn as_list(&self) -> Option<&[Self]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    pub fn as_map(&self) -> Option<&Entries> {
        if let Self::Map(entries) = self { Some(entries) } else { None }
    }

    /// A list's items. Anything else has none.
    pub fn items(&self) -> &[Self] {
        self.as_list().unwrap_or_default()
    }

    /// A map's entries. Anything else has none.
    pub fn entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        self.as_map().into_iter().flatten()
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.as_map()?.get(key)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        if let Self::Map(entries) = self { entries.get_mut(key) } else { None }
    }

    /// Whether `holds` is true of any text in it, at any depth.
    pub fn any_text(&self, holds: &impl Fn(&str) -> bool) -> bool {
        match self {
            Self::Text(text) => holds(text),
            Self::List(items) => items.iter().any(|item| item.any_text(holds)),
            Self::Map(entries) => entries.values().any(|value| value.any_text(holds)),
            _ => false,
        }
    }

    /// For strict JSON. What that cannot hold becomes text: `"NaN"`, digits, or hex.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Int(number) => (*number).into(),
            Self::WideInt(digits) => digits.parse::<u64>().map_or(digits[..].into(), Json::from),
            Self::Float(number) if number.is_finite() => (*number).into(),
            Self::Float(_) => self.to_string().into(),
            Self::Text(text) => text[..].into(),
            Self::Bytes(bytes) => hex(bytes).into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(entries) => {
                entries.iter().map(|(key, value)| (key.clone(), value.to_json())).collect()
            }
        }
    }
}

/// Null for a key that is absent, so that lookups can be chained.
impl std::ops::Index<&str> for Datum {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(&Self::Null)
    }
}

impl PartialEq<str> for Datum {
    fn eq(&self, text: &str) -> bool {
        self.as_str() == Some(text)
    }
}

impl PartialEq<&str> for Datum {
    fn eq(&self, text: &&str) -> bool {
        self == *text
    }
}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Null => {}
            Self::Bool(flag) => flag.hash(state),
            Self::Int(number) => number.hash(state),
            Self::Float(number) => number.to_bits().hash(state),
            Self::WideInt(text) | Self::Text(text) => text.hash(state),
            Self::Bytes(bytes) => bytes.hash(state),
            Self::List(items) => items.hash(state),
            Self::Map(entries) => entries.as_slice().hash(state),
        }
    }
}

impl From<&str> for Datum {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// Some writers store text as binary.
impl From<&[u8]> for Datum {
    fn from(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(bytes.to_vec()), Self::from)
    }
}

impl From<i128> for Datum {
    fn from(number: i128) -> Self {
        number.try_into().map_or_else(|_| Self::WideInt(number.to_string()), Self::Int)
    }
}

impl From<Entries> for Datum {
    fn from(entries: Entries) -> Self {
        Self::Map(entries.into())
    }
}

impl From<&Json> for Datum {
    fn from(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => match number.as_i128() {
                Some(integer) => integer.into(),
                None => Self::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            Json::String(text) => text[..].into(),
            Json::Array(items) => items.iter().map(Self::from).collect(),
            Json::Object(entries) => {
                Self::map(entries.iter().map(|(key, value)| (&key[..], value.into())))
            }
        }
    }
}

impl FromIterator<Self> for Datum {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self::List(items.into_iter().collect())
    }
}
