#!/usr/bin/env python3
"""Time the first screen of a large file, and `check`, against their peers.

    data.py [--work DIR] [--runs 3]

Needs a release build, torch, datasets, tokenizers and visidata, and 2.5 GB in DIR.
"""

import itertools
import json
import statistics
import sys
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from seek import prepare
from timing import HERE, first_screen, run
from tokenizers import Tokenizer

CONFIG = 'tokenizer.path = "openai-community/gpt2"\ntask = [{{ path = "{}", builder = "{}" }}]\n'


def derived(corpus, name, rows, copies=1):
    path = corpus.with_name(name)
    if not path.exists():
        with path.open("wb") as out:
            for _ in range(copies):
                with corpus.open("rb") as source:
                    out.writelines(itertools.islice(source, rows))
    return path


def screens(args, corpus):
    small, large = derived(corpus, "2mb.jsonl", 4000), derived(corpus, "2gb.jsonl", None, 10)
    with corpus.open() as rows:
        word = json.loads(next(rows))["text"].split()[0]

    def median(program, path):
        return statistics.median(first_screen([program, path], word) for _ in range(3 * args.runs))

    own_small, own_large = median(args.bin, small), median(args.bin, large)
    visidata = median(Path(sys.executable).with_name("vd"), large)
    print(f"first rows of 2 MB {own_small * 1e3:.1f} ms, of 2 GB {own_large * 1e3:.1f} ms")
    print(f"  {own_large / own_small:.2f} times as long; VisiData {visidata * 1e3:.0f} ms")


def check(args, path, builder):
    """Rows, median seconds and peak resident megabytes."""
    config = args.work / "check.toml"
    config.write_text(CONFIG.format(path.name, builder))
    runs = [run([args.bin, "check", config, "--json"]) for _ in range(args.runs)]
    return runs[0][0]["rows"], statistics.median(r[1] for r in runs), max(r[2] for r in runs)


def checks(args, corpus):
    tenth, file = derived(corpus, "tenth.jsonl", 34_629), "tokenizer.json"
    file = hf_hub_download("openai-community/gpt2", file)
    (few, short, low), (many, long, high) = check(args, tenth, "text"), check(args, corpus, "text")
    print(f"check: {few} rows in {short:.2f} s and {low:.0f} MB")
    print(f"       {many} rows in {long:.2f} s and {high:.0f} MB, {many / long:.0f} a second")
    print(f"  {many / few:.1f} times the rows take {long / short:.1f} times as long")
    print(f"  resident memory grows by {(high - low) * 2**20 / (many - few):.0f} bytes a row")

    peer = [sys.executable, HERE / "peer_loader.py", corpus, "--tokenizer", file]
    steady = run([*peer, "--cache", args.work / "arrow", "--steady", 1000])[0]["steady"]
    rate = steady["samples_per_wall_s"]
    print(f"  {many / long / rate:.1f} times the PyTorch loader's {rate} a second")

    tokenizer = Tokenizer.from_file(file)
    texts = [json.loads(row)["text"] for row in tenth.read_text().splitlines()]
    started = time.perf_counter()
    for start in range(0, len(texts), 1000):
        tokenizer.encode_batch_fast(texts[start : start + 1000])
    rate = len(texts) / (time.perf_counter() - started)
    print(f"  {many / long / rate:.0%} of the bare tokenizer's {rate:.0f} a second, on all cores")


def main():
    args, corpus = prepare(__doc__, runs=3)
    screens(args, corpus)
    checks(args, corpus)


if __name__ == "__main__":
    main()
