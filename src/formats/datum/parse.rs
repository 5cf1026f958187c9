//! JSON as Python reads it: with `NaN`, `Infinity` and integers of any width.

use std::str::FromStr;

use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};

use super::{Datum, Entries};

const MAX_DEPTH: usize = 127;

#[derive(Debug)]
pub struct SyntaxError {
    pub reason: String,
    /// In bytes, from the start of the text.
    pub offset: usize,
}

impl From<JiterError> for SyntaxError {
    fn from(error: JiterError) -> Self {
        Self { reason: error.error_type.to_string(), offset: error.index }
    }
}

impl FromStr for Datum {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let mut parser = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        let first = parser.peek()?;
        let datum = value(&mut parser, first, 0)?;
        parser.finish()?;
        Ok(datum)
    }
}

fn value(parser: &mut Jiter, kind: Peek, depth: usize) -> Result<Datum, SyntaxError> {
    Ok(match kind {
        Peek::Null => parser.known_null().map(|()| Datum::Null)?,
        Peek::True | Peek::False => Datum::Bool(parser.known_bool(kind)?),
        Peek::String => parser.known_str()?.into(),
        Peek::Array | Peek::Object if depth == MAX_DEPTH => {
            let reason = format!("it is nested more than {MAX_DEPTH} deep");
            return Err(SyntaxError { reason, offset: parser.current_index() });
        }
        Peek::Array => {
            let mut items = Vec::new();
            let mut next = parser.known_array()?;
            while let Some(kind) = next {
                items.push(value(parser, kind, depth + 1)?);
                next = parser.array_step()?;
            }
            Datum::List(items)
        }
        Peek::Object => {
            let mut entries = Entries::new();
            let mut next = parser.known_object()?.map(str::to_owned);
            while let Some(key) = next {
                let kind = parser.peek()?;
                entries.insert(key, value(parser, kind, depth + 1)?);
                next = parser.next_key()?.map(str::to_owned);
            }
            entries.into()
        }
        _ => match parser.known_number(kind)? {
            NumberAny::Float(number) => Datum::Float(number),
            NumberAny::Int(NumberInt::Int(number)) => Datum::Int(number),
            NumberAny::Int(NumberInt::BigInt(number)) => i64::try_from(&number)
                .map_or_else(|_| Datum::WideInt(number.to_string()), Datum::Int),
        },
    })
}
