"""What `os.fork` does first, so that a child inherits no trace or compile that is half done."""

import os
import threading

from downhaul import _native
from downhaul.runtime import compiler
from downhaul.tracing.capture import tracer

# A trace may itself be waiting for the thread that forks.
_PATIENCE_SECONDS = 10

_forking = threading.local()


def _before() -> None:
    _native.finish_background_jobs()
    _forking.has_lock = compiler.lock.acquire(timeout=_PATIENCE_SECONDS)
    _native.finish_background_jobs()


def _in_parent() -> None:
    if vars(_forking).pop("has_lock", False):
        compiler.lock.release()


def _in_child() -> None:
    if vars(_forking).pop("has_lock", False):
        compiler.lock.release()
    else:
        compiler.lock._at_fork_reinit()  # type: ignore[attr-defined]
        tracer.forget_other_threads()


def watch() -> None:
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
