//! What a spec says of each tensor, module and op, before anything is propagated.

mod entries;
mod ops;
mod parameters;
mod styled;
mod tensors;
mod ties;

use std::collections::HashMap;
use std::sync::Arc;

pub use entries::Entries;
pub use ops::{PlannedOp, unannotated_op};
pub use styled::{StyledModule, tp_parts};
pub use tensors::unannotated_tensor;
pub use ties::{Tie, TieKind};

use super::fault::Found;
use super::spec::PlanSpec;
use super::{Deployment, InputLayout, PlannedTensor};
use crate::diagnostic::{Diagnostic, Problems};
use crate::graph::{ExprId, Node};
use crate::layout::AxisSet;

#[derive(Debug, Default)]
pub struct Annotations {
    /// The inputs, the weights, and whatever else the spec annotates or declares.
    pub tensors: Vec<Arc<PlannedTensor>>,
    pub(super) by_node: HashMap<Node, Arc<PlannedTensor>>,
    /// The ops that the spec annotates or declares.
    pub ops: Vec<Arc<PlannedOp>>,
    pub(super) by_expr: HashMap<ExprId, Arc<PlannedOp>>,
    pub(super) entries: Entries,
    pub(super) styled: HashMap<ExprId, StyledModule>,
    pub(super) bad_styles: Vec<(ExprId, Diagnostic)>,
    /// The axes over which weights are sharded between uses.
    pub fsdp: AxisSet,
    pub ties: Vec<Tie>,
}

/// An entry that cannot be applied goes to `problems`. What the framework would do wrong with the
/// others is a fault.
pub fn annotate(
    on: &Deployment,
    spec: &PlanSpec,
    entries: Entries,
    inputs: InputLayout,
    problems: &mut Problems,
) -> (Annotations, Vec<Found>) {
    let fsdp = problems.keep(spec.parallel.fsdp_axes(&on.grid)).unwrap_or_default();
    let styles = styled::apply(on, &entries, problems);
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
        styled: styles.modules,
        bad_styles: styles.faults,
        fsdp: fsdp.into_iter().collect(),
    };
    let faults = [
        styled::faults(on, &annotations),
        ties::faults(on, spec, &annotations),
        parameters::faults(on, spec, &annotations),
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

    /// Whether a weight is another name for one that is held already.
    pub fn is_alias(&self, weight: Node) -> bool {
        self.ties.iter().any(|tie| tie.weight == weight && tie.kind == TieKind::Shared)
    }
}
