//! Records exprs while model code runs on shapes alone.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::adapters;
use super::args::exactly;
use super::rule::bad_operands;
use super::{
    Action, Adapters, Arg, Args, BoundOp, Expr, ExprId, ExprKind, Fact, Graph, Node, NodeInfo,
    NodeKind, Weight,
};
use crate::device::{DType, Tensor};
use crate::diagnostic::{Code, Diagnostic, Result, words};

/// Model code, written once against the [`Tracer`].
///
/// ```
/// use shardscope::{Args, DType, Graph, Module, Node, Result, Tracer, args};
///
/// struct Projection;
///
/// impl Module for Projection {
///     fn class(&self) -> &str {
///         "Projection"
///     }
///
///     fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
///         let [x] = args.nodes()?;
///         let weight = t.parameter("weight", DType::F32, &[16, 4])?;
///         let [y] = t.function("linear", args![x, weight])?;
///         Ok(vec![y])
///     }
/// }
///
/// let graph = Graph::trace(&Projection, &[("x", DType::F32, &[2, 4])])?;
/// assert!(graph.to_string().contains("%3 = linear(%x, %weight)  f32[2,16]"));
/// # Ok::<(), shardscope::Diagnostic>(())
/// ```
pub trait Module {
    /// The name of its class, such as `LlamaMLP`.
    fn class(&self) -> &str;

    /// Records the forward pass on `args`, and returns its outputs.
    ///
    /// Only the nodes in `args` and those that `t` gives during this call may be used.
    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>>;
}

/// What a [`Module`] records its forward pass with.
///
/// Ops have PyTorch's names and parameters; `docs/debugger.md` lists them. A call gives as many
/// outputs as the pattern that it is assigned to has. It fails if the callee gives another number,
/// if there is no such op, or if the arguments do not fit it.
#[derive(Debug)]
pub struct Tracer {
    graph: Graph,
    scope: Scope,
    /// How often each name has been used.
    names: HashMap<String, usize, RandomState>,
    /// The first read of each weight, by its path.
    weights: HashMap<String, Node, RandomState>,
    adapters: Option<Adapters>,
    layers_entered: usize,
    /// The line of code that the next exprs come from.
    pub(crate) source: Option<Arc<str>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Callee<'a> {
    Attribute { name: &'a str, is_layer: bool },
    Untraced,
}

/// Whether an op that is no method is a CallFunction or an Apply.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Spelling {
    Function,
    Operator,
}

#[derive(Debug)]
struct Scope {
    call: Option<ExprId>,
    path: String,
    this: Node,
}

impl Graph {
    /// Traces `model` on inputs of these names, types and shapes, which it gets as named arguments.
    ///
    /// # Errors
    ///
    /// If two inputs have one name, if a tensor has more than 2^63 elements, or if the model's
    /// `forward` fails.
    pub fn trace(model: &dyn Module, inputs: &[(&str, DType, &[usize])]) -> Result<Self> {
        Self::trace_adapted(model, inputs, None)
    }

    pub(crate) fn trace_adapted(
        model: &dyn Module,
        inputs: &[(&str, DType, &[usize])],
        adapters: Option<Adapters>,
    ) -> Result<Self> {
        let mut t = Tracer {
            adapters,
            graph: Self { class: Some(model.class().to_owned()), ..Self::default() },
            scope: Scope { call: None, path: String::new(), this: Node(0) },
            names: HashMap::default(),
            weights: HashMap::default(),
            layers_entered: 0,
            source: None,
        };
        t.input("self", module_kind(model), None);
        let mut args = Args::default();
        for &(name, dtype, shape) in inputs {
            if t.names.contains_key(name) {
                return Err(bad_operands(format!("two inputs are named `{name}`")));
            }
            args = args.named(name, t.input(name, tensor_kind(dtype, shape)?, None));
        }
        let outputs = model.forward(&mut t, &args)?;
        outputs.iter().try_for_each(|&node| t.check(node))?;
        Ok(Self { outputs, ..t.graph })
    }
}

impl Tracer {
    /// The shape of a tensor of this trace.
    pub fn shape(&self, node: Node) -> &[usize] {
        self.graph.shape(node)
    }

