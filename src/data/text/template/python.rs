//! Where minijinja differs from the Jinja2 that transformers sets up.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Tuple, ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use crate::diagnostic::words;
use crate::formats::{Datum, JsonStyle, python_float};

const FUEL: u64 = 2_000_000;
const MAX_DEPTH: usize = 140;
const MAX_INDENT: usize = 64;

type Outcome<T> = Result<T, Error>;

pub fn environment() -> Outcome<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(method);
    environment.set_formatter(|out, _, value| match value.as_str() {
        Some(text) => Ok(out.write_str(text)?),
        None => Ok(out.write_str(&to_text(value)?)?),
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        use ValueKind::{Bytes, Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Undefined | String | Bytes | Seq | Map)
            || (value.kind() == Iterable && value.len().is_some())
    });
    environment.add_test("callable", |value: &Value| value.kind() == ValueKind::Plain);
    environment.add_filter("string", to_text);
    environment.add_filter("trim", |value: &Value, chars: Option<&str>| {
        Ok(strip(&to_text(value)?, chars, [true, true]))
    });
    environment.add_filter("wordcount", |text: &str| {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty()).count()
    });
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
    environment.add_function("strftime_now", |format: &str| {
        chrono::Local::now().format(format).to_string()
    });
    Ok(environment)
}

fn invalid(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.into())
}

pub fn to_value(datum: &Datum) -> Value {
    match datum {
        Datum::Null => Value::from(()),
        Datum::Bool(flag) => (*flag).into(),
        Datum::Int(number) => (*number).into(),
        Datum::WideInt(digits) => digits.parse::<i128>().map_or(digits[..].into(), Value::from),
        Datum::Float(number) => (*number).into(),
        Datum::Text(text) => text[..].into(),
        Datum::Bytes(bytes) => Value::from_bytes(bytes.clone()),
        Datum::List(items) => items.iter().map(to_value).collect(),
        Datum::Map(entries) => {
            Value::from_pairs(entries.iter().map(|(key, value)| (&key[..], to_value(value))))
        }
    }
}

fn to_datum(value: &Value, depth: usize) -> Outcome<Datum> {
    let inner = |item: &Value| to_datum(item, depth + 1);
    Ok(match value.kind() {
        _ if depth > MAX_DEPTH => return Err(invalid("a value holds itself")),
        ValueKind::None => Datum::Null,
        ValueKind::Bool => Datum::Bool(value.is_true()),
        ValueKind::Number if value.is_integer() => i128::try_from(value.clone())?.into(),
        ValueKind::Number => Datum::Float(value.clone().try_into()?),
        ValueKind::String => value.as_str().unwrap_or_default().into(),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|item| inner(&item)).collect::<Outcome<_>>()?
        }
        ValueKind::Map => {
            let entry = |key: Value| {
                let name = match inner(&key)? {
                    Datum::Text(name) => name,
                    other => other.to_string(),
                };
                Ok((name, inner(&value.get_item(&key)?)?))
            };
            Datum::Map(Box::new(value.try_iter()?.map(entry).collect::<Outcome<_>>()?))
        }
        kind => return Err(invalid(format!("a value that is {kind} cannot be written as JSON"))),
    })
}

/// Python's `str`.
fn to_text(value: &Value) -> Outcome<String> {
    Ok(match value.kind() {
        ValueKind::Number if !value.is_integer() => python_float(value.clone().try_into()?),
        ValueKind::Seq | ValueKind::Map => repr(value, 0)?,
        _ => value.to_string(),
    })
}

/// What a template that prints `datum` writes.
pub fn printed(datum: &Datum) -> String {
    to_text(&to_value(datum)).unwrap_or_default()
}

fn repr(value: &Value, depth: usize) -> Outcome<String> {
    let joined = |part: &dyn Fn(Value) -> Outcome<String>| {
        Outcome::Ok(words::join(value.try_iter()?.map(part).collect::<Outcome<Vec<_>>>()?, ", "))
    };
    let inner = |item: Value| repr(&item, depth + 1);
    Ok(match value.kind() {
        _ if depth > MAX_DEPTH => return Err(invalid("a value holds itself")),
        ValueKind::Number => to_text(value)?,
        ValueKind::Seq if value.downcast_object_ref::<Tuple>().is_none() => {
            format!("[{}]", joined(&inner)?)
        }
        ValueKind::Map => {
            let entry = |key: Value| {
                Ok(format!("{}: {}", inner(key.clone())?, inner(value.get_item(&key)?)?))
            };
            format!("{{{}}}", joined(&entry)?)
        }
        _ => format!("{value:?}").chars().map(escaped).collect(),
    })
}

/// Python escapes spaces other than the plain one, and the characters that have no shape.
fn escaped(c: char) -> String {
    match c {
        '\u{a0}' | '\u{ad}' => format!("\\x{:02x}", c as u32),
        '\u{2000}'..='\u{200f}'
        | '\u{2028}'..='\u{202f}'
        | '\u{205f}'..='\u{206f}'
        | '\u{3000}'
        | '\u{e000}'..='\u{f8ff}'
        | '\u{feff}' => format!("\\u{:04x}", c as u32),
        _ => c.into(),
    }
}

