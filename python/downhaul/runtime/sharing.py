"""Lets callables that are made again and again, by a transform or from a pickle, share traces."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType, MethodType
from typing import Any

from downhaul.runtime.compiler import name_of
from downhaul.runtime.jit import Jitted
from downhaul.tracing.capture.calls import Caller
from downhaul.tracing.capture.wrappers import Wrapper

# How many functions keep their code while no callable that shares it is alive.
REMEMBERED = 256

type Options = tuple[str, bool | None, frozenset[int | str]]


class JittedCopy(Jitted):
    """What a `Jitted` becomes when it is unpickled, as it may be once for each of many tasks."""

    # No frame of ours comes into a traceback, or costs time.
    __call__ = property(operator.attrgetter("_bound"))

    @functools.cached_property
    def _bound(self) -> Callable[..., Any]:
        return functools.partial(shared_code(self), self.__wrapped__)


def layers(function: Any) -> Iterator[Any]:
    """A callable, and all that it wraps."""
    while True:
        yield function
        kind = type(function)
        if kind is functools.partial or kind is MethodType:
            function = function.__func__ if kind is MethodType else function.func
        elif issubclass(kind, Jitted | Wrapper) and hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            return


def shared_code(function: Any, transforms: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """Takes a function before its arguments, and so keeps no closure or instance alive.

    It is the same for all closures, partials, bound methods and copies of one piece of source, and
    has the options of the outermost `dh.jit`. Guards, not this, choose the code for a call.
    """
    *outer, innermost = layers(function)
    options = ((x._target, x._dynamic, x._static) for x in outer if isinstance(x, Jitted))
    if type(innermost) is FunctionType:
        source: Hashable = innermost.__code__.co_filename, innermost.__code__
    else:
        source = id(type(innermost))
    return _shared(
        transforms, source, name_of(innermost), next(options, ("cpu", None, frozenset()))
    )


def forget() -> None:
    _shared.cache_clear()


@functools.lru_cache(REMEMBERED)
def _shared(transforms: tuple[Any, ...], source: Hashable, name: str, options: Options) -> Jitted:
    for each in reversed(transforms):
        name = f"{each.name}({name})"
    target, dynamic, static = options
    shifted = frozenset(each + 1 if isinstance(each, int) else each for each in static)
    return Jitted(Caller(name), shifted, dynamic, target)
