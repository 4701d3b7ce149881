"""`benchmarks/limits.py` tries the same at full size, under caps on memory and time."""

import warnings

import numpy as np
import pytest
from processes import run_script

import downhaul as dh
from downhaul.flow import frames, runaway
from downhaul.runtime import retracing
from downhaul.tracing import builder
from downhaul.tracing.capture import program

X = np.ones(4)
HERE = r"test_limits.py:\d+"
FAR = 2**31 + 5


def counted(x, end, first=0):
    history, step = [], first
    while step != end:
        history.append(x + 1)
        step += 1
    return history[-1]


def endless(x, end):
    history = []
    while True:
        history.append(x + 1)


def with_a_way_out(x, end):
    history, step = [], 0
    while step >= 0:
        history.append(x + 1)
        step += 1
        if len(history) == end:
            return history[-1]


def doubling(x, end):
    history, step = [], 1.0
    while step < 2**60:
        history.append(x + 1)
        step *= 1.5
    return history[-1]


@pytest.fixture
def early_sample(monkeypatch):
    """It is a failure to go on for long after that sample."""
    monkeypatch.setattr(runaway, "_SAMPLED_SHARE", 0.0002)
    monkeypatch.setattr(frames, "MAX_PYTHON_TRIPS", 50)
    for module, limit in ((builder, "ops"), (program, "steps")):
        monkeypatch.setattr(module, f"MAX_{limit.upper()}", 5000)
        monkeypatch.setattr(module, f"too_many_{limit}", AssertionError)


@pytest.mark.parametrize(("function", "end"), [(counted, -1), (counted, 10**7), (endless, 0)])
def test_a_runaway_while_is_refused_early(function, end, early_sample):
    with pytest.raises(dh.UnsupportedError, match=rf"(?s)200,000 operations.*{HERE}"):
        dh.jit(function, static_argnums=1)(X, end)


def test_so_is_one_that_makes_guards(early_sample):
    with pytest.raises(dh.UnsupportedError, match=rf"(?s)steps to check.*{HERE}"):
        dh.jit(lambda x, end: counted(x, end, first=end + 1))(X, 5)


@pytest.mark.parametrize("function", [counted, with_a_way_out, doubling])
def test_a_while_that_ends_is_not(function, early_sample):
    np.testing.assert_array_equal(dh.jit(function, static_argnums=1)(X, 100), X + 1)


def test_a_function_that_keeps_retracing_warns_once(monkeypatch):
    monkeypatch.setattr(retracing, "MANY_TRACES", 3)
    compiled = dh.jit(lambda x, unit: x * len(unit))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for unit in "abcde":
            compiled(X, unit)
    [warning] = caught
    assert (warning.category, warning.filename) == (RuntimeWarning, __file__)
    assert "traced 3 times, this time because it no longer holds that unit" in str(warning.message)


def test_the_traces_that_were_used_last_stay(monkeypatch):
    monkeypatch.setattr(retracing, "MAX_ENTRIES", 4)
    compiled = dh.jit(lambda x, unit: x * len(unit))

    def traces_of(*lengths):
        before = dh.stats()["traces"]
        assert [compiled(X, "a" * length)[0] for length in lengths] == [*lengths]
        return dh.stats()["traces"] - before

    assert traces_of(1, 2, 3, 4, 1, 3, 5) == 5
    assert traces_of(1, 3, 5) == 0
    assert traces_of(2) == 1


def test_a_call_outlives_the_dropping_of_its_trace():
    class Forgetful:
        def write(self, text):
            retracing.forget_traces()

    def shown(x, file):
        print(x[0], file=file)
        return x + 1

    np.testing.assert_array_equal(dh.jit(shown)(X, Forgetful()), X + 1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: np.outer(x, x), ValueError),
        (lambda x: np.tile(x, 2**14), ValueError),
        (lambda x: np.zeros(len(x) ** 2), ValueError),
        (lambda x: np.sin(x), MemoryError),
        (lambda x: np.cumsum(x)[::2].sum(), MemoryError),
        (lambda x: np.argsort(x)[0], MemoryError),
    ],
)
def test_sizes_past_any_memory(function, error, dynamic):
    compiled = dh.jit(function, dynamic=dynamic)
    compiled(np.broadcast_to(1.0, 5))
    with pytest.raises(error, match=HERE):
        compiled(np.broadcast_to(1.0, 2**50))


@pytest.mark.parametrize("trips", [2**50, 2**61, np.int64(2**50)])
def test_a_tape_past_any_memory(trips):
    def slope(x, trips):
        return dh.grad(lambda x: dh.fori_loop(0, trips, lambda _, y: np.sin(y), x).sum())(x)

    compiled = dh.jit(slope, static_argnums=1 if type(trips) is int else ())
    with pytest.raises(MemoryError, match=HERE):
        compiled(X, trips)
    np.testing.assert_allclose(compiled(X, type(trips)(1)), np.cos(X))


@pytest.mark.parametrize("dynamic", [False, True])
def test_offsets_past_32_bits(dynamic):
    def touch(x, places):
        x[places] += 1
        x[:: 2**30] += 2
        return x[places], x[-8:].argmax()

    # Pages that are never touched take no memory.
    x = np.zeros(FAR + 1, np.uint8)
    picked, place = dh.jit(touch, dynamic=dynamic)(x, np.array([FAR, 2**31]))
    assert (picked.tolist(), place, x[FAR]) == ([1, 3], 2, 1)


def test_counts_past_32_bits():
    rows = np.broadcast_to(np.ones(2**16, np.uint8), (2**15 + 1, 2**16))
    assert dh.jit(np.count_nonzero)(rows) == rows.size


def test_deep_calls_on_a_small_stack():
    ended = run_script("""
        import sys, threading
        import numpy as np, downhaul as dh

        def endless(x):
            return endless(x)

        def run():
            try:
                dh.jit(endless)(np.ones(4))
            except RecursionError:
                print(dh.jit(np.sum)(np.ones(4)))

        sys.setrecursionlimit(1_000_000)
        threading.stack_size(256 << 10)
        threading.Thread(target=run).start()
    """)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "4.0\n", "")


def test_a_function_cannot_catch_what_only_its_trace_runs_into():
    def deeper(x):
        return deeper(x)

    def careful(x):
        try:
            return deeper(x)
        except RecursionError:
            return x

    with pytest.raises(RecursionError):
        dh.jit(careful)(X)
