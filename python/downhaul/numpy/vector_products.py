"""Products that are built on multiplication and matmul, and their names in `np.linalg`."""

from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy.composing import contents, laid_out, rearranged, traced
from downhaul.numpy.operands import deliver, to_array, to_axes, to_axis, to_int
from downhaul.numpy.ordering import copy_order, stacked_order
from downhaul.numpy.registry import function, implements
from downhaul.tracing.decompositions import kept_shape
from downhaul.tracing.sizes import element_count


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    x, y = traced(a), traced(b)
    if not x.ndim or not y.ndim:
        return x * y
    rank = max(x.ndim, y.ndim)
    outer, inner = ((1,) * (rank - each.ndim) + each.shape for each in (x, y))
    x = rearranged(x, tuple(n for size in outer for n in (size, 1)))
    y = rearranged(y, tuple(n for size in inner for n in (1, size)))
    return rearranged(x * y, tuple(m * n for m, n in zip(outer, inner, strict=True)))


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = np.moveaxis(traced(a), axisa, -1), np.moveaxis(traced(b), axisb, -1)
    if x.shape[-1] != 3 or y.shape[-1] != 3:
        raise ShapeError(f"cross: vectors have 3 elements, not {x.shape[-1]} and {y.shape[-1]}")
    pairs = (1, 2), (2, 0), (0, 1)
    components = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in pairs]
    return np.moveaxis(laid_out(function(np.stack)(components, -1)), -1, axisc)


def _conjugate(x: Any) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


def _with_core(name: str, value: Any, rank: int) -> Any:
    x = traced(value)
    if x.ndim < rank:
        raise ShapeError(f"{name}: {x!r} has fewer than {rank} axes")
    return x


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axis: Any = -1,
    dtype: Any = None,
    keepdims: Any = False,
) -> Any:
    x, y = (np.moveaxis(_with_core("vecdot", each, 1), axis, -1) for each in (x1, x2))
    if x.shape[-1] != y.shape[-1]:
        raise ShapeError(f"vecdot: cannot contract {x!r} with {y!r}")
    if dtype is None:
        dtype = np.vecdot.resolve_dtypes((x.dtype, y.dtype, None))[-1]
    products = np.multiply(_conjugate(x), y, dtype=dtype)
    total = products.sum(-1, products.dtype, keepdims=True)
    total = laid_out(total, stacked_order([to_array(x), to_array(y)], total.ndim, 1))
    return _store("vecdot", np.moveaxis(total, -1, axis) if keepdims else total[..., 0], out)


def _store(name: str, value: Any, out: Any) -> Any:
    order = copy_order(to_array(value))
    return deliver(name, contents(value), order, out[0] if isinstance(out, tuple) else out)


@implements(np.matvec)
def matvec(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    matrix, vector = _with_core("matvec", x1, 2), _with_core("matvec", x2, 1)
    return _store("matvec", np.matmul(matrix, vector[..., None], dtype=dtype)[..., 0], out)


@implements(np.vecmat)
def vecmat(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    vector, matrix = _conjugate(_with_core("vecmat", x1, 1)), _with_core("vecmat", x2, 2)
    return _store("vecmat", np.matmul(vector[..., None, :], matrix, dtype=dtype)[..., 0, :], out)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    x, exponent = traced(a), to_int(n)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise np.linalg.LinAlgError(f"matrix_power: {x!r} is not square")
    if exponent == 0:
        identity = np.empty_like(x)
        identity[...] = function(np.eye)(x.shape[-1], dtype=x.dtype)
        return identity
    squares = [function(np.linalg.inv)(x) if exponent < 0 else x]
    for _ in range(abs(exponent).bit_length() - 1):
        squares.append(squares[-1] @ squares[-1])
    return reduce(np.matmul, (each for bit, each in enumerate(squares) if abs(exponent) >> bit & 1))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    factors = [*map(traced, arrays)]
    if len(factors) < 2:
        raise ValueError("multi_dot: needs at least two arrays")
    if len(factors) == 2:
        return np.dot(factors[0], factors[1], out)
    last = len(factors)
    labels = [[index, index + 1] for index in range(last)]
    labels[0], labels[-1] = labels[0][factors[0].ndim == 1 :], labels[-1][: factors[-1].ndim]
    if any(x.ndim != len(own) or not x.ndim for x, own in zip(factors, labels, strict=True)):
        raise np.linalg.LinAlgError("multi_dot: takes matrices, and vectors at either end")
    for x, y in pairwise(factors):
        if x.shape[-1] != y.shape[0]:
            raise ShapeError(f"multi_dot: cannot contract {x!r} with {y!r}")
    output = labels[0][:-1] + labels[-1][1:]
    arguments = [each for pair in zip(factors, labels, strict=True) for each in pair]
    return function(np.einsum)(*arguments, output, out=out, order="C")


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    array = traced(x)
    if axis is not None and not isinstance(axis, tuple):
        return np.linalg.norm(array, ord, to_axis(axis, array.ndim), keepdims)
    axes = to_axes(axis, array.ndim)
    others = [index for index in range(array.ndim) if index not in axes]
    shape = (*(array.shape[i] for i in others), element_count(array.shape[i] for i in axes))
    norms = np.linalg.norm(rearranged(array, shape, [*others, *axes]), ord, -1)
    return norms.reshape(kept_shape(array.shape, axes)) if keepdims else norms


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(traced(x), ord, (-2, -1), keepdims)


@implements(np.linalg.cross)
def cross_along(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return cross(x1, x2, axis=axis)


@implements(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    x, y = traced(x1), traced(x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ShapeError(f"outer: {x!r} and {y!r} must be vectors")
    return np.outer(x, y)


@implements(np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return function(np.tensordot)(x1, x2, axes)


@implements(np.linalg.diagonal)
def last_diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return traced(x).diagonal(offset, -2, -1)


@implements(np.linalg.trace)
def last_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return traced(x).trace(offset, -2, -1, dtype)
