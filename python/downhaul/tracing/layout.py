"""The arithmetic of strides, which count elements."""

from collections.abc import Sequence

from downhaul.tracing.sizes import Shape, element_count, is_empty

type Strides = tuple[int, ...]
# Axes from the outermost in memory to the innermost.
type Order = Sequence[int]


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def dense_strides(shape: Shape, order: Order | None = None) -> Strides:
    """The strides of a new array, row-major unless an order is given."""
    strides = [0] * len(shape)
    stride = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)


def is_dense(shape: Shape, strides: Strides, order: Order | None = None) -> bool:
    """Whether the elements lie side by side, row-major unless an order is given."""
    expected = dense_strides(shape, order)
    return (
        strides == expected
        or is_empty(shape)
        or all(a == b or size == 1 for size, a, b in zip(shape, strides, expected, strict=True))
    )


def memory_order(shape: Shape, strides: Strides) -> Order:
    """The axes by falling stride."""
    axes = range(len(shape))
    if is_dense(shape, strides):
        return axes
    if is_dense(shape, strides, axes[::-1]):
        return axes[::-1]
    return sorted(axes, key=lambda axis: -abs(strides[axis]))


def may_repeat_elements(shape: Shape, strides: Strides) -> bool:
    """Whether two positions might be one place in memory."""
    extent = 0
    for stride, size in sorted((abs(s), n) for s, n in zip(strides, shape, strict=True) if n > 1):
        if stride <= extent:
            return True
        extent += stride * (size - 1)
    return False


def broadcast_strides(shape: Shape, strides: Strides, rank: int) -> Strides:
    """Strides for a broadcast to a rank: 0 on every axis that could be stretched."""
    kept = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * (rank - len(shape)) + tuple(kept)


def reshaped_strides(shape: Shape, strides: Strides, new_shape: Shape) -> Strides | None:
    """Strides that give the same elements another shape, or None if that takes a copy."""
    if new_shape == shape:
        return strides
    if element_count(shape) <= 1 or is_dense(shape, strides):
        return dense_strides(new_shape)

    # Axes that follow each other evenly form a run, inside which any split will do.
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            size *= runs.pop()[0]
        runs.append((size, stride))

    result = []
    left, stride = runs.pop()
    for size in reversed(new_shape):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        result.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(result))
