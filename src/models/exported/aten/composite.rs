//! Operators that take several of our ops.

use super::{Builder, Call};
use crate::args;
use crate::device::IGNORED_LABEL;
use crate::graph::{Arg, Fact, Node};
use crate::layout::python_index;

impl Builder<'_> {
    pub(super) fn arange(&mut self, call: &Call, len: usize) -> Option<Node> {
        let mut counted = self.counter(len)?;
        for (op, key, neutral) in [("mul", "step", 1), ("add", "start", 0)] {
            if !call.is(key, neutral) {
                counted = self.op(op, args![counted, call.get(key)])?;
            }
        }
        Some(counted)
    }

    /// `add`, `sub` or `rsub`, whose second term is multiplied by `alpha`.
    pub(super) fn scaled_sum(&mut self, call: &Call) -> Option<Node> {
        let keys = if call.name == "rsub" { ["other", "self"] } else { ["self", "other"] };
        let [first, mut second] = keys.map(|key| call.get(key));
        if !call.is("alpha", 1) {
            second = self.op("mul", args![second, call.get("alpha")])?.into();
        }
        self.op(call.name.trim_start_matches('r'), args![first, second])
    }

    pub(super) fn triangle(&mut self, call: &Call, x: Node) -> Option<Node> {
        let &[rows, columns] = self.t.shape(x).last_chunk()?;
        let (down, across) = (self.counter(rows)?, self.counter(columns)?);
        let down = self.view(down, &[rows, 1])?;
        let distance = self.op("sub", args![across, down])?;
        let side = if call.name == "tril" { "le" } else { "ge" };
        let kept = self.op(side, args![distance, call.or("diagonal", 0)])?;
        self.op("where", args![kept, x, false])
    }

    pub(super) fn diff(&mut self, call: &Call, mut x: Node) -> Option<Node> {
        let dim = call.int("dim", -1)?;
        if let Some(first) = call.node("prepend") {
            x = self.op("cat", args![[first, x], dim])?;
        }
        let later = self.op("slice", args![x, dim, 1])?;
        let earlier = self.op("slice", args![x, dim, 0, -1])?;
        self.op("sub", args![later, earlier])
    }

    pub(super) fn convolution(&mut self, call: &Call, x: Node) -> Option<Node> {
        let keys = ["weight", "stride", "padding", "dilation", "groups"];
        let y =
            self.op("conv2d", keys.iter().fold(args![x], |args, key| args.arg(call.get(key))))?;
        let Some(bias) = call.node("bias") else { return Some(y) };
        let bias = self.view(bias, &[self.t.shape(y)[1], 1, 1])?;
        self.op("add", args![y, bias])
    }

    pub(super) fn parts(&mut self, call: &Call) -> Option<Vec<Node>> {
        let x = call.node("self")?;
        let dim = python_index(call.int("dim", 0)?, self.t.shape(x).len())?;
        if call.name == "unbind" {
            return (0..call.results.len())
                .map(|index| self.op("select", args![x, dim, index]))
                .collect();
        }
        let sizes = call
            .results
            .iter()
            .map(|fact| fact.shape.get(dim).copied())
            .collect::<Option<Vec<_>>>()?;
        match sizes.iter().all(|size| *size == sizes[0]) {
            true => self.ops("chunk", args![x, sizes.len(), dim]),
            false => self.ops("split", args![x, sizes, dim]),
        }
    }

    pub(super) fn join(&mut self, call: &Call) -> Option<Node> {
        let (Fact { dtype, shape }, mut parts) = (call.results.first()?, Vec::new());
        let (dim, mut slab) = (python_index(call.int("dim", 0)?, shape.len())?, shape.clone());
        slab[dim] = 1;
        for part in call.list("tensors") {
            let Arg::Node(node) = part else { return None };
            let node = if call.name == "stack" { self.view(node, &slab)? } else { node };
            // An empty list may be joined to a tensor of any shape.
            if self.t.shape(node) != [0] {
                parts.push(self.cast(node, *dtype)?);
            }
        }
        self.op("cat", args![parts, dim])
    }

    /// transformers reads its mask at each row's and each column's own number, which only reshapes
    /// it.
    pub(super) fn index(&mut self, x: Node, indices: Vec<Arg>, shape: &[usize]) -> Option<Node> {
        let skipped = indices.iter().take_while(|index| matches!(index, Arg::None)).count();
        let counted_dim = |(index, &len): (&Arg, &usize)| {
            let Arg::Node(node) = index else { return None };
            let index_shape = self.t.shape(*node);
            let is_all = self.counters.contains(node)
                && index_shape.len() == shape.len()
                && index_shape.iter().product::<usize>() == len;
            // A counter that is spread over several dims has no place in the order.
            let dim = index_shape.iter().position(|&size| size == len).filter(|_| is_all)?;
            Some((len > 1).then_some(dim))
        };
        let dims = indices.iter().zip(self.t.shape(x)).map(counted_dim).collect::<Option<Vec<_>>>();
        let is_in_order = |dims: Vec<Option<usize>>| {
            dims.len() == self.t.shape(x).len() && dims.iter().flatten().is_sorted_by(|a, b| a < b)
        };
        match dims.is_some_and(is_in_order) {
            true => self.view(x, shape),
            false => self.op("index", args![x, indices[skipped..].to_vec(), skipped]),
        }
    }

    pub(super) fn pad(&mut self, call: &Call, mut x: Node) -> Option<Node> {
        if !matches!(call.or("mode", "constant"), Arg::Text(mode) if mode == "constant") {
            return None;
        }
        let amounts = call.list("pad").into_iter().enumerate();
        for (index, amount) in amounts.filter(|(_, amount)| !matches!(amount, Arg::Int(0))) {
            let (Arg::Int(amount), mut shape) = (amount, self.t.shape(x).to_vec()) else {
                return None;
            };
            let dim = shape.len().checked_sub(index / 2 + 1)?;
            shape[dim] = amount.try_into().ok()?;
            let border =
                self.op("full", args![shape, call.or("value", 0), self.t.dtype(x)?.short()])?;
            x =
                self.op("cat", args![if index % 2 == 0 { [border, x] } else { [x, border] }, dim])?;
        }
        Some(x)
    }

    pub(super) fn batch_norm(&mut self, call: &Call, x: Node) -> Option<Node> {
        let mut shape = vec![1; self.t.shape(x).len().checked_sub(1)?];
        *shape.first_mut()? = self.t.shape(x)[1];
        let variance = self.op("add", args![call.get("running_var"), call.get("eps")])?;
        let scale = self.op("rsqrt", args![variance]);
        let steps = [
            ("sub", Some(call.node("running_mean")?)),
            ("mul", Some(scale?)),
            ("mul", call.node("weight")),
            ("add", call.node("bias")),
        ];
        steps.into_iter().filter_map(|(op, by)| Some((op, by?))).try_fold(x, |x, (op, by)| {
            let by = self.view(by, &shape)?;
            self.op(op, args![x, by])
        })
    }

    pub(super) fn cross_entropy(&mut self, call: &Call, logits: Node) -> Option<Node> {
        let target = call.node("target").filter(|_| self.t.shape(logits).len() == 2)?;
        let losses = self.op("cross_entropy", args![logits, target])?;
        match call.int("reduction", 1)? {
            0 => Some(losses),
            2 => self.op("sum", args![losses]),
            _ => {
                let (total, counted) =
                    (self.op("sum", args![losses])?, self.op("ne", args![target, IGNORED_LABEL])?);
                let count = self.op("sum", args![counted])?;
                self.op("div", args![total, count])
            }
        }
    }
}
