//! The ops. Each has PyTorch's name and parameters, a rule, and a kernel for one rank's shards.

mod attention;
mod binary;
mod call;
mod create;
mod linear;
mod lookup;
mod norm;
mod parts;
mod reduce;
mod rotary;
mod shape;
mod site;
mod unary;
mod windows;

pub use attention::ATTENTION;
use call::Call;
pub use create::UNKNOWN;
pub use lookup::IGNORED;
pub use site::Site;
use site::{Computed, Kernel};

use super::rule::bad_operands;
use super::{Args, Graph, Node, Rule};
use crate::diagnostic::{Result, words};

struct Op {
    name: &'static str,
    /// A `*` marks the parameter that takes all further positional arguments.
    parameters: &'static [&'static str],
    rule: fn(&Call) -> Result<Rule>,
    run: fn(&Kernel) -> Computed,
}

const FAMILIES: &[&[Op]] = &[
    attention::OPS,
    binary::OPS,
    create::OPS,
    linear::OPS,
    lookup::OPS,
    norm::OPS,
    parts::OPS,
    reduce::OPS,
    rotary::OPS,
    shape::OPS,
    unary::OPS,
    windows::OPS,
];

pub fn names() -> impl Iterator<Item = &'static str> + Clone {
    FAMILIES.iter().copied().flatten().map(|op| op.name)
}

fn find(name: &str) -> Result<&'static Op> {
    FAMILIES.iter().copied().flatten().find(|op| op.name == name).ok_or_else(|| {
        bad_operands(format!("there is no op `{name}`")).help(words::suggest(name, names()))
    })
}

/// The op's own name, and its rule for these arguments. A `receiver` is the first of them.
pub fn rule(
    name: &str,
    receiver: Option<Node>,
    args: &Args,
    graph: &Graph,
) -> Result<(&'static str, Rule)> {
    let op = find(name)?;
    Ok((op.name, (op.rule)(&Call::bind(op.parameters, receiver, args, graph)?)?))
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
