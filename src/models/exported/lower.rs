//! An export's operators as one flat graph of our ops, with subgraphs inlined and writes made pure.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::aten::{self, Builder, Call};
use super::schema::{self, Body, Operator, tagged, tensor_names};
use super::symbols::Symbols;
use super::{Exported, bad_export};
use crate::args;
use crate::device::Tensor;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::graph::{Arg, Args, Fact, Graph, Module, Node, Spelling, Tracer, UNKNOWN};

const MAX_SUBGRAPH_DEPTH: usize = 16;

/// A flat graph, and for each of its exprs the `nn_module_stack` of the operator that it came from.
pub struct Flat {
    pub graph: Graph,
    pub stacks: Vec<Arc<str>>,
}

struct Lowering<'a> {
    exported: &'a Exported,
    symbols: Symbols,
    stacks: RefCell<Vec<Arc<str>>>,
}

/// One of the export's tensors. Views of one storage must all see a write to any of them.
struct Slot {
    node: Node,
    /// The slot that it is a view of, the call that makes it so, and which of that call's outputs
    /// it is.
    view: Option<(usize, Arc<Call>, usize)>,
    /// How many writes its storage had seen when `node` was made.
    writes: usize,
}

struct State<'t> {
    builder: Builder<'t>,
    slots: Vec<Slot>,
}

type Names = HashMap<String, usize>;

pub fn flat(exported: &Exported, symbols: Symbols) -> Result<Flat> {
    let lowering = Lowering { exported, symbols, stacks: RefCell::default() };
    let module = &exported.program.graph_module;
    let names = exported.program.user_inputs();
    let facts =
        names.iter().map(|name| lowering.fact(&module.graph, name)).collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> =
        names.iter().zip(&facts).map(|(name, fact)| (*name, fact.dtype, &fact.shape[..])).collect();
    Ok(Flat { graph: Graph::trace(&lowering, &inputs)?, stacks: lowering.stacks.take() })
}

impl Module for Lowering<'_> {
    fn class(&self) -> &str {
        let nodes = &self.exported.program.graph_module.graph.nodes;
        let root = nodes
            .iter()
            .filter_map(|node| node.metadata.nn_module_stack.split(';').next()?.rsplit_once(','))
            // PyTorch's own passes add nodes with a placeholder for a stack.
            .find(|(_, class)| !class.starts_with("_empty_nn_module_stack"));
        root.and_then(|(_, class)| class.rsplit('.').next())
            .filter(|class| !class.is_empty())
            .unwrap_or("Exported")
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (module, mut names) = (&self.exported.program.graph_module, Names::new());
        let mut state = State { builder: Builder::new(t), slots: Vec::new() };
        names.extend(
            self.exported
                .program
                .user_inputs()
                .into_iter()
                .zip(args.all_nodes())
                .map(|(name, node)| (name.to_owned(), state.add(node, None))),
        );
        for (kind, spec) in module.signature.input_specs.iter().map(tagged) {
            let (Some(name), Some(path)) =
                (spec["arg"]["name"].as_str(), spec[format!("{kind}_name")].as_str())
            else {
                continue;
            };
            let is_read = || {
                let inputs = module.graph.nodes.iter().flat_map(|operator| &operator.inputs);
                inputs.flat_map(|input| tensor_names(&input.arg)).any(|read| read == name)
            };
            let fact = match self.fact(&module.graph, name) {
                Err(_) if kind != "parameter" && !is_read() => continue,
                fact => fact?,
            };
            let t = &mut *state.builder.t;
            let node = match (kind, self.exported.stored.tensors.get(path)) {
                ("parameter", _) => {
                    let node = t.parameter(path, fact.dtype, &fact.shape)?;
                    t.set_frozen(node, self.exported.frozen.contains(path));
                    state.builder.trained.insert(node);
                    node
                }
                ("tensor_constant", Some(stored)) => {
                    t.constant(stored.with_bytes(path, |dtype, bytes| {
                        Tensor::from_bytes(dtype, stored.shape.clone(), bytes)
                    })?)
                }
                _ => t.buffer(path, fact.dtype, &fact.shape)?,
            };
            names.insert(name.to_owned(), state.add(node, None));
        }
        self.body(&module.graph, &mut names, &mut state, 0)?;
        let outputs = module
            .signature
            .output_specs
            .iter()
            .map(tagged)
            .filter(|(kind, _)| ["user_output", "loss_output"].contains(kind));
        let outputs = outputs
            .flat_map(|(_, spec)| tensor_names(&spec["arg"]))
            .map(|name| state.current(slot(&names, name)?));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        self.note_stack(&state, "");
        if outputs.is_empty() { Err(bad_export("the model gives no tensor")) } else { Ok(outputs) }
    }
}

