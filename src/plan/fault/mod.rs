//! What can be wrong with a plan, as facts. They are worded here, and their repeats are merged.

mod of_flow;
mod of_groups;
mod of_operands;
mod of_spec;

use std::collections::HashSet;
use std::ops::Range;

use indexmap::IndexMap;

use super::Deployment;
use super::annotate::{Annotations, Tie};
use super::flow::{Flow, StepId, ValueId};
use super::spec::StyleKind;
use crate::diagnostic::{Code, Diagnostic, Location, Subject, words};
use crate::graph::{ExprId, Node};
use crate::layout::{Layout, MeshAxis, Placement, Submesh};

#[derive(Clone, Debug)]
pub enum Fault {
    Spec(SpecFault),
    Operands(OperandFault),
    Flow(FlowFault),
}

/// It shows before any layout is propagated.
#[derive(Clone, Debug)]
pub enum SpecFault {
    StylesWithoutTp,
    /// `parallelize_module` takes `**` for `*`.
    CrossingGlob,
    TwoStyles(ExprId),
    ShardedConv1d(ExprId),
    TiedLayouts(Tie, [String; 2]),
    Untied(Tie),
    Retied(Tie),
    TiedAcrossStages(Tie),
    FsdpDtypes([Node; 2]),
    /// This weight stays a local tensor.
    MixedParameters(Node),
    /// This key of `[parallel]` is set without FSDP.
    NeedsFsdp(&'static str),
    IdleAxis(MeshAxis),
    /// `colwise` names this weight, whose halves are gate and up.
    ScrambledExperts(Node),
    /// Tokens are dispatched, but this weight keeps all of its experts on every rank.
    ExpertsKept(Node),
    NoExpertGroup,
    NoExperts,
    /// `sizes` would work in place of `ranks`.
    ExpertGroup {
        fault: GroupFault,
        ranks: usize,
        sizes: Vec<usize>,
    },
    NoContextAxis,
    ContextLength {
        length: usize,
        pieces: usize,
        is_balanced: bool,
    },
    NotBalanced,
    /// This weight's hook sums the gradients of earlier microbatches again.
    SummedAgain(Node),
    /// This key of the model's config.
    BreaksTransformers(&'static str),
}

/// Why an expert group cannot have its size.
#[derive(Clone, Copy, Debug)]
pub enum GroupFault {
    /// It does not divide this many.
    Experts(usize),
    Mesh,
    Masked,
    Transformers,
}

/// One of an op's operands, and what tp does to it.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub operand: usize,
    pub value: ValueId,
    pub placement: Placement,
}

/// An op gets local tensors that it cannot compute on as they are.
#[derive(Clone, Debug)]
pub enum OperandFault {
    Mixed {
        dtensor: Held,
        local: Held,
    },
    TakenAsReplicated(Held),
    OffsetLost(Held),
    Nonlinear(Held),
    NeedsWholeDim(Held),
    SplitsParts(Held),
    SegmentsDiffer(Held),
    AddedToPartial {
        partial: Held,
        added: Held,
    },
    BiasRepeated(Held),
    /// `is_reduced` if tp shards a dim that the op sums over.
    Disagree {
        pair: [Held; 2],
        is_reduced: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub query: usize,
    pub shared: usize,
    /// The axis, of the mesh as it is written, that does not divide them.
    pub axis: MeshAxis,
}

/// A style takes a local tensor for what it is not.
#[derive(Clone, Debug)]
pub enum Belief {
    Placement {
        believed: Placement,
        truth: Placement,
        style: StyleKind,
        is_lookup: bool,
        is_last_dim: bool,
    },
    Segments,
    EvenShards {
        dim: usize,
        size: usize,
        pieces: usize,
        lengths: [usize; 2],
    },
}

#[derive(Clone, Debug)]
pub enum FlowFault {
    HeadsSplit(Heads),
    FalseBelief {
        belief: Belief,
        is_input: bool,
    },
    /// The model reads the sequence's length from a shard.
    LocalLength,
    LocalOutput(Placement),
    /// A view names the size of this dim of its result, which is sharded.
    FixedView(usize),
    MadePartial([Layout; 2]),
    /// The framework cannot give a tensor the layout that is asked for.
    Impossible(Diagnostic),
    CostlyReshard {
        steps: Range<usize>,
        costly: StepId,
        heads: Option<Heads>,
    },
    WrongStage {
        value: ValueId,
        stage: usize,
    },
    ForeignRanks(Submesh),
    UnknownOp {
        is_sharded: bool,
    },
    /// A `replicated` operand meets a `sharded` one. The missing sum may spoil `earlier` weights too.
    GradientPartial {
        replicated: Held,
        sharded: Held,
        spoils_earlier: bool,
    },
    GradientOvercounted(Node),
    /// Ulysses cannot deal out the query and KV heads that a tp rank has.
    ContextHeads {
        query: usize,
        shared: usize,
    },
    GradientUnknown,
    /// These trained weights reach no output.
    NoGradient(Vec<Node>),
}

/// A fault, and where it is.
#[derive(Debug)]
pub struct Found {
    pub fault: Fault,
    pub expr: Option<ExprId>,
    /// The line to change.
    pub at: Option<Location>,
    /// For a fault of the backward pass, the steps whose results it spoils.
    pub shows_at: Vec<StepId>,
}

/// One worded fault, and each place where it shows.
#[derive(Debug)]
pub struct Finding {
    pub diagnostic: Diagnostic,
    pub exprs: Vec<ExprId>,
    pub shows_at: Vec<StepId>,
}

impl Found {
    pub fn at(fault: SpecFault, at: &Location) -> Self {
        Self { at: Some(at.clone()), ..fault.into() }
    }

