//! Gives each tensor the layout that the config, a style or its batch field has for it.

use std::sync::Arc;

use super::styled::StyledWeights;
use super::{InputLayout, Plan, PlanConfig, PlannedTensor, TensorKind};
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Subject, grouped, words};
use crate::graph::{Action, ExprKind, Graph, Node};
use crate::layout::{
    AxisLayout, DimsMapping, Framework, Marked, Notation, Placement, Sharding, Submesh,
};

/// What a plan key can name.
type Target<'a> = (&'a str, Node, TensorKind);

/// What lays a tensor out: an entry that names it, or a style on a module around it.
struct Sources<'a> {
    entry: Option<usize>,
    style: Option<&'a (usize, Option<AxisLayout>)>,
    /// They are those of the weight that it is tied to.
    are_twins: bool,
}

impl Plan {
    pub(super) fn annotate_tensors(
        &mut self,
        config: &PlanConfig,
        inputs: InputLayout,
        problems: &mut Problems,
    ) {
        let (graph, mut used) = (self.graph.clone(), vec![false; self.entries.len()]);
        let (styled, targets) = (self.apply_styles(&mut used, problems), targets(&graph));
        let (ties, mut findings) = (self.ties(), Vec::new());
        for &target @ (_, node, _) in &targets {
            let sources = self.sources(target, &styled, &ties, &mut used);
            let Some(tensor) = self.planned(target, &sources, config, inputs) else { continue };
            // A weight that only follows its twin's entry has the same faults again.
            findings.extend(tensor.findings.iter().filter(|_| !sources.are_twins).cloned());
            let tensor = Arc::new(tensor);
            self.by_node.insert(node, tensor.clone());
            self.tensors.push(tensor);
        }
        for index in (0..used.len()).filter(|&index| !used[index]) {
            match self.declared(index) {
                Some(tensor) => {
                    findings.extend(tensor.findings.clone());
                    self.tensors.push(Arc::new(tensor));
                }
                None => problems.extend(self.unmatched(index, &targets)),
            }
        }
        problems.extend(grouped(findings, "tensor"));
        let retie = config.parallel.retie.as_ref();
        problems.extend(ties.iter().filter_map(|&tie| self.judge_tie(tie, retie)));
    }

    fn sources<'a>(
        &self,
        (name, node, kind): Target,
        styled: &'a StyledWeights,
        ties: &[(Node, Node)],
        used: &mut [bool],
    ) -> Sources<'a> {
        let mut entry_of = |name| {
            let last = self.last_match(name, kind == TensorKind::Activation, used);
            last.filter(|&index| self.entries[index].style.is_none())
        };
        let (entry, style) = (entry_of(name), styled.get(&node));
        let mut both_ways = ties.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
        match both_ways.find(|&(tied, _)| tied == node) {
            // Tied weights are one tensor, so a layout for either name holds for both.
            Some((_, twin)) if entry.is_none() && style.is_none() => Sources {
                entry: entry_of(&self.graph.producer(twin).name),
                style: styled.get(&twin).filter(|_| self.topology.framework != Framework::Torch),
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
        config: &PlanConfig,
        inputs: InputLayout,
    ) -> Option<PlannedTensor> {
        if entry.is_none() && kind == TensorKind::Activation {
            return None;
        }
        let mut tensor = self.unannotated(node, kind)?;
        let written = entry.filter(|&index| self.entries[index].notation.is_some());
        let style = style.filter(|(index, _)| written.is_none_or(|written| written < *index));
        if let Some(index) = entry {
            self.annotate(&mut tensor, index, style.is_none());
        }
        match style {
            Some((index, cut)) => self.style_weight(&mut tensor, *index, cut.as_ref()),
            None if written.is_none() => self.default_layout(&mut tensor, inputs),
            None => {}
        }
        if self.graph.is_parameter(node) {
            self.shard_for_storage(&mut tensor, config);
        }
        Some(with_named_findings(tensor, name))
    }

    /// An entry that names nothing declares a tensor, if it has a plain name and a shape.
    fn declared(&self, index: usize) -> Option<PlannedTensor> {
        let entry = &self.entries[index];
        let (name, shape) =
            (&entry.key.text, entry.shape.as_ref().filter(|_| entry.key.is_plain())?);
        let mut tensor =
            self.blank(name, self.tensors.len(), 0, shape.value.clone(), TensorKind::Declared);
        self.annotate(&mut tensor, index, true);
        Some(with_named_findings(tensor, name))
    }

    fn unmatched(&self, index: usize, targets: &[Target]) -> Option<Diagnostic> {
        let entry = Some(&self.entries[index]).filter(|entry| !entry.is_preset)?;
        let is_style = entry.style.is_some();
        let names =
            targets.iter().filter(|(.., kind)| !is_style || *kind == TensorKind::Activation);
        let (what, otherwise) = match is_style {
            true => ("module", "a style needs a model, and the name of a module in it"),
            false => {
                ("module, weight or input", "name a model, or give a `shape` to declare a tensor")
            }
        };
        Some(entry.key.unmatched(what, names.map(|(name, ..)| *name), otherwise))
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

    /// `cut` is `None` for a style that is at fault.
    fn style_weight(&self, tensor: &mut PlannedTensor, index: usize, cut: Option<&AxisLayout>) {
        let (entry, mut sharding) = (&self.entries[index], self.replicated(tensor));
        if let Some((tp, cut)) = sharding.grid().tensor_axis().zip(cut) {
            sharding.layout = sharding.layout.with(tp, cut.clone());
        }
        let faults = judged(&sharding, sharding.cut_faults().collect());
        tensor.findings.extend(faults.into_iter().map(|fault| fault.at(entry.at())));
        tensor.reason = format!(
            "{}: {}",
            entry.at().short(),
            entry.style().map_or("a style at fault", |style| style.name())
        );
        tensor.entry = Some(index);
        tensor.is_in_doubt = cut.is_none();
        tensor.attr.dims_mapping.annotated = true;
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
            if sharding.layout.placement(axis) == Placement::Replicate {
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
        if let Some(grid) = &entry.process_mesh {
            match Submesh::listed(&self.topology.mesh, grid) {
                Ok(submesh) => attr.process_mesh = Marked::new(submesh, true),
                Err(fault) => findings.push(fault.at(&grid.at)),
            }
        }
        findings.extend(tensor.set_holders(entry));
        let attr = &mut tensor.attr;
        if let Some(shape) = &entry.shape {
            attr.shape = Marked::new(shape.value.clone(), true);
            if shape.value != tensor.shape {
                let (given, actual) = (words::dims(&shape.value), words::dims(&tensor.shape));
                let message = format!(
                    "its attribute has shape {given}, but validity and slices go by its own, {actual}"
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
        let submesh = tensor.attr.process_mesh.value.clone();
        let resolved =
            Sharding::resolve(&tensor.sizes(), submesh, notation, self.topology.framework);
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
        "dim {dim} (size {size}) is cut unevenly, into {pieces} pieces of {first} down to {last}"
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
