"""What two values have in common: those of a variable in two branches, or on two trips of a loop.

A pattern is a value, a `Hole` where they are different arrays or numbers, or a `Node` where they
are different containers that are built alike.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from downhaul._native import MISSING
from downhaul.errors import TraceError
from downhaul.flow import values
from downhaul.numpy import carries
from downhaul.tracing.capture import attributes, libraries, printing
from downhaul.tracing.capture.containers import Container
from downhaul.tracing.capture.places import UNBOUND, Maybe
from downhaul.tracing.capture.program import MAX_NESTING, too_deep
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.sizes import describe

# The value of a variable where nothing will read it.
UNUSED: Any = type("Unused", (), {})()


@dataclass(eq=False)
class Hole:
    name: str
    first: Any
    second: Any
    # A flag is the tracer's own bool, which the user never sees.
    is_flag: bool
    # What stands in it now.
    value: Any = None


@dataclass(eq=False)
class Node:
    like: Any
    parts: dict[Any, Any]
    # The container that it has last been matched with.
    latest: Any


class Matcher:
    """`message` has a `{}` for the name and for each of two values. `is_local` tells which values
    cannot be used after the body. `older` holds the objects from before it, by id."""

    def __init__(self, message: str, is_local: Callable[[Any], bool], older: dict[int, Any]):
        self.holes: list[Hole] = []
        self._message = message
        self._is_local = is_local
        self._older = older
        # How many variables and containers hold each value, by its id.
        self.holders: Counter[int] = Counter()

    def match(self, pattern: Any, value: Any, name: str, is_flag: bool = False) -> Any:
        """The pattern, widened to cover the value, whose parts become the holes' `second`."""
        return self._match(pattern, value, name, is_flag, 0)

    def add_hole(self, name: str, first: Any, second: Any, is_flag: bool = False) -> Hole:
        self.holes.append(Hole(name, first, second, is_flag))
        return self.holes[-1]

    def mismatch(self, name: str, first: Any, second: Any) -> TraceError:
        return TraceError(self._message.format(name, described(first), described(second)))

    def _match(self, pattern: Any, value: Any, name: str, is_flag: bool, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise too_deep()
        self.holders.update({id(pattern), id(value)})
        printing.note_reading(value)
        if type(pattern) is Hole:
            pattern.second = value
            return pattern
        if type(pattern) is not Node and _is_same(pattern, value):
            return pattern
        first = pattern.like if type(pattern) is Node else pattern
        if any(each is UNBOUND or type(each) is Maybe for each in (first, value)):
            first, value = _as_maybe(first), _as_maybe(value)
        known = [each for each in (first, value) if each is not UNUSED]
        is_alone = len(known) == 1 and type(pattern) is not Node
        if is_alone and self._is_older(known[0]) and not isinstance(known[0], tuple):
            return known[0]
        found = [_parts(each) for each in known]
        if None in found:
            if type(pattern) is Node or any(each is not None for each in found):
                raise self.mismatch(name, first, value)
            if is_alone and not self._is_local(known[0]):
                return known[0]
            return self.add_hole(name, first, value, is_flag)

        keys = [list(each or ()) for each in found]
        if keys[0] != keys[-1] or known[0].__class__ is not known[-1].__class__:
            raise self.mismatch(name, first, value)
        own = pattern.parts if type(pattern) is Node else (first is not UNUSED and found[0]) or {}
        other = (value is not UNUSED and found[-1]) or {}
        count, parts = len(self.holes), {}
        for key in keys[0]:
            pair = own.get(key, UNUSED), other.get(key, UNUSED)
            is_bound = type(known[0]) is Maybe and key == 1
            parts[key] = self._match(*pair, _inside(name, known[0], key), is_bound, depth + 1)
        if is_alone and len(self.holes) == count:
            return known[0]
        is_tuple = type(pattern) is type(first) and isinstance(first, tuple)
        if is_tuple and all(parts[key] is own[key] for key in parts):
            return pattern
        for each in filter(self._is_older, known):
            _freeze(each)
        return Node(known[0], parts, known[-1])

    def is_private(self, *containers: Any) -> bool:
        """Whether the body has made these, and nothing else holds them."""
        frozen = current_scope().frozen
        return not any(
            self.holders[id(each)] > 1 or id(each) in frozen or self._is_older(each)
            for each in containers
        )

    def _is_older(self, value: Any) -> bool:
        is_captured = current_scope().source_of(value) is not None
        return is_captured or (id(value) in self._older and not values.is_array_or_number(value))


def filled(pattern: Any, may_change: Callable[[Node], bool] = lambda _: False) -> Any:
    """The value that a pattern stands for, now that its holes have theirs."""
    if type(pattern) is Hole:
        return pattern.value
    if type(pattern) is not Node:
        return pattern
    kind = pattern.like.__class__
    parts = {key: filled(part, may_change) for key, part in pattern.parts.items()}
    if kind is Maybe and type(parts[1]) is bool:
        return parts[0] if parts[1] else UNBOUND
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts.values())
    made: Any = parts if kind is dict else list(parts.values())
    if kind not in (list, dict):
        made = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
        for name, part in parts.items():
            object.__setattr__(made, name, part)
    return made if may_change(pattern) else _freeze(made)


def described(value: Any) -> str:
    if value is MISSING:
        return "absent"
    if (parts := _parts(value)) is not None:
        kind = "" if type(value) is tuple else f"a {value.__class__.__name__} of "
        return f"{kind}{len(parts)} item{'s' * (len(parts) != 1)}"
    if found := carries.type_of(value):
        return describe(found.dtype, found.shape)
    return repr(value) if value is None or type(value) is str else f"a {type(value).__name__}"


def _freeze[T](value: T) -> T:
    """A copy stands for it on some runs, and a change to either would not show in the other."""
    if not isinstance(value, tuple):
        current_scope().frozen[id(value)] = value
    return value


def _as_maybe(value: Any) -> Any:
    if value is UNUSED or type(value) is Maybe:
        return value
    return Maybe(UNUSED, False) if value is UNBOUND else Maybe(value, True)


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is type(b) and type(a) in (int, float, complex, bytes, range):
        return bool(a == b if type(a) is int else repr(a) == repr(b))
    return carries.is_same(a, b)


def _inside(name: str, owner: Any, key: Any) -> str:
    if type(owner) is Maybe or not name.endswith("`"):
        return name
    step = f"[{key!r}]" if isinstance(owner, tuple | list | dict) else f".{key}"
    return f"{name[:-1]}{step}`"


def _parts(value: Any) -> dict[Any, Any] | None:
    kind, scope = type(value), current_scope()
    shown = value.__class__ if issubclass(kind, Container) else kind
    if shown is dict:
        return dict(value.items())
    if shown is list or (issubclass(kind, tuple) and (kind is tuple or hasattr(kind, "_make"))):
        return dict(enumerate(value))
    is_plain = libraries.is_user_class(kind) and libraries.layout_base(kind) is object
    if not is_plain and kind is not SimpleNamespace:
        return None
    found = dict(scope.call(vars, value).items()) if kind.__dictoffset__ else {}
    slots = (
        (name, scope.call(getattr, value, name, MISSING)) for name in attributes.slot_names(kind)
    )
    return found | {name: part for name, part in slots if part is not MISSING}
