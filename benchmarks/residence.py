"""Resident memory over a million calls, and a thousand functions that are compiled and dropped.

    ./dev run python benchmarks/residence.py [WORD ...]

Words choose among the runs. Each has a process of its own, and fails if its second half adds more
than 2 MiB.
"""

import ctypes
import gc
import multiprocessing
import os
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

import downhaul as dh

READINGS = 4
MOST_GROWTH = 2.0
X = np.linspace(0, 1, 64)
ROWS = np.ones((500, 8))


@dh.jit
def respond(request: dict[str, Any], scale: float) -> dict[str, Any]:
    rows = request["rows"] * scale
    return {"view": rows[1:], "total": rows.sum(), "picked": rows[request["index"]]}


def call(number: int) -> None:
    """Sizes and numbers keep changing, and one call in a hundred fails."""
    index = np.int64(1000 if number % 100 == 0 else 1)
    with suppress(IndexError):
        respond({"rows": ROWS[: 2 + number % 499], "index": index}, number / 7)


def new_function(number: int) -> Callable[..., Any]:
    """With a source, constants and shapes of its own, and a megabyte that it has captured."""
    names = {"np": np, "weights": np.full((2048, 64), 0.5)[number:]}
    source = f"lambda x: np.tanh(weights * {number}.5 + x).sum()"
    function: Callable[..., Any] = eval(compile(source, f"model{number}.py", "eval"), names)
    return function


def compile_and_drop(number: int) -> None:
    dh.jit(new_function(number))(X)


def differentiate_and_drop(number: int) -> None:
    dh.grad(new_function(number))(X)


RUNS = {
    "calls": (call, 1_000_000),
    "functions": (compile_and_drop, 1000),
    "gradients": (differentiate_and_drop, 1000),
}


def resident_mebibytes() -> float:
    """Without garbage and the C library's free pages, which come and go by megabytes."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize() / 2**20


def measure(name: str) -> None:
    step, count = RUNS[name]
    readings = []
    for number in range(1, count + 1):
        step(number)
        if number % (count // READINGS) == 0:
            readings.append(resident_mebibytes())
    shown = ", ".join(f"{each:.1f}" for each in readings)
    print(f"{count:,} {name}: {shown} MiB after each quarter", flush=True)
    sys.exit(readings[-1] - readings[READINGS // 2 - 1] > MOST_GROWTH)


def main(words: list[str]) -> int:
    os.environ["DOWNHAUL_CACHE_DIR"] = "off"
    failures = 0
    for name in words or RUNS:
        child = multiprocessing.get_context("fork").Process(target=measure, args=[name])
        child.start()
        child.join()
        failures += child.exitcode != 0
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
