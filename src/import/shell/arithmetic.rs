//! `$((...))`.

use brush_parser::ast::{ArithmeticExpr, ArithmeticTarget, BinaryOperator, UnaryOperator};

use super::Shell;
use super::text::{Cell, Source, Text, first_unknown, known};
use crate::diagnostic::{Result, guard};

const MAX_BYTES: usize = 1024;

/// A number, or the unknown that stands in its way. `None` for what is not followed.
type Number = std::result::Result<i64, Option<u32>>;

impl Shell<'_> {
    pub(super) fn arithmetic(&mut self, written: &str) -> Result<Text> {
        let start = self.source.cursor;
        let expanded = self.whole_text(written)?;
        let parsed = known(&expanded).filter(|text| text.len() <= MAX_BYTES);
        let parsed =
            parsed.and_then(|text| guard::catch(|| brush_parser::arithmetic::parse(&text)).ok());
        self.source.cursor = start;
        let number = match parsed {
            Some(expression) => self.evaluate(&expression)?,
            None => Err(first_unknown(&expanded)),
        };
        Ok(match number {
            Ok(number) => Source::computed(&number.to_string(), start),
            Err(Some(unknown)) => vec![Cell::Unknown(unknown)],
            Err(None) => vec![
                self.unknown(format!("`{}` cannot be worked out", written.trim()), written.len()),
            ],
        })
    }

    fn evaluate(&mut self, expression: &ArithmeticExpr) -> Result<Number> {
        Ok(match expression {
            ArithmeticExpr::Literal(number) => Ok(*number),
            ArithmeticExpr::Reference(ArithmeticTarget::Variable(name)) => {
                let value = self.variable(name)?.and_then(|items| items.into_iter().next());
                let value = value.unwrap_or_else(|| self.unset(name, name.len()));
                known(&value).and_then(|text| text.trim().parse().ok()).ok_or(first_unknown(&value))
            }
            ArithmeticExpr::UnaryOp(operator, operand) => {
                self.evaluate(operand)?.map(|it| match operator {
                    UnaryOperator::UnaryPlus => it,
                    UnaryOperator::UnaryMinus => it.wrapping_neg(),
                    UnaryOperator::BitwiseNot => !it,
                    UnaryOperator::LogicalNot => (it == 0).into(),
                })
            }
            ArithmeticExpr::BinaryOp(operator, left, right) => {
                let (left, right) = (self.evaluate(left)?, self.evaluate(right)?);
                left.and_then(|left| binary(*operator, left, right?).ok_or(None))
            }
            ArithmeticExpr::Conditional(condition, then, otherwise) => match self
                .evaluate(condition)?
            {
                Ok(condition) => self.evaluate(if condition == 0 { otherwise } else { then })?,
                unknown => unknown,
            },
            ArithmeticExpr::Assignment(ArithmeticTarget::Variable(name), value) => {
                let value = self.evaluate(value)?;
                self.store(name, value)
            }
            ArithmeticExpr::BinaryAssignment(
                operator,
                target @ ArithmeticTarget::Variable(name),
                right,
            ) => {
                let left = Box::new(ArithmeticExpr::Reference(target.clone()));
                let value =
                    self.evaluate(&ArithmeticExpr::BinaryOp(*operator, left, right.clone()))?;
                self.store(name, value)
            }
            ArithmeticExpr::UnaryAssignment(_, ArithmeticTarget::Variable(name)) => {
                self.store(name, Err(None))
            }
            _ => Err(None),
        })
    }

    fn store(&mut self, name: &str, number: Number) -> Number {
        let text = match number {
            Ok(number) => Source::computed(&number.to_string(), self.source.cursor),
            Err(Some(unknown)) => vec![Cell::Unknown(unknown)],
            Err(None) => vec![self.unknown(format!("`{name}` cannot be worked out"), 1)],
        };
        self.assign(name, vec![text]);
        number
    }
}

fn binary(operator: BinaryOperator, left: i64, right: i64) -> Option<i64> {
    use BinaryOperator::*;

    match operator {
        Add => left.checked_add(right),
        Subtract => left.checked_sub(right),
        Multiply => left.checked_mul(right),
        Divide => left.checked_div(right),
        Modulo => left.checked_rem(right),
        Power => left.checked_pow(right.try_into().ok()?),
        ShiftLeft => left.checked_shl(right.try_into().ok()?),
        ShiftRight => left.checked_shr(right.try_into().ok()?),
        BitwiseAnd => Some(left & right),
        BitwiseOr => Some(left | right),
        BitwiseXor => Some(left ^ right),
        Comma => Some(right),
        LessThan => Some((left < right).into()),
        LessThanOrEqualTo => Some((left <= right).into()),
        GreaterThan => Some((left > right).into()),
        GreaterThanOrEqualTo => Some((left >= right).into()),
        Equals => Some((left == right).into()),
        NotEquals => Some((left != right).into()),
        LogicalAnd => Some((left != 0 && right != 0).into()),
        LogicalOr => Some((left != 0 || right != 0).into()),
    }
}
