#!/usr/bin/env python3
"""Time the demo's first screen, and a keystroke in each view on 8 and on 16,384 ranks.

    demo.py [--runs 9]

Needs a release build and visidata.
"""

import argparse
import statistics
import sys
from pathlib import Path

from timing import HERE, PROGRAM, Panes, first_screen

DEMO = HERE.parents[1] / "demo_data"
VISIDATA = [Path(sys.executable).with_name("vd"), DEMO / "harbour.jsonl"]
# The keys that lead there, and then a key and the one that undoes it.
MOVES = {
    "Mesh, slice": ("6", "lh"),
    "Mesh, memory": ("6v", "lh"),
    "Mesh, rows": ("6vv", "lh"),
    "Mesh, verdict": ("6vvv", "lh"),
    "Mesh, collective": ("6V", "lh"),
    "Layout, tensor": ("3G", "kj"),
    "Layout, rank": ("3G", "}{"),
    "Layout, memory": ("3", "hl"),
    "Layout, schedule": (":tensor schedule\r", "}{"),
    "Graph": ("4jjj", "jk"),
}


def keystroke(command, leading, keys):
    panes = Panes(*command)
    panes.seconds_to_redraw("", quiet=0.6)
    panes.seconds_to_redraw(leading, quiet=0.3)
    seconds = [panes.seconds_to_redraw(key) for key in keys * 15]
    panes.close()
    return statistics.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bin", type=Path, default=PROGRAM)
    parser.add_argument("--runs", type=int, default=9)
    args = parser.parse_args()
    # Each is done when its data is drawn: for the demo, the verdict on all rows.
    starts = [([args.bin], "errors."), (VISIDATA, "ferry")]
    rounds = [[first_screen(*start) for start in starts] for _ in range(args.runs)]
    ours, peer = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"first screen {ours * 1e3:.1f} ms; VisiData {peer * 1e3:.0f} ms; {peer / ours:.0f} times"
    )
    peer = keystroke(VISIDATA, "j", "jk")
    print(f"VisiData, down {peer * 1e3:.2f} ms")
    for name, move in MOVES.items():
        small, large = (keystroke([args.bin, DEMO / it], *move) for it in ("run.toml", "405b.toml"))
        print(
            f"{name:18} {small * 1e3:.2f} ms, 405B {large * 1e3:.2f} ms: {large / small:.2f} times"
        )


if __name__ == "__main__":
    main()
