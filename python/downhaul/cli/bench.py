"""`downhaul bench`."""

import json
import os
import statistics
import time
from argparse import Namespace
from array import array

import numpy as np

from downhaul import _native
from downhaul.cli import programs
from downhaul.cli.progress import step
from downhaul.cli.reporting import blaming
from downhaul.runtime.wording import counted, duration, printable
from downhaul.tracing.sizes import describe

_FEWEST_CALLS = 3
_MOST_CALLS = 1_000_000


def main(options: Namespace) -> None:
    os.environ["DOWNHAUL_CACHE_DIR"] = "off"  # or the first call would time no compilation
    program = programs.open_program(options)
    leaves = program._entries[0].arguments
    arguments, _ = programs.read_call(program, options, makes_up=True)
    args, kwargs = program._example(arguments)
    pairs = [*zip(leaves, arguments, strict=True)]
    written = [(value, np.copy(value)) for leaf, value in pairs if leaf.is_written]

    def timed_call() -> float:
        """Each call does the same work, also if it writes to its arguments."""
        for value, original in written:
            np.copyto(value, original)
        start = time.perf_counter()
        program(*args, **kwargs)
        return time.perf_counter() - start

    programs.configure(options)
    with blaming("the call failed"):
        with step("Compiling", options.quiet):
            first = timed_call()
        with step("Timing", options.quiet):
            times, end = array("d"), time.perf_counter() + options.seconds
            while len(times) < (_MOST_CALLS if time.perf_counter() < end else _FEWEST_CALLS):
                times.append(timed_call())

    shown = {leaf.name: _shown(value) for leaf, value in pairs}
    counts = {"threads": _native.thread_count(), "calls": len(times)}
    seconds = {
        "first_call": first,
        "minimum": min(times),
        "median": statistics.median(times),
        "maximum": max(times),
    }
    if options.json:
        print(json.dumps({"arguments": shown, **counts, **seconds}, indent=2))
        return
    listed = ", ".join(f"{name}={text}" for name, text in shown.items())
    print(printable(f"{options.program}({listed})"))
    print(f"{counted(len(times), 'call')} on {counted(counts['threads'], 'thread')}")
    for name, taken in seconds.items():
        remark = ", with compilation" if name == "first_call" else ""
        number, unit = duration(taken).split()
        print(f"  {name.replace('_', ' '):<11}{number:>7} {unit}{remark}")


def _shown(value: object) -> str:
    return describe(value.dtype, value.shape) if isinstance(value, np.ndarray) else str(value)
