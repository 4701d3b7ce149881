"""Tracing code that may not run, or may run many times, so that nothing of it is left in Python."""

import dis
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from downhaul.errors import Error, UnsupportedError
from downhaul.flow.states import Slot, State
from downhaul.locating import is_user_file, locate
from downhaul.tracing.capture import bodies, places
from downhaul.tracing.capture.hooks import Unreachable
from downhaul.tracing.capture.places import Place
from downhaul.tracing.capture.resuming import routine_of
from downhaul.tracing.capture.scope import current_scope

# Python raises these for some values only, so a branch that is not taken may well hold one.
_OF_VALUES = (ArithmeticError, LookupError, UnboundLocalError)
_RAISING = (dis.opmap["RAISE_VARARGS"], dis.opmap["RERAISE"])


@dataclass
class Outcome:
    state: State = field(default_factory=lambda: State({}, {}, {}))
    # What it has assigned to objects from before it.
    changes: dict[Slot, Any] = field(default_factory=dict)
    older: dict[int, Any] = field(default_factory=dict)
    # What it raises whenever it runs.
    error: BaseException | None = None


def traced(body: Callable[[], State], reaches: Iterable[Any], may_raise: bool = True) -> Outcome:
    """Runs a body, which can get at the objects `reaches`, and undoes what it did to them."""
    scope, outcome = current_scope(), Outcome()
    swallowed = scope.swallowed
    with _undone(outcome, reaches):
        try:
            outcome.state = body()
        except Unreachable:
            pass
        except BaseException as error:
            if not may_raise or not _is_for_run_time(error):
                # Eager raises it only if it gets here, so no handler around the body may see it.
                if isinstance(error, Exception):
                    scope.swallowed = scope.swallowed or error
                raise
            outcome.error = error
    if scope.swallowed is not None and scope.swallowed is not swallowed:
        raise scope.swallowed
    if outcome.error and is_guarded():
        message = (
            f"cannot raise {type(outcome.error).__name__} under a traced condition while a caller "
            "is in a `try`, which would not see it"
        )
        refusal = UnsupportedError(message).with_traceback(outcome.error.__traceback__)
        scope.swallowed = locate(refusal)
        raise scope.swallowed
    return outcome


@contextmanager
def _undone(outcome: Outcome, reaches: Iterable[Any]) -> Iterator[None]:
    scope = current_scope()
    around = scope.outside, scope.journal
    journal: dict[Place, Any] = {}
    outcome.older = bodies.reachable(scope, [*reaches, *scope.pending_changes()])
    scope.outside, scope.journal = outcome.older, journal
    # Merely reading one of these may add to it.
    growing = {
        places.of_contents(each, "a defaultdict", each): len(each)
        for each in outcome.older.values()
        if issubclass(type(each), defaultdict)
    }
    before = {place: place.get() for place in growing}
    try:
        yield
    finally:
        scope.outside, scope.journal = around
        journal |= {x: before[x] for x, size in growing.items() if len(x.owner) != size}
        for place, old in reversed(journal.items()):
            outcome.changes[place] = place.get()
            place.put(old)


def assign(slots: dict[Slot, Any]) -> None:
    """Stores what a branch or loop leaves in the parts of objects."""
    for place, value in slots.items():
        if type(place) is Place:
            bodies.note(current_scope(), place)
            place.put(value)


def _is_for_run_time(error: BaseException) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or isinstance(error, Error):
        return False
    code = last.tb_frame.f_code
    if is_user_file(code.co_filename) and code.co_code[last.tb_lasti] in _RAISING:
        return True
    if isinstance(error, _OF_VALUES):
        current_scope().doubts.append(f"a branch in it raises {type(error).__name__}")
    return isinstance(error, _OF_VALUES)


def is_guarded() -> bool:
    """Whether the user's code is ready to catch an exception that is raised here."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        routine = routine_of(frame.f_code)
        if routine and routine.catches and frame.f_lineno in routine.outline.catching_lines:
            return True
        frame = frame.f_back
    return any(each.may_suppress for each in current_scope().open_exits)
