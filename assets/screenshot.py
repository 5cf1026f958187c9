#!/usr/bin/env python3
"""Draw the README's animation from the real program, or any other screen to look at it.

    screenshot.py [--size 100x28] [--keys "Space 3 j"] [--light] [--out FILE] [ARGUMENT]...

A .gif file gets a frame for each key, and any other file the last screen.
Needs tmux, DejaVu Sans Mono, and `pip install pillow rich`. Keys go by tmux's names.
"""

import argparse
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.color import Color
from rich.console import Console
from rich.style import Style
from rich.text import Text

HERE = Path(__file__).resolve().parent
CELL_WIDTH, CELL_HEIGHT, FONT_SIZE, MARGIN = 9, 18, 15, 12
DARK, LIGHT = ((222, 222, 222), (18, 18, 22)), ((20, 20, 20), (255, 255, 255))
FRAME_MS, GIF_COLOURS = 3500, 128

Rgb = tuple[int, int, int]


def capture(command: list[str], size: str, keys: list[str]) -> list[str]:
    """The first screen and the one after each key, with their escape sequences."""
    with tempfile.TemporaryDirectory() as folder:

        def tmux(*words: str) -> str:
            server = ["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/socket"]
            return subprocess.check_output([*server, *words], encoding="utf-8")

        def settled() -> str:
            screens = [""]
            while not screens[-1].strip() or screens[-3:] != screens[-1:] * 3:
                time.sleep(0.25)
                screens.append(tmux("capture-pane", "-p", "-e", "-N"))
            return screens[-1]

        width, height = size.split("x")
        tmux("new-session", "-d", "-x", width, "-y", height, shlex.join(command))
        try:
            screens = [settled()]
            for key in keys:
                tmux("send-keys", key)
                screens.append(settled())
            return screens
        finally:
            tmux("kill-server")


def colours(style: Style, theme: tuple[Rgb, Rgb]) -> tuple[Rgb, Rgb]:
    def rgb(colour: Color | None, default: Rgb) -> Rgb:
        return default if colour is None or colour.is_default else colour.get_truecolor()

    ink, paper = rgb(style.color, theme[0]), rgb(style.bgcolor, theme[1])
    if style.dim:
        red, green, blue = (
            (3 * own + 2 * under) // 5 for own, under in zip(ink, paper, strict=True)
        )
        ink = (red, green, blue)
    return (paper, ink) if style.reverse else (ink, paper)


def draw(screen: str, theme: tuple[Rgb, Rgb]) -> Image.Image:
    fonts = [ImageFont.truetype(f"DejaVuSansMono{face}.ttf", FONT_SIZE) for face in ("", "-Bold")]
    lines, console = Text.from_ansi(screen.removesuffix("\n")).split(allow_blank=True), Console()
    size = max(line.cell_len for line in lines) * CELL_WIDTH, len(lines) * CELL_HEIGHT
    image = Image.new("RGB", (size[0] + 2 * MARGIN, size[1] + 2 * MARGIN), theme[1])
    pen = ImageDraw.Draw(image)
    for row, line in enumerate(lines):
        left, top = MARGIN, MARGIN + row * CELL_HEIGHT
        for offset, letter in enumerate(line.plain):
            style = line.get_style_at_offset(console, offset)
            (ink, paper), right = colours(style, theme), left + cell_len(letter) * CELL_WIDTH
            pen.rectangle((left, top, right, top + CELL_HEIGHT), fill=paper)
            pen.text((left, top), letter, font=fonts[bool(style.bold)], fill=ink)
            for is_ruled, drop in ((style.strike, 10), (style.underline, 16)):
                if is_ruled:
                    pen.line((left, top + drop, right, top + drop), fill=ink)
            left = right
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--bin", type=Path, default=HERE.parent / "target/release/shardscope")
    parser.add_argument("--size", default="100x28")
    parser.add_argument("--keys", default=" ".join(["Space"] * 10))
    parser.add_argument("--light", action="store_true")
    parser.add_argument("--out", type=Path, default=HERE / "tour.gif")
    parser.add_argument("arguments", nargs="*")
    args = parser.parse_args()
    screens = capture([str(args.bin), *args.arguments], args.size, args.keys.split())
    frames = [draw(screen, LIGHT if args.light else DARK) for screen in screens]
    if args.out.suffix == ".gif":
        first, *later = (frame.quantize(GIF_COLOURS, Image.Quantize.FASTOCTREE) for frame in frames)
        first.save(args.out, save_all=True, append_images=later, duration=FRAME_MS, loop=0)
    else:
        frames[-1].save(args.out, optimize=True)


if __name__ == "__main__":
    main()
