"""Sorting, and searching what is sorted. NaN comes after every number."""

from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy.composing import (
    bit_length,
    check_real,
    contents,
    counting,
    flattened,
    laid_out,
    never_empty,
    picked,
    require,
    result,
    traced,
)
from downhaul.numpy.operands import to_array, to_axis
from downhaul.numpy.ordering import copy_order
from downhaul.numpy.registry import function, implements
from downhaul.tracing import primitives
from downhaul.tracing.sizes import INT64, is_inexact, is_integer, is_zero
from downhaul.tracing.symbolic import depends_on_data

# Up to this many elements, comparing with each is faster than a search.
_FEW = 16
# No array has more elements than there are addresses.
_MOST_BITS = 48


def in_lanes(x: Any, positions: Any) -> Any:
    """The elements at some positions of the last axis, for each index of the others."""
    others = (counting(size, x.ndim - axis - 1) for axis, size in enumerate(x.shape[:-1]))
    return picked(x, *others, positions)


def _order(x: Any, descending: Any = False) -> Any:
    if descending:
        x = -x if is_inexact(x.dtype) else ~x
    return traced(primitives.argsort(contents(x)))


def _check_options(kind: Any, order: Any, stable: Any, descending: Any) -> None:
    np.empty(0).sort(-1, kind, order, stable=stable, descending=descending)


@implements(np.argsort, method="argsort")
def argsort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Any:
    _check_options(kind, order, stable, descending)
    x = flattened(a) if axis is None or not traced(a).ndim else traced(a)
    along = to_axis(0 if axis is None else axis, x.ndim)
    return laid_out(np.moveaxis(_order(np.moveaxis(x, along, -1), descending), -1, along))


@implements(np.sort)
def sort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Any:
    _check_options(kind, order, stable, descending)
    x = flattened(a) if axis is None else traced(a)
    along = to_axis(0 if axis is None else axis, x.ndim)
    lanes = np.moveaxis(x, along, -1)
    ordered = np.moveaxis(in_lanes(lanes, _order(lanes, descending)), -1, along)
    return laid_out(ordered, copy_order(to_array(x)))


@implements(method="sort")
def sort_in_place(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> None:
    a[...] = sort(a, to_axis(axis, a.ndim), kind, order, stable=stable, descending=descending)


def _check_ranks(ordered: Any, kth: Any, axis: Any) -> Any:
    size, ranks = ordered.shape[to_axis(0 if axis is None else axis, ordered.ndim)], traced(kth)
    if not is_integer(ranks.dtype):
        raise TypeError(f"partition: `kth` must be integers, not {ranks.dtype}")
    if type(kth) is int and not depends_on_data(*ordered.shape):
        fits = -size <= kth < size or ordered.size == 0
    else:
        fits = (ranks >= -size) & (ranks < size) | (traced(ordered.size) == 0)
    require(fits, ValueError, "partition: `kth` is out of bounds")
    return ordered


# What is sorted is partitioned at every rank.


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _check_ranks(sort(a, axis), kth, axis)


@implements(method="partition")
def partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    a[...] = partition(a, kth, to_axis(axis, a.ndim))


@implements(np.argpartition, method="argpartition")
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _check_ranks(argsort(a, axis), kth, axis)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    columns = [*map(traced, keys)]
    if not columns:
        raise TypeError("lexsort: needs at least one key")
    if any(column.shape != columns[0].shape for column in columns):
        raise ShapeError("lexsort: the keys differ in shape")
    if not columns[0].ndim:
        return np.int64(0)
    first, *others = (np.moveaxis(column, axis, -1) for column in columns)
    order = _order(first)
    for column in others:
        order = in_lanes(order, _order(in_lanes(column, order)))
    return laid_out(np.moveaxis(order, -1, axis))


def _precedes(x: Any, y: Any, or_ties: bool) -> Any:
    if not is_inexact(x.dtype):
        return x <= y if or_ties else x < y
    return (x <= y) | (y != y) if or_ties else ~(x >= y) & (x == x)


def _rank(table: Any, values: Any, counts_ties: bool) -> Any:
    """How many elements of a sorted vector come before each value."""
    size, rank = table.size, function(np.zeros)(values.shape, INT64)
    if type(size) is int and size <= _FEW:
        return sum((_precedes(each, values, counts_ties) for each in table), start=rank)
    if is_zero(size):
        return rank
    table, bits = never_empty(table), _MOST_BITS if depends_on_data(size) else bit_length(size, 4)
    # A probe past the end meets the last element again, which the minimum makes up for.
    for bit in reversed(range(bits)):
        probe = picked(table, (rank + (2**bit - 1)).clip(max=size - 1))
        rank = np.where(_precedes(probe, values, counts_ties), rank + 2**bit, rank)
    return rank.clip(max=size)


@implements(np.searchsorted, method="searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    table, values = traced(a), traced(v)
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: the side must be 'left' or 'right', not {side!r}")
    if table.ndim != 1:
        raise ShapeError(f"searchsorted: {table!r} is not a vector")
    if sorter is not None:
        order = traced(sorter)
        if order.dtype.kind not in "iu" or order.ndim != 1:
            raise TypeError("searchsorted: `sorter` must be a vector of integers")
        if order.shape != table.shape:
            raise ShapeError(f"searchsorted: {order!r} cannot sort {table!r}")
        require((order >= 0) & (order < table.size), ValueError, "Sorter index out of range.")
        table = picked(table, traced(order, INT64))
    dtype = np.promote_types(table.dtype, values.dtype)
    check_real("searchsorted", table, values)
    return result(
        "searchsorted", _rank(traced(table, dtype), traced(values, dtype), side == "right")
    )


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    values, edges = traced(x), traced(bins)
    if values.dtype.kind == "c":
        raise TypeError("digitize: the values must be real")
    if edges.ndim != 1:
        raise ShapeError(f"digitize: {edges!r} is not a vector")
    rises, falls = (edges[1:] > edges[:-1]).any(), (edges[1:] < edges[:-1]).any()
    require(~(rises & falls), ValueError, "bins must be monotonically increasing or decreasing")
    rank = searchsorted(np.where(falls, edges[::-1], edges), values, "left" if right else "right")
    return result("digitize", np.where(falls, edges.size - rank, rank))


@implements(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    *,
    kind: Any = None,
) -> Any:
    if kind not in (None, "sort", "table"):
        raise ValueError(f"isin: the kind must be None, 'sort' or 'table', not {kind!r}")
    values, table = traced(element), flattened(test_elements)
    found = function(np.zeros)(values.shape, bool)
    if type(table.size) is int and table.size <= _FEW:
        found = sum((values == each for each in table), start=found)
    elif not is_zero(table.size):
        keys = values
        if values.dtype.kind + table.dtype.kind in ("iu", "ui"):
            # Their common dtype may be a float, which would take neighbours for equal.
            keys = values.astype(table.dtype)
        table = sort(table)
        rank = searchsorted(table, keys)
        found = (picked(never_empty(table), rank) == values) & (rank < table.size)
    return laid_out(~found if invert else found)
