//! What a spec says of each tensor, module and op, before anything is propagated.

mod context;
mod entries;
mod experts;
mod ops;
mod parameters;
mod styled;
mod styled_weights;
mod tensors;
mod ties;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use entries::Entries;
use foldhash::fast::RandomState;
pub use ops::{PlannedOp, unannotated_op};
pub use styled::StyledModule;
pub use tensors::unannotated_tensor;
pub use ties::{Tie, TieKind};

use super::fault::Found;
use super::spec::PlanSpec;
use super::{Deployment, Job, PlannedTensor};
use crate::diagnostic::{Diagnostic, Location, Problems};
use crate::graph::{ExprId, Graph, Node};
use crate::layout::{AxisSet, Mesh, MeshAxis, Split};

#[derive(Debug, Default)]
pub struct Annotations {
    /// The inputs, the weights, and whatever else the spec annotates or declares.
    pub tensors: Vec<Arc<PlannedTensor>>,
    pub(super) by_node: tensors::ByNode,
    /// The ops that the spec annotates or declares.
    pub ops: Vec<Arc<PlannedOp>>,
    pub(super) by_expr: HashMap<ExprId, Arc<PlannedOp>>,
    pub(super) entries: Entries,
    pub(super) styled: HashMap<ExprId, StyledModule, RandomState>,
    pub(super) bad_styles: Vec<(ExprId, Diagnostic)>,
    /// The axes over which weights are sharded between uses.
    pub fsdp: AxisSet,
    pub ties: Vec<Tie>,
    /// The weights whose experts are dealt out over the expert group.
    pub(super) dealt_experts: HashSet<Node>,
    /// The tensors whose gradients a hook sums over tp, with the line of its style.
    pub(super) gradient_hooks: HashMap<Node, Arc<Location>>,
    /// Under context parallel, the input whose dim 1 is sharded, and how.
    pub sequence: Option<(Node, Split)>,
}

/// The sub-axes that the plan needs, as for [`Mesh::cut_at`].
pub fn cuts(
    graph: &Graph,
    grid: &Mesh,
    spec: &PlanSpec,
    entries: &Entries,
) -> Vec<(MeshAxis, usize)> {
    styled::cuts(graph, grid, entries).into_iter().chain(context::cut(graph, grid, spec)).collect()
}

/// An entry that cannot be applied goes to `problems`. What the framework would do wrong with the
/// others is a fault.
pub fn annotate(
    on: &Deployment,
    spec: &PlanSpec,
    entries: Entries,
    job: &Job,
    problems: &mut Problems,
) -> (Annotations, Vec<Found>) {
    let fsdp = problems.keep(spec.parallel.fsdp_axes(&on.written_grid)).unwrap_or_default();
    let fsdp: Vec<_> = fsdp.into_iter().flat_map(|axis| on.grid.parts_of(axis)).collect();
    let mut styles = styled::apply(on, &entries, problems);
    let of_weights = styled_weights::apply(on, &entries, &mut styles, problems);
    let of_experts = experts::check_modules(on, &mut styles);
    let inputs = job.inputs;
    let placer =
        tensors::Placer { on, spec, entries: &entries, styles: &styles, fsdp: &fsdp, inputs };
    let (tensors, by_node) = placer.place_all(problems);
    let ops = ops::annotate(on, &spec.ops, &by_node, problems);
    let annotations = Annotations {
        ties: ties::find(on, spec, &by_node),
        tensors,
        by_node,
        by_expr: ops.iter().filter_map(|op| Some((op.expr?, op.clone()))).collect(),
        ops,
        entries,
        dealt_experts: styles.dealt_experts,
        gradient_hooks: styles.gradient_hooks,
        sequence: context::sequence(on, spec, job.is_causal != Some(false)),
        styled: styles.modules,
        bad_styles: styles.faults,
        fsdp: fsdp.into_iter().collect(),
    };
    let faults = [
        styled::faults(on, &annotations),
        ties::faults(on, spec, &annotations),
        parameters::faults(on, spec, &annotations),
        parameters::of_transformers(on, spec, &annotations, job),
        context::faults(on, spec, &annotations),
        experts::faults(on, spec, &annotations),
        of_weights,
        of_experts,
    ];
    (annotations, faults.into_iter().flatten().collect())
}

impl Annotations {
    pub fn tensor(&self, node: Node) -> Option<&PlannedTensor> {
        self.by_node.get(&node).map(|tensor| &**tensor)
    }

    pub fn op(&self, id: ExprId) -> Option<&PlannedOp> {
        self.by_expr.get(&id).map(|op| &**op)
    }

    /// The axes over which this weight is sharded between uses.
    pub fn fsdp_of(&self, on: &Deployment, weight: Node) -> AxisSet {
        if self.dealt_experts.contains(&weight) {
            self.fsdp.minus(on.expert_axes)
        } else {
            self.fsdp
        }
    }

    /// Whether a weight is another name for one that is held already.
    pub fn is_alias(&self, weight: Node) -> bool {
        self.ties.iter().any(|tie| tie.weight == weight && tie.kind == TieKind::Shared)
    }
}
