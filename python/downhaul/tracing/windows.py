"""Windows that slide over the last axes of a tensor, as slices.

A tap is one position within the window. What it meets as the window slides is a strided slice, so
the derivatives and batching rules are those of slices.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from downhaul.tracing import primitives
from downhaul.tracing.sizes import INT64, Shape, Size, element_count, is_empty, same_shape
from downhaul.tracing.tensor import Operand, Tensor, broadcast, full

# A larger window is indexed instead, so that the graph does not grow with it.
_MOST_SLICES = 64


class Window(NamedTuple):
    size: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    def counts(self, shape: Shape) -> Shape:
        """How many places it takes on each of the last axes of a shape."""
        return tuple(
            (length - dilation * (size - 1) - 1) // stride + 1
            for length, size, stride, dilation in zip(shape[-self.rank :], *self, strict=True)
        )

    def starts(self, ndim: int) -> Iterator[tuple[int, ...]]:
        """Where the slice of each tap starts, in row-major order."""
        offsets = (
            range(0, size * dilation, dilation)
            for size, dilation in zip(self.size, self.dilation, strict=True)
        )
        return product(*[[0]] * (ndim - self.rank), *offsets)

    def steps(self, ndim: int) -> tuple[int, ...]:
        return (1,) * (ndim - self.rank) + tuple(self.stride)


def pad(x: Tensor, margins: Sequence[tuple[Size, Size]], value: Operand = 0) -> Tensor:
    """Adds `(before, after)` elements to each of the last axes. A negative margin crops."""
    margins = [(0, 0)] * (x.ndim - len(margins)) + list(margins)
    shape = tuple(size + sum(margin) for size, margin in zip(x.shape, margins, strict=True))
    for axis, (before, after) in enumerate(margins):
        first, last = max(-before, 0), max(-after, 0)
        x = primitives.narrow(x, axis, first, max(x.shape[axis] - first - last, 0))
    if same_shape(x.shape, shape):
        return x
    filled = broadcast(value, shape) if isinstance(value, Tensor) else full(shape, value, x.dtype)
    if is_empty(x.shape):
        return filled
    starts = [max(before, 0) for before, _ in margins]
    return primitives.update_slice(filled, starts, (1,) * x.ndim, x)


def taps(x: Tensor, window: Window) -> list[Tensor]:
    """For each tap, its element at every place of the window."""
    shape = x.shape[: -window.rank] + window.counts(x.shape)
    steps = window.steps(x.ndim)
    return [primitives.sliced(x, starts, shape, steps) for starts in window.starts(x.ndim)]


def unfold(x: Tensor, window: Window, axis: int) -> Tensor:
    """The taps, stacked on a new axis, which may be anywhere before those of the window."""
    if window.taps > _MOST_SLICES:
        picked = primitives.gather(_flat_places_first(x, window), [_positions(x.shape, window)])
        return primitives.transpose(picked, _gathered_order(x.ndim, window, axis))
    layers = [
        primitives.reshape(tap, (*tap.shape[:axis], 1, *tap.shape[axis:]))
        for tap in taps(x, window)
    ]
    return primitives.concat(layers, axis)


def is_sliced(window: Window) -> bool:
    """Whether `unfold_before_channels` takes it."""
    return sum(window.size) <= _MOST_SLICES


def unfold_before_channels(x: Tensor, window: Window) -> Tensor:
    """Takes (batch, lengths..., channels) to (batch, places..., taps..., channels).

    It stacks one axis at a time. The compiler makes a stack of equally spaced slices a view.
    """
    counts, first_tap = window.counts(x.shape[:-1]), window.rank + 1
    for axis in range(window.rank, 0, -1):
        size, stride, dilation = (numbers[axis - 1] for numbers in window)
        shape = (*x.shape[:axis], counts[axis - 1], *x.shape[axis + 1 :])
        steps = [stride if each == axis else 1 for each in range(x.ndim)]
        layers = []
        for tap in range(size):
            starts = [tap * dilation if each == axis else 0 for each in range(x.ndim)]
            layer = primitives.sliced(x, starts, shape, steps)
            layers.append(primitives.reshape(layer, (*shape[:first_tap], 1, *shape[first_tap:])))
        x = primitives.concat(layers, first_tap)
    return x


def fold(stacked: Tensor, window: Window, axis: int, sizes: Shape) -> Tensor:
    """The transpose of `unfold`: adds each tap back where it lies, in last axes of these sizes."""
    tap_shape = stacked.shape[:axis] + stacked.shape[axis + 1 :]
    total = full(tap_shape[: -window.rank] + sizes, 0, stacked.dtype)
    if window.taps > _MOST_SLICES:
        order = _gathered_order(total.ndim, window, axis)
        update = primitives.transpose(stacked, sorted(range(stacked.ndim), key=order.__getitem__))
        positions = _positions(total.shape, window)
        flat = primitives.scatter(_flat_places_first(total, window), [positions], update, "add")
        return primitives.reshape(
            primitives.transpose(flat, [*range(1, flat.ndim), 0]), total.shape
        )
    steps = window.steps(total.ndim)
    for number, starts in enumerate(window.starts(total.ndim)):
        tap = primitives.reshape(primitives.narrow(stacked, axis, number, 1), tap_shape)
        added = primitives.sliced(total, starts, tap_shape, steps) + tap
        total = primitives.update_slice(total, starts, steps, added)
    return total


def _flat_places_first(x: Tensor, window: Window) -> Tensor:
    kept = x.shape[: -window.rank]
    flat = primitives.reshape(x, (*kept, element_count(x.shape[-window.rank :])))
    return primitives.transpose(flat, [len(kept), *range(len(kept))])


def _positions(shape: Shape, window: Window) -> Tensor:
    """The row-major position on the last axes of `shape`, for each tap and place."""
    counts, rank = window.counts(shape), window.rank
    positions = full((), 0, INT64)
    for index, length in enumerate(shape[-rank:]):
        tap = primitives.iota(window.size[index], 2 * rank - 1 - index) * window.dilation[index]
        place = primitives.iota(counts[index], rank - 1 - index) * window.stride[index]
        positions = positions * length + tap + place
    return primitives.reshape(positions, (window.taps, *counts))


def _gathered_order(ndim: int, window: Window, axis: int) -> list[int]:
    """Takes the axes (tap, places..., others...) to those of `unfold`'s result."""
    others = list(range(window.rank + 1, ndim + 1))
    return [*others[:axis], 0, *others[axis:], *range(1, window.rank + 1)]
