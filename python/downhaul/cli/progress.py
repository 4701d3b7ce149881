"""Tells on stderr of work that turns out to be long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from downhaul.runtime.wording import printable

# In seconds: before anything is shown, and between updates on a terminal.
PATIENCE = 1.0
_INTERVAL = 0.5


@contextmanager
def step(doing: str, is_quiet: bool) -> Iterator[None]:
    start, has_ended, is_shown = time.perf_counter(), threading.Event(), threading.Event()
    doing, is_terminal = printable(doing), sys.stderr.isatty()

    def show(text: str, end: str = "\n") -> None:
        print("\r\x1b[K" * is_terminal + text, end=end, file=sys.stderr, flush=True)

    def watch() -> None:
        if is_quiet or has_ended.wait(PATIENCE):
            return
        is_shown.set()
        show(f"{doing}...", "" if is_terminal else "\n")
        while is_terminal and not has_ended.wait(_INTERVAL):
            show(f"{doing}... {time.perf_counter() - start:.0f} s", "")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    outcome = "stopped after"
    try:
        yield
        outcome = "done in"
    finally:
        has_ended.set()
        watcher.join()
        if is_shown.is_set():
            show(f"{doing}: {outcome} {time.perf_counter() - start:.1f} s")
