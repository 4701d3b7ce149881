"""Short programs of primitives that do not depend on a front end's conventions."""

import math
from collections.abc import Sequence

from downhaul.tracing import derivatives, primitives
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.size_values import index_value, to_size
from downhaul.tracing.sizes import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Shape,
    Size,
    element_count,
    is_empty,
    is_inexact,
    is_one,
)
from downhaul.tracing.symbolic import (
    SymbolicSize,
    depends_on_data,
    is_surely_less,
    same,
    simplified,
)
from downhaul.tracing.tensor import (
    Tensor,
    apply,
    broadcast,
    compare,
    convert,
    is_nan,
    known_value,
    real,
    scalar,
    select,
    size_tensor,
)
from downhaul.tracing.trace import current_trace
from downhaul.tracing.views import RuntimeIndex, Start

# From this length on, an extreme is first sought among those of blocks.
_LONG_SEARCH = 1 << 14
_SEARCHED_BLOCK = 512


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape of a reduction that keeps its axes."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def arg_extreme(combiner: str, x: Tensor, axis: int) -> Tensor:
    """The first position of the "max" or "min" along an axis that is not empty. NaN wins."""
    size = x.shape[axis]
    if type(size) is int and size >= _LONG_SEARCH and axis == x.ndim - 1:
        return _arg_extreme_by_block(combiner, x, size)
    extreme = primitives.reduce(combiner, x, [axis])
    found = compare("eq", x, primitives.reshape(extreme, kept_shape(x.shape, [axis])))
    if is_inexact(x.dtype):
        found |= is_nan(x)
    positions = primitives.iota(size, x.ndim - axis - 1)
    if type(size) is int and size <= 2**31:
        # A vector holds twice as many of these.
        positions = convert(positions, INT32)
    result = convert(primitives.reduce("min", select(found, positions, size - 1), [axis]), INT64)
    result.bounds = (0, size - 1)
    return result


def _arg_extreme_by_block(combiner: str, x: Tensor, size: int) -> Tensor:
    """Reads the last axis once, and then only its best block and what is left after the blocks."""
    outer, last = x.shape[:-1], x.ndim - 1
    count, rest = divmod(size, _SEARCHED_BLOCK)
    blocks = primitives.narrow(x, last, 0, size - rest)
    blocks = primitives.reshape(blocks, (*outer, count, _SEARCHED_BLOCK))
    best = arg_extreme(combiner, primitives.reduce(combiner, blocks, [last + 1]), last)

    def position(block: Tensor, place: Tensor) -> Tensor:
        start = select(place < _SEARCHED_BLOCK, block, count - 1) * _SEARCHED_BLOCK
        return start + place

    places = position(
        primitives.reshape(best, (*outer, 1)), primitives.iota(_SEARCHED_BLOCK + rest)
    )
    rows = [primitives.iota(length, last - axis) for axis, length in enumerate(outer)]
    window = primitives.gather(x, [broadcast(each, places.shape) for each in (*rows, places)])
    result = position(best, arg_extreme(combiner, window, last))
    result.bounds = (0, size - 1)
    return result


def matmul(x: Tensor, y: Tensor, batch: Shape) -> Tensor:
    """The product of stacks of matrices, whose leading axes broadcast to `batch`."""
    shape = (*batch, x.shape[-2], y.shape[-1])
    if batch and is_one(element_count(y.shape[:-2])):
        # One tall product reuses the right-hand matrix better than many small ones.
        rows = primitives.reshape(x, (element_count(x.shape[:-1]), x.shape[-1]))
        product = primitives.dot(rows, primitives.reshape(y, y.shape[-2:]))
        return primitives.reshape(product, shape)
    return primitives.dot(broadcast(x, batch + x.shape[-2:]), broadcast(y, batch + y.shape[-2:]))


