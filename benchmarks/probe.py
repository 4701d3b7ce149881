"""Calls that do a given amount of work as fast as the machine can, from `probe.c`."""

import ctypes
import re
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

CHAINS = 12


def check_assembly(assembly: str) -> None:
    """Each float type needs a loop of nothing but independent multiply-adds on registers."""
    loops = [
        match[2] for match in re.finditer(r"^(\.L\d+):\n((?:\t.*\n)*?)\tj\w+\t\1$", assembly, re.M)
    ]
    for suffix in "ps", "pd":
        fused = rf"vfmadd\d+{suffix}\t%[yz]mm\d+, %[yz]mm\d+, (%[yz]mm\d+)"
        if not any(
            len({*re.findall(fused, loop)}) == CHAINS == loop.count("\tv") and "(" not in loop
            for loop in loops
        ):
            sys.exit("gcc made no pure loop of multiply-adds, so the probe would miss the peak")


@cache
def library() -> ctypes.CDLL:
    source = Path(__file__).with_suffix(".c")
    gcc = ["gcc", "-O3", "-march=native", "-ffp-contract=fast", "-fopenmp", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        assembly, binary = Path(folder, "probe.s"), Path(folder, "probe.so")
        subprocess.run([*gcc, "-S", source, "-o", assembly], check=True)
        check_assembly(assembly.read_text())
        subprocess.run([*gcc, "-shared", assembly, "-o", binary], check=True)
        return ctypes.CDLL(binary)


def multiply_adds(count: int, dtype: Any) -> Callable[[], Any]:
    function = library()[f"multiply_adds_{dtype}"]
    return partial(function, ctypes.c_int64(count), ctypes.c_double(0.5))


def reads(size: int) -> Callable[[], Any]:
    """Of `size` bytes, in the number of streams that is quickest."""
    memory = np.ones(size + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :].ctypes
    calls = [
        partial(library().read_bytes, aligned, ctypes.c_int64(size), ctypes.c_int64(streams))
        for streams in (1, 2, 4, 8, 16)
    ]
    return min(calls, key=lambda call: min(timeit.repeat(call, number=1, repeat=3)))