    /// Reads the current module's weight `name`. A second read gives the same weight, and fails if
    /// it asks for another type or shape.
    pub fn parameter(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Node> {
        self.weight(name, dtype, shape, None)
    }

    /// Calls `module` as the current one's attribute `name`, which starts the names of its weights.
    pub fn child<const N: usize>(
        &mut self,
        name: &str,
        module: &dyn Module,
        args: Args,
    ) -> Result<[Node; N]> {
        self.call(Callee::Attribute { name, is_layer: false }, module, args)
    }

    /// Calls a module that is no attribute of the current one. It is captured as a Constant.
    pub fn untraced<const N: usize>(
        &mut self,
        module: &dyn Module,
        args: Args,
    ) -> Result<[Node; N]> {
        self.call(Callee::Untraced, module, args)
    }

    /// Calls an op as a function: `linear(x, weight)`.
    pub fn function<const N: usize>(&mut self, name: &str, args: Args) -> Result<[Node; N]> {
        self.op(name, None, args, Spelling::Function)
    }

    /// Calls an op as a tensor's method: `x.view(2, -1)`.
    pub fn method<const N: usize>(
        &mut self,
        receiver: Node,
        name: &str,
        args: Args,
    ) -> Result<[Node; N]> {
        self.op(name, Some(receiver), args, Spelling::Function)
    }

    /// Applies an op as an operator: `x + y`.
    pub fn apply<const N: usize>(&mut self, name: &str, args: Args) -> Result<[Node; N]> {
        self.op(name, None, args, Spelling::Operator)
    }

    /// As [`Self::child`], for the next of the layers that pipeline stages are made of.
    pub(crate) fn layer<const N: usize>(
        &mut self,
        name: &str,
        module: &dyn Module,
        args: Args,
    ) -> Result<[Node; N]> {
        self.call(Callee::Attribute { name, is_layer: true }, module, args)
    }

    pub(crate) fn dtype(&self, node: Node) -> Option<DType> {
        self.graph.fact(node).map(|fact| fact.dtype)
    }

    /// That of the current module's adapter, if it has one.
    pub(crate) fn adapter_rank(&self) -> Option<usize> {
        let is_adapter =
            [adapters::DOWN, adapters::UP].iter().any(|name| self.scope.path.ends_with(name));
        self.adapters
            .as_ref()
            .filter(|it| !is_adapter && it.adapts(&self.scope.path))
            .map(|it| it.rank)
    }

    /// How many exprs there are so far.
    pub(crate) fn recorded(&self) -> usize {
        self.graph.exprs.len()
    }

    pub(crate) fn has_read(&self, path: &str) -> bool {
        self.weights.contains_key(path)
    }

    pub(crate) fn buffer(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Node> {
        let node = self.weight(name, dtype, shape, None)?;
        if let Some(weight) = self.graph.weights.last_mut().filter(|last| last.node == node) {
            weight.is_buffer = true;
        }
        Ok(node)
    }

    /// The code that follows sizes its views or positions by dim 1 of `tensor`.
    pub(crate) fn take_length_from(&mut self, tensor: Node) {
        self.graph.length_sources.insert(tensor);
    }

    /// For the weight that has just been read.
    pub(crate) fn set_frozen(&mut self, node: Node, is_frozen: bool) {
        if let Some(weight) = self.graph.weights.last_mut().filter(|last| last.node == node) {
            weight.is_frozen = is_frozen;
        }
    }

    /// `tied_to` is the path of an earlier weight that this one is.
    pub(crate) fn weight(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        tied_to: Option<&str>,
    ) -> Result<Node> {
        let (path, tensor) = (self.path(name), tensor_kind(dtype, shape)?);
        // A module that is called again reads the same weight.
        let first = self.weights.get(&path).copied();
        let twin = tied_to.map(|twin| self.untied(twin)).transpose()?;
        if let Some(same) = first.or(twin).filter(|&same| self.graph.node(same).kind != tensor) {
            let (other, kind) = (&self.graph.producer(same).name, &self.graph.node(same).kind);
            return Err(bad_operands(format!("{path} is {tensor} here, but {other} is {kind}")));
        }
        let kind = ExprKind::GetAttr { owner: self.scope.this, name: name.to_owned() };
        let node = self.value(name, kind, tensor, first);
        if first.is_none() {
            self.give_name(self.graph.node(node).producer, &path);
            self.weights.insert(path, node);
            let tied_to = tied_to.map(str::to_owned);
            let is_frozen = self.adapters.as_ref().is_some_and(|it| !it.trains(&self.scope.path));
            self.graph.weights.push(Weight { node, tied_to, is_buffer: false, is_frozen });
        }
        Ok(node)
    }

    fn untied(&self, path: &str) -> Result<Node> {
        let is_untied = |&node: &Node| self.graph.weight(node).is_some_and(|w| w.tied_to.is_none());
        self.weights.get(path).copied().filter(is_untied).ok_or_else(|| {
            bad_operands(format!("it is tied to {path}, which is no earlier, untied weight"))
        })
    }

    /// Checkpoints and plans know a weight by its path, so an op or an input that has it gives way.
    fn give_name(&mut self, weight: ExprId, path: &str) {
        if self.graph.expr(weight).name != path {
            let numbered = std::mem::take(&mut self.graph.exprs[weight.0].name);
            if let Some(holder) = self.graph.exprs.iter_mut().find(|expr| expr.name == path) {
                holder.name = numbered;
            }
            self.graph.exprs[weight.0].name = path.to_owned();
        }
    }

    fn call<const N: usize>(
        &mut self,
        callee: Callee,
        module: &dyn Module,
        args: Args,
    ) -> Result<[Node; N]> {
        exactly(self.call_module(callee, module, args)?, "outputs")
            .map_err(|error| error.context(module.class()))
    }

    /// Calls a module that gives any number of outputs.
    pub(crate) fn call_module(
        &mut self,
        callee: Callee,
        module: &dyn Module,
        args: Args,
    ) -> Result<Vec<Node>> {
        let (name, is_layer, fetch, kind) = match callee {
            Callee::Attribute { name, is_layer } => (
                name,
                is_layer,
                format!("{name}:module"),
                ExprKind::GetAttr { owner: self.scope.this, name: name.to_owned() },
            ),
            Callee::Untraced => {
                (module.class(), false, "constant".to_owned(), ExprKind::Constant { value: None })
            }
        };
        let mut args = self.capture(args)?;
        self.layers_entered += usize::from(is_layer);
        let receiver = self.value(&fetch, kind, module_kind(module), None);
        let path = self.path(name);
        let call =
            self.record(name, ExprKind::CallMethod { receiver, method: "__call__" }, args.clone());
        let inner = Scope { call: Some(call), path: path.clone(), this: receiver };
        let outer = std::mem::replace(&mut self.scope, inner);
        self.scope.this = self.input("self", module_kind(module), Some(receiver));
        args.for_each_leaf(&mut |name, leaf| {
            if let Arg::Node(node) = leaf {
                *node = self.input(
                    name.unwrap_or("input"),
                    self.graph.node(*node).kind.clone(),
                    Some(*node),
                );
            }
        });
        let returned = module.forward(self, &args);
        self.scope = outer;
        let returned = returned?;
        returned.iter().try_for_each(|&node| self.check(node))?;
        let (class, body) = (module.class().to_owned(), call.0 + 1..self.graph.exprs.len());
        self.graph.exprs[call.0].action = Action::Module { path, class, body, is_layer };
        let outputs = returned
            .into_iter()
            .map(|inner| self.output(call, self.graph.node(inner).kind.clone(), Some(inner)));
        Ok(outputs.collect())
    }

    fn op<const N: usize>(
        &mut self,
        name: &str,
        receiver: Option<Node>,
        args: Args,
        spelling: Spelling,
    ) -> Result<[Node; N]> {
        let outputs = self.call_op(name, receiver, args, spelling)?;
        exactly(outputs, "outputs").map_err(|error| error.context(self.path(name)))
    }

    /// Calls an op that gives any number of outputs. With a `receiver`, it is that tensor's method.
    pub(crate) fn call_op(
        &mut self,
        name: &str,
        receiver: Option<Node>,
        args: Args,
        spelling: Spelling,
    ) -> Result<Vec<Node>> {
        let args = self.capture(args)?;
        let bound = BoundOp::new(name, receiver, &args, &self.graph)
            .map_err(|error| error.context(self.path(name)))?;
        let op = bound.name();
        let kinds = bound
            .rule
            .facts()
            .map(|fact| tensor_kind(fact.dtype, &fact.shape))
            .collect::<Result<Vec<_>>>()?;
        let kind = match (receiver, spelling) {
            (Some(receiver), _) => ExprKind::CallMethod { receiver, method: op },
            (None, Spelling::Function) => ExprKind::CallFunction { function: op },
            (None, Spelling::Operator) => ExprKind::Apply { op },
        };
        let expr = self.record(op, kind, args);
        self.graph.exprs[expr.0].action = Action::Op(Box::new(bound));
        Ok(kinds.into_iter().map(|kind| self.output(expr, kind, None)).collect())
    }

    pub(crate) fn constant(&mut self, tensor: Tensor) -> Node {
        let fact = Fact { dtype: tensor.dtype(), shape: tensor.shape().to_vec() };
        self.value(
            "constant",
            ExprKind::Constant { value: Some(tensor) },
            NodeKind::Tensor(fact),
            None,
        )
    }

    /// Records each untraced tensor as a Constant, ahead of the expr that uses it.
    fn capture(&mut self, mut args: Args) -> Result<Args> {
        args.all_nodes().into_iter().try_for_each(|node| self.check(node))?;
        args.for_each_leaf(&mut |_, leaf| {
            if let Arg::Untraced(tensor) = leaf {
                *leaf = Arg::Node(self.constant(tensor.clone()));
            }
        });
        Ok(args)
    }

    fn check(&self, node: Node) -> Result<()> {
        match self.graph.fact(node) {
            Some(_) => Ok(()),
            None => Err(bad_operands("a node is not a tensor of this trace")),
        }
    }

    fn input(&mut self, name: &str, node: NodeKind, same_as: Option<Node>) -> Node {
        self.value(name, ExprKind::Input { name: name.to_owned() }, node, same_as)
    }

    fn value(&mut self, name: &str, kind: ExprKind, node: NodeKind, same_as: Option<Node>) -> Node {
        let expr = self.record(name, kind, Args::default());
        self.output(expr, node, same_as)
    }

    fn record(&mut self, name: &str, kind: ExprKind, args: Args) -> ExprId {
        let name = self.unique(self.path(name));
        let (parent, layer) = (self.scope.call, self.layers_entered.saturating_sub(1));
        self.graph.exprs.push(Expr {
            name,
            kind,
            args,
            outputs: Vec::new(),
            parent,
            layer,
            action: Action::None,
            source: self.source.clone(),
        });
        ExprId(self.graph.exprs.len() - 1)
    }

    /// `name` on its first use, and then `name_1`, `name_2`, ...
    fn unique(&mut self, name: String) -> String {
        let uses = self.names.entry(name.clone()).or_default();
        match std::mem::replace(uses, *uses + 1) {
            0 => name,
            number => self.unique(format!("{name}_{number}")),
        }
    }

    fn output(&mut self, producer: ExprId, kind: NodeKind, same_as: Option<Node>) -> Node {
        let node = Node(self.graph.nodes.len());
        self.graph.nodes.push(NodeInfo { kind, producer, same_as });
        self.graph.exprs[producer.0].outputs.push(node);
        node
    }

    /// The path of the current module's attribute `name`.
    pub(crate) fn path(&self, name: &str) -> String {
        if self.scope.path.is_empty() {
            name.to_owned()
        } else {
            format!("{}.{name}", self.scope.path)
        }
    }
}

fn module_kind(module: &dyn Module) -> NodeKind {
    NodeKind::Module { class: module.class().to_owned() }
}

fn tensor_kind(dtype: DType, shape: &[usize]) -> Result<NodeKind> {
    let times = |elements: i64, &size: &usize| elements.checked_mul(size.max(1).try_into().ok()?);
    if shape.iter().try_fold(1, times).is_none() {
        let message =
            format!("a tensor of shape {} has more than 2^63 elements", words::dims(shape));
        return Err(Diagnostic::new(Code::OverLimit, message).help("use a smaller batch or model"));
    }
    Ok(NodeKind::Tensor(Fact { dtype, shape: shape.to_vec() }))
}
