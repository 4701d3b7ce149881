"""Sizes that depend on the contents of arrays. No guard can see them, so compiled code checks."""

from collections.abc import Callable
from typing import Any

from downhaul.tracing import primitives, views
from downhaul.tracing.layout import inverse
from downhaul.tracing.size_values import index_value
from downhaul.tracing.sizes import Shape, is_one
from downhaul.tracing.symbolic import Size, Symbol, SymbolicSize, depends_on_data, same
from downhaul.tracing.tensor import Tensor, compare, size_tensor
from downhaul.tracing.trace import current_trace

_MISMATCH = "cannot broadcast size {} to size {}"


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
    _require(message, a, b, lambda x, y: compare("eq", x, y))


def are_equal(a: Size, b: Size) -> bool:
    """For sizes that must be. If they depend on data, compiled code checks."""
    if same(a, b) or not depends_on_data(a, b):
        return bool(a == b)
    require_equal(a, b)
    return True


def require_some(size: Size) -> None:
    message = "this needs at least one element, but the data gives none"
    _require(message, size, 0, lambda x, y: x > y)


def require_stretches(size: Size, target: Size, error: type[Exception] = ValueError) -> None:
    def stretches(x: Tensor, y: Tensor) -> Tensor:
        return compare("eq", x, y) | compare("eq", x, 1)

    if not same(size, target):
        _require(_MISMATCH, size, target, stretches, error)


def common_size(a: Size, b: Size, error: type[Exception]) -> Size:
    """The size to which two broadcast, of which at least one depends on data."""
    a, b = (a, b) if depends_on_data(a) else (b, a)
    if same(a, b):
        return a
    if not depends_on_data(b):
        if b == 1:
            return a
        require_stretches(a, b, error)
        return b
    memo, key = current_trace().builder.memo, frozenset(map(index_value, (a, b)))
    if key not in memo:
        x, y = (size.number() for size in (a, b) if isinstance(size, SymbolicSize))
        memo[key] = data_size(x + (x == 1) * (y - x))
        require_stretches(b, memo[key], error)
    size: Size = memo[key]
    return size


def stretched(x: Tensor, shape: Shape) -> Tensor:
    """Readies a tensor for `dh.broadcast`, which stretches only a static 1."""
    for axis, target in enumerate(shape[len(shape) - x.ndim :]):
        size = x.shape[axis]
        if same(size, target) or (type(size) is int and (size == 1 or depends_on_data(target))):
            continue
        if depends_on_data(size, target):
            # A gather clamps its indices, so repeats an only element.
            order = [axis, *range(axis), *range(axis + 1, x.ndim)]
            rows = primitives.gather(primitives.transpose(x, order), [primitives.iota(target)])
            x = primitives.transpose(rows, inverse(order))
        elif is_one(size) or size != target:
            x = views.reshape((*x.shape[:axis], 1, *x.shape[axis + 1 :])).of_tensor(x)
    return x


def _require(
    message: str,
    a: Size,
    b: Size,
    holds: Callable[[Tensor, Tensor], Tensor],
    error: type[Exception] = ValueError,
) -> None:
    memo, key = current_trace().builder.memo, (message, index_value(a), index_value(b))
    if key not in memo:
        memo[key] = True
        sides = size_tensor(a), size_tensor(b)
        primitives.check(holds(*sides), error, message, *sides[: message.count("{}")])
