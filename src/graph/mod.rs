//! A model's forward pass as exprs over nodes, nested by module. It holds shapes, and no weights.
//!
//! The six kinds of expr are those of MegEngine's traced modules.

pub(crate) mod adapters;
mod args;
pub(crate) mod file;
mod ops;
mod rule;
mod text;
mod tracer;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub(crate) use adapters::Adapters;
pub use args::{Arg, Args};
#[cfg(test)]
pub(crate) use ops::names as op_names;
pub(crate) use ops::{
    ATTENTION, BoundOp, QUERY_BLOCK, ROPE_TYPES, Saved, Site, UNKNOWN, gcd, loss, yarn_gain,
};
pub(crate) use rule::{Dim, FactorKind, Linearity, OpKind, Rule};
pub(crate) use tracer::{Callee, Spelling};
pub use tracer::{Module, Tracer};

use crate::device::{DType, Tensor};

/// A tensor or a module in a graph. It has a meaning only to the [`Tracer`] that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ExprId(pub usize);

/// A traced forward pass. It holds shapes, and no weights.
///
/// Its text form lists the exprs, indented by module, each with the types of its outputs.
///
/// ```
/// use shardscope::{Args, DType, Graph, Module, Node, Result, Tracer, args};
///
/// struct Flatten;
///
/// impl Module for Flatten {
///     fn class(&self) -> &str {
///         "Flatten"
///     }
///
///     fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
///         let [x] = args.nodes()?;
///         let [flat] = t.method(x, "view", args![-1])?;
///         Ok(vec![flat])
///     }
/// }
///
/// let text = Graph::trace(&Flatten, &[("x", DType::F32, &[2, 3])])?.to_string();
/// assert!(text.ends_with("%2 = CallMethod(%x, view)(-1)  f32[6]\nreturn %2"));
/// # Ok::<(), shardscope::Diagnostic>(())
/// ```
#[derive(Debug, Default)]
pub struct Graph {
    nodes: Vec<NodeInfo>,
    /// In trace order, so a module's body follows its call.
    exprs: Vec<Expr>,
    /// Each expr by its name, from the first time that one is looked up.
    by_name: OnceLock<HashMap<String, ExprId>>,
    /// `None` for the empty graph that stands where there is no model.
    pub(crate) class: Option<String>,
    pub(crate) outputs: Vec<Node>,
    pub(crate) weights: Vec<Weight>,
    /// Tensors from whose shape the model's code takes the length of the sequence.
    pub(crate) length_sources: std::collections::HashSet<Node>,
}

