"""Functions whose results have a size that depends on data."""

from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy.array import TracedArray, TracedNumber
from downhaul.numpy.operands import check_cast, deliver, described, to_array, to_axis, to_tensor
from downhaul.numpy.registry import implements
from downhaul.numpy.shapes import moved
from downhaul.tracing import masks, primitives
from downhaul.tracing.data_sizes import data_size
from downhaul.tracing.decompositions import checked_indices
from downhaul.tracing.masks import Picked
from downhaul.tracing.sizes import (
    BOOL,
    INT64,
    Size,
    broadcasts_to,
    has_no_elements,
    is_empty,
)
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor, apply, broadcast, compare, convert, full, is_nan, select


def size_from(count: Tensor) -> Size:
    """An int64 of rank 0 that is not negative, as a size."""
    return data_size(TracedNumber(count))


def picked_by(condition: Any) -> Picked:
    return masks.pick(to_tensor(condition, BOOL), size_from)


def _flat(a: Any) -> Tensor:
    return primitives.flat(to_array(a).read())


def _take(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    rows = primitives.gather(primitives.transpose(x, moved(x.ndim, [axis], [0])), [positions])
    return primitives.transpose(rows, moved(x.ndim, [0], [axis]))


def _new(x: Tensor) -> TracedArray:
    return TracedArray(Array.holding(x))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> TracedArray:
    return _new(picked_by(a).positions)


@implements(np.argwhere)
def argwhere(a: Any) -> TracedArray:
    picked = picked_by(a)
    if not picked.mask.shape:
        return _new(full((picked.size, 0), 0, INT64))
    columns = [primitives.reshape(x, (picked.size, 1)) for x in picked.coordinates()]
    return TracedArray(Array.holding(primitives.concat(columns, 1), [1, 0]))


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> tuple[TracedArray, ...]:
    picked = picked_by(a)
    if not picked.mask.shape:
        raise ValueError("nonzero of a 0-d array is not allowed; use np.atleast_1d")
    coordinates = picked.coordinates()
    if len(coordinates) == 1:
        return (_new(coordinates[0]),)
    # In eager they are the columns of one matrix.
    count, rank = picked.size, len(coordinates)
    columns = [primitives.reshape(x, (count, 1)) for x in coordinates]
    matrix = Array.holding(primitives.concat(columns, 1))
    return tuple(
        TracedArray(matrix.slice((0, axis), (count, 1), (1, 1)).reshape((count,)))
        for axis in range(rank)
    )


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    picked, x = picked_by(condition), _flat(a) if axis is None else to_array(a).read()
    if picked.mask.ndim != 1:
        raise ShapeError(f"compress: the condition {described(picked.mask)} must have one axis")
    along = to_axis(0 if axis is None else axis, x.ndim)
    positions = picked.positions
    if not has_no_elements(x.shape[:along]):
        positions = checked_indices(positions, along, x.shape[along])
    return deliver("compress", _take(x, positions, along), None, out, "unsafe")


@implements(method="compress")
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return compress(Array.holding(_flat(condition)), arr)


def repeat_by_data(x: Tensor, repeats: Any, axis: int) -> TracedArray:
    counts = to_array(repeats)
    check_cast("repeat", counts.dtype, INT64, "safe")
    if not broadcasts_to(counts.shape, (x.shape[axis],)):
        raise ShapeError(f"repeat: {described(counts)} counts for an axis of size {x.shape[axis]}")
    return _new(
        _take(x, _repeated_positions(broadcast(to_tensor(counts, INT64), (x.shape[axis],))), axis)
    )


def _repeated_positions(counts: Tensor) -> Tensor:
    if is_empty(counts.shape):
        return counts
    return masks.repeated_positions(counts, size_from(masks.checked_total(counts, ValueError)))


def _unique(ar: Any, equal_nan: bool) -> dict[str, Tensor]:
    """All that can be asked for, by NumPy's names. What is not used is never computed."""
    x = _flat(ar)
    length = x.shape[0]
    if is_empty(x.shape):
        none = full((0,), 0, INT64)
        inverse = full(to_array(ar).shape, 0, INT64)
        return {"values": x, "indices": none, "inverse_indices": inverse, "counts": none}
    order = primitives.argsort(x)
    ordered, places = primitives.gather(x, [order]), primitives.iota(length)
    previous = primitives.gather(ordered, [apply("max", places - 1, 0)])
    is_new = compare("ne", ordered, previous)
    # NumPy does not take bfloat16 for a float here.
    if equal_nan and x.dtype.kind in "fc":
        is_new &= ~is_nan(previous)
    is_new |= compare("eq", places, 0)

    starts = masks.pick(is_new, size_from).positions
    following = primitives.iota(starts.shape[0]) + 1
    later = primitives.gather(starts, [apply("min", following, starts.shape[0] - 1)])
    ranks = primitives.cumulative(convert(is_new, INT64), "add", 0) - 1
    inverse = primitives.scatter(full((length,), 0, INT64), [order], ranks)
    return {
        "values": primitives.gather(ordered, [starts]),
        "indices": primitives.gather(order, [starts]),
        "inverse_indices": primitives.reshape(inverse, to_array(ar).shape),
        "counts": select(following < starts.shape[0], later, length) - starts,
    }


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    parts = _unique(to_array(ar), bool(equal_nan)).values()
    wanted = (True, return_index, return_inverse, return_counts)
    results = tuple(_new(part) for part, is_wanted in zip(parts, wanted, strict=True) if is_wanted)
    return results[0] if len(results) == 1 else results


@implements(np.unique_values)
def unique_values(x: Any, /) -> Any:
    return unique(x, equal_nan=False)


def _define_named(function: Any) -> None:
    result_type = type(function([0]))

    @implements(function)
    def named(x: Any, /) -> Any:
        parts = _unique(to_array(x), equal_nan=False)
        return result_type(*(_new(parts[name]) for name in result_type._fields))


for _function in (np.unique_all, np.unique_counts, np.unique_inverse):
    _define_named(_function)
