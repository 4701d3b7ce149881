"""One process for each engine. It is stopped between its turns, so that no idle thread spins."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

# glibc would hand each large temporary back to the system. That would charge peers for page faults,
# which can triple their time.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
ALL_CORES = sorted(os.sched_getaffinity(0))


class Failure(Exception):
    """An engine gave no result, or a wrong one."""


class Death(Failure):
    """Other workers may be in the middle of a call."""


class Worker:
    """It starts with empty caches, on as many cores as it has threads."""

    def __init__(self, engine: str, threads: int) -> None:
        self.engine = engine
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._log = Path(self._folder.name, "log")
        self._connection, theirs = Pipe()
        settings = {
            **KEEP_MEMORY,
            # XLA allocates on its own threads, whose arenas would not keep their memory.
            **({"MALLOC_ARENA_MAX": "1"} if engine == "jax" else {}),
            **{f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "MKL", "NUMBA")},
            **{f"{tool}_CACHE_DIR": self._folder.name for tool in ("TORCHINDUCTOR", "DOWNHAUL")},
        }
        script = Path(__file__).with_name("measure.py")
        with theirs, self._log.open("w") as log:
            # A stopped group of its own is hung up on if this process dies.
            self._process = subprocess.Popen(
                [sys.executable, script, engine, str(theirs.fileno())],
                env={**os.environ, **settings},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                process_group=0,
                preexec_fn=partial(os.sched_setaffinity, 0, ALL_CORES[:threads]),
            )

    def begin(self, method: str, *arguments: Any) -> None:
        """Calls a method of `measure.Server`."""
        self._signal(signal.SIGCONT)
        with suppress(ConnectionError):  # `finish` will say why
            self._connection.send((method, arguments))

    def finish(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            log = self._log.read_text(errors="replace")[-3000:]
            raise Death(f"{self.engine} ended with status {status}\n{log}") from None
        finally:
            self._signal(signal.SIGSTOP)

    def ask(self, method: str, *arguments: Any) -> Any:
        self.begin(method, *arguments)
        return self.finish()

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._connection.close()
        self._folder.cleanup()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


class Pool:
    """Starts each worker when it is first wanted."""

    def __init__(self) -> None:
        self._workers: dict[tuple[str, int], Worker] = {}

    def get(self, engine: str, threads: int) -> Worker:
        if (engine, threads) not in self._workers:
            self._workers[engine, threads] = Worker(engine, threads)
        return self._workers[engine, threads]

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()


def ask_all(workers: Iterable[Worker], method: str, *arguments: Any) -> None:
    """At the same time, so only for what is not timed."""
    workers = [*workers]
    for worker in workers:
        worker.begin(method, *arguments)
    for worker in workers:
        worker.finish()
