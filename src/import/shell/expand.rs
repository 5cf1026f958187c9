//! The expansion of words: quotes, variables with their defaults, arrays and field splitting.

use brush_parser::word::{
    self, Parameter, ParameterExpr, ParameterTestType, SpecialParameter, TildeExpr, WordPiece,
    WordPieceWithSource,
};
use brush_parser::{ParserOptions, ast};

use super::text::{Cell, Source, Text, Unknown};
use super::{Shell, syntax_error};
use crate::diagnostic::{Result, guard};

/// The words that one word of the script becomes.
#[derive(Default)]
struct Fields {
    done: Vec<Text>,
    open: Option<Text>,
    /// False in an assignment, where a value stays whole.
    splits: bool,
}

impl Fields {
    fn push(&mut self, text: impl IntoIterator<Item = Cell>) {
        self.open.get_or_insert_default().extend(text);
    }

    fn end(&mut self) {
        self.done.extend(self.open.take());
    }

    fn push_items(&mut self, items: Vec<Text>, is_quoted: bool) {
        for (index, item) in items.into_iter().enumerate() {
            match (index, self.splits) {
                (0, _) => {}
                (_, true) => self.end(),
                (_, false) => self.push([Cell::Written(' ', 0)]),
            }
            if is_quoted || !self.splits {
                self.push(item);
                continue;
            }
            item.into_iter()
                .for_each(|cell| if cell.is_space() { self.end() } else { self.push([cell]) });
        }
    }
}