    pub fn in_expr(fault: impl Into<Fault>, expr: ExprId, at: Option<Location>) -> Self {
        Self { fault: fault.into(), expr: Some(expr), at, shows_at: Vec::new() }
    }
}

impl From<SpecFault> for Found {
    fn from(fault: SpecFault) -> Self {
        Self { fault: Fault::Spec(fault), expr: None, at: None, shows_at: Vec::new() }
    }
}

impl From<OperandFault> for Fault {
    fn from(fault: OperandFault) -> Self {
        Self::Operands(fault)
    }
}

impl From<FlowFault> for Fault {
    fn from(fault: FlowFault) -> Self {
        Self::Flow(fault)
    }
}

/// What the words are drawn from.
struct Wording<'a> {
    on: &'a Deployment,
    annotations: &'a Annotations,
    flow: &'a Flow,
}

impl Wording<'_> {
    fn name(&self, node: Node) -> &str {
        &self.on.graph.producer(node).name
    }

    fn operand(&self, expr: ExprId, held: Held) -> &str {
        self.on.graph.expr(expr).rule().map_or("", |rule| &rule.operands[held.operand].name)
    }

    /// A glob for the module of `weight`, in every layer.
    fn module_of(&self, weight: Node) -> String {
        words::unnumbered(self.on.graph.module_path(self.on.graph.node(weight).producer))
    }

    /// With the name of what it is about, which is the same for its repeats but for layer numbers.
    fn in_expr(&self, fault: &Fault, id: ExprId) -> (Diagnostic, &str) {
        let (graph, expr) = (&self.on.graph, self.on.graph.expr(id));
        let diagnostic = match fault {
            Fault::Spec(fault) => self.of_spec(fault),
            Fault::Operands(fault) => self.of_operands(fault, id),
            Fault::Flow(fault) => self.of_flow(fault, id),
        };
        let about = expr
            .parent
            .filter(|_| diagnostic.code == Code::HeadsSplit)
            .map_or(expr, |call| graph.expr(call));
        let subject = if expr.op().is_some() { Subject::Op } else { Subject::Tensor };
        (diagnostic.context(&about.name).about(subject(expr.name.clone())), &about.name)
    }
}

pub fn findings(
    on: &Deployment,
    annotations: &Annotations,
    flow: &Flow,
    faults: impl Iterator<Item = Found>,
) -> Vec<Finding> {
    let (wording, mut merged) = (Wording { on, annotations, flow }, IndexMap::new());
    for Found { fault, expr, at, shows_at } in faults {
        let (diagnostic, about) = match (&fault, expr) {
            (_, Some(expr)) => {
                let (diagnostic, about) = wording.in_expr(&fault, expr);
                (diagnostic, words::unnumbered(about))
            }
            (Fault::Spec(fault), None) => {
                let diagnostic = wording.of_spec(fault);
                (diagnostic.clone(), diagnostic.message)
            }
            (_, None) => continue,
        };
        let finding = merged.entry((diagnostic.code, about)).or_insert_with(|| Finding {
            diagnostic: at.iter().fold(diagnostic, Diagnostic::at),
            exprs: Vec::new(),
            shows_at: Vec::new(),
        });
        finding.exprs.extend(expr);
        finding.shows_at.extend(shows_at);
    }
    let mut findings = one_for_each_line(on, annotations, merged.into_values());
    for finding in &mut findings {
        let layers: HashSet<_> =
            finding.exprs.iter().map(|&expr| on.graph.expr(expr).layer).collect();
        if layers.len() > 1 {
            finding.diagnostic.message += &format!(" (in {})", words::count(layers.len(), "layer"));
        }
    }
    findings
}

/// One line is one mistake. The first finding on it stays, so a forward one beats the gradients'.
fn one_for_each_line(
    on: &Deployment,
    annotations: &Annotations,
    all: impl Iterator<Item = Finding>,
) -> Vec<Finding> {
    let (mut kept, mut lines) = (Vec::<Finding>::new(), IndexMap::<_, usize>::new());
    for finding in all {
        let Diagnostic { code, location, severity, .. } = &finding.diagnostic;
        let repeats = matches!(
            code,
            Code::LayoutMismatch | Code::GradPartial | Code::HeadsSplit | Code::CostlyReshard
        );
        let line = location.as_ref().filter(|_| repeats).map(|at| {
            // A standard plan is many entries on one line.
            let call = on
                .graph
                .expr(finding.exprs[0])
                .parent
                .filter(|_| annotations.entries.is_preset(at));
            let block = call.map(|call| words::unnumbered(on.graph.module_path(call)));
            (
                at.to_string(),
                at.excerpt.as_ref().map(|it| (it.text.clone(), it.span.clone())),
                *severity as u8,
                block,
            )
        });
        match line
            .map(|line| *lines.entry(line).or_insert(kept.len()))
            .and_then(|first| kept.get_mut(first))
        {
            Some(first) => first.shows_at.extend(finding.shows_at),
            None => kept.push(finding),
        }
    }
    kept
}