/// What is known of a tensor without running anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fact {
    pub dtype: DType,
    pub shape: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct NodeInfo {
    pub kind: NodeKind,
    pub producer: ExprId,
    /// The same value, as the other side of a module's boundary knows it.
    pub same_as: Option<Node>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NodeKind {
    Tensor(Fact),
    Module { class: String },
}

#[derive(Debug)]
pub(crate) struct Weight {
    pub node: Node,
    /// The name of the weight that this one is.
    pub tied_to: Option<String>,
    /// It is not trained, and is no parameter.
    pub is_buffer: bool,
    /// It has `requires_grad=False`.
    pub is_frozen: bool,
}

#[derive(Debug)]
pub(crate) struct Expr {
    /// Unique in the graph, and the same after a reload: `model.layers.0.mlp.mul`.
    pub name: String,
    pub kind: ExprKind,
    pub args: Args,
    pub outputs: Vec<Node>,
    /// The call of the module that holds it. `None` in the model itself.
    pub parent: Option<ExprId>,
    /// The last layer that the trace had entered, which decides the pipeline stage.
    pub layer: usize,
    pub action: Action,
    /// The line of the model's code, if it was exported.
    pub source: Option<Arc<str>>,
}

#[derive(Debug)]
pub(crate) enum ExprKind {
    Input {
        name: String,
    },
    GetAttr {
        owner: Node,
        name: String,
    },
    CallMethod {
        receiver: Node,
        method: &'static str,
    },
    CallFunction {
        function: &'static str,
    },
    Apply {
        op: &'static str,
    },
    /// An untraced tensor, or (with no value) an untraced module.
    Constant {
        value: Option<Tensor>,
    },
}

#[derive(Debug)]
pub(crate) enum Action {
    /// It only names a value.
    None,
    Op(Box<BoundOp>),
    Module {
        path: String,
        class: String,
        body: Range<usize>,
        is_layer: bool,
    },
}

impl Expr {
    pub fn is_layer(&self) -> bool {
        matches!(self.action, Action::Module { is_layer: true, .. })
    }

    pub fn op(&self) -> Option<&BoundOp> {
        match &self.action {
            Action::Op(op) => Some(op),
            _ => None,
        }
    }

    pub fn rule(&self) -> Option<&Rule> {
        self.op().map(|op| &op.rule)
    }
}

impl Graph {
    pub(crate) fn expr(&self, id: ExprId) -> &Expr {
        &self.exprs[id.0]
    }

    pub(crate) fn exprs(
        &self,
    ) -> impl ExactSizeIterator<Item = (ExprId, &Expr)> + DoubleEndedIterator + Clone {
        self.exprs.iter().enumerate().map(|(index, expr)| (ExprId(index), expr))
    }

    /// The exprs directly inside a module's call, or inside the model for `None`.
    pub(crate) fn children(&self, call: Option<ExprId>) -> impl Iterator<Item = ExprId> {
        let body = call.map_or(0..self.exprs.len(), |call| self.body(call));
        let next = move |&index: &usize| Some(self.body(ExprId(index)).end);
        let end = body.end;
        let within = move |index: &usize| *index < end;
        std::iter::successors(Some(body.start).filter(within), move |index| {
            next(index).filter(within)
        })
        .map(ExprId)
    }

    /// The indices of all exprs inside `id`, at any depth. Empty unless it calls a module.
    pub(crate) fn body(&self, id: ExprId) -> Range<usize> {
        match &self.expr(id).action {
            Action::Module { body, .. } => body.clone(),
            _ => id.0 + 1..id.0 + 1,
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<ExprId> {
        let index = || self.exprs().map(|(id, expr)| (expr.name.clone(), id)).collect();
        self.by_name.get_or_init(index).get(name).copied()
    }

    pub(crate) fn has_model(&self) -> bool {
        self.class.is_some()
    }

    /// For showing.
    pub(crate) fn class_name(&self) -> &str {
        self.class.as_deref().unwrap_or_default()
    }

    pub(crate) fn node(&self, node: Node) -> &NodeInfo {
        &self.nodes[node.0]
    }

    pub(crate) fn producer(&self, node: Node) -> &Expr {
        self.expr(self.node(node).producer)
    }

    /// `None` for a module.
    pub(crate) fn fact(&self, node: Node) -> Option<&Fact> {
        match &self.nodes.get(node.0)?.kind {
            NodeKind::Tensor(fact) => Some(fact),
            NodeKind::Module { .. } => None,
        }
    }

    /// Empty for a module.
    pub(crate) fn shape(&self, node: Node) -> &[usize] {
        self.fact(node).map_or(&[], |fact| &fact.shape)
    }

    /// The model's own inputs, by name.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = (&str, Node)> {
        let inputs = self.exprs.iter().map_while(|expr| match &expr.kind {
            ExprKind::Input { name } => Some((name.as_str(), expr.outputs[0])),
            _ => None,
        });
        inputs.filter(|&(_, node)| self.fact(node).is_some())
    }

    /// The weight or buffer that a GetAttr first reads.
    pub(crate) fn weight(&self, node: Node) -> Option<&Weight> {
        self.weights
            .binary_search_by_key(&node.0, |weight| weight.node.0)
            .ok()
            .map(|index| &self.weights[index])
    }

    pub(crate) fn weight_named(&self, name: &str) -> Option<&Weight> {
        self.weight(*self.expr(self.find(name)?).outputs.first()?)
    }

    /// Whether it is the first read of a weight that is trained.
    pub(crate) fn is_parameter(&self, node: Node) -> bool {
        self.weight(node).is_some_and(|weight| !weight.is_buffer)
    }

    /// Whether it is any read of a weight or a buffer.
    pub(crate) fn is_attribute(&self, node: Node) -> bool {
        matches!(self.producer(node).kind, ExprKind::GetAttr { .. })
    }

    /// `node`, and what it is in each module that it came through, back to where it is made.
    pub(crate) fn aliases(&self, node: Node) -> impl Iterator<Item = Node> {
        std::iter::successors(Some(node), |&node| self.node(node).same_as)
    }

    /// How many layers there are. `None` if no module is marked as one.
    pub(crate) fn layers(&self) -> Option<usize> {
        Some(self.exprs.iter().filter(|expr| expr.is_layer()).count()).filter(|&count| count > 0)
    }

    pub(crate) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The path of the innermost module that holds `id`, or that `id` calls.
    pub(crate) fn module_path(&self, id: ExprId) -> &str {
        let path = |call: ExprId| match &self.expr(call).action {
            Action::Module { path, .. } => Some(path.as_str()),
            _ => None,
        };
        path(id).or_else(|| path(self.expr(id).parent?)).unwrap_or("")
    }

    /// Empty unless `call` calls a module.
    pub(crate) fn module_class(&self, call: ExprId) -> &str {
        if let Action::Module { class, .. } = &self.expr(call).action { class } else { "" }
    }

    /// The calls around `id`, innermost first.
    pub(crate) fn ancestors(&self, id: ExprId) -> impl Iterator<Item = ExprId> {
        std::iter::successors(self.expr(id).parent, |&call| self.expr(call).parent)
    }

    /// The call of the layer that holds `id`.
    pub(crate) fn layer_call(&self, id: ExprId) -> Option<ExprId> {
        self.ancestors(id).find(|&call| self.expr(call).is_layer())
    }

    /// The number of elements in all weights, a tied one counted once.
    pub(crate) fn parameters(&self) -> usize {
        let distinct =
            self.weights.iter().filter(|weight| weight.tied_to.is_none() && !weight.is_buffer);
        let facts = distinct.filter_map(|weight| self.fact(weight.node));
        facts.map(|fact| fact.shape.iter().product()).fold(0, usize::saturating_add)
    }
}

#[cfg(test)]
mod tests;
