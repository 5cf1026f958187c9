//! A plan laid over a traced model: its layouts, collectives and faults. No I/O.
//!
//! ```text
//! PlanSpec --annotate--> Annotations --propagate--> Flow --differentiate--> Flow of the step
//!                 \--------------------------\-------------------------\--> faults --> findings
//! ```

mod annotate;
mod collective;
mod compare;
mod deployment;
mod differentiate;
mod experts;
mod export;
mod fault;
mod flow;
mod inferred;
mod point;
mod propagate;
mod reasons;
mod solve;
mod spec;
mod tensor;

use std::collections::HashMap;
use std::sync::Arc;

pub use annotate::PlannedOp;
pub use collective::Collective;
pub use deployment::Deployment;
pub use differentiate::Objective;
pub use experts::ExpertLayout;
pub use flow::{
    Flow, GradientStep, Mode, Move, Phase, Step, StepId, StepKind, Tracking, Value, ValueId, Why,
};
pub use point::{FlowPoint, Mark, is_plumbing};
pub use spec::{ExpertExchange, Glob, MemorySpec, Optimizer, PlanSpec};
pub use tensor::{PlannedTensor, TensorKind};

use self::annotate::{Annotations, Entries};
use self::fault::Finding;
use crate::diagnostic::{Diagnostic, Location, Problems, Result};
use crate::graph::{Action, ExprId, Graph};
use crate::layout::{Layout, Mesh, Sharding, Stages, Topology};
use crate::models::Plans;

#[derive(Debug)]
pub struct Plan {
    deployment: Deployment,
    pub spec: Arc<PlanSpec>,
    pub annotations: Annotations,
    pub flow: Flow,
    findings: Vec<Finding>,
    backward_points: point::BackwardPoints,
}

/// What a plan is laid over.
pub struct Job<'a> {
    pub graph: Arc<Graph>,
    pub plans: Option<&'a Plans>,
    pub microbatches: usize,
    /// For a model that gives logits, whether each position predicts the next label.
    pub is_causal: Option<bool>,
    pub topology: Topology,
    pub inputs: InputLayout<'a>,
}

/// Gives the layout that a batch field brings into the model input of its name and shape, and the
/// line that places the field.
pub type InputLayout<'a> = &'a dyn Fn(&str, &[usize]) -> (Result<Sharding>, Option<Location>);

impl std::ops::Deref for Plan {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

impl Default for Plan {
    fn default() -> Self {
        Self::empty(Topology {
            framework: Default::default(),
            mesh: Mesh::single(),
            stages: Stages::unknown_layers(1),
        })
    }
}

impl Plan {
    pub fn new(spec: Arc<PlanSpec>, job: Job, problems: &mut Problems) -> Self {
        let has_tp = job.topology.mesh.tensor_axis().is_some();
        let entries = Entries::new(&spec, job.plans, has_tp, problems);
        let cuts = annotate::cuts(&job.graph, &job.topology.mesh.without_pp(), &spec, &entries);
        let ep = spec.parallel.ep.as_deref().copied().unwrap_or(1);
        let on = Deployment::new(job.graph.clone(), job.topology.clone(), &cuts, ep);
        let (annotations, of_spec) = annotate::annotate(&on, &spec, entries, &job, problems);
        let (forward, of_forward) = propagate::propagate(&on, &spec, &annotations);
        let (flow, of_backward) =
            differentiate::differentiate(&on, &spec, &annotations, forward, job.is_causal);
        let faults = of_spec.into_iter().chain(of_forward).chain(of_backward);
        let findings = fault::findings(&on, &annotations, &flow, faults);
        problems.extend(findings.iter().map(|finding| finding.diagnostic.clone()));
        Self {
            deployment: on,
            spec,
            annotations,
            flow,
            findings,
            backward_points: Default::default(),
        }
    }

