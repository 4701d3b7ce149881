"""The small program that the call path runs round compiled code, and its recording."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from downhaul._native import MISSING, StepKind
from downhaul.errors import UnsupportedError
from downhaul.tracing.sizes import DType, Shape

MAX_STEPS = 500_000
MAX_NESTING = 100
_LONGEST_NAME = 120


class Step(NamedTuple):
    """A load, which fills the next slot, or a guard. `lib/Bindings/Step.h` lists the kinds."""

    kind: StepKind
    operands: tuple[int, ...]
    constant: Any
    # What a guard demands, in words, or the name of what is loaded.
    condition: str = ""


class Transfer(NamedTuple):
    """How an input gets to a GPU and back, if it is on the host."""

    dtype: DType
    is_written: bool
    # For the base of overlapping arrays, its size and the slots of those that can be written.
    base_size: int = 0
    parts: tuple[int, ...] = ()
    # Whether the code takes it as row-major, whatever its strides are.
    is_packed: bool = False


class Program(NamedTuple):
    """Guards choose the entry. Only then does anything with an effect run.

    The prologue makes random draws. The compiled code takes `inputs`, each a slot and an offset in
    bytes, and its `results` fill the next slots. The epilogue builds the returned value and
    replays stores.
    """

    guards: tuple[Step, ...]
    prologue: tuple[Step, ...]
    inputs: tuple[tuple[int, int], ...]
    results: tuple[tuple[DType, Shape], ...]
    epilogue: tuple[Step, ...]
    returned: int
    releases_gil: bool
    # The rest is for a GPU. There is a transfer for each input.
    transfers: tuple[Transfer, ...]
    # The device of the arrays that are on one, and their slots. The first gives the stream.
    device: int | None
    device_arrays: tuple[int, ...]
    # How many draws a call makes from the random state, or -1 if only the compiled code knows.
    draw_count: int


@dataclass(eq=False, slots=True)
class Source:
    """A value that the call path loads at each call. `value` is what it is during the trace."""

    name: str = ""
    value: Any = None
    # Whether the numbers that are reached from here are constants of the trace.
    static: bool = False
    # Whether it is an argument of the call, or is computed from one.
    is_passed: bool = False


class Phase:
    """Steps in order, whose slots are not numbered yet."""

    def __init__(self) -> None:
        self._steps: list[tuple[Source | str, StepKind, Sequence[Source], Any]] = []
        self._loaded: dict[Hashable, Source] = {}
        # Is told of each step, with its condition in place of a source if it is a guard.
        self.listener: Callable[[Source | str, StepKind, Sequence[Source], Any], None] | None = None

    @property
    def step_count(self) -> int:
        return len(self._steps)

    def load(
        self, source: Source, kind: StepKind, operands: Sequence[Source], constant: Any
    ) -> Source:
        if len(source.name) > _LONGEST_NAME:
            source.name = "..." + source.name[-_LONGEST_NAME // 2 :]
        self._append(source, kind, operands, constant)
        return source

    def guard(self, kind: StepKind, source: Source | None, expected: Any, condition: str) -> None:
        self._append(condition, kind, [source] if source else [], expected)

    def constant(self, value: Any, name: str = "") -> Source:
        if id(value) not in self._loaded:
            self._loaded[id(value)] = self.load(Source(name, value), StepKind.CONSTANT, (), value)
        return self._loaded[id(value)]

    def call(self, function: Callable[..., Any], *operands: Source) -> Source:
        """A call that is not made now."""
        return self.load(Source(), StepKind.CALL, operands, function)

    def numbered(self, slots: Slots) -> tuple[Step, ...]:
        steps = []
        for target, kind, operands, constant in self._steps:
            numbers = tuple(slots[operand] for operand in operands)
            text = target if isinstance(target, str) else target.name
            steps.append(Step(kind, numbers, constant, text))
            if isinstance(target, Source):
                slots.fill([target])
        return tuple(steps)

    def _append(
        self, target: Source | str, kind: StepKind, operands: Sequence[Source], constant: Any
    ) -> None:
        if len(self._steps) >= MAX_STEPS:
            raise too_many_steps()
        self._steps.append((target, kind, operands, constant))
        if self.listener:
            self.listener(target, kind, operands, constant)


class Guards(Phase):
    """The first phase. Its loads have no effects, so each is made at once and recorded once."""

    def item(self, owner: Source, key: Hashable, value: Any, name: str = "") -> Source:
        return self._path(StepKind.ITEM, owner, key, value, name or f"{owner.name}[{key!r}]")

    def attribute(self, owner: Source, attribute: str, name: str = "") -> Source:
        try:
            value = getattr(owner.value, attribute)
        except (AttributeError, ValueError):  # an empty cell raises the second
            value = MISSING
        return self._path(
            StepKind.ATTRIBUTE, owner, attribute, value, name or f"{owner.name}.{attribute}"
        )

    def class_attribute(self, owner: type, attribute: str, value: Any) -> Source:
        name = f"{owner.__name__}.{attribute}"
        return self._path(StepKind.CLASS_ATTRIBUTE, self.constant(owner), attribute, value, name)

    def computed(self, name: str, function: Callable[..., Any], *operands: Source) -> Source:
        """A call of a pure function. If it raises, the trace holds for calls where it raises."""
        key = (function, *operands)
        if key in self._loaded:
            return self._loaded[key]
        static = all(operand.static for operand in operands)
        is_passed = any(operand.is_passed for operand in operands)
        source = self.load(
            Source(name, MISSING, static, is_passed), StepKind.CALL, operands, function
        )
        try:
            source.value = function(*(operand.value for operand in operands))
        except Exception:
            self.guard(StepKind.GUARD_TYPE, source, type(MISSING), f"{name} fails")
            raise
        self._loaded[key] = source
        return source

    def same_type(self, source: Source) -> None:
        kind = type(source.value)
        state = "is absent" if source.value is MISSING else f"is of type {kind.__name__}"
        self._once(StepKind.GUARD_TYPE, source, kind, f"{source.name} {state}")

    def same_value(self, source: Source) -> Any:
        """Guards a number, string or tuple of them by value, and anything else by identity."""
        value = source.value
        is_short = type(value) in (bool, float) or (type(value) is int and abs(value) < 2**64)
        state = f"is {value!r}" if is_short else "is unchanged"
        self._once(StepKind.GUARD_VALUE, source, value, f"{source.name} {state}")
        return value

    def _once(self, kind: StepKind, source: Source, expected: Any, condition: str) -> None:
        if (kind, source) not in self._loaded:
            self._loaded[kind, source] = source
            self.guard(kind, source, expected, condition)

    def _path(self, kind: StepKind, owner: Source, key: Hashable, value: Any, name: str) -> Source:
        if (kind, owner, key) not in self._loaded:
            source = Source(name, value, owner.static)
            self._loaded[kind, owner, key] = self.load(source, kind, (owner,), key)
        return self._loaded[kind, owner, key]


class Slots(dict[Source, int]):
    """The number of each source's slot. Several sources may share one."""

    def __init__(self) -> None:
        self._count = 0

    def fill(self, sources: Iterable[Source]) -> None:
        for source in sources:
            self[source] = self._count
            self._count += 1


def too_many_steps() -> UnsupportedError:
    return UnsupportedError(
        f"the function reads or computes too many Python values: a call would take more "
        f"than {MAX_STEPS:,} steps to check them"
    )


def too_deep() -> UnsupportedError:
    return UnsupportedError(
        f"containers are nested more than {MAX_NESTING} deep, or one contains itself"
    )
