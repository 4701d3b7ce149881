"""Sizes that depend on the contents of arrays. No guard can see them, so compiled code checks."""

from typing import Any

from downhaul.tracing import primitives
from downhaul.tracing.size_values import index_value
from downhaul.tracing.symbolic import Size, Symbol, SymbolicSize
from downhaul.tracing.tensor import Tensor, compare, size_tensor
from downhaul.tracing.trace import current_trace


def data_size(number: Any) -> Size:
    """A fresh symbol for a front end's traced int, which is not negative and has `as_tensor`."""
    tensor: Tensor = number.as_tensor()
    memo, key = current_trace().builder.memo, ("data size", tensor)
    if key not in memo:
        memo[key] = SymbolicSize({(Symbol(number, True, None, is_data=True),): 1})
    size: Size = memo[key]
    return size


def require_equal(a: Size, b: Size) -> None:
    message = "sizes that depend on data must be equal here, but are {} and {}"
    _require("eq", a, b, message)


def require_some(size: Size) -> None:
    _require("ne", size, 0, "this needs at least one element, but the data gives none")


def _require(predicate: str, a: Size, b: Size, message: str) -> None:
    memo, key = current_trace().builder.memo, (predicate, index_value(a), index_value(b))
    if key not in memo:
        memo[key] = True
        sides = size_tensor(a), size_tensor(b)
        values = sides[: message.count("{}")]
        primitives.check(compare(predicate, *sides), ValueError, message, *values)
