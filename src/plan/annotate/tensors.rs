//! Gives each tensor the layout that the config, a style or its batch field has for it.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::Entries;
use super::styled::Styles;
use super::styled_weights::takes_style;
use super::ties::tied_nodes;
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Subject, grouped, words};
use crate::graph::{Action, ExprKind, Graph, Node};
use crate::layout::{Layout, MeshAxis, Notation, Placement, Sharding, Submesh};
use crate::plan::spec::{PlanSpec, TensorEntry};
use crate::plan::tensor::Origin;
use crate::plan::{Deployment, InputLayout, PlannedTensor, TensorKind};

/// What a plan key can name.
type Target<'a> = (&'a str, Node, TensorKind);
pub type ByNode = HashMap<Node, Arc<PlannedTensor>, RandomState>;

pub struct Placer<'a> {
    pub on: &'a Deployment,
    pub spec: &'a PlanSpec,
    pub entries: &'a Entries,
    pub styles: &'a Styles,
    /// The outermost first.
    pub fsdp: &'a [MeshAxis],
    pub inputs: InputLayout<'a>,
}

/// What lays a tensor out: an entry that names it, or a style on a module around it.
struct Sources<'a> {
    entry: Option<usize>,
    style: Option<&'a (usize, Option<Layout>)>,
    /// They are those of the weight that it is tied to.
    are_twins: bool,
}

