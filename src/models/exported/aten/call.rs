//! One call of an ATen operator. Arguments at their default are absent from an export.

use crate::graph::{Arg, Fact, Node};

#[derive(Clone)]
pub struct Call {
    /// Without its overload, or the `_` of an operator that writes.
    pub name: String,
    pub args: Vec<(String, Arg)>,
    /// As recorded.
    pub results: Vec<Fact>,
}

impl Call {
    /// The same call on another first operand.
    pub fn on(&self, node: Node) -> Self {
        let mut changed = self.clone();
        changed.args[0].1 = node.into();
        changed
    }

    pub(super) fn get(&self, name: &str) -> Arg {
        self.args.iter().find(|(key, _)| key == name).map_or(Arg::None, |(_, arg)| arg.clone())
    }

    pub(super) fn or(&self, name: &str, default: impl Into<Arg>) -> Arg {
        match self.get(name) {
            Arg::None => default.into(),
            given => given,
        }
    }

    pub(super) fn node(&self, name: &str) -> Option<Node> {
        if let Arg::Node(node) = self.get(name) { Some(node) } else { None }
    }

    pub(super) fn int(&self, name: &str, default: i64) -> Option<i64> {
        if let Arg::Int(n) = self.or(name, default) { Some(n) } else { None }
    }

    pub(super) fn list(&self, name: &str) -> Vec<Arg> {
        if let Arg::List(items) = self.get(name) { items } else { Vec::new() }
    }

    /// Whether an argument is absent, or is this number.
    pub(super) fn is(&self, name: &str, value: i64) -> bool {
        match self.get(name) {
            Arg::None => true,
            Arg::Int(n) => n == value,
            Arg::Float(x) => x == value as f64,
            Arg::Bool(flag) => i64::from(flag) == value,
            _ => false,
        }
    }
}
