//! The text form of exprs.

use std::fmt;

use serde_json::Value as Json;

use super::{Arg, Args, ExprId, ExprKind, Fact, Graph, Node, NodeKind};
use crate::diagnostic::words;

/// What a name may hold outside quotes.
pub(super) fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || "_.+-".contains(c)
}

impl ExprKind {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Input { .. } => "Input",
            Self::GetAttr { .. } => "GetAttr",
            Self::CallMethod { .. } => "CallMethod",
            Self::CallFunction { .. } => "CallFunction",
            Self::Apply { .. } => "Apply",
            Self::Constant { .. } => "Constant",
        }
    }
}

impl Graph {
    /// `%weight` for what has a name in its module, and otherwise `%12`.
    pub(crate) fn label(&self, node: Node) -> String {
        let producer = self.producer(node);
        match &producer.kind {
            ExprKind::GetAttr { name, .. } if name.contains(|c| !is_word_character(c)) => {
                format!("%{}_{}", name.replace(|c| !is_word_character(c), "_"), node.0)
            }
            ExprKind::GetAttr { name, .. } => format!("%{name}"),
            ExprKind::Input { .. } if producer.parent.is_none() => format!("%{}", producer.name),
            ExprKind::Input { name } if name == "self" => format!("%{name}"),
            _ => format!("%{}", node.0),
        }
    }

    /// `%12 = linear(%9, %weight)`.
    pub(crate) fn expr_text(&self, id: ExprId) -> String {
        Printer { graph: self, short: false }.expr(id)
    }

    /// For views that hide modules' Input exprs: an argument goes by its name in the caller.
    pub(crate) fn short_text(&self, id: ExprId) -> String {
        Printer { graph: self, short: true }.expr(id)
    }

    pub(crate) fn labels(&self, nodes: &[Node]) -> String {
        words::join(nodes.iter().map(|&node| self.label(node)), ", ")
    }

    /// The type of each output.
    pub(crate) fn outputs_text(&self, id: ExprId) -> String {
        words::join(self.expr(id).outputs.iter().map(|&node| &self.node(node).kind), ", ")
    }
}

struct Printer<'a> {
    graph: &'a Graph,
    short: bool,
}

impl Printer<'_> {
    fn expr(&self, id: ExprId) -> String {
        let expr = self.graph.expr(id);
        let args = self.args(&expr.args);
        let value = match &expr.kind {
            ExprKind::Input { name } => format!("Input({name})"),
            ExprKind::GetAttr { owner, name } => {
                format!("GetAttr({}, {})", self.graph.label(*owner), Json::from(&name[..]))
            }
            ExprKind::CallMethod { receiver, method } if self.short => {
                format!("{}.{method}({args})", self.node(*receiver))
            }
            ExprKind::CallMethod { receiver, method } => {
                format!("CallMethod({}, {method})({args})", self.node(*receiver))
            }
            ExprKind::CallFunction { function } => format!("{function}({args})"),
            ExprKind::Apply { op } => format!("{}({args})", op.to_uppercase()),
            ExprKind::Constant { value: Some(tensor) } => format!("Constant({tensor})"),
            ExprKind::Constant { value: None } => {
                format!("Constant({})", self.graph.outputs_text(id))
            }
        };
        format!("{} = {value}", self.graph.labels(&expr.outputs))
    }

    fn node(&self, node: Node) -> String {
        let is_input = matches!(self.graph.producer(node).kind, ExprKind::Input { .. });
        match self.graph.node(node).same_as {
            Some(outer) if self.short && is_input => self.node(outer),
            _ => self.graph.label(node),
        }
    }

    fn args(&self, args: &Args) -> String {
        let named = args.named.iter().map(|(name, arg)| format!("{name}={}", self.arg(arg)));
        words::join(args.positional.iter().map(|arg| self.arg(arg)).chain(named), ", ")
    }

    fn arg(&self, arg: &Arg) -> String {
        match arg {
            Arg::Node(node) => self.node(*node),
            Arg::Untraced(tensor) => tensor.to_string(),
            Arg::None => "None".to_owned(),
            Arg::Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
            Arg::Int(n) => n.to_string(),
            Arg::Float(x) => format!("{x:?}"),
            Arg::Text(text) => Json::from(&text[..]).to_string(),
            Arg::List(items) => words::list(items.iter().map(|item| self.arg(item))),
            Arg::Dict(items) => {
                let items = items
                    .iter()
                    .map(|(key, item)| format!("{}: {}", Json::from(&key[..]), self.arg(item)));
                format!("{{{}}}", words::join(items, ", "))
            }
        }
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (id, _) in self.exprs() {
            let indent = "  ".repeat(self.ancestors(id).count());
            writeln!(f, "{indent}{}  {}", self.expr_text(id), self.outputs_text(id))?;
        }
        write!(f, "return {}", self.labels(&self.outputs))
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.dtype.short(), words::dims(&self.shape))
    }
}

impl fmt::Display for NodeKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor(fact) => fact.fmt(f),
            Self::Module { class } => f.write_str(class),
        }
    }
}
