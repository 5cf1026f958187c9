//! Axes that the plan says nothing about.

use super::Plan;
use crate::diagnostic::{Code, Diagnostic};
use crate::layout::{AxisRole, MeshAxis, Placement};

impl Plan {
    /// Its figures would pass for a job's that does use the axis, as for context parallelism.
    pub(super) fn idle_axis(&self) -> Option<Diagnostic> {
        // Loose tensors claim nothing about a job, and a loader with no data axis says so itself.
        let has_data_axis = self.grid.axes_with(AxisRole::Data).next().is_some();
        if self.graph.weights.is_empty() && !(self.tensors.is_empty() && has_data_axis) {
            return None;
        }
        let is_used = |axis: MeshAxis| {
            let mut annotated = self.tensors.iter().filter(|tensor| tensor.written.is_some());
            let shardings = annotated.clone().filter_map(|tensor| tensor.sharding.as_ref());
            let mut on_grid = shardings.filter(|sharding| *sharding.grid() == self.grid);
            // A layout that is at fault, or on ranks of its own, may be meant to use it.
            !self.ops.is_empty()
                || annotated.any(|it| it.sharding.as_ref().is_none_or(|it| *it.grid() != self.grid))
                || on_grid.any(|sharding| sharding.layout.placement(axis) != Placement::Replicate)
        };
        let mut unknown = self.grid.axes().filter(|&axis| self.grid.role(axis).is_none());
        let axis = unknown.find(|&axis| self.grid.size(axis) > 1 && !is_used(axis))?;
        let message = format!(
            "the axis `{}` has no role and shards nothing, so its ranks are taken to repeat \
             the same work",
            self.grid.name(axis)
        );
        let help =
            "give it a role under `mesh.roles`; context and expert parallelism are not modelled";
        Some(Diagnostic::new(Code::IdleAxis, message).help(help))
    }
}
