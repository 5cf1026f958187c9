#!/usr/bin/env python3
"""Time `shardscope batch --step 5000 --rank 3` against the fastest way to that batch in Python.

    seek.py [--work DIR] [--runs 7]

Needs a release build, and torch, datasets and tokenizers. The corpus and caches stay in DIR.
"""

import argparse
import hashlib
import statistics
import struct
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from timing import HERE, PROGRAM, run

CONFIG = """
mesh = { names = ["dp"], shape = [8] }
tokenizer = { path = "openai-community/gpt2" }
task = [{ path = "corpus.jsonl", builder = "text" }]
"""


def prepare(description, runs):
    """The command line's arguments, and the corpus, which is made if need be."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--work", type=Path, default=HERE.parents[1] / "target/bench")
    parser.add_argument("--bin", type=Path, default=PROGRAM)
    parser.add_argument("--runs", type=int, default=runs)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    corpus = args.work / "corpus.jsonl"
    if not corpus.exists():
        run([sys.executable, HERE / "make_corpus.py", corpus])
    return args, corpus


def main():
    args, corpus = prepare(__doc__, runs=7)
    config = args.work / "seek.toml"
    config.write_text(CONFIG)
    tokenizer = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    ours = [args.bin, "batch", config, "--step", 5000, "--rank", 3, "--json"]
    peer = [sys.executable, HERE / "peer_loader.py", corpus, "--tokenizer", tokenizer]
    peer += ["--cache", args.work / "arrow", "--mode", "skip", "--step", 5000]

    # The first run of each warms its caches, and shows that both give the same batch.
    batch, target = run(ours)[0], run(peer)[0]["target"]
    ids = [token for row in batch["fields"]["input_ids"]["data"] for token in row]
    digest = hashlib.sha256(struct.pack(f"<{len(ids)}q", *ids)).hexdigest()
    if (batch["rows"], digest) != (target["row_ids"], target["sha256_i64le"]):
        sys.exit(f"the batches differ: rows {batch['rows']} against {target['row_ids']}")

    our_runs, peer_runs = zip(*((run(ours), run(peer)) for _ in range(args.runs)), strict=True)
    our_time = statistics.median(seconds for _, seconds, _ in our_runs)
    # The peer is timed to the moment that it has the batch, without its slow exit.
    other = statistics.median(report["target_batch"]["wall"] for report, _, _ in peer_runs)
    print(f"shardscope  {our_time:6.3f} s  {max(r[2] for r in our_runs):5.0f} MB resident")
    print(f"Python      {other:6.3f} s  {max(r[2] for r in peer_runs):5.0f} MB resident")
    print(f"same rows and tokens, {other / our_time:.1f} times sooner")


if __name__ == "__main__":
    main()
