"""Whether a difference is one that the original does not pin down either.

The original runs again with other draws, other contents of fresh memory and other rounding. What
moves then cannot be held against the compiled code.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from downhaul import _native
from downhaul.checking import differences
from downhaul.checking.differences import Difference
from downhaul.checking.outcomes import Outcome
from downhaul.checking.runs import Condition, Runs
from downhaul.locating import is_user_file

# Two coins are unlikely each to keep to its own side for so many throws.
_SEEDS = 16
_FILLINGS = (0xFF, 0x55)
# How much further, and in how many more elements, compiled code may move than the original does.
_MARGIN = 8


class Verdict(NamedTuple):
    wrong: list[Difference]
    # What has been let pass, and why.
    notes: list[str]


class Trial:
    def __init__(self, runs: Runs, expected: Outcome, actual: Outcome, tolerance: float) -> None:
        self._runs = runs
        self._expected = expected
        self._actual = actual
        self._tolerance = tolerance

    def verdict(self, found: list[Difference]) -> Verdict:
        notes = []
        for sift, reason in (
            (self._not_drawn, "it depends on random draws, which are not PyTorch's own"),
            (self._initialised, "part of it is memory that was never written"),
            (self._not_rounding, "rounding alone moves the original as much"),
        ):
            left = sift(found) if found else []
            kept = {each.path for each in left}
            if passed := [each.path.rstrip() for each in found if each.path not in kept]:
                more = f" and {len(passed) - 1} more" if len(passed) > 1 else ""
                notes.append(f"{passed[0]}{more} cannot be compared: {reason}")
            found = left
        return Verdict(found, notes)

    def _moved(self, first: Outcome, second: Outcome, tolerance: float) -> dict[str, Difference]:
        return {each.path: each for each in differences.between(first, second, tolerance)}

    def _not_drawn(self, found: list[Difference]) -> list[Difference]:
        runs = self._runs
        for seed in range(_SEEDS if runs.has_drawn else 0):
            for first, run in ((self._expected, runs.original), (self._actual, runs.compiled)):
                moved = self._moved(first, run(partial(self._seeded, seed)), 0.0) if found else {}
                found = [each for each in found if each.path not in moved]
        return found

    def _seeded(self, seed: int, function: Callable[[], Any]) -> Any:
        self._runs.library.reseed(seed)
        return function()

    def _initialised(self, found: list[Difference]) -> list[Difference]:
        for byte in _FILLINGS:
            outcome = self._runs.original(partial(self._runs.library.run_filled, byte))
            moved = self._moved(self._expected, outcome, self._tolerance)
            found = [rest for each in found for rest in _without(each, moved.get(each.path))]
        return found

    def _not_rounding(self, found: list[Difference]) -> list[Difference]:
        # A loop that waits for an error to vanish may never end now.
        seconds = 1 + 20 * self._runs.seconds
        # Memory that was never written must not move too.
        filled = partial(self._runs.library.run_filled, _FILLINGS[0])
        nearest = self._runs.original(filled)
        for is_upward in (True, False):
            try:
                outcome = self._runs.original(partial(_rounded, is_upward, seconds, filled))
            except _TooLong:
                continue
            moved = self._moved(nearest, outcome, 0.0)
            found = [each for each in found if not _is_as_far(each, moved.get(each.path))]
        return found


def _without(found: Difference, moved: Difference | None) -> Iterator[Difference]:
    if moved is None:
        yield found
    elif moved.wrong is None:
        return
    elif found.wrong is None:
        yield found
    elif (wrong := found.wrong & ~moved.wrong).any():
        yield found._replace(wrong=wrong)


def _is_as_far(found: Difference, moved: Difference | None) -> bool:
    if moved is None or moved.wrong is None or found.wrong is None:
        return moved is not None and moved.wrong is None
    ours, theirs = (_furthest(each) for each in (found, moved))
    is_as_wide = np.count_nonzero(found.wrong) <= _MARGIN * np.count_nonzero(moved.wrong)
    return bool(is_as_wide and ours <= _MARGIN * theirs)


def _furthest(found: Difference) -> float:
    assert found.expected.values is not None and found.actual.values is not None
    return float(
        differences.distances(found.expected.values, found.actual.values)[found.wrong].max()
    )


class _TooLong(BaseException):
    """No `except Exception` of the user's catches it."""


def _rounded(is_upward: bool, seconds: float, run: Condition, function: Callable[[], Any]) -> Any:
    deadline, usual = time.monotonic() + seconds, sys.gettrace()

    def watch(frame: FrameType, event: str, argument: Any) -> Any:
        if not is_user_file(frame.f_code.co_filename):
            return None
        if time.monotonic() > deadline:
            raise _TooLong
        return watch

    sys.settrace(watch)
    try:
        return _native.run_rounded(is_upward, partial(run, function))
    finally:
        sys.settrace(usual)
