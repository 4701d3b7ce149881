"""The process of one engine, which does as `workers.py` asks over a socket.

Usage: measure.py ENGINE DESCRIPTOR
"""

import gc
import os
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES, Call
from models import MODEL_ENGINES, Model
from sections import find_workload

SAMPLE_SECONDS = 0.02
# A longer call gains nothing from the one before it.
COLD_SECONDS = 0.05


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def watch_memory() -> Callable[[], int]:
    """Gives a function that says how far the resident bytes have risen, at most, since now."""
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    before = resident_bytes("VmRSS")
    return lambda: resident_bytes("VmHWM") - before


class Sampler:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.number = 1
        self.is_short = False

    def sample(self) -> float:
        """The seconds of one call. Short ones first refill the caches, and wake their threads."""
        if self.is_short:
            timeit.timeit(self.call, number=1 + self.number // 4)
        while (seconds := timeit.timeit(self.call, number=self.number)) < SAMPLE_SECONDS / 2:
            self.number = round(self.number * SAMPLE_SECONDS / seconds)
        self.is_short = seconds / self.number < COLD_SECONDS
        return seconds / self.number


class Server:
    def __init__(self, engine: str) -> None:
        self.engine = engine
        self.caches = os.environ["DOWNHAUL_CACHE_DIR"]

    def load(self, section: str, name: str, size: str) -> None:
        # Each first call finds an empty cache, and pays for filling it.
        os.environ["DOWNHAUL_CACHE_DIR"] = tempfile.mkdtemp(dir=self.caches)
        self.sampler = Sampler(lambda: None)
        self.result: Any = None
        gc.collect()
        workload = find_workload(section, name)
        if isinstance(workload, Model):
            self.sampler = Sampler(MODEL_ENGINES[self.engine](workload, size))
        else:
            self.sampler = Sampler(ENGINES[self.engine](workload, size))

    def set_cores(self, cores: list[int]) -> None:
        """For the engines of models. The others learn their cores when they start."""
        sys.modules["torch"].set_num_threads(len(cores))
        if self.engine == "downhaul":
            sys.modules["downhaul"].set_num_threads(len(cores))
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)
        self.sampler = Sampler(self.sampler.call)

    def call(self) -> float:
        self.peak = watch_memory()
        start = time.perf_counter()
        self.result = self.sampler.call()
        return time.perf_counter() - start

    def take_result(self) -> list[Any]:
        result, self.result = self.result, None
        return [*map(np.asarray, result if type(result) is tuple else [result])]

    def sample(self) -> float:
        return self.sampler.sample()

    def memory(self) -> int:
        """Since just before `call`."""
        return self.peak()


def serve(engine: str, descriptor: str) -> None:
    server, connection = Server(engine), Connection(int(descriptor))
    while True:
        method, arguments = connection.recv()
        connection.send(getattr(server, method)(*arguments))


if __name__ == "__main__":
    serve(*sys.argv[1:])
