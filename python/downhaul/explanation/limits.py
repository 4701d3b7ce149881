"""How fast this machine reads memory and multiplies, as Downhaul's own code finds."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from downhaul import _native
from downhaul.explanation.rehearsal import Rehearsal
from downhaul.runtime import compiler
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.tracer import Call

# Well past the last cache of most processors.
_BYTES_READ = 256 << 20
# Whole register tiles, and enough of them for many threads.
_SIDE = 768
_REPEATS = 15


class Limits(NamedTuple):
    """In bytes and operations a second."""

    threads: int
    bandwidth: float
    single_flops: float
    double_flops: float


def measure() -> Limits:
    return _measure(_native.thread_count())


@cache
def _measure(threads: int) -> Limits:
    bandwidth = _BYTES_READ / _least_time(np.sum, np.ones(_BYTES_READ // 8, np.int64))
    squares = (np.ones((_SIDE, _SIDE), dtype) for dtype in (np.float32, np.float64))
    flops = (2 * _SIDE**3 / _least_time(np.matmul, square, square) for square in squares)
    return Limits(threads, bandwidth, *flops)


def _least_time(function: Any, *args: Any) -> float:
    """Not through `dh.jit`, which `DOWNHAUL_CHECK` would have run NumPy too."""
    traced = compiler.trace(Call(function, args, {}, SizePolicy(False)))
    code = compiler.compile_module(traced.module.module.operation, function.__name__)
    run = Rehearsal(traced.program, args, {}).timed(code)
    return min(run() for _ in range(_REPEATS))
