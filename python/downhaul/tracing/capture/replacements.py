"""The decompositions that users have registered with `dh.extend`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, MethodType
from typing import TYPE_CHECKING, Any

from downhaul import _native
from downhaul.tracing.capture import libraries

if TYPE_CHECKING:
    from downhaul.tracing.capture.scope import Scope

# A trace calls what these wrap, and never the object itself.
_WRAPPERS = (MethodType, functools.partial, type(functools.cache(len)), _native.Dispatcher)


class Table:
    """Knows its targets by identity. Only the holder of the compiler's lock may use it."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[object, Callable[..., Any]]] = {}

    def __contains__(self, target: object) -> bool:
        return id(target) in self._entries

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, target: object, decomposition: Callable[..., Any]) -> None:
        self._entries[id(target)] = target, decomposition

    @contextmanager
    def borrowed(self, target: object) -> Iterator[Callable[..., Any]]:
        """Its decomposition. Meanwhile it has none, so that the decomposition can call it."""
        entry = self._entries.pop(id(target))
        try:
            yield entry[1]
        finally:
            self._entries[id(target)] = entry


of_functions = Table()
of_ops = Table()


def check_function(target: object) -> None:
    is_method = type(target) is BuiltinFunctionType and not libraries.is_unbound(target)
    if not callable(target) or is_method or isinstance(target, (type, *_WRAPPERS)):
        raise TypeError(
            f"a decomposition is for a function, a ufunc or a PyTorch op, not for {target!r}"
        )


def call(scope: Scope, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Traces the decomposition of a function as the user's own code, guards and all."""
    if source := scope.source_of(target):
        scope.guards.same_value(source)
    with of_functions.borrowed(target) as decomposition:
        name = getattr(decomposition, "__name__", "a decomposition")
        captured = scope.capture(scope.guards.constant(decomposition, name))
        traced = functools.partial(scope.call, captured)
        return scope.front_end.replacement(target, traced)(*args, **kwargs)
