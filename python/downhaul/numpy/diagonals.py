"""Diagonals and triangles."""

from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy import registry
from downhaul.numpy.array import TracedArray
from downhaul.numpy.creation import compare_to_diagonal, full
from downhaul.numpy.operands import described, to_array, to_axes, to_destination, to_int, to_tensor
from downhaul.numpy.operators import as_stored
from downhaul.numpy.ordering import elementwise_order
from downhaul.numpy.registry import implements
from downhaul.numpy.shapes import moved, ravel
from downhaul.tracing import primitives
from downhaul.tracing.sizes import element_count
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import same
from downhaul.tracing.tensor import broadcast, select


def _diagonal(array: Array, offset: int) -> Array:
    """A diagonal of the last two axes, as a view that may be written."""
    *batch, rows, columns = array.shape
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(rows - row, columns - column), 0)
    starts = [0] * len(batch) + ([0, 0] if same(length, 0) else [row, column])
    return array.slice(starts, (*batch, length, length), (1,) * array.ndim).diagonal()


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> TracedArray:
    array = to_array(a)
    rank = array.ndim
    if rank < 2:
        raise ShapeError(f"diagonal: {described(array)} has fewer than two axes")
    matrices = array.transpose(moved(rank, to_axes((axis1, axis2), rank), [rank - 2, rank - 1]))
    return TracedArray(_diagonal(matrices, to_int(offset)).with_access(writeable=False))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> TracedArray:
    array, offset = to_array(v), to_int(k)
    if array.ndim == 2:
        return diagonal(array, offset)
    if array.ndim != 1:
        raise ShapeError(f"diag: {described(array)} is neither a vector nor a matrix")
    size = array.shape[0] + abs(offset)
    result = full((size, size), 0, array.dtype)
    _diagonal(result._array, offset).write(array.read())
    return result


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> TracedArray:
    return diag(ravel(v), k)


@implements(np.trace, method="trace")
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return registry.function(np.sum)(diagonal(a, offset, axis1, axis2), -1, dtype, out)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    array = to_destination("fill_diagonal", a)._array
    if array.ndim < 2 or (array.ndim > 2 and any(size != array.shape[0] for size in array.shape)):
        raise ShapeError(f"fill_diagonal: {described(array)} is neither a matrix nor a cube")
    while array.ndim > 1:
        array = _diagonal(array, 0)
    values = to_tensor(as_stored(val, array.dtype), array.dtype)
    count, length = element_count(values.shape), array.shape[0]
    if count == 0:
        array.check_writeable()
        return
    # The values repeat as often as it takes.
    rounds = (length + count - 1) // count
    repeated = broadcast(primitives.reshape(values, (count,)), (rounds, count))
    array.write(primitives.narrow(primitives.reshape(repeated, (rounds * count,)), 0, 0, length))


def _triangle(name: str, predicate: str, m: Any, k: Any) -> TracedArray:
    array = to_array(m)
    if not array.shape:
        raise TypeError(f"{name}: a scalar has no triangle")
    kept = compare_to_diagonal(predicate, array.shape[-2:][0], array.shape[-1], k)
    result = select(kept, array.read(), 0)
    order = elementwise_order([Array.holding(kept), array], result.ndim)
    return TracedArray(Array.holding(result, order))


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> TracedArray:
    return _triangle("tril", "le", m, k)


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> TracedArray:
    return _triangle("triu", "ge", m, k)
