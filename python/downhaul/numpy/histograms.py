"""Counting into bins."""

from typing import Any

import numpy as np

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.numpy.composing import (
    check_real,
    contents,
    counting,
    flattened,
    never_empty,
    picked,
    require,
    traced,
    weak,
)
from downhaul.numpy.creation import promoted_type
from downhaul.numpy.operands import check_cast, to_array, to_size
from downhaul.numpy.registry import implements
from downhaul.numpy.selections import size_from
from downhaul.tracing import primitives
from downhaul.tracing.sizes import FLOAT64, INT64, Size, is_inexact, is_zero
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import full


def _tally(bins: Any, weights: Any, size: Size) -> Any:
    update = full(bins.shape, 1, INT64) if weights is None else contents(weights)
    zeros = full((size,), 0, update.dtype)
    return traced(primitives.scatter(zeros, [contents(bins)], update, "add"))


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    bins = traced(x, INT64 if isinstance(x, list) and not x else None)
    least = to_size(minlength)
    if bins.dtype.kind not in "biu":
        raise TypeError(f"bincount: {bins!r} must have integers")
    if bins.ndim != 1 or (weights is not None and traced(weights).shape != bins.shape):
        raise ShapeError(f"bincount: {bins!r} must be a vector, as long as its weights")
    if least < 0:
        raise ValueError("bincount: `minlength` must not be negative")
    bins = traced(bins, INT64)
    require(bins >= 0, ValueError, "bincount: an element is negative")
    if weights is not None:
        check_cast("bincount", traced(weights).dtype, FLOAT64, "safe")
        # Eager ignores the weights of an empty vector, which shows in the dtype.
        weights = None if is_zero(bins.size) else traced(weights, FLOAT64)
    return _tally(bins, weights, size_from(contents(bins.max(initial=least - 1) + 1)))


def _extremes(x: Any) -> tuple[Any, Any]:
    """0 and 1 if there turn out to be no elements."""
    if not depends_on_data(x.size):
        return x.min(), x.max()
    first, is_empty = picked(never_empty(x), traced(0)), traced(x.size) == 0
    return x.min(initial=first), x.max(initial=first + is_empty)


def _even_edges(x: Any, count: Size, limits: Any) -> Any:
    if count < 1:
        raise ValueError("histogram: `bins` must be positive")
    if limits is None:
        limits = (0, 1) if is_zero(x.size) else _extremes(x)
    low, high = map(weak, limits)
    dtype = promoted_type(low, high, x)
    dtype = dtype if is_inexact(dtype) else FLOAT64
    first, last = (traced(end, promoted_type(low, high, 1.0)) for end in (low, high))
    is_range = np.isfinite(first) & np.isfinite(last) & (first <= last)
    require(is_range, ValueError, "histogram: the range must be finite, and must not fall")
    margin = (first == last).astype(first.dtype) / 2
    first, last = first - margin, last + margin

    offsets = counting(count + 1).astype(first.dtype) * ((last - first) / count)
    # Data often lies on an edge. A product with two uses is not fused, so these round as eager's.
    edges = np.where(offsets == 0, first, offsets + first)
    edges = np.where(counting(count + 1) == count, last, edges).astype(dtype)
    require(edges[:-1] < edges[1:], ValueError, "histogram: too many bins for the range")
    return edges


def _data(a: Any, weights: Any) -> tuple[Any, Any]:
    x = traced(a)
    check_real("histogram", x)
    if weights is not None and traced(weights).shape != x.shape:
        raise ShapeError(f"histogram: the weights must have the shape of {x!r}")
    x = flattened(x)
    return traced(x, INT64) if x.dtype.kind == "b" else x, None if weights is None else flattened(
        weights
    )


@implements(np.histogram_bin_edges)
def bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        raise UnsupportedError(f"np.histogram: bins={bins!r} is not supported; give their number")
    x, _ = _data(a, weights)
    if not to_array(bins).ndim:
        return _even_edges(x, to_size(bins), range)
    edges = traced(bins)
    if edges.ndim != 1:
        raise ShapeError(f"histogram: {edges!r} is not a vector")
    require(~(edges[:-1] > edges[1:]), ValueError, "histogram: `bins` must not fall")
    return edges


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    edges = bin_edges(a, bins, range, weights)
    x, weights = _data(a, weights)
    count = edges.size - 1
    if count < 1:
        raise UnsupportedError("np.histogram: fewer than two edges are not supported")
    if to_array(bins).ndim:
        index = (edges.searchsorted(x, "right") - 1).clip(max=count - 1)
    else:
        # Arithmetic misses by at most one bin.
        x = traced(x, edges.dtype)
        index = traced((x - edges[0]) / (edges[-1] - edges[0]) * count, INT64).clip(0, count - 1)
        index = index - (x < picked(edges, index)) + (x >= picked(edges, index + 1))
        index = index.clip(max=count - 1)
    # One more bin takes what is out of range.
    index = np.where((x >= edges[0]) & (x <= edges[-1]), index, count)
    if weights is None:
        counts = _tally(index, None, count + 1)[:-1].copy()
    else:
        wide = np.promote_types(weights.dtype, FLOAT64 if is_inexact(weights.dtype) else INT64)
        counts = _tally(index, traced(weights, wide), count + 1)[:-1].astype(weights.dtype)
    if density:
        counts = counts / np.diff(edges).astype(FLOAT64) / counts.sum()
    return counts, edges
