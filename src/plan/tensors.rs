//! What is known of each tensor: its layout, its attribute and the reason for them.

use std::sync::Arc;

use super::Plan;
use super::flow::ValueId;
use crate::device::DType;
use crate::diagnostic::{Diagnostic, Located, Location, words};
use crate::graph::Node;
use crate::layout::{DimsMapping, Layout, Marked, Notation, Sharding, TensorAttr};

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
    pub(super) placed_at: Option<Location>,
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
        let mut aliases =
            self.graph.aliases(node).take_while(|&alias| self.flow.of_node(alias) == Some(id));
        let annotated = aliases.find_map(|alias| self.by_node.get(&alias));
        match annotated {
            Some(tensor) if tensor.kind != TensorKind::Activation || tensor.written.is_some() => {
                annotated.cloned()
            }
            Some(tensor) => Some(Arc::new(self.inferred((**tensor).clone(), id))),
            None => {
                Some(Arc::new(self.inferred(self.unannotated(node, TensorKind::Activation)?, id)))
            }
        }
    }

    /// What a move leaves.
    pub fn moved_tensor(&self, id: ValueId) -> Option<PlannedTensor> {
        Some(self.inferred(self.unannotated(self.flow.value(id).node, TensorKind::Activation)?, id))
    }

    fn inferred(&self, mut tensor: PlannedTensor, id: ValueId) -> PlannedTensor {
        tensor.set(self.sharding(self.flow.value(id)));
        let (is_in_doubt, reason) = (self.flow.value(id).doubt.is_some(), self.reason(id));
        PlannedTensor { is_in_doubt, reason, tracking: self.tracking_text(id), ..tensor }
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

    pub(super) fn unannotated(&self, node: Node, kind: TensorKind) -> Option<PlannedTensor> {
        let (fact, producer) = (self.graph.fact(node)?, self.graph.producer(node));
        // A module's output is made at the end of its body, which may be many layers on.
        let made_by = self.graph.aliases(node).last()?;
        let shape = fact.shape.iter().map(|&size| size as i64).collect();
        let blank =
            self.blank(&producer.name, node.0, self.graph.producer(made_by).layer, shape, kind);
        let is_parameter = self.graph.is_parameter(node);
        Some(PlannedTensor {
            dtype: Some(fact.dtype),
            attr: TensorAttr { is_parameter, ..blank.attr },
            ..blank
        })
    }

    pub(super) fn blank(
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
            process_mesh: Marked::new(self.submesh(layer), false),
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

    pub(super) fn replicated(&self, tensor: &PlannedTensor) -> Sharding {
        let (shape, submesh) = (tensor.sizes(), tensor.attr.process_mesh.value.clone());
        Sharding {
            layout: Layout::replicated(shape.len()),
            shape,
            submesh,
            framework: self.topology.framework,
        }
    }
}

impl PlannedTensor {
    pub(super) fn set(&mut self, sharding: Sharding) {
        self.attr.dims_mapping.value = Some(DimsMapping::of(&sharding.layout));
        self.attr.process_mesh.value = sharding.submesh.clone();
        self.sharding = Some(sharding);
    }

    pub(super) fn sizes(&self) -> Vec<usize> {
        self.shape.iter().map(|&size| size.max(0) as usize).collect()
    }

    /// `bf16[576,576]`.
    pub fn type_text(&self) -> String {
        format!("{}{}", self.dtype.map_or("", DType::short), words::dims(&self.shape))
    }
}
