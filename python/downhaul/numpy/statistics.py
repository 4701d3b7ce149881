"""Weighted means and covariances."""

from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy.composing import rearranged, require, traced
from downhaul.numpy.operands import to_axes, to_dtype
from downhaul.numpy.registry import function, implements
from downhaul.tracing.decompositions import kept_shape
from downhaul.tracing.sizes import element_count, is_inexact
from downhaul.tracing.symbolic import is_surely_less


def _aligned(weights: Any, x: Any, axis: Any) -> Any:
    """Weights for some axes, in a shape that broadcasts to the array's."""
    if weights.ndim == x.ndim and weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError("average: `axis` is needed where the array and its weights differ in shape")
    axes = to_axes(axis, x.ndim)
    if weights.shape != tuple(x.shape[index] for index in axes):
        raise ShapeError(f"average: {weights!r} does not fit the axes {axes} of {x!r}")
    shape = kept_shape(x.shape, [index for index in range(x.ndim) if index not in axes])
    return rearranged(weights, shape, sorted(range(len(axes)), key=axes.__getitem__))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    x = traced(a)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        if not is_surely_less(0, mean.size):
            has_elements = mean.size > 0 if type(mean.size) is int else traced(mean.size) > 0
            require(has_elements, ZeroDivisionError, "average: the result has no elements")
        count = element_count(x.shape[index] for index in to_axes(axis, x.ndim))
        total = traced(count, mean.dtype)[()]
    else:
        weights = _aligned(traced(weights), x, axis)
        dtype = np.result_type(
            x.dtype, weights.dtype, *([] if is_inexact(x.dtype) else [np.float64])
        )
        total = weights.sum(axis, dtype, keepdims=keepdims)
        require(total != 0, ZeroDivisionError, "average: the weights sum to zero")
        mean = np.multiply(x, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    if not returned:
        return mean
    return mean, total if total.shape == mean.shape else np.broadcast_to(total, mean.shape).copy()


def _sample_weights(name: str, given: Any, samples: Any) -> Any:
    weights = traced(given, np.float64)
    if weights.shape != samples.shape[1:]:
        raise RuntimeError(f"cov: `{name}` must have one weight for each sample")
    if name == "fweights":
        require(weights == np.rint(weights), TypeError, "cov: `fweights` must be whole numbers")
    require(~(weights < 0), ValueError, f"cov: `{name}` must not be negative")
    return weights


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("cov: `ddof` must be a whole number")
    given = [traced(each) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise ShapeError("cov: the data has more than two axes")
    kind = to_dtype(np.result_type(*given, np.float64) if dtype is None else dtype)
    tables = [np.atleast_2d(traced(each, kind)) for each in given]
    if not rowvar:
        tables[0] = tables[0] if given[0].ndim == 1 else tables[0].T
        tables[1:] = [table if table.shape[0] == 1 else table.T for table in tables[1:]]
    if tables[0].shape[0] == 0:
        return function(np.zeros)((0, 0))
    samples = np.concatenate(tables)

    lost = (0 if bias else 1) if ddof is None else ddof
    counts = 1 if fweights is None else _sample_weights("fweights", fweights, samples)
    trust = 1 if aweights is None else _sample_weights("aweights", aweights, samples)
    if fweights is None and aweights is None:
        weighted = deviations = samples - samples.mean(1, keepdims=True)
        freedom = traced(samples.shape[1] - lost, np.float64)
    else:
        weights: Any = counts * trust
        deviations = traced(samples - average(samples, 1, weights, keepdims=True), kind)
        weighted = deviations * weights
        freedom = weights.sum() - lost * (weights * trust).sum() / weights.sum()
    products = deviations @ weighted.T.conj()
    products *= 1 / np.maximum(freedom, 0.0)
    return products.squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    spreads = np.sqrt(covariances.diagonal().real)
    ratios = covariances / spreads[:, None] / spreads
    if ratios.dtype.kind == "c":
        return ratios.real.clip(-1, 1) + 1j * ratios.imag.clip(-1, 1)
    return ratios.clip(-1, 1)
