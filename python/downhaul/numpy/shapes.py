"""Functions that give views, where the strides allow."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy.array import Traced, TracedArray, array_or_scalar, same_kind
from downhaul.numpy.operands import (
    broadcast_shape,
    described,
    is_sequence,
    to_array,
    to_axes,
    to_axis,
    to_int,
    to_ints,
    to_shape,
    to_traced,
)
from downhaul.numpy.ordering import elementwise_order, is_kept, named_order
from downhaul.numpy.registry import implements
from downhaul.numpy.subscripts import span
from downhaul.tracing import layout, primitives, unknown_layouts
from downhaul.tracing.sizes import (
    Shape,
    Size,
    broadcasts_to,
    check_shape,
    element_count,
    same_shape,
)
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data, is_surely_less, simplified


def _resolved(array: Array, shape: Shape) -> Shape:
    """A shape with its negative size worked out."""
    count = element_count(array.shape)
    known = element_count(size for size in shape if size >= 0)
    unknowns = sum(size < 0 for size in shape)
    if unknowns > 1:
        raise ShapeError(f"reshape: only one size can be unknown in {shape}")
    if (known == 0 or count % known) if unknowns else known != count:
        raise ShapeError(f"reshape: cannot give {described(array)} the shape {shape}")
    return tuple(count // known if size < 0 else simplified(size) for size in shape)


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Traced:
    array = to_array(a)
    sizes = _resolved(array, to_shape(shape))
    unknown_layouts.check_order(array, order)
    is_reversed = named_order(order, 2, [array])[0] == 1
    source = array.transpose(range(array.ndim)[::-1]) if is_reversed else array
    source = Array.holding(source.read()) if copy else source
    result = source.reshape(sizes[::-1] if is_reversed else sizes)
    if copy is not None and not copy and result.storage is not array.storage:
        raise ValueError("reshape: unable to avoid a copy")
    if source.storage.unknown_layout and not unknown_layouts.is_always_a_view(source, result.shape):
        result = unknown_layouts.view_or_copy(result, source)
    return same_kind(a, result.transpose(range(result.ndim)[::-1]) if is_reversed else result)


@implements(method="reshape")
def reshape_method(a: Any, *shape: Any, order: Any = "C", copy: Any = None) -> Traced:
    if not shape:
        raise TypeError("reshape() needs a shape")
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def _in_reading_order(array: Array, order: Any) -> Array:
    unknown_layouts.check_order(array, order)
    if order is not None and is_kept(order):
        return array.transpose(elementwise_order([array], array.ndim))
    return array.transpose(named_order(order, array.ndim, [array]))


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: Any = "C") -> TracedArray:
    array = source = _in_reading_order(to_array(a), order)
    if not layout.is_dense(array.shape, array.strides):
        array = Array.holding(array.read())
    flat = array.reshape((element_count(array.shape),))
    return TracedArray(unknown_layouts.view_or_copy(flat, source))


@implements(method="flatten")
def flatten(a: Any, order: Any = "C") -> TracedArray:
    x = _in_reading_order(to_array(a), order).read()
    return TracedArray(Array.holding(primitives.flat(x)))


@implements(np.squeeze, method="squeeze")
def squeeze(a: Any, axis: Any = None) -> Traced:
    array = to_array(a)
    axes = to_axes(None if not array.shape and axis in (0, -1) else axis, array.ndim)
    if axis is not None and any(array.shape[index] != 1 for index in axes):
        raise ShapeError(f"squeeze: axis {axis} of {described(array)} does not have size 1")
    shape = tuple(size for index, size in enumerate(array.shape) if index not in axes or size != 1)
    if len(shape) == array.ndim and isinstance(a, np.ndarray):
        return to_traced(a)
    return same_kind(a, array.reshape(shape))


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> TracedArray:
    array, added = to_array(a), to_ints(axis)
    rank = array.ndim + len(added)
    axes, sizes = to_axes(added, rank), iter(array.shape)
    return TracedArray(array.reshape(tuple(1 if i in axes else next(sizes) for i in range(rank))))


def with_rank(a: Any, rank: int) -> TracedArray:
    """`np.atleast_1d` and its kin, for one array."""
    traced = to_traced(a)
    shape = traced.shape
    if len(shape) >= rank:
        return traced
    padded = (1,) * (min(rank, 2) - len(shape)) + shape
    return TracedArray(traced._array.reshape(padded + (1,) * (rank - len(padded))))


def _define_at_least(function: Any, rank: int) -> None:
    @implements(function)
    def at_least(*arrays: Any) -> Any:
        results = tuple(with_rank(a, rank) for a in arrays)
        return results[0] if len(results) == 1 else results


_define_at_least(np.atleast_1d, 1)
_define_at_least(np.atleast_2d, 2)
_define_at_least(np.atleast_3d, 3)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Traced:
    array = to_array(a)
    permutation = range(array.ndim)[::-1] if axes is None else to_axes(axes, array.ndim)
    if len(permutation) != array.ndim:
        raise ShapeError(f"transpose: the axes {axes} do not match {described(array)}")
    return same_kind(a, array.transpose(permutation))


@implements(method="transpose")
def transpose_method(a: Any, *axes: Any) -> Traced:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> TracedArray:
    array = to_array(a)
    first, second = to_axis(axis1, array.ndim), to_axis(axis2, array.ndim)
    permutation = list(range(array.ndim))
    permutation[first], permutation[second] = second, first
    return TracedArray(array.transpose(permutation))


@implements(np.matrix_transpose)
def matrix_transpose(x: Any, /) -> TracedArray:
    array = to_array(x)
    if array.ndim < 2:
        raise ShapeError(f"matrix_transpose: {described(array)} has fewer than two axes")
    return swapaxes(array, -1, -2)


def moved(rank: int, sources: Sequence[int], destinations: Sequence[int]) -> list[int]:
    """The permutation that moves some axes and keeps the order of the others."""
    permutation = [axis for axis in range(rank) if axis not in sources]
    for destination, source in sorted(zip(destinations, sources, strict=True)):
        permutation.insert(destination, source)
    return permutation


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> TracedArray:
    array = to_array(a)
    sources, destinations = to_axes(source, array.ndim), to_axes(destination, array.ndim)
    if len(sources) != len(destinations):
        raise ValueError("moveaxis: `source` and `destination` must name equally many axes")
    return TracedArray(array.transpose(moved(array.ndim, sources, destinations)))


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Traced:
    array = to_array(m)
    flipped = [
        index for index in to_axes(axis, array.ndim) if not is_surely_less(array.shape[index], 2)
    ]
    starts = [size - 1 if index in flipped else 0 for index, size in enumerate(array.shape)]
    steps = [-1 if index in flipped else 1 for index in range(array.ndim)]
    return array_or_scalar(array.slice(starts, array.shape, steps))


@implements(np.flipud)
def flipud(m: Any) -> Traced:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Traced:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Traced:
    array, turns = to_array(m), to_int(k) % 4
    plane = to_axes(axes, array.ndim)
    if len(plane) != 2:
        raise ValueError(f"rot90: a rotation takes two axes, not {len(plane)}")
    flipped = flip(array, [(), plane[1], plane, plane[0]][turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: Any = False) -> TracedArray:
    source, sizes = to_array(array), to_shape(shape)
    check_shape(sizes, source.dtype)
    if not broadcasts_to(source.shape, sizes):
        raise ShapeError(f"broadcast_to: cannot broadcast {described(source)} to shape {sizes}")
    return TracedArray(source.broadcast(sizes))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: Any = False) -> tuple[TracedArray, ...]:
    arrays = [to_traced(a) for a in args]
    shape = broadcast_shape("broadcast_arrays", (a._array for a in arrays))
    if depends_on_data(*shape):
        return tuple(
            a if same_shape(a.shape, shape) else TracedArray(a._array.broadcast(shape))
            for a in arrays
        )
    return tuple(a if a.shape == shape else TracedArray(a._array.broadcast(shape)) for a in arrays)


def narrowed(array: Array, axis: int, start: Size | None, stop: Size | None) -> Array:
    """`array[start:stop]` along one axis."""
    first, length, _ = span(slice(start, stop), array.shape[axis])
    starts = [first if index == axis else 0 for index in range(array.ndim)]
    shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
    return array.slice(starts, shape, (1,) * array.ndim)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[TracedArray]:
    array = to_array(ary)
    along = to_axis(axis, array.ndim)
    size = array.shape[along]
    if not is_sequence(indices_or_sections):
        count = to_int(indices_or_sections)
        if count <= 0:
            raise ValueError("the number of sections must be larger than 0")
        each, extra = size // count, to_int(size % count)
        cuts: Shape = tuple(index * each + min(index, extra) for index in range(count + 1))
    else:
        cuts = (0, *to_shape(indices_or_sections), size)
    return [TracedArray(narrowed(array, along, *ends)) for ends in pairwise(cuts)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[TracedArray]:
    array = to_array(ary)
    size = array.shape[to_axis(axis, array.ndim)]
    if not is_sequence(indices_or_sections) and size % to_int(indices_or_sections):
        raise ShapeError(
            f"split: axis {axis} of {described(array)} does not divide into "
            f"{to_int(indices_or_sections)} equal parts"
        )
    return array_split(array, indices_or_sections, axis)


def _define_split(function: Any, axis: int, least_rank: int) -> None:
    @implements(function)
    def split_along(ary: Any, indices_or_sections: Any) -> list[TracedArray]:
        array = to_array(ary)
        if array.ndim < least_rank:
            raise ShapeError(f"{function.__name__}: {described(array)} has too few axes")
        return split(array, indices_or_sections, min(axis, array.ndim - 1))


_define_split(np.vsplit, 0, 2)
_define_split(np.hsplit, 1, 1)
_define_split(np.dsplit, 2, 3)


@implements(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(moveaxis(x, axis, 0))
