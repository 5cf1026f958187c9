//! Nests a flat graph by module. An export does not say what a module takes and gives, so that
//! follows from which values cross its bounds.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use indexmap::IndexSet;

use super::bad_export;
use super::lower::Flat;
use crate::diagnostic::Result;
use crate::graph::{
    Arg, Args, BoundOp, Callee, Expr, ExprId, ExprKind, Graph, Module, Node, Spelling, Tracer,
    Weight,
};

const MAX_DEPTH: usize = 64;

/// The nodes of the flat graph that a module has, each with its own node for it.
type Known = HashMap<Node, Node>;

/// One call of a module.
#[derive(Clone, Copy, PartialEq)]
struct Frame<'a> {
    key: &'a str,
    path: &'a str,
    class: &'a str,
}

struct Nesting<'a> {
    graph: &'a Graph,
    /// The ops that lead to an output, each with the modules around it.
    ops: Vec<(ExprId, Vec<Frame<'a>>)>,
    /// For each node, the last op that uses it. An output is used after all of them.
    last_use: HashMap<Node, usize>,
    is_trained: Vec<bool>,
    weights: HashMap<Node, &'a Weight>,
    /// Under which name each weight was first read.
    first_names: RefCell<HashMap<Node, String>>,
}

struct Scope<'a> {
    all: &'a Nesting<'a>,
    frame: Frame<'a>,
    depth: usize,
    is_in_layer: bool,
    ops: Range<usize>,
    inputs: Vec<Node>,
    outputs: Vec<Node>,
}

fn relative<'a>(path: &'a str, parent: &str) -> Option<&'a str> {
    if parent.is_empty() { Some(path) } else { path.strip_prefix(parent)?.strip_prefix('.') }
        .filter(|name| !name.is_empty())
}

/// A module that is called from outside its parent counts as part of its caller.
fn frames(stack: &str) -> Vec<Frame<'_>> {
    let mut frames: Vec<Frame> = Vec::new();
    for entry in stack.split(';').take(MAX_DEPTH) {
        let Some((key, (path, class))) =
            entry.split_once(',').and_then(|(key, rest)| Some((key, rest.rsplit_once(',')?)))
        else {
            continue;
        };
        if relative(path, frames.last().map_or("", |parent| parent.path)).is_some() {
            frames.push(Frame { key, path, class: class.rsplit('.').next().unwrap_or(class) });
        }
    }
    frames
}

pub fn nested(Flat { graph, stacks }: &Flat) -> Result<Graph> {
    let mut is_needed = vec![false; graph.node_count()];
    graph.outputs.iter().for_each(|node| is_needed[node.0] = true);
    let mut ops = Vec::new();
    for (id, expr) in graph.exprs().rev().filter(|(_, expr)| expr.op().is_some()) {
        if expr.outputs.iter().any(|node| is_needed[node.0]) {
            expr.args.all_nodes().iter().for_each(|node| is_needed[node.0] = true);
            ops.push((id, frames(&stacks[id.0])));
        }
    }
    ops.reverse();
    let (mut last_use, mut is_trained) = (HashMap::new(), vec![false; graph.node_count()]);
    graph.weights.iter().for_each(|weight| is_trained[weight.node.0] = !weight.is_buffer);
    for (index, expr) in ops.iter().map(|(id, _)| graph.expr(*id)).enumerate() {
        let operands = expr.args.all_nodes();
        let trained = operands.iter().any(|node| is_trained[node.0]);
        expr.outputs.iter().for_each(|node| is_trained[node.0] = trained);
        last_use.extend(operands.into_iter().map(|node| (node, index)));
    }
    last_use.extend(graph.outputs.iter().map(|&node| (node, usize::MAX)));
    let weights = graph.weights.iter().map(|weight| (weight.node, weight)).collect();
    let all =
        Nesting { graph, ops, last_use, is_trained, weights, first_names: RefCell::default() };
    let facts: Vec<_> = graph
        .inputs()
        .filter_map(|(name, node)| graph.fact(node).map(|fact| (name, fact.dtype, &fact.shape[..])))
        .collect();
    let (frame, inputs) = (
        Frame { key: "", path: "", class: graph.class_name() },
        graph.inputs().map(|(_, node)| node).collect(),
    );
    Graph::trace(
        &Scope {
            all: &all,
            frame,
            depth: 0,
            is_in_layer: false,
            ops: 0..all.ops.len(),
            inputs,
            outputs: graph.outputs.clone(),
        },
        &facts,
    )
}

impl<'a> Nesting<'a> {
    /// The name that `module` has for a weight. Of two tied weights an export reads only one, so
    /// an unread one of the same type stands for it.
    fn name_in(&self, weight: Node, module: &str) -> Option<&'a str> {
        let name = |node| relative(&self.graph.producer(node).name, module);
        let is_twin = |other: &&Weight| {
            !self.last_use.contains_key(&other.node)
                && self.graph.fact(other.node) == self.graph.fact(weight)
        };
        let twin = || {
            self.graph
                .weights
                .iter()
                .filter(is_twin)
                .find_map(|other| name(other.node).filter(|name| !name.contains('.')))
        };
        self.weights.get(&weight).and_then(|_| name(weight).or_else(twin))
    }

    /// Whether one of these modules can read the weight itself.
    fn is_read_inside(&self, weight: Node, frames: &[Frame]) -> bool {
        frames.iter().any(|frame| self.name_in(weight, frame.path).is_some())
    }
}

