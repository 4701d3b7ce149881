"""Grids of coordinates and of indices, and `np.r_` and `np.c_`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.numpy import registry
from downhaul.numpy.composing import check_real, counting, fixed, require, result, traced, weak
from downhaul.numpy.creation import arange, array, linspace, promoted_type
from downhaul.numpy.operands import number_type, to_dtype, to_int, to_shape, to_size
from downhaul.numpy.ordering import named_order
from downhaul.numpy.registry import function, implements
from downhaul.tracing.capture.calls import call
from downhaul.tracing.sizes import Size, check_shape, element_count
from downhaul.tracing.tensor import constant


def _across(vector: Any, axis: int, rank: int) -> Any:
    return vector[(None,) * axis + (...,) + (None,) * (rank - axis - 1)]


def _grid(vectors: list[Any], dtype: Any, sparse: bool) -> Any:
    lines = [_across(traced(v, dtype), axis, len(vectors)) for axis, v in enumerate(vectors)]
    if sparse:
        return tuple(lines)
    if not lines:
        return function(np.zeros)(0, dtype)
    return np.stack([line.copy() for line in np.broadcast_arrays(*lines)])


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    shape = to_shape(tuple(dimensions))
    check_shape(shape, to_dtype(dtype))
    return _grid([*map(counting, shape)], dtype, sparse)


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return call(function, *indices(shape, dtype))


@implements(np.ix_)
def ix(*args: Any) -> tuple[Any, ...]:
    vectors = [*map(traced, args)]
    if any(vector.ndim != 1 for vector in vectors):
        raise ShapeError("ix_: each index must be a vector")

    def integers(given: Any, vector: Any) -> Any:
        if not isinstance(given, np.ndarray) and vector.size == 0:
            return vector.astype(np.int64)
        return np.nonzero(vector)[0] if vector.dtype.kind == "b" else vector

    pairs = enumerate(map(integers, args, vectors))
    return tuple(_across(vector, axis, len(args)) for axis, vector in pairs)


def _is_count(step: Any) -> bool:
    """An imaginary step is a number of points."""
    return isinstance(step, complex | np.complexfloating)


def _line(item: Any) -> tuple[Any, Any]:
    """The points that a slice stands for on one axis of a grid, and what decides their dtype."""
    if not isinstance(item, slice):
        raise TypeError(f"a grid is made of slices, not of {item!r}")
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    numbers = start, item.stop, abs(step)
    count: Size
    if _is_count(step):
        count = int(abs(step))
        step = (item.stop - start) / (count - 1) if count != 1 else 1
    else:
        if all(number_type(x) is int for x in (start, item.stop, step)):
            count = -to_size((start - item.stop) // step) if step != 1 else item.stop - start
        else:
            count = math.ceil(fixed((item.stop - start) / step, "the size of a grid"))
    return (to_size(count), start, step), numbers


def _mesh(key: Any, sparse: bool) -> Any:
    if isinstance(key, slice) and not _is_count(key.step):
        return arange(0 if key.start is None else key.start, key.stop, key.step)
    lines = [*map(_line, key if isinstance(key, tuple | list) else [key])]
    dtype = promoted_type(*(number for _, numbers in lines for number in numbers))
    vectors = []
    for (count, start, step), _ in lines:
        if count < 0 and not sparse:
            raise ShapeError("negative dimensions are not allowed")
        vectors.append(arange(count, dtype=dtype) * weak(step) + start)
    return vectors[0] if isinstance(key, slice) else _grid(vectors, dtype, sparse)


def _joined(key: Any, axis: int, rank: int, position: int) -> Any:
    """Joins items along an axis. One of a lower rank has its own axes from `position` on."""
    items = list(key) if isinstance(key, tuple) else [key]
    if items and isinstance(items[0], str):
        directive = items.pop(0)
        if directive in ("r", "c") or not isinstance(key, tuple):
            raise UnsupportedError(f"{directive!r} makes an np.matrix, which is not supported")
        numbers = [int(number) for number in directive.split(",")]
        axis, rank, position = [*numbers, *(axis, rank, position)[len(numbers) :]][:3]

    def piece(item: Any) -> Any:
        if isinstance(item, str):
            raise ValueError("a directive must be the first item")
        if not isinstance(item, slice):
            return weak(item)
        start = 0 if item.start is None else item.start
        if _is_count(item.step):
            return linspace(start, item.stop, int(abs(item.step)))
        return arange(start, item.stop, item.step)

    def raised(value: Any) -> Any:
        own, x = np.ndim(value), traced(array(value, dtype, ndmin=rank))
        if not 0 < own < rank:
            return x
        first = position + rank - own + 1 if position < 0 else position
        return np.moveaxis(x, range(rank - own, rank), range(first, first + own))

    pieces = [*map(piece, items)]
    dtype = promoted_type(*pieces)
    return np.concatenate([*map(raised, pieces)], axis)


class Subscripted:
    """Stands for an object that NumPy subscripts in place of calling a function."""

    def __init__(self, implementation: Callable[[Any], Any]) -> None:
        self._implementation = implementation

    def __getitem__(self, key: Any) -> Any:
        return self._implementation(key)


_SUBSCRIPTED: dict[Any, Callable[[Any], Any]] = {
    np.mgrid: lambda key: _mesh(key, sparse=False),
    np.ogrid: lambda key: _mesh(key, sparse=True),
    np.r_: lambda key: _joined(key, 0, 1, -1),
    np.c_: lambda key: _joined(key, -1, 2, 0),
}
registry.FUNCTIONS.update(_SUBSCRIPTED)


def subscripted(value: object) -> Subscripted | None:
    return next((Subscripted(f) for each, f in _SUBSCRIPTED.items() if each is value), None)


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    ends, base = [weak(start), weak(stop)], weak(base)
    if rank := np.ndim(base) and max(map(np.ndim, [*ends, base])):
        *ends, base = (array(each, ndmin=rank) for each in (*ends, base))
        base = np.expand_dims(base, axis)
    return traced(np.power(base, linspace(ends[0], ends[1], num, endpoint, axis=axis)), dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Any:
    first, last = traced(start), traced(stop)
    check_real("geomspace", first, last)
    require((first != 0) & (last != 0), ValueError, "a geometric sequence cannot include zero")
    kind = np.result_type(first, last, 1.0, *([] if dtype is None else [dtype]))
    first, last = traced(first, kind), traced(last, kind)
    sign = np.sign(first)
    points = logspace(np.log10(first * sign), np.log10(last * sign), num, endpoint) * sign
    if endpoint:
        points[-1:] = last
    points[:1] = first
    return traced(np.moveaxis(points, 0, axis), dtype)


def _integers(name: str, value: Any) -> Any:
    x = traced(value)
    if x.dtype.kind not in "biu":
        raise TypeError(f"{name}: the indices must be integers, not {x.dtype}")
    return traced(x, np.int64)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    rest, sizes = _integers("unravel_index", indices), to_shape(shape)
    message = "unravel_index: an index is out of bounds"
    require((rest >= 0) & (rest < element_count(sizes)), ValueError, message)
    coordinates = function(np.empty)((*rest.shape, len(sizes)), np.int64)
    for axis in reversed(named_order(order, len(sizes))):
        rest, coordinates[..., axis] = divmod(rest, sizes[axis])
    return tuple(np.moveaxis(coordinates, -1, 0))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    coordinates, sizes = [_integers("ravel_multi_index", x) for x in multi_index], to_shape(dims)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(coordinates) == len(modes) == len(sizes):
        raise ValueError(f"ravel_multi_index: needs an index and a mode for {len(sizes)} axes")
    total = 0
    for axis in named_order(order, len(sizes)):
        index = in_range("ravel_multi_index", coordinates[axis], sizes[axis], modes[axis])
        total = total * sizes[axis] + index
    return result("ravel_multi_index", total)


def in_range(name: str, index: Any, size: Size, mode: Any) -> Any:
    """Indices from 0 to `size - 1`, by the mode "raise", "wrap" or "clip"."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{name}: the mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise" or size == 0:
        require((index >= 0) & (index < size), ValueError, f"{name}: an index is out of bounds")
        return index
    return index % size if mode == "wrap" else index.clip(0, size - 1)


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> tuple[Any, ...]:
    return (arange(n),) * to_int(ndim)


def _define_triangle(indices_of: Any) -> None:
    @implements(indices_of)
    def triangle(n: Any, k: Any = 0, m: Any = None) -> tuple[Any, ...]:
        rows, offset = max(to_int(n), 0), to_int(k)
        columns = rows if m is None else max(to_int(m), 0)
        diagonal = np.arange(rows) + offset
        is_lower = indices_of is np.tril_indices
        starts = np.zeros(rows, int) if is_lower else diagonal.clip(0, columns)
        lengths = (diagonal + 1).clip(0, columns) if is_lower else columns - starts
        ends = lengths.cumsum()
        places = counting(int(lengths.sum()))
        row = traced(constant(ends)).searchsorted(places, "right")
        return row, places + traced(constant(starts + lengths - ends))[row]


_define_triangle(np.tril_indices)
_define_triangle(np.triu_indices)
