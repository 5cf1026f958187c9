//! Operators that share their operand's storage, and how a write to one reaches that.

use super::{Builder, Call};
use crate::args;
use crate::graph::{Arg, Node};
use crate::layout::python_index;

/// Operators that leave the values as they are.
pub const COPIES: [&str; 13] = [
    "alias",
    "detach",
    "detach_",
    "clone",
    "contiguous",
    "lift_fresh_copy",
    "to",
    "_to_copy",
    "type_as",
    "dropout",
    "alias_copy",
    "lift_fresh",
    "resolve_conj",
];
/// Operators whose result is the input's elements in their order, in the recorded shape.
pub const RESHAPES: [&str; 8] =
    ["view", "_unsafe_view", "reshape", "view_as", "flatten", "unflatten", "squeeze", "unsqueeze"];
const PARTS: [&str; 7] =
    ["slice", "narrow", "select", "split", "split_with_sizes", "chunk", "unbind"];
pub const EXPANSIONS: [&str; 3] = ["expand", "expand_as", "broadcast_to"];
const REORDERINGS: [&str; 3] = ["transpose", "permute", "t"];

/// Whether an operator changes only how the elements are read, even in its form that ends in `_`.
pub fn only_restrides(name: &str) -> bool {
    RESHAPES.contains(&name) || REORDERINGS.contains(&name)
}

/// Whether a result shares its first operand's storage. It is told whether each of the two is
/// dense, and whether lowering has left the operand as it is.
pub fn is_view(call: &Call, [from_dense, to_dense]: [bool; 2], is_same: bool) -> bool {
    match &call.name[..] {
        "clone" | "_to_copy" | "lift_fresh_copy" | "alias_copy" => false,
        "detach" | "detach_" => true,
        "contiguous" => from_dense && to_dense,
        // If it has to copy, the copy is dense.
        "reshape" | "flatten" => from_dense || !to_dense,
        name if COPIES.contains(&name) => is_same && call.is("copy", 0),
        name => only_restrides(name) || PARTS.contains(&name) || EXPANSIONS.contains(&name),
    }
}

impl Builder<'_> {
    /// The dim, start and end of a `slice`, `narrow` or `select` of `x`.
    pub(super) fn bounds(&self, call: &Call, x: Node) -> Option<(usize, i64, i64)> {
        let dim = python_index(call.int("dim", 0)?, self.t.shape(x).len())?;
        let from_start = |key| Some(python_index(call.int(key, 0)?, self.t.shape(x)[dim])? as i64);
        match &call.name[..] {
            "select" => from_start("index").map(|start| (dim, start, start + 1)),
            "narrow" => from_start("start")
                .and_then(|start| Some((dim, start, start.checked_add(call.int("length", 0)?)?))),
            _ => Some((dim, call.int("start", 0)?, call.int("end", i64::MAX)?)),
        }
    }

    /// `base`, with `value` in the place of output `index` of its view `call`.
    pub fn write_back(
        &mut self,
        call: &Call,
        index: usize,
        base: Node,
        value: Node,
    ) -> Option<Node> {
        let (name, mut shape) = (&call.name[..], self.t.shape(base).to_vec());
        let (dim, start, end) = match name {
            _ if COPIES.contains(&name) || RESHAPES.contains(&name) => {
                return self.view(value, &shape);
            }
            "t" | "transpose" => return self.single(&call.on(value)),
            "permute" => {
                let dim =
                    |arg| if let Arg::Int(n) = arg { python_index(n, shape.len()) } else { None };
                let dims: Vec<_> = call.list("dims").into_iter().map(dim).collect();
                let place = |dim| dims.iter().position(|other| *other == Some(dim));
                let inverse: Vec<_> = (0..shape.len()).map(place).collect();
                return self.op(name, args![value, inverse]);
            }
            "slice" | "narrow" | "select" if call.is("step", 1) => self.bounds(call, base)?,
            "split" | "split_with_sizes" | "chunk" => {
                let dim = python_index(call.int("dim", 0)?, shape.len())?;
                let edge =
                    |count| call.results[..count].iter().map(|fact| fact.shape[dim] as i64).sum();
                (dim, edge(index), edge(index + 1))
            }
            _ => return None,
        };
        shape[dim] = 1;
        let value = if name == "select" { self.view(value, &shape)? } else { value };
        self.op("slice_scatter", args![base, value, dim, start, end])
    }
}
