import gc
import logging
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from processes import PATIENCE, in_child, run_script, written_out

import downhaul as dh
from downhaul import _native
from downhaul.runtime import compiler, forks

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

WEIGHTS = np.arange(16.0).reshape(4, 4) / 16


def layer(x):
    return np.tanh(x @ WEIGHTS).sum(-1)


def at_once(*functions):
    """Their results, from a thread each. The threads take turns as often as they can."""
    start, interval = threading.Barrier(len(functions)), sys.getswitchinterval()

    def run(function):
        start.wait()
        return function()

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(functions)) as pool:
            return list(pool.map(run, functions))
    finally:
        sys.setswitchinterval(interval)


@contextmanager
def repeating(*functions):
    """Other threads call these again and again."""
    is_done = threading.Event()

    def repeat(function):
        while not is_done.is_set():
            function()

    with ThreadPoolExecutor(len(functions)) as pool:
        futures = [pool.submit(repeat, function) for function in functions]
        try:
            yield
        finally:
            is_done.set()
        for future in futures:
            future.result()


def test_threads_that_miss_together_compile_once():
    compiled, x, before = dh.jit(layer), np.ones((3, 4)), dh.stats()["compiles"]
    np.testing.assert_allclose(at_once(*[lambda: compiled(x)] * 8), [layer(x)] * 8)
    assert dh.stats()["compiles"] == before + 1


def test_signatures_transforms_and_programs_at_once():
    compiled, program = dh.jit(layer), dh.export(layer, (np.ones((3, 4)),), dynamic=True)
    gradient = dh.grad(lambda x: layer(x).sum())

    def slope(x):
        return (1 - np.tanh(x @ WEIGHTS) ** 2) @ WEIGHTS.T

    def calls(function, expected, shape, dtype=float):
        def run():
            for seed in range(20):
                x = np.random.default_rng(seed).random(shape).astype(dtype)
                np.testing.assert_allclose(function(x), expected(x), rtol=1e-6)

        return run

    def drop_ir():
        cycle = [dh.trace(layer, np.ones(4))]
        cycle.append(cycle)
        del cycle
        gc.collect(1)

    with repeating(drop_ir):
        at_once(
            *(calls(compiled, layer, shape) for shape in [(4,), (2, 4), (5, 4), (9000, 4)]),
            calls(compiled, layer, (2, 4), np.float32),
            *(calls(gradient, slope, (rows, 4)) for rows in (2, 3)),
            calls(dh.vmap(layer), layer, (3, 4)),
            *(calls(program, layer, (rows, 4)) for rows in (3, 7)),
        )


def test_a_call_that_hits_waits_for_no_compile():
    compiled, x = dh.jit(layer), np.ones(4)
    compiled(x)
    with ThreadPoolExecutor(1) as pool, compiler.lock:
        assert pool.submit(compiled, x).result(PATIENCE) == pytest.approx(layer(x))


def test_threads_never_draw_the_same_numbers():
    looped = dh.jit(lambda n: dh.fori_loop(0, n, lambda _, y: dh.random.random(4), np.zeros(4)))

    def draws():
        return [[*looped(np.int64(3000)), *dh.random.random(20_000)[:4]] for _ in range(50)]

    drawn = np.array(at_once(*[draws] * 4))
    assert len(np.unique(drawn)) == drawn.size


def test_a_pullback_repeats_its_draws_though_another_call_is_drawing():
    found = []

    class Meanwhile:
        def write(self, text):
            value, pullback = dh.vjp(lambda x: x * dh.random.random(4), np.ones(4))
            found.append((value, *pullback(np.ones(4))))

    dh.jit(lambda file: print(dh.random.random(), end="", file=file))(Meanwhile())
    np.testing.assert_array_equal(*found[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda: dh.fori_loop(0, 10**7, lambda _, y: y + dh.random.random(), 0.0),
        lambda: np.sin(np.arange(3e7)).sum(),
    ],
    ids=["a loop that draws", "a large temporary"],
)
def test_a_long_call_lets_other_threads_run(function):
    assert dh.trace(function)._traced.program.releases_gil


def test_a_short_call_keeps_the_gil():
    assert not dh.trace(layer, np.ones(4))._traced.program.releases_gil


@pytest.fixture
def parallel():
    """A function that has already run on two threads."""
    earlier, x = _native.thread_count(), np.ones(200_000)
    dh.set_num_threads(2)
    compiled = dh.jit(lambda x: np.exp(x) * 2)

    def check():
        np.testing.assert_allclose(compiled(x)[::999], 2 * np.e)

    check()
    yield check
    dh.set_num_threads(earlier)


def test_a_child_works_whatever_other_threads_were_doing(parallel):
    program = written_out(3)

    def child():
        parallel()
        assert len(os.listdir("/proc/self/task")) == 2
        assert gc.isenabled()
        np.testing.assert_allclose(dh.jit(layer)(WEIGHTS), layer(WEIGHTS))

    with repeating(
        parallel, lambda: dh.jit(program)(np.ones(4)), lambda: dh.trace(program, WEIGHTS)
    ):
        for pause in (0, 0.01, 0.05):
            time.sleep(pause)
            assert in_child(child) == 0


def test_a_child_works_though_a_trace_never_ends(monkeypatch):
    monkeypatch.setattr(forks, "_PATIENCE_SECONDS", 0.01)
    has_started, may_end = threading.Event(), threading.Event()

    class Stall(logging.Handler):
        def emit(self, record):
            has_started.set()
            may_end.wait()

    logger = logging.Logger("stalls")
    logger.addHandler(Stall())

    def child():
        assert gc.isenabled()
        np.testing.assert_allclose(dh.jit(layer)(WEIGHTS), layer(WEIGHTS))

    with ThreadPoolExecutor(1) as pool:
        traced = pool.submit(dh.trace, lambda: logger.warning("tracing"))
        try:
            assert has_started.wait(PATIENCE)
            assert in_child(child) == 0
        finally:
            may_end.set()
        traced.result()


compiled_layer = dh.jit(layer)


def in_worker(rows):
    return compiled_layer(np.ones((rows, 4)))


def test_a_pool_of_forked_workers():
    in_worker(2)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(in_worker, [2, 3, 2, 5]).get(PATIENCE)
    np.testing.assert_allclose(np.concatenate(results), layer(np.ones((12, 4))))


def test_exit_with_daemon_threads_at_work():
    ended = run_script("""
        import sys, threading, time
        import numpy as np, downhaul as dh
        from processes import FOR_EVER, spin, written_out

        x, large, program = np.ones(4), np.ones(100_000), written_out(5)
        spinning, kernel = dh.jit(spin), dh.jit(np.exp)
        printing = dh.jit(lambda x: print(x[0], end="", file=sink))
        sink = open("/dev/null", "w")

        def repeat(function, *args):
            while True:
                function(*args)

        spinning(x, np.array(1)), kernel(large), printing(x)
        for work in [
            (spinning, x, np.array(FOR_EVER)),
            (kernel, large),
            (printing, x),
            (lambda: dh.jit(program)(x),),
            (dh.trace, program, x),
        ]:
            threading.Thread(target=repeat, args=work, daemon=True).start()
        time.sleep(0.2)
        print("done", end="")
        sys.exit(3)
    """)
    assert (ended.returncode, ended.stdout, ended.stderr) == (3, "done", "")
