//! The ops. Each has PyTorch's name and parameters, a rule, a kernel for one rank's shards, and
//! a gradient.

mod attention;
mod binary;
mod call;
mod create;
mod experts;
mod frequencies;
mod gradient;
mod linear;
mod lookup;
pub mod loss;
mod mask;
mod norm;
mod parts;
mod reduce;
mod rotary;
mod routing;
mod shape;
mod site;
mod unary;
mod windows;

pub use attention::{ATTENTION, QUERY_BLOCK};
use call::Call;
pub use create::UNKNOWN;
pub use frequencies::{ROPE_TYPES, yarn_gain};
use gradient::Gradient;
pub use gradient::Saved;
pub use site::Site;
use site::{Computed, Kernel};

use super::rule::bad_operands;
use super::{Arg, Args, Graph, Node, Rule};
use crate::diagnostic::{Result, words};

#[derive(Debug)]
struct Op {
    name: &'static str,
    /// A `*` marks the parameter that takes all further positional arguments.
    parameters: &'static [&'static str],
    rule: fn(&Call) -> Result<Rule>,
    run: fn(&Kernel) -> Computed,
    gradient: Gradient,
}

/// One call of an op, with its arguments bound and checked when it was traced.
#[derive(Debug)]
pub struct BoundOp {
    op: &'static Op,
    arguments: Vec<(&'static str, Arg)>,
    pub rule: Rule,
}

const FAMILIES: &[&[Op]] = &[
    attention::OPS,
    binary::OPS,
    create::OPS,
    experts::OPS,
    linear::OPS,
    lookup::OPS,
    loss::OPS,
    mask::OPS,
    norm::OPS,
    parts::OPS,
    reduce::OPS,
    rotary::OPS,
    routing::OPS,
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

impl BoundOp {
    /// A `receiver` is the first argument.
    pub fn new(name: &str, receiver: Option<Node>, args: &Args, graph: &Graph) -> Result<Self> {
        let op = find(name)?;
        let arguments = call::bind(op.parameters, receiver, args)?;
        let rule = (op.rule)(&Call { bound: &arguments, graph })?;
        Ok(Self { op, arguments, rule })
    }

    /// For showing. What an op does is in its rule.
    pub fn name(&self) -> &'static str {
        self.op.name
    }
}

pub fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
