"""Records chosen steps of a training job, for `shardscope FOLDER` and `shardscope diff`.

    from shardscope_capture import Capture

    capture = Capture("captures", model, mesh, steps=[0, 100], modules=["model.layers.*"])
    for step, batch in enumerate(loader):
        with capture.step(step, batch):
            loss = model(**batch).loss

Each rank writes its own files and calls no collective. A failure is logged, never raised.
"""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import json
import logging
import math
import os
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors.torch import save
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

__all__ = ["Capture"]

_FORMAT_VERSION = 1
_SUMMED_AT_ONCE = 1 << 22
_log = logging.getLogger("shardscope")


class Capture:
    """Make one after the model is parallelised.

    `mesh` is the job's whole mesh; without one, every rank counts as a dp rank.
    In `modules`, `*` stands for one part of a name, and "" is the model itself.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        model: torch.nn.Module,
        mesh: DeviceMesh | None = None,
        *,
        steps: Container[int] = (0,),
        modules: Iterable[str] = (),
    ) -> None:
        self._folder, self._model, self._mesh = Path(folder), model, mesh
        self._steps, self._patterns = steps, list(modules)
        self._last: int | None = None

    def step(self, number: int, batch: object) -> contextlib.AbstractContextManager[None]:
        """Wraps a forward pass. Steps count from 0, and a step's first batch is the one kept."""
        if number not in self._steps or number == self._last:
            return contextlib.nullcontext()
        self._last = number
        return self._record(number, batch)

    @contextlib.contextmanager
    def _record(self, number: int, batch: object) -> Iterator[None]:
        record, is_whole = _Record(), False
        with contextlib.ExitStack() as hooks:
            with _logged(f"step {number}"):
                record.start(self._model, batch)
                for name, module in self._watched():
                    keep = functools.partial(record.keep_output, name)
                    hooks.callback(module.register_forward_hook(keep).remove)
                is_whole = True
            try:
                yield
            finally:
                # What came before an exception in the model is worth the most.
                with _logged(f"step {number}"):
                    if is_whole:
                        record.write(self._folder / f"step{number}", self._mesh)

    def _watched(self) -> Iterator[tuple[str, torch.nn.Module]]:
        modules = {_unwrapped(name): module for name, module in self._model.named_modules()}
        for pattern in self._patterns:
            if not any(_matches(name, pattern) for name in modules):
                _log.warning("shardscope: no module here is named %r", pattern)
        for name, module in modules.items():
            if any(_matches(name, pattern) for pattern in self._patterns):
                yield name, module


class _Record:
    def __init__(self) -> None:
        self.parameters: dict[str, dict[str, Any]] = {}
        self.tensors: dict[str, dict[str, Any]] = {}
        self.values: dict[str, torch.Tensor] = {}

    def start(self, model: torch.nn.Module, batch: object) -> None:
        for name, parameter in model.named_parameters(remove_duplicate=False):
            self.parameters[_unwrapped(name)] = {**_describe(parameter), "sums": _sums(parameter)}
        for name, tensor in _tensors(batch):
            self.keep(f"batch/{name}", tensor)

    def keep(self, key: str, tensor: torch.Tensor) -> None:
        self.values[key] = _local(tensor).to("cpu", copy=True).contiguous()
        self.tensors[key] = _describe(tensor)

    def keep_output(self, name: str, _module: object, _inputs: object, output: object) -> None:
        with _logged(name):
            # Activation checkpointing calls a module again, during the backward pass.
            if torch._C._current_graph_task_id() == -1:
                # transformers puts the loss ahead of the logits.
                tensors = (tensor for key, tensor in _tensors(output) if key != "loss")
                if (first := next(tensors, None)) is not None:
                    self.keep(f"output/{name}", first)

    def write(self, folder: Path, mesh: DeviceMesh | None) -> None:
        rank, world = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        axes = {"dp": world}
        if mesh is not None:
            if mesh.mesh.flatten().tolist() != list(range(world)):
                raise ValueError("the mesh must hold every rank, in order")
            axes = dict(zip(_axis_names(mesh), mesh.shape, strict=True))
        index = {
            "version": _FORMAT_VERSION,
            "rank": rank,
            "mesh": axes,
            "parameters": self.parameters,
            "tensors": self.tensors,
        }
        folder.mkdir(parents=True, exist_ok=True)
        # The index says that the values are whole, so it goes first and comes last.
        (folder / f"rank{rank}.json").unlink(missing_ok=True)
        _replace(folder / f"rank{rank}.safetensors", save(self.values))
        _replace(folder / f"rank{rank}.json", json.dumps(index).encode())


@contextlib.contextmanager
def _logged(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log.warning("shardscope: %s was not recorded: %r", what, error)


def _replace(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{path.name}")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _unwrapped(name: str) -> str:
    """A name without what torch.compile, activation checkpointing and FSDP add to it."""
    wrappers = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
    return ".".join(part for part in name.split(".") if part not in wrappers)


def _matches(name: str, pattern: str) -> bool:
    parts, wanted = name.split("."), pattern.split(".")
    return len(parts) == len(wanted) and all(map(fnmatch.fnmatchcase, parts, wanted))


def _tensors(value: object, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name or "0", value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(item, f"{name}.{key}" if name else str(key))


def _local(tensor: torch.Tensor) -> torch.Tensor:
    local = tensor.to_local() if isinstance(tensor, DTensor) else tensor
    # The result of a collective that is still in flight.
    ready: torch.Tensor = getattr(local, "wait", lambda: local)()
    return ready.detach()


def _sums(parameter: torch.Tensor) -> list[float] | None:
    total = squares = 0.0
    for block in torch.split(_local(parameter).flatten(), _SUMMED_AT_ONCE):
        wide = block.double()
        total, squares = total + wide.sum().item(), squares + wide.square().sum().item()
    return [total, squares] if math.isfinite(squares) else None


def _axis_names(mesh: DeviceMesh) -> tuple[str, ...]:
    if mesh.mesh_dim_names is None:
        raise ValueError("the mesh needs mesh_dim_names")
    return mesh.mesh_dim_names


def _placement(placement: Any) -> str:
    if hasattr(placement, "split_factor"):
        return f"_S({placement.dim},{placement.split_factor})"
    if placement.is_shard():
        return f"S({placement.dim})"
    return f"P({placement.reduce_op})" if placement.is_partial() else "R"


def _describe(tensor: torch.Tensor) -> dict[str, Any]:
    placements = None
    if isinstance(tensor, DTensor):
        names = _axis_names(tensor.device_mesh)
        placements = dict(zip(names, map(_placement, tensor.placements), strict=True))
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {"dtype": dtype, "shape": list(tensor.shape), "placements": placements}
