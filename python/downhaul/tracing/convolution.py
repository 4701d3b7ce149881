"""Convolutions, as one matrix product of the weights with the windows of the whole batch.

The layouts are PyTorch's: `x` is (batch, channels, places...), and `weight` is (channels out,
channels in of one group, taps...). A transposed convolution swaps the weight's two.
"""

import functools
import operator
from collections.abc import Sequence

from downhaul.tracing import primitives, windows
from downhaul.tracing.sizes import FLOAT32, Size, element_count, is_half, is_one
from downhaul.tracing.tensor import Tensor, convert
from downhaul.tracing.windows import Window

# A depthwise convolution with up to this many taps is one formula, which stores no windows.
_MOST_TERMS = 27
# With fewer channels out of a group, vectors are better filled with places.
_FEWEST_CHANNELS = 8


def convolution(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[Size],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    window = _window_of(weight, stride, dilation)
    margins = [(margin, margin) for margin in padding]
    if is_one(weight.shape[1]) and groups > 1 and 1 < window.taps <= _MOST_TERMS:
        return _depthwise(windows.pad(x, margins), weight, window, groups)
    if weight.shape[0] // groups >= _FEWEST_CHANNELS and windows.is_sliced(window):
        return _by_channels(x, weight, window, margins, groups)
    padded = windows.pad(_swap_first_axes(x), margins)
    stacked = windows.unfold(padded, window, axis=1)
    places = stacked.shape[2:]
    depth = element_count(weight.shape[1:])
    product = primitives.dot(
        primitives.reshape(weight, (groups, weight.shape[0] // groups, depth)),
        primitives.reshape(stacked, (groups, depth, element_count(places))),
    )
    return _swap_first_axes(primitives.reshape(product, (weight.shape[0], *places)))


def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[Size],
    output_padding: Sequence[Size],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    window = _window_of(weight, stride, dilation)
    # Halves are rounded once, after the taps have been added.
    dtype = FLOAT32 if is_half(x.dtype) else x.dtype
    places = (x.shape[0], *x.shape[2:])
    depth = weight.shape[0] // groups
    rows = primitives.reshape(weight, (groups, depth, element_count(weight.shape[1:])))
    product = primitives.dot(
        convert(primitives.transpose(rows, (0, 2, 1)), dtype),
        convert(
            primitives.reshape(_swap_first_axes(x), (groups, depth, element_count(places))), dtype
        ),
    )
    stacked = primitives.reshape(product, (groups * weight.shape[1], window.taps, *places))
    sizes = tuple(
        (count - 1) * step + spacing * (size - 1) + 1
        for count, size, step, spacing in zip(x.shape[2:], *window, strict=True)
    )
    margins = [(-cut, more - cut) for cut, more in zip(padding, output_padding, strict=True)]
    total = windows.pad(windows.fold(stacked, window, 1, sizes), margins)
    return convert(_swap_first_axes(total), x.dtype)


def _window_of(weight: Tensor, stride: Sequence[int], dilation: Sequence[int]) -> Window:
    return Window(tuple(map(int, weight.shape[2:])), stride, dilation)


def _swap_first_axes(x: Tensor) -> Tensor:
    return primitives.transpose(x, (1, 0, *range(2, x.ndim)))


def _by_channels(
    x: Tensor, weight: Tensor, window: Window, margins: Sequence[tuple[Size, Size]], groups: int
) -> Tensor:
    """Channels lie last, from layer to layer. A row of a window is then one run of memory, which
    the CPU's product reads where it lies."""
    rank, outputs, inputs = window.rank, weight.shape[0] // groups, weight.shape[1]
    to_last = (0, *range(2, rank + 2), 1)
    padded = windows.pad(primitives.transpose(x, to_last), [*margins, (0, 0)])
    stacked = windows.unfold_before_channels(padded, window)
    places = stacked.shape[: rank + 1]
    batch: tuple[int, ...] = ()
    if groups > 1:
        batch, last = (groups,), stacked.ndim - 1
        apart = primitives.reshape(stacked, (*stacked.shape[:-1], groups, inputs))
        stacked = primitives.transpose(apart, (last, *range(last), last + 1))
    depth = window.taps * inputs
    filters = primitives.reshape(primitives.transpose(weight, to_last), (*batch, outputs, depth))
    factors = primitives.transpose(filters, (0, 2, 1) if batch else (1, 0))
    product = primitives.dot(
        primitives.reshape(stacked, (*batch, element_count(places), depth)), factors
    )
    if batch:
        product = _swap_first_axes(product)
    image = primitives.reshape(product, (*places, weight.shape[0]))
    return primitives.transpose(image, (0, rank + 1, *range(1, rank + 1)))


def _depthwise(padded: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
    dtype = FLOAT32 if is_half(padded.dtype) else padded.dtype
    batch, each = padded.shape[0], weight.shape[0] // groups
    apart = primitives.reshape(convert(padded, dtype), (batch, groups, 1, *padded.shape[2:]))
    # Flattening copies the weights of each tap together, for vectors that run along channels.
    channels = groups * each
    by_tap = _swap_first_axes(primitives.reshape(convert(weight, dtype), (channels, window.taps)))
    factors = primitives.reshape(by_tap, (window.taps * channels,))
    column = (groups, each) + (1,) * window.rank
    terms = (
        tap * primitives.reshape(primitives.narrow(factors, 0, number * channels, channels), column)
        for number, tap in enumerate(windows.taps(apart, window))
    )
    total = convert(functools.reduce(operator.add, terms), padded.dtype)
    return primitives.reshape(total, (batch, weight.shape[0], *total.shape[3:]))
