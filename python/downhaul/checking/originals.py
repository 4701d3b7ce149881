"""What compiled code is checked against, and how it is watched line by line."""

import dis
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FrameType
from typing import Any

from downhaul.checking.journal import Journal, Line
from downhaul.locating import is_user_file
from downhaul.runtime import compiler
from downhaul.tracing.capture import calls
from downhaul.tracing.capture.tracer import Call, TracedCall
from downhaul.tracing.capture.wrappers import Fixture, Wrapper


class Original(ABC):
    name: str
    # Why it cannot run without the compiler.
    obstacle: str | None = None

    @abstractmethod
    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    @abstractmethod
    def run_watched(self, args: tuple[Any, ...], kwargs: dict[str, Any], journal: Journal) -> None:
        """Notes the values of each line."""

    @abstractmethod
    def trace_watched(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], journal: Journal
    ) -> TracedCall:
        """Likewise, in the trace of a function that gives `journal.values`."""


class Function(Original):
    def __init__(self, call: Call) -> None:
        self._call = call
        self.name = compiler.name_of(call.function)
        if isinstance(call.function, Fixture):
            self.obstacle = "it runs only as compiled code"

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._call.function(*args, **kwargs)

    def run_watched(self, args: tuple[Any, ...], kwargs: dict[str, Any], journal: Journal) -> None:
        _watch(journal, partial(self.run, args, kwargs))

    def trace_watched(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], journal: Journal
    ) -> TracedCall:
        watched = _Watched._of(self._call.function, journal)
        return compiler.trace(self._call._replace(function=watched, args=args, kwargs=kwargs))


class _Watched(Wrapper):
    @property
    def __wrapped__(self) -> Any:
        return self._parts[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, journal = self._parts
        journal.restart()
        _watch(journal, partial(calls.call, function, *args, **kwargs))
        return journal.values


def _watch(journal: Journal, function: Callable[[], Any]) -> None:
    """After each line of the user's, notes the variables that it names and what it returns."""

    def enter(frame: FrameType, event: str, argument: Any) -> Any:
        code, previous = frame.f_code, None
        if not _is_users(frame):
            return None

        def step(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal previous
            if event == "exception":
                return step
            line = Line(code.co_filename, previous, code.co_name) if previous else None
            if line and journal.visit(line, _names(code).get(line.number, ())):
                variables = frame.f_locals
                for name in journal.names[line]:
                    journal.note(line, name, variables.get(name))
                if event == "return":
                    journal.note(line, "the returned value", argument)
            previous = frame.f_lineno
            return step

        return step

    usual = sys.gettrace()
    sys.settrace(enter)
    try:
        function()
    finally:
        sys.settrace(usual)


def _is_users(frame: FrameType) -> bool:
    """The methods that Python writes for dataclasses and named tuples are in no file."""
    if frame.f_code.co_filename == "<string>":
        return frame.f_globals.get("__name__") == "__main__"
    return is_user_file(frame.f_code.co_filename)


@lru_cache(256)
def _names(code: CodeType) -> dict[int, list[str]]:
    """The variables and attributes that each line names."""
    names: dict[int, list[str]] = defaultdict(list)
    for each in dis.get_instructions(code):
        is_named = each.opcode in (*dis.haslocal, *dis.hasfree, *dis.hasname)
        if is_named and each.positions and each.positions.lineno:
            names[each.positions.lineno].append(each.argval)
    return {line: [*dict.fromkeys(found)] for line, found in names.items()}
