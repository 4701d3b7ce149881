"""The order in which NumPy lays out the axes of a new array."""

from collections.abc import Iterable, Sequence
from typing import Any

from downhaul.tracing import layout
from downhaul.tracing.layout import Order, Strides
from downhaul.tracing.storage import Array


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
    return iteration_order(
        [layout.broadcast_strides(array.shape, array.strides, rank) for array in arrays], rank
    )


def iteration_order(strides: Sequence[Strides], rank: int) -> Order:
    """The order that suits all operands. A stride of 0 has no say, and row-major wins a dispute."""
    inside_out: list[int] = []
    for axis in reversed(range(rank)):
        _insert(inside_out, axis, [(s[axis], s) for s in strides if s[axis]], 1)
    return inside_out[::-1]


def _insert(axes: list[int], axis: int, voters: list[tuple[int, Strides]], sign: int) -> None:
    position = len(axes)
    for earlier in reversed(range(len(axes))):
        other = axes[earlier]
        votes = [sign * (abs(s[other]) - abs(own)) > 0 for own, s in voters if s[other]]
        if not all(votes):
            break
        if votes:
            position = earlier
    axes.insert(position, axis)


def joined_order(parts: Sequence[Array]) -> Order:
    """Likewise for a concatenation, where only axes of size 1 have no say."""
    weights = {
        tuple(0 if n == 1 else abs(s) + 1 for n, s in zip(part.shape, part.strides, strict=True))
        for part in parts
    }
    outside_in: list[int] = []
    for axis in range(parts[0].ndim):
        _insert(outside_in, axis, [(w[axis], w) for w in weights if w[axis]], -1)
    return outside_in


def without_axes(order: Order, axes: Sequence[int]) -> Order:
    return [axis - sum(gone < axis for gone in axes) for axis in order if axis not in axes]


def _is_column_major(array: Array) -> bool:
    return layout.is_dense(array.shape[::-1], array.strides[::-1]) and not layout.is_dense(
        array.shape, array.strides
    )
