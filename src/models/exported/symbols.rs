//! Symbolic sizes, which an export writes as SymPy constructors: `Mul(Integer(2), Symbol('s0'))`.

use std::collections::HashMap;

use super::bad_export;
use super::schema::{Program, Size};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::models::Feed;

const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Symbols(HashMap<String, i64>);

impl Symbols {
    /// Gives each symbol among the inputs' sizes a value. One that nothing decides keeps its
    /// example's.
    pub fn bind(
        program: &Program,
        feed: Option<Feed>,
        given: &HashMap<String, Vec<usize>>,
    ) -> Result<Self> {
        let (module, mut symbols) = (&program.graph_module, Self::default());
        let mut inputs = program.user_inputs();
        inputs.sort_by_key(|&name| !given.contains_key(name));
        for name in inputs {
            let Some(meta) = module.graph.tensor_values.get(name) else { continue };
            let is_tokens =
                meta.sizes.len() == 2 && meta.dtype().is_ok_and(|dtype| !dtype.is_float());
            for (dim, size) in meta.sizes.iter().enumerate() {
                let Size::Symbolic { expr_str, hint } = size else { continue };
                let Some(symbol) =
                    expr_str.strip_prefix("Symbol('").and_then(|rest| rest.split('\'').next())
                else {
                    continue;
                };
                let fed = feed.and_then(|feed| {
                    [Some(feed.batch), is_tokens.then_some(feed.length)].get(dim).copied().flatten()
                });
                let wanted = given.get(name).and_then(|shape| shape.get(dim).copied()).or(fed);
                let example = || hint.as_ref().map_or(Ok(1), |hint| Self::default().size(hint));
                let value = *symbols
                    .0
                    .entry(symbol.to_owned())
                    .or_insert(wanted.map_or_else(example, Ok)? as i64);
                if let Some(most) = program
                    .range_constraints
                    .get(symbol)
                    .and_then(|bounds| bounds.max_val)
                    .filter(|&most| value > most)
                {
                    let message = format!(
                        "dim {dim} of `{name}` was exported for sizes up to {}, not {value}",
                        words::thousands(most.max(0) as usize)
                    );
                    return Err(Diagnostic::new(Code::BadModel, message)
                        .help("use a smaller batch_size or max_length under [loader]"));
                }
            }
        }
        Ok(symbols)
    }

    pub fn int(&self, size: &Size) -> Result<i64> {
        match size {
            Size::Fixed(n) => Ok(*n),
            Size::Symbolic { expr_str, .. } => {
                self.evaluate(&mut expr_str.as_str(), 0).ok_or_else(|| {
                    let text: String = expr_str.chars().take(80).collect();
                    Diagnostic::new(
                        Code::Unsupported,
                        format!("the size {text} does not follow from the inputs' sizes"),
                    )
                    .help("export without it")
                })
            }
        }
    }

    pub fn size(&self, size: &Size) -> Result<usize> {
        self.int(size)?.try_into().map_err(|_| bad_export("a size is negative"))
    }

    pub fn sizes(&self, sizes: &[Size]) -> Result<Vec<usize>> {
        sizes.iter().map(|size| self.size(size)).collect()
    }

    /// Takes one term off the front of `text`.
    fn evaluate(&self, text: &mut &str, depth: usize) -> Option<i64> {
        let (name, rest) =
            text.trim_start_matches([' ', ',']).split_once('(').filter(|_| depth < MAX_DEPTH)?;
        if name == "Symbol" || name == "Integer" {
            let (inside, after) = rest.split_once(')')?;
            *text = after;
            return inside.parse().ok().or_else(|| self.0.get(inside.split('\'').nth(1)?).copied());
        }
        *text = rest;
        let mut value = self.evaluate(text, depth + 1)?;
        while !text.starts_with(')') {
            let next = self.evaluate(text, depth + 1)?;
            value = match name {
                "Add" => value.checked_add(next),
                "Mul" => value.checked_mul(next),
                "Pow" | "PowByNatural" => value.checked_pow(next.try_into().ok()?),
                "FloorDiv" | "CleanDiv" if next > 0 => value.checked_div_euclid(next),
                "Mod" | "PythonMod" if next > 0 => value.checked_rem_euclid(next),
                "Max" => Some(value.max(next)),
                "Min" => Some(value.min(next)),
                _ => None,
            }?;
        }
        *text = &text[1..];
        ["Add", "Mul", "Pow", "Div", "Mod", "Max", "Min"]
            .iter()
            .any(|known| name.contains(known))
            .then_some(value)
    }
}
