"""Timing a command, or a program in a terminal."""

import json
import os
import pty
import select
import subprocess
import sys
import termios
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAM = HERE.parents[1] / "target/release/shardscope"


def run(command):
    """The command's JSON, its wall seconds, and its peak resident megabytes."""
    started = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed: {output.decode()[-500:]}")
    return json.loads(output), time.perf_counter() - started, usage.ru_maxrss / 1024


class Panes:
    """A program in a terminal of 140 x 40."""

    def __init__(self, *command):
        self.terminal, other_end = pty.openpty()
        termios.tcsetwinsize(other_end, (40, 140))
        self.started = time.perf_counter()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
        environment = os.environ | {"TERM": "xterm-256color"}
        self.process = subprocess.Popen(
            [str(word) for word in command], env=environment, start_new_session=True, **streams
        )
        os.close(other_end)

    def seconds_until(self, text, action=None):
        """From `action`, or else from the start, until `text` is drawn."""
        if action:
            self.started = time.perf_counter()
            action()
        drawn = b""
        while text.encode() not in drawn:
            if not select.select([self.terminal], [], [], 60)[0]:
                raise TimeoutError(f"{text!r} was never drawn")
            drawn += os.read(self.terminal, 1 << 16)
        return time.perf_counter() - self.started

    def seconds_to_redraw(self, keys, quiet=0.05):
        """From `keys` to the last byte before the program falls quiet. None if it draws nothing."""
        started, last = time.perf_counter(), None
        os.write(self.terminal, keys.encode())
        while select.select([self.terminal], [], [], quiet)[0]:
            os.read(self.terminal, 1 << 16)
            last = time.perf_counter() - started
        return last

    def seconds_to_first_byte(self, keys):
        """For a screen that goes on changing by itself."""
        self.seconds_to_redraw("", quiet=0.005)
        started = time.perf_counter()
        os.write(self.terminal, keys.encode())
        select.select([self.terminal], [], [], 5)
        return time.perf_counter() - started

    def close(self):
        self.process.terminate()
        self.process.wait()
        os.close(self.terminal)


def first_screen(command, word):
    """Seconds from starting the command in a terminal until `word` is drawn."""
    panes = Panes(*command)
    seconds = panes.seconds_until(word)
    panes.close()
    return seconds
