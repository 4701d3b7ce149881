"""Sliding windows, and the sums over them."""

from typing import Any

import numpy as np

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.numpy.array import TracedArray
from downhaul.numpy.composing import counting, picked, traced
from downhaul.numpy.operands import to_array, to_axis, to_int, to_ints
from downhaul.numpy.registry import function, implements
from downhaul.tracing.sizes import Size, is_half, is_static
from downhaul.tracing.symbolic import depends_on_data, same

_MODES = ("valid", "same", "full")
# A kernel up to this long becomes one formula of shifted slices.
_MOST_UNROLLED = 16
# Symbolic windows are gathered, which is slower than a view.
_MOST_UNROLLED_IF_SYMBOLIC = 128


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> TracedArray:
    if writeable:
        raise UnsupportedError("sliding_window_view: windows that can be written are not supported")
    array, lengths = to_array(x), to_ints(window_shape)
    axes = range(array.ndim) if axis is None else [to_axis(a, array.ndim) for a in to_ints(axis)]
    if len(lengths) != len(axes):
        raise ShapeError(f"sliding_window_view: {len(lengths)} window sizes for {len(axes)} axes")
    starts = [*map(to_int, array.shape)]
    for along, length in zip(axes, lengths, strict=True):
        if not 0 <= length <= starts[along]:
            raise ShapeError(
                f"sliding_window_view: a window of {length} does not fit a size of {starts[along]}"
            )
        starts[along] -= length - 1
    return TracedArray(array.windows((*starts, *lengths), [*range(array.ndim), *axes]))


def _weighted_sums(x: Any, kernel: Any, inside: Any = None) -> Any:
    """The kernel's dot product with each window, of the products that are `inside`."""
    length = kernel.size
    count = x.size - length + 1
    most = _MOST_UNROLLED if type(count) is int else _MOST_UNROLLED_IF_SYMBOLIC
    if inside is None and type(length) is int and length <= most:
        products = (x[shift : shift + count] * kernel[shift] for shift in range(length))
        return sum(products, start=x.dtype.type(0))
    if is_static((count, length)):
        windows = sliding_window_view(x, length)
    else:
        windows = picked(x, counting(count, 1) + counting(length))
    return (windows * kernel).sum(1, x.dtype, where=True if inside is None else inside)


def _overhang(x: Any, kernel: Any, count: Size) -> Any:
    """The sums where the kernel's first `count`, ..., 2, 1 elements lie before the start of `x`."""
    if same(count, 0):
        return x[:0]
    padded = np.concatenate([function(np.zeros)(count, x.dtype), x[: kernel.size - 1]])
    # The zeros must not meet an infinite weight.
    return _weighted_sums(padded, kernel, counting(count, 1) + counting(kernel.size) >= count)


def _correlation(x: Any, kernel: Any, mode: Any) -> Any:
    """For a kernel that is no longer than `x`."""
    name = _MODES[mode] if isinstance(mode, int) and 0 <= mode < len(_MODES) else mode
    if name not in _MODES:
        raise ValueError(f"the mode must be 'valid', 'same' or 'full', not {mode!r}")
    middle = _weighted_sums(x, kernel)
    if name == "valid":
        return middle
    before = kernel.size - 1 if name == "full" else kernel.size // 2
    after = kernel.size - 1 if name == "full" else kernel.size - 1 - before
    end = _overhang(x[::-1], kernel[::-1], after)[::-1]
    return np.concatenate([_overhang(x, kernel, before), middle, end])


def _vectors(name: str, x: Any, y: Any) -> tuple[Any, Any]:
    if depends_on_data(*x.shape, *y.shape):
        raise UnsupportedError(f"np.{name} of sizes that depend on data is not supported")
    if x.ndim != 1 or y.ndim != 1 or x.size == 0 or y.size == 0:
        raise ShapeError(f"{name}: {x!r} and {y!r} must be vectors, and not empty")
    dtype = np.promote_types(x.dtype, y.dtype)
    working = np.float32 if is_half(dtype) else dtype
    return traced(x, working), traced(y, working)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = np.atleast_1d(traced(a), traced(v))
    x, y = _vectors("convolve", a, v)
    x, y = (y, x) if y.size > x.size else (x, y)
    return traced(_correlation(x, y[::-1], mode), np.result_type(a, v))


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = traced(a), traced(v)
    x, y = _vectors("correlate", a, v)
    y = y.conj()
    sums = _correlation(y, x, mode)[::-1] if y.size > x.size else _correlation(x, y, mode)
    return sums.astype(np.result_type(a, v))
