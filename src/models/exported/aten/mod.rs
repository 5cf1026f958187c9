//! ATen's operators in terms of our ops.

mod call;
mod composite;
mod views;

use std::collections::HashSet;

pub use call::Call;
use views::{COPIES, EXPANSIONS, RESHAPES};
pub use views::{is_view, only_restrides};

use crate::args;
use crate::device::DType;
use crate::device::IGNORED_LABEL;
use crate::diagnostic::{Diagnostic, words};
use crate::graph::{ATTENTION, Arg, Args, Fact, Node, Spelling, Tracer};

pub struct Builder<'t> {
    pub t: &'t mut Tracer,
    /// The tensors that count 0, 1, 2, ... through their elements.
    counters: HashSet<Node>,
    /// The tensors that follow from a parameter.
    pub trained: HashSet<Node>,
    /// Why an op would not take the arguments of the operator that is being lowered.
    refusal: Option<Diagnostic>,
}

impl<'t> Builder<'t> {
    pub fn new(t: &'t mut Tracer) -> Self {
        Self { t, counters: HashSet::new(), trained: HashSet::new(), refusal: None }
    }

    fn ops(&mut self, name: &str, args: Args) -> Option<Vec<Node>> {
        let is_trained = args.all_nodes().iter().any(|node| self.trained.contains(node));
        let made = self.t.call_op(name, None, args, Spelling::Operator);
        let made = made.map_err(|refusal| self.refusal = Some(refusal)).ok()?;
        self.trained.extend(made.iter().filter(|_| is_trained));
        Some(made)
    }

    fn op(&mut self, name: &str, args: Args) -> Option<Node> {
        self.ops(name, args)?.first().copied()
    }

    /// Fails for an operator that we lack, with the reason if we only lack this form of it.
    pub fn lower(&mut self, call: &Call) -> Result<Vec<Node>, Option<String>> {
        self.refusal = None;
        let made = match &call.name[..] {
            "split" | "split_with_sizes" | "chunk" | "unbind" => self.parts(call),
            _ => self.single(call).map(|node| vec![node]),
        };
        // native_layer_norm's other outputs are for the backward pass.
        let is_complete =
            |made: &Vec<_>| made.len() == call.results.len() || call.name.contains("native_");
        let made = made
            .filter(is_complete)
            .ok_or_else(|| self.refusal.take().map(|error| error.message))?;
        let fitted = |(node, recorded): (Node, &Fact)| {
            let shape = words::dims(self.t.shape(node));
            let cast = self
                .cast(node, recorded.dtype)
                .filter(|&cast| self.t.shape(cast) == recorded.shape);
            cast.ok_or_else(|| {
                Some(format!("it would give {shape}, and the export has {recorded}"))
            })
        };
        made.into_iter().zip(&call.results).map(fitted).collect()
    }

    /// No gradient goes back through the result.
    pub fn detach(&mut self, x: Node) -> Option<Node> {
        if !self.trained.contains(&x) {
            return Some(x);
        }
        self.op("detach", args![x]).inspect(|detached| _ = self.trained.remove(detached))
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

    fn single(&mut self, call: &Call) -> Option<Node> {
        let (name, Fact { dtype, shape }) = (&call.name[..], call.results.first()?);
        let (get, x) = (|name| call.get(name), call.node("self").or(call.node("input")));
        // These convert before they add up.
        let x = match (name, get("dtype")) {
            ("sum" | "mean" | "cumsum" | "softmax", Arg::Text(_)) => self.cast(x?, *dtype),
            _ => x,
        };
        let fill = |default| match name.trim_start_matches("new_").trim_end_matches("_like") {
            "ones" => 1.into(),
            "full" | "fill" | "scalar_tensor" => call.or("fill_value", call.or("value", get("s"))),
            _ => default,
        };
        match name {
            "dropout" if !call.is("train", 0) && !call.is("p", 0) => None,
            "detach" | "detach_" => self.detach(x?),
            _ if COPIES.contains(&name) => x,
            // It reads the same bits as another type.
            "view" if self.t.dtype(x?)? != *dtype => None,
            // As written, so that a -1 stays one.
            "view" | "reshape" if self.t.shape(x?) != shape && !self.counters.contains(&x?) => {
                self.op(name, args![x, call.or("size", get("shape"))])
            }
            _ if RESHAPES.contains(&name) => self.view(x?, shape),
            _ if EXPANSIONS.contains(&name) => self.expand(x?, shape),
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

            "arange" => self.arange(call, *shape.first()?),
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
            "add" | "sub" | "rsub" => self.scaled_sum(call),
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
            "tril" | "triu" => self.triangle(call, x?),

            "sum" | "mean" | "amax" => self.op(name, args![x, get("dim"), get("keepdim")]),
            "any" => self
                .cast(x?, DType::Bool)
                .and_then(|x| self.op("amax", args![x, get("dim"), get("keepdim")])),
            "adaptive_avg_pool2d" if shape.ends_with(&[1, 1]) => {
                self.op("mean", args![x, [-2, -1], true])
            }
            "cumsum" => self.op(name, args![x, get("dim")]),
            "softmax" | "_softmax" => self.op("softmax", args![x, get("dim")]),
            "diff" if call.is("n", 1) && matches!(get("append"), Arg::None) => self.diff(call, x?),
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
            "embedding" => {
                let padding = call.int("padding_idx", -1).filter(|&row| row >= 0);
                self.op(name, args![get("indices"), get("weight"); padding_idx = padding])
            }
            "conv2d" | "convolution" if call.is("transposed", 0) => self.convolution(call, x?),
            "scaled_dot_product_attention" if call.is("dropout_p", 0) => {
                let given = call.args.iter().filter(|(key, _)| key != "dropout_p").cloned();
                self.ops(ATTENTION, Args { positional: Vec::new(), named: given.collect() })?.pop()
            }
            "cross_entropy_loss"
                if call.is("ignore_index", IGNORED_LABEL)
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
}
