//! Each tensor's layout and attribute.

use std::collections::HashMap;
use std::sync::Arc;

use super::config::TensorEntry;
use super::{InputLayout, Plan, PlanConfig, report};
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Subject, words};
use crate::graph::{Action, ExprKind, Graph, Node};
use crate::layout::{DimsMapping, Layout, Marked, Notation, Placement, Sharding, TensorAttr};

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
    /// `None` if nothing gives it a layout, or if what does is at fault.
    pub sharding: Option<Sharding>,
    pub findings: Vec<Diagnostic>,
}

impl Plan {
    /// What is known of a tensor node. A value keeps its annotation across module boundaries.
    pub fn tensor(&self, node: Node) -> Option<Arc<PlannedTensor>> {
        let mut aliases = std::iter::successors(Some(node), |&node| self.graph.node(node).same_as);
        let annotated = aliases.find_map(|node| self.by_node.get(&node)).cloned();
        annotated.or_else(|| self.plain(node, TensorKind::Activation).map(Arc::new))
    }

    pub fn annotated_tensor(&self, node: Node) -> Option<&PlannedTensor> {
        self.by_node.get(&node).map(|tensor| &**tensor)
    }

    pub fn tensor_named(&self, name: &str) -> Option<Arc<PlannedTensor>> {
        let listed = self.tensors.iter().find(|tensor| tensor.attr.name == name).cloned();
        listed.or_else(|| self.tensor(*self.graph.expr(self.graph.find(name)?).outputs.first()?))
    }

    pub(super) fn annotate_tensors(
        &mut self,
        config: &PlanConfig,
        inputs: InputLayout,
        problems: &mut Problems,
    ) {
        let graph = self.graph.clone();
        let targets = targets(&graph);
        let entry_for = |name: &str| config.tensors.iter().rfind(|entry| entry.key.matches(name));
        // Tied weights are one tensor, so a layout for either name holds for both.
        let ties = graph
            .weights
            .iter()
            .filter_map(|w| Some((graph.producer(w.node).name.as_str(), w.tied_to.as_deref()?)));
        let twins: HashMap<_, _> =
            ties.clone().flat_map(|(one, other)| [(one, other), (other, one)]).collect();
        for &(name, node, kind) in &targets {
            let entry = entry_for(name).or_else(|| entry_for(twins.get(name)?));
            let wanted = entry.is_some() || kind != TensorKind::Activation;
            let Some(mut tensor) = wanted.then(|| self.plain(node, kind)).flatten() else {
                continue;
            };
            if let Some(entry) = entry {
                self.annotate(&mut tensor, entry);
            }
            if entry.is_none_or(|entry| entry.notation.is_none()) {
                self.default_layout(&mut tensor, inputs);
            }
            let tensor = Arc::new(tensor);
            self.by_node.insert(node, tensor.clone());
            self.tensors.push(tensor);
        }
        let names = targets.iter().map(|(name, ..)| *name);
        for entry in
            config.tensors.iter().filter(|entry| !names.clone().any(|name| entry.key.matches(name)))
        {
            match entry.shape.as_ref().filter(|_| entry.key.is_plain()) {
                Some(shape) => {
                    let mut tensor = self.blank(
                        &entry.key.text,
                        self.tensors.len(),
                        0,
                        shape.value.clone(),
                        TensorKind::Declared,
                    );
                    self.annotate(&mut tensor, entry);
                    self.tensors.push(Arc::new(tensor));
                }
                None => problems.push(entry.key.unmatched(
                    "module, weight or input",
                    names.clone(),
                    "name a model, or give a `shape` to declare a tensor",
                )),
            }
        }
        // A weight that only follows its twin's entry has the same faults again.
        let own = self.tensors.iter().filter(|t| {
            entry_for(&t.attr.name).is_some() || !twins.contains_key(t.attr.name.as_str())
        });
        report(own.flat_map(|tensor| tensor.findings.clone()), "tensor", problems);
        problems.extend(ties.filter_map(|(one, other)| self.broken_tie(one, other)));
    }

    fn broken_tie(&self, one: &str, other: &str) -> Option<Diagnostic> {
        let (own, twin) = (self.tensor_named(one)?, self.tensor_named(other)?);
        let [here, there] =
            [own.sharding.as_ref()?, twin.sharding.as_ref()?].map(|s| s.layout.short(s.grid()));
        let message = format!("{one} is {here}, but it is tied to {other}, which is {there}");
        let finding = Diagnostic::new(Code::TiedLayouts, message)
            .at(&own.written.as_ref()?.at)
            .about(Subject::Tensor(one.to_owned()));
        (here != there).then(|| {
            finding.help("they are one tensor: give both the same layout, or name only one")
        })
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
        Some(PlannedTensor { dtype: Some(fact.dtype), ..blank })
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
            is_parameter: kind == TensorKind::Weight,
            process_mesh: Marked::new(self.placement(layer), false),
            dims_mapping: Marked::given(None),
            shard_mask: Marked::given(None),
            offload_device: Marked::given(None),
            shape: Marked::new(shape.clone(), false),
        };
        PlannedTensor {
            kind,
            dtype: None,
            shape,
            attr,
            written: None,
            sharding: None,
            findings: Vec::new(),
        }
    }

    /// An input comes as its batch field is laid out, and a weight is replicated.
    fn default_layout(&self, tensor: &mut PlannedTensor, inputs: InputLayout) {
        let (shape, placement) = (tensor.sizes(), tensor.attr.process_mesh.value.clone());
        tensor.sharding = match tensor.kind {
            TensorKind::Input => {
                inputs(&tensor.attr.name, &shape).map_err(|fault| tensor.findings.push(fault)).ok()
            }
            TensorKind::Weight => {
                let (layout, framework) =
                    (Layout::replicated(shape.len()), self.topology.framework);
                Some(Sharding { shape, layout, placement, framework })
            }
            TensorKind::Activation | TensorKind::Declared => None,
        };
        if let Some(sharding) = &tensor.sharding {
            tensor.attr.dims_mapping.value = Some(DimsMapping::of(&sharding.layout));
            tensor.attr.process_mesh.value = sharding.placement.clone();
        }
    }

    fn annotate(&self, tensor: &mut PlannedTensor, entry: &TensorEntry) {
        let (attr, mut findings) = (&mut tensor.attr, Vec::new());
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
        match &entry.notation {
            Some(Located { value: Ok(notation), at }) => {
                findings
                    .extend(self.lay_out(tensor, notation).into_iter().map(|fault| fault.at(at)));
                tensor.written = Some(Located::new(notation.clone(), at));
            }
            Some(Located { value: Err(fault), .. }) => findings.push(fault.clone()),
            None => {}
        }
        let name = &tensor.attr.name;
        tensor.findings = findings
            .into_iter()
            .map(|f| f.context(name).about(Subject::Tensor(name.clone())))
            .collect();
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
            Ok(sharding) => tensor.sharding.insert(sharding).faults(),
        }
    }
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
    fn sizes(&self) -> Vec<usize> {
        self.shape.iter().map(|&size| size.max(0) as usize).collect()
    }

    /// `bf16[576,576]`.
    pub fn type_text(&self) -> String {
        format!("{}{}", self.dtype.map_or("", DType::short), words::dims(&self.shape))
    }
}