def hypot(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.itemsize < FLOAT32.itemsize:
        return convert(hypot(convert(x, FLOAT32), convert(y, FLOAT32)), x.dtype)
    width, height = abs(x), abs(y)
    # Scaling by a power of two is exact, and keeps the squares in range.
    limit, factor = (2.0**500, 2.0**600) if x.dtype == FLOAT64 else (2.0**50, 2.0**90)
    size = width + height
    is_huge, is_tiny = compare("gt", size, limit), compare("lt", size, 1 / limit)

    def scale(if_huge: float) -> Tensor:
        return select(is_huge, if_huge, select(is_tiny, 1 / if_huge, scalar(1, x.dtype)))

    a, b = x * scale(1 / factor), y * scale(1 / factor)
    result = derivatives.length(a * a + b * b) * scale(factor)
    return select(
        compare("eq", width, math.inf) | compare("eq", height, math.inf), math.inf, result
    )


def log_add_exp(x: Tensor, y: Tensor, in_base_2: bool = False) -> Tensor:
    # Unlike max and abs, these are smooth together where x is y.
    is_first = real(x) >= real(y)
    larger, smaller = select(is_first, x, y), select(is_first, y, x)
    # Equal infinities have no difference.
    gap = select(compare("eq", x, y) & compare("eq", abs(x), math.inf), 0, smaller - larger)
    if in_base_2:
        return larger + apply("log1p", apply("exp2", gap)) / math.log(2)
    return larger + apply("log1p", apply("exp", gap))


def out_of_bounds(index: object, axis: int, size: object) -> str:
    return f"index {index} is out of bounds for axis {axis} with size {size}"


def checked_indices(indices: Tensor, axis: int, size: Size) -> Tensor:
    """Integers as positions on an axis: negative ones wrap, and bad ones raise an IndexError."""
    indices = convert(indices, INT64)
    if is_empty(indices.shape):
        return indices
    if same(size, 0) and not depends_on_data(*indices.shape) and element_count(indices.shape) != 0:
        raise IndexError(f"cannot index axis {axis}, which has size 0")
    bounds = indices.bounds
    if not (bounds and is_surely_less(-size - 1, bounds[0]) and is_surely_less(bounds[1], size)):
        everything = range(indices.ndim)
        low = primitives.reduce("min", indices, everything)
        high = primitives.reduce("max", indices, everything)
        worst = low if low is high else select(low < -size, low, high)
        message = out_of_bounds("{}", axis, "{}")
        primitives.check(
            (low >= -size) & (high < size), IndexError, message, worst, size_tensor(size)
        )
    if bounds and is_surely_less(-1, bounds[0]):
        return indices
    return select(indices < 0, indices + size, indices)


def checked_position(index: int | RuntimeNumber | Tensor, axis: int, size: Size) -> Start:
    """One integer as a position on an axis. The same index gives the same position again."""
    if depends_on_data(index, size) and not isinstance(index, Tensor):
        index = index.as_tensor() if isinstance(index, RuntimeNumber) else scalar(index, INT64)
    if isinstance(index, Tensor):
        if (value := known_value(index)) is not None and not depends_on_data(size):
            return checked_position(int(value), axis, size)
        memo, key = (
            current_trace().builder.memo,
            ("position", index, size if type(size) is int else index_value(size)),
        )
        if key not in memo:
            memo[key] = runtime_index(checked_indices(index, axis, size))
        result: Start = memo[key]
        return result
    is_negative = index < 0
    if index < -size if is_negative else index > size - 1:
        value = index.specialize() if isinstance(index, RuntimeNumber) else index
        raise IndexError(out_of_bounds(value, axis, size))
    return start_at(index + size if is_negative else index)


def start_at(position: int | RuntimeNumber) -> Start:
    """A position that is known to be in range."""
    if isinstance(position, RuntimeNumber) and not isinstance(position, SymbolicSize):
        return runtime_index(position.as_tensor())
    return simplified(position)


def runtime_index(position: Tensor) -> RuntimeIndex:
    memo = current_trace().builder.memo
    result: RuntimeIndex = memo.setdefault(
        ("size", position), RuntimeIndex(position, to_size(position))
    )
    return result
