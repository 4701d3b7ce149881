"""The order in which NumPy lays out the axes of a new array."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from downhaul.tracing import layout
from downhaul.tracing.layout import Order, Strides
from downhaul.tracing.sizes import Shape, Size, has_no_elements, is_one, is_static
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.trace import current_trace

# For each axis, how far out an operand wants it, or 0.
type Weights = tuple[int, ...]


def named_order(order: Any, rank: int, sources: Sequence[Array] = ()) -> Order:
    """The order for "C" or "F"; given sources, also for "A"."""
    name = "C" if order is None else str(order).upper()
    if name == "A" and sources:
        name = "F" if all(map(_is_column_major, sources)) else "C"
    if name not in ("C", "F"):
        raise ValueError(f"order {order!r} is not permitted here")
    return range(rank) if name == "C" else range(rank)[::-1]


def is_kept(order: Any) -> bool:
    return order is None or order in ("K", "k")


def copy_order(source: Array, order: Any = "K") -> Order:
    if is_kept(order):
        return layout.memory_order(source.shape, source.strides)
    return named_order(order, source.ndim, [source])


def elementwise_order(operands: Iterable[object], rank: int, order: Any = "K") -> Order:
    arrays = [operand for operand in operands if isinstance(operand, Array)]
    if not is_kept(order):
        return named_order(order, rank, arrays)
    return iteration_order([(array.shape, array.strides) for array in arrays], rank)


def stacked_order(operands: Sequence[Array], rank: int, core: int) -> Order:
    """For stacks of vectors or matrices, whose last `core` axes have no say and stay innermost."""
    stacks = [(x.shape[:-core], x.strides[:-core]) for x in operands]
    outer = max(len(shape) for shape, _ in stacks)
    return [*iteration_order(stacks, outer), *range(outer, rank)]


def reduced_order(array: Array, mask: Array | None, axes: Sequence[int]) -> Order:
    """With the reduced `axes` still in it."""
    order = elementwise_order([array, mask], array.ndim)
    if differs_if_small(without_axes(order, axes)) and _has_no_memory(array):
        return elementwise_order([mask], array.ndim)
    return order


def differs_if_small(order: Order) -> bool:
    """Sizes of 0 and 1 may make a result row-major. A guard for that would constrain an export."""
    return list(order) != sorted(order) and not current_trace().allows_size_one


def _has_no_memory(array: Array) -> bool:
    """NumPy gives a new empty array strides of 0."""
    return has_no_elements(array.storage.root.shape)


def as_allocated(array: Array) -> Array:
    return array.with_strides((0,) * array.ndim) if _has_no_memory(array) else array


def iteration_order(layouts: Sequence[tuple[Shape, Strides]], rank: int) -> Order:
    """The order that suits all operands. A stride of 0 has no say, and row-major wins a dispute."""
    if rank < 2:
        return range(rank)

    def weights() -> list[Weights]:
        return [
            tuple(map(layout.magnitude, layout.broadcast_strides(*each, rank))) for each in layouts
        ]

    def order(votes: list[Weights]) -> Order:
        inside_out: list[int] = []
        for axis in reversed(range(rank)):
            _insert(inside_out, axis, [(w[axis], w) for w in votes if w[axis]], 1)
        return inside_out[::-1]

    return _settled(order, weights, [shape for shape, _ in layouts])


def _settled(
    order: Callable[[list[Weights]], Order],
    weights: Callable[[], list[Weights]],
    shapes: list[Shape],
) -> Order:
    """Guards which symbolic sizes are 1, and so have no say, if that could change an order."""
    votes = weights()
    result = order(votes)
    if all(map(is_static, shapes)):
        return result
    ranked = [[w[axis] for axis in result if w[axis]] for w in votes]
    is_unanimous = all(w == sorted(w, reverse=True) for w in ranked)
    has_leader = len(result) in map(len, ranked)
    if is_unanimous and (has_leader or list(result) == sorted(result)):
        return result
    _guard_ones(chain.from_iterable(shapes))
    return order(weights())


def _guard_ones(sizes: Iterable[Size]) -> None:
    for size in sizes:
        if not depends_on_data(size) and size == 1:
            operator.index(size)


def _insert(axes: list[int], axis: int, voters: list[tuple[int, Weights]], sign: int) -> None:
    position = len(axes)
    for earlier in reversed(range(len(axes))):
        other = axes[earlier]
        votes = [sign * (s[other] - own) > 0 for own, s in voters if s[other]]
        if not all(votes):
            break
        if votes:
            position = earlier
    axes.insert(position, axis)


def joined_order(parts: Sequence[Array], along: int) -> Order:
    """Likewise for a concatenation, where only axes of size 1 have no say."""

    def weights(voters: Sequence[Array]) -> list[Weights]:
        return list({_joining_weights(part) for part in voters})

    def order(votes: list[Weights]) -> Order:
        outside_in: list[int] = []
        for axis in range(parts[0].ndim):
            _insert(outside_in, axis, [(w[axis], w) for w in votes if w[axis]], -1)
        return outside_in

    voters = parts
    if differs_if_small(order(weights(parts))):
        # Parts of size 1 on this axis have no say on it, though the result's is longer.
        _guard_ones(part.shape[along] for part in parts)
        voters = [*map(as_allocated, parts)]
    return _settled(order, partial(weights, voters), [part.shape for part in parts])


def _joining_weights(part: Array) -> Weights:
    axes = zip(part.shape, part.strides, strict=True)
    return tuple(0 if is_one(size) else layout.magnitude(stride) + 1 for size, stride in axes)


def without_axes(order: Order, axes: Sequence[int]) -> Order:
    return [axis - sum(gone < axis for gone in axes) for axis in order if axis not in axes]


def _is_column_major(array: Array) -> bool:
    is_row_major = layout.is_dense(array.shape, array.strides)
    return not is_row_major and layout.is_dense(array.shape[::-1], array.strides[::-1])
