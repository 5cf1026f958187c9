//! A plan laid over a traced model: its layouts, collectives, faults and costs. No I/O.

mod annotate;
mod config;
mod export;
mod flow;
mod glob;
mod holders;
mod idle;
mod memory;
mod ops;
mod parallel;
mod parameters;
mod propagate;
mod pytorch;
mod reasons;
mod solve;
mod spot;
mod style;
mod styled;
mod tensors;
mod ties;
mod traffic;

use std::collections::HashMap;
use std::sync::Arc;

pub use config::PlanConfig;
pub use flow::{Flow, Mode, Step, StepId, StepKind, Tracking, Value, ValueId};
pub use glob::Glob;
pub use memory::{Memory, Usage};
pub use ops::PlannedOp;
pub use spot::{Mark, Spot, is_plumbing};
pub use tensors::{PlannedTensor, TensorKind};
pub use traffic::{Tally, Traffic};

use self::config::TensorEntry;
use self::styled::StyledModule;
use crate::diagnostic::{Diagnostic, Location, Problems, Result};
use crate::graph::{Action, ExprId, Graph, Node};
use crate::layout::{Exchange, Mesh, MeshAxis, Sharding, Stages, Submesh, Topology};
use crate::models::{Loss, StandardPlan};

#[derive(Debug)]
pub struct Plan {
    /// Empty where there is no model.
    pub graph: Arc<Graph>,
    pub topology: Topology,
    /// One stage's mesh, which layouts address.
    pub grid: Mesh,
    /// The inputs, the weights, and whatever else the config annotates or declares.
    pub tensors: Vec<Arc<PlannedTensor>>,
    by_node: HashMap<Node, Arc<PlannedTensor>>,
    /// The ops that the config annotates or declares.
    pub ops: Vec<Arc<PlannedOp>>,
    by_expr: HashMap<ExprId, Arc<PlannedOp>>,
    /// The standard plan's, and then the config's own.
    entries: Vec<TensorEntry>,
    styled: HashMap<ExprId, StyledModule>,
    bad_styles: Vec<(ExprId, Diagnostic)>,
    fsdp: Vec<MeshAxis>,
    /// The job ties its weights again after `parallelize_module`.
    reties: bool,
    loss: Option<Loss>,
    pub flow: Flow,
    pub memory: Memory,
    pub traffic: Traffic,
}

/// What a plan is laid over.
pub struct Job<'a> {
    pub graph: Arc<Graph>,
    pub standard_plan: Option<&'a StandardPlan>,
    pub topology: Topology,
    pub inputs: InputLayout<'a>,
    /// How many batches one optimizer step has.
    pub micro_batches: usize,
}

