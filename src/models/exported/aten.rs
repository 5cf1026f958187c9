//! ATen's operators in terms of our ops. Arguments at their default are absent from an export.

use std::collections::HashSet;

use crate::args;
use crate::device::DType;
use crate::graph::{ATTENTION, Arg, Args, Fact, IGNORED, Node, Spelling, Tracer};
use crate::layout::python_index;

/// Operators that leave the values as they are.
const COPIES: [&str; 13] = [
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
const RESHAPES: [&str; 8] =
    ["view", "_unsafe_view", "reshape", "view_as", "flatten", "unflatten", "squeeze", "unsqueeze"];
const PARTS: [&str; 8] =
    ["slice", "narrow", "select", "split", "split_with_sizes", "chunk", "unbind", "expand"];

#[derive(Clone)]
pub struct Call {
    /// Without its overload, or the `_` of an operator that writes.
    pub name: String,
    pub args: Vec<(String, Arg)>,
    /// As recorded.
    pub results: Vec<Fact>,
}

pub struct Builder<'t> {
    pub t: &'t mut Tracer,
    /// The tensors that count 0, 1, 2, ... through their elements.
    counters: HashSet<Node>,
}

/// Whether a result shares its first operand's storage, given whether that is dense, or is the result.
pub fn is_view(call: &Call, is_dense: bool, is_same: bool) -> bool {
    match &call.name[..] {
        "clone" | "_to_copy" | "lift_fresh_copy" | "alias_copy" => false,
        "reshape" | "flatten" | "contiguous" => is_dense,
        "transpose" | "permute" | "t" => true,
        name => {
            (COPIES.contains(&name) && is_same) || RESHAPES.contains(&name) || PARTS.contains(&name)
        }
    }
}

impl Call {
    /// The same call on another first operand.
    pub fn on(&self, node: Node) -> Self {
        let mut own = self.clone();
        own.args[0].1 = node.into();
        own
    }

    fn get(&self, name: &str) -> Arg {
        self.args.iter().find(|(own, _)| own == name).map_or(Arg::None, |(_, arg)| arg.clone())
    }

    fn or(&self, name: &str, default: impl Into<Arg>) -> Arg {
        match self.get(name) {
            Arg::None => default.into(),
            given => given,
        }
    }

    fn node(&self, name: &str) -> Option<Node> {
        if let Arg::Node(node) = self.get(name) { Some(node) } else { None }
    }

    fn int(&self, name: &str, default: i64) -> Option<i64> {
        if let Arg::Int(n) = self.or(name, default) { Some(n) } else { None }
    }

    fn list(&self, name: &str) -> Vec<Arg> {
        if let Arg::List(items) = self.get(name) { items } else { Vec::new() }
    }

    /// Whether an argument is absent, or is this number.
    fn is(&self, name: &str, value: i64) -> bool {
        match self.get(name) {
            Arg::None => true,
            Arg::Int(n) => n == value,
            Arg::Float(x) => x == value as f64,
            Arg::Bool(flag) => i64::from(flag) == value,
            _ => false,
        }
    }
}

impl<'t> Builder<'t> {
    pub fn new(t: &'t mut Tracer) -> Self {
        Self { t, counters: HashSet::new() }
    }

    fn ops(&mut self, name: &str, args: Args) -> Option<Vec<Node>> {
        self.t.call_op(name, None, args, Spelling::Operator).ok()
    }

    fn op(&mut self, name: &str, args: Args) -> Option<Node> {
        self.ops(name, args)?.first().copied()
    }

    /// `None` for an operator that we lack, or whose lowering does not give the recorded shapes.
    pub fn lower(&mut self, call: &Call) -> Option<Vec<Node>> {
        let made = match &call.name[..] {
            "split" | "split_with_sizes" | "chunk" | "unbind" => self.parts(call)?,
            _ => vec![self.single(call)?],
        };
        // native_layer_norm's other outputs are for the backward pass.
        let is_complete = made.len() == call.results.len() || call.name.contains("native_");
        let fitted = made.into_iter().zip(&call.results).map(|(node, fact)| {
            self.cast(node, fact.dtype).filter(|&own| self.t.shape(own) == fact.shape)
        });
        fitted.collect::<Option<_>>().filter(|_| is_complete)
    }

