"""The arithmetic of strides, which count elements.

With symbolic sizes, a layout is that of large sizes. Small ones allow more views, so the answers
that decide between a view and a copy guard before they say no.
"""

import enum
import operator
from collections.abc import Callable, Sequence

from downhaul.tracing.sizes import (
    Shape,
    Size,
    element_count,
    is_empty,
    is_one,
    is_static,
    same_shape,
)
from downhaul.tracing.symbolic import depends_on_data, exact_quotient, generic, same

type Strides = tuple[Size, ...]
# Axes from the outermost in memory to the innermost.
type Order = Sequence[int]
type Equality = Callable[[Size, Size], bool]


class Unknown(enum.IntEnum):
    """How much of an array's layout only the run knows. See `unknown_layouts`."""

    NOTHING = 0
    GAPS = 1
    ORDER = 2


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def magnitude(stride: Size) -> int:
    """A number by which strides can be ordered."""
    return abs(stride if type(stride) is int else generic(stride))


def dense_strides(shape: Shape, order: Order | None = None) -> Strides:
    """The strides of a new array, row-major unless an order is given."""
    strides: list[Size] = [0] * len(shape)
    stride: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        if not same(shape[axis], 0):
            stride *= shape[axis]
    return tuple(strides)


def is_always_dense(shape: Shape, strides: Strides, order: Order | None = None) -> bool:
    """Whether the elements lie side by side in every call, row-major unless an order is given."""
    return _is_dense(shape, strides, order, same)


def is_dense(shape: Shape, strides: Strides, order: Order | None = None) -> bool:
    """Likewise for this call."""
    if is_always_dense(shape, strides, order):
        return True
    return not depends_on_data(*shape, *strides) and _is_dense(shape, strides, order, operator.eq)


def _is_dense(shape: Shape, strides: Strides, order: Order | None, equal: Equality) -> bool:
    expected = dense_strides(shape, order)
    return all(
        equal(size, 1) or equal(a, b) for size, a, b in zip(shape, strides, expected, strict=True)
    ) or any(equal(size, 0) for size in shape)


def memory_order(shape: Shape, strides: Strides) -> Order:
    """The axes by falling stride."""
    axes = range(len(shape))
    if is_always_dense(shape, strides):
        return axes
    if is_always_dense(shape, strides, axes[::-1]):
        return axes[::-1]
    return sorted(axes, key=lambda axis: -magnitude(strides[axis]))


def may_repeat_elements(shape: Shape, strides: Strides) -> bool:
    """Whether two positions might be one place in memory. Symbolic arrays start out dense."""
    if not is_static(shape + strides) or is_empty(shape):
        return False
    extent: Size = 0
    for stride, size in sorted((abs(s), n) for s, n in zip(strides, shape, strict=True) if n > 1):
        if stride <= extent:
            return True
        extent += stride * (size - 1)
    return False


def broadcast_strides(shape: Shape, strides: Strides, rank: int) -> Strides:
    """Strides for a broadcast to a rank: 0 on every axis that could be stretched."""
    kept = (0 if is_one(size) else stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * (rank - len(shape)) + tuple(kept)


def reshaped_strides(
    shape: Shape, strides: Strides, new_shape: Shape, guards: bool = True
) -> Strides | None:
    """Strides that give the same elements another shape, or None if that takes a copy."""
    if same_shape(new_shape, shape):
        return strides
    if is_empty(new_shape) or is_always_dense(shape, strides):
        return dense_strides(new_shape)
    result = _split_runs(shape, strides, new_shape, same, exact_quotient)
    sizes = shape + strides + new_shape
    if result is not None or not guards or is_static(sizes) or depends_on_data(*sizes):
        return result
    if element_count(shape) <= 1:
        return dense_strides(new_shape)
    return _split_runs(
        shape, strides, new_shape, operator.eq, lambda a, b: None if a % b else a // b
    )


def _split_runs(
    shape: Shape,
    strides: Strides,
    new_shape: Shape,
    equal: Equality,
    divide: Callable[[Size, Size], Size | None],
) -> Strides | None:
    # Axes that follow each other evenly form a run, inside which any split will do.
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(shape, strides, strict=True):
        if equal(size, 1):
            continue
        if runs and equal(runs[-1][1], size * stride):
            size *= runs.pop()[0]
        runs.append((size, stride))

    result = []
    left, stride = runs.pop() if runs else (1, 1)
    for size in reversed(new_shape):
        if runs and equal(left, 1) and not equal(size, 1):
            left, stride = runs.pop()
        if (rest := divide(left, size)) is None:
            return None
        result.append(stride)
        left, stride = rest, stride * size
    return tuple(reversed(result))
