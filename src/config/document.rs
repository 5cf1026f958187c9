//! Parsing.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::settings::Offered;
use crate::diagnostic::{Code, Diagnostic, Location, Result};

#[derive(Clone, Debug)]
pub struct Value {
    pub kind: Kind,
    pub at: Location,
    pub(super) offered: Offered,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Bool(bool),
    /// Wider than TOML's integers, because PyTorch's seeds reach 2^64 - 1.
    Int(i128),
    Float(f64),
    Text(String),
    List(Vec<Value>),
    Table(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub at: Location,
    pub value: Value,
}

impl Value {
    pub fn new(kind: Kind, at: Location) -> Self {
        Self { kind, at, offered: Offered::default() }
    }

    /// An empty table, for overrides to fill.
    pub fn empty(at: Location) -> Self {
        Self::new(Kind::Table(Vec::new()), at)
    }
}

pub fn parse(path: &Path, text: &str) -> Result<Value> {
    let lines = Lines::new(path, text);
    let table = DeTable::parse(text).map_err(|error| {
        let at = lines.locate(error.span().unwrap_or_default());
        let line = at.excerpt.as_ref().map_or("", |excerpt| &excerpt.text);
        let help = match line.chars().find(|&c| is_lookalike(c)) {
            Some(c) => format!("the line has U+{:04X}, which TOML does not take for a space or a quote; type it again", c as u32),
            None => "mend the marked place; text needs quotes, and brackets must be closed".into(),
        };
        Diagnostic::new(Code::ConfigSyntax, format!("not valid TOML: {}", error.message().trim()))
            .at(&at)
            .help(help)
    })?;
    let kind = table_kind(table.get_ref(), &|span| lines.locate(span))?;
    Ok(Value::new(kind, Location::file(path)))
}

/// What copying from a web page brings along: no-break and zero-width spaces, and curly quotes.
fn is_lookalike(c: char) -> bool {
    (c.is_whitespace() && !c.is_ascii()) || "\u{200b}\u{feff}“”‘’".contains(c)
}

type Locate<'a> = &'a dyn Fn(Range<usize>) -> Location;

fn table_kind(table: &DeTable, locate: Locate) -> Result<Kind> {
    let entry = |(key, value): (&Spanned<std::borrow::Cow<str>>, _)| {
        let (at, key) = (locate(key.span()), key.get_ref().to_string());
        Ok(Entry { key, at, value: convert(value, locate)? })
    };
    table.iter().map(entry).collect::<Result<_>>().map(Kind::Table)
}

pub(super) fn convert(value: &Spanned<DeValue>, locate: Locate) -> Result<Value> {
    let at = locate(value.span());
    let too_large = || Diagnostic::new(Code::BadValue, "this number is too large").at(&at);
    let kind = match value.get_ref() {
        DeValue::Boolean(flag) => Kind::Bool(*flag),
        DeValue::Integer(n) => {
            Kind::Int(i128::from_str_radix(n.as_str(), n.radix()).map_err(|_| too_large())?)
        }
        DeValue::Float(x) => Kind::Float(x.as_str().parse().map_err(|_| too_large())?),
        DeValue::String(text) => Kind::Text(text.to_string()),
        DeValue::Datetime(date) => Kind::Text(date.to_string()),
        DeValue::Array(items) => {
            Kind::List(items.iter().map(|item| convert(item, locate)).collect::<Result<_>>()?)
        }
        DeValue::Table(table) => table_kind(table, locate)?,
    };
    Ok(Value::new(kind, at))
}

/// Finds the line of any bytes of a text.
pub struct Lines {
    path: Arc<Path>,
    /// Each line's first byte and text.
    lines: Vec<(usize, Arc<str>)>,
}

impl Lines {
    pub fn new(path: &Path, text: &str) -> Self {
        let starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1));
        let lines = starts.zip(text.split('\n').map(|line| line.trim_end_matches('\r').into()));
        Self { path: path.into(), lines: lines.collect() }
    }

    pub fn locate(&self, span: Range<usize>) -> Location {
        let number = self.lines.partition_point(|(start, _)| *start <= span.start);
        let (start, text) = &self.lines[number - 1];
        let within = |offset: usize| (offset - start).min(text.len());
        Location { file: self.path.clone(), line: Some(number), excerpt: None }
            .quoting(text.clone(), within(span.start)..within(span.end))
    }
}
