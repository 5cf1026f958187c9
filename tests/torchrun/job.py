"""One rank of each job in JOBS, which closed_loop.py starts under torchrun: job.py FOLDER"""

import collections
import json
import pathlib
import runpy
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from shardscope_capture import Capture
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DistributedSampler

# Each job's config, and the fault planted in it.
JOBS = {
    "standard": ("standard", None),
    "fsdp": ("fsdp", None),
    "sequence": ("sequence", None),
    "world-rank": ("standard", "world rank"),
    "one-shard": ("standard", "one shard"),
    "whole-kv": ("standard", "whole kv"),
    "unreduced": ("standard", "unreduced"),
    "other-norm": ("standard", "other norm"),
    "unwritable": ("standard", None),
}
KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")


class Collectives(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count = collections.Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        self.count.update(kind for kind in KINDS if func.namespace != "aten" and kind in str(func))
        return func(*args, **(kwargs or {}))


def train(folder, name, config, fault):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model")
    exported = runpy.run_path(folder / f"{config}.py")
    if fault == "whole kv":
        for projection in "kv":
            del exported["PLAN"][f"model.layers.*.self_attn.{projection}_proj"]
    if fault == "unreduced":
        del exported["PLAN"]["model.layers.*.self_attn.q_norm"]
    if fault == "other norm":
        model.model.layers[1].post_attention_layernorm.variance_epsilon = 0.5
    mesh = exported["parallelize"](model, "cpu")

    rows = [json.loads(line)["text"] for line in (folder / "rows.jsonl").open()]
    shards, shard = {"world rank": (4, dist.get_rank()), "one shard": (2, 0)}.get(
        fault, (2, mesh["dp"].get_local_rank())
    )
    order = list(DistributedSampler(rows, shards, shard))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    modules = ["model.layers.*", "model.layers.*.mlp", "model.layers.*.*.q_proj", "lm_head"]
    capture = Capture(folder / name, model, mesh, steps=[0, 1], modules=modules)
    for step in range(2):
        ids = torch.tensor([rows[row] for row in order[2 * step :][:2]])
        batch = {"input_ids": ids, "labels": ids}
        try:
            with capture.step(step, batch), Collectives() as collectives:
                loss = model(**batch, use_cache=False).loss
        except RuntimeError:
            if fault != "whole kv":
                raise
            return
        if step == 0 and fault is None and name != "unwritable":
            dcp.save(model.state_dict(), checkpoint_id=f"{name}-checkpoint")
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    if dist.get_rank() == 0:
        (folder / f"{name}.json").write_text(json.dumps(collectives.count))


if __name__ == "__main__":
    transformers.utils.logging.disable_progress_bar()
    dist.init_process_group("gloo")
    for name, job in JOBS.items():
        train(pathlib.Path(sys.argv[1]), name, *job)
    dist.destroy_process_group()
