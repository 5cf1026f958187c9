#!/usr/bin/env python3
"""Compile batch.cu to batch.ptx, or with --check, fail if batch.ptx is out of date.

Needs `pip install nvidia-cuda-nvrtc-cu12==12.0.140`, and no GPU. A driver rejects PTX from a
compiler newer than itself, hence the old one.
"""

import argparse
import ctypes
import sys
from importlib.metadata import distribution
from pathlib import Path

SOURCE = Path(__file__).resolve().with_name("batch.cu")
OPTIONS = [b"--gpu-architecture=compute_75"]


def load_nvrtc() -> ctypes.CDLL:
    package = distribution("nvidia-cuda-nvrtc-cu12")
    if not package.version.startswith("12.0."):
        sys.exit(f"NVRTC 12.0 is needed, not {package.version}")
    folder = Path(str(package.locate_file("nvidia/cuda_nvrtc/lib")))
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.12.0"), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def compile_to_ptx(source: bytes) -> bytes:
    nvrtc, program = load_nvrtc(), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, SOURCE.name.encode(), 0, None, None)
    options = (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
    status = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options)

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, text)
        return text.value

    log = fetch("ProgramLog").decode()
    if status != 0 or log:
        sys.exit(f"NVRTC returned {status}:\n{log}")
    return fetch("PTX")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    ptx, target = compile_to_ptx(SOURCE.read_bytes()), SOURCE.with_suffix(".ptx")
    if not check:
        target.write_bytes(ptx)
    elif target.read_bytes() != ptx:
        sys.exit(f"{target.name} does not match {SOURCE.name}: run {Path(__file__).name}")


if __name__ == "__main__":
    main()
