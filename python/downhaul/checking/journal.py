"""The values that a run has had after each of its lines."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from downhaul.locating import describe_line
from downhaul.tracing.capture.wrappers import Fixture
from downhaul.tracing.trace import current_trace, is_tracing

# Each value is a copy, and in a trace one more result to compile.
_MOST_VISITS = 32
_MOST_VALUES = 2000


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        return describe_line(*self)


class Place(NamedTuple):
    line: Line
    visit: int
    name: str


class Journal(Fixture):
    """`copy` gives what is to be kept of a value, or None."""

    def __init__(self, copy: Callable[[Any], Any]) -> None:
        self._copy = copy
        # What each line names. A traced run is given those of the original, whose code it rewrites.
        self.names: dict[Line, Sequence[str]] = {}
        self.restart()

    def restart(self) -> None:
        # In the order of their latest visits.
        self.visits: Counter[Line] = Counter()
        # Those that have been traced inside a loop, branch or transform, where no value gets out.
        self.enclosed: set[Line] = set()
        self.places: list[Place] = []
        self.values: list[Any] = []

    def visit(self, line: Line, names: Sequence[str]) -> bool:
        """Says that a line has run. Whether its values are wanted."""
        self.names.setdefault(line, names)
        self.visits[line] = self.visits.pop(line, 0) + 1
        if is_tracing() and current_trace().builder is not current_trace().root:
            self.enclosed.add(line)
        is_full = self.visits[line] > _MOST_VISITS or len(self.values) >= _MOST_VALUES
        return not is_full and line not in self.enclosed

    def note(self, line: Line, name: str, value: Any) -> None:
        if type(value) is tuple:
            for index, item in enumerate(value):
                self.note(line, f"{name}[{index}]", item)
        elif (kept := self._copy(value)) is not None:
            self.places.append(Place(line, self.visits[line], name))
            self.values.append(kept)
