//! Arguments, kept as they were written.

use super::Node;
use super::rule::bad_operands;
use crate::device::Tensor;
use crate::diagnostic::Result;

/// One argument of a call, as Python would pass it.
///
/// Nodes, tensors, numbers and text convert into it, and so do options, vectors and arrays of them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Arg {
    /// A tensor of the trace.
    Node(Node),
    /// A tensor from outside the trace. It is captured as a Constant.
    Untraced(Tensor),
    /// Python's `None`. An op takes it for an argument that is not given.
    None,
    /// A flag.
    Bool(bool),
    /// A size, a dim or a whole number.
    Int(i64),
    /// A real number.
    Float(f64),
    /// Text, such as the name of a dtype.
    Text(String),
    /// A list or a tuple.
    List(Vec<Arg>),
    /// A dict with text for keys, in the order written.
    Dict(Vec<(String, Arg)>),
}

/// A call's positional and named arguments. [`args!`](crate::args) builds them.
#[derive(Clone, Debug, Default)]
pub struct Args {
    pub(crate) positional: Vec<Arg>,
    pub(crate) named: Vec<(String, Arg)>,
}

/// Builds [`Args`]: `args![x, weight; eps = 1e-5]`.
#[macro_export]
macro_rules! args {
    ($($value:expr),* $(; $($name:ident = $named:expr),*)?) => {
        $crate::Args::default()$(.arg($value))*$($(.named(stringify!($name), $named))*)?
    };
}

impl Args {
    /// Adds a positional argument.
    pub fn arg(mut self, value: impl Into<Arg>) -> Self {
        self.positional.push(value.into());
        self
    }

    /// Adds a named argument.
    pub fn named(mut self, name: &str, value: impl Into<Arg>) -> Self {
        self.named.push((name.to_owned(), value.into()));
        self
    }

    /// The `N` nodes among the arguments, however they are nested, in the order written.
    ///
    /// # Errors
    ///
    /// If there are more or fewer.
    pub fn nodes<const N: usize>(&self) -> Result<[Node; N]> {
        exactly(self.all_nodes(), "tensors among the arguments")
    }

    pub(crate) fn node_named(&self, name: &str) -> Option<Node> {
        self.named.iter().find_map(|(key, arg)| match arg {
            Arg::Node(node) if key == name => Some(*node),
            _ => None,
        })
    }

    pub(crate) fn all_nodes(&self) -> Vec<Node> {
        fn gather(arg: &Arg, nodes: &mut Vec<Node>) {
            match arg {
                Arg::Node(node) => nodes.push(*node),
                Arg::List(items) => items.iter().for_each(|item| gather(item, nodes)),
                Arg::Dict(items) => items.iter().for_each(|(_, item)| gather(item, nodes)),
                _ => {}
            }
        }
        let (mut nodes, named) = (Vec::new(), self.named.iter().map(|(_, arg)| arg));
        self.positional.iter().chain(named).for_each(|arg| gather(arg, &mut nodes));
        nodes
    }

    /// Visits all that is not a list or a dict, with the name of the argument that holds it.
    pub(crate) fn for_each_leaf(&mut self, visit: &mut impl FnMut(Option<&str>, &mut Arg)) {
        fn descend(
            name: Option<&str>,
            arg: &mut Arg,
            visit: &mut impl FnMut(Option<&str>, &mut Arg),
        ) {
            match arg {
                Arg::List(items) => items.iter_mut().for_each(|item| descend(name, item, visit)),
                Arg::Dict(items) => {
                    items.iter_mut().for_each(|(_, item)| descend(name, item, visit))
                }
                leaf => visit(name, leaf),
            }
        }
        self.positional.iter_mut().for_each(|arg| descend(None, arg, visit));
        self.named.iter_mut().for_each(|(name, arg)| descend(Some(name), arg, visit));
    }
}

pub(super) fn exactly<const N: usize>(nodes: Vec<Node>, what: &str) -> Result<[Node; N]> {
    nodes.try_into().map_err(|nodes: Vec<_>| {
        bad_operands(format!("expected {N} {what}, found {}", nodes.len()))
    })
}

macro_rules! conversions {
    ($($type:ty => $variant:ident,)*) => {$(
        impl From<$type> for Arg {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions! {
    Node => Node,
    Tensor => Untraced,
    bool => Bool,
    i32 => Int,
    i64 => Int,
    f64 => Float,
    &str => Text,
}

impl From<usize> for Arg {
    fn from(size: usize) -> Self {
        Self::Int(size.try_into().unwrap_or(i64::MAX))
    }
}

impl<T: Into<Arg>> From<Option<T>> for Arg {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl<T: Into<Arg>> From<Vec<T>> for Arg {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Arg>, const N: usize> From<[T; N]> for Arg {
    fn from(items: [T; N]) -> Self {
        Self::List(items.map(Into::into).into())
    }
}
