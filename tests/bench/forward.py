#!/usr/bin/env python3
"""Time SmolLM2-135M in f32 on 1 x 128 tokens against PyTorch, whole and with tp = 3.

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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bin", type=Path, default=PROGRAM)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.NamedTemporaryFile("w", suffix=".json") as inputs:
        json.dump({"input_ids": [random.Random(0).choices(range(49152), k=128)]}, inputs)
        inputs.flush()
        ours = [args.bin, "run", MODEL, "--inputs", inputs.name, "--device", "cpu", "--json"]
        run(ours)

        def warm(*options):
            report = run([*ours, *options, "--repeat", 7])[0]
            return statistics.median(report["seconds"][1:])

        def one_round():
            peer, (_, cold, megabytes) = (
                run([sys.executable, HERE / "peer_forward.py"])[0],
                run(ours),
            )
            figures = {
                "cold": cold,
                "megabytes": megabytes,
                "warm": warm(),
                "sharded": warm(*SHARDED),
            }
            return figures | peer

        rounds = [one_round() for _ in range(args.runs)]
    median = {key: statistics.median(own[key] for own in rounds) for key in rounds[0]}
    for label, own, peer, unit in [
        ("start to logits", "cold", "cold_wall_s", "s"),
        ("warm forward", "warm", "warm_wall_s", "s"),
        ("peak memory", "megabytes", "peak_rss_mb", "MB"),
        ("tp = 3, to whole", "sharded", "warm", "s"),
    ]:
        ratio = median[own] / median[peer]
        print(
            f"{label:17} {median[own]:8.3f} against {median[peer]:8.3f} {unit:2}  ratio {ratio:.2f}"
        )


if __name__ == "__main__":
    main()
