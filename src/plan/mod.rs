//! The config's annotations, laid over a traced model. No I/O.

mod config;
mod glob;
mod ops;
mod tensors;

use std::collections::HashMap;
use std::sync::Arc;

pub use config::PlanConfig;
pub use ops::PlannedOp;
pub use tensors::{PlannedTensor, TensorKind};

use crate::diagnostic::{Code, Diagnostic, Problems, Result};
use crate::graph::{ExprId, Graph, Node};
use crate::layout::{Placement, Sharding, Topology};

#[derive(Debug)]
pub struct Plan {
    /// Empty where there is no model.
    pub graph: Arc<Graph>,
    pub topology: Topology,
    /// The inputs, the weights, and whatever else the config annotates or declares.
    pub tensors: Vec<Arc<PlannedTensor>>,
    by_node: HashMap<Node, Arc<PlannedTensor>>,
    /// The ops that the config annotates or declares.
    pub ops: Vec<Arc<PlannedOp>>,
    by_expr: HashMap<ExprId, Arc<PlannedOp>>,
}

/// Gives the layout that a batch field brings into the model input of its name and shape.
pub type InputLayout<'a> = &'a dyn Fn(&str, &[usize]) -> Result<Sharding>;

impl Plan {
    pub fn new(
        config: &PlanConfig,
        graph: Arc<Graph>,
        topology: Topology,
        inputs: InputLayout,
        problems: &mut Problems,
    ) -> Self {
        let mut plan = Self { graph, ..Self::empty(topology) };
        plan.annotate_tensors(config, inputs, problems);
        plan.annotate_ops(config, problems);
        if plan.by_node.values().any(|tensor| tensor.written.is_some()) {
            let message =
                "each layout in the plan is judged alone; whether they fit together is not checked";
            problems.push(Diagnostic::new(Code::NotPropagated, message));
        }
        plan
    }

    pub fn empty(topology: Topology) -> Self {
        let (graph, tensors, by_node, ops, by_expr) = Default::default();
        Self { graph, topology, tensors, by_node, ops, by_expr }
    }

    fn placement(&self, layer: usize) -> Placement {
        // Stages that do not fit the layers have been reported with the topology.
        self.topology
            .placement(layer as i64)
            .unwrap_or_else(|_| Placement::of_stage(&self.topology.mesh, 0))
    }
}

/// One finding for each code on each line, however many tensors or ops the line matches.
fn report(findings: impl Iterator<Item = Diagnostic>, noun: &str, problems: &mut Problems) {
    let mut groups: indexmap::IndexMap<_, (Diagnostic, usize)> = Default::default();
    for finding in findings {
        let place = finding
            .location
            .as_ref()
            .map(|at| (at.line, at.excerpt.as_ref().map(|e| e.span.clone())));
        groups.entry((finding.code, place)).or_insert((finding, 0)).1 += 1;
    }
    problems.extend(groups.into_values().map(|(first, count)| first.times(count, noun)));
}
