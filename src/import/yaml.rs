//! YAML, and so JSON, as config values. Scalars are typed as PyYAML types them.

use std::collections::HashMap;
use std::path::Path;

use granit_parser::{Event, Parser, ScalarStyle, Span};
use indexmap::IndexMap;

use crate::config::{Entry, Kind, Lines, Value};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::formats;

const MAX_MIB: u64 = 1;
const MAX_DEPTH: usize = 64;
/// These two count every copy that an alias makes.
const MAX_VALUES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 16 << 20;

/// Config values have no null, so it is the empty table.
pub fn is_null(value: &Value) -> bool {
    matches!(&value.kind, Kind::Table(entries) if entries.is_empty())
}

/// What text without quotes stands for.
pub fn scalar(text: &str) -> Kind {
    let digits = text.replace('_', "");
    let is_numeric =
        text.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit());
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Kind::Table(Vec::new()),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Kind::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            Kind::Bool(false)
        }
        _ if is_numeric && let Ok(number) = digits.parse() => Kind::Int(number),
        _ if is_numeric && let Ok(number) = digits.parse() => Kind::Float(number),
        _ => Kind::Text(text.to_owned()),
    }
}

/// A finished value, with what a copy of it costs.
#[derive(Clone)]
struct Node {
    value: Value,
    size: Size,
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

/// A list or a mapping whose end has not been reached. A mapping's keys and values alternate.
struct Open {
    items: Vec<Node>,
    is_mapping: bool,
    anchor: usize,
    at: Location,
}

pub fn read(path: &Path) -> Result<Value> {
    let text = formats::read_text(path, MAX_MIB)?.replace("\r\n", "\n");
    let lines = Lines::new(path, &text);
    let (mut open, mut anchors) = (Vec::<Open>::new(), HashMap::<usize, Node>::new());
    let (mut total, mut document) = (Size::default(), None);
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| {
            let at = locate(&lines, Span::empty(*error.marker()), path);
            // The scanner reads ahead in brackets, and so may meet a limit of its own first.
            let too_deep = Size { depth: usize::MAX, ..Size::default() };
            match Size::default().add(too_deep, &at) {
                Err(refusal) if error.info().contains("recursion limit") => refusal,
                _ => syntax_error(&error.info(), &at),
            }
        })?;
        let at = locate(&lines, span, path);
        let (node, anchor) = match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let is_key = open.last().is_some_and(|it| it.is_mapping && it.items.len() % 2 == 0);
                let is_typed = matches!(style, ScalarStyle::Plain { .. }) && !is_key;
                let kind = if is_typed { scalar(&value) } else { Kind::Text(value.to_string()) };
                let size = Size { values: 1, bytes: value.len(), depth: 0 };
                total.add(size, &at)?;
                (Node { value: Value::new(kind, at), size }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let node = anchors.get(&anchor_id);
                let node =
                    node.ok_or_else(|| syntax_error("an alias is inside its own anchor", &at))?;
                total.add(Size { depth: open.len() + node.size.depth, ..node.size }, &at)?;
                (node.clone(), 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                total.add(Size { values: 1, bytes: 0, depth: open.len() + 1 }, &at)?;
                let is_mapping = matches!(event, Event::MappingStart { .. });
                open.push(Open { items: Vec::new(), is_mapping, anchor: anchor_id, at });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. }
                if let Some(ended) = open.pop() =>
            {
                let anchor = ended.anchor;
                (ended.close()?, anchor)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match (open.last_mut(), &document) {
            (Some(parent), _) => parent.items.push(node),
            (None, None) => document = Some(node.value.kind),
            (None, Some(_)) if is_null(&node.value) => {}
            (None, Some(_)) => {
                return Err(syntax_error("a second document starts", &node.value.at));
            }
        }
    }
    Ok(Value::new(document.unwrap_or(Kind::Table(Vec::new())), Location::file(path)))
}

fn locate(lines: &Lines, span: Span, path: &Path) -> Location {
    match span.byte_range() {
        Some(bytes) => lines.locate(bytes),
        None => Location::line(path, span.start.line()),
    }
}

fn syntax_error(reason: &str, at: &Location) -> Diagnostic {
    let syntax = if formats::has_ending(&at.file, "json") { "JSON" } else { "YAML" };
    Diagnostic::new(Code::ConfigSyntax, format!("not valid {syntax}: {reason}"))
        .at(at)
        .help("mend the marked place; indent with spaces, and close every quote and bracket")
}

impl Size {
    fn add(&mut self, more: Self, at: &Location) -> Result<()> {
        (self.values, self.bytes) = (self.values + more.values, self.bytes + more.bytes);
        let excess = match () {
            _ if more.depth > MAX_DEPTH => format!("nests more than {MAX_DEPTH} deep"),
            _ if self.values > MAX_VALUES => {
                format!("has more than {}", words::count(MAX_VALUES, "value"))
            }
            _ if self.bytes > MAX_TEXT_BYTES => {
                format!("has more than {}", words::bytes(MAX_TEXT_BYTES))
            }
            _ => return Ok(()),
        };
        let message = format!("with its aliases written out, the file {excess}");
        Err(Diagnostic::new(Code::OverLimit, message)
            .at(at)
            .help("check that it is the right file"))
    }
}

impl Open {
    fn close(self) -> Result<Node> {
        let sizes = || self.items.iter().map(|item| item.size);
        let size = Size {
            values: 1 + sizes().map(|it| it.values).sum::<usize>(),
            bytes: sizes().map(|it| it.bytes).sum(),
            depth: 1 + sizes().map(|it| it.depth).max().unwrap_or(0),
        };
        let values = self.items.into_iter().map(|item| item.value);
        let kind = if self.is_mapping { mapping(values)? } else { Kind::List(values.collect()) };
        Ok(Node { value: Value::new(kind, self.at), size })
    }
}

/// A repeated key takes its last value, and `<<` brings in the keys that are not written out.
fn mapping(mut items: impl Iterator<Item = Value>) -> Result<Kind> {
    let mut entries = IndexMap::new();
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        let Kind::Text(name) = key.kind else {
            return Err(syntax_error("a key is a list or a mapping", &key.at));
        };
        if name != "<<" {
            entries.insert(name.clone(), Entry { key: name, at: key.at, value });
            continue;
        }
        let merged = if let Kind::List(items) = value.kind { items } else { vec![value] };
        for mapping in &merged {
            for entry in mapping.entries()? {
                entries.entry(entry.key.clone()).or_insert_with(|| entry.clone());
            }
        }
    }
    Ok(Kind::Table(entries.into_values().collect()))
}
