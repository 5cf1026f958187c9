//! What the job does, step by step: the graph's ops with the reshards and transfers between them,
//! and then the backward pass.

mod build;

use std::collections::HashMap;
use std::sync::Arc;

pub(super) use build::Place;
use foldhash::fast::RandomState;

use super::Objective;
use super::solve::Obstacle;
use super::spec::ContextMethod;
use crate::device::DType;
use crate::diagnostic::Location;
use crate::graph::{ExprId, Node};
use crate::layout::{AxisSet, Exchange, Layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub usize);

#[derive(Debug, Default)]
pub struct Flow {
    pub values: Vec<Value>,
    /// In the order that they run.
    pub steps: Vec<Step>,
    /// How many of them are the forward pass.
    pub forward_len: usize,
    pub(super) of_node: Vec<Option<ValueId>>,
    /// The forward moves beside each expr that has any.
    pub(super) moves: HashMap<ExprId, Vec<StepId>, RandomState>,
    /// What the backward pass starts from. `None` if nothing is trained.
    pub objective: Option<Objective>,
    /// For each forward value, its gradient once all of its users have added to that.
    pub(super) gradients: Vec<Option<ValueId>>,
    /// What the optimizer is given for each trained weight, in the order of the graph.
    pub weight_gradients: Vec<(Node, ValueId)>,
}

/// A node's tensor, or its gradient, in one layout and on one stage.
#[derive(Clone, Debug)]
pub struct Value {
    pub node: Node,
    pub step: StepId,
    /// Without the axes of one rank.
    pub layout: Layout,
    pub stage: usize,
    /// Under mixed precision, this is not the graph's.
    pub dtype: DType,
    pub tracking: Tracking,
    /// After a fault its layout is a guess. This is the first value that the fault touched.
    pub doubt: Option<ValueId>,
    pub is_gradient: bool,
    /// It is computed from a parameter, trained or frozen, so no other stage can compute it.
    pub follows_weight: bool,
    /// The nearest trained weight whose gradient flows through it.
    pub trained_weight: Option<Node>,
    /// Where these axes do not shard it, a rank still holds only its share: the tokens that are
    /// routed to its experts, or the keys that it attends to at one time.
    pub sparse_on: AxisSet,
    /// A bit for each dim along which it only repeats itself, to a size that the code is given.
    pub(super) repeated_dims: u64,
    /// The config line that last decided its layout on tp.
    pub(super) cause: Option<Arc<Location>>,
}

/// What the job knows of a value's layout on tp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tracking {
    /// Nothing: it takes each rank's shard for the full tensor.
    Local,
    /// PyTorch knows it, and refuses to mix it with a local tensor.
    DTensor,
    /// The framework knows it, and takes any local tensor beside it to be replicated.
    Global,
}

#[derive(Debug)]
pub struct Step {
    pub expr: ExprId,
    /// Whether it, or the forward step that it undoes, runs ahead of its expr.
    pub is_before: bool,
    pub phase: Phase,
    pub kind: StepKind,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Forward,
    /// A forward step that is run again for the backward pass.
    Recompute,
    Backward,
    /// The sum over tp of a replicated weight's gradient.
    GradientSum,
}

#[derive(Clone, Debug)]
pub enum StepKind {
    /// An input, a weight or a constant.
    Source,
    Op(Mode),
    /// The shards stay, and the job takes them to have the result's layout.
    FromLocal,
    /// The shards stay, and the job forgets their layout.
    ToLocal,
    /// The job does nothing. A line of the config settles the layout, or puts it in doubt.
    Annotate,
    /// Nothing happens in the forward pass. In the backward pass, a hook sums the gradient over tp.
    GradientHook,
    Move(Move),
    /// The gradient of the objective, by an output of the model.
    Seed,
    Gradient(Box<GradientStep>),
    /// The sum of two gradients of one tensor.
    Accumulate,
    /// A sum that the job leaves out, so that it keeps the first of the two.
    MissingSum,
}

/// The backward pass of one op. Its inputs are the gradients of the results in `given`, and then the
/// operands that it reads. Its outputs are the gradients of the operands in `wanted`.
#[derive(Clone, Debug)]
pub struct GradientStep {
    pub mode: Mode,
    /// The op's latest run, if its layer is recomputed as far as that.
    pub forward: StepId,
    /// All operands, in their latest copies.
    pub operands: Vec<ValueId>,
    pub given: Vec<usize>,
    pub wanted: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// The kernel knows where its shards lie.
    Placed,
    /// It runs on local tensors.
    Local,
    /// PyTorch raises, for this reason.
    Refused(&'static str),
}

#[derive(Clone, Debug)]
pub struct Move {
    pub exchange: Exchange,
    /// Empty between stages.
    pub axes: AxisSet,
    pub why: Why,
    /// It travels in the same collective as an earlier move, as FSDP sends a layer's weights.
    pub is_bundled: bool,
}

#[derive(Clone, Debug)]
pub enum Why {
    Asked(Arc<Location>),
    /// A styled module is given a DTensor in another layout than its `input`.
    StyleNeeds(Arc<Location>),
    /// The op needs this operand in another layout.
    Operand(usize, Option<Obstacle>),
    Fsdp,
    Pipeline,
    /// Context parallel keeps the rank's part of the sequence.
    Sequence,
    /// Attention crosses the ranks that share a sequence.
    Context(ContextMethod),
    /// Tokens go to their experts' ranks, or come back.
    Routed,
    /// The ranks tell each other how many tokens are coming for each of so many experts.
    TokenCounts(usize),
    /// It takes a gradient back through this forward move.
    Undoes(StepId),
    /// The next backward step needs the gradient in another layout.
    GradientNeeds,
    /// Ranks that hold the same weight each have a part of its gradient.
    WeightGradient,
}

impl Value {
    pub fn is_trained(&self) -> bool {
        self.trained_weight.is_some()
    }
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

    pub fn gradient_of(&self, value: ValueId) -> Option<ValueId> {
        *self.gradients.get(value.0)?
    }

    pub fn forward(&self) -> &[Step] {
        &self.steps[..self.forward_len]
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
    /// It changes what the job or we know of a tensor, and no shard.
    pub fn is_boundary(&self) -> bool {
        matches!(
            self.kind,
            StepKind::FromLocal | StepKind::ToLocal | StepKind::Annotate | StepKind::GradientHook
        )
    }

    pub fn as_move(&self) -> Option<&Move> {
        match &self.kind {
            StepKind::Move(movement) => Some(movement),
            _ => None,
        }
    }
}
