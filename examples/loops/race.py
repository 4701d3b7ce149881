"""Runs programs of this folder with and without their decorator: `race.py cholesky laplace`."""

import inspect
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np


def timed(function: Callable[..., Any], arguments: list[Any]) -> tuple[tuple[Any, ...], float]:
    start = time.perf_counter()
    result = function(*arguments)
    return result if isinstance(result, tuple) else (result,), time.perf_counter() - start


def race(name: str, *sizes: int) -> str:
    program = import_module(name)
    compiled, arguments = getattr(program, name), program.arguments(*sizes)
    _, first = timed(compiled, arguments)
    results, ours = timed(compiled, arguments)
    expected, theirs = timed(inspect.unwrap(compiled), arguments)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-9, atol=1e-9)
    return (
        f"{name} matches NumPy: {ours * 1e3:.1f} ms against {theirs * 1e3:.1f} ms, "
        f"after {first - ours:.2f} s to compile"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        print(race(name))
