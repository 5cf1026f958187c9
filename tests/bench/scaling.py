#!/usr/bin/env python3
"""Time `check` on ten times the rows, the batches and the shards. Its peer is the smaller job.

    scaling.py [--work DIR] [--runs 5]

Needs a release build. The rows are short and tokenized, so that nothing hides the bookkeeping.
"""

import json
import statistics

from seek import prepare
from timing import run

CONFIG = """
mesh = {{ names = ["dp"], shape = [2] }}
loader = {{ batch_size = {batch_size} }}
task = [{{ path = "rows", builder = "tokens" }}]
"""
# Each gives the rows, the batch size and the shards of a job of that many times the size.
JOBS = {
    "rows": lambda times: (100_000 * times, 50 * times, 1),
    "batches": lambda times: (100_000 * times, 1, 1),
    "shards": lambda times: (10_000 * times, 8, 1_000 * times),
}


def seconds(args, name, times):
    rows, batch_size, shards = JOBS[name](times)
    folder = args.work / f"scaling-{name}-{times}"
    if not folder.exists():
        (folder / "rows").mkdir(parents=True)
        for shard in range(shards):
            ids = (
                [row // 1000, row % 1000] + [1] * (row % 7) for row in range(shard, rows, shards)
            )
            lines = (json.dumps({"input_ids": row}) + "\n" for row in ids)
            (folder / f"rows/{shard:05}.jsonl").write_text("".join(lines))
    (folder / "run.toml").write_text(CONFIG.format(batch_size=batch_size))
    command = [args.bin, "check", folder / "run.toml", "--json"]
    return statistics.median(run(command)[1] for _ in range(args.runs))


def main():
    args, _ = prepare(__doc__, runs=5)
    for name in JOBS:
        short, long = (seconds(args, name, times) for times in (1, 10))
        print(f"10 times the {name}: {short:.3f} s, then {long:.3f} s, {long / short:.1f} times")


if __name__ == "__main__":
    main()
