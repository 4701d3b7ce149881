"""Values of the user's that a library's object holds, such as the arguments of a `partial`.

Where the interpreter or a library calls such an object itself, the real values come out, in place
of their stand-ins. They are captured when they get to the user's code.
"""

from __future__ import annotations

import functools
import operator
from types import CellType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from downhaul.tracing.capture import libraries
from downhaul.tracing.capture.containers import CONTAINERS

if TYPE_CHECKING:
    from downhaul.tracing.capture.scope import Scope

_PARTS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    functools.singledispatchmethod: ("dispatcher",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    MethodType: ("__func__", "__self__"),
    FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    CellType: ("cell_contents",),
}


class Holders:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        # All that has been looked into, by id.
        self._seen: dict[int, Any] = {}

    def note(self, constant: Any) -> None:
        """Learns what a value holds, which the trace uses as it is."""
        if id(constant) in self._seen:
            return
        pending = [constant]
        while pending:
            if id(value := pending.pop()) not in self._seen:
                self._seen[id(value)] = value
                pending += _parts(value)
        if type(constant) is FunctionType and hasattr(constant, "registry"):
            guards, name = self._scope.guards, f"the registry of {constant.__name__}"
            guards.same_value(guards.computed(name, _registered, guards.constant(constant)))

    def stand_in(self, value: Any) -> Any:
        """What the user's code is to get for a value that a library gives it."""
        kind, scope = type(value), self._scope
        is_held = id(value) in self._seen and scope.source_of(value) is None
        is_state = is_held and (kind in CONTAINERS or kind in (set, *libraries.NAMESPACES))
        if kind is np.ndarray and not is_held:
            # It may be new, and then a write must not last until the next call.
            value = np.broadcast_to(value, value.shape)
        if kind is np.ndarray or is_state or (is_held and libraries.is_user_class(kind)):
            return scope.capture(scope.guards.constant(value, f"a bound {kind.__name__}"))
        return value


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind is tuple:
        return [*value]
    if kind is operator.itemgetter:
        return [*value.__reduce__()[1]]
    if issubclass(kind, type):
        return _parts_of_class(value)
    if libraries.is_user_function(value) or (kind is CellType and value == CellType()):
        return []
    parts = (getattr(value, name) for name in _PARTS.get(kind, ()))
    return [
        tuple(each.values()) if type(each) is dict and kind is not CellType else each
        for each in parts
    ]


def _parts_of_class(kind: type) -> list[Any]:
    """What the interpreter calls for operators, and a named tuple's constructor."""
    bases = filter(libraries.is_user_class, kind.__mro__)
    special = (x for base in bases for name, x in vars(base).items() if name.startswith("__"))
    return [each for each in special if type(each) in _PARTS]


def _registered(function: Any) -> tuple[Any, ...]:
    """The implementations of a `functools.singledispatch` function."""
    return tuple(function.registry.values())
