//! Tests, and what becomes of the variables where a test cannot be decided.

use std::collections::BTreeSet;

use brush_parser::ast::ExtendedTestExpr;

use super::Shell;
use super::text::{Cell, Text, Unknown, first_unknown, known};
use crate::diagnostic::Result;

/// Whether a command succeeds, or else the unknown that decides it, if there is one.
pub type Truth = std::result::Result<bool, Option<u32>>;

pub fn both(left: Truth, right: Truth) -> Truth {
    if right == Ok(false) { right } else { left.and_then(|left| Ok(left && right?)) }
}

pub fn either(left: Truth, right: Truth) -> Truth {
    not(both(not(left), not(right)))
}

pub fn not(truth: Truth) -> Truth {
    truth.map(|it| !it)
}

fn text_of(text: &[Cell]) -> std::result::Result<String, Option<u32>> {
    known(text).ok_or(first_unknown(text))
}

pub fn matches(text: &[Cell], pattern: &[Cell]) -> Truth {
    let pattern = text_of(pattern)?;
    if pattern == "*" {
        return Ok(true);
    }
    Ok(glob::Pattern::new(&pattern).map_err(|_| None)?.matches(&text_of(text)?))
}

fn compare(left: &[Cell], operator: &str, right: &[Cell]) -> Truth {
    let number = |text| text_of(text)?.trim().parse::<i64>().map_err(|_| None);
    Ok(match operator {
        "=" | "==" => matches(left, right)?,
        "!=" => !matches(left, right)?,
        "-eq" => number(left)? == number(right)?,
        "-ne" => number(left)? != number(right)?,
        "-lt" => number(left)? < number(right)?,
        "-le" => number(left)? <= number(right)?,
        "-gt" => number(left)? > number(right)?,
        "-ge" => number(left)? >= number(right)?,
        _ => return Err(None),
    })
}

impl Shell<'_> {
    /// The arguments of `test` or `[`.
    pub(super) fn test(&self, words: &[Text]) -> Truth {
        match words {
            [] => Ok(false),
            [text] => self.unary("-n", text),
            [bang, rest @ ..] if words.len() <= 4 && known(bang).is_some_and(|it| it == "!") => {
                not(self.test(rest))
            }
            [operator, text] => self.unary(&text_of(operator)?, text),
            [left, operator, right] => compare(left, &text_of(operator)?, right),
            _ => Err(first_unknown(&words.concat())),
        }
    }

    /// The job's machine has other files than this one, so tests of files stay undecided.
    fn unary(&self, operator: &str, text: &[Cell]) -> Truth {
        let is_empty = self.is_empty(text).ok_or(first_unknown(text));
        match operator {
            "-z" => is_empty,
            "-n" => not(is_empty),
            _ => Err(None),
        }
    }

    pub(super) fn extended_test(&mut self, test: &ExtendedTestExpr) -> Result<Truth> {
        self.nested(|shell| {
            Ok(match test {
                ExtendedTestExpr::And(left, right) => {
                    both(shell.extended_test(left)?, shell.extended_test(right)?)
                }
                ExtendedTestExpr::Or(left, right) => {
                    either(shell.extended_test(left)?, shell.extended_test(right)?)
                }
                ExtendedTestExpr::Not(inner) => not(shell.extended_test(inner)?),
                ExtendedTestExpr::Parenthesized(inner) => shell.extended_test(inner)?,
                ExtendedTestExpr::UnaryTest(operator, word) => {
                    let text = shell.whole(word)?;
                    shell.unary(&operator.to_string(), &text)
                }
                ExtendedTestExpr::BinaryTest(operator, left, right) => {
                    compare(&shell.whole(left)?, &operator.to_string(), &shell.whole(right)?)
                }
            })
        })
    }

    /// Follows `branch` if `truth` holds. If that is undecided, what the branch changes is unknown.
    pub(super) fn provided(
        &mut self,
        truth: Truth,
        branch: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let cause = match truth {
            Ok(holds) => return if holds { branch(self) } else { Ok(()) },
            Err(cause) => cause,
        };
        let (before, at) = (self.variables.clone(), self.source.here());
        self.spend(before.values().flatten().map(|text| 1 + text.len()).sum())?;
        branch(self)?;
        let names: BTreeSet<_> = before.keys().chain(self.variables.keys()).cloned().collect();
        for name in names {
            let [old, new] =
                [&before, &self.variables].map(|it| it.get(&name).cloned().unwrap_or_default());
            if old == new {
                continue;
            }
            let cause = cause.map(|id| self.source.unknowns[id as usize].clone());
            let unknown = self.source.unknown(match cause {
                Some(cause) => Unknown { is_unset: false, ..cause },
                None => Unknown {
                    why: format!(
                        "`{name}` depends on a condition that only running the script decides"
                    ),
                    variable: Some(name.clone()),
                    is_unset: false,
                    at: at.clone(),
                },
            });
            self.variables.insert(name, partly_unknown(old, &new, unknown));
        }
        Ok(())
    }
}

/// A branch that only adds flags leaves the earlier ones known.
fn partly_unknown(mut old: Vec<Text>, new: &[Text], unknown: Cell) -> Vec<Text> {
    match (&mut old[..], new) {
        (items, _) if new.len() > items.len() && new.starts_with(items) => old.push(vec![unknown]),
        ([text], [longer]) if longer.starts_with(text) && longer[text.len()].is_space() => {
            text.extend([longer[text.len()], unknown])
        }
        _ => return vec![vec![unknown]],
    }
    old
}
