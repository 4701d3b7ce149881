"""OpenMP may give a region fewer threads than it asks for, and its count is each thread's own."""

import os
import subprocess
import sys

# Kernels that steal work, take equal shares, have scratch, sort, and run a nest of Python's loops.
SCRIPT = """
import ctypes, numpy as np, downhaul as dh
from downhaul import _native

def work(x):
    rows = np.zeros(len(x))
    for i in range(len(x)):
        for j in range(x.shape[1]):
            rows[i] += x[i, j]
    return x * 2, x.sum(0), x @ x, np.sort(x.ravel()), rows

x = np.random.default_rng(0).integers(9, size=(500, 500)).astype(float)
expected = x * 2, x.sum(0), x @ x, np.sort(x.ravel()), x.sum(1)
compiled, openmp = dh.jit(work), ctypes.CDLL(_native.__file__)

def is_right():
    return all(map(np.array_equal, compiled(x), expected))

def in_a_region(function):
    found = []
    body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: found.append(function()))
    openmp.GOMP_parallel(body, None, 2, 0)
    return found
"""


def run(lines, **settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    environment = inherited | {"OMP_WAIT_POLICY": "passive", "KMP_WARNINGS": "0"} | settings
    command = [sys.executable, "-c", SCRIPT + lines]
    return subprocess.check_output(command, env=environment, text=True, timeout=240).splitlines()


def test_teams_that_are_smaller_than_asked_for():
    lines = """
dh.set_num_threads(7)
print("limited", is_right())
print("nested", in_a_region(is_right))
openmp.omp_set_dynamic(1)
print("dynamic", is_right())
openmp.omp_set_max_active_levels(0)
print("alone", is_right())
"""
    found = run(lines, OMP_THREAD_LIMIT="3")
    assert found == ["limited True", "nested [True, True]", "dynamic True", "alone True"]


def test_the_count_follows_openmps_until_it_is_set():
    lines = """
import threadpoolctl
with threadpoolctl.threadpool_limits(1):
    print(_native.thread_count())
print(_native.thread_count(), in_a_region(_native.thread_count), in_a_region(is_right))
dh.set_num_threads(4)
with threadpoolctl.threadpool_limits(1):
    print(_native.thread_count())
"""
    assert run(lines, OMP_NUM_THREADS="3,2") == ["1", "3 [2, 2] [True, True]", "4"]