    fn cast(&mut self, x: Node, dtype: DType) -> Option<Node> {
        if self.t.dtype(x)? == dtype { Some(x) } else { self.op("to", args![x, dtype.short()]) }
    }

    fn view(&mut self, x: Node, shape: &[usize]) -> Option<Node> {
        let viewed =
            if self.t.shape(x) == shape { x } else { self.op("view", args![x, shape.to_vec()])? };
        self.counters.extend(self.counters.contains(&x).then_some(viewed));
        Some(viewed)
    }

    fn counter(&mut self, len: usize) -> Option<Node> {
        let node = self.op("arange", args![len])?;
        self.counters.insert(node);
        Some(node)
    }

    fn parts(&mut self, call: &Call) -> Option<Vec<Node>> {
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

    fn single(&mut self, call: &Call) -> Option<Node> {
        let (name, Fact { dtype, shape }) = (&call.name[..], call.results.first()?);
        let (get, x) = (|name| call.get(name), call.node("self").or(call.node("input")));
        let fill = |default| match name.trim_start_matches("new_").trim_end_matches("_like") {
            "ones" => 1.into(),
            "full" | "fill" | "scalar_tensor" => call.or("fill_value", call.or("value", get("s"))),
            _ => default,
        };
        match name {
            "dropout" if !call.is("train", 0) && !call.is("p", 0) => None,
            _ if COPIES.contains(&name) => x,
            // As written, so that a -1 stays one.
            "view" | "reshape" if self.t.shape(x?) != shape && !self.counters.contains(&x?) => {
                self.op(name, args![x, call.or("size", get("shape"))])
            }
            _ if RESHAPES.contains(&name) => self.view(x?, shape),
            "expand" | "expand_as" | "broadcast_to" => self.expand(x?, shape),
            "copy" => self.expand(call.node("src")?, shape),
            "t" => self.op("transpose", args![x, 0, -1]),
            "transpose" => self.op(name, args![x, get("dim0"), get("dim1")]),
            "permute" => self.op(name, args![x, get("dims")]),
            "slice" | "narrow" if self.t.shape(x?) == shape => x,
            "slice" | "narrow" => {
                let (dim, start, end) = self.bounds(call, x?)?;
                self.op("slice", args![x, dim, start, end, get("step")])
            }
            "select" => self.op(name, args![x, get("dim"), get("index")]),
            "slice_scatter" if call.is("step", 1) => {
                self.op(name, args![x, get("src"), call.or("dim", 0), get("start"), get("end")])
            }
            "select_scatter" => self.write_back(
                &Call { name: "select".to_owned(), ..call.clone() },
                0,
                x?,
                call.node("src")?,
            ),
            "cat" | "concat" | "stack" => self.join(call),
            "index" => self.index(x?, call.list("indices"), shape),
            "index_select" => self.op("index", args![x, [get("index")], get("dim")]),
            "pad" | "constant_pad_nd" => self.pad(call, x?),

            "arange" => {
                let mut counted = self.counter(*shape.first()?)?;
                for (op, key, neutral) in [("mul", "step", 1), ("add", "start", 0)] {
                    counted = if call.is(key, neutral) {
                        counted
                    } else {
                        self.op(op, args![counted, get(key)])?
                    };
                }
                Some(counted)
            }
            "fill" if let Some(value) = call.node("value") => self.expand(value, shape),
            "fill" | "zero" | "full_like" | "zeros_like" | "ones_like" | "empty_like" => {
                self.op("full_like", args![x, fill(0.into()), dtype.short()])
            }
            "full" | "zeros" | "ones" | "empty" | "new_full" | "new_zeros" | "new_ones"
            | "new_empty" | "scalar_tensor" => {
                self.op("full", args![shape.clone(), fill(0.into()), dtype.short()])
            }

            "silu" | "relu" | "tanh" | "sigmoid" | "exp" | "log" | "sin" | "cos" | "sqrt"
            | "rsqrt" | "neg" | "abs" | "logical_not" => self.op(name, args![x]),
            "bitwise_not" if *dtype == DType::Bool => self.op("logical_not", args![x]),
            "gelu" => self.op(name, args![x; approximate = get("approximate")]),
            "square" => self.op("pow", args![x, 2]),
            "reciprocal" => self.op("div", args![1, x]),
            "pow" => self.op(name, args![x, get("exponent")]),
            // transformers adds an offset of 0 to its counters.
            "add" | "sub" if matches!(get("other"), Arg::Int(0)) => x,
            "add" | "sub" | "rsub" => {
                let (a, b) = if name == "rsub" {
                    (get("other"), get("self"))
                } else {
                    (get("self"), get("other"))
                };
                let b = if call.is("alpha", 1) {
                    b
                } else {
                    self.op("mul", args![b, get("alpha")])?.into()
                };
                self.op(name.trim_start_matches('r'), args![a, b])
            }
            "div" if !matches!(get("rounding_mode"), Arg::None) => None,
            "mul" | "div" | "eq" | "ne" | "lt" | "le" | "gt" | "ge" | "minimum" | "maximum"
            | "logical_and" | "logical_or" => self.op(name, args![x, get("other")]),
            "min" | "max" if call.node("other").is_some() => {
                self.op(&format!("{name}imum"), args![x, get("other")])
            }
            "__and__" | "bitwise_and" if *dtype == DType::Bool => {
                self.op("logical_and", args![x, get("other")])
            }
            "__or__" | "bitwise_or" if *dtype == DType::Bool => {
                self.op("logical_or", args![x, get("other")])
            }
            "clamp" | "clamp_min" | "clamp_max" => [("maximum", "min"), ("minimum", "max")]
                .into_iter()
                .try_fold(x?, |x, (op, key)| match get(key) {
                    Arg::None => Some(x),
                    limit => self.op(op, args![x, limit]),
                }),
            "where" => self.op(name, args![get("condition"), get("self"), get("other")]),
            "masked_fill" => self.op("where", args![get("mask"), get("value"), x]),
            "tril" | "triu" => {
                let &[rows, columns] = shape.last_chunk()?;
                let (down, across) = (self.counter(rows)?, self.counter(columns)?);
                let down = self.view(down, &[rows, 1])?;
                let distance = self.op("sub", args![across, down])?;
                let kept = self.op(
                    if name == "tril" { "le" } else { "ge" },
                    args![distance, call.or("diagonal", 0)],
                )?;
                self.op("where", args![kept, x, false])
            }

            "sum" | "mean" | "amax" => self.op(name, args![x, get("dim"), get("keepdim")]),
            "any" => self
                .cast(x?, DType::Bool)
                .and_then(|x| self.op("amax", args![x, get("dim"), get("keepdim")])),
            "adaptive_avg_pool2d" if shape.ends_with(&[1, 1]) => {
                self.op("mean", args![x, [-2, -1], true])
            }
            "cumsum" => self.op(name, args![x, get("dim")]),
            "softmax" | "_softmax" => self.op("softmax", args![x, get("dim")]),
            "diff" if call.is("n", 1) && matches!(get("append"), Arg::None) => {
                let dim = call.int("dim", -1)?;
                let x = call
                    .node("prepend")
                    .map_or(x, |first| self.op("cat", args![[Some(first), x], dim]));
                let (later, earlier) =
                    (self.op("slice", args![x, dim, 1])?, self.op("slice", args![x, dim, 0, -1])?);
                self.op("sub", args![later, earlier])
            }
            "layer_norm" | "native_layer_norm" if call.list("normalized_shape").len() == 1 => {
                self.op("layer_norm", args![x, get("weight"), get("bias"); eps = get("eps")])
            }
            "rms_norm" if call.list("normalized_shape").len() == 1 => {
                self.op(name, args![x, get("weight"); eps = get("eps")])
            }
            "batch_norm" | "_native_batch_norm_legit_no_training" if call.is("training", 0) => {
                self.batch_norm(call, x?)
            }

            "linear" => self.op(name, args![x, get("weight"), get("bias")]),
            "addmm" if call.is("alpha", 1) && call.is("beta", 1) => {
                self.op(name, args![x, get("mat1"), get("mat2")])
            }
            "mm" | "bmm" | "matmul" => self.op("matmul", args![x, call.or("other", get("mat2"))]),
            "embedding" => self.op(name, args![get("indices"), get("weight")]),
            "conv2d" | "convolution" if call.is("transposed", 0) => {
                let y = self.op(
                    "conv2d",
                    args![
                        x,
                        get("weight"),
                        get("stride"),
                        get("padding"),
                        get("dilation"),
                        get("groups")
                    ],
                )?;
                let Some(bias) = call.node("bias") else { return Some(y) };
                let bias = self.view(bias, &[*shape.get(1)?, 1, 1])?;
                self.op("add", args![y, bias])
            }
            "scaled_dot_product_attention" if call.is("dropout_p", 0) => {
                let given = call.args.iter().filter(|(key, _)| key != "dropout_p").cloned();
                self.ops(ATTENTION, Args { positional: Vec::new(), named: given.collect() })?.pop()
            }
            "cross_entropy_loss"
                if call.is("ignore_index", IGNORED)
                    && call.is("label_smoothing", 0)
                    && call.node("weight").is_none() =>
            {
                self.cross_entropy(call, x?)
            }
            _ => None,
        }
    }

    fn expand(&mut self, x: Node, shape: &[usize]) -> Option<Node> {
        if self.t.shape(x) == shape { Some(x) } else { self.op("expand", args![x, shape.to_vec()]) }
    }

    /// The dim, start and end of a `slice`, `narrow` or `select` of `x`.
    fn bounds(&self, call: &Call, x: Node) -> Option<(usize, i64, i64)> {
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
                let dims: Vec<_> =
                    call.list("dims")
                        .iter()
                        .map(|dim| {
                            if let Arg::Int(n) = dim { python_index(*n, shape.len()) } else { None }
                        })
                        .collect();
                let inverse: Vec<_> = (0..shape.len())
                    .map(|dim| dims.iter().position(|own| *own == Some(dim)))
                    .collect();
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

    fn join(&mut self, call: &Call) -> Option<Node> {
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

    /// transformers reads its mask at each row's and each column's own number, which only reshapes it.
    fn index(&mut self, x: Node, indices: Vec<Arg>, shape: &[usize]) -> Option<Node> {
        let skipped = indices.iter().take_while(|index| matches!(index, Arg::None)).count();
        let counted_dim = |(index, &len): (&Arg, &usize)| {
            let Arg::Node(node) = index else { return None };
            let own = self.t.shape(*node);
            let is_all = self.counters.contains(node)
                && own.len() == shape.len()
                && own.iter().product::<usize>() == len;
            is_all.then(|| own.iter().position(|&size| size == len).filter(|_| len > 1))
        };
        let dims = indices.iter().zip(self.t.shape(x)).map(counted_dim).collect::<Option<Vec<_>>>();
        match dims.filter(|dims| {
            dims.len() == self.t.shape(x).len() && dims.iter().flatten().is_sorted_by(|a, b| a < b)
        }) {
            Some(_) => self.view(x, shape),
            None => self.op("index", args![x, indices[skipped..].to_vec(), skipped]),
        }
    }

    fn pad(&mut self, call: &Call, mut x: Node) -> Option<Node> {
        if !matches!(call.or("mode", "constant"), Arg::Text(mode) if mode == "constant") {
            return None;
        }
        for (index, amount) in call
            .list("pad")
            .into_iter()
            .enumerate()
            .filter(|(_, amount)| !matches!(amount, Arg::Int(0)))
        {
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

    fn batch_norm(&mut self, call: &Call, x: Node) -> Option<Node> {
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

    fn cross_entropy(&mut self, call: &Call, logits: Node) -> Option<Node> {
        let target = call.node("target").filter(|_| self.t.shape(logits).len() == 2)?;
        let losses = self.op("cross_entropy", args![logits, target])?;
        match call.int("reduction", 1)? {
            0 => Some(losses),
            2 => self.op("sum", args![losses]),
            _ => {
                let (total, counted) =
                    (self.op("sum", args![losses])?, self.op("ne", args![target, IGNORED])?);
                let count = self.op("sum", args![counted])?;
                self.op("div", args![total, count])
            }
        }
    }
}
