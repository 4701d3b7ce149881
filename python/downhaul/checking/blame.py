"""Finds the line at which a call first goes wrong.

The function is compiled once more, to give the values of each line as results. Code that must store
them is fused otherwise, and may not show the fault. Then the line is the one that gives the value.
"""

import re
import traceback
from typing import Any

from downhaul.checking import differences
from downhaul.checking.differences import Difference
from downhaul.checking.journal import Journal, Line
from downhaul.checking.library import Library
from downhaul.checking.originals import Original
from downhaul.checking.outcomes import RESULT, Leaf
from downhaul.checking.runs import Runs, aside
from downhaul.checking.state import copy_of, have_same_bytes
from downhaul.errors import Error
from downhaul.locating import is_user_file
from downhaul.runtime import compiler
from downhaul.runtime.dispatcher import Dispatcher
from downhaul.runtime.target import Target


class Blame:
    def __init__(
        self, original: Original, args: tuple[Any, ...], kwargs: dict[str, Any], runs: Runs
    ) -> None:
        self._original = original
        self._arguments = args, kwargs
        self._runs = runs
        self._eager = self._watched(0x00)

    def first_wrong_value(self, target: Target, tolerance: float) -> str | None:
        library, eager = self._runs.library, self._eager
        traced = Journal(library.copy_of_traced)
        traced.names = eager.names
        try:
            actual = self._compiled(traced, target)
        except (Error, ArithmeticError, LookupError, ValueError):
            # With its values let out, it may be refused, or raise as the real code has.
            return None
        other = self._watched(0xFF)
        repeated = dict(zip(other.places, other.values, strict=True))
        skipped: list[Line] = []
        for place, expected in zip(eager.places, eager.values, strict=True):
            line = place.line
            if line in traced.enclosed or traced.visits[line] != eager.visits[line]:
                skipped.append(line)
                continue
            found = _leaf(library, actual.get(place))
            # What changes from run to run is drawn, or was never written.
            again = repeated.get(place)
            if found is None or again is None or differences.of_leaves("", expected, again, 0.0):
                continue
            if difference := differences.of_leaves(place.name, expected, found, tolerance):
                return _after(difference, line, place.visit, eager.visits[line], skipped)
            if place.name in eager.names[line]:
                skipped = [each for each in skipped if place.name not in eager.names[each]]
        return None

    def origin(self, difference: Difference, error: Exception | None) -> str:
        """The line that has given the original its value, or else the nearest that is known."""
        frames = traceback.extract_tb(error.__traceback__) if error else []
        if own := [each for each in frames if is_user_file(each.filename)]:
            line = Line(own[-1].filename, own[-1].lineno or 0, own[-1].name)
            return f"The original raises {error!r} at{line}"
        eager, values = self._eager, difference.expected.values
        for place, leaf in zip(eager.places, eager.values, strict=True):
            is_alike = values is not None and leaf.values.dtype == values.dtype
            if is_alike and values is not None and have_same_bytes(leaf.values, values):
                return f"The original has that value after{place.line}"
        names = [] if difference.path.startswith(RESULT) else _identifiers(difference.path)
        for name in reversed(names):
            if lines := [line for line in eager.visits if name in eager.names[line]]:
                return f"The last line that names `{name}` is{lines[-1]}"
        return f"The original ends at{[*eager.visits][-1]}" if eager.visits else ""

    def _watched(self, byte: int) -> Journal:
        library = self._runs.library
        journal = Journal(lambda value: _leaf(library, value))

        def run(_: object) -> None:
            library.reseed(byte)
            library.run_filled(byte, lambda: self._original.run_watched(*self._arguments, journal))

        self._runs.original(run)
        return journal

    def _compiled(self, journal: Journal, target: Target) -> dict[Any, Any]:
        args, kwargs = self._arguments
        self._runs.before.restore()
        with aside():
            traced = self._original.trace_watched(args, kwargs, journal)
            module = traced.module.module.operation
            watched = Dispatcher()
            watched._add(
                compiler.compile_module(module, self._original.name, target), traced.program
            )
            return dict(zip(journal.places, watched(*args, **kwargs), strict=True))


def _leaf(library: Library, value: Any) -> Leaf | None:
    if (elements := library.elements(value)) is None:
        return None
    # Only the real code gives its results a history.
    return Leaf(f"is {elements.kind.partition(' that ')[0]}", copy_of(elements.values))


def _identifiers(path: str) -> list[str]:
    return re.findall(r"[^\W\d]\w*", re.sub(r"^(len\(|the \w+ of )|\[.*?\]", "", path))


def _after(difference: Difference, line: Line, visit: int, visits: int, skipped: list[Line]) -> str:
    when = f"pass {visit} of {visits} through" if visits > 1 else "this line"
    text = f"The first value that differs is after {when}:{line}\n  where {difference}"
    if lines := [*dict.fromkeys(skipped)]:
        text += "\nIt may come from these lines, which run inside a compiled loop or branch:"
        text += "".join(map(str, lines))
    return text
