//! Saving in a text format. A row that is in that format already is copied byte for byte.

use super::Saving;
use crate::data::source::kind::Format;
use crate::diagnostic::Result;
use crate::formats::Datum;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    JsonLines,
    JsonArray,
    /// With its separator.
    Delimited(char),
    Text,
}

fn has_bytes(value: &Datum) -> bool {
    match value {
        Datum::Bytes(_) => true,
        _ => value.items().iter().chain(value.entries().map(|(_, it)| it)).any(has_bytes),
    }
}

/// Up to the first of `ends`, and that too.
fn first_line<'a>(bytes: &'a [u8], ends: &[u8]) -> &'a [u8] {
    let end = bytes.iter().position(|byte| ends.contains(byte)).unwrap_or(bytes.len());
    let ending = if bytes[end..].starts_with(b"\r\n") { 2 } else { 1 };
    &bytes[..bytes.len().min(end + ending)]
}

impl Saving<'_> {
    pub(super) fn as_text(
        &self,
        format: Format,
        mut write: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let syntax = self.syntax_for(format)?;
        let (_, first) = &self.from.tables[0];
        match (syntax, first.as_written()) {
            (Syntax::Delimited(_), Some((_, spans))) => write(&spans.preamble()?)?,
            (Syntax::JsonArray, _) => write(b"[")?,
            _ => {}
        }
        for (place, row) in self.rows.iter().enumerate() {
            self.go_on(1)?;
            let record = self.record(row as usize, syntax)?;
            if syntax == Syntax::JsonArray {
                write(if place == 0 { b"\n  " } else { b",\n  " })?;
                write(record.trim_ascii_end())?;
            } else {
                write(&record)?;
                if !record.ends_with(b"\n") && !record.ends_with(b"\r") {
                    write(b"\n")?;
                }
            }
        }
        if syntax == Syntax::JsonArray { write(b"\n]\n") } else { Ok(()) }
    }

    fn syntax_for(&self, format: Format) -> Result<Syntax> {
        let forms =
            self.from.tables.iter().map(|(_, table)| {
                (table.as_written().map(|(syntax, _)| syntax), table.column_names())
            });
        let first = forms.clone().next().unwrap_or_default();
        let is_same_ending = crate::formats::has_ending(self.path, self.from.usual_ending());
        match (format, first.0) {
            (Format::JsonLines, _) => Ok(Syntax::JsonLines),
            (Format::Json, Some(Syntax::JsonLines)) if is_same_ending => Ok(Syntax::JsonLines),
            (Format::Json, _) => Ok(Syntax::JsonArray),
            (_, Some(_)) if is_same_ending && forms.into_iter().any(|form| form != first) => {
                Err(self
                    .refusal("the shards differ in their columns or their separator")
                    .help("save them as .jsonl"))
            }
            (_, Some(syntax)) if is_same_ending => Ok(syntax),
            _ => Err(self.refusal("that format would not keep the values as they are")),
        }
    }

    fn record(&self, row: usize, syntax: Syntax) -> Result<Vec<u8>> {
        let (shard, index) = self.from.find(row);
        let is_json = |syntax| matches!(syntax, Syntax::JsonLines | Syntax::JsonArray);
        let written = self.from.tables[shard].1.as_written();
        let Some((from, spans)) = written.filter(|(from, _)| is_json(*from) == is_json(syntax))
        else {
            let columns = self.row(row)?;
            return match columns.iter().find(|(_, value)| has_bytes(value)) {
                Some((name, _)) => Err(self
                    .refusal(format!("JSON cannot hold the bytes in `{name}` of row {row}"))
                    .help("save it as .parquet")),
                None => Ok(Datum::from(columns).to_string().into_bytes()),
            };
        };
        let in_row = |fault: crate::Diagnostic| {
            fault.context(format_args!("row {row}")).at(&self.from.location(row))
        };
        let mut bytes = spans.bytes(index).map_err(in_row)?;
        let length = match from {
            Syntax::JsonLines => first_line(&bytes, b"\n").len(),
            Syntax::Text => first_line(&bytes, b"\r\n").len(),
            Syntax::JsonArray => {
                let item = bytes.trim_ascii_end();
                item.strip_suffix(b",").unwrap_or(item).len()
            }
            Syntax::Delimited(_) => bytes.len(),
        };
        bytes.truncate(length);
        if (from, syntax) == (Syntax::JsonArray, Syntax::JsonLines) {
            // No string of JSON spans lines, so these are all between its tokens.
            bytes =
                bytes.split(|&byte| byte == b'\n').flat_map(<[u8]>::trim_ascii).copied().collect();
        }
        Ok(bytes)
    }
}
