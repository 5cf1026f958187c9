"""What the scripts in this folder share."""

import collections
import os
import pathlib
import subprocess
import sys

import torch
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode

KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")


def torchrun(script, folder, processes=4):
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node"
    environment = {**os.environ, "PYTHONPATH": str(folder), "GLOO_SOCKET_IFNAME": "lo"}
    path = pathlib.Path(__file__).resolve().with_name(script)
    command = [sys.executable, *launch.split(), str(processes), path, folder]
    subprocess.run(command, env=environment, check=True, timeout=900)


class Collectives(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count = collections.Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        # c10d's own operators have no underscore inside these words.
        name = str(func).replace("_", "") if "c10d" in func.namespace else ""
        self.count.update(kind for kind in KINDS if kind.replace("_", "") in name)
        return func(*args, **(kwargs or {}))


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def make_optimizer(model):
    # foreach is the default on a GPU. A large eps lets the gradients' scale show in the step.
    return torch.optim.AdamW(model.parameters(), lr=0.1, eps=1e-2, foreach=True)
