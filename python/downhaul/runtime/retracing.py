"""A callable that is traced again whenever no entry holds, and the limits on that."""

import gc
import warnings
import weakref
from typing import Any

from downhaul import _native
from downhaul.locating import hide_library_frames, user_frame
from downhaul.runtime import compiler
from downhaul.runtime.dispatcher import Dispatcher
from downhaul.runtime.process import log

MANY_TRACES = 100
# When there are this many, the half that has gone unused for longest is dropped.
MAX_ENTRIES = 1024

_live: weakref.WeakSet["Retracing"] = weakref.WeakSet()


class Retracing(Dispatcher):
    def __init__(self) -> None:
        super().__init__()
        self._trace_count = 0

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Adds an entry for a call, unless another thread has just done so."""
        raise NotImplementedError

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exception | None:
        try:
            with compiler.lock:
                self._compile(args, kwargs)
        except Exception as error:
            return hide_library_frames(error)
        if gc.isenabled():
            # The cycles that a trace leaves hold on to its arguments, which may be large.
            gc.collect(1)
        return None

    def _start_trace(self, name: str, reason: str) -> None:
        log(f"tracing {name}: {reason}")
        _live.add(self)
        if len(self._programs) >= MAX_ENTRIES:
            _native.keep_latest_entries(self, MAX_ENTRIES // 2)
        self._trace_count += 1
        if self._trace_count == MANY_TRACES and self._programs:
            frame = user_frame()
            warnings.warn_explicit(
                f"{name} has been traced {MANY_TRACES} times, this time because {reason}. Pass "
                "what keeps changing as an array or a number, or keep it out of the function.",
                RuntimeWarning,
                frame.f_code.co_filename,
                frame.f_lineno,
                frame.f_globals.get("__name__"),
            )


def forget_traces() -> None:
    """Makes all functions trace again at their next calls."""
    with compiler.lock:
        for each in list(_live):
            _native.keep_latest_entries(each, 0)
