#!/usr/bin/env python3
"""Time the demo's first screen, and a keystroke in each scenario, against VisiData on a small file.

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
MOVES = {"Layout, down": ("3G", "kj"), "Layout, rank": ("3G", "}{"), "Graph, down": ("4jjj", "jk")}


def keystroke(command, leading, keys):
    panes = Panes(*command)
    panes.seconds_to_redraw("", quiet=1.5)
    panes.seconds_to_redraw(leading, quiet=0.5)
    seconds = [panes.seconds_to_redraw(key) for key in keys * 20]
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
    own, peer = map(statistics.median, zip(*rounds, strict=True))
    print(f"first screen {own * 1e3:.1f} ms; VisiData {peer * 1e3:.0f} ms; {peer / own:.0f} times")
    peer = keystroke(VISIDATA, "j", "jk")
    print(f"VisiData, down {peer * 1e3:.2f} ms")
    for name, move in MOVES.items():
        # GLM's scenario has no model, and so nothing to draw in the Graph pane.
        paths = [own for own in DEMO.glob("*.toml") if "Graph" not in name or own.stem != "glm"]
        times = {path.name: keystroke([args.bin, path], *move) for path in paths}
        large = times.pop("405b.toml")
        small, file = min((seconds, file) for file, seconds in times.items())
        print(
            f"{name}: 405B {large * 1e3:.2f} ms, {peer / large:.1f} times sooner than VisiData; "
            f"{large / small:.2f} times the quickest other, {file}'s {small * 1e3:.2f} ms"
        )


if __name__ == "__main__":
    main()