fn slot(names: &Names, name: &str) -> Result<usize> {
    names.get(name).copied().ok_or_else(|| {
        bad_export(format!("`{name}` is used, but nothing that we can read makes it"))
    })
}

impl Lowering<'_> {
    fn fact(&self, body: &Body, name: &str) -> Result<Fact> {
        let meta = body
            .tensor_values
            .get(name)
            .ok_or_else(|| bad_export(format!("`{name}` has no recorded shape")))?;
        let dtype = meta.dtype().map_err(|dtype| {
            Diagnostic::new(
                Code::Unsupported,
                format!("`{name}` is {dtype}, which is not supported"),
            )
        })?;
        Ok(Fact { dtype, shape: self.symbols.sizes(&meta.sizes)? })
    }

    /// Gives `stack` to the exprs that have none yet.
    fn note_stack(&self, state: &State, stack: &str) {
        self.stacks.borrow_mut().resize(state.builder.t.recorded(), stack.into());
    }

    fn body(&self, body: &Body, names: &mut Names, state: &mut State, depth: usize) -> Result<()> {
        self.note_stack(state, "");
        for operator in &body.nodes {
            let outputs: Vec<_> = operator.outputs.iter().flat_map(tensor_names).collect();
            // What gives no tensor is an assertion, or arithmetic on sizes, which are recorded
            // anyway.
            if outputs.is_empty() {
                continue;
            }
            state.builder.t.source = source_line(&operator.metadata.stack_trace);
            let subgraph =
                operator.inputs.iter().position(|input| input.arg.get("as_graph").is_some());
            let is_block = operator.target.contains(".wrap_with_") && depth < MAX_SUBGRAPH_DEPTH;
            let made = match subgraph.filter(|_| is_block) {
                Some(at) => self.inline(operator, at, names, state, depth),
                _ => self.operator(body, operator, &outputs, names, state),
            };
            let made = made.map_err(|error| error.context(outputs[0]))?;
            names.extend(outputs.into_iter().map(str::to_owned).zip(made));
            self.note_stack(state, &operator.metadata.nn_module_stack);
        }
        Ok(())
    }

    /// A `no_grad` or an `autocast` block. The casts of the latter follow from the recorded dtypes.
    fn inline(
        &self,
        operator: &Operator,
        at: usize,
        names: &Names,
        state: &mut State,
        depth: usize,
    ) -> Result<Vec<usize>> {
        let inner = Body::deserialize(&operator.inputs[at].arg["as_graph"]["graph"])
            .map_err(|error| bad_export(error.to_string()))?;
        let passed =
            inner.inputs.iter().zip(&operator.inputs[at + 1..]).flat_map(|(input, given)| {
                tensor_names(input).into_iter().zip(tensor_names(&given.arg))
            });
        let mut inner_names = passed
            .map(|(inner_name, given)| Ok((inner_name.to_owned(), slot(names, given)?)))
            .collect::<Result<Names>>()?;
        self.body(&inner, &mut inner_names, state, depth + 1)?;
        let is_no_grad = operator.target.contains("set_grad_enabled")
            && operator.inputs[0].arg["as_bool"] == false;
        let output = |name| {
            let made = slot(&inner_names, name)?;
            let node = state.current(made)?;
            let detached = is_no_grad.then(|| state.builder.detach(node)).flatten();
            Ok(detached
                .filter(|&detached| detached != node)
                .map_or(made, |node| state.add(node, None)))
        };
        inner.outputs.iter().flat_map(tensor_names).map(output).collect()
    }

    fn operator(
        &self,
        body: &Body,
        operator: &Operator,
        outputs: &[&str],
        names: &Names,
        state: &mut State,
    ) -> Result<Vec<usize>> {
        let target = operator.target.trim_start_matches("torch.ops.");
        let name =
            target.strip_prefix("aten.").and_then(|rest| rest.split('.').next()).unwrap_or(target);
        let pure = name.strip_suffix('_').filter(|_| !name.starts_with("__") && name != "detach_");
        let mut args = Vec::new();
        for input in &operator.inputs {
            args.push((input.name.clone(), self.argument(body, &input.arg, names, state)?));
        }
        let results = outputs.iter().map(|name| self.fact(body, name)).collect::<Result<_>>()?;
        let call = Arc::new(Call { name: pure.unwrap_or(name).to_owned(), args, results });
        let first = operator.inputs.first().and_then(|input| tensor_names(&input.arg).pop());
        let base = first.map(|name| slot(names, name)).transpose()?;
        let are_dense = [first.unwrap_or(""), outputs[0]].map(|name| self.is_dense(body, name));
        let writes = pure.is_some_and(|name| !aten::only_restrides(name));
        let (nodes, is_known) = match state.builder.lower(&call) {
            Ok(nodes) => (nodes, true),
            Err(reason) => (state.unknown(target, &call, reason)?, false),
        };
        if let Some(base) = base.filter(|_| writes) {
            state.write(base, nodes[0], target)?;
            return Ok(vec![base]);
        }
        let base = base.filter(|&base| {
            is_known && aten::is_view(&call, are_dense, nodes[0] == state.slots[base].node)
        });
        Ok(nodes
            .into_iter()
            .enumerate()
            .map(|(index, node)| state.add(node, base.map(|base| (base, call.clone(), index))))
            .collect())
    }

    fn is_dense(&self, body: &Body, name: &str) -> bool {
        let Some(meta) = body.tensor_values.get(name) else { return false };
        let (Ok(sizes), Ok(strides)) =
            (self.symbols.sizes(&meta.sizes), self.symbols.sizes(&meta.strides))
        else {
            return false;
        };
        let mut dims = sizes.into_iter().zip(strides).rev().filter(|(size, _)| *size != 1);
        dims.try_fold(1usize, |next, (size, stride)| {
            (stride == next).then(|| next.saturating_mul(size))
        })
        .is_some()
    }

    fn argument(
        &self,
        body: &Body,
        value: &Value,
        names: &Names,
        state: &mut State,
    ) -> Result<Arg> {
        let (kind, inner) = tagged(value);
        let number = |json: &Value| {
            json.as_f64().or_else(|| json.as_str()?.parse().ok()).map_or(Arg::None, Arg::Float)
        };
        let list = || inner.as_array().into_iter().flatten();
        Ok(match kind {
            "as_tensor" | "as_tensors" => {
                let nodes = tensor_names(value)
                    .into_iter()
                    .map(|name| state.current(slot(names, name)?))
                    .collect::<Result<Vec<_>>>()?;
                if kind == "as_tensor" { nodes.first().copied().into() } else { nodes.into() }
            }
            "as_sym_int" => self.argument(body, inner, names, state)?,
            "as_name" => inner
                .as_str()
                .and_then(|name| body.sym_int_values.get(name))
                .map(|size| self.symbols.int(size))
                .transpose()?
                .into(),
            "as_sym_ints" | "as_optional_tensors" => Arg::List(
                list()
                    .map(|item| self.argument(body, item, names, state))
                    .collect::<Result<_>>()?,
            ),
            "as_int" => inner.as_i64().into(),
            "as_ints" => list().map(Value::as_i64).collect::<Vec<_>>().into(),
            "as_float" => number(inner),
            "as_bool" => inner.as_bool().into(),
            "as_string" => inner.as_str().into(),
            "as_scalar_type" => inner
                .as_u64()
                .and_then(|number| schema::dtype(number).ok())
                .map(|dtype| dtype.short())
                .into(),
            "as_none" | "as_device" | "as_layout" | "as_memory_format" => Arg::None,
            // No op takes this, so the operator counts as unknown.
            _ => Arg::Dict(Vec::new()),
        })
    }
}

