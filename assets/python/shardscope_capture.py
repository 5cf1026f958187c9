"""Records chosen steps of a training job, for `shardscope FOLDER` and `shardscope diff`.

    from shardscope_capture import Capture

    capture = Capture("captures", model, mesh, steps=[0, 100], modules=["model.layers.*"])
    for step, batch in enumerate(loader):
        with capture.step(step, batch):
            loss = model(**batch).loss
        loss.backward()
        capture.gradients()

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

_FORMAT_VERSION = 2
_SUMMED_AT_ONCE = 1 << 22
_log = logging.getLogger("shardscope")


class Capture:
    """Make one after the model is parallelised.

    `mesh` is the job's whole mesh; without one, every rank counts as a dp rank.
    In `modules`, `*` stands for one part of a name, and "" is the model itself.
    Each rank keeps the values of those modules' gradients, up to `gradient_bytes` a step.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        model: torch.nn.Module,
        mesh: DeviceMesh | None = None,
        *,
        steps: Container[int] = (0,),
        modules: Iterable[str] = (),
        gradient_bytes: int = 64 << 20,
    ) -> None:
        self._folder, self._model, self._mesh = Path(folder), model, mesh
        self._steps, self._patterns = steps, list(modules)
        self._gradient_bytes = gradient_bytes
        self._last: int | None = None
        self._open: _Record | None = None

    def step(self, number: int, batch: object) -> contextlib.AbstractContextManager[None]:
        """Wraps a forward pass. Steps count from 0, and a step's first batch is the one kept."""
        if number != self._last:
            self._open = None
        elif self._open is not None:
            self._open.batches += 1
        if number not in self._steps or number == self._last:
            return contextlib.nullcontext()
        self._last = number
        return self._record(number, batch)

    def gradients(self) -> None:
        """Records each weight's `.grad`, if the last `step` was one of the chosen.

        Call it after the step's last backward pass and any unscaling, and before clipping.
        """
        if self._open is not None:
            with _logged(f"the gradient of step {self._last}"):
                watched = (module for _, module in self._watched())
                wanted = {id(weight) for module in watched for weight in module.parameters()}
                self._open.write_gradients(self._model, wanted, self._gradient_bytes)

    @contextlib.contextmanager
    def _record(self, number: int, batch: object) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            with _logged(f"step {number}"):
                record = _Record(self._folder / f"step{number}", self._mesh)
                # A rank that hangs or is killed in the forward pass never gets to write again.
                record.write_batch(self._model, batch)
                self._warn_of_unmatched_patterns()
                for name, module in self._watched():
                    keep = functools.partial(record.keep_output, name)
                    hooks.callback(module.register_forward_hook(keep).remove)
                for name, module in self._model.named_modules():
                    if next(module.parameters(recurse=False), None) is not None:
                        note = functools.partial(record.note_call, _unwrapped(name))
                        hooks.callback(module.register_forward_pre_hook(note).remove)
                self._open = record
            outcome = "raised"
            try:
                yield
                outcome = "finished"
            finally:
                # What came before an exception in the model is worth the most.
                with _logged(f"step {number}"):
                    if self._open is not None:
                        self._open.write_outputs(outcome)

    def _warn_of_unmatched_patterns(self) -> None:
        names = [name for name, _ in self._watched()]
        for pattern in self._patterns:
            if not any(_matches(name, pattern) for name in names):
                _log.warning("shardscope: no module here is named %r", pattern)

    def _watched(self) -> Iterator[tuple[str, torch.nn.Module]]:
        modules = {_unwrapped(name): module for name, module in self._model.named_modules()}
        for name, module in modules.items():
            if any(_matches(name, pattern) for pattern in self._patterns):
                yield name, module