impl Module for Scope<'_> {
    fn class(&self) -> &str {
        self.frame.class
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let (all, mut next) = (self.all, self.ops.start);
        let mut known: Known = self.inputs.iter().copied().zip(args.all_nodes()).collect();
        while next < self.ops.end {
            let (id, frames) = &all.ops[next];
            let (made, nodes) = match frames.get(self.depth) {
                Some(frame) => {
                    let rest = all.ops[next..self.ops.end].iter();
                    let count =
                        rest.take_while(|(_, stack)| stack.get(self.depth) == Some(frame)).count();
                    let inner = self.inner(*frame, next..next + count);
                    next += count;
                    (inner.outputs.clone(), self.call(t, &mut known, &inner)?)
                }
                None => {
                    let expr = all.graph.expr(*id);
                    next += 1;
                    (expr.outputs.clone(), self.replay(t, &mut known, expr)?)
                }
            };
            known.extend(made.into_iter().zip(nodes));
        }
        let outputs = self.outputs.iter().map(|&node| self.fetch(t, &mut known, node)).collect();
        // A parameter that nothing reads still takes its place on each rank.
        let is_unread = |weight: &&Weight| {
            !weight.is_buffer && !all.first_names.borrow().contains_key(&weight.node)
        };
        for weight in all.graph.weights.iter().filter(|_| self.depth == 0).filter(is_unread) {
            if !t.has_read(&all.graph.producer(weight.node).name) {
                self.fetch(t, &mut known, weight.node)?;
            }
        }
        outputs
    }
}

impl<'a> Scope<'a> {
    fn inner(&self, frame: Frame<'a>, ops: Range<usize>) -> Self {
        let (all, graph) = (self.all, self.all.graph);
        let (first, mut inputs, mut outputs) = (all.ops[ops.start].0, IndexSet::new(), Vec::new());
        for (id, frames) in &all.ops[ops.clone()] {
            let is_made_inside = |node: Node| match graph.producer(node).kind {
                ExprKind::GetAttr { .. } => all.is_read_inside(node, &frames[self.depth..]),
                ExprKind::Constant { .. } => true,
                _ => graph.node(node).producer >= first,
            };
            inputs.extend(
                graph.expr(*id).args.all_nodes().into_iter().filter(|&node| !is_made_inside(node)),
            );
            outputs.extend(
                graph
                    .expr(*id)
                    .outputs
                    .iter()
                    .rev()
                    .filter(|node| all.last_use.get(node).is_some_and(|&last| last >= ops.end)),
            );
        }
        // A style acts on a module's first input and output: the hidden state, and what is made
        // last.
        let mut inputs: Vec<_> = inputs.into_iter().collect();
        inputs.sort_by_key(|node| (all.weights.contains_key(node), !all.is_trained[node.0]));
        outputs.reverse();
        let is_numbered =
            frame.path.rsplit('.').next().is_some_and(|part| part.parse::<usize>().is_ok());
        Self {
            all,
            frame,
            depth: self.depth + 1,
            is_in_layer: self.is_in_layer || is_numbered,
            ops,
            inputs,
            outputs,
        }
    }

    fn call(&self, t: &mut Tracer, known: &mut Known, inner: &Self) -> Result<Vec<Node>> {
        let mut args = Args::default();
        for &input in &inner.inputs {
            args = args.arg(self.fetch(t, known, input)?);
        }
        let name = relative(inner.frame.path, self.frame.path).unwrap_or(inner.frame.path);
        let is_layer = inner.is_in_layer && !self.is_in_layer;
        t.call_module(Callee::Attribute { name, is_layer }, inner, args)
    }

    /// Records an op of the flat graph again, without the arguments that are `None`.
    fn replay(&self, t: &mut Tracer, known: &mut Known, expr: &Expr) -> Result<Vec<Node>> {
        for node in expr.args.all_nodes() {
            self.fetch(t, known, node)?;
        }
        let mut args = expr.args.clone();
        args.for_each_leaf(&mut |_, leaf| {
            if let Arg::Node(node) = leaf {
                *node = known[node];
            }
        });
        while let Some(Arg::None) = args.positional.last() {
            args.positional.pop();
        }
        args.named.retain(|(_, arg)| !matches!(arg, Arg::None));
        t.source.clone_from(&expr.source);
        let made = t.call_op(expr.op().map_or("", BoundOp::name), None, args, Spelling::Operator);
        t.source = None;
        made
    }

    /// A value of the flat graph, as this module knows it.
    fn fetch(&self, t: &mut Tracer, known: &mut Known, node: Node) -> Result<Node> {
        let (all, graph) = (self.all, self.all.graph);
        let nested = match (
            known.get(&node),
            &graph.producer(node).kind,
            all.name_in(node, self.frame.path),
            graph.fact(node),
        ) {
            (Some(&nested), ..) => nested,
            (_, ExprKind::Constant { value: Some(tensor) }, ..) => t.constant(tensor.clone()),
            (_, _, Some(name), Some(fact)) if all.weights[&node].is_buffer => {
                t.buffer(name, fact.dtype, &fact.shape)?
            }
            (_, _, Some(name), Some(fact)) => {
                let path = t.path(name);
                let first =
                    all.first_names.borrow_mut().entry(node).or_insert(path.clone()).clone();
                let nested = t.weight(
                    name,
                    fact.dtype,
                    &fact.shape,
                    Some(&first[..]).filter(|first| *first != path),
                )?;
                t.set_frozen(nested, all.weights[&node].is_frozen);
                nested
            }
            _ => {
                return Err(bad_export(format!(
                    "`{}` uses a value that it is not given",
                    self.frame.path
                )));
            }
        };
        known.insert(node, nested);
        Ok(nested)
    }
}
