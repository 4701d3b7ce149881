"""What the tests of interrupts, threads, forks and limits share."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import numpy as np

FOR_EVER = 2**60
# Only a test that fails waits for this long.
PATIENCE = 120


@contextmanager
def signalled(handler, after=0.01, every=0):
    """Calls `handler` as that of a signal, once the process has computed for so many seconds."""
    earlier = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, after, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


def ctrl_c(after=0.01):
    return signalled(signal.default_int_handler, after)


def spin(x, trips):
    """Takes as long as it is asked to, and allocates nothing."""
    total = x[0]
    for _ in range(trips):
        total = total * 0.5 + 1
    return total


def written_out(lines):
    """A function that takes long to trace and to compile."""
    body = [f"x = np.tanh(x[::-1] * {i}.5).cumsum() / (x.max() + {i})" for i in range(lines)]
    names = {"np": np}
    exec("\n    ".join(["def program(x):", *body, "return x"]), names)
    return names["program"]


def address_space():
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")


def in_child(function):
    """The exit code of a forked child that calls a function."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(PATIENCE)
    child.kill()
    return child.exitcode


def run_script(source):
    path = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
