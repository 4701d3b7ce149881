"""Reads a subscript: the view that its basic part selects, and the arrays that index that view."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from downhaul.numpy.array import Traced
from downhaul.numpy.operands import (
    described,
    is_data_integer,
    number_type,
    to_array,
    to_int,
    to_size,
)
from downhaul.numpy.traced_slices import span_by_data
from downhaul.tracing.decompositions import checked_position, start_at
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import BOOL, INT64, Size, is_empty
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data, is_surely_less, same
from downhaul.tracing.tensor import known_value
from downhaul.tracing.views import Start


class IndexArray(NamedTuple):
    """Integers for one axis, or a mask for as many as it has."""

    array: Array
    view_axis: int
    source_axis: int


@dataclass
class Subscript:
    view: Array
    indices: list[IndexArray] = field(default_factory=list)
    # Where, among the axes of the result, those of the index arrays stand.
    position: int = 0
    is_element: bool = False
    is_copy: bool = False


def parse(array: Array, key: Any) -> Subscript:
    given = key if isinstance(key, tuple) else (key,)
    items = [_classified(item) for item in given]
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    used = sum(map(_axes_used, items))
    if used > array.ndim:
        raise IndexError(f"too many indices for {described(array)}: {used} axes were indexed")

    spans: list[tuple[Start, Size, int]] = []
    shape: list[Size] = []
    result = Subscript(array)
    # The place in the subscript, and in the view, of each item that is an integer or an array.
    advanced: list[tuple[int, int]] = []

    def keep_axes(count: int) -> None:
        for size in array.shape[len(spans) : len(spans) + count]:
            spans.append((0, size, 1))
            shape.append(size)

    for place, item in enumerate(items):
        axis = len(spans)
        if item is None:
            shape.append(1)
        elif item is ...:
            keep_axes(array.ndim - used)
        elif type(item) is slice:
            spans.append(span(item, array.shape[axis]))
            shape.append(spans[-1][1])
        elif type(item) is Array and item.dtype == BOOL and not item.shape:
            # A single bool is a mask for a new axis. What a constant one picks has a static size.
            known = known_value(item.read())
            mask = item.reshape((1,)) if known is None else to_array([0] * int(known), INT64)
            advanced.append((place, len(shape)))
            result.indices.append(IndexArray(mask, len(shape), axis))
            shape.append(1)
        elif type(item) is Array and item.shape:
            advanced.append((place, len(shape)))
            for offset, each in enumerate(_fitted_to_axes(item, array, axis)):
                result.indices.append(IndexArray(each, len(shape) + offset, axis + offset))
            keep_axes(_axes_used(item))
        else:
            advanced.append((place, len(shape)))
            index = item.read() if type(item) is Array else item
            spans.append((checked_position(index, axis, array.shape[axis]), 1, 1))
    keep_axes(array.ndim - len(spans))

    starts, sizes, steps = zip(*spans, strict=True) if spans else ((), (), ())
    result.view = array.slice(starts, sizes, steps).reshape(tuple(shape))
    result.is_element = not shape and not any(item is ... for item in items)
    result.is_copy = any(isinstance(item, np.ndarray) for item in given)
    if advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1:
        result.position = advanced[0][1]
    return result


def _classified(item: Any) -> Any:
    """An item as None, an ellipsis, a slice, a Python integer or an array."""
    if item is None or item is ... or type(item) is slice or type(item) is int:
        return item
    if isinstance(item, RuntimeNumber) and item.python_type is int:
        return item
    is_array_like = isinstance(item, Traced | np.ndarray | np.bool_ | list | tuple | range)
    if is_array_like or number_type(item):
        array = to_array(item)
        if array.dtype.kind in "biu":
            return array
        if isinstance(item, Sequence) and is_empty(array.shape):
            return to_array(item, INT64)
    elif hasattr(item, "__index__"):
        return to_int(item)
    raise IndexError(
        "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices, "
        f"not {item!r}"
    )


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if type(item) is Array and item.dtype == BOOL else 1


def _fitted_to_axes(index: Array, array: Array, axis: int) -> list[Array]:
    """The index itself, or empty integers for a mask that fits only because it is empty."""
    covered = array.shape[axis : axis + index.ndim]
    if index.dtype != BOOL or index.shape == covered:
        return [index]
    if any(own != 0 and own != size for own, size in zip(index.shape, covered, strict=True)):
        raise IndexError(
            f"the mask {described(index)} does not match {described(array)} from axis {axis}"
        )
    return [to_array([], INT64)] * index.ndim


def span(item: slice, size: Size) -> tuple[Start, Size, int]:
    """A slice's start, length and step. Of run-time bounds, only their distance is pinned."""
    step = 1 if item.step is None else to_int(item.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    start, stop = item.start, item.stop
    is_bounded = start is not None or stop is not None
    if is_bounded and (
        depends_on_data(start, stop, size) or any(map(is_data_integer, (start, stop)))
    ):
        return span_by_data(start, stop, step, size)
    if not all(isinstance(x, RuntimeNumber) and x.python_type is int for x in (start, stop)):
        start, stop = (None if bound is None else to_size(bound) for bound in (start, stop))

    least, most = (0, size) if step > 0 else (-1, size - 1)
    first, end = (least, most) if step > 0 else (most, least)
    first = first if start is None else _clamped(start, size, least, most)
    end = end if stop is None else _clamped(stop, size, least, most)
    distance = to_size(end - first if step > 0 else first - end)
    length = 0 if distance < 0 else (distance + abs(step) - 1) // abs(step)
    if same(length, 0):
        return 0, 0, 1
    return start_at(first), length, 1 if is_surely_less(length, 2) else step


def _clamped(bound: Any, size: Size, least: int, most: Size) -> Any:
    if bound < 0:
        return least if bound < least - size else bound + size
    return most if bound > most else bound