impl State<'_> {
    fn add(&mut self, node: Node, view: Option<(usize, Arc<Call>, usize)>) -> usize {
        let writes = view.as_ref().map_or(0, |(base, ..)| self.slots[*base].writes);
        self.slots.push(Slot { node, view, writes });
        self.slots.len() - 1
    }

    /// The slots from `slot` to its storage's.
    fn lineage(&self, slot: usize) -> Vec<usize> {
        std::iter::successors(Some(slot), |&member| {
            self.slots[member].view.as_ref().map(|(base, ..)| *base)
        })
        .collect()
    }

    /// A view is taken again if its storage has been written to since.
    fn current(&mut self, slot: usize) -> Result<Node> {
        for member in self.lineage(slot).into_iter().rev() {
            let Some((base, call, index)) = self.slots[member].view.clone() else { continue };
            if self.slots[member].writes != self.slots[base].writes {
                let nodes = self.builder.lower(&call.on(self.slots[base].node));
                let node = nodes
                    .ok()
                    .and_then(|nodes| nodes.get(index).copied())
                    .ok_or_else(|| bad_export("a view cannot be taken again"))?;
                (self.slots[member].node, self.slots[member].writes) =
                    (node, self.slots[base].writes);
            }
        }
        Ok(self.slots[slot].node)
    }

    fn write(&mut self, slot: usize, mut value: Node, target: &str) -> Result<()> {
        for member in self.lineage(slot) {
            let Some((base, call, index)) = self.slots[member].view.clone() else {
                (self.slots[member].node, self.slots[member].writes) =
                    (value, self.slots[member].writes + 1);
                break;
            };
            value = self
                .builder
                .write_back(&call, index, self.slots[base].node, value)
                .ok_or_else(|| {
                    Diagnostic::new(
                        Code::Unsupported,
                        format!(
                            "{target} writes through a `{}`, which cannot be followed",
                            call.name
                        ),
                    )
                    .help("save program.run_decompositions({}) instead, which has no writes")
                })?;
        }
        Ok(())
    }

    fn unknown(&mut self, target: &str, call: &Call, reason: Option<String>) -> Result<Vec<Node>> {
        let operands = Args { positional: Vec::new(), named: call.args.clone() }.all_nodes();
        let result =
            |fact: &Fact| Arg::List(vec![fact.dtype.short().into(), fact.shape.clone().into()]);
        let results = Arg::List(call.results.iter().map(result).collect());
        let args = args![operands, target, results, reason.as_deref()];
        let made = self.builder.t.call_op(UNKNOWN, None, args, Spelling::Operator)?;
        self.builder.trained.extend(&made);
        Ok(made)
    }
}

/// `model.py:57: y = x * 2`, from the innermost frame outside PyTorch.
fn source_line(trace: &str) -> Option<Arc<str>> {
    let mut frames = trace.rsplit("File \"").filter_map(|frame| frame.split_once("\", line "));
    let (file, rest) = frames.find(|(file, _)| !file.split('/').any(|part| part == "torch"))?;
    let (number, code) = (
        rest.split(',').next()?,
        rest.lines().nth(1).map(str::trim).filter(|code| !code.is_empty()),
    );
    Some(
        format!("{file}:{number}{}", code.map(|code| format!(": {code}")).unwrap_or_default())
            .into(),
    )
}
