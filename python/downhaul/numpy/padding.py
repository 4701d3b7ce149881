"""Functions that add elements to an array, or take some out."""

from typing import Any

import numpy as np

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.numpy import folding
from downhaul.numpy.array import Traced
from downhaul.numpy.composing import (
    counting,
    fixed,
    flattened,
    laid_out,
    part,
    picked,
    rearranged,
    require,
    traced,
)
from downhaul.numpy.operands import is_sequence, to_array, to_axis, to_int, to_shape, to_size
from downhaul.numpy.ordering import named_order
from downhaul.numpy.registry import function, implements
from downhaul.tracing.sizes import Size, check_shape, element_count
from downhaul.tracing.symbolic import same
from downhaul.tracing.tensor import constant

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap", "empty")
_OTHER_MODES = ("linear_ramp", "maximum", "mean", "median", "minimum")
_MAX_RANK = 64


def _pairs(value: Any, rank: int) -> list[list[Any]]:
    """A value for each end of each axis."""
    is_table = is_sequence(value) and len(value) and is_sequence(value[0])
    rows = [list(row) if is_sequence(row) else [row] for row in (value if is_table else [value])]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"pad: cannot broadcast the widths or values to shape ({rank}, 2)")
    return [[row[0], row[-1]] for row in (rows * rank)[:rank]]


def _widths(pad_width: Any, rank: int) -> list[tuple[Size, Size]]:
    if isinstance(pad_width, dict):
        given = {to_axis(axis, rank): _pairs(each, 1)[0] for axis, each in pad_width.items()}
        pad_width = [given.get(axis, [0, 0]) for axis in range(rank)]
    widths = [(to_size(before), to_size(after)) for before, after in _pairs(pad_width, rank or 1)]
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError("pad: a width is negative")
    return widths[:rank]


def _folded_back(positions: Any, size: Size, mode: str) -> Any:
    """Where on an axis the positions beyond its ends get their values."""
    if mode == "wrap":
        return positions % size
    period = 2 * size if mode == "symmetric" else function(np.maximum)(2 * size - 2, 1)
    phase = positions % period
    return np.minimum(phase, period - phase - int(mode == "symmetric"))


def _border(x: Any, axis: int, start: Size, width: Size, mode: str, is_end: bool) -> Any:
    size = x.shape[axis]
    if mode == "edge":
        return part(x, axis, size - 1, size) if is_end else part(x, axis, 0, 1)
    return _taken(x, axis, _folded_back(counting(width) + start, size, mode))


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    if mode not in _MODES:
        error = UnsupportedError if callable(mode) or mode in _OTHER_MODES else ValueError
        raise error(f"np.pad: the mode {mode!r} is not supported")
    if constant_values is not None and mode != "constant":
        raise ValueError(f"pad: the mode {mode!r} takes no `constant_values`")
    x = traced(array)
    widths = _widths(pad_width, x.ndim)
    values = _pairs(0 if constant_values is None else constant_values, x.ndim)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    padded = laid_out(function(np.empty)(shape, x.dtype), named_order("A", x.ndim, [to_array(x)]))
    inside = [slice(w, w + size) for (w, _), size in zip(widths, x.shape, strict=True)]
    padded[tuple(inside)] = x

    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        # The axes before this one are whole by now.
        slab = padded[(slice(None),) * (axis + 1) + tuple(inside[axis + 1 :])]
        for is_end, start, width in ((False, -before, before), (True, size, after)):
            if same(width, 0) or mode == "empty":
                continue
            if mode == "constant":
                border = traced(values[axis][is_end])[()]
            elif size != 0:
                source = part(slab, axis, before, before + size)
                border = _border(source, axis, start, width, mode, is_end)
            elif width != 0:
                raise ValueError(f"pad: the mode {mode!r} cannot extend the empty axis {axis}")
            else:
                continue
            part(slab, axis, before + start, before + start + width)[...] = border
    return padded


def _with_axis(arr: Any, axis: Any) -> tuple[Any, int]:
    x = flattened(arr) if axis is None else traced(arr)
    return x, to_axis(0 if axis is None else axis, x.ndim)


def _position(index: Any, axis: int, size: Size, last: Size) -> Size:
    position = to_size(index)
    if position < -size or position > last:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {size}")
    return position + size if position < 0 else position


def _is_data(value: Any) -> bool:
    return isinstance(value, Traced) and folding.depth(value) is None


def _position_in_data(name: str, index: Any, size: Size, last: Size) -> Any:
    if index.dtype.kind not in "iu":
        raise TypeError(f"{name}: the position must be an integer, not {index!r}")
    index = traced(index, np.int64)
    require((index >= -size) & (index <= last), IndexError, f"{name}: the index is out of bounds")
    return np.where(index < 0, index + size, index)


