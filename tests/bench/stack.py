#!/usr/bin/env python3
"""Time stacking against PyTorch's collate, and on a GPU against its pin and copy too.

    stack.py [--bin PATH] [--runs 51]

Needs only PyTorch and the binary. Both sides start from the same ragged token rows in host memory
and end with input_ids, attention_mask and labels as int64, finished on the device.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence


def collate(rows):
    """The rows are tensors already, which spares PyTorch the conversion from lists."""
    ids = pad_sequence(rows, batch_first=True)
    real = torch.arange(ids.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
    return ids, real.long(), ids.masked_fill(~real, -100)


def collate_pin_and_copy(rows):
    batch = [field.pin_memory().cuda(non_blocking=True) for field in collate(rows)]
    torch.cuda.synchronize()
    return batch


def bare_copy(pinned, on_gpu):
    on_gpu.copy_(pinned, non_blocking=True)
    torch.cuda.synchronize()


def median_seconds(runs, work, *arguments):
    seconds = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        work(*arguments)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])


def report(size, what, ours, peer):
    ratio = f"{peer / ours:.1f} times faster" if ours < peer else f"{ours / peer:.2f} times as long"
    print(f"{size:>11}  {what:<42} {ours * 1e6:8.0f} us against {peer * 1e6:8.0f} us: {ratio}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    built = Path(__file__).resolve().parents[2] / "target/release/shardscope"
    parser.add_argument("--bin", type=Path, default=built)
    parser.add_argument("--runs", type=int, default=51)
    args = parser.parse_args()

    has_gpu = torch.cuda.is_available()
    command = [args.bin.resolve(), "doctor", "--json", "--runs", str(args.runs)]
    done = subprocess.run([*command, "--device", "cuda" if has_gpu else "cpu"], capture_output=True)
    if done.returncode != 0:
        sys.exit(f"doctor failed: {(done.stdout + done.stderr).decode()[-1000:]}")
    print(f"torch {torch.__version__}, {torch.cuda.get_device_name() if has_gpu else 'no GPU'}")

    for timing in json.loads(done.stdout)["timings"]:
        rows = [torch.randint(50_000, (length,)) for length in timing["lengths"]]
        size, gpu = f"{len(rows)} x {len(rows[0])}", timing["gpu"]
        peer = median_seconds(args.runs, collate, rows)
        report(size, "CPU, against collate", timing["cpu"]["seconds"], peer)
        if has_gpu:
            peer = median_seconds(args.runs, collate_pin_and_copy, rows)
            report(size, "GPU, against collate, pin and copy", gpu["seconds"], peer)
            pinned = torch.zeros(gpu["uploaded_bytes"], dtype=torch.uint8).pin_memory()
            peer = median_seconds(args.runs, bare_copy, pinned, pinned.cuda())
            report(
                size,
                "from the packed buffer, against a bare copy",
                gpu["from_packed_seconds"],
                peer,
            )


if __name__ == "__main__":
    main()
