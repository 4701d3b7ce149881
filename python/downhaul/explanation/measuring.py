"""Times and counts what each site does, in compilations of their own."""

import json
import math
import time
from typing import NamedTuple

from downhaul import _native
from downhaul._mlir import ir
from downhaul.explanation.records import Work
from downhaul.explanation.rehearsal import Rehearsal
from downhaul.runtime import compiler
from downhaul.runtime.target import HOST

# Runs go on until both the first two are reached, or one of the others.
_ENOUGH_RUNS, _ENOUGH_SECONDS = 10, 0.2
_MOST_RUNS, _MOST_SECONDS = 100, 3.0


class Times(NamedTuple):
    """The fastest run of the ordinary code, and each site in the fastest run with a stopwatch."""

    call: float
    sites: list[float]


def time_sites(module: ir.Operation, name: str, rehearsal: Rehearsal) -> Times:
    plain = rehearsal.timed(compiler.compile_module(module, name))
    call = plain()
    stopwatch = _native.create_stopwatch()
    watched = rehearsal.timed(compiler.compile_observed(module, name, HOST, stopwatch)[0])
    best, sites, start = math.inf, "", time.perf_counter()
    # The two take turns, so that they meet the same load on the machine.
    for runs in range(1, _MOST_RUNS + 1):
        best, sites = min((best, sites), (watched(), stopwatch.read()))
        call = min(call, plain())
        spent = time.perf_counter() - start
        if spent > (_ENOUGH_SECONDS if runs >= _ENOUGH_RUNS else _MOST_SECONDS):
            break
    return Times(call, json.loads(sites))


def count_work(module: ir.Operation, name: str, rehearsal: Rehearsal) -> list[Work]:
    counter = _native.create_counter()
    rehearsal.timed(compiler.compile_observed(module, name, HOST, counter)[0])()
    return [Work(*each) for each in json.loads(counter.read())]
