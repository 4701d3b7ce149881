"""Calls on a GPU with NumPy arrays: copies, memory, modules and each way to fail."""

import ctypes
import gc
import mmap
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import simulator
from numpy.testing import assert_array_equal

import downhaul as dh

jit = partial(dh.jit, target="cuda")

OUT_OF_MEMORY = 2
UNKNOWN = 999


pytestmark = pytest.mark.usefixtures("quiet_runtime")


def grid(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def views():
    base = grid(6, 8)
    return {
        "transposed": base.T,
        "reversed": base[::-1, ::-1],
        "half": base[:, :5],
        "column": base[:, 3],
        "sparse and reversed": base[::-2, ::-3].T,
        "sparse rows": grid(40, 6, dtype=np.int16)[::8],
        "complex": (base + 1j * base[::-1]).astype(np.complex128)[1:, ::-1],
        "sparse complex": (base + 2j).astype(np.complex64)[:, 1],
        "empty": base[:0],
        "rank 0": np.array(3, np.int8),
        "large": grid(20_000, dtype=np.float64)[::-1][::2][:8200],
    }


def root(array):
    return array if array.base is None else array.base


def test_arguments_of_any_layout():
    arrays = views() | {"broadcast": np.broadcast_to(grid(4), (3, 4))}
    results = jit(lambda xs: [x * 2 for x in xs])([*arrays.values()])
    for name, result in zip(arrays, results, strict=True):
        assert_array_equal(result, arrays[name] * 2, strict=True, err_msg=name)


@pytest.mark.parametrize(
    "compiled", [jit, lambda f: lambda xs: dh.trace(f, xs).compile("cuda")(xs)]
)
def test_written_arguments_of_any_layout(compiled):
    def increment(arrays):
        for x in arrays:
            x += 1

    actual, expected = ([views()[name] for name in views()] for _ in range(2))
    compiled(increment)(actual)
    increment(expected)
    for a, b in zip(actual, expected, strict=True):
        assert_array_equal(root(a), root(b))


def test_numbers_and_small_arrays_share_one_transfer():
    def f(x, y, *numbers):
        return [x + y * number for number in numbers]

    arguments = grid(3), grid(3, dtype=np.int8), 2, 0.5, 1j, np.float16(3), np.complex64(1 + 2j)
    compiled = jit(f)
    compiled(*arguments)
    with simulator.counting() as counts:
        results = compiled(*arguments)
    for actual, expected in zip(results, f(*arguments), strict=True):
        assert_array_equal(actual, expected, strict=True)
    assert counts["cuMemcpyHtoDAsync_v2"] == counts["cuStreamSynchronize"] == 1


def test_sparse_view_does_not_cost_its_base():
    column = np.zeros((64, 1 << 14), np.float32)[:, 7]
    with simulator.counting() as counts:
        jit(lambda x: x.fill(3))(column)
    assert counts["live bytes"] < 1 << 16
    assert column.base.sum() == column.sum() == 3 * 64


def rows_with_read_only_ends():
    """Two rows of five pages, and their first four. A write to a fifth page ends the process."""
    table = np.ndarray((2, 5 * mmap.PAGESIZE), np.uint8, mmap.mmap(-1, 10 * mmap.PAGESIZE))
    for row in table:
        end = ctypes.c_void_p(row.ctypes.data + 4 * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(end, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ) == 0
    return table[:, : 4 * mmap.PAGESIZE]


def test_what_lies_between_written_elements_is_not_copied_back():
    def f(first, second, wide):
        first += 1
        second += first + 1
        wide += 3

    overlapped, wide = rows_with_read_only_ends(), rows_with_read_only_ends()
    jit(f)(overlapped[:, 0], overlapped[:, 1], wide)
    assert overlapped[:, :3].tolist() == [[1, 2, 0]] * 2
    assert (wide == 3).all()


def test_aliasing_is_eagers():
    def f(x, y):
        x += 1
        fresh = y * 2
        return fresh, fresh[1:], y[::-1], x, float(y.sum()), y.max()

    a = np.zeros(4)
    x = a[1:4]
    fresh, part, view, same, total, largest = jit(f)(x, a[:3])
    assert (a.tolist(), fresh.tolist()) == ([0, 1, 1, 1], [0, 2, 2])
    assert np.shares_memory(fresh, part) and np.shares_memory(view, a) and same is x
    assert (type(total), total, type(largest), largest) == (float, 2, np.float64, 1)


def test_symbolic_sizes():
    f = jit(lambda x: (x + 1, x[x > 2]), dynamic=True)
    for x in grid(5), grid(70), grid(2):
        assert [each.tolist() for each in f(x)] == [(x + 1).tolist(), x[x > 2].tolist()]


def test_loops_over_single_elements():
    def substitute(a, x, n):
        x = x.copy()
        for i in range(n):
            for j in range(i):
                if a[i, j] % 3 != 0:
                    x[i] -= a[i, j] * x[j - 1]
        return x

    compiled, a, x = jit(substitute), grid(5, 5, dtype=int), grid(5, dtype=int)
    assert_array_equal(compiled(a, x, 5), substitute(a, x, 5))
    with pytest.raises(IndexError, match="index 5 "):
        compiled(a, x, 6)


def draw_twice(n):
    dh.random.random(0)
    return dh.random.integers(100, size=3) + n


def draw_in_a_loop(n):
    return dh.fori_loop(0, n, lambda i, x: x + dh.random.integers(100, size=3), np.zeros(3, int))


@pytest.mark.parametrize("draw", [draw_twice, draw_in_a_loop])
def test_random_state_advances_as_on_the_cpu(draw):
    def stream(f):
        dh.random.seed(7)
        return [f(2).tolist(), f(3).tolist(), dh.random.random()]

    assert stream(jit(draw)) == stream(dh.jit(draw))


def test_pullback_draws_what_its_call_drew():
    def f(x):
        return x * dh.random.random(3)

    y, pullback = dh.vjp(jit(f), np.ones(3))
    dh.random.random()
    assert pullback(np.ones(3))[0].tolist() == pullback(np.ones(3))[0].tolist() == y.tolist()


def test_target_survives_pickling():
    with simulator.counting() as counts:
        assert pickle.loads(pickle.dumps(jit(np.negative)))(grid(2)).tolist() == [0, -1]
    assert counts["cuLaunchKernel"] == 1


def busy(x, index):
    """Has constants, temporaries, a check, a written argument and a result."""
    x += np.array([3, 1, 4, 1, 5], np.float32)
    return np.cumsum(x)[index] / x.sum()


def test_steady_state_asks_the_driver_for_nothing():
    f = jit(busy)
    f(grid(5), np.array([1, 2]))
    with simulator.counting("cuModuleGetFunction") as counts:
        for _ in range(3):
            f(grid(5), np.array([1, 2]))
    assert counts["cuLaunchKernel"] >= 3
    for name in ("cuMemAlloc_v2", "cuMemFree_v2", "cuModuleLoadDataEx", "cuModuleGetFunction"):
        assert counts[name] == 0, name


def test_dropped_code_is_unloaded():
    with simulator.counting() as counts:
        f = jit(busy)
        f(grid(5), np.array([1]))
        del f
        gc.collect(0)
    assert (counts["cuModuleLoadDataEx"], counts["live modules"]) == (1, 0)


def test_code_that_may_be_running_is_not_unloaded():
    f = jit(lambda x: x + 1)
    f(grid(5))
    with simulator.counting("cuModuleUnload", "cuCtxSynchronize") as counts:
        simulator.fail("cuCtxSynchronize", UNKNOWN)
        del f
        gc.collect(1)
    assert (counts["cuCtxSynchronize"], counts["cuModuleUnload"]) == (1, 0)


def test_context_is_restored():
    def current():
        return simulator.create("cuCtxGetCurrent").value

    f = jit(lambda x, index: x[index])
    f(grid(3), np.array([1]))
    assert current() is None
    with simulator.context(1):
        before = current()
        with pytest.raises(IndexError):
            f(grid(3), np.array([3]))
        assert (current(), simulator.get("last device")) == (before, 0)


def test_threads():
    f = jit(busy)

    def call(number):
        return f(grid(5) + number, np.array([0, 3]))

    with ThreadPoolExecutor(4) as pool:
        for number, result in enumerate(pool.map(call, range(40))):
            np.testing.assert_allclose(result, busy(grid(5) + number, [0, 3]), rtol=1e-6)


def test_each_failure_of_the_driver_is_reported_and_leaks_nothing():
    f, index = jit(busy), np.array([1, 2])
    expected = f(grid(5), index)
    names = [
        *("cuCtxPushCurrent_v2", "cuStreamIsCapturing", "cuStreamGetId", "cuMemcpyHtoDAsync_v2"),
        *("cuLaunchKernel", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"),
    ]
    with simulator.counting(*names) as calls:
        f(grid(5), index)
    # The cache holds just what one call needs, so a leak shows as an allocation.
    with simulator.counting() as counts:
        for name in names:
            assert calls[name]
            for nth in range(1, calls[name] + 1):
                simulator.fail(name, UNKNOWN, nth)
                with pytest.raises(dh.DeviceError, match=f"{name} .* CUDA_ERROR_UNKNOWN"):
                    f(grid(5), index)
        with pytest.raises(IndexError, match="cumsum"):
            f(grid(5), np.array([1, 5]))
        assert_array_equal(f(grid(5), index), expected)
    assert counts["cuMemAlloc_v2"] == 0


@pytest.mark.parametrize("name", ["cuModuleLoadDataEx", "cuModuleGetFunction"])
def test_failure_to_load_is_not_remembered(name):
    f = jit(lambda x: x + 1)
    simulator.fail(name, 218)
    with pytest.raises(dh.DeviceError, match=f"(?s){name} .*INVALID_PTX.*test_runtime.py:"):
        f(grid(2))
    assert f(grid(2)).tolist() == [1, 2]


def test_assemblers_log_is_in_the_message():
    f = jit(lambda x: x + 1)
    with simulator.settings(version=12000), pytest.raises(dh.DeviceError, match="newer than the"):
        f(grid(2))


def test_compiling_for_a_named_chip_calls_no_driver():
    with simulator.counting("cuInit", "cuCtxPushCurrent_v2") as counts:
        f = dh.trace(lambda x: x + 1, grid(2)).compile("cuda", "sm_90")
    assert not any(counts.values())
    assert f(grid(2)).tolist() == [1, 2]


def test_out_of_memory():
    f = jit(lambda x, n: np.full(n, x), dynamic=True)
    f(1.0, 3000)
    simulator.fail("cuMemAlloc_v2", OUT_OF_MEMORY)
    with simulator.counting() as counts:
        assert f(1.0, 2345).sum() == 2345
    assert (counts["cuMemAlloc_v2"], counts["cuMemFree_v2"]) == (2, 1)
    with pytest.raises(MemoryError, match=r"CUDA_ERROR_OUT_OF_MEMORY.* bytes on device 0"):
        f(1.0, 1 << 30)
    with pytest.raises(MemoryError):
        f(1.0, 1 << 59)
    assert f(2.0, 3000).sum() == 6000


def run(program, **options):
    prelude = """if True:
        import os, sys
        import numpy as np
        import downhaul as dh
        f = dh.jit(lambda x: x + 1, target="cuda")
        def attempt(f):
            try:
                print(f(np.ones(2)), flush=True)
            except dh.DeviceError as error:
                print(str(error).splitlines()[0], flush=True)
    """
    # Unbuffered, or a forked child would print its parent's lines again.
    command = [sys.executable, "-u", "-W", "ignore", "-c", prelude + program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_no_driver():
    lines = run("""
        import ctypes.util
        if ctypes.util.find_library("cuda") is None:
            compiled = dh.trace(f, np.ones(2)).compile("cuda", "sm_80")
            attempt(f)
            attempt(compiled)
    """)
    if not lines:
        pytest.skip("this machine has a driver")
    assert [line.split(": ")[:2] for line in lines] == 2 * [
        ["the NVIDIA driver is not installed", "libcuda.so.1"]
    ]


def test_life_of_a_process():
    lines = run(
        """
        import simulator
        from device_tensors import Tensor
        for setting in {"version": 11080}, {"devices": 0}, {"capability": 75}:
            with simulator.settings(**setting):
                attempt(f)
        with simulator.settings(capability=86, memory=1 << 20):
            attempt(dh.trace(f, np.ones(2)).compile("cuda", "sm_90"))
            attempt(f)
            print(dh.trace(f, np.ones(2)).compile("cuda").stages["ptx"].count(".target sm_86"))

        x = Tensor.of(np.ones(4096, np.float32))
        before = simulator.get("live bytes")
        kept = [f(x) for _ in range(24)]
        del kept[1:]
        print(simulator.get("live bytes") - before <= (1 << 20) // 8 + 4 * 4096)

        if os.fork() == 0:
            attempt(f)
            del kept, f
            os._exit(0)
        print(os.wait()[1])
        kept.append(f(x))
        """,
        cwd=simulator.__file__.removesuffix("simulator.py"),
    )
    expected = [
        "supports CUDA 11.8, but 12.1 or later",
        "cuInit failed with CUDA_ERROR_NO_DEVICE",
        "device 0 is sm_75, but sm_80 or later",
        "compiled for sm_90, but CUDA device 0 is sm_86",
        "[2. 2.]",
        "1",
        "True",
        "was forked",
        "0",
    ]
    for line, part in zip(lines, expected, strict=True):
        assert part in line
