"""Styles that PyTorch lacks. `shardscope export` adds them to plan_template.py where needed."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from plan_template import call_on_local_weights, wrap_forward
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, distribute_tensor
from torch.distributed.tensor import parallel as tp
from torch.distributed.tensor.placement_types import _StridedShard


def with_summed_gradient(tensor: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    """For a tensor that every rank has, and uses for its own part of a result."""
    if not isinstance(tensor, DTensor):
        tensor = DTensor.from_local(tensor, mesh, [Replicate()])
    elif tensor.placements == (Replicate(),):
        # Whatever gathered it sums its gradient, by a reduce-scatter.
        return tensor.to_local(grad_placements=[Partial()])
    return tensor.redistribute(placements=[Replicate()]).to_local(grad_placements=[Partial()])


def summed(term: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    return DTensor.from_local(term, mesh, [Partial()]).full_tensor()


def packed(dim: int, parts: int) -> Any:
    """The placement that shards each of a fused dim's equal parts separately."""
    return _StridedShard(dim, split_factor=parts)


class InOrder(tp.ParallelStyle):
    """Several styles for one module."""

    def __init__(self, *styles: tp.ParallelStyle) -> None:
        self.styles = styles

    def _apply(self, module: torch.nn.Module, device_mesh: DeviceMesh) -> torch.nn.Module:
        for style in self.styles:
            tp.parallelize_module(module, device_mesh, style)
        return module


@dataclass
class ShardedWeights(tp.ParallelStyle):
    """Makes DTensors of the named weights of a module, and does nothing else."""

    placements: dict[str, Placement]

    def _apply(self, module: torch.nn.Module, device_mesh: DeviceMesh) -> torch.nn.Module:
        for name, placement in self.placements.items():
            weight = module.get_parameter(name)
            shards = distribute_tensor(weight.detach(), device_mesh, [placement])
            setattr(module, name, torch.nn.Parameter(shards, weight.requires_grad))
        return module


class LocalWeights(tp.ParallelStyle):
    """Has a module compute on this rank's shards of its weights."""

    def _apply(self, module: torch.nn.Module, device_mesh: DeviceMesh) -> torch.nn.Module:
        slots = [(module, name) for name, _ in module.named_parameters(recurse=False)]
        wrap_forward(module, functools.partial(call_on_local_weights, slots))
        return module


@dataclass
class PackedColwise(tp.ParallelStyle):
    """ColwiseParallel for a linear layer of fused `parts`. Each rank gets a slice of every part."""

    parts: int

    def _apply(self, module: torch.nn.Module, device_mesh: DeviceMesh) -> torch.nn.Module:
        if not isinstance(module, torch.nn.Linear):
            raise NotImplementedError(f"PackedColwise needs an nn.Linear, not {type(module)}")

        def project(forward: Callable[..., Any], features: torch.Tensor) -> Any:
            return forward(with_summed_gradient(features, device_mesh))

        placements = {name: packed(0, self.parts) for name, _ in module.named_parameters()}
        InOrder(ShardedWeights(placements), LocalWeights())._apply(module, device_mesh)
        wrap_forward(module, project)
        return module


@dataclass
class SummedRotaryKey(tp.ParallelStyle):
    """Sums the gradient of the output's last `width` features, which all ranks' heads share."""

    width: int

    def _apply(self, module: torch.nn.Module, device_mesh: DeviceMesh) -> torch.nn.Module:
        def after(_: object, _args: object, output: torch.Tensor) -> torch.Tensor:
            latent, key = output[..., : -self.width], output[..., -self.width :]
            return torch.cat([latent, with_summed_gradient(key.contiguous(), device_mesh)], -1)

        module.register_forward_hook(after)
        return module


class SummedExperts(tp.ParallelStyle):
    """For experts of which each rank has a slice: sums their outputs and the inputs' gradients."""

    def _apply(self, module: torch.nn.Module, device_mesh: DeviceMesh) -> torch.nn.Module:
        def run(forward: Callable[..., Any], tokens: Any, choices: Any, scores: Any) -> Any:
            tokens, scores = (with_summed_gradient(it, device_mesh) for it in (tokens, scores))
            return summed(forward(tokens, choices, scores), device_mesh)

        wrap_forward(module, run)
        return module
