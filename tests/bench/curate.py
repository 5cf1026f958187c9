#!/usr/bin/env python3
"""Time `filter` and `score` against their peers, and the Data pane on a million rows.

    curate.py [--work DIR] [--runs 3]

Needs a release build, torch, transformers and datasets. It downloads SmolLM2, once.
"""

import filecmp
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from seek import prepare
from timing import HERE, Panes, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER = [sys.executable, HERE / "peer_curate.py"]
MILLION = 1_000_000


def filtering(args, corpus):
    times = {"ours": [], "cold": [], "warm": []}
    for _ in range(args.runs):
        with tempfile.TemporaryDirectory(dir=args.work) as folder:
            saved = [Path(folder, name) for name in ("ours.jsonl", "cold.jsonl", "warm.jsonl")]
            ours = [args.bin, "filter", corpus, "--where", "label=1", "--save", saved[0], "--json"]
            commands = [ours, *([*PEER, "filter", corpus, path, folder] for path in saved[1:])]
            answers = [run(command) for command in commands]
            assert len({answer["kept"] for answer, _, _ in answers}) == 1
            assert filecmp.cmp(saved[1], saved[2])
            for taken, (_, seconds, _) in zip(times.values(), answers, strict=True):
                taken.append(seconds)
    ours, cold, warm = map(statistics.median, times.values())
    print(f"filter: {ours:.2f} s; datasets {cold:.2f} s, {cold / ours:.1f} times as long")
    print(f"  with its cache warm {warm:.2f} s, {warm / ours:.1f} times as long")


def real_rows(path, count):
    """Paragraphs of Python's own manual, which every Python has."""
    from pydoc_data.topics import topics

    paragraphs = (part.split() for text in topics.values() for part in text.split("\n\n"))
    texts = list(dict.fromkeys(" ".join(words) for words in paragraphs if len(words) > 8))
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts[:count]))


def scoring(args):
    rows, config = args.work / "real.jsonl", args.work / "score.toml"
    real_rows(rows, 200)
    config.write_text(
        f'model.path = "{MODEL}"\ntask = [{{ path = "real.jsonl", builder = "text" }}]\n'
    )
    ours, seconds, megabytes = run([args.bin, "score", config, "--json", "--device", "cpu"])
    theirs, their_seconds, their_megabytes = run([*PEER, "score", rows, MODEL])
    apart = max(abs(row["loss"] - theirs["losses"][row["row"]]) for row in ours["rows"])
    tokens = sum(row["tokens"] for row in ours["rows"])
    print(f"score: {tokens} labels in {seconds:.1f} s and {megabytes:.0f} MB")
    print(f"  transformers {their_seconds:.1f} s and {their_megabytes:.0f} MB: ", end="")
    print(f"{their_seconds / seconds:.2f} times as long; the losses are within {apart:.0e}")


def scoring_memory(args):
    config, peaks = args.work / "tiny.toml", []
    model = HERE.parents[1] / "demo_data/spike"
    config.write_text(
        f'model.path = "{model}"\ntask = [{{ path = "million.jsonl", builder = "text" }}]\n'
    )
    for count in (10_000, 100_000):
        peaks.append(run([args.bin, "score", config, "--json", "--top", 20, "--sample", count])[2])
    print(f"score of 10,000 rows peaks at {peaks[0]:.0f} MB, of 100,000 at {peaks[1]:.0f} MB")


def million(args):
    path = args.work / "million.jsonl"
    if not path.exists():
        with path.open("w") as out:
            for row in range(MILLION):
                key = row * 7919 % MILLION
                text = [3 + (key >> shift) % 500 for shift in range(4 + key % 9)]
                out.write(json.dumps({"name": f"row-{key}", "n": key % 3, "text": text}) + "\n")
    return path


def megabytes(panes, key):
    status = Path(f"/proc/{panes.process.pid}/status").read_text()
    return int(status.split(key)[1].split()[0]) / 1024


def triage(args):
    panes = Panes(args.bin, million(args), "--set", "task.0.builder=text")
    panes.seconds_until("errors")
    panes.seconds_to_redraw("", quiet=1)
    idle = statistics.median(panes.seconds_to_redraw(key) for key in "jk" * 10)
    print(f"a million rows: a keystroke takes {idle * 1e3:.1f} ms while nothing runs")
    for name, keys in {"length": "o", "a text column": "Oname\r", "n=1": "&n=1\r"}.items():
        before = megabytes(panes, "VmRSS:")
        Path(f"/proc/{panes.process.pid}/clear_refs").write_text("5")
        os.write(panes.terminal, keys.encode())
        panes.seconds_to_redraw("", quiet=0.01)
        slowest = max(panes.seconds_to_first_byte(key) for key in "jk" * 10)
        panes.seconds_to_redraw("", quiet=2)
        grown = (megabytes(panes, "VmHWM:") - before) * 2**20 / MILLION
        print(f"  by {name}: the slowest takes {slowest * 1e3:.1f} ms; {grown:.0f} bytes a row")
        panes.seconds_to_redraw("\x1b", quiet=0.3)
    panes.close()


def main():
    args, corpus = prepare(__doc__, runs=3)
    filtering(args, corpus)
    triage(args)
    scoring_memory(args)
    scoring(args)


if __name__ == "__main__":
    main()
