//! Writing.

use std::fmt::Write;

use super::{HEADER, VERSION};
use crate::diagnostic::{Result, words};
use crate::graph::{Action, ExprId, ExprKind, Graph, Node};

impl Graph {
    pub(crate) fn to_file(&self) -> Result<String> {
        let mut text = format!("{HEADER} {VERSION}\n");
        self.write_body(None, &self.outputs, "", &mut text)?;
        Ok(text)
    }

    fn write_body(
        &self,
        call: Option<ExprId>,
        returned: &[Node],
        indent: &str,
        text: &mut String,
    ) -> Result<()> {
        for id in self.children(call) {
            let (expr, types) = (self.expr(id), self.outputs_text(id));
            let tie = || {
                self.weights.iter().find(|weight| expr.outputs == [weight.node])?.tied_to.as_ref()
            };
            let line = match &expr.kind {
                ExprKind::Constant { value: Some(tensor) } => {
                    format!(
                        "{} = Constant({types} {})",
                        self.labels(&expr.outputs),
                        words::list(tensor.values()?)
                    )
                }
                ExprKind::GetAttr { .. } => {
                    let tie =
                        tie().map(|name| format!(" tied {}", serde_json::Value::from(&name[..])));
                    format!("{}  {types}{}", self.expr_text(id), tie.unwrap_or_default())
                }
                _ => format!(
                    "{}  {types}{}",
                    self.expr_text(id),
                    if expr.is_layer() { " layer" } else { "" }
                ),
            };
            writeln!(text, "{indent}{line}").ok();
            if let Action::Module { .. } = expr.action {
                let returned: Vec<_> =
                    expr.outputs.iter().filter_map(|&node| self.node(node).same_as).collect();
                self.write_body(Some(id), &returned, &format!("{indent}  "), text)?;
            }
        }
        writeln!(text, "{indent}return {}", self.labels(returned)).ok();
        Ok(())
    }
}