class _Record:
    """One rank's files of one step: the batch, then the outputs, then the gradients."""

    def __init__(self, folder: Path, mesh: DeviceMesh | None) -> None:
        rank, world = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.folder, self.rank, self.axes = folder, rank, {"dp": world}
        if mesh is not None:
            if mesh.mesh.flatten().tolist() != list(range(world)):
                raise ValueError("the mesh must hold every rank, in order")
            self.axes = dict(zip(_axis_names(mesh), mesh.shape, strict=True))
        self.forward = "started"
        self.batches = 1
        self.half_precision = False
        self.parameters: dict[str, dict[str, Any]] = {}
        self.tensors: dict[str, dict[str, Any]] = {}
        self.gradients: dict[str, dict[str, Any]] = {}
        self.unwritten: dict[str, torch.Tensor] = {}
        self.call_order: dict[str, int] = {}

    def note_call(self, name: str, module: torch.nn.Module, _inputs: object) -> None:
        self.call_order.setdefault(name, len(self.call_order))
        with _logged(f"the precision of {name}"):
            # Under autocast and FSDP's mixed precision, the stored weights do not show it.
            for weight in module.parameters(recurse=False):
                is_cast = torch.is_autocast_enabled(weight.device.type)
                self.half_precision |= is_cast or weight.dtype in (torch.float16, torch.bfloat16)

    def keep(self, key: str, tensor: torch.Tensor) -> None:
        self.unwritten[key] = _copied(tensor)
        self.tensors[key] = _describe(tensor)

    def keep_output(self, name: str, _module: object, _inputs: object, output: object) -> None:
        with _logged(name):
            # Activation checkpointing calls a module again, during the backward pass.
            if torch._C._current_graph_task_id() == -1:
                # transformers puts the loss ahead of the logits.
                tensors = (tensor for key, tensor in _tensors(output) if key != "loss")
                if (first := next(tensors, None)) is not None:
                    self.keep(f"output/{name}", first)

    def write_batch(self, model: torch.nn.Module, batch: object) -> None:
        for name, parameter in model.named_parameters(remove_duplicate=False):
            self.parameters[_unwrapped(name)] = {**_describe(parameter), "sums": _sums(parameter)}
        for name, tensor in _tensors(batch):
            self.keep(f"batch/{name}", tensor)
        self.folder.mkdir(parents=True, exist_ok=True)
        # An earlier job's files would pass for this one's.
        for ending in ("json", "outputs.safetensors", "gradients.safetensors"):
            self.path(ending).unlink(missing_ok=True)
        fields, self.unwritten = self.unwritten, {}
        self.write("safetensors", fields)

    def write_outputs(self, outcome: str) -> None:
        self.forward = outcome
        outputs, self.unwritten = self.unwritten, {}
        self.write("outputs.safetensors", outputs)

    def write_gradients(self, model: torch.nn.Module, wanted: set[int], room: int) -> None:
        described, values = {}, {}
        for names, parameter in self.in_backward_order(model):
            if (gradient := parameter.grad) is None:
                continue
            gradient = gradient.to_dense() if gradient.is_sparse else gradient
            entry = {**_describe(gradient), "sums": _sums(gradient)}
            size = _local(gradient).nbytes
            # The norm of a partial gradient cannot be told from the sums of its terms.
            is_partial = any(it.is_partial() for it in getattr(gradient, "placements", ()))
            for name in names:
                has_values = (id(parameter) in wanted or is_partial) and size <= room
                described[name] = {**entry, "has_values": has_values}
                if has_values:
                    values[f"gradient/{name}"] = _copied(gradient)
                    room -= size
        if not described:
            raise ValueError("no weight has a gradient; call gradients() after backward()")
        self.gradients = described
        self.write("gradients.safetensors", values)

    def in_backward_order(self, model: torch.nn.Module) -> list[tuple[list[str], torch.Tensor]]:
        """Each weight with its names. A gradient is complete at its weight's first use."""
        weights: dict[int, tuple[list[str], torch.Tensor]] = {}
        for name, parameter in model.named_parameters(remove_duplicate=False):
            weights.setdefault(id(parameter), ([], parameter))[0].append(_unwrapped(name))

        def first_use(weight: tuple[list[str], torch.Tensor]) -> int:
            owners = (name.rpartition(".")[0] for name in weight[0])
            return min((self.call_order[it] for it in owners if it in self.call_order), default=-1)

        return sorted(weights.values(), key=first_use, reverse=True)

    def path(self, ending: str) -> Path:
        return self.folder / f"rank{self.rank}.{ending}"

    def write(self, ending: str, values: dict[str, torch.Tensor]) -> None:
        index = {
            "version": _FORMAT_VERSION,
            "rank": self.rank,
            "mesh": self.axes,
            "forward": self.forward,
            "batches": self.batches,
            "half_precision": self.half_precision,
            "parameters": self.parameters,
            "tensors": {key: it for key, it in self.tensors.items() if key not in self.unwritten},
            "gradients": self.gradients,
        }
        # The index says that the values are whole, so it comes last.
        _replace(self.path(ending), save(values))
        _replace(self.path("json"), json.dumps(index).encode())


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


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    return _local(tensor).to("cpu", copy=True).contiguous()


def _sums(tensor: torch.Tensor) -> list[float] | None:
    total = squares = 0.0
    for block in torch.split(_local(tensor).flatten(), _SUMMED_AT_ONCE):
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