impl Placer<'_> {
    pub fn place_all(&self, problems: &mut Problems) -> (Vec<Arc<PlannedTensor>>, ByNode) {
        let (targets, mut is_used) = (targets(&self.on.graph), vec![false; self.entries.all.len()]);
        let twins: HashMap<_, _> =
            tied_nodes(&self.on.graph).flat_map(|(a, b)| [(a, b), (b, a)]).collect();
        let (mut tensors, mut by_node, mut findings) = (Vec::new(), ByNode::default(), Vec::new());
        for &target @ (_, node, _) in &targets {
            let twin = twins.get(&node).copied();
            let sources = self.sources(target, twin, &mut is_used);
            let Some(mut tensor) = self.planned(target, &sources) else { continue };
            tensor.is_trained =
                tensor.is_parameter && ![node].into_iter().chain(twin).any(|it| self.is_frozen(it));
            // A weight that only follows its twin's entry has the same faults again.
            findings.extend(tensor.findings.iter().filter(|_| !sources.are_twins).cloned());
            let tensor = Arc::new(tensor);
            by_node.insert(node, tensor.clone());
            tensors.push(tensor);
        }
        for (entry, _) in self.entries.all.iter().zip(is_used).filter(|(_, is_used)| !is_used) {
            match self.declared(entry, tensors.len()) {
                Some(tensor) => {
                    findings.extend(tensor.findings.clone());
                    tensors.push(Arc::new(tensor));
                }
                None => problems.extend(unmatched(entry, &targets)),
            }
        }
        problems.extend(grouped(findings, "tensor"));
        let weights =
            targets.iter().filter(|(.., kind)| *kind == TensorKind::Weight).map(|(name, ..)| *name);
        let idle = self
            .spec
            .parallel
            .frozen
            .iter()
            .filter(|glob| !weights.clone().any(|name| glob.matches(name)));
        problems.extend(idle.map(|glob| glob.unmatched("weight", weights.clone(), "name a model")));
        (tensors, by_node)
    }

    fn is_frozen(&self, weight: Node) -> bool {
        let (graph, globs) = (&self.on.graph, &self.spec.parallel.frozen);
        graph.weight(weight).is_some_and(|it| it.is_frozen)
            || globs.iter().any(|glob| glob.matches(&graph.producer(weight).name))
    }

    fn sources(
        &self,
        (name, node, kind): Target,
        twin: Option<Node>,
        is_used: &mut [bool],
    ) -> Sources<'_> {
        let is_style = |&index: &usize| self.entries.all[index].style.is_some();
        let mut entry_of = |name| {
            let matching = self.entries.matching(name).filter(|index| {
                kind == TensorKind::Activation
                    || !is_style(index)
                    || takes_style(&self.on.graph, node)
            });
            matching.inspect(|&index| is_used[index] = true).max().filter(|index| !is_style(index))
        };
        let (entry, style) = (entry_of(name), self.styles.weights.get(&node));
        match twin {
            // Tied weights are one tensor, so a layout for either name holds for both.
            Some(twin) if entry.is_none() && style.is_none() => Sources {
                entry: entry_of(&self.on.graph.producer(twin).name),
                style: self
                    .styles
                    .weights
                    .get(&twin)
                    .filter(|_| !self.on.rules().has_local_tensors),
                are_twins: true,
            },
            _ => Sources { entry, style, are_twins: false },
        }
    }

    /// `None` for an activation that no entry names.
    fn planned(
        &self,
        (name, node, kind): Target,
        &Sources { entry, style, .. }: &Sources,
    ) -> Option<PlannedTensor> {
        if entry.is_none() && kind == TensorKind::Activation {
            return None;
        }
        let mut tensor = unannotated_tensor(self.on, node, kind)?;
        let notation = entry.filter(|&index| self.entries.all[index].notation.is_some());
        if let Some(index) = entry {
            self.take_entry(&mut tensor, &self.entries.all[index]);
        }
        match style.filter(|(index, _)| notation.is_none_or(|written| written < *index)) {
            Some((index, layout)) => {
                self.take_style(&mut tensor, &self.entries.all[*index], layout.as_ref())
            }
            None if notation.is_some() => take_notation(&mut tensor),
            None => self.take_default(&mut tensor),
        }
        if tensor.is_parameter {
            self.shard_for_storage(&mut tensor, node);
        }
        Some(with_named_findings(tensor, name))
    }

    /// An entry that names nothing declares a tensor, if it has a plain name and a shape.
    fn declared(&self, entry: &Arc<TensorEntry>, id: usize) -> Option<PlannedTensor> {
        let (name, shape) =
            (&entry.key.text, entry.shape.as_ref().filter(|_| entry.key.is_plain())?);
        let mut tensor = blank(self.on, name, id, 0, shape.value.clone(), TensorKind::Declared);
        self.take_entry(&mut tensor, entry);
        take_notation(&mut tensor);
        Some(with_named_findings(tensor, name))
    }

    /// An input comes as its batch field is laid out, and a weight is replicated.
    fn take_default(&self, tensor: &mut PlannedTensor) {
        match tensor.kind {
            TensorKind::Input => {
                let (sharding, placed_at) = (self.inputs)(&tensor.name, &tensor.sizes());
                tensor.origin = Origin::Field(placed_at);
                match sharding {
                    Ok(sharding) => tensor.set(sharding),
                    Err(fault) => tensor.findings.push(fault),
                }
            }
            TensorKind::Weight => tensor.layout = Some(Layout::replicated(tensor.shape.len())),
            TensorKind::Activation | TensorKind::Declared => {}
        }
    }

    /// `layout` is `None` for a style that is at fault.
    fn take_style(
        &self,
        tensor: &mut PlannedTensor,
        entry: &Arc<TensorEntry>,
        layout: Option<&Layout>,
    ) {
        let mut sharding = self.on.refined(tensor.replicated());
        if let Some(layout) = layout.filter(|_| *sharding.grid() == self.on.grid) {
            sharding.layout = layout.clone();
        }
        let sharding = sharding.coarsened(&self.on.written_grid);
        let faults = judged(&sharding, sharding.split_faults().collect());
        tensor.findings.extend(faults.into_iter().map(|fault| fault.at(entry.at())));
        (tensor.origin, tensor.is_in_doubt) = (Origin::Style(entry.clone()), layout.is_none());
        tensor.set(sharding);
    }

    /// FSDP shards dim 0 of what tensor parallelism has left on the rank.
    fn shard_for_storage(&self, tensor: &mut PlannedTensor, node: Node) {
        let fsdp = self.spec.parallel.fsdp.as_ref().filter(|_| !self.fsdp.is_empty());
        let Some((fsdp, sharding)) = fsdp.and_then(|fsdp| Some((fsdp, tensor.sharding()?))) else {
            return;
        };
        let mut sharding = self.on.refined(sharding);
        if sharding.shape.is_empty() || *sharding.grid() != self.on.grid {
            return;
        }
        let free = self
            .fsdp
            .iter()
            .copied()
            .filter(|&axis| sharding.layout.placement(axis) == Placement::Replicate);
        let free: Vec<_> = free.collect();
        // As in torchtitan, experts that are fewer than the ranks are sharded within.
        let ranks = sharding.pieces(0) * self.on.grid.group_size(free.iter().copied().collect());
        let is_within = self.styles.dealt_experts.contains(&node)
            && sharding.shape.len() > 1
            && sharding.shape[0] < ranks;
        sharding.layout.dims[usize::from(is_within)].axes.extend(free);
        // FSDP pads, so only a split that the framework refuses is a fault.
        let refusal = sharding
            .split_faults()
            .find(Diagnostic::is_error)
            .filter(|_| tensor.findings.is_empty());
        tensor.findings.extend(refusal.map(|fault| fault.at(&fsdp.at)));
        tensor.fsdp_at = Some(fsdp.at.clone());
        tensor.set(sharding.coarsened(&self.on.written_grid));
    }

    /// All of it but its notation.
    fn take_entry(&self, tensor: &mut PlannedTensor, entry: &Arc<TensorEntry>) {
        tensor.entry = Some(entry.clone());
        if let Some(grid) = &entry.process_mesh {
            match Submesh::listed(&self.on.topology.mesh, grid) {
                Ok(submesh) => tensor.submesh = submesh,
                Err(fault) => tensor.findings.push(fault.at(&grid.at)),
            }
        }
        let bad = |message: String, at: &Location| Diagnostic::new(Code::BadValue, message).at(at);
        let bad_mask =
            entry.shard_mask.as_ref().filter(|_| tensor.holders().is_none()).map(|mask| {
                let ranks = words::count(tensor.submesh.grid().ranks(), "rank");
                bad(format!("`shard_mask` needs a 0 or a 1 for each of its {ranks}"), &mask.at)
                    .help("write 1 for a rank that holds the tensor, and 0 for one that does not")
            });
        let bad_device =
            entry.offload_device.as_ref().filter(|_| !tensor.is_offloaded()).map(|device| {
                bad(format!("a tensor cannot be offloaded to `{}`", device.value), &device.at)
                    .help("write \"cpu\"")
            });
        let other_shape = entry.shape.as_ref().filter(|shape| shape.value != tensor.shape).map(|shape| {
            let (given, actual) = (words::dims(&shape.value), words::dims(&tensor.shape));
            let message = format!("its attribute has shape {given}, but validity and slices are judged on its own, {actual}");
            Diagnostic::new(Code::ShapeIgnored, message).at(&shape.at).help("remove `shape`")
        });
        tensor.findings.extend([bad_mask, bad_device, other_shape].into_iter().flatten());
    }
}

