#!/usr/bin/env python3
"""Time opening and planning a meta-device Llama 3 8B .pt2 against torch.export.load, and the
capture helper on a step that it does not record.

    export.py [--runs 3]

Needs a release build, torch and transformers.
"""

import argparse
import statistics
import sys
import tempfile
import timeit
from pathlib import Path

import torch
import transformers
from timing import HERE, PROGRAM, run

sys.path.append(str(HERE.parents[1] / "assets/python"))
from shardscope_capture import Capture  # noqa: E402

CONFIG = """
mesh = { names = ["tp"], shape = [8] }
model.path = "model.pt2"
[plan]
"model.layers.*.mlp.gate_proj" = "colwise"
"model.layers.*.mlp.up_proj" = "colwise"
"model.layers.*.mlp.down_proj" = "rowwise"
"""


def opening(program, folder, runs):
    sizes = dict(vocab_size=128256, intermediate_size=14336, num_key_value_heads=8)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, use_cache=False))
        inputs = {"input_ids": torch.zeros(1, 512, dtype=torch.long)}
    torch.export.save(torch.export.export(model, (), inputs), folder / "model.pt2")
    (folder / "run.toml").write_text(CONFIG)
    # Registers the class of the model's output, which loading needs.
    peer = "import sys, torch, transformers.modeling_outputs; torch.export.load(sys.argv[1])"
    peer = [sys.executable, "-c", peer + "; print('{}')", folder / "model.pt2"]
    ours = [program, "plan", folder / "run.toml", "--json"]
    assert run(ours)[0]["params"] == model.num_parameters()
    our_time, python = (
        statistics.median(run(line)[1] for _ in range(runs)) for line in (ours, peer)
    )
    print(f"open and plan: {our_time:.3f} s; ", end="")
    print(f"torch.export.load: {python:.2f} s; {python / our_time:.0f} times")


def idle_helper(folder):
    model, batch = torch.nn.TransformerEncoderLayer(64, 4, 128), torch.randn(16, 4, 64)
    capture = Capture(folder, model, steps=[0], modules=["*"])

    def unrecorded():
        with capture.step(1, batch):
            pass

    def seconds(work, count):
        return statistics.median(timeit.repeat(work, number=count)) / count

    our_time, step = (
        seconds(unrecorded, 100_000),
        seconds(lambda: model(batch).sum().backward(), 100),
    )
    print(f"helper: {our_time * 1e6:.2f} µs; step: {step * 1e6:.0f} µs; {our_time / step:.3%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bin", type=Path, default=PROGRAM)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        opening(args.bin, Path(scratch), args.runs)
        idle_helper(Path(scratch))
