"""Differences, integrals, interpolation and polynomials."""

import math
from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy.composing import (
    check_real,
    differentiated_as,
    flattened,
    inexact,
    laid_out,
    part,
    picked,
    rearranged,
    require,
    result,
    traced,
    weak,
)
from downhaul.numpy.operands import check_cast, to_axes, to_axis, to_int, to_size
from downhaul.numpy.registry import function, implements
from downhaul.tracing import derivatives

_SINC_TERMS = 11


def _parabola_slope(f: Any, left: Any, right: Any, at: int) -> Any:
    """Of each three neighbours on the last axis, at the first, second or third of them."""
    span = left + right
    # For each point, the sum of the signed distances from the other two to the place.
    distances = [
        (-left - span, -span, -left),
        (-right, left - right, left),
        (right, span, span + right),
    ][at]
    scales = left * span, -left * right, right * span
    values = f[..., :-2], f[..., 1:-1], f[..., 2:]
    return sum(d / scale * y for d, scale, y in zip(distances, scales, values, strict=True))


def _derivative(f: Any, steps: Any, edge_order: int) -> tuple[Any, Any, Any]:
    """At the start, in the middle and at the end of the last axis."""

    def step(start: int | None, stop: int | None) -> Any:
        return steps[start:stop] if np.ndim(steps) else steps

    middle = (f[..., 2:] - f[..., :-2]) / (2.0 * step(1, None))
    if np.ndim(steps):
        # With even steps, an element has no bearing on its own derivative, even if it is NaN.
        uneven = _parabola_slope(f, steps[:-1], steps[1:], 1)
        middle = np.where((steps == steps[0]).all(), middle, uneven)
    if edge_order == 1:
        return np.diff(f[..., :2]) / step(0, 1), middle, np.diff(f[..., -2:]) / step(-1, None)
    start = _parabola_slope(f[..., :3], 1.0 * step(0, 1), 1.0 * step(1, 2), 0)
    return start, middle, _parabola_slope(f[..., -3:], 1.0 * step(-2, -1), 1.0 * step(-1, None), 2)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    x = traced(f)
    axes, order = to_axes(axis, x.ndim), to_int(edge_order)
    is_bool = x.dtype.kind == "b"
    x = traced(x, None if x.dtype.kind in "fc" else np.float64)
    spacings = [*map(weak, varargs or [1.0])]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(spacings)} spacings for {len(axes)} axes")
    if order > 2:
        raise ValueError("gradient: `edge_order` must be 1 or 2")

    results = []
    for along, spacing in zip(axes, spacings, strict=True):
        if x.shape[along] <= order:
            raise ShapeError(f"gradient: axis {along} of {x!r} needs {order + 1} elements")
        if is_bool:
            raise TypeError("gradient: bools cannot be subtracted")
        if np.ndim(spacing):
            if spacing.shape != (x.shape[along],):
                raise ShapeError(f"gradient: {spacing!r} does not fit axis {along} of {x!r}")
            spacing = np.diff(inexact(spacing))
        results.append(np.empty_like(x))
        lanes = np.moveaxis(results[-1], along, -1)
        pieces = _derivative(np.moveaxis(x, along, -1), spacing, order)
        lanes[..., :1], lanes[..., 1:-1], lanes[..., -1:] = pieces
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    x = flattened(ary)
    given = to_begin, x[1:] - x[:-1], to_end
    pieces = [flattened(piece) for piece in given if piece is not None]
    for piece in pieces:
        check_cast("ediff1d", piece.dtype, x.dtype, "same_kind")
    return np.concatenate(pieces, dtype=x.dtype)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = traced(y)
    along = to_axis(axis, heights.ndim)
    if x is None:
        widths = weak(dx)
    elif (points := traced(x)).ndim == 1:
        widths = np.diff(points)[(...,) + (None,) * (heights.ndim - along - 1)]
    else:
        widths = np.diff(points, axis=axis)
    sums = part(heights, along, 1, None) + part(heights, along, None, -1)
    return (widths * sums / 2.0).sum(axis)


def _periodic(points: Any, values: Any, period: Any) -> tuple[Any, Any]:
    """One period in order, and a point beyond each of its ends."""
    points = points % period
    order = points.argsort()
    points, values = picked(points, order), picked(values, order)
    return (
        np.concatenate([points[-1:] - period, points, points[:1] + period]),
        np.concatenate([values[-1:], values, values[:1]]),
    )


def _on_segment(at: Any, points: Any, values: Any, above: Any) -> Any:
    """At a point, the segment to its right counts, or the last one."""
    end = np.minimum(np.maximum(above, 1), points.size - 1)
    (x0, x1), (y0, y1) = ((picked(a, end - 1), picked(a, end)) for a in (points, values))
    return y0 + (y1 - y0) * (at - x0) / np.where(x1 == x0, 1, x1 - x0)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    given = [*map(traced, (x, xp, fp))]
    check_real("interp", *given)
    at, points, values = (traced(each, np.float64) for each in given)
    if points.ndim != 1 or points.shape != values.shape or points.size == 0:
        raise ShapeError(f"interp: {points!r} and {values!r} must be equally long, and not empty")
    if period is not None:
        require(period != 0, ValueError, "interp: the period must not be 0")
        at, left, right = at % abs(period), None, None
        points, values = _periodic(points, values, abs(period))

    above = points.searchsorted(at, "right")
    (x0, x1), (y0, y1) = ((picked(a, above - 1), picked(a, above)) for a in (points, values))
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (at - x0) + y0
    # Beside an infinite value, only one end of the interval gives an answer.
    y = np.where(np.isnan(y), slope * (at - x1) + y1, y)
    y = np.where((at == x0) | (np.isnan(y) & (y0 == y1)), y0, y)
    y = np.where(np.isnan(at) & (traced(points.size) > 1), at, y)
    y = differentiated_as(y, lambda: _on_segment(at, points, values, above))
    y = np.where(at < points[0], values[0] if left is None else left, y)
    return result("interp", np.where(at > points[-1], values[-1] if right is None else right, y))


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    at = traced(x)
    total = np.zeros_like(at)
    for coefficient in traced(p):
        total = total * at + coefficient
    return total


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    base = traced(x)
    if base.ndim != 1:
        raise ShapeError(f"vander: {base!r} is not a vector")
    shape = base.size, base.size if N is None else to_size(N)
    factors = function(np.ones)(shape, np.promote_types(base.dtype, int))
    factors[:, 1:] = rearranged(base, (base.size, 1))
    powers = factors.cumprod(1)
    return powers if increasing else laid_out(powers[:, ::-1])


@implements(np.sinc, folds=True)
def sinc(x: Any) -> Any:
    angle = np.pi * traced(x)
    nonzero = np.where(angle == 0, np.finfo(angle.dtype).eps, angle)
    value = np.sin(nonzero) / nonzero
    if not derivatives.is_wanted():
        return value
    return differentiated_as(value, lambda: _smooth_sinc(angle))[()]


def _smooth_sinc(angle: Any) -> Any:
    """The quotient's derivatives cancel near 0, where its series serves."""
    is_small = abs(angle) < 1
    small, large = np.where(is_small, angle, 0), np.where(is_small, 1, angle)
    series: Any = 0.0
    for power in reversed(range(_SINC_TERMS)):
        series = 1 / math.factorial(2 * power + 1) - series * small * small
    return np.where(is_small, series, np.sin(large) / large)
