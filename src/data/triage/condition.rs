//! A column by its name, and a test of its value, such as `source=crawl` or `meta.score>0.5`.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use roaring::RoaringBitmap;

use super::search::holds;
use crate::data::{Row, Task, Wanted};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::formats::Datum;
use crate::progress::Progress;

/// Where one begins as another does, the longer comes first.
const OPERATORS: [&str; 8] = ["!=", "<=", ">=", "==", "=", "<", ">", ":"];

/// A dotted name reaches into objects.
#[derive(Clone, Debug, PartialEq)]
pub struct Column(pub String);

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub column: Column,
    operator: &'static str,
    value: String,
}

impl Column {
    pub fn of<'a>(&self, row: &'a Row) -> Option<&'a Datum> {
        within(row, &self.0)
    }

    pub(super) fn wanted(&self) -> Wanted {
        let outer = self.0.match_indices('.').map(|(end, _)| self.0[..end].to_owned());
        Wanted::Only { inputs: outer.chain([self.0.clone()]).collect(), media: &[] }
    }

    pub(super) fn absent(&self, task: &Task) -> Diagnostic {
        let first = (0..task.file.len().min(16)).find_map(|row| task.file.row(row).ok());
        let names: Vec<_> = first.iter().flat_map(Row::keys).map(String::as_str).collect();
        Diagnostic::new(Code::BadArgument, format!("no row has a column `{}`", self.0))
            .help(words::suggest(&self.0, names))
    }
}

fn within<'a>(row: &'a Row, name: &str) -> Option<&'a Datum> {
    let named = |name: &str| {
        let any_case = || row.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        row.get(name).or_else(|| any_case().map(|(_, value)| value))
    };
    let nested = |(dot, _)| within(named(&name[..dot])?.as_map()?, &name[dot + 1..]);
    named(name).or_else(|| name.match_indices('.').find_map(nested))
}

impl Condition {
    /// A row that lacks the column has null there.
    fn holds_for(&self, value: &Datum) -> bool {
        match (self.operator, self.compare(value)) {
            (":", _) => holds(value, &self.value),
            ("!=", order) => order != Some(Ordering::Equal),
            (_, Some(Ordering::Equal)) => self.operator.contains('='),
            (_, Some(Ordering::Less)) => self.operator.contains('<'),
            (_, Some(Ordering::Greater)) => self.operator.contains('>'),
            (_, None) => false,
        }
    }

    /// What was typed is read as the kind of thing that the value is.
    fn compare(&self, value: &Datum) -> Option<Ordering> {
        let typed = &self.value;
        let as_floats = |number: f64| number.partial_cmp(&typed.parse().ok()?);
        let is_spelled = |names: &[&str]| {
            names.iter().any(|name| typed.eq_ignore_ascii_case(name)).then_some(Ordering::Equal)
        };
        match value {
            // As text, "10" would be less than "9".
            Datum::Text(text)
                if self.operator.contains(['<', '>']) && typed.parse::<f64>().is_ok() =>
            {
                as_floats(text.trim().parse().ok()?)
            }
            Datum::Text(text) => Some(text.cmp(typed)),
            Datum::Int(number) if let Ok(other) = typed.parse() => Some(number.cmp(&other)),
            Datum::Int(number) => as_floats(*number as f64),
            // A float32 column holds the float32 nearest to what was typed.
            Datum::Float(number) if typed.parse().is_ok_and(|it: f32| f64::from(it) == *number) => {
                Some(Ordering::Equal)
            }
            Datum::Float(number) if number.is_nan() => is_spelled(&["nan"]),
            Datum::Float(number) => as_floats(*number),
            Datum::Bool(flag) => is_spelled(&[&flag.to_string()]),
            Datum::Null => is_spelled(&["null", "None", ""]),
            other => typed.parse().is_ok_and(|it: Datum| it == *other).then_some(Ordering::Equal),
        }
    }
}

impl Task {
    /// `None` if it was cancelled. It is an error if no row has the column.
    pub fn rows_where(
        &self,
        condition: &Condition,
        progress: &Progress,
    ) -> Result<Option<RoaringBitmap>> {
        let (column, is_seen) = (&condition.column, AtomicBool::new(self.file.len() == 0));
        let is_match = |row: &Row| {
            let value = column.of(row);
            is_seen.fetch_or(value.is_some(), Relaxed);
            condition.holds_for(value.unwrap_or(&Datum::Null))
        };
        match self.search(&column.wanted(), is_match, progress) {
            Some(_) if !is_seen.into_inner() => Err(column.absent(self)),
            found => Ok(found),
        }
    }
}

impl FromStr for Condition {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        let at = |start: usize| {
            let operator = OPERATORS.into_iter().find(|it| text[start..].starts_with(it))?;
            Some(Self {
                column: Column(text[..start].trim().to_owned()),
                operator,
                value: text[start + operator.len()..].trim().to_owned(),
            })
        };
        let condition = text.char_indices().skip(1).find_map(|(start, _)| at(start));
        condition.ok_or_else(|| {
            let expected =
                "expected COLUMN=VALUE, or the same with !=, <, <=, >, >= or : for contains";
            Diagnostic::new(Code::BadArgument, expected)
        })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let space = if self.operator == ":" { " " } else { "" };
        write!(f, "{}{}{space}{}", self.column.0, self.operator, self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_compared_as_what_it_is() {
        let row = r#"{"n": 10, "x": 0.10000000149011612, "Tag": "a=b", "digits": "10", "ok": true,
            "meta": {"lang": "en", "ids": [1, 2]}, "big": 9007199254740993}"#;
        let Ok(Datum::Map(row)) = row.parse() else { panic!() };
        let holds = |text: &str| {
            let condition: Condition = text.parse().unwrap();
            condition.holds_for(condition.column.of(&row).unwrap_or(&Datum::Null))
        };
        let true_ones = "n=10;n=10.0;n>9;n<=10;n!=3;x=0.1;tag=a=b;digits>9;ok=True;meta.lang = en;\
                         meta.ids=[1,2];meta: e;absent=null;absent!=1";
        let false_ones =
            "n=1;n>10;n=ten;digits=10.0;ok=1;meta.lang=e;absent>0;big=9007199254740992";
        true_ones.split(';').for_each(|text| assert!(holds(text), "{text}"));
        false_ones.split(';').for_each(|text| assert!(!holds(text), "{text}"));
    }
}
