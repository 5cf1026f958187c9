"""A mesh and plan from `shardscope export`. Load the weights, then: mesh = parallelize(model)"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard  # noqa: F401
from torch.distributed.tensor import parallel as tp


@dataclass
class Relayout(tp.ParallelStyle):
    """Lays out a module's first tensor input, by position or keyword, and its first output."""

    input: Placement | None = None
    desired_input: Placement | None = None
    output: Placement | None = None
    desired_output: Placement | None = None
    use_local_output: bool = True

    def _apply(self, module: torch.nn.Module, device_mesh: DeviceMesh) -> torch.nn.Module:
        def moved(tensor: Any, taken: Placement | None, wanted: Placement, local: bool) -> Any:
            if not isinstance(tensor, DTensor):
                tensor = DTensor.from_local(tensor, device_mesh, [taken or Replicate()])
            tensor = tensor.redistribute(placements=[wanted])
            return tensor.to_local() if local else tensor

        def before(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if self.desired_input is not None:
                given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
                key = next(key for key, own in given.items() if isinstance(own, torch.Tensor))
                local = self.use_local_output and self.desired_output is None
                given[key] = moved(given[key], self.input, self.desired_input, local)
                return tuple(given.pop(index) for index in range(len(args))), given

        def after(_: object, _args: object, result: Any) -> Any:
            if self.desired_output is not None:
                first, *rest = result if isinstance(result, tuple) else (result,)
                first = moved(first, self.output, self.desired_output, self.use_local_output)
                return (first, *rest) if isinstance(result, tuple) else first

        module.register_forward_pre_hook(before, with_kwargs=True)
        module.register_forward_hook(after)
        return module


class ReducedGradients(tp.ParallelStyle):
    """Keeps a module's weights whole, and sums their gradients over the mesh."""

    def _apply(self, module: torch.nn.Module, device_mesh: DeviceMesh) -> torch.nn.Module:
        hooked: set[torch.Tensor] = set()

        def hook_weights(*_: object) -> None:
            # FSDP puts other parameters in place for the forward pass.
            for parameter in set(module.parameters()) - hooked:
                reduce_gradient(parameter, device_mesh, 1)
                hooked.add(parameter)

        module.register_forward_hook(hook_weights)
        return module


def reduce_gradient(parameter: torch.Tensor, mesh: DeviceMesh, divisor: int) -> None:
    def reduced(gradient: torch.Tensor) -> torch.Tensor:
        share = (gradient / divisor).contiguous()
        local = share.to_local() if isinstance(share, DTensor) else share
        dist.all_reduce(local, group=mesh.get_group())
        return share

    register: Callable[..., object] = parameter.register_hook
    if parameter.requires_grad:
        register(reduced)


# The plan.
MESH: dict[str, int] = {}
PLAN: dict[str, tp.ParallelStyle] = {}
TIES: dict[str, str] = {}
FSDP_AXES: tuple[str, ...] = ()
LAYER_STAGES: dict[str, int] = {}
# End of the plan.


def parallelize(model: torch.nn.Module, device_type: str = "cuda") -> DeviceMesh:
    """Shards `model` in place. With a pp axis, LAYER_STAGES says where to cut it afterwards."""
    mesh = init_device_mesh(device_type, tuple(MESH.values()), mesh_dim_names=tuple(MESH))
    if PLAN:
        tp.parallelize_module(model, mesh["tp"], PLAN)
    for name, twin in TIES.items():
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, model.get_parameter(twin))
    if FSDP_AXES:
        for name in [*LAYER_STAGES, ""]:
            fully_shard(model.get_submodule(name), mesh=mesh[FSDP_AXES])
    elif MESH.get("dp", 1) > 1:
        for parameter in model.parameters():
            reduce_gradient(parameter, mesh["dp"], MESH["dp"])
    return mesh
