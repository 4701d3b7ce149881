"""Runs one call as often as a check needs, each time from the same state."""

import io
import logging
import operator
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
)
from typing import Any

import numpy as np

from downhaul.checking import outcomes
from downhaul.checking.library import Library
from downhaul.checking.outcomes import Outcome
from downhaul.checking.state import Reached, Snapshot, State

# Calls a function under some condition.
type Condition = Callable[[Callable[[], Any]], Any]


class _Thread(threading.local):
    # Whether what is running is an original, or something that it has called.
    is_in_original = False


thread = _Thread()


class Runs:
    def __init__(
        self,
        original: Callable[[], Any],
        compiled: Callable[[], Any],
        reached: Reached,
        library: Library,
    ) -> None:
        self._original = original
        self._compiled = compiled
        self._reached = reached
        self.library = library
        self.state = State(reached, library.settings(reached))
        self.before = Snapshot(self.state)
        self._stream = library.own_stream()
        self.has_drawn = False
        # How long the original has last taken.
        self.seconds = 0.0

    def original(self, condition: Condition = operator.call) -> Outcome:
        start = time.monotonic()
        outcome = self._outcome(self._original, condition, aside())
        self.seconds = time.monotonic() - start
        return outcome

    def compiled(self, condition: Condition | None = None) -> Outcome:
        """With no condition, it is the run that counts, and may be heard."""
        if condition:
            return self._outcome(self._compiled, condition, aside())
        return self._outcome(self._compiled, operator.call, nullcontext())

    def _outcome(
        self,
        function: Callable[[], Any],
        condition: Condition,
        setting: AbstractContextManager[None],
    ) -> Outcome:
        # The state may hold `sys.stdout`, so it is written and read outside the setting.
        self.before.restore()
        try:
            with setting:
                returned = condition(function)
        except Exception as error:
            return outcomes.of_error(error)
        finally:
            self.has_drawn |= self.library.own_stream() != self._stream
        return outcomes.of_return(returned, self.state, self.before, self._reached, self.library)


@contextmanager
def aside() -> Iterator[None]:
    """For a run that the user is not to notice."""
    sink, disabled = io.StringIO(), logging.root.manager.disable
    thread.is_in_original = True
    logging.disable()
    try:
        with (
            redirect_stdout(sink),
            redirect_stderr(sink),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):
            yield
    finally:
        logging.disable(disabled)
        thread.is_in_original = False
