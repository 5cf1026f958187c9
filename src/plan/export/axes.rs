//! The mesh, and the axes over which gradients are reduced and FSDP shards.

use super::literals::{dict, quoted, tuple};
use super::refused;
use crate::diagnostic::{Result, words};
use crate::layout::{AxisRole, Mesh, MeshAxis};
use crate::plan::Plan;

impl Plan {
    /// Of `written_grid`, as are all axes here: the job's mesh has no sub-axes.
    pub(super) fn sharding_axes(&self) -> Vec<MeshAxis> {
        self.spec.parallel.fsdp_axes(&self.written_grid).unwrap_or_default()
    }

    /// The axes whose ranks get different tokens.
    fn gradient_axes(&self) -> impl Iterator<Item = MeshAxis> {
        let grid = &self.written_grid;
        grid.axes().filter(|&axis| {
            grid.size(axis) > 1
                && matches!(grid.role(axis), Some(AxisRole::Data | AxisRole::Context))
        })
    }

    /// Those of them over which every rank keeps the same weights.
    pub(super) fn replicating_axes(&self) -> impl Iterator<Item = MeshAxis> {
        let sharding = self.sharding_axes();
        self.gradient_axes().filter(move |axis| !sharding.contains(axis))
    }

    /// The templates ask for some axes by their usual names.
    fn exported_name<'a>(&self, mesh: &'a Mesh, axis: MeshAxis) -> &'a str {
        match mesh.role(axis) {
            Some(AxisRole::Tensor) => "tp",
            Some(AxisRole::Pipeline) => "pp",
            Some(AxisRole::Data)
                if self.annotations.fsdp.is_empty()
                    && mesh.size(axis) == mesh.size_of(AxisRole::Data)
                    && mesh.size(axis) > 1 =>
            {
                "dp"
            }
            _ => mesh.name(axis),
        }
    }

    pub(super) fn axis_constants(&self) -> String {
        let mesh = &self.topology.mesh;
        let name = |axis| self.exported_name(&self.written_grid, axis);
        let sharding: Vec<_> = self.sharding_axes().into_iter().map(name).collect();
        let flat_name = sharding.join("_");
        let flattened = (sharding.len() > 1).then(|| {
            (&flat_name, format!("({})", words::join(sharding.iter().map(|it| quoted(it)), ", ")))
        });
        let fsdp = self.replicating_axes().map(name).chain([&flat_name[..]]);
        [
            dict(
                "MESH: dict[str, int]",
                mesh.axes()
                    .map(|axis| (self.exported_name(mesh, axis), mesh.size(axis).to_string())),
            ),
            dict("FLATTENED_AXES: dict[str, tuple[str, ...]]", flattened),
            tuple("DATA_AXES: tuple[str, ...]", self.gradient_axes().map(name).map(quoted)),
            tuple("FSDP_AXES: tuple[str, ...]", fsdp.filter(|_| !sharding.is_empty()).map(quoted)),
        ]
        .concat()
    }

    pub(super) fn check_axes(&self) -> Result<()> {
        let (grid, sharding) = (&self.written_grid, self.sharding_axes());
        let is_idle = |&axis: &_| {
            grid.size(axis) > 1
                && grid.role(axis).is_none_or(|role| {
                    role == AxisRole::Context && self.context_axis() != Some(axis)
                })
        };
        if sharding.windows(2).any(|pair| pair[0].0 + 1 != pair[1].0) {
            Err(refused(
                "fully_shard shards weights over one axis, and those of `fsdp` cannot be flattened",
                "put them side by side in the mesh, in the order that `fsdp` has them",
            ))
        } else if !sharding.is_empty() && self.replicating_axes().count() > 1 {
            Err(refused(
                "fully_shard replicates weights over one axis",
                "merge the data axes that FSDP does not shard over into one",
            ))
        } else if sharding.first().is_some_and(|&it| self.replicating_axes().any(|axis| axis > it))
        {
            Err(refused(
                "fully_shard needs the axis that replicates weights before the one that shards them",
                "swap the two axes in the mesh",
            ))
        } else if let Some(axis) = grid.axes().find(is_idle) {
            Err(refused(
                format!("parallelize_module has no use for the axis `{}`", grid.name(axis)),
                "export a mesh of dp, cp, tp, pp and the axes of `fsdp`",
            ))
        } else {
            Ok(())
        }
    }
}
