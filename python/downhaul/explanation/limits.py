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
# Each thread's share is whole register tiles, and short enough to be run without interruption.
_SIDE = 384
_SUMS, _PRODUCTS = 8, 80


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
    bandwidth = _BYTES_READ / _least_time(_SUMS, np.sum, np.ones(_BYTES_READ // 8, np.int64))
    talls = (np.ones((threads * _SIDE, _SIDE), dtype) for dtype in (np.float32, np.float64))
    flops = (2 * x.size * _SIDE / _least_time(_PRODUCTS, np.matmul, x, x[:_SIDE]) for x in talls)
    return Limits(threads, bandwidth, *flops)


def _least_time(runs: int, function: Any, *args: Any) -> float:
    """Not through `dh.jit`, which `DOWNHAUL_CHECK` would have run NumPy too."""
    traced = compiler.trace(Call(function, args, {}, SizePolicy(False)))
    code = compiler.compile_module(traced.module.module.operation, function.__name__)
    run = Rehearsal(traced.program, args, {}).timed(code)
    return min(run() for _ in range(runs))
