//! Writing.

use std::fmt::Write;

use super::{HEADER, VERSION};
use crate::diagnostic::{Result, words};
use crate::graph::{Action, ExprId, ExprKind, Graph, Node, Weight};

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
            let line = match &expr.kind {
                ExprKind::Constant { value: Some(tensor) } => {
                    format!(
                        "{} = Constant({types} {})",
                        self.labels(&expr.outputs),
                        words::list(tensor.values()?)
                    )
                }
                ExprKind::GetAttr { .. } => {
                    let note = match self.weight(expr.outputs[0]) {
                        Some(Weight { tied_to: Some(name), .. }) => {
                            format!(" tied {}", serde_json::Value::from(&name[..]))
                        }
                        Some(Weight { is_buffer: true, .. }) => " buffer".to_owned(),
                        _ => String::new(),
                    };
                    let is_frozen = self.weight(expr.outputs[0]).is_some_and(|it| it.is_frozen);
                    let frozen = if is_frozen { " frozen" } else { "" };
                    format!("{}  {types}{note}{frozen}", self.expr_text(id))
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
