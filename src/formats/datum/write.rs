//! JSON as Python's `json.dumps` writes it.

use std::fmt::{self, Write};

use super::Datum;

/// The options of `json.dumps`.
pub struct JsonStyle<'a> {
    pub comma: &'a str,
    pub colon: &'a str,
    pub indent: Option<&'a str>,
    pub sorts_keys: bool,
    pub is_ascii: bool,
}

impl JsonStyle<'_> {
    const COMPACT: Self =
        Self { comma: ",", colon: ":", indent: None, sorts_keys: false, is_ascii: false };

    pub fn write(&self, datum: &Datum, out: &mut impl Write) -> fmt::Result {
        self.value(datum, 0, out)
    }

    fn value(&self, datum: &Datum, depth: usize, out: &mut impl Write) -> fmt::Result {
        match datum {
            Datum::Null => out.write_str("null"),
            Datum::Bool(flag) => write!(out, "{flag}"),
            Datum::Int(number) => write!(out, "{number}"),
            Datum::WideInt(digits) => out.write_str(digits),
            Datum::Float(number) => out
                .write_str(&python_float(*number).replace("nan", "NaN").replace("inf", "Infinity")),
            Datum::Text(text) => self.text(text, out),
            Datum::Bytes(bytes) => self.text(&hex(bytes), out),
            Datum::List(items) => {
                self.members(['[', ']'], items.iter().map(|item| (None, item)), depth, out)
            }
            Datum::Map(entries) => {
                let mut entries: Vec<_> =
                    entries.iter().map(|(key, value)| (Some(&key[..]), value)).collect();
                if self.sorts_keys {
                    entries.sort_by_key(|(key, _)| *key);
                }
                self.members(['{', '}'], entries.into_iter(), depth, out)
            }
        }
    }

    fn members<'a>(
        &self,
        [open, close]: [char; 2],
        members: impl ExactSizeIterator<Item = (Option<&'a str>, &'a Datum)>,
        depth: usize,
        out: &mut impl Write,
    ) -> fmt::Result {
        let is_empty = members.len() == 0;
        out.write_char(open)?;
        for (index, (key, value)) in members.enumerate() {
            if index > 0 {
                out.write_str(self.comma)?;
            }
            self.new_line(depth + 1, out)?;
            if let Some(key) = key {
                self.text(key, out)?;
                out.write_str(self.colon)?;
            }
            self.value(value, depth + 1, out)?;
        }
        if !is_empty {
            self.new_line(depth, out)?;
        }
        out.write_char(close)
    }

    fn new_line(&self, depth: usize, out: &mut impl Write) -> fmt::Result {
        self.indent.map_or(Ok(()), |indent| write!(out, "\n{}", indent.repeat(depth)))
    }

    fn text(&self, text: &str, out: &mut impl Write) -> fmt::Result {
        let quoted = serde_json::to_string(text).map_err(|_| fmt::Error)?;
        if !self.is_ascii {
            return out.write_str(&quoted);
        }
        quoted.encode_utf16().try_for_each(|unit| match unit {
            ..0x7f => out.write_char(char::from(unit as u8)),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}

/// Compact JSON, with `NaN` and `Infinity` as Python writes them, and bytes as hex.
impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        JsonStyle::COMPACT.write(self, f)
    }
}

/// Python's `repr`: `40.0`, `1e-07`, `1e+16`, `nan`.
pub fn python_float(number: f64) -> String {
    // Rust switches to an exponent at the same sizes.
    let text = format!("{number:?}").to_lowercase();
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").ok();
        text
    })
}
