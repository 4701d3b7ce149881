"""Functions that copy arrays into a new arrangement."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy import folding, registry
from downhaul.numpy.array import Traced, TracedArray
from downhaul.numpy.creation import copied
from downhaul.numpy.operands import (
    check_cast,
    deliver,
    described,
    is_data_integer,
    is_sequence,
    result_type,
    to_array,
    to_axis,
    to_destination,
    to_dtype,
    to_int,
    to_ints,
    to_operand,
    to_shape,
    to_size,
    to_tensor,
)
from downhaul.numpy.ordering import copy_order, joined_order
from downhaul.numpy.registry import implements
from downhaul.numpy.selections import repeat_by_data
from downhaul.numpy.shapes import expand_dims, moved, narrowed, with_rank
from downhaul.tracing import layout, primitives
from downhaul.tracing.decompositions import kept_shape
from downhaul.tracing.sizes import (
    BOOL,
    INT64,
    Size,
    check_shape,
    element_count,
    has_no_elements,
    is_one,
    is_zero,
)
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, apply, broadcast, constant, select
from downhaul.tracing.trace import current_trace


def _members(name: str, arrays: Any) -> list[Any]:
    if not is_sequence(arrays):
        raise TypeError(f"{name}: the arrays must be given as a sequence, such as a list")
    if len(arrays) == 0:
        raise ValueError(f"{name}: need at least one array")
    return list(arrays)


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Traced:
    operands = [to_operand(member) for member in _members("concatenate", arrays)]
    if out is not None:
        if dtype is not None:
            raise TypeError("concatenate: `out` and `dtype` cannot both be given")
        dtype = to_destination("concatenate", out).dtype
    kind = result_type(operands) if dtype is None else to_dtype(dtype)
    parts = [to_array(operand, kind) for operand in operands]
    for part in parts:
        check_cast("concatenate", part.dtype, kind, casting)
    if axis is None:
        joined = primitives.concat([primitives.flat(to_tensor(part, kind)) for part in parts], 0)
        return deliver("concatenate", joined, None, out)

    first = parts[0]
    if not first.shape:
        raise ShapeError("concatenate: arrays of rank 0 cannot be joined")
    along = to_axis(axis, first.ndim)
    others = [index for index in range(first.ndim) if index != along]
    for part in parts:
        if part.ndim != first.ndim or any(part.shape[i] != first.shape[i] for i in others):
            raise ShapeError(
                f"concatenate: cannot join {described(first)} with {described(part)} "
                f"along axis {along}"
            )
    joined = primitives.concat([to_tensor(part, kind) for part in parts], along)
    return deliver("concatenate", joined, joined_order(parts, along), out)


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Traced:
    parts = [to_array(member) for member in _members("stack", arrays)]
    for part in parts:
        if part.shape != parts[0].shape:
            raise ShapeError(f"stack: cannot stack {described(parts[0])} with {described(part)}")
    expanded = [expand_dims(part, to_int(axis)) for part in parts]
    return concatenate(expanded, axis, out, dtype=dtype, casting=casting)


def _define_stack(function: Any, axis: int, rank: int) -> None:
    @implements(function)
    def stack_along(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Traced:
        parts = [with_rank(member, rank) for member in _members(function.__name__, tup)]
        return concatenate(parts, min(axis, parts[0].ndim - 1), dtype=dtype, casting=casting)


_define_stack(np.vstack, 0, 2)
_define_stack(np.hstack, 1, 1)
_define_stack(np.dstack, 2, 3)


@implements(np.column_stack)
def column_stack(tup: Any) -> Traced:
    parts = [to_array(member) for member in _members("column_stack", tup)]
    columns = [a if a.ndim > 1 else a.reshape((element_count(a.shape), 1)) for a in parts]
    return concatenate(columns, 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Traced:
    return concatenate([to_array(arr), to_array(values)], axis)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> TracedArray:
    array = to_array(a)
    x = primitives.flat(array.read()) if axis is None else array.read()
    amounts = [
        each if is_data_integer(each) or depends_on_data(each) else int(each)
        for each in (shift if is_sequence(shift) else [shift])
    ]
    totals: list[Any] = [0] * x.ndim
    for place, along in np.broadcast(range(len(amounts)), to_ints(0 if axis is None else axis)):
        totals[to_axis(along, x.ndim)] += amounts[place]
    for index, (size, total) in enumerate(zip(x.shape, totals, strict=True)):
        if type(total) is not int or (total and depends_on_data(size)):
            x = _rolled_by_data(x, index, to_tensor(total, INT64))
        elif total and size:
            wrapped = total + size if total < 0 else total
            wrapped = wrapped if 0 <= wrapped <= size else to_size(total % size)
            head = primitives.narrow(x, index, 0, size - wrapped)
            x = primitives.concat(
                [primitives.narrow(x, index, size - wrapped, wrapped), head], index
            )
    order = None if axis is None else copy_order(array)
    return TracedArray(Array.holding(primitives.reshape(x, array.shape), order))


def _rolled_by_data(x: Tensor, axis: int, shift: Tensor) -> Tensor:
    size, order = x.shape[axis], [axis, *range(axis), *range(axis + 1, x.ndim)]
    sources = primitives.iota(size) - apply("mod", shift, size)
    sources = select(sources < 0, sources + size, sources)
    rows = primitives.gather(primitives.transpose(x, order), [sources])
    return primitives.transpose(rows, layout.inverse(order))


def _repeated(x: Tensor, outer: Sequence[Size], inner: Sequence[Size]) -> Tensor:
    """Repeats each axis as a whole `outer` times, and each of its elements `inner` times."""
    spread: list[Size] = []
    stretched: list[Size] = []
    for before, size, after in zip(outer, x.shape, inner, strict=True):
        for count, is_own in ((before, False), (size, True), (after, False)):
            if not is_one(count):
                spread.append(count if is_own else 1)
                stretched.append(count)
    shape = tuple(a * size * b for a, size, b in zip(outer, x.shape, inner, strict=True))
    check_shape((*stretched,), x.dtype)
    return primitives.reshape(broadcast(primitives.reshape(x, (*spread,)), (*stretched,)), shape)


def _count_for(count: Size, size: Size) -> Size:
    """NumPy minds a negative count only if there is something to repeat."""
    return 0 if type(count) is int and count < 0 and is_zero(size) else count


@implements(np.tile)
def tile(A: Any, reps: Any) -> TracedArray:
    array, counts = to_array(A), to_shape(reps)
    rank = max(array.ndim, len(counts))
    array = array.reshape((1,) * (rank - array.ndim) + array.shape)
    if all(count == 1 for count in counts):
        return TracedArray(copied(array))
    counts = tuple(map(_count_for, (1,) * (rank - len(counts)) + counts, array.shape))
    tiled = Array.holding(_repeated(array.read(), counts, (1,) * rank))
    # NumPy only reshapes an empty array. A guard for that would constrain an export.
    if not (array.writeable or current_trace().allows_size_one) and has_no_elements(array.shape):
        tiled = tiled.with_access(False)
    return TracedArray(tiled)


@implements(np.repeat, method="repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> TracedArray:
    x = to_array(a).read()
    x = primitives.flat(x) if axis is None or not x.shape else x
    along = to_axis(0 if axis is None else axis, x.ndim)
    if is_sequence(repeats) and folding.depth(repeats) is None:
        return repeat_by_data(x, repeats, along)
    counts = tuple(_count_for(count, x.shape[along]) for count in to_shape(repeats))
    if any(count < 0 for count in counts):
        raise ValueError("repeat: a count is negative")
    if len(counts) == 1:
        inner = [counts[0] if index == along else 1 for index in range(x.ndim)]
        return TracedArray(Array.holding(_repeated(x, (1,) * x.ndim, inner)))
    if len(counts) != x.shape[along]:
        raise ShapeError(f"repeat: {len(counts)} counts for an axis of size {x.shape[along]}")
    positions = constant(np.repeat(np.arange(len(counts)), to_ints(counts)))
    rows = primitives.gather(primitives.transpose(x, moved(x.ndim, [along], [0])), [positions])
    return TracedArray(Array.holding(primitives.transpose(rows, moved(x.ndim, [0], [along]))))


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy"
) -> tuple[TracedArray, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("meshgrid: `indexing` must be 'xy' or 'ij'")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [
        array.reshape(tuple(element_count(array.shape) if i == axis else 1 for i in range(len(xi))))
        for array, axis in zip(map(to_array, xi), axes, strict=True)
    ]
    if not sparse:
        grids = [grid._array for grid in registry.function(np.broadcast_arrays)(*grids)]
    return tuple(TracedArray(copied(grid, "C") if copy else grid) for grid in grids)


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    count = to_int(n)
    if count < 0:
        raise ValueError(f"diff: the order {count} is negative")
    if count and (prepend is not None or append is not None):
        shape = to_array(a).shape
        edge = kept_shape(shape, [to_axis(axis, len(shape))])
        parts = [to_array(part) for part in (prepend, a, append) if part is not None]
        a = concatenate([part if part.shape else part.broadcast(edge) for part in parts], axis)
    for _ in range(count):
        array = to_array(a)
        along = to_axis(axis, array.ndim)
        difference = registry.function(np.not_equal if array.dtype == BOOL else np.subtract)
        a = difference(narrowed(array, along, 1, None), narrowed(array, along, None, -1))
    return a