/// Gives the layout that a batch field brings into the model input of its name and shape, and the
/// line that places the field.
pub type InputLayout<'a> = &'a dyn Fn(&str, &[usize]) -> (Result<Sharding>, Option<Location>);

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
    pub fn new(config: &PlanConfig, job: Job, problems: &mut Problems) -> Self {
        let mut plan = Self { graph: job.graph, ..Self::empty(job.topology) };
        plan.entries =
            problems.keep(config.parallel.preset_entries(job.standard_plan)).unwrap_or_default();
        plan.entries.extend(config.tensors.iter().cloned());
        plan.fsdp = problems.keep(config.parallel.fsdp_axes(&plan.grid)).unwrap_or_default();
        (plan.loss, plan.reties) =
            (config.loss(), config.parallel.retie.as_deref() != Some(&false));
        plan.annotate_tensors(config, job.inputs, problems);
        plan.annotate_ops(config, problems);
        problems.extend(plan.idle_axis());
        problems.extend(plan.parameter_faults(config));
        plan.flow = plan.propagate();
        problems.extend(plan.flow.findings.iter().map(|finding| finding.diagnostic.clone()));
        plan.traffic = Traffic::of(&plan);
        plan.memory = Memory::of(&plan, config, job.micro_batches);
        problems.extend(plan.memory.verdict());
        plan
    }

    pub fn empty(topology: Topology) -> Self {
        let (graph, tensors, by_node, ops, by_expr, entries) = Default::default();
        let (styled, bad_styles, fsdp, loss, flow, traffic) = Default::default();
        let (grid, memory) = (topology.mesh.without_pp(), Memory::empty(&topology.mesh));
        Self {
            graph,
            topology,
            grid,
            tensors,
            by_node,
            ops,
            by_expr,
            entries,
            styled,
            bad_styles,
            fsdp,
            reties: true,
            loss,
            flow,
            memory,
            traffic,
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

    pub fn sharding(&self, value: &Value) -> Sharding {
        Sharding {
            shape: self.graph.shape(value.node).to_vec(),
            layout: value.layout.clone(),
            submesh: Submesh::of_stage(&self.topology.mesh, value.stage),
            framework: self.topology.framework,
        }
    }

    /// The bytes of a value's largest shard.
    pub fn local_bytes(&self, value: &Value) -> usize {
        let element = self.graph.fact(value.node).map_or(0, |fact| fact.dtype.size());
        self.sharding(value).elements_at(0).saturating_mul(element)
    }

    /// What the rank with the largest shard puts into a move. A reduce_scatter pads its input.
    pub fn move_bytes(&self, step: &Step) -> usize {
        match step
            .as_move()
            .filter(|movement| movement.exchange == Exchange::ReduceScatter)
            .and_then(|movement| movement.axis)
        {
            Some(axis) => self
                .local_bytes(self.flow.value(step.outputs[0]))
                .saturating_mul(self.grid.size(axis)),
            None => self.local_bytes(self.flow.value(step.inputs[0])),
        }
    }

    /// Each finding that is about an expr, beside that expr.
    pub fn marks(&self) -> impl Iterator<Item = (ExprId, &Diagnostic)> {
        let tensors = self
            .by_node
            .iter()
            .map(|(&node, tensor)| (self.graph.node(node).producer, &tensor.findings));
        let written = tensors.chain(self.by_expr.iter().map(|(&id, op)| (id, &op.findings)));
        let inferred = self
            .flow
            .findings
            .iter()
            .flat_map(|finding| finding.exprs.iter().map(|&id| (id, &finding.diagnostic)));
        let written =
            written.flat_map(|(id, findings)| findings.iter().map(move |finding| (id, finding)));
        written.chain(self.bad_styles.iter().map(|(id, fault)| (*id, fault))).chain(inferred)
    }

    /// The entry that lays out `name`, or else the nearest module around it.
    pub fn line_of(&self, name: &str) -> Option<&Location> {
        let around = std::iter::successors(Some(name), |path| Some(path.rsplit_once('.')?.0));
        let (weight, last) = (format!("{name}.weight"), |name| {
            self.entries.iter().rfind(|entry| entry.key.matches(name)).map(TensorEntry::at)
        });
        around.chain([&weight[..]]).find_map(last)
    }

    /// Stages that do not fit the layers have been reported with the topology.
    fn stage_of_layer(&self, layer: usize) -> usize {
        self.topology.stages.of_layer(layer as i64).unwrap_or(0)
    }

    fn submesh(&self, layer: usize) -> Submesh {
        Submesh::of_stage(&self.topology.mesh, self.stage_of_layer(layer))
    }

    fn is_preset(&self, at: &Location) -> bool {
        self.entries.first().is_some_and(|entry| entry.is_preset && entry.at() == at)
    }

    /// The last entry that names `name`. All that do are marked as `used`.
    fn last_match(&self, name: &str, is_module: bool, used: &mut [bool]) -> Option<usize> {
        let entries = self.entries.iter().enumerate();
        let matching = entries
            .filter(|(_, entry)| (is_module || entry.style.is_none()) && entry.key.matches(name));
        matching.map(|(index, _)| index).inspect(|&index| used[index] = true).last()
    }
}

#[cfg(test)]
mod tests;
