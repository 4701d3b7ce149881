"""Medians and quantiles, by sorting."""

import math
from typing import Any

import numpy as np

from downhaul.errors import UnsupportedError
from downhaul.numpy.composing import (
    check_real,
    inexact,
    never_empty,
    rearranged,
    require,
    result,
    traced,
)
from downhaul.numpy.operands import number_type, to_array, to_axes
from downhaul.numpy.ordering import copy_order
from downhaul.numpy.registry import function, implements
from downhaul.numpy.sorting import in_lanes
from downhaul.tracing.decompositions import kept_shape
from downhaul.tracing.sizes import INT64, Shape, element_count, has_no_elements, is_inexact, is_zero
from downhaul.tracing.symbolic import depends_on_data

_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
_OTHER_METHODS = (
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation"),
    *("interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased", "normal_unbiased"),
)


class Lanes:
    """The elements that each result is made of, in order along the last axis."""

    def __init__(self, name: str, a: Any, axis: Any, keepdims: Any) -> None:
        x = traced(a)
        axes = to_axes(axis, x.ndim)
        others = [index for index in range(x.ndim) if index not in axes]
        self.name = name
        self.skips_nan = name.startswith("nan") and is_inexact(x.dtype)
        self.outer = tuple(x.shape[index] for index in others)
        self.shape = kept_shape(x.shape, axes) if keepdims else self.outer
        # A median along one axis is a mean of part of a copy, and so keeps the array's layout.
        self.order = None
        if name == "median" and len(axes) == 1:
            order = copy_order(to_array(x))
            self.order = order if keepdims else [others.index(i) for i in order if i in others]
        self.length = element_count(x.shape[index] for index in axes)
        lanes = rearranged(x, (*self.outer, self.length), [*others, *axes])
        self.unsorted, self.sorted = lanes, np.sort(lanes)
        self.first = 0
        if self.skips_nan:
            self.last = (lanes == lanes).sum(-1, keepdims=True) - 1
        else:
            self.last = traced(self.length - 1)

    def keep_around(self, fraction: float) -> None:
        """Drops all but the elements this far along. A sort of which so little is read selects."""
        if type(self.length) is int and not self.skips_nan and 0 <= fraction <= 1:
            self.first = max(int(fraction * (self.length - 1)) - 1, 0)
            self.sorted = self.sorted[..., self.first : self.first + 4]

    def at(self, positions: Any) -> Any:
        places = np.atleast_1d(traced(positions, INT64))
        return in_lanes(never_empty(self.sorted), places - self.first if self.first else places)

    def deliver(self, values: Any, leading: Shape, out: Any) -> Any:
        """`values` has the results of each lane along its last axis."""
        # NumPy looks for NaN only in its own floats, of which bfloat16 is none.
        if np.issubdtype(self.sorted.dtype, np.inexact) and not self.skips_nan:
            values = np.where(~np.isnan(self.unsorted).any(-1, keepdims=True), values, math.nan)
        if depends_on_data(self.length) and is_inexact(values.dtype):
            values = np.where(self.last >= 0, values, math.nan)
        values = rearranged(np.moveaxis(values, -1, 0), leading + self.shape)
        # In eager's memory, the quantiles that skip NaN lie side by side for each lane.
        order = [*range(len(leading), values.ndim), *range(len(leading))]
        return result(self.name, values, order if self.name.startswith("nan") else self.order, out)

    def nothing(self, out: Any) -> Any:
        nans = function(np.full)(self.shape, math.nan, inexact(self.sorted).dtype)
        return result(self.name, nans, None, out)


def _define_median(median_of: Any) -> None:
    @implements(median_of)
    def median(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        keepdims: Any = False,
    ) -> Any:
        check_real(median_of.__name__, traced(a))
        lanes = Lanes(median_of.__name__, a, axis, keepdims)
        if is_zero(lanes.length):
            return lanes.nothing(out)
        lanes.keep_around(0.5)
        low, high = lanes.at(lanes.last // 2), lanes.at((lanes.last + 1) // 2)
        # The sum of one element with itself might overflow.
        middle = np.where(lanes.last % 2, np.stack([low, high]).mean(0), low[None].mean(0))
        return lanes.deliver(middle, (), out)


def _interpolated(lanes: Lanes, position: Any, method: str, is_weak: bool) -> Any:
    below = np.floor(position)
    fraction = position - below
    if method == "midpoint":
        fraction = np.ceil(fraction) / 2
    low, high = lanes.at(below), lanes.at(np.minimum(below + 1, lanes.last))
    gap = high - low
    up, down = fraction, 1 - fraction
    if is_weak and is_inexact(gap.dtype):
        up, down = up.astype(gap.dtype), down.astype(gap.dtype)
    # From the nearer end, so that each end is met exactly.
    return np.where(fraction < 0.5, low + gap * up, high - gap * down)


def _define_quantile(quantile_of: Any, whole: int) -> None:
    name = quantile_of.__name__

    @implements(quantile_of)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: Any = "linear",
        keepdims: Any = False,
    ) -> Any:
        if method not in ("linear", "midpoint", *_ROUNDINGS):
            error = UnsupportedError if method in _OTHER_METHODS else ValueError
            raise error(f"np.{name}: the method {method!r} is not supported")
        if traced(a).dtype.kind == "c":
            raise TypeError(f"{name}: the array must be real")
        levels = traced(q) if whole == 1 else traced(q) / whole
        require((levels >= 0) & (levels <= 1), ValueError, f"{name}: q must be in [0, {whole}]")
        lanes = Lanes(name, a, axis, keepdims)
        if not name.startswith("nan"):
            require(lanes.last >= 0, IndexError, f"{name}: there are no elements")
        if is_zero(lanes.length) or (name.startswith("nan") and has_no_elements(lanes.outer)):
            return lanes.nothing(out)
        if type(q) in (int, float):
            lanes.keep_around(q / whole)
        last = lanes.last.astype(levels.dtype if is_inexact(levels.dtype) else INT64)
        position = last * rearranged(levels, (levels.size,))
        if method in _ROUNDINGS:
            values = lanes.at(_ROUNDINGS[method](position))
        elif method == "linear" and not is_inexact(position.dtype):
            values = lanes.at(position)
        else:
            values = _interpolated(lanes, position, method, bool(number_type(q)))
        return lanes.deliver(values, levels.shape, out)


_define_median(np.median)
_define_median(np.nanmedian)
_define_quantile(np.quantile, 1)
_define_quantile(np.nanquantile, 1)
_define_quantile(np.percentile, 100)
_define_quantile(np.nanpercentile, 100)
