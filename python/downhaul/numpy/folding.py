"""Scalars that depend on no array, such as `np.ceil(n / 2)`, which may serve as sizes."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from downhaul.tracing.number import RuntimeNumber

# Bounds the recursion that following a recipe takes.
_MAX_DEPTH = 48

_LITERAL_TYPES = (bool, int, float, str, type(None), range, type, np.generic, np.dtype)


class Derived:
    """A traced scalar. If Python numbers alone gave it, `recipe` pins them and gives its value."""

    __slots__ = ("recipe", "recipe_depth")

    recipe: Callable[[], Any] | None
    recipe_depth: int


def depth(value: Any, nesting: int = 0) -> int | None:
    """0 for a literal, more for what run-time numbers give, and None for all else."""
    kind = type(value)
    if issubclass(kind, _LITERAL_TYPES):
        return 0
    if issubclass(kind, Derived):
        return value.recipe_depth if value.recipe else None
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
    if isinstance(value, Derived):
        assert value.recipe is not None
        return value.recipe()
    if isinstance(value, RuntimeNumber):
        return value.specialize()
    if isinstance(value, list | tuple):
        items = [concrete(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def call(
    eager: Callable[..., Any], traced: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """Calls `traced`, unless the arguments are literals and the result is a scalar."""
    deepest = depth((args, tuple(kwargs.values())))
    if deepest is None:
        return traced(*args, **kwargs)

    def evaluate() -> Any:
        return eager(*concrete(args), **{name: concrete(x) for name, x in kwargs.items()})

    if deepest == 0:
        with np.errstate(all="ignore"):
            value = evaluate()
        if np.isscalar(value):
            return value
    result = traced(*args, **kwargs)
    if isinstance(result, Derived) and deepest < _MAX_DEPTH:
        result.recipe, result.recipe_depth = cache(evaluate), deepest + 1
    return result
