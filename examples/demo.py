"""Compiles a small NumPy program, shows its IR, checks it against NumPy and times both."""

import inspect
import re
import time
import timeit
from typing import Any

import numpy as np
from numpy.typing import NDArray

import downhaul as dh


def relax(u: NDArray[np.float64]) -> Any:
    u[1:-1] = 0.5 * (u[:-2] + u[2:])
    return np.sum(np.exp(-u * u))


def show(title: str, text: object) -> None:
    without_locations = re.sub(r"^#loc.*\n| loc\(.*?\)+(?=[,)]| \{|$)", "", str(text), flags=re.M)
    print(f"\n--- {title} ---\n{without_locations.strip()}")


def main() -> None:
    start = np.random.default_rng(0).normal(size=1_000_000)
    ours, theirs = start.copy(), start.copy()
    compiled = dh.jit(relax)
    began = time.perf_counter()
    result = compiled(ours)
    first_call = time.perf_counter() - began

    graph = dh.trace(relax, start)
    show("The program", inspect.getsource(relax))
    show("As traced", graph)
    show("Without writes", graph.run_passes("dh-graph-pipeline"))
    show("As kernels", graph.compile().stages["kernels"])

    expected = relax(theirs)
    np.testing.assert_allclose(result, expected, rtol=1e-12)
    np.testing.assert_array_equal(ours, theirs)
    print(f"\nThe result and the written array match NumPy's: {result:.6f}")

    numpy_time = min(timeit.repeat(lambda: relax(theirs), number=1, repeat=30))
    our_time = min(timeit.repeat(lambda: compiled(ours), number=1, repeat=30))
    print(f"First call {first_call * 1e3:.0f} ms, then {our_time * 1e3:.2f} ms", end="")
    print(f" against NumPy's {numpy_time * 1e3:.2f} ms: {numpy_time / our_time:.1f}x faster")


if __name__ == "__main__":
    main()
