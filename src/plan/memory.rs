//! What each rank holds while it trains. `docs/plans.md` has the method.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::flow::{StepKind, ValueId};
use super::{Plan, PlanConfig};
use crate::config::{FromValue, Kind, Section, Value};
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result, Severity, Subject, words};
use crate::graph::{ATTENTION, ExprId, Linearity};
use crate::layout::{AxisRole, Mesh, Placement, Sharding, Submesh};

/// `[memory]`.
#[derive(Clone, Debug, Default)]
pub struct MemoryConfig {
    pub device_size: Option<Located<usize>>,
    pub optimizer: Optimizer,
    pub shards_optimizer: bool,
    pub recomputes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Optimizer {
    #[default]
    Adam,
    Momentum,
    Sgd,
}

#[derive(Clone, Debug)]
pub struct Memory {
    pub config: MemoryConfig,
    mesh: Mesh,
    /// Tensors that are cut alike are one entry, with what one element of each takes in all.
    held: IndexMap<Held, Usage>,
}

/// With whether each position holds its shard, if not all do.
type Held = (Sharding, Option<Vec<bool>>);

/// In bytes, but for `params`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub params: usize,
    pub weights: usize,
    pub gradients: usize,
    pub optimizer: usize,
    /// An estimate, with the weights that are gathered for one layer.
    pub activations: usize,
}

impl MemoryConfig {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Self> {
        let section = root.section(
            "memory",
            &["device_size", "optimizer", "shard_optimizer", "recompute"],
            problems,
        )?;
        let size = |value: &Value| {
            let parsed = match &value.kind {
                // A bare number would be bytes, which nobody means.
                Kind::Text(text) if text.ends_with(char::is_alphabetic) => {
                    text.parse::<bytesize::ByteSize>().ok()
                }
                _ => None,
            };
            let bytes = parsed.map(|size| size.as_u64() as usize).filter(|&bytes| bytes > 0);
            Ok(Located::new(
                bytes.ok_or_else(|| value.expected("a size with its unit, such as \"80 GiB\""))?,
                &value.at,
            ))
        };
        Ok(Self {
            device_size: section.value("device_size").map(size).transpose()?,
            optimizer: section.get("optimizer")?.unwrap_or_default(),
            shards_optimizer: section.get("shard_optimizer")?.unwrap_or(false),
            recomputes: section.get("recompute")?.unwrap_or(false),
        })
    }
}

impl Optimizer {
    /// Its state is f32, and so is the master copy that a narrower weight needs.
    fn bytes_for(self, weight: usize) -> usize {
        let moments = match self {
            Self::Adam => 2,
            Self::Momentum => 1,
            Self::Sgd => 0,
        };
        weight.max(4) * (moments + usize::from(weight < 4))
    }
}

impl FromValue for Optimizer {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[
            ("adamw", Self::Adam),
            ("adam", Self::Adam),
            ("momentum", Self::Momentum),
            ("sgd", Self::Sgd),
        ])
    }
}

impl Usage {
    pub fn parts(&self) -> [(&'static str, usize); 4] {
        [
            ("weights", self.weights),
            ("gradients", self.gradients),
            ("optimizer", self.optimizer),
            ("activations", self.activations),
        ]
    }

    pub fn total(&self) -> usize {
        self.parts().iter().fold(0, |sum, (_, bytes)| bytes.saturating_add(sum))
    }

    fn add(&mut self, each: &Self, times: usize) {
        let add =
            |sum: &mut usize, each: usize| *sum = sum.saturating_add(each.saturating_mul(times));
        add(&mut self.params, each.params);
        add(&mut self.weights, each.weights);
        add(&mut self.gradients, each.gradients);
        add(&mut self.optimizer, each.optimizer);
        add(&mut self.activations, each.activations);
    }
}

impl Memory {
    pub(super) fn empty(mesh: &Mesh) -> Self {
        Self { config: MemoryConfig::default(), mesh: mesh.clone(), held: IndexMap::new() }
    }

    pub(super) fn of(plan: &Plan, config: &PlanConfig, micro_batches: usize) -> Self {
        let mut memory = Self { config: config.memory.clone(), ..Self::empty(&plan.topology.mesh) };
        memory.add_weights(plan);
        memory.add_activations(plan, micro_batches);
        memory
    }