def _taken(x: Any, axis: int, positions: Any) -> Any:
    return np.moveaxis(picked(np.moveaxis(x, axis, 0), positions), 0, axis)


def _like(value: Any, model: Any) -> Any:
    return laid_out(value, named_order("A", model.ndim, [to_array(model)]))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x, along = _with_axis(arr, axis)
    size = x.shape[along]
    if _is_data(obj) and not obj.ndim:
        if size == 0:
            raise IndexError(f"delete: axis {along} is empty")
        rest = counting(size - 1)
        is_later = rest >= _position_in_data("delete", obj, size, size - 1)
        return _like(_taken(x, along, rest + is_later), x)
    if _is_data(obj):
        if obj.dtype == bool and obj.shape != (size,):
            raise ShapeError(f"delete: the mask {obj!r} does not fit axis {along} of {x!r}")
        is_kept = function(np.ones)(size, bool)
        is_kept[obj] = False
        return x[(slice(None),) * along + (is_kept,)]
    if isinstance(obj, int | np.integer) and not isinstance(obj, bool):
        gone = _position(obj, along, size, size - 1)
        halves = part(x, along, None, gone), part(x, along, gone + 1, None)
        return _like(np.concatenate(halves, along), x)
    places = fixed(obj, "np.delete")
    kept = traced(constant(np.delete(np.arange(to_int(size)), places)))
    remaining = x[(slice(None),) * along + (kept,)]
    is_one_integer = np.size(places) == 1 and np.asarray(places).dtype.kind in "iu"
    return _like(remaining, x) if isinstance(places, slice) or is_one_integer else remaining


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    x, along = _with_axis(arr, axis)
    size = x.shape[along]
    new = function(np.array)(values, x.dtype, ndmin=x.ndim)

    def joined(count: Size, cut: Size) -> Any:
        block = function(np.empty)((*x.shape[:along], count, *x.shape[along + 1 :]), x.dtype)
        block[...] = new
        return np.concatenate([part(x, along, None, cut), block, part(x, along, cut, None)], along)

    if _is_data(obj) and not obj.ndim:
        new, cut = np.moveaxis(new, 0, along), _position_in_data("insert", obj, size, size)
        added = new.shape[along]
        at = counting(size + added)
        origins = np.where(at < cut, at, np.where(at < cut + added, at - cut + size, at - added))
        return _like(_taken(joined(added, size), along, origins), x)
    if isinstance(obj, int | np.integer):
        new = np.moveaxis(new, 0, along)
        return _like(joined(new.shape[along], _position(obj, along, size, size)), x)
    places, length = fixed(obj, "np.insert"), to_int(size)
    # NumPy says where each old element goes, and how many new ones there are.
    is_new = np.insert(np.zeros(length, bool), places, True)
    count = int(is_new.sum())
    if count == 1:
        new = new if np.ndim(places) or isinstance(places, slice) else np.moveaxis(new, 0, along)
        return _like(joined(new.shape[along], int(is_new.argmax())), x)
    sources = np.insert(np.arange(length), places, np.arange(length, length + count))
    return _like(joined(count, length).take(traced(constant(sources)), along), x)


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    x, shape = flattened(a), to_shape(new_shape)
    check_shape(shape, x.dtype)
    if x.size == 0:
        return function(np.zeros)(shape, x.dtype)
    return rearranged(picked(x, counting(element_count(shape)) % x.size), shape)


def _nesting(blocks: Any, depth: int = 0) -> tuple[int, int]:
    """How deep the lists go, and the largest rank of an array in them."""
    if isinstance(blocks, tuple):
        raise TypeError("block: blocks are arranged by lists, not by tuples")
    if not isinstance(blocks, list):
        return depth, traced(blocks).ndim
    if depth == _MAX_RANK:
        raise ShapeError(f"an array has at most {_MAX_RANK} axes")
    found = [_nesting(each, depth + 1) for each in blocks]
    if len({deepest for deepest, _ in found}) != 1:
        raise ValueError("block: the lists must be equally deep, and not empty")
    return found[0][0], max(rank for _, rank in found)


@implements(np.block)
def block(arrays: Any) -> Any:
    depth, rank = _nesting(arrays)

    def joined(blocks: Any, axes: int) -> Any:
        if not axes:
            return function(np.array)(blocks, ndmin=max(depth, rank))
        return np.concatenate([joined(each, axes - 1) for each in blocks], -axes)

    return joined(arrays, depth)