impl Shell<'_> {
    pub(super) fn fields(&mut self, word: &ast::Word) -> Result<Vec<Text>> {
        self.move_to(word);
        let mut fields = Fields { splits: true, ..Fields::default() };
        self.expand(&word.value, false, &mut fields)?;
        fields.end();
        Ok(fields.done)
    }

    pub(super) fn whole(&mut self, word: &ast::Word) -> Result<Text> {
        self.move_to(word);
        self.whole_text(&word.value)
    }

    pub(super) fn whole_text(&mut self, written: &str) -> Result<Text> {
        let mut fields = Fields::default();
        self.nested(|shell| shell.expand(written, false, &mut fields))?;
        Ok(fields.open.unwrap_or_default())
    }

    fn move_to(&mut self, word: &ast::Word) {
        match &word.loc {
            Some(span) => self.source.cursor = self.source.offset(&span.start),
            None => self.source.seek(&word.value),
        }
    }

    fn expand(&mut self, written: &str, is_quoted: bool, fields: &mut Fields) -> Result<()> {
        self.spend(1 + written.len())?;
        let pieces = guard::catch(|| word::parse(written, &ParserOptions::default()));
        let pieces =
            pieces.map_err(|_| syntax_error("this word cannot be read", &self.source.here()))?;
        self.pieces(&pieces, written, is_quoted, fields)
    }

    fn pieces(
        &mut self,
        pieces: &[WordPieceWithSource],
        written: &str,
        is_quoted: bool,
        fields: &mut Fields,
    ) -> Result<()> {
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            match piece {
                WordPiece::Text(text)
                | WordPiece::SingleQuotedText(text)
                | WordPiece::AnsiCQuotedText(text) => fields.push(self.source.take(text)),
                WordPiece::EscapeSequence(text) if text == "\\\n" => {}
                WordPiece::EscapeSequence(text) => {
                    fields.push(self.source.take(text.get(1..).unwrap_or_default()))
                }
                WordPiece::DoubleQuotedSequence(inner)
                | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    if inner.is_empty() {
                        fields.push([]);
                    }
                    self.pieces(inner, written, true, fields)?;
                }
                _ => {
                    let spelled = written.get(*start_index..*end_index).unwrap_or_default();
                    let start = match self.source.take(spelled).first() {
                        Some(&Cell::Written(_, offset)) => offset as usize,
                        _ => self.source.cursor,
                    };
                    let end = std::mem::replace(&mut self.source.cursor, start);
                    let items = self.substitute(piece, spelled)?;
                    self.source.cursor = end;
                    fields.push_items(items, is_quoted);
                }
            }
        }
        Ok(())
    }

    /// The cursor is at the start of `spelled`, which is the piece as it is written.
    fn substitute(&mut self, piece: &WordPiece, spelled: &str) -> Result<Vec<Text>> {
        let start = self.source.cursor;
        let why = match piece {
            WordPiece::ParameterExpansion(expression) => {
                match self.parameter(expression, spelled)? {
                    Some(items) => return Ok(items),
                    None => format!("`{spelled}` is a form of expansion that is not followed"),
                }
            }
            WordPiece::ArithmeticExpression(expression) => {
                return Ok(vec![self.arithmetic(&expression.value)?]);
            }
            WordPiece::TildeExpansion(TildeExpr::Home) => {
                return Ok(vec![Source::computed("~", start)]);
            }
            WordPiece::CommandSubstitution(command)
            | WordPiece::BackquotedCommandSubstitution(command)
                if command.trim() == "pwd" =>
            {
                return Ok(vec![Source::computed(".", start)]);
            }
            _ => format!("`{spelled}` would have to be run"),
        };
        Ok(vec![vec![self.unknown(why, spelled.len())]])
    }

    pub(super) fn unknown(&mut self, why: String, bytes: usize) -> Cell {
        let at = self.source.locate(self.source.cursor..self.source.cursor + bytes);
        self.source.unknown(Unknown { why, variable: None, is_unset: false, at })
    }

    pub(super) fn unset(&mut self, name: &str, bytes: usize) -> Text {
        let start = self.source.cursor;
        let why = match name {
            "HOME" => return Source::computed("~", start),
            "PWD" => return Source::computed(".", start),
            _ if name.parse::<u32>().is_ok() => format!("`${name}` is an argument of the script"),
            _ => format!("`${name}` is not set in the script"),
        };
        let at = self.source.locate(start..start + bytes);
        vec![self.source.unknown(Unknown {
            why,
            variable: Some(name.to_owned()),
            is_unset: true,
            at,
        })]
    }

    /// Whether it is empty if nothing comes from the environment. `None` if that is unknown.
    pub(super) fn is_empty(&self, text: &[Cell]) -> Option<bool> {
        let is_absent = |cell: &Cell| matches!(cell, Cell::Unknown(id) if self.source.unknowns[*id as usize].is_unset);
        match text.iter().any(|cell| cell.char().is_some()) {
            true => Some(false),
            false => text.iter().all(is_absent).then_some(true),
        }
    }

    fn parameter(
        &mut self,
        expression: &ParameterExpr,
        spelled: &str,
    ) -> Result<Option<Vec<Text>>> {
        use ParameterExpr::*;

        let (parameter, test, other) = match expression {
            Parameter { parameter, indirect: false }
            | IndicateErrorIfNullOrUnset { parameter, indirect: false, .. } => {
                (parameter, None, &None)
            }
            UseDefaultValues { parameter, indirect: false, test_type, default_value: other }
            | AssignDefaultValues { parameter, indirect: false, test_type, default_value: other }
            | UseAlternativeValue {
                parameter,
                indirect: false,
                test_type,
                alternative_value: other,
            } => (parameter, Some(test_type), other),
            _ => return Ok(None),
        };
        let Some((name, found)) = self.look_up(parameter)? else { return Ok(None) };
        let Some(test) = test else {
            return Ok(Some(found.unwrap_or_else(|| vec![self.unset(&name, spelled.len())])));
        };
        let is_null = |items: &Vec<Text>| {
            matches!(test, ParameterTestType::UnsetOrNull)
                && self.is_empty(&items.concat()) == Some(true)
        };
        let found = found.filter(|items| !is_null(items));
        if found.is_some() != matches!(expression, UseAlternativeValue { .. }) {
            return Ok(Some(found.unwrap_or_default()));
        }
        self.source.take(&format!("${{{name}"));
        let value = vec![self.whole_text(other.as_deref().unwrap_or_default())?];
        if matches!(expression, AssignDefaultValues { .. }) {
            self.variables.insert(name, value.clone());
        }
        Ok(Some(value))
    }

    /// Its name, and its items if it is set. `None` for a parameter that is not followed.
    fn look_up(&mut self, parameter: &Parameter) -> Result<Option<(String, Option<Vec<Text>>)>> {
        let item =
            |items: Option<Vec<Text>>, index: usize| Some(vec![items?.into_iter().nth(index)?]);
        Ok(Some(match parameter {
            Parameter::Named(name) => (name.clone(), item(self.variable(name)?, 0)),
            Parameter::NamedWithAllIndices { name, .. } => (name.clone(), self.variable(name)?),
            Parameter::NamedWithIndex { name, index } => {
                let index =
                    super::text::known(&self.arithmetic(index)?).and_then(|it| it.parse().ok());
                let Some(index) = index else { return Ok(None) };
                (name.clone(), item(self.variable(name)?, index))
            }
            Parameter::Positional(number @ 1..) => match self.arguments.last() {
                Some(arguments) => (
                    number.to_string(),
                    arguments.get(*number as usize - 1).map(|it| vec![it.clone()]),
                ),
                None => (number.to_string(), self.variable(&number.to_string())?),
            },
            // The script is read as if it were given no further arguments.
            Parameter::Special(SpecialParameter::AllPositionalParameters { .. }) => {
                let arguments = self.arguments.last().cloned().unwrap_or_default();
                self.spend(arguments.iter().map(|it| 1 + it.len()).sum())?;
                ("@".to_owned(), Some(arguments))
            }
            _ => return Ok(None),
        }))
    }
}
