"""Tries each limit of `docs/limits.md` in a process of its own, under a cap on memory and time.

    ./dev run python benchmarks/limits.py [WORD ...]

Words choose among the trials. Those named `huge` take up to 5 GB, and run only if chosen.
"""

import os
import resource
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

import downhaul as dh

SECONDS = 60
ADDRESS_SPACE = 2 << 30
HUGE_ADDRESS_SPACE = 10 << 30
X = np.ones(8)
# A matrix whose last row lies past 2**31 elements, and a multiple of 7 that is a place in that row.
ROWS, COLUMNS = 2**16 + 1, 2**15
FAR = 2**31 + 5


class Trial(NamedTuple):
    run: Callable[[], Any]
    # None if it must succeed.
    error: type[BaseException] | None


TRIALS: dict[str, Trial] = {}


def trial(
    name: str, error: type[BaseException] | None, run: Callable[..., Any], *args: Any
) -> None:
    TRIALS[name] = Trial(partial(run, *args), error)


def compiled(function: Callable[..., Any], *args: Any) -> Any:
    return dh.jit(function)(*args)


def symbolic(function: Callable[..., Any], *args: Any) -> Any:
    return dh.jit(function, dynamic=True)(*args)


def after_small(function: Callable[..., Any], *args: Any) -> Any:
    """The compiled code must then find out for itself what is wrong with the sizes."""
    run = dh.jit(function, dynamic=True)
    run(*(each[..., :5] for each in args))
    return run(*args)


def on_small_stack(function: Callable[..., Any], *args: Any) -> Any:
    sys.setrecursionlimit(1_000_000)
    threading.stack_size(256 << 10)
    return ThreadPoolExecutor(1).submit(compiled, function, *args).result()


def nested(wrap: Callable[[Any], Any], depth: int, core: Any) -> Any:
    return reduce(lambda inner, _: wrap(inner), range(depth), core)


def long_for(x: Any) -> Any:
    history = []
    for _ in range(10**9):
        history.append(x := x * 0.5 + 1)
    return history


def runaway_while(x: Any) -> Any:
    history, step = [], 0
    while step >= 0:
        history.append(x := x * 0.5 + 1)
        step += 1
    return history


def unforeseeable_while(x: Any) -> Any:
    history: list[Any] = []
    while len(history) != -1:
        for _ in range(16):
            x = np.tanh(x * 0.5 + 1)
        history.append(x)
    return history


def count_up(number: int) -> None:
    names = []
    while number > 0:
        names.append("a")
        number += 1


def recurse(x: Any, depth: int) -> Any:
    return recurse(x, depth - 1) + 1 if depth else x


def recurse_for_ever(x: Any) -> Any:
    return recurse_for_ever(x)


def branches(x: Any, depth: int) -> Any:
    return branches(x + 1, depth - 1) if depth and x[0] > 0 else x


def leaf_of(nest: Any) -> Any:
    while not isinstance(nest, np.ndarray):
        nest = nest[0]
    return nest + 1


def holding_itself(x: Any) -> Any:
    items = [x]
    items.append(items)
    return items


def retrace(count: int) -> None:
    scale: Callable[..., Any] = dh.jit(lambda x, unit: x * len(unit))
    with warnings.catch_warnings(record=True) as caught:
        for index in range(count):
            scale(X, str(index))
    assert len(caught) == 1 and "unit" in str(caught[0].message)


def taped(x: Any, trips: Any) -> Any:
    return dh.grad(lambda x: dh.fori_loop(0, trips, lambda _, y: np.sin(y), x).sum())(x)


def broadcast(count: int) -> Any:
    return np.broadcast_to(1.0, count)


