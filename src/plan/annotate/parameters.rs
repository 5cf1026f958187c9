//! What PyTorch's optimizers and FSDP demand of parameters, and what a plan leaves unused.

use std::collections::HashMap;

use super::Annotations;
use crate::graph::Node;
use crate::layout::{AxisRole, MeshAxis, Placement};
use crate::plan::fault::{Found, SpecFault};
use crate::plan::flow::Tracking;
use crate::plan::spec::{PlanSpec, StyleKind};
use crate::plan::{Deployment, Job, PlannedTensor};

pub fn faults(on: &Deployment, spec: &PlanSpec, annotations: &Annotations) -> Vec<Found> {
    let of_pytorch = [fsdp_dtypes(on, spec, annotations), mixed_parameters(on, annotations)];
    let of_pytorch = of_pytorch.into_iter().filter(|_| on.rules().has_local_tensors);
    let unused = [idle_axis(on, annotations), needs_fsdp(spec, annotations)];
    unused.into_iter().chain(of_pytorch).flatten().collect()
}

/// Where transformers' own styles go wrong in training.
pub fn of_transformers(
    on: &Deployment,
    spec: &PlanSpec,
    annotations: &Annotations,
    job: &Job,
) -> Vec<Found> {
    let is_applied = spec.parallel.is_of_transformers() && on.grid.group_size(on.tp) > 1;
    let Some(preset) = spec.parallel.preset.as_ref().filter(|_| is_applied) else {
        return Vec::new();
    };
    let hooked = trained(on, annotations).find(|(_, tensor)| tensor.has_gradient_hook());
    let summed_again = hooked.filter(|_| job.microbatches > 1 && annotations.fsdp.is_empty());
    let faults = [
        summed_again.map(|(weight, _)| SpecFault::SummedAgain(weight)),
        job.plans.and_then(|plans| plans.breaks_transformers).map(SpecFault::BreaksTransformers),
    ];
    faults.into_iter().flatten().map(|fault| Found::at(fault, &preset.at)).collect()
}

impl PlannedTensor {
    /// Whether a hook sums its gradient over tp.
    pub fn has_gradient_hook(&self) -> bool {
        self.laid_out_by()
            .and_then(|entry| entry.style())
            .is_some_and(|style| style.kind == StyleKind::ReducedGradients)
    }

    /// What a job that has local tensors knows of its layout.
    pub(in crate::plan) fn tracking_under_pytorch(&self) -> Tracking {
        match self.laid_out_by() {
            Some(entry) if entry.style().is_some() && !self.has_gradient_hook() => {
                Tracking::DTensor
            }
            Some(entry) if entry.notation.is_some() && !entry.is_local => Tracking::Global,
            _ => Tracking::Local,
        }
    }
}

fn trained<'a>(
    on: &'a Deployment,
    annotations: &'a Annotations,
) -> impl Iterator<Item = (Node, &'a PlannedTensor)> {
    let tensors = on
        .graph
        .weights
        .iter()
        .filter_map(|weight| Some((weight.node, annotations.tensor(weight.node)?)));
    tensors.filter(|(_, tensor)| tensor.is_trained)
}

/// Each layer is one group, and what is left on a stage is another.
fn fsdp_dtypes(on: &Deployment, spec: &PlanSpec, annotations: &Annotations) -> Option<Found> {
    let fsdp = spec.parallel.fsdp.as_ref().filter(|_| !annotations.fsdp.is_empty())?;
    let mut firsts = HashMap::new();
    trained(on, annotations).find_map(|(node, tensor)| {
        let group = (on.graph.layer_call(on.graph.node(node).producer), tensor.submesh.stage());
        let (first, dtype) = *firsts.entry(group).or_insert((node, tensor.dtype));
        (dtype != tensor.dtype).then(|| Found::at(SpecFault::FsdpDtypes([first, node]), &fsdp.at))
    })
}

/// FSDP makes a DTensor of every weight.
fn mixed_parameters(on: &Deployment, annotations: &Annotations) -> Option<Found> {
    let is_local =
        |(_, tensor): &(Node, &PlannedTensor)| tensor.tracking_under_pytorch() == Tracking::Local;
    trained(on, annotations)
        .find(|it| !is_local(it))
        .filter(|_| !on.tp.is_empty() && annotations.fsdp.is_empty())?;
    trained(on, annotations)
        .find(is_local)
        .map(|(local, _)| SpecFault::MixedParameters(local).into())
}

fn needs_fsdp(spec: &PlanSpec, annotations: &Annotations) -> Option<Found> {
    let parallel = Some(&spec.parallel).filter(|_| annotations.fsdp.is_empty())?;
    let dtype = parallel.param_dtype.as_ref().map(|dtype| ("param_dtype", &dtype.at));
    let (key, at) = dtype
        .or(parallel.reshard_after_forward.as_ref().map(|it| ("reshard_after_forward", &it.at)))?;
    Some(Found::at(SpecFault::NeedsFsdp(key), at))
}

/// Its figures would pass for those of a job that does use the axis.
fn idle_axis(on: &Deployment, annotations: &Annotations) -> Option<Found> {
    let (grid, tensors) = (&on.written_grid, &annotations.tensors);
    // Loose tensors claim nothing about a job, and a loader with no data axis says so itself.
    if on.graph.weights.is_empty() && (!tensors.is_empty() || on.data_axes.is_empty()) {
        return None;
    }
    // A layout that is at fault, or on ranks of its own, may be meant to use it.
    let is_used = |axis: MeshAxis| {
        let mut written = tensors.iter().filter(|tensor| tensor.written().is_some());
        !annotations.ops.is_empty()
            || written.any(|tensor| {
                tensor.sharding().is_none_or(|it| {
                    it.grid() != grid || it.layout.placement(axis) != Placement::Replicate
                })
            })
    };
    let has_no_work = |role| role == AxisRole::Context && annotations.sequence.is_none();
    let mut unknown = grid.axes().filter(|&axis| grid.role(axis).is_none_or(has_no_work));
    unknown
        .find(|&axis| grid.size(axis) > 1 && !is_used(axis))
        .map(|axis| SpecFault::IdleAxis(axis).into())
}