fn take_notation(tensor: &mut PlannedTensor) {
    match tensor.entry.clone().as_ref().and_then(|entry| entry.notation.as_ref()) {
        Some(Located { value: Ok(notation), at }) => {
            tensor.origin = Origin::Notation;
            let faults = lay_out(tensor, notation);
            tensor.findings.extend(faults.into_iter().map(|fault| fault.at(at)));
            tensor.is_in_doubt = tensor.sharding().is_none();
        }
        Some(Located { value: Err(fault), .. }) => {
            tensor.findings.push(fault.clone());
            tensor.is_in_doubt = true;
        }
        None => {}
    }
}

fn lay_out(tensor: &mut PlannedTensor, notation: &Notation) -> Vec<Diagnostic> {
    match notation.resolve(&tensor.sizes(), tensor.submesh.grid()) {
        Err(fault) => vec![tensor.attr().validity().finding().unwrap_or(fault)],
        Ok(layout) => {
            tensor.layout = Some(layout);
            tensor
                .sharding()
                .map(|sharding| judged(&sharding, sharding.faults()))
                .unwrap_or_default()
        }
    }
}

fn unmatched(entry: &TensorEntry, targets: &[Target]) -> Option<Diagnostic> {
    let is_style = entry.style.is_some();
    let names = targets.iter().filter(|(.., kind)| !is_style || *kind == TensorKind::Activation);
    let (what, otherwise) = match is_style {
        true => ("module", "a style needs a model, and the name of a module in it"),
        false => ("module, weight or input", "name a model, or give a `shape` to declare a tensor"),
    };
    (!entry.is_preset).then(|| entry.key.unmatched(what, names.map(|(name, ..)| *name), otherwise))
}