def add_limits() -> None:
    refused = dh.UnsupportedError
    trial("ops: a long unrolled for", refused, compiled, long_for, X)
    trial("ops: a runaway while", refused, compiled, runaway_while, X)
    trial("ops: a while that cannot be foreseen", refused, compiled, unforeseeable_while, X)
    trial("steps: a runaway while on a number", refused, compiled, count_up, 1)
    trial("nesting: 32 branches", None, compiled, lambda x: branches(x, 32), X)
    trial("nesting: 33 branches", refused, compiled, lambda x: branches(x, 33), X)
    trial("nesting: 32 transforms", None, compiled, nested(dh.checkpoint, 32, np.sin), X)
    trial("nesting: 33 transforms", refused, compiled, nested(dh.checkpoint, 33, np.sin), X)
    trial("nesting: 1,000 transforms", RecursionError, compiled, nested(dh.vmap, 1000, np.sin), X)
    trial("nesting: 400 calls", None, compiled, lambda x: recurse(x, 400), X)
    tuples, lists = nested(lambda x: (x,), 100_000, X), partial(nested, lambda x: [x], 10_000)
    for place, run in (("", compiled), (", small stack", on_small_stack)):
        trial(f"nesting: endless recursion{place}", RecursionError, run, recurse_for_ever, X)
        trial(f"nesting: tuples in an argument{place}", refused, run, leaf_of, tuples)
        trial(f"nesting: lists in a result{place}", refused, run, lists, X)
        trial(f"nesting: a list in itself{place}", refused, run, holding_itself, X)
    trial("rank: 64", None, compiled, lambda x: x.T.sum(0) + 1, np.ones((2,) * 8 + (1,) * 56))
    trial("rank: 65", ValueError, compiled, lambda x: x[None], np.ones((1,) * 64))
    trial("rank: 65 under vmap", ValueError, compiled, dh.vmap(lambda x: x[(None,) * 64]), X)
    trial("retraces: 1,200", None, retrace, 1200)


def add_sizes() -> None:
    long, longest = broadcast(2**32), broadcast(2**59)
    for kind, run in (("static", compiled), ("symbolic", after_small)):
        trial(f"overflow: {kind} outer product", ValueError, run, np.outer, long, long)
        trial(f"overflow: {kind} tile", ValueError, run, lambda x: np.tile(x, 64), longest)
        trial(f"overflow: {kind} join", ValueError, run, lambda x: np.hstack([x] * 33), longest)
        trial(f"overflow: {kind} zeros", ValueError, run, lambda x: np.zeros(len(x) ** 2), long)
        trial(f"memory: {kind} result", MemoryError, run, np.sin, long)
        trial(
            f"memory: {kind} temporary", MemoryError, run, lambda x: np.cumsum(x)[::2].sum(), long
        )
        trial(f"memory: {kind} sort", MemoryError, run, np.argsort, broadcast(2**28))
        rows = np.broadcast_to(1.0, (2, 2**31))
        trial(f"memory: {kind} scratch", MemoryError, run, lambda x: np.cumsum(x, 1).std(1), rows)
    trial("memory: a size from data", MemoryError, compiled, np.repeat, X, np.full(8, 2**30))
    trial("overflow: a size from data", ValueError, compiled, np.repeat, X, np.full(8, 2**62))
    for power in (40, 61):
        constant = dh.jit(taped, static_argnums=1)
        trial(f"memory: a tape of 2^{power} trips", MemoryError, constant, X, 2**power)
    trial("memory: a tape counted by data", MemoryError, compiled, taped, X, np.int64(2**40))
    trial("overflow: a tape counted by data", ValueError, compiled, taped, X, np.int64(2**61))


def on_huge_vector(function: Callable[..., Any], expected: Any, run: Callable[..., Any]) -> None:
    """Pages of zeros take no memory until they are written."""
    x = np.zeros(ROWS * COLUMNS, np.uint8)
    x[[3, FAR, -1]] = 1, 9, 2
    np.testing.assert_array_equal(run(function, x)[-len(expected) :], expected)


