#!/usr/bin/env python3
"""Compare the memory of each job in tests/fixtures/step/memory.jsonl with PyTorch's trackers.

    memory.py

Needs a release build.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from timing import HERE, PROGRAM, run


def inline(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{json.dumps(key)} = {inline(it)}" for key, it in value.items()) + "}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bin", type=Path, default=PROGRAM)
    args = parser.parse_args()
    errors = {"peak": [], "saved_activations": []}
    for line in (HERE.parent / "fixtures/step/memory.jsonl").read_text().splitlines():
        case = json.loads(line)
        setup = case["setup"] | {"model": case["setup"].get("model", {}) | {"path": "."}}
        with tempfile.TemporaryDirectory() as name:
            Path(name, "config.json").write_text(json.dumps(case["config"]))
            config = Path(name, "run.toml")
            config.write_text("\n".join(f"{key} = {inline(it)}" for key, it in setup.items()))
            ours = run([args.bin, "plan", config, "--rank", 0, "--json"])[0]["memory"]
        for key, found in errors.items():
            found.append(ours[key] / case[key] - 1)
    for key, found in errors.items():
        usual = statistics.median(map(abs, found))
        spread = f"{min(found):+.1%} to {max(found):+.1%}"
        print(f"{key:18} {len(found)} jobs: {spread}, median {usual:.1%}")


if __name__ == "__main__":
    main()
