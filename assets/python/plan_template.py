"""A mesh and plan from `shardscope export`. Load the weights, then: mesh = parallelize(model)"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard  # noqa: F401
from torch.distributed.tensor import parallel as tp
from torch.utils.checkpoint import checkpoint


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
                key = next(key for key, item in given.items() if isinstance(item, torch.Tensor))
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
    """Keeps a module's weights whole, and has their gradients summed over the mesh."""

    def _apply(self, module: torch.nn.Module, device_mesh: DeviceMesh) -> torch.nn.Module:
        for inner in module.modules():
            vars(inner)["gradient_placement"] = Partial()
        return module


# A module, and the name of one of its weights.
Slot = tuple[torch.nn.Module, str]


def replicate_plain_weights(model: torch.nn.Module, mesh: DeviceMesh) -> None:
    """Stores unstyled weights as replicated DTensors, which the model uses as local tensors.

    `clip_grad_norm_` and foreach optimizers raise unless all weights are DTensors on one mesh.
    """
    replicas: dict[torch.Tensor, torch.nn.Parameter] = {}
    users: dict[torch.nn.Module, list[Slot]] = {}
    for path, weight in list(model.named_parameters(remove_duplicate=False)):
        if isinstance(weight, DTensor):
            continue
        if weight not in replicas:
            replica = DTensor.from_local(weight.detach(), mesh, [Replicate()])
            replicas[weight] = torch.nn.Parameter(replica, weight.requires_grad)
        owner, name = slot(model, path)
        setattr(owner, name, replicas[weight])
        # Code around the owner may read the weight too, anywhere in its layer.
        layer = next((layer for layer in LAYER_STAGES if path.startswith(f"{layer}.")), "")
        for user in {owner, model.get_submodule(layer)}:
            users.setdefault(user, []).append((owner, name))
    for user, slots in users.items():
        wrap_forward(user, functools.partial(call_on_local_weights, slots))


def call_on_local_weights(
    slots: list[Slot], forward: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    # They are looked up now, because FSDP puts other parameters in place for each pass.
    stored = [(owner, name, getattr(owner, name)) for owner, name in slots]
    try:
        for owner, name, weight in stored:
            if isinstance(weight, DTensor):
                (placement,) = weight.placements
                if placement.is_replicate():
                    placement = getattr(owner, "gradient_placement", placement)
                local: Any = weight.to_local(grad_placements=[placement])
                owner._parameters[name] = local
        return forward(*args, **kwargs)
    finally:
        for owner, name, weight in stored:
            owner._parameters[name] = weight


def wrap_forward(module: torch.nn.Module, around: Callable[..., Any]) -> None:
    """Unlike a wrapper module, this leaves the names of the weights as they are."""
    module.forward = functools.wraps(module.forward)(functools.partial(around, module.forward))


def slot(model: torch.nn.Module, path: str) -> Slot:
    owner, _, name = path.rpartition(".")
    return model.get_submodule(owner), name


def reduce_gradient(weight: torch.Tensor, mesh: DeviceMesh) -> None:
    """Does without FSDP what it would do: sums over tp, and averages over the data axes."""
    # Experts have copies on fewer ranks than other weights do.
    groups = getattr(weight, "replica_groups", [mesh.get_group(axis) for axis in DATA_AXES])

    def reduced(gradient: torch.Tensor) -> torch.Tensor:
        share = gradient.to(REDUCE_DTYPE or gradient.dtype)
        if isinstance(share, DTensor) and isinstance(weight, DTensor):
            share = share.redistribute(placements=weight.placements)
        for group in groups:
            share = (share / group.size()).contiguous()
            local = share.to_local() if isinstance(share, DTensor) else share
            dist.all_reduce(local, group=group)
        return share.to(gradient.dtype)

    register: Callable[..., object] = weight.register_hook
    if weight.requires_grad:
        register(reduced)


def precision_policy(model: torch.nn.Module) -> MixedPrecisionPolicy:
    trained = (weight.dtype for weight in model.parameters() if weight.requires_grad)
    # Left to itself, FSDP would reduce in PARAM_DTYPE.
    return MixedPrecisionPolicy(PARAM_DTYPE, REDUCE_DTYPE or next(trained, None))


def fsdp_mesh(mesh: DeviceMesh) -> DeviceMesh:
    if not FLATTENED_AXES:
        return mesh[FSDP_AXES]
    flat = {name: mesh[axes]._flatten(name) for name, axes in FLATTENED_AXES.items()}
    return DeviceMesh._concatenate([flat[it] if it in flat else mesh[it] for it in FSDP_AXES])


def shard_weights(model: torch.nn.Module, mesh: DeviceMesh) -> None:
    policy = precision_policy(model)
    for name in [*LAYER_STAGES, ""]:
        # The backward pass needs the root's weights at once.
        reshards = RESHARD_AFTER_FORWARD and name != ""
        unit = model.get_submodule(name)
        fully_shard(unit, mesh=mesh, mp_policy=policy, reshard_after_forward=reshards)


# The plan.
MESH: dict[str, int] = {}
FLATTENED_AXES: dict[str, tuple[str, ...]] = {}
PLAN: dict[str, tp.ParallelStyle] = {}
TIES: dict[str, str] = {}
FROZEN: tuple[str, ...] = ()
DATA_AXES: tuple[str, ...] = ()
FSDP_AXES: tuple[str, ...] = ()
RESHARD_AFTER_FORWARD: bool = True
PARAM_DTYPE: torch.dtype | None = None
REDUCE_DTYPE: torch.dtype | None = None
RECOMPUTE: bool = False
LAYER_STAGES: dict[str, int] = {}
STAGE_RANKS: tuple[int, ...] = ()
SCHEDULE: str | None = None
EXTRA_STEPS: tuple[Callable[[torch.nn.Module, DeviceMesh], None], ...] = ()
# End of the plan.


def parallelize(model: torch.nn.Module, device_type: str = "cuda") -> DeviceMesh:
    """Shards `model` in place. With a pp axis, LAYER_STAGES says where to cut it afterwards."""
    mesh = init_device_mesh(device_type, tuple(MESH.values()), mesh_dim_names=tuple(MESH))
    if PLAN:
        tp.parallelize_module(model, mesh["tp"], PLAN)
    for name, twin in TIES.items():
        setattr(*slot(model, name), model.get_parameter(twin))
    for name in FROZEN:
        model.get_parameter(name).requires_grad_(False)
    for step in EXTRA_STEPS:
        step(model, mesh)
    if PLAN:
        replicate_plain_weights(model, mesh["tp"])
    if RECOMPUTE:
        # A layer that runs twice would add its keys to transformers' cache twice.
        config: Any = getattr(model, "config", None)
        if hasattr(config, "use_cache"):
            config.use_cache = False
        recomputed = functools.partial(checkpoint, use_reentrant=False)
        for name in LAYER_STAGES:
            wrap_forward(model.get_submodule(name), recomputed)
    if FSDP_AXES:
        shard_weights(model, fsdp_mesh(mesh))
    else:
        for weight in model.parameters():
            reduce_gradient(weight, mesh)
    return mesh