def scatter(x: Any) -> Any:
    places = np.array([FAR + 1, -1, FAR + 1]) * x[3].astype(int)
    np.add.at(x, places, 1)
    return x[FAR : FAR + 2]


def last_in_a_loop(x: Any) -> Any:
    found = np.int64(0)
    for index in range(0, len(x), 7):
        if x[index]:
            found = np.int64(index)
    return [found]


def huge_operand(run: Callable[..., Any]) -> None:
    a, b = np.zeros((ROWS, COLUMNS), np.float32), np.ones((ROWS, 8), np.float32)
    a[-1] = 1
    assert run(np.matmul, a, b[:COLUMNS])[-2:, 0].tolist() == [0, COLUMNS]
    assert (run(np.matmul, a.T, b) == 1).all()


def huge_product(run: Callable[..., Any]) -> None:
    a, b = np.zeros((ROWS, 8), np.float16), np.ones((8, COLUMNS), np.float16)
    a[-1] = 1
    assert run(np.matmul, a, b)[-2:, -1].tolist() == [0, 8]


def add_huge_arrays() -> None:
    def matrix(x: Any) -> Any:
        return x.reshape(-1, COLUMNS)

    vectors: dict[str, tuple[Callable[..., Any], list[int]]] = {
        "elementwise": (lambda x: x * 2 + 1, [1, 5]),
        "reversal": (lambda x: x[::-1].copy(), [1, 0, 0, 0]),
        "transposition": (lambda x: matrix(x).T.ravel(), [0, 2]),
        "sums": (lambda x: [x.sum(), np.count_nonzero(x == 0)], [12, ROWS * COLUMNS - 3]),
        "rows and columns": (lambda x: [matrix(x).max(1)[-1], matrix(x).sum(0)[-1]], [9, 2]),
        "argmax": (lambda x: [x.argmax()], [FAR]),
        "gather": (lambda x: x[np.array([FAR, -1]) * x[3].astype(int)], [9, 2]),
        "scatter": (scatter, [9, 2]),
        "cumsum": (lambda x: np.cumsum(x, dtype=np.uint8), [10, 12]),
        "a loop": (last_in_a_loop, [FAR]),
    }
    for kind, run in (("static", compiled), ("symbolic", symbolic)):
        for name, (function, expected) in vectors.items():
            trial(f"huge: {kind} {name}", None, on_huge_vector, function, expected, run)
    trial("huge: matmul's operand", None, huge_operand, compiled)
    trial("huge: matmul's result", None, huge_product, compiled)


def attempt(name: str) -> bool:
    """In a child. After the trial, another function must still compile and run."""
    run, expected = TRIALS[name]
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    cap = used + (HUGE_ADDRESS_SPACE if name.startswith("huge") else ADDRESS_SPACE)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    start, outcome, is_right = time.process_time(), "works", expected is None
    try:
        run()
    except Exception as error:
        text = "".join(traceback.format_exception_only(error))
        is_right = expected is not None and isinstance(error, expected) and ".py:" in text
        outcome = text.partition("\n")[0].removeprefix("downhaul.")[:150]
        if not is_right:
            traceback.print_exception(error, limit=-4)
    seconds = time.process_time() - start
    assert compiled(np.sum, X) == len(X)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{'' if is_right else 'WRONG ':>6}{name:50}{seconds:6.2f} s {peak:5} MiB  {outcome}")
    return is_right


def main(words: list[str]) -> int:
    os.environ["DOWNHAUL_CACHE_DIR"] = "off"
    add_limits()
    add_sizes()
    add_huge_arrays()
    compiled(np.sum, X)
    failures = 0
    for name in TRIALS:
        if not (any(word in name for word in words) if words else not name.startswith("huge")):
            continue
        if (child := os.fork()) == 0:
            is_right = attempt(name)
            sys.stdout.flush()
            os._exit(not is_right)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status < 0:
            print(f"WRONG {name}: {signal.strsignal(-status)}", flush=True)
        failures += status != 0
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
