//! The ops. Each has PyTorch's name and parameters, and a rule.

mod attention;
mod call;
mod elementwise;
mod linear;
mod shape;

use call::Call;

use super::rule::bad_operands;
use super::{Args, Graph, Node, Rule};
use crate::diagnostic::{Result, words};

struct Op {
    name: &'static str,
    /// A `*` marks the parameter that takes all further positional arguments.
    parameters: &'static [&'static str],
    rule: fn(&Call) -> Result<Rule>,
}

const FAMILIES: [&[Op]; 4] = [attention::OPS, elementwise::OPS, linear::OPS, shape::OPS];

/// The op's own name, and its rule for these arguments. A `receiver` is the first of them.
pub fn rule(
    name: &str,
    receiver: Option<Node>,
    args: &Args,
    graph: &Graph,
) -> Result<(&'static str, Rule)> {
    let all = FAMILIES.into_iter().flatten();
    let op = all.clone().find(|op| op.name == name).ok_or_else(|| {
        bad_operands(format!("there is no op `{name}`"))
            .help(words::suggest(name, all.map(|op| op.name)))
    })?;
    Ok((op.name, (op.rule)(&Call::bind(op.parameters, receiver, args, graph)?)?))
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
