#!/usr/bin/env python3
"""Time the way from a job to one batch, against TRL's and Megatron's own loaders.

    job_files.py [--work DIR] [--runs 3] [trl] [megatron]

Needs a release build, and trl and megatron-core. The data and the caches stay in DIR.
"""

import argparse
import json
import os
import random
import statistics
import struct
import sys
from pathlib import Path

import numpy
from make_corpus import COMMON, STEMS
from timing import HERE, PROGRAM, run

STEP = 5000
TRL_JOB = """model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
datasets: [{path: json, data_files: sft-chats.jsonl}]
per_device_train_batch_size: 8
pad_to_multiple_of: null
"""
SAMPLES, LENGTH, DOCUMENTS = 10_000_000, 128, 500_000
MEGATRON_JOB = f"""python pretrain_gpt.py --num-layers 2 --hidden-size 64 --num-attention-heads 4 \\
    --seq-length {LENGTH} --micro-batch-size 8 --train-iters {SAMPLES // 8} --split 100,0,0 \\
    --tokenizer-type NullTokenizer --vocab-size 50000 --data-path documents
"""


def write_chats(path):
    rng = random.Random(0)

    def said(role, most):
        words = rng.choices(COMMON + STEMS, k=rng.randint(5, most))
        return {"role": role, "content": " ".join(words)}

    rows = ({"messages": [said("user", 60), said("assistant", 200)]} for _ in range(50_000))
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def write_documents():
    rng = numpy.random.default_rng(0)
    lengths = rng.integers(20, 400, DOCUMENTS, dtype=numpy.int32)
    offsets = 2 * (numpy.cumsum(lengths, dtype=numpy.int64) - lengths)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, DOCUMENTS, DOCUMENTS + 1)
    arrays = (lengths, offsets, numpy.arange(DOCUMENTS + 1, dtype=numpy.int64))
    Path("documents.idx").write_bytes(header + b"".join(array.tobytes() for array in arrays))
    with open("documents.bin", "wb") as file:
        # A child's peak memory counts its parent's, so this process has to stay small.
        for chunk in numpy.array_split(lengths, 100):
            rng.integers(0, 50_000, chunk.sum(), dtype=numpy.uint16).tofile(file)


def compare(title, ours, peer, field, runs):
    """The first run of each warms its caches, and shows that both give the same batch."""
    peer = [sys.executable, HERE / "peer_trainers.py", *peer]
    if run(ours)[0]["fields"][field]["data"] != run(peer)[0]["tokens"]:
        sys.exit(f"{title}: the batches differ")
    our_runs, peer_runs = zip(*((run(ours), run(peer)) for _ in range(runs)), strict=True)
    seconds = statistics.median(wall for _, wall, _ in our_runs)
    print(f"{title}\n  shardscope {seconds:7.3f} s  {max(it[2] for it in our_runs):5.0f} MB")
    for key, label in [("seconds", "from its start"), ("after_imports", "after its imports")]:
        other = statistics.median(report[key] for report, _, _ in peer_runs)
        print(f"  Python     {other:7.3f} s  {label}: {other / seconds:.1f} times as long")
    added = max(report["added_megabytes"] for report, _, _ in peer_runs)
    print(f"  Python holds {max(it[2] for it in peer_runs):.0f} MB, {added:.0f} after its imports")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["trl", "megatron"])
    parser.add_argument("--work", type=Path, default=HERE.parents[1] / "target/bench")
    parser.add_argument("--bin", type=Path, default=PROGRAM)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    batch = [args.bin.resolve(), "batch", "--json", "--device", "cpu", "--step"]
    args.work.mkdir(parents=True, exist_ok=True)
    os.chdir(args.work)
    if "trl" in args.parts:
        if not Path("sft-chats.jsonl").exists():
            write_chats(Path("sft-chats.jsonl"))
        for title, more in [("TRL", ""), ("TRL, replies only", "assistant_only_loss: true\n")]:
            Path("sft.yaml").write_text(TRL_JOB + more)
            ours, peer = [*batch, STEP, "sft.yaml"], ["trl", "sft.yaml", STEP]
            compare(title, ours, peer, "input_ids", args.runs)
    if "megatron" in args.parts:
        if not Path("documents.bin").exists():
            write_documents()
        Path("pretrain.sh").write_text(MEGATRON_JOB)
        step = SAMPLES // 16
        peer = ["megatron", "documents", step, SAMPLES, LENGTH]
        compare("Megatron", [*batch, step, "pretrain.sh"], peer, "tokens", args.runs)


if __name__ == "__main__":
    main()
