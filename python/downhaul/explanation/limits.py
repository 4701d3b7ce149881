"""How fast this machine reads memory and multiplies, as Downhaul's own code finds."""

import timeit
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from downhaul import _native
from downhaul.runtime.jit import jit

# Well past the last cache of most processors.
_BYTES_READ = 256 << 20
# Whole register tiles, and enough of them for many threads.
_SIDE = 768
_REPEATS = 5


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
    # The first call compiles.
    return min(timeit.repeat(partial(jit(function), *args), number=1, repeat=1 + _REPEATS))