/// transformers' own filter, which is `json.dumps`.
fn to_json(value: &Value, is_ascii: Option<Value>, options: Kwargs) -> Outcome<String> {
    let option = |name| options.get::<Option<Value>>(name).map(Option::unwrap_or_default);
    let indent = option("indent")?;
    let indent = match indent.as_usize() {
        Some(spaces) => Some(" ".repeat(spaces.min(MAX_INDENT))),
        None => indent.as_str().map(|text| text.chars().take(MAX_INDENT).collect()),
    };
    let separators = options.get::<Option<Vec<String>>>("separators")?.unwrap_or_default();
    let (comma, colon) = match &separators[..] {
        [comma, colon] => (&comma[..], &colon[..]),
        _ => (if indent.is_some() { "," } else { ", " }, ": "),
    };
    let style = JsonStyle {
        comma,
        colon,
        indent: indent.as_deref(),
        sorts_keys: option("sort_keys")?.is_true(),
        is_ascii: is_ascii.unwrap_or(option("ensure_ascii")?).is_true(),
    };
    options.assert_all_used()?;
    let mut text = String::new();
    style.write(&to_datum(value, 0)?, &mut text)?;
    Ok(text)
}

/// Python counts the four separator controls as spaces.
fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&c)
}

fn strip(text: &str, chars: Option<&str>, [at_start, at_end]: [bool; 2]) -> String {
    let is_stripped = |c: char| chars.map_or(is_space(c), |chars| chars.contains(c));
    let text = if at_start { text.trim_start_matches(is_stripped) } else { text };
    if at_end { text.trim_end_matches(is_stripped) } else { text }.to_owned()
}

fn method(state: &mut State, value: &Value, name: &str, arguments: &[Value]) -> Outcome<Value> {
    let text = value.as_str().unwrap_or_default();
    let only_text = || from_args::<(&str,)>(arguments).map(|(text,)| text);
    let stripped = |sides| from_args(arguments).map(|(chars,)| strip(text, chars, sides).into());
    let triple = |parts: [&str; 3]| Tuple::from(parts.map(Value::from).to_vec()).into();
    Ok(match (value.kind(), name) {
        (ValueKind::String, "strip") => stripped([true, true])?,
        (ValueKind::String, "lstrip") => stripped([true, false])?,
        (ValueKind::String, "rstrip") => stripped([false, true])?,
        (ValueKind::String, "removeprefix") => {
            text.strip_prefix(only_text()?).unwrap_or(text).into()
        }
        (ValueKind::String, "removesuffix") => {
            text.strip_suffix(only_text()?).unwrap_or(text).into()
        }
        (ValueKind::String, "split" | "rsplit") => split(text, name == "rsplit", arguments)?,
        (ValueKind::String, "partition") => {
            let at = only_text()?;
            triple(text.split_once(at).map_or([text, "", ""], |(start, end)| [start, at, end]))
        }
        (ValueKind::String, "rpartition") => {
            let at = only_text()?;
            triple(text.rsplit_once(at).map_or(["", "", text], |(start, end)| [start, at, end]))
        }
        (ValueKind::String, "index") => {
            let at = text.find(only_text()?).ok_or_else(|| invalid("substring not found"))?;
            text[..at].chars().count().into()
        }
        (ValueKind::String, "zfill") => {
            let (width,): (u16,) = from_args(arguments)?;
            format!("{text:0>0$}", usize::from(width)).into()
        }
        (ValueKind::Seq, "index") => {
            let (wanted,): (&Value,) = from_args(arguments)?;
            let at = value.try_iter()?.position(|item| item == *wanted);
            at.ok_or_else(|| invalid("the value is not in the list"))?.into()
        }
        (ValueKind::Seq | ValueKind::Map, "copy") => value.clone(),
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, name, arguments)?,
    })
}

fn split(text: &str, from_right: bool, arguments: &[Value]) -> Outcome<Value> {
    let (separator, most, options): (Option<Value>, Option<Value>, Kwargs) = from_args(arguments)?;
    let separator = separator.or(options.get("sep")?);
    let most = most.or(options.get("maxsplit")?);
    let pieces = most.and_then(|most| most.as_usize()).map_or(usize::MAX, |most| most + 1);
    let mut parts: Vec<_> = match separator.as_ref().and_then(Value::as_str) {
        Some("") => return Err(invalid("empty separator")),
        Some(separator) if from_right => text.rsplitn(pieces, separator).collect(),
        Some(separator) => text.splitn(pieces, separator).collect(),
        None => words_of(text, pieces, from_right),
    };
    if from_right {
        parts.reverse();
    }
    Ok(parts.into_iter().collect())
}

/// At most `most` pieces, of which the last is all that is left.
fn words_of(mut rest: &str, most: usize, from_right: bool) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        rest = if from_right {
            rest.trim_end_matches(is_space)
        } else {
            rest.trim_start_matches(is_space)
        };
        let parted = match from_right {
            true => rest.rsplit_once(is_space).map(|(others, word)| (word, others)),
            false => rest.split_once(is_space),
        };
        match parted.filter(|_| words.len() + 1 < most) {
            Some((word, others)) => {
                words.push(word);
                rest = others;
            }
            None => {
                words.extend((!rest.is_empty()).then_some(rest));
                return words;
            }
        }
    }
}