/// `None` for a node that is a module.
pub fn unannotated_tensor(on: &Deployment, node: Node, kind: TensorKind) -> Option<PlannedTensor> {
    let (graph, fact) = (&on.graph, on.graph.fact(node)?);
    // A module's output is made at the end of its body, which may be many layers on.
    let layer = graph.producer(graph.aliases(node).last()?).layer;
    let shape = fact.shape.iter().map(|&size| size as i64).collect();
    let blank = blank(on, &graph.producer(node).name, node.0, layer, shape, kind);
    Some(PlannedTensor { dtype: Some(fact.dtype), is_parameter: graph.is_parameter(node), ..blank })
}

fn blank(
    on: &Deployment,
    name: &str,
    id: usize,
    layer: usize,
    shape: Vec<i64>,
    kind: TensorKind,
) -> PlannedTensor {
    PlannedTensor {
        name: name.to_owned(),
        id,
        kind,
        dtype: None,
        shape,
        submesh: on.submesh_of_layer(layer),
        framework: on.topology.framework,
        layout: None,
        origin: Origin::Default,
        entry: None,
        fsdp_at: None,
        is_parameter: false,
        is_trained: false,
        is_in_doubt: false,
        tracking: None,
        findings: Vec::new(),
    }
}

fn with_named_findings(mut tensor: PlannedTensor, name: &str) -> PlannedTensor {
    let about = |finding: Diagnostic| match finding.subject {
        Some(_) => finding,
        None => finding.context(name).about(Subject::Tensor(name.to_owned())),
    };
    tensor.findings = tensor.findings.into_iter().map(about).collect();
    tensor
}

/// A cut with no `faults` may still be uneven.
fn judged(sharding: &Sharding, faults: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let Some(dim) = sharding.uneven_dim().filter(|_| faults.is_empty()) else { return faults };
    let (size, pieces) = (sharding.shape[dim], sharding.pieces(dim));
    let [first, last] = [0, pieces - 1]
        .map(|piece| sharding.shard_at(sharding.holder_of(dim, piece, 0)).shape()[dim]);
    let message = format!(
        "dim {dim} (size {size}) is sharded unevenly, into {pieces} pieces of {first} down to {last}"
    );
    vec![Diagnostic::new(Code::UnevenShard, message).help(format!(
        "pad it to a multiple of {pieces}, if the job's collectives need equal shards"
    ))]
}

/// A module's name stands for its first output.
fn targets(graph: &Graph) -> Vec<Target<'_>> {
    let named = graph.exprs().filter_map(|(_, expr)| {
        let node = *expr.outputs.first().filter(|&&node| graph.fact(node).is_some())?;
        match (&expr.kind, &expr.action) {
            (_, Action::Module { path, .. }) => Some((path.as_str(), node, TensorKind::Activation)),
            _ if graph.node(node).same_as.is_some() => None,
            (ExprKind::Input { .. }, _) => Some((expr.name.as_str(), node, TensorKind::Input)),
            (ExprKind::GetAttr { .. }, _) => Some((expr.name.as_str(), node, TensorKind::Weight)),
            _ => None,
        }
    });
    named.collect()
}