    fn add_weights(&mut self, plan: &Plan) {
        let shards_optimizer = self.config.shards_optimizer;
        for weight in plan.graph.weights.iter().filter(|weight| !weight.is_buffer) {
            let Some(tensor) = plan.annotated_tensor(weight.node) else { continue };
            if plan.is_held_with_twin(weight) {
                continue;
            }
            let sharding = tensor.sharding.clone().unwrap_or_else(|| plan.replicated(tensor));
            let bytes = tensor.dtype.map_or(0, |dtype| dtype.size());
            let mut state = sharding.clone();
            if shards_optimizer && state.grid() == &plan.grid && !state.shape.is_empty() {
                let unused = |&axis: &_| sharding.layout.placement(axis) == Placement::Replicate;
                state.layout.dims[0]
                    .axes
                    .extend(plan.grid.axes_with(AxisRole::Data).filter(unused));
            }
            let if_trained = |bytes| if weight.is_frozen { 0 } else { bytes };
            let optimizer = if_trained(self.config.optimizer.bytes_for(bytes));
            self.held
                .entry((state, tensor.holders()))
                .or_default()
                .add(&Usage { optimizer, ..Usage::default() }, 1);
            let each = Usage {
                params: 1,
                weights: if tensor.is_offloaded() { 0 } else { bytes },
                gradients: if_trained(bytes),
                ..Usage::default()
            };
            self.held.entry((sharding, tensor.holders())).or_default().add(&each, 1);
        }
    }

    fn add_activations(&mut self, plan: &Plan, micro_batches: usize) {
        let (graph, flow, stages) =
            (&plan.graph, &plan.flow, self.mesh.size_of(AxisRole::Pipeline));
        // Under a 1F1B schedule, an earlier stage has more batches under way.
        let in_flight = |stage: usize| micro_batches.clamp(1, stages - stage);
        let mut first_layers: HashMap<usize, ExprId> = HashMap::new();
        // For each tensor, on each stage, how many of it are alive at the peak.
        let mut kept: IndexMap<(ValueId, usize), usize> = IndexMap::new();
        let mut entered = HashSet::new();
        for step in flow.steps.iter().filter(|step| matches!(step.kind, StepKind::Op(_))) {
            let (Some((op, rule)), Some(&output)) =
                (graph.expr(step.expr).op(), step.outputs.first())
            else {
                continue;
            };
            let (stage, layer) = (flow.value(output).stage, graph.layer_call(step.expr));
            let stands_for_all =
                layer.is_none_or(|layer| *first_layers.entry(stage).or_insert(layer) == layer);
            let is_recomputed = layer.is_some() && self.config.recomputes;
            let copies = if is_recomputed { usize::from(stands_for_all) } else { in_flight(stage) };
            let mut keep = |value, copies: usize| {
                let count = kept.entry((storage(plan, value), stage)).or_default();
                *count = copies.max(*count);
            };
            if let Some(call) = layer.filter(|&call| is_recomputed && entered.insert(call)) {
                let input =
                    graph.expr(call).args.all_nodes().first().and_then(|&node| flow.of_node(node));
                input.into_iter().for_each(|input| keep(input, in_flight(stage)));
            }
            let trained = |index: usize| flow.value(step.inputs[index]).is_trained;
            for (index, (operand, &input)) in rule.operands.iter().zip(&step.inputs).enumerate() {
                // An operand is needed for another's gradient, or for its own if the op is not
                // linear.
                let mut others = (0..step.inputs.len()).filter(|&other| other != index);
                let is_needed = match operand.linearity {
                    Linearity::None => flow.value(output).is_trained,
                    Linearity::Scales => others.any(|other| {
                        trained(other) && rule.operands[other].linearity != Linearity::Adds
                    }),
                    Linearity::Adds => false,
                };
                let root = storage(plan, input);
                if !graph.is_attribute(flow.value(root).node) {
                    keep(input, if is_needed { copies } else { 0 });
                } else if flow.step(flow.value(root).step).as_move().is_some() {
                    keep(input, usize::from(stands_for_all));
                }
            }
            if op == ATTENTION {
                keep(output, copies);
            }
        }
        for output in graph.outputs.iter().filter_map(|&node| flow.of_node(node)) {
            kept.entry((storage(plan, output), flow.value(output).stage)).or_insert(1);
        }
        let mut alike: IndexMap<_, usize> = IndexMap::new();
        for (&(value, stage), copies) in kept.iter().filter(|(_, copies)| **copies > 0) {
            let (value, fact) = (flow.value(value), graph.fact(flow.value(value).node));
            let bytes = copies.saturating_mul(fact.map_or(0, |fact| fact.dtype.size()));
            *alike.entry((graph.shape(value.node), &value.layout, stage)).or_default() += bytes;
        }
        for ((shape, layout, stage), activations) in alike {
            let (submesh, framework) =
                (Submesh::of_stage(&self.mesh, stage), plan.topology.framework);
            let sharding =
                Sharding { shape: shape.to_vec(), layout: layout.clone(), submesh, framework };
            self.held
                .entry((sharding, None))
                .or_default()
                .add(&Usage { activations, ..Usage::default() }, 1);
        }
    }

