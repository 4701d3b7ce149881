"""The callables that transforms give. Outside a trace they compile themselves."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from downhaul.locating import hide_library_frames, locate
from downhaul.runtime.pickling import NAMES, Picklable
from downhaul.runtime.sharing import REMEMBERED, layers, shared_code
from downhaul.tracing.capture.wrappers import Fixture, Wrapper
from downhaul.tracing.trace import is_tracing


def entry_point[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Keeps our own frames out of the tracebacks of a function that users call."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            # A trace tells from those frames who raised it.
            if not is_tracing():
                hide_library_frames(error)
            raise

    return call


class Transform(Fixture):
    """A transform with its options. `apply(f, args, kwargs, **options)` traces one call."""

    __slots__ = ("apply", "name", "options")

    def __init__(self, name: str, apply: Callable[..., Any], options: dict[str, Any]) -> None:
        self.name = name
        self.apply = apply
        self.options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(transform, self.name, self.apply, **self.options), ()


@functools.lru_cache(4 * REMEMBERED)
def transform(name: str, apply: Callable[..., Any], /, **options: Any) -> Transform:
    """The same object for the same options, so that one guard checks them all."""
    return Transform(name, apply, options)


class FunctionWrapper(Wrapper, Picklable):
    """Stands for the user's function, which is its second part."""

    def __init__(self, name: str, *parts: Any) -> None:
        if not callable(function := parts[1]):
            raise locate(
                TypeError(f"dh.{name} needs a callable, not a {function.__class__.__name__}")
            )
        self._parts = parts
        if not is_tracing():
            for attribute in NAMES:
                if (value := getattr(function, attribute, None)) is not None:
                    setattr(self, attribute, value)

    @property
    def __wrapped__(self) -> Any:
        return self._parts[1]

    def __get__(self: Any, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _state(self) -> tuple[Any, ...]:
        return self._parts

    def _restore(self, *state: Any) -> None:
        self._parts = state


class Transformed(FunctionWrapper):
    _compiled: Callable[..., Any] | None = None

    def __init__(self, applied: Transform, function: Callable[..., Any]) -> None:
        super().__init__(applied.name, applied, function)

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            applied, function = self._parts
            return applied.apply(function, args, kwargs, **applied.options)
        if self._compiled is None:
            chain = tuple(x._parts[0] for x in layers(self) if type(x) is Transformed)
            self._compiled = shared_code(self, chain)
        return self._compiled(self, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<dh.{self._parts[0].name} of {self._parts[1]!r}>"
