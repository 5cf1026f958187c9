//! What the job does, step by step: the graph's ops, with the reshards and transfers between them.

use std::collections::HashMap;

use super::solve::Obstacle;
use crate::diagnostic::{Diagnostic, Location};
use crate::graph::{ExprId, Node};
use crate::layout::{Exchange, Layout, MeshAxis};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub usize);

#[derive(Debug, Default)]
pub struct Flow {
    pub values: Vec<Value>,
    /// In the order that they run.
    pub steps: Vec<Step>,
    pub(super) of_node: Vec<Option<ValueId>>,
    /// The moves beside each expr that has any.
    pub(super) moves: HashMap<ExprId, Vec<StepId>>,
    pub findings: Vec<Finding>,
}

/// One fault, and each place where it shows.
#[derive(Debug)]
pub struct Finding {
    pub diagnostic: Diagnostic,
    pub exprs: Vec<ExprId>,
}

/// A node's tensor in one layout, on one stage.
#[derive(Clone, Debug)]
pub struct Value {
    pub node: Node,
    pub step: StepId,
    /// Without the axes of one rank.
    pub layout: Layout,
    pub stage: usize,
    pub tracking: Tracking,
    /// After a fault its layout is a guess. This is the first value that the fault touched.
    pub doubt: Option<ValueId>,
    /// Whether it is a weight, or computed from one.
    pub is_trained: bool,
    /// It is computed from a parameter, trained or frozen, so no other stage can compute it.
    pub follows_weight: bool,
    /// It is made of one weight alone, whose gradient the job sums over tp.
    pub summed_weight: Option<Node>,
    /// The nearest weight whose gradient flows through it, and is not summed over tp by a hook.
    pub(super) unsummed_weight: Option<Node>,
    /// The config line that last decided its layout on tp.
    pub(super) cause: Option<Location>,
}

/// What the job knows of a value's layout on tp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tracking {
    /// Nothing: it takes each rank's shard for a whole tensor.
    Plain,
    /// PyTorch knows it, and refuses to mix it with a plain tensor.
    DTensor,
    /// The framework knows it, and takes any plain tensor beside it to be replicated.
    Global,
}

#[derive(Debug)]
pub struct Step {
    pub expr: ExprId,
    /// Whether it runs ahead of its expr, rather than as it or after it.
    pub is_before: bool,
    pub kind: StepKind,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
}

#[derive(Clone, Debug)]
pub enum StepKind {
    /// An input, a weight or a constant.
    Source,
    Op(Mode),
    /// `from_local` or `to_local`: the shards stay, and what the job believes of them changes.
    Relabel,
    Move(Move),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// The kernel knows where its shards lie.
    Placed,
    /// It runs on plain tensors.
    Local,
    /// PyTorch raises, for this reason.
    Refused(&'static str),
}

#[derive(Clone, Debug)]
pub struct Move {
    pub exchange: Exchange,
    /// `None` between stages.
    pub axis: Option<MeshAxis>,
    pub why: Why,
    /// It travels in the same collective as an earlier move, as FSDP sends a layer's weights.
    pub is_bundled: bool,
}

#[derive(Clone, Debug)]
pub enum Why {
    Asked(Location),
    /// A styled module is given a DTensor in another layout than its `input`.
    StyleNeeds(Location),
    /// The op needs this operand in another layout.
    Operand(usize, Option<Obstacle>),
    Fsdp,
    Pipeline,
}

impl Flow {
    pub fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }

    pub fn step(&self, id: StepId) -> &Step {
        &self.steps[id.0]
    }

    /// The value that a node's users get. `None` for a module.
    pub fn of_node(&self, node: Node) -> Option<ValueId> {
        *self.of_node.get(node.0)?
    }

    pub fn moves(&self) -> impl Iterator<Item = (StepId, &Move)> {
        let steps = self.steps.iter().enumerate();
        steps.filter_map(|(index, step)| Some((StepId(index), step.as_move()?)))
    }

    pub fn moves_beside(&self, expr: ExprId) -> &[StepId] {
        self.moves.get(&expr).map_or(&[], Vec::as_slice)
    }

    /// The step that computes an op's results.
    pub fn op_step(&self, first_output: Node) -> Option<&Step> {
        let mut step = self.step(self.value(self.of_node(first_output)?).step);
        while !matches!(step.kind, StepKind::Op(_)) {
            step = self.step(self.value(*step.inputs.first()?).step);
        }
        Some(step)
    }
}

impl Move {
    /// The framework inserts it, where the config does not ask for it.
    pub fn is_inferred(&self) -> bool {
        matches!(self.why, Why::Operand(..) | Why::StyleNeeds(_))
    }
}

impl Step {
    pub fn as_move(&self) -> Option<&Move> {
        match &self.kind {
            StepKind::Move(movement) => Some(movement),
            _ => None,
        }
    }
}