    pub fn of_rank(&self, rank: usize) -> Usage {
        let mut usage = Usage::default();
        for ((sharding, holders), each) in &self.held {
            let holds = |&position: &usize| holders.as_ref().is_none_or(|it| it[position]);
            if let Some(position) = sharding.submesh.position_of(rank).filter(holds) {
                usage.add(each, sharding.elements_at(position));
            }
        }
        usage
    }

    /// Each stage's fullest rank, and what it holds. Without a mask, that is its first.
    pub fn of_stages(&self) -> Vec<(usize, Usage)> {
        let has_masks = self.held.keys().any(|(_, holders)| holders.is_some());
        let fullest = |stage| {
            let ranks = Submesh::of_stage(&self.mesh, stage);
            let candidates = ranks.ranks().take(if has_masks { usize::MAX } else { 1 });
            let usages = candidates.map(|rank| (rank, self.of_rank(rank)));
            usages.min_by_key(|(_, usage)| std::cmp::Reverse(usage.total()))
        };
        (0..self.mesh.size_of(AxisRole::Pipeline)).filter_map(fullest).collect()
    }

    pub fn fullest(&self) -> (usize, Usage) {
        self.of_stages()
            .into_iter()
            .rev()
            .max_by_key(|(_, usage)| usage.total())
            .unwrap_or_default()
    }

    /// The weights' elements on each rank.
    pub fn rank_params(&self) -> Vec<usize> {
        let mut all = vec![0usize; self.mesh.ranks()];
        for ((sharding, holders), each) in self.held.iter().filter(|(_, each)| each.params > 0) {
            let even = sharding.uneven_dim().is_none().then(|| sharding.elements_at(0));
            let holds = |(at, _): &(usize, usize)| holders.as_ref().is_none_or(|it| it[*at]);
            for (position, rank) in sharding.submesh.ranks().enumerate().filter(holds) {
                let elements = even.unwrap_or_else(|| sharding.elements_at(position));
                all[rank] = all[rank].saturating_add(elements.saturating_mul(each.params));
            }
        }
        all
    }

    pub fn verdict(&self) -> Option<Diagnostic> {
        let (size, (rank, usage)) = (self.config.device_size.as_ref()?, self.fullest());
        let states = self
            .of_stages()
            .into_iter()
            .rev()
            .map(|(rank, usage)| (rank, usage.total() - usage.activations.min(usage.total())));
        let (message, severity, help) = match states.max_by_key(|(_, bytes)| *bytes)? {
            (rank, state) if state > size.value => (
                format!(
                    "rank {rank} needs {} for weights, gradients and optimizer state alone",
                    words::bytes(state)
                ),
                Severity::Error,
                "set fsdp = true under [parallel], or use more ranks",
            ),
            _ if usage.total() > size.value => (
                format!(
                    "rank {rank} needs about {}, of which {} are estimated activations",
                    words::bytes(usage.total()),
                    words::bytes(usage.activations)
                ),
                Severity::Warning,
                "use a smaller batch, the sequence plan, or recompute = true under [memory]",
            ),
            _ => return None,
        };
        let message = format!("{message}, and the device has {}", words::bytes(size.value));
        Some(
            Diagnostic::new(Code::OverMemory, message)
                .at(&size.at)
                .about(Subject::Memory)
                .severity(severity)
                .help(help),
        )
    }
}

/// The value whose memory a view or a relabelled tensor shares.
fn storage(plan: &Plan, value: ValueId) -> ValueId {
    let source = |&value: &ValueId| {
        let step = plan.flow.step(plan.flow.value(value).step);
        let is_view = match (&step.kind, plan.graph.expr(step.expr).op()) {
            (StepKind::Op(_), Some((_, rule))) => rule.is_view,
            (kind, _) => matches!(kind, StepKind::Relabel),
        };
        is_view.then(|| step.inputs[0])
    };
    std::iter::successors(Some(value), source).last().unwrap_or(value)
}
