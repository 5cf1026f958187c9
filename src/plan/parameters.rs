//! What PyTorch's optimizers, pipelining and FSDP demand of a model's parameters.

use std::collections::HashMap;

use super::{Plan, PlanConfig, PlannedTensor};
use crate::diagnostic::{Code, Diagnostic, Subject};
use crate::layout::Framework;

impl Plan {
    pub(super) fn parameter_faults(&self, config: &PlanConfig) -> Vec<Diagnostic> {
        if self.topology.framework != Framework::Torch {
            return Vec::new();
        }
        let found = [self.fsdp_dtypes(config), self.mixed_parameters(), self.tie_across_stages()];
        found.into_iter().flatten().collect()
    }

    fn trained(&self) -> impl Iterator<Item = (&PlannedTensor, crate::graph::ExprId)> {
        let trained = self.graph.weights.iter().filter(|it| !it.is_buffer && !it.is_frozen);
        trained.filter_map(|weight| {
            let tensor: &PlannedTensor = self.annotated_tensor(weight.node)?;
            Some((tensor, self.graph.node(weight.node).producer))
        })
    }

    /// Each layer is one group, and what is left on a stage is another.
    fn fsdp_dtypes(&self, config: &PlanConfig) -> Option<Diagnostic> {
        let fsdp = config.parallel.fsdp.as_ref().filter(|_| !self.fsdp.is_empty())?;
        let mut firsts = HashMap::new();
        let (first, other) = self.trained().find_map(|(tensor, expr)| {
            let group = (self.graph.layer_call(expr), &tensor.attr.process_mesh.value);
            let first = *firsts.entry(group).or_insert(tensor);
            (first.dtype != tensor.dtype).then_some((first, tensor))
        })?;
        let message = format!(
            "{} is {} and {} is {}, but fully_shard needs one dtype in a group's trained weights",
            first.attr.name, first.dtype?, other.attr.name, other.dtype?
        );
        let help = "cast them to one dtype, or call fully_shard on one of the modules by itself";
        let fault = Diagnostic::new(Code::FsdpDtypes, message).at(&fsdp.at).help(help);
        Some(fault.about(Subject::Tensor(other.attr.name.clone())))
    }

    /// FSDP makes a DTensor of every weight.
    fn mixed_parameters(&self) -> Option<Diagnostic> {
        let is_dtensor = |tensor: &PlannedTensor| {
            let entry = tensor.entry.map(|index| &self.entries[index]);
            entry.is_some_and(|entry| match entry.style() {
                Some(style) => style.kind != super::style::StyleKind::ReducedGradients,
                None => entry.notation.is_some() && !entry.is_local,
            })
        };
        self.grid.tensor_axis().filter(|_| self.fsdp.is_empty())?;
        self.trained().find(|(tensor, _)| is_dtensor(tensor))?;
        let (plain, _) = self.trained().find(|(tensor, _)| !is_dtensor(tensor))?;
        let message = format!(
            "{} stays a plain tensor beside DTensors, on which clip_grad_norm_ and foreach \
             optimizers raise",
            plain.attr.name
        );
        let help = "clip the two kinds apart and pass foreach=False, or use FSDP as well";
        Some(Diagnostic::new(Code::MixedParameters, message).help(help))
    }

    fn tie_across_stages(&self) -> Option<Diagnostic> {
        self.ties().into_iter().find_map(|(weight, twin)| {
            let (one, other) =
                (&self.annotated_tensor(weight)?.attr, &self.annotated_tensor(twin)?.attr);
            let stages = one.process_mesh.value.stage().zip(other.process_mesh.value.stage());
            stages.filter(|(first, second)| first != second)?;
            let message = format!(
                "{} is tied to {} on another stage, and nothing sums their gradients",
                one.name, other.name
            );
            let help = "all-reduce the two gradients in the job, as Megatron does, or untie them";
            let note = Diagnostic::new(Code::TiedAcrossStages, message).help(help);
            Some(note.about(Subject::Tensor(one.name.clone())))
        })
    }
}
