//! Cloze patterns and verbalizers: text with `{column}` and `{mask}` in it.

use crate::config::{FromValue, Kind, Value};
use crate::data::builders::{Inputs, bad_row};
use crate::diagnostic::{Result, words};
use crate::formats::Datum;

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Literal(String),
    Column(String),
    Mask,
}

#[derive(Clone, Debug, PartialEq)]
struct Pattern(Vec<Part>);

/// One pattern, or one for each value of the column `by`.
#[derive(Clone, Debug, PartialEq)]
pub struct Patterns {
    by: Option<String>,
    cases: Vec<(String, Pattern)>,
}

/// The answers to choose among, each with the label that names it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choices(Vec<(String, Pattern)>);

pub struct Filled {
    pub text: String,
    pub ids: Vec<u32>,
    /// How many tokens were dropped to make it fit.
    pub cut: usize,
}

impl FromValue for Pattern {
    fn from_value(value: &Value) -> Result<Self> {
        let text = String::from_value(value)?;
        let mut pieces = text.split('{');
        let mut parts = vec![Part::Literal(pieces.next().unwrap_or_default().to_owned())];
        for piece in pieces {
            let (name, after) = piece
                .split_once('}')
                .ok_or_else(|| value.expected("text in which each { is closed"))?;
            parts.extend([
                if name.eq_ignore_ascii_case("mask") {
                    Part::Mask
                } else {
                    Part::Column(name.to_owned())
                },
                Part::Literal(after.to_owned()),
            ]);
        }
        Ok(Self(parts))
    }
}

fn named_patterns(value: &Value) -> Result<Vec<(String, Pattern)>> {
    value
        .entries()?
        .iter()
        .map(|entry| Ok((entry.key.clone(), Pattern::from_value(&entry.value)?)))
        .collect()
}

impl FromValue for Patterns {
    fn from_value(value: &Value) -> Result<Self> {
        let Kind::Table(entries) = &value.kind else {
            return Ok(Self {
                by: None,
                cases: vec![(String::new(), Pattern::from_value(value)?)],
            });
        };
        let by = entries
            .iter()
            .find(|entry| entry.key == "by")
            .ok_or_else(|| value.expected("text, or a table with `by`"))?;
        let cases = named_patterns(value)?.into_iter().filter(|(case, _)| case != "by").collect();
        Ok(Self { by: Some(String::from_value(&by.value)?), cases })
    }
}

impl FromValue for Choices {
    fn from_value(value: &Value) -> Result<Self> {
        match value.kind {
            Kind::Table(_) => named_patterns(value).map(Self),
            _ => Ok(Self(
                Vec::from_value(value)?
                    .into_iter()
                    .enumerate()
                    .map(|(index, choice)| (index.to_string(), choice))
                    .collect(),
            )),
        }
    }
}

pub fn text_of(value: &Datum) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Part {
    fn text(&self, inputs: &Inputs) -> Result<String> {
        match self {
            Self::Literal(text) => Ok(text.clone()),
            // An InputExample keeps further texts under `meta`.
            Self::Column(name) => inputs
                .require(name)
                .or_else(|error| inputs.get("meta").and_then(|meta| meta.get(name)).ok_or(error))
                .map(text_of),
            Self::Mask => Ok("[MASK]".to_owned()),
        }
    }
}

impl Patterns {
    /// Drops tokens from the end of the longest column until there are at most `room`.
    pub fn fill(
        &self,
        inputs: &Inputs,
        room: usize,
        mask: u32,
        encode: &dyn Fn(&str) -> Result<Vec<u32>>,
    ) -> Result<Filled> {
        let case = self
            .by
            .as_ref()
            .map(|by| inputs.require(by).map(text_of))
            .transpose()?
            .unwrap_or_default();
        let (_, Pattern(parts)) =
            self.cases.iter().find(|(name, _)| *name == case).ok_or_else(|| {
                bad_row(format!("there is no pattern for `{case}`"))
                    .help(words::suggest(&case, self.cases.iter().map(|(name, _)| name.as_str())))
            })?;
        let mut texts = parts.iter().map(|part| part.text(inputs)).collect::<Result<Vec<_>>>()?;
        let text = texts.concat();
        // A word's token starts with the space before it, so that space goes to the column.
        for index in 1..parts.len() {
            if matches!(parts[index - 1..], [Part::Literal(_), Part::Column(_), ..])
                && texts[index - 1].ends_with(' ')
            {
                texts[index - 1].pop();
                texts[index].insert(0, ' ');
            }
        }
        let tokens = |(part, text): (&Part, &String)| {
            if *part == Part::Mask { Ok(vec![mask]) } else { encode(text) }
        };
        let mut ids = parts.iter().zip(&texts).map(tokens).collect::<Result<Vec<_>>>()?;
        let excess = ids.iter().map(Vec::len).sum::<usize>().saturating_sub(room);
        let shorten = |_: &usize| {
            let columns =
                ids.iter_mut().zip(parts).filter(|(_, part)| matches!(part, Part::Column(_)));
            columns.map(|(ids, _)| ids).max_by_key(|ids| ids.len()).and_then(Vec::pop).is_some()
        };
        let cut = (0..excess).take_while(shorten).count();
        Ok(Filled { text, ids: ids.concat(), cut })
    }
}

impl Choices {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn position(&self, label: &str) -> Option<i64> {
        self.0.iter().position(|(name, _)| name == label).map(|index| index as i64)
    }

    /// A choice that is one column gives a choice for each item, if that holds a list.
    pub fn texts(&self, inputs: &Inputs) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for (_, Pattern(parts)) in &self.0 {
            match &parts[..] {
                [Part::Literal(before), Part::Column(name), Part::Literal(after)]
                    if inputs.get(name).is_some_and(Datum::is_list) =>
                {
                    texts.extend(
                        inputs
                            .require(name)?
                            .items()
                            .iter()
                            .map(|item| format!("{before}{}{after}", text_of(item))),
                    );
                }
                _ => texts.push(parts.iter().map(|part| part.text(inputs)).collect::<Result<_>>()?),
            }
        }
        if texts.is_empty() { Err(bad_row("it has no choices".to_owned())) } else { Ok(texts) }
    }
}

/// GLM's `clean_text`. Python counts the four separator controls as spaces.
pub fn clean_text(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&c) {
            true if cleaned.ends_with(' ') => {}
            true => cleaned.push(' '),
            false => cleaned.push(c),
        }
    }
    (0..3).fold(cleaned, |text, _| text.replace(" . ", ". "))
}
