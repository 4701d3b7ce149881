"""Values that depend on no input array, such as `np.ceil(n / 2)`, and so may serve as sizes."""

from collections.abc import Callable
from functools import cache
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from downhaul.tracing.number import RuntimeNumber

# Bounds the recursion that following a recipe takes.
_MAX_DEPTH = 48

_LITERAL_TYPES = (
    int,
    float,
    complex,
    str,
    NoneType,
    EllipsisType,
    range,
    type,
    np.generic,
    np.dtype,
)


class Derived:
    """A traced value. If Python numbers alone gave it, `recipe` pins them and gives its value."""

    __slots__ = ("recipe", "recipe_depth")

    def __init__(self) -> None:
        self.recipe: Callable[[], Any] | None = None
        self.recipe_depth = 0

    def _is_written(self) -> bool:
        """Whether it may no longer hold what it was made with."""
        return False


def depth(value: Any, nesting: int = 0) -> int | None:
    """0 for a literal, more for what run-time numbers and recipes give, and None for all else."""
    kind = type(value)
    if issubclass(kind, _LITERAL_TYPES):
        return 0
    if issubclass(kind, Derived):
        return value.recipe_depth if value.recipe and not value._is_written() else None
    if kind is slice:
        return depth((value.start, value.stop, value.step), nesting + 1)
    if isinstance(value, list | tuple) and nesting < _MAX_DEPTH:
        deepest = 0
        for item in value:
            if (found := depth(item, nesting + 1)) is None:
                return None
            deepest = max(deepest, found)
        return deepest
    return 1 if issubclass(kind, RuntimeNumber) else None


def concrete(value: Any) -> Any:
    """A value that has a depth, as plain Python. The trace then holds only for this value."""
    return _map(_pinned, value)


def _pinned(value: Any) -> Any:
    if isinstance(value, Derived):
        assert value.recipe is not None
        return value.recipe()
    return value.specialize() if isinstance(value, RuntimeNumber) else value


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is slice:
        return slice(*_map(function, (value.start, value.stop, value.step)))
    if not isinstance(value, list | tuple):
        return function(value)
    items = [_map(function, item) for item in value]
    return items if isinstance(value, list) else tuple(items)


def call(
    eager: Callable[..., Any],
    traced: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    may_be_scalar: bool = True,
) -> Any:
    """Calls `traced`, unless the arguments are literals and the result is a scalar."""
    given = (args, tuple(kwargs.values()))
    deepest = depth(given)
    if deepest is None:
        return traced(*args, **kwargs)

    # A list may change before the recipe is followed.
    snapshot = _map(lambda leaf: leaf, given)

    def evaluate() -> Any:
        positional, named = concrete(snapshot)
        with np.errstate(all="ignore"):
            return eager(*positional, **dict(zip(kwargs, named, strict=True)))

    if deepest == 0 and may_be_scalar and np.isscalar(value := evaluate()):
        return value
    result = traced(*args, **kwargs)
    is_new = isinstance(result, Derived) and result.recipe is None and not result._is_written()
    if is_new and deepest < _MAX_DEPTH:
        result.recipe, result.recipe_depth = cache(evaluate), deepest + 1
    return result
