#!/usr/bin/env python3
"""Time SmolLM2-135M in f32 against PyTorch: forward, forward and backward, and with tp = 3.

    forward.py [--runs 3]

Needs a release build, torch and transformers. It downloads the model, once.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from timing import HERE, PROGRAM, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHARDED = ["--set", "mesh={names=['tp'],shape=[3]}", "--set", "parallel.plan=standard"]
# Rows, tokens, options, and how many warm passes are timed.
CASES = {
    "1 x 128": (1, 128, [], 7),
    "4 x 512": (4, 512, [], 2),
    "1 x 128 and backward": (1, 128, ["--backward"], 5),
}


def measure(program, inputs, options, repeats):
    command = [program, "run", MODEL, "--inputs", inputs, "--device", "cpu", "--json", *options]
    _, cold, megabytes = run(command)
    seconds = run([*command, "--repeat", repeats])[0]["seconds"]
    return {"cold": cold, "megabytes": megabytes, "warm": statistics.median(seconds[1:])}


def medians(rounds):
    return {key: statistics.median(figures[key] for figures in rounds) for key in rounds[0]}


def show(label, ours, theirs, unit):
    print(f"{label:40} {ours:8.3f} against {theirs:8.3f} {unit:2}  ratio {ours / theirs:.2f}")


def compare(args, inputs, name):
    rows, length, options, repeats = CASES[name]
    draw = random.Random(0)
    ids = [draw.choices(range(49152), k=length) for _ in range(rows)]
    inputs.write_text(json.dumps({"input_ids": ids}))
    peer = [sys.executable, HERE / "peer_forward.py", MODEL, inputs, "--repeats", repeats, *options]
    rounds = [(run(peer)[0], measure(args.bin, inputs, options, repeats)) for _ in range(args.runs)]
    theirs, ours = map(medians, zip(*rounds, strict=True))
    show(f"{name}: from process start", ours["cold"], theirs["cold"], "s")
    show(f"{name}: warm", ours["warm"], theirs["warm"], "s")
    show(f"{name}: peak memory", ours["megabytes"], theirs["megabytes"], "MB")
    if name == "1 x 128":
        sharded = medians([measure(args.bin, inputs, SHARDED, repeats) for _ in range(args.runs)])
        show("tp = 3 and whole, against whole", sharded["warm"], ours["warm"], "s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bin", type=Path, default=PROGRAM)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in CASES:
            compare(args, Path(folder, "inputs.json"), name)


if __name__ == "__main__":
    main()