    /// On one rank, with nothing sharded.
    pub fn unsharded(graph: Arc<Graph>) -> Self {
        let topology = Self::default().topology.clone();
        let (submesh, framework) = (topology.stage_submesh(0), topology.framework);
        let whole = |_: &str, shape: &[usize]| {
            let layout = Layout::replicated(shape.len());
            (
                Ok(Sharding { shape: shape.to_vec(), layout, submesh: submesh.clone(), framework }),
                None,
            )
        };
        let job =
            Job { graph, plans: None, microbatches: 1, is_causal: None, topology, inputs: &whole };
        Self::new(Arc::default(), job, &mut Problems::default())
    }

    pub fn empty(topology: Topology) -> Self {
        Self {
            deployment: Deployment::new(Arc::default(), topology, &[], 1),
            spec: Arc::default(),
            annotations: Annotations::default(),
            flow: Flow::default(),
            findings: Vec::new(),
            backward_points: Default::default(),
        }
    }

    /// The first output of a module's last call, or that of an expr. `""` is the model.
    pub fn output_of(&self, name: &str) -> Option<ValueId> {
        let graph = &self.graph;
        let is_call =
            |action: &Action| matches!(action, Action::Module { path, .. } if path == name);
        let call = graph.exprs().rfind(|(_, expr)| is_call(&expr.action)).map(|(id, _)| id);
        let outputs = if name.is_empty() {
            &graph.outputs
        } else {
            &graph.expr(call.or_else(|| graph.find(name))?).outputs
        };
        self.flow.of_node(*outputs.first()?)
    }

    /// Each finding that is about an expr, beside that expr.
    pub fn marks(&self) -> impl Iterator<Item = (ExprId, &Diagnostic)> {
        let Annotations { by_node, by_expr, bad_styles, .. } = &self.annotations;
        let tensors = by_node
            .iter()
            .map(|(&node, tensor)| (self.graph.node(node).producer, &tensor.findings));
        let written = tensors.chain(by_expr.iter().map(|(&id, op)| (id, &op.findings)));
        let written =
            written.flat_map(|(id, findings)| findings.iter().map(move |finding| (id, finding)));
        let inferred = self
            .findings
            .iter()
            .flat_map(|finding| finding.exprs.iter().map(|&id| (id, &finding.diagnostic)));
        written.chain(bad_styles.iter().map(|(id, fault)| (*id, fault))).chain(inferred)
    }

    /// The findings on the backward pass, each beside a step whose result it spoils.
    pub fn backward_marks(&self) -> impl Iterator<Item = (StepId, &Diagnostic)> {
        self.findings
            .iter()
            .flat_map(|finding| finding.shows_at.iter().map(|&step| (step, &finding.diagnostic)))
    }

    /// For each place on the pipeline's axis, the first error on an expr that runs there.
    pub fn errors_along_pipeline(&self) -> HashMap<usize, &Diagnostic> {
        let of_expr = |id: ExprId| self.flow.of_node(*self.graph.expr(id).outputs.first()?);
        let forward =
            self.marks().filter(|(_, it)| it.is_error()).map(|(id, it)| (of_expr(id), it));
        let backward =
            self.backward_marks().map(|(id, it)| (self.flow.step(id).outputs.first().copied(), it));
        let mut errors = HashMap::new();
        for (value, error) in forward.chain(backward).filter(|(_, it)| it.is_error()) {
            let stage = value.map_or(0, |value| self.flow.value(value).stage);
            errors.entry(self.topology.stages.pp_coord(stage)).or_insert(error);
        }
        errors
    }

    /// The finding which says that a step will go wrong.
    pub fn foretold(&self, step: StepId) -> Option<&Diagnostic> {
        let at_step = self.backward_marks().find(|(spoiled, _)| *spoiled == step);
        let expr = self.flow.step(step).expr;
        let at_expr = || self.marks().find(|(id, finding)| *id == expr && finding.is_error());
        at_step.map(|(_, finding)| finding).or_else(|| Some(at_expr()?.1))
    }

    /// The entry that lays out `name`, or else the nearest module around it.
    pub fn line_of(&self, name: &str) -> Option<&Location> {
        let around = std::iter::successors(Some(name), |path| Some(path.rsplit_once('.')?.0));
        let weight = format!("{name}.weight");
        around.chain([&weight[..]]).find_map(|name| Some(self.annotations.entries.last(name)?.at()))
    }
}

#[cfg(test)]
mod tests;
