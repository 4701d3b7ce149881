"""Helps to write one NumPy function in terms of others, which dispatch on traced arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from downhaul.errors import UnsupportedError
from downhaul.numpy import folding
from downhaul.numpy.array import Traced, TracedArray
from downhaul.numpy.operands import deliver, number_type, to_array, to_dtype, to_tensor, to_traced
from downhaul.tracing import derivatives, primitives
from downhaul.tracing.layout import Order
from downhaul.tracing.sizes import BOOL, Shape, Size, element_count, is_inexact
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, full


def traced(value: Any, dtype: Any = None) -> Any:
    """`np.asarray`, also of a tensor."""
    array: Any = to_traced(Array.holding(value) if isinstance(value, Tensor) else value)
    return array if dtype is None else array.astype(to_dtype(dtype), copy=False)


def weak(value: Any) -> Any:
    """Likewise, but a Python number stays one."""
    return value if number_type(value) else traced(value)


def contents(value: Any) -> Tensor:
    return to_array(value).read()


def differentiated_as(value: Any, formula: Callable[[], Any]) -> Any:
    """`derivatives.like`, for arrays."""
    return traced(derivatives.like(contents(value), lambda: contents(formula())))


def counting(size: Size, trailing_axes: int = 0) -> Any:
    """`np.arange`, followed by axes of size 1."""
    return traced(primitives.iota(size, trailing_axes))


def rearranged(value: Any, shape: Shape, permutation: Sequence[int] | None = None) -> Any:
    """A transposed and reshaped copy. Unlike a view, it needs no guard on symbolic sizes."""
    x = contents(value)
    x = x if permutation is None else primitives.transpose(x, permutation)
    return traced(primitives.reshape(x, shape))


def flattened(value: Any) -> Any:
    return rearranged(value, (element_count(to_array(value).shape),))


def laid_out(value: Any, order: Order | None = None) -> Any:
    """A new array, row-major unless an order is given."""
    return TracedArray(Array.holding(contents(value), order))


def result(name: str, value: Any, order: Order | None = None, out: Any = None) -> Any:
    """Likewise, but a scalar if its rank is 0, and cast into `out` if there is one."""
    return deliver(name, contents(value), order, out, "unsafe")


def part(x: Any, axis: int, start: Size | None, stop: Size | None) -> Any:
    """`x[start:stop]` along one axis."""
    return x[(slice(None),) * axis + (slice(start, stop),)]


def never_empty(x: Any) -> Any:
    """With one more element on its last axis, if the size of that depends on data."""
    if not depends_on_data(x.shape[-1]):
        return x
    return np.concatenate([x, traced(full((*x.shape[:-1], 1), 0, x.dtype))], -1)


def picked(x: Any, *indices: Any) -> Any:
    """`x[indices]` with nothing checked: an index out of range picks the nearest element."""
    return traced(primitives.gather(contents(x), [*map(contents, np.broadcast_arrays(*indices))]))


def require(condition: Any, error: type[Exception], message: str) -> None:
    """Raises unless a condition holds everywhere, at run time if it is known only then."""
    if isinstance(condition, Traced):
        primitives.check(to_tensor(condition, BOOL), error, message)
    elif not condition:
        raise error(message)


def fixed(value: Any, use: str) -> Any:
    """A nest of numbers as plain Python. The trace then holds only for this value."""
    if folding.depth(value) is not None:
        return folding.concrete(value)
    return to_traced(value)._value(use)


def check_real(name: str, *arrays: Any) -> None:
    if any(array.dtype.kind == "c" for array in arrays):
        raise UnsupportedError(f"np.{name} of complex numbers is not supported")


def bit_length(size: Size, multiple: int = 1) -> int:
    """For a symbolic size, rounded up to a multiple and guarded only as far as that shows."""
    if type(size) is int:
        return max(size, 0).bit_length()
    bits = 0
    while size >= 2**bits:
        bits += multiple
    return bits


def inexact(value: Any) -> Any:
    """An array, of float64 if it had integers."""
    array = traced(value)
    return array if is_inexact(array.dtype) else array.astype(np.float64)
