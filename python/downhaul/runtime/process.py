"""What the whole process shares: counters, the number of threads and the log."""

import operator
import os
import sys

from downhaul import _native

MAX_THREADS = 1024

# Levels of DOWNHAUL_LOG.
EVENTS = 1
STAGES = 2

counters = dict.fromkeys(
    ("traces", "compiles", "memory_hits", "disk_hits", "total", "ok", "not_ok"), 0
)


def stats() -> dict[str, int]:
    """Counts, since the process started, of `traces`, `compiles`, `disk_hits` (the compiles that
    the disk cache has spared) and `memory_hits` (the calls that found compiled code waiting)."""
    return counters | {"memory_hits": _native.memory_hits()}


def set_num_threads(count: int) -> None:
    """Sets how many threads compiled code may use. Results do not depend on it."""
    count = operator.index(count)
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    _native.set_thread_count(count)


def is_logging(level: int) -> bool:
    setting = os.environ.get("DOWNHAUL_LOG") or "0"
    if setting not in ("0", "1", "2"):
        raise ValueError(f"DOWNHAUL_LOG must be 0, 1 or 2, not {setting!r}")
    return int(setting) >= level


def log(message: str, level: int = EVENTS) -> None:
    if is_logging(level):
        print(f"downhaul: {message}", file=sys.stderr)
