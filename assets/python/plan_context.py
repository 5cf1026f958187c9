"""Context parallel. `shardscope export` adds it to plan_template.py where needed."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.experimental._attention import _cp_options, set_rotate_method
from torch.nn.attention import SDPBackend, sdpa_kernel

# The plan.
CONTEXT_AXIS: str = "cp"
ROTATE_METHOD: str = "alltoall"
IS_HEAD_TAIL: bool = True
# End of the plan.

IGNORED_LABEL = -100
# PyTorch passes keys between ranks only around these kernels.
RING_KERNELS = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
]
RING_DEVICES = {"cuda"}
SEQUENCE_IS_SHARDED = threading.Event()


def check_context_parallel(model: torch.nn.Module, mesh: DeviceMesh) -> None:
    """Raises where the model would run, but compute something else than it does unsharded."""
    if mesh.device_type not in RING_DEVICES:
        raise ValueError(f"PyTorch's context_parallel has no kernels for {mesh.device_type}")
    if getattr(getattr(model, "config", None), "_attn_implementation", "sdpa") != "sdpa":
        raise ValueError('context parallel needs a model loaded with attn_implementation="sdpa"')
    if not getattr(model, "can_generate", lambda: True)():
        raise ValueError("context parallel is exported for models that predict the next token")
    for module in model.modules():
        rope_type = str(getattr(module, "rope_type", ""))
        if "dynamic" in rope_type or "longrope" in rope_type:
            raise ValueError(f"{rope_type} rotary scaling would differ between the cp ranks")
    model.register_forward_hook(guard_backward_pass)


def guard_backward_pass(_model: object, _args: object, output: Any) -> None:
    def check(_gradient: torch.Tensor) -> None:
        # Outside the block, PyTorch no longer treats attention as context parallel.
        if not SEQUENCE_IS_SHARDED.is_set():
            raise ValueError("call backward() inside the `with shard_sequence(...)` block")

    logits = getattr(output, "logits", output)
    if SEQUENCE_IS_SHARDED.is_set() and getattr(logits, "requires_grad", False):
        logits.register_hook(check)


def check_batch(batch: Mapping[str, torch.Tensor], pieces: int) -> None:
    ids = batch["input_ids"]
    if others := batch.keys() - {"input_ids", "labels", "attention_mask", "position_ids"}:
        raise ValueError(f"shard_sequence cannot shard {sorted(others)}")
    if any(field.shape != ids.shape for field in batch.values()):
        raise ValueError("context parallel needs every field in the shape of input_ids")
    if ids.shape[1] % pieces or ids.shape[1] < 2 * pieces and not IS_HEAD_TAIL:
        raise ValueError(f"pad the rows to a multiple of {pieces}, with 2 tokens or more a rank")
    is_token = batch.get("attention_mask", torch.ones_like(ids)).long()
    if (is_token.diff() > 0).any():
        raise ValueError("context parallel takes no mask, so pad the rows on the right")
    if "labels" in batch and (batch["labels"][is_token == 0] != IGNORED_LABEL).any():
        raise ValueError(f"context parallel takes no mask, so label padding {IGNORED_LABEL}")
    if "position_ids" in batch and ((batch["position_ids"].diff() != 1) & is_token[:, 1:]).any():
        raise ValueError("context parallel takes no mask, so it cannot keep packed rows apart")


@contextlib.contextmanager
def shard_sequence(mesh: DeviceMesh, batch: Mapping[str, torch.Tensor]) -> Iterator[dict[str, Any]]:
    """Gives this rank's arguments for the model. All cp ranks of a group pass the same batch.

    with shard_sequence(mesh, batch) as inputs:
        model(**inputs).loss.backward()
    """
    cp, ids = mesh[CONTEXT_AXIS], batch["input_ids"]
    check_batch(batch, cp.size() * (2 if IS_HEAD_TAIL else 1))
    positions = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    fields = {"input_ids": ids, "position_ids": batch.get("position_ids", positions)}
    settings: dict[str, Any] = {"use_cache": False}
    if "labels" in batch:
        # A shard's last token predicts a label of another shard, so labels are shifted first.
        shifted = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED_LABEL)
        fields |= {"labels": batch["labels"], "shift_labels": shifted}
        # The mean of the ranks' losses is then the batch's, however its labels are spread.
        settings["num_items_in_batch"] = (shifted != IGNORED_LABEL).sum() / cp.size()
    # context_parallel shards its buffers in place.
    fields = {name: it.clone(memory_format=torch.contiguous_format) for name, it in fields.items()}
    shards = list(fields.values())
    set_rotate_method(ROTATE_METHOD)
    _cp_options.enable_load_balance = IS_HEAD_TAIL
    sharding = context_parallel(
        cp, buffers=shards, buffer_seq_dims=[1] * len(shards), no_restore_buffers=set(shards)
    )
    with sharding, sdpa_kernel(RING_KERNELS), contextlib.ExitStack() as cleanup:
        SEQUENCE_IS_SHARDED.set()
        cleanup.callback(SEQUENCE_IS_SHARDED.clear)
        # Without a mask, transformers takes a jump in the positions for the start of a document.
        yield {**fields, **settings, "attention_mask": torch.ones_like(fields["input_ids"])}
