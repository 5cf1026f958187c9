//! Each tensor's layout and attribute.

use std::sync::Arc;

use super::flow::ValueId;
use super::{InputLayout, Plan, PlanConfig};
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Subject, grouped, words};
use crate::graph::{Action, ExprKind, Graph, Node};
use crate::layout::{
    AxisLayout, DimsMapping, Framework, Layout, Marked, Notation, Placement, Role, Sharding, TP,
    TensorAttr,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TensorKind {
    Input,
    Weight,
    Activation,
    /// It exists only in the config.
    Declared,
}

#[derive(Clone, Debug)]
pub struct PlannedTensor {
    pub kind: TensorKind,
    pub dtype: Option<DType>,
    /// Its own shape. A declared tensor may have -1 for a size that varies.
    pub shape: Vec<i64>,
    pub attr: TensorAttr,
    pub written: Option<Located<Notation>>,
    /// The entry that lays it out.
    pub(super) entry: Option<usize>,
    placed_at: Option<Location>,
    /// `None` if nothing gives it a layout, or if what does is at fault.
    pub sharding: Option<Sharding>,
    /// Its layout is at fault, or is a guess because it comes after a fault.
    pub is_in_doubt: bool,
    /// Why it has its layout.
    pub reason: String,
    /// What PyTorch knows of that layout.
    pub tracking: Option<&'static str>,
    pub findings: Vec<Diagnostic>,
}

impl Plan {
    /// What is known of a tensor node. A value keeps its annotation across module boundaries.
    pub fn tensor(&self, node: Node) -> Option<Arc<PlannedTensor>> {
        let id = self.flow.of_node(node)?;
        let mut aliases = std::iter::successors(Some(node), |&node| self.graph.node(node).same_as)
            .take_while(|&alias| self.flow.of_node(alias) == Some(id));
        let annotated = aliases.find_map(|alias| self.by_node.get(&alias));
        match annotated {
            Some(own) if own.kind != TensorKind::Activation || own.written.is_some() => {
                annotated.cloned()
            }
            Some(own) => Some(Arc::new(self.inferred((**own).clone(), id))),
            None => Some(Arc::new(self.inferred(self.plain(node, TensorKind::Activation)?, id))),
        }
    }

    /// What a move leaves.
    pub fn moved_tensor(&self, id: ValueId) -> Option<PlannedTensor> {
        Some(self.inferred(self.plain(self.flow.value(id).node, TensorKind::Activation)?, id))
    }

    fn inferred(&self, mut tensor: PlannedTensor, id: ValueId) -> PlannedTensor {
        let sharding = self.sharding(self.flow.value(id));
        tensor.attr.dims_mapping.value = Some(DimsMapping::of(&sharding.layout));
        tensor.attr.process_mesh.value = sharding.placement.clone();
        let (is_in_doubt, reason) = (self.flow.value(id).doubt.is_some(), self.reason(id));
        PlannedTensor {
            sharding: Some(sharding),
            is_in_doubt,
            reason,
            tracking: self.tracking_text(id),
            ..tensor
        }
    }

    pub fn annotated_tensor(&self, node: Node) -> Option<&PlannedTensor> {
        self.by_node.get(&node).map(|tensor| &**tensor)
    }

    pub fn tensor_named(&self, name: &str) -> Option<Arc<PlannedTensor>> {
        let listed = self.tensors.iter().find(|tensor| tensor.attr.name == name).cloned();
        listed.or_else(|| self.tensor(*self.graph.expr(self.graph.find(name)?).outputs.first()?))
    }

    /// The line that puts a tensor on its ranks.
    pub(super) fn placed_at(&self, node: Node) -> Option<&Location> {
        self.annotated_tensor(node)?.placed_at.as_ref()
    }

    pub(super) fn annotate_tensors(
        &mut self,
        config: &PlanConfig,
        inputs: InputLayout,
        problems: &mut Problems,
    ) {
        let (graph, mut used) = (self.graph.clone(), vec![false; self.entries.len()]);
        let (styled, targets) = (self.apply_styles(&mut used, problems), targets(&graph));
        let ties = graph.weights.iter().filter_map(|weight| {
            let twin = graph.expr(graph.find(weight.tied_to.as_deref()?)?).outputs[0];
            Some((weight.node, twin))
        });
        let ties: Vec<_> = ties.collect();
        let mut findings = Vec::new();
        for &(name, node, kind) in &targets {
            let mut entries_of = |name, node| {
                let own = self.last_match(name, kind == TensorKind::Activation, &mut used);
                (own.filter(|&index| self.entries[index].style.is_none()), styled.get(&node))
            };
            let (mut entry, mut style) = entries_of(name, node);
            // Tied weights are one tensor, so a layout for either name holds for both.
            let twin = ties
                .iter()
                .find_map(|&(a, b)| [(a, b), (b, a)].into_iter().find(|pair| pair.0 == node));
            let twin = twin.filter(|_| entry.is_none() && style.is_none());
            if let Some((_, twin)) = twin {
                (entry, style) = entries_of(&graph.producer(twin).name, twin);
                style = style.filter(|_| self.topology.framework != Framework::Torch);
            }
            let wanted = entry.is_some() || kind != TensorKind::Activation;
            let Some(mut tensor) = wanted.then(|| self.plain(node, kind)).flatten() else {
                continue;
            };
            let written = entry.filter(|&index| self.entries[index].notation.is_some());
            let style = style.filter(|(index, _)| written.is_none_or(|written| written < *index));
            entry.into_iter().for_each(|index| self.annotate(&mut tensor, index, style.is_none()));
            match style {
                Some((index, cut)) => self.style_weight(&mut tensor, *index, cut.as_ref()),
                None if written.is_none() => self.default_layout(&mut tensor, inputs),
                None => {}
            }
            if graph.weight(node).is_some_and(|weight| !weight.is_buffer) {
                self.shard_for_storage(&mut tensor, config);
            }
            tensor.findings =
                tensor.findings.into_iter().map(|finding| about(finding, name)).collect();
            // A weight that only follows its twin's entry has the same faults again.
            findings.extend(tensor.findings.iter().filter(|_| twin.is_none()).cloned());
            let tensor = Arc::new(tensor);
            self.by_node.insert(node, tensor.clone());
            self.tensors.push(tensor);
        }
        for index in (0..used.len())
            .filter(|&index| !used[index] && !self.entries[index].is_preset)
            .collect::<Vec<_>>()
        {
            let entry = &self.entries[index];
            let Some(shape) = entry.shape.as_ref().filter(|_| entry.key.is_plain()) else {
                let is_style = entry.style.is_some();
                let names = targets
                    .iter()
                    .filter(|(.., kind)| !is_style || *kind == TensorKind::Activation);
                let (what, otherwise) = match is_style {
                    true => ("module", "a style needs a model, and the name of a module in it"),
                    false => (
                        "module, weight or input",
                        "name a model, or give a `shape` to declare a tensor",
                    ),
                };
                problems.push(entry.key.unmatched(what, names.map(|(name, ..)| *name), otherwise));
                continue;
            };
            let (name, id) = (&entry.key.text, self.tensors.len());
            let mut tensor = self.blank(name, id, 0, shape.value.clone(), TensorKind::Declared);
            self.annotate(&mut tensor, index, true);
            tensor.findings =
                tensor.findings.into_iter().map(|finding| about(finding, name)).collect();
            findings.extend(tensor.findings.clone());
            self.tensors.push(Arc::new(tensor));
        }
        problems.extend(grouped(findings, "tensor"));
        problems.extend(ties.iter().filter_map(|(one, other)| {
            self.judge_tie(
                self.by_node.get(one)?,
                self.by_node.get(other)?,
                config.parallel.retie.as_ref(),
            )
        }));
    }

    /// A node's tensor, before any annotation.
    fn plain(&self, node: Node, kind: TensorKind) -> Option<PlannedTensor> {
        let (fact, producer) = (self.graph.fact(node)?, self.graph.producer(node));
        // A module's output is made at the end of its body, which may be many layers on.
        let made_by =
            std::iter::successors(Some(node), |&node| self.graph.node(node).same_as).last()?;
        let shape = fact.shape.iter().map(|&size| size as i64).collect();
        let blank =
            self.blank(&producer.name, node.0, self.graph.producer(made_by).layer, shape, kind);
        let is_parameter = self.graph.weight(node).is_some_and(|weight| !weight.is_buffer);
        Some(PlannedTensor {
            dtype: Some(fact.dtype),
            attr: TensorAttr { is_parameter, ..blank.attr },
            ..blank
        })
    }

    fn blank(
        &self,
        name: &str,
        id: usize,
        layer: usize,
        shape: Vec<i64>,
        kind: TensorKind,
    ) -> PlannedTensor {
        let attr = TensorAttr {
            name: name.to_owned(),
            id,
            ndim: shape.len(),
            is_reader: false,
            is_parameter: false,
            process_mesh: Marked::new(self.placement(layer), false),
            dims_mapping: Marked::given(None),
            shard_mask: Marked::given(None),
            offload_device: Marked::given(None),
            shape: Marked::new(shape.clone(), false),
        };
        let (dtype, written, entry, placed_at, sharding, tracking) = Default::default();
        let (is_in_doubt, reason, findings) = Default::default();
        PlannedTensor {
            kind,
            dtype,
            shape,
            attr,
            written,
            entry,
            placed_at,
            sharding,
            is_in_doubt,
            reason,
            tracking,
            findings,
        }
    }

    /// An input comes as its batch field is laid out, and a weight is replicated.
    fn default_layout(&self, tensor: &mut PlannedTensor, inputs: InputLayout) {
        match tensor.kind {
            TensorKind::Input => {
                let (sharding, placed_at) = inputs(&tensor.attr.name, &tensor.sizes());
                (tensor.reason, tensor.placed_at) = ("its batch field's sbp".to_owned(), placed_at);
                match sharding {
                    Ok(sharding) => tensor.set(sharding),
                    Err(fault) => tensor.findings.push(fault),
                }
            }
            TensorKind::Weight => {
                tensor.reason = "no entry names it, so it is replicated".to_owned();
                tensor.set(self.replicated(tensor));
            }
            TensorKind::Activation | TensorKind::Declared => {}
        }
    }

    fn replicated(&self, tensor: &PlannedTensor) -> Sharding {
        let (shape, placement) = (tensor.sizes(), tensor.attr.process_mesh.value.clone());
        Sharding {
            layout: Layout::replicated(shape.len()),
            shape,
            placement,
            framework: self.topology.framework,
        }
    }

    /// `cut` is `None` for a style that is at fault.
    fn style_weight(&self, tensor: &mut PlannedTensor, index: usize, cut: Option<&AxisLayout>) {
        let (entry, mut sharding) = (&self.entries[index], self.replicated(tensor));
        if let Some((tp, cut)) = sharding.grid().find(TP).zip(cut) {
            sharding.layout = sharding.layout.with(tp, cut.clone());
        }
        tensor.findings.extend(
            judged(&sharding, sharding.cut_faults().collect())
                .into_iter()
                .map(|fault| fault.at(entry.at())),
        );
        tensor.reason = format!(
            "{}: {}",
            entry.at().short(),
            entry.style().map_or("a style at fault", |style| style.name())
        );
        (tensor.entry, tensor.is_in_doubt, tensor.attr.dims_mapping.annotated) =
            (Some(index), cut.is_none(), true);
        tensor.set(sharding);
    }

    /// FSDP cuts dim 0 of what tensor parallelism has left on the rank.
    fn shard_for_storage(&self, tensor: &mut PlannedTensor, config: &PlanConfig) {
        let (Some(fsdp), Some(mut sharding)) = (&config.parallel.fsdp, tensor.sharding.clone())
        else {
            return;
        };
        if self.fsdp.is_empty() || sharding.shape.is_empty() || *sharding.grid() != self.grid {
            return;
        }
        for &axis in &self.fsdp {
            if sharding.layout.role(axis) == Role::Replicate {
                sharding.layout.dims[0].axes.push(axis);
            }
        }
        // FSDP pads, so only a cut that the framework refuses is a fault.
        let refusal =
            sharding.cut_faults().find(Diagnostic::is_error).filter(|_| tensor.findings.is_empty());
        tensor.findings.extend(refusal.map(|fault| fault.at(&fsdp.at)));
        tensor.reason += &format!("; then FSDP cuts dim 0 ({})", fsdp.at.short());
        tensor.set(sharding);
    }

    /// The entry's notation counts only if no later style `lays_out` the tensor instead.
    fn annotate(&self, tensor: &mut PlannedTensor, index: usize, lays_out: bool) {
        let (entry, attr, mut findings) = (&self.entries[index], &mut tensor.attr, Vec::new());
        tensor.placed_at = entry.process_mesh.as_ref().map(|grid| grid.at.clone());
        attr.is_reader = entry.reader;
        attr.is_parameter = entry.parameter.unwrap_or(attr.is_parameter);
        attr.shard_mask = Marked::given(entry.shard_mask.clone());
        attr.offload_device = Marked::given(entry.offload_device.clone());
        if let Some(grid) = &entry.process_mesh {
            match Placement::listed(&self.topology.mesh, grid) {
                Ok(placement) => attr.process_mesh = Marked::new(placement, true),
                Err(fault) => findings.push(fault.at(&grid.at)),
            }
        }
        if let Some(shape) = &entry.shape {
            attr.shape = Marked::new(shape.value.clone(), true);
            if shape.value != tensor.shape {
                let (given, own) = (words::dims(&shape.value), words::dims(&tensor.shape));
                let message = format!(
                    "its attribute has shape {given}, but validity and slices go by its own, {own}"
                );
                findings.push(
                    Diagnostic::new(Code::ShapeIgnored, message)
                        .at(&shape.at)
                        .help("remove `shape`"),
                );
            }
        }
        match entry.notation.as_ref().filter(|_| lays_out) {
            Some(Located { value: Ok(notation), at }) => {
                findings
                    .extend(self.lay_out(tensor, notation).into_iter().map(|fault| fault.at(at)));
                tensor.written = Some(Located::new(notation.clone(), at));
                tensor.reason = format!("{}: {} = {notation}", at.short(), notation.syntax().key());
                (tensor.entry, tensor.is_in_doubt) = (Some(index), tensor.sharding.is_none());
            }
            Some(Located { value: Err(fault), .. }) => {
                findings.push(fault.clone());
                tensor.is_in_doubt = true;
            }
            None => {}
        }
        tensor.findings = findings;
    }

    fn lay_out(&self, tensor: &mut PlannedTensor, notation: &Notation) -> Vec<Diagnostic> {
        let placement = tensor.attr.process_mesh.value.clone();
        let resolved =
            Sharding::resolve(&tensor.sizes(), placement, notation, self.topology.framework);
        let derived = || resolved.as_ref().ok().map(|sharding| DimsMapping::of(&sharding.layout));
        tensor.attr.dims_mapping =
            Marked::new(notation.as_dims_mapping().cloned().or_else(derived), true);
        match resolved {
            Err(fault) => vec![tensor.attr.validity().finding().unwrap_or(fault)],
            Ok(_) if tensor.shape.iter().any(|&size| size < 0) => Vec::new(),
            Ok(sharding) => judged(&sharding, tensor.sharding.insert(sharding.clone()).faults()),
        }
    }
}

fn about(finding: Diagnostic, name: &str) -> Diagnostic {
    match finding.subject {
        Some(_) => finding,
        None => finding.context(name).about(Subject::Tensor(name.to_owned())),
    }
}

/// A cut with no `faults` may still be uneven.
fn judged(sharding: &Sharding, faults: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let Some(dim) = sharding.uneven_dim().filter(|_| faults.is_empty()) else { return faults };
    let (size, pieces) = (sharding.shape[dim], sharding.pieces(dim));
    let [first, last] = [0, pieces - 1]
        .map(|piece| sharding.shard_at(sharding.holder_of(dim, piece, 0)).shape()[dim]);
    let message = format!(
        "dim {dim} (size {size}) is cut unevenly, into {pieces} pieces of {first} down to {last}"
    );
    vec![Diagnostic::new(Code::UnevenShard, message).help(format!(
        "pad it to a multiple of {pieces}, if the job's collectives need equal shards"
    ))]
}

/// What a plan key can name. A module's name stands for its first output.
fn targets(graph: &Graph) -> Vec<(&str, Node, TensorKind)> {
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

impl PlannedTensor {
    fn set(&mut self, sharding: Sharding) {
        self.attr.dims_mapping.value = Some(DimsMapping::of(&sharding.layout));
        self.attr.process_mesh.value = sharding.placement.clone();
        self.sharding = Some(sharding);
    }

    fn sizes(&self) -> Vec<usize> {
        self.shape.iter().map(|&size| size.max(0) as usize).collect()
    }

    /// `bf16[576,576]`.
    pub fn type_text(&self) -> String {
        format!("{}{}", self.dtype.map_or("", DType::short), words::dims(&self.shape))
    }
}
