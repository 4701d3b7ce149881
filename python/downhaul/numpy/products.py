"""Matrix products and norms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.numpy import folding, registry
from downhaul.numpy.array import Traced, TracedArray
from downhaul.numpy.operands import deliver, described, to_array, to_axes, to_destination, to_int
from downhaul.numpy.ordering import stacked_order
from downhaul.numpy.reductions import Reduction
from downhaul.numpy.registry import implements
from downhaul.numpy.ufuncs import loop_dtypes
from downhaul.tracing import decompositions, derivatives, primitives
from downhaul.tracing.sizes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    DType,
    Shape,
    common_shape,
    element_count,
)
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor, apply, compare, conjugate, convert, squared_magnitude


def _product(x: Tensor, y: Tensor, batch: Shape, dtype: DType) -> Tensor:
    # A sum of ones and zeros in a float is zero only if all are.
    working = FLOAT32 if dtype == BOOL else dtype
    x, y = (convert(convert(operand, dtype), working) for operand in (x, y))
    return convert(decompositions.matmul(x, y, batch), dtype)


def _cannot_contract(name: str, a: Array, b: Array, reason: str) -> ShapeError:
    return ShapeError(f"{name}: cannot contract {described(a)} with {described(b)}: {reason}")


@implements(np.matmul, np.linalg.matmul)
def matmul(
    x1: Any, x2: Any, /, out: Any = None, *, casting: str = "same_kind", dtype: Any = None
) -> Traced:
    a, b = to_array(x1), to_array(x2)
    if not a.shape or not b.shape:
        raise _cannot_contract("matmul", a, b, "a scalar has no axis")
    x = primitives.reshape(a.read(), a.shape if a.ndim > 1 else (1, *a.shape))
    y = primitives.reshape(b.read(), b.shape if b.ndim > 1 else (*b.shape, 1))
    if x.shape[-1] != y.shape[-2]:
        raise _cannot_contract("matmul", a, b, f"{x.shape[-1]} != {y.shape[-2]}")
    batch = common_shape((x.shape[:-2], y.shape[:-2]))
    if batch is None:
        raise _cannot_contract("matmul", a, b, "their leading axes do not broadcast")

    product = _product(x, y, batch, loop_dtypes(np.matmul, (a, b), dtype, casting)[0])
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    order = stacked_order([a, b], len(shape), 2)
    if isinstance(out, tuple):
        (out,) = out
    return deliver("matmul", primitives.reshape(product, shape), order, out, casting)


def _contract(
    name: str, a: Array, b: Array, a_axes: Sequence[int], b_axes: Sequence[int]
) -> Tensor:
    """The sum of products over pairs of axes. The other axes of `a` come before those of `b`."""
    if len(a_axes) != len(b_axes):
        raise _cannot_contract(name, a, b, f"{len(a_axes)} axes against {len(b_axes)}")
    for i, j in zip(a_axes, b_axes, strict=True):
        if a.shape[i] != b.shape[j]:
            raise _cannot_contract(name, a, b, f"{a.shape[i]} != {b.shape[j]}")
    a_free = [axis for axis in range(a.ndim) if axis not in a_axes]
    b_free = [axis for axis in range(b.ndim) if axis not in b_axes]
    rows, columns = tuple(a.shape[i] for i in a_free), tuple(b.shape[j] for j in b_free)
    depth = element_count(a.shape[i] for i in a_axes)
    x = primitives.transpose(a.read(), [*a_free, *a_axes])
    y = primitives.transpose(b.read(), [*b_axes, *b_free])
    x = primitives.reshape(x, (element_count(rows), depth))
    y = primitives.reshape(y, (depth, element_count(columns)))
    product = _product(x, y, (), np.promote_types(a.dtype, b.dtype))
    return primitives.reshape(product, rows + columns)


@implements(np.dot, method="dot", folds=True)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    x, y = to_array(a), to_array(b)
    dtype = np.promote_types(x.dtype, y.dtype)
    if out is not None and to_destination("dot", out).dtype != dtype:
        raise ValueError(f"dot: `out` must have the dtype {dtype}")
    if not x.shape or not y.shape:
        is_blas = dtype.char in "fdFD" and x.ndim + y.ndim <= 2
        return registry.function(np.multiply)(x, y, out=out, order="C" if is_blas else "K")
    product = _contract("dot", x, y, [x.ndim - 1], [max(y.ndim - 2, 0)])
    return deliver("dot", product, None, out)


@implements(np.inner, folds=True)
def inner(a: Any, b: Any, /) -> Any:
    x, y = to_array(a), to_array(b)
    if not x.shape or not y.shape:
        return dot(x, y)
    return deliver("inner", _contract("inner", x, y, [x.ndim - 1], [y.ndim - 1]), None, None)


def _vector(a: Any) -> Array:
    array = to_array(a)
    return array.reshape((element_count(array.shape),))


@implements(np.vdot, folds=True)
def vdot(a: Any, b: Any, /) -> Any:
    first = Array.holding(conjugate(_vector(a).read()))
    return deliver("vdot", _contract("vdot", first, _vector(b), [0], [0]), None, None)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return registry.ufunc_method(np.multiply, "outer")(_vector(a), _vector(b), out=out)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> TracedArray:
    x, y = to_array(a), to_array(b)
    if not isinstance(axes, Sequence):
        axes = range(-to_int(axes), 0), range(to_int(axes))
    a_axes, b_axes = axes
    product = _contract("tensordot", x, y, to_axes(a_axes, x.ndim), to_axes(b_axes, y.ndim))
    return TracedArray(Array.holding(product))


@implements(np.linalg.norm, folds=True)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Traced:
    reduction = Reduction("norm", x, axis, keepdims)
    if reduction.array.dtype.kind not in "fc":
        reduction.convert(FLOAT64)
    values, rank = reduction.array.read(), len(reduction.axes)
    order = folding.concrete(ord)
    if rank not in (1, 2) and (order is not None or axis is not None):
        raise ValueError(f"norm: a norm is over one or two axes, not {rank}")
    if order is None or order in ((2,) if rank == 1 else ("fro", "f")):
        result = derivatives.length(reduction.combine("add", squared_magnitude(values)))
    elif rank == 1:
        result = _vector_norm(reduction, abs(values), order)
    else:
        result = _matrix_norm(reduction, abs(values), order)
    return reduction.deliver(result)


def _extreme_magnitude(magnitudes: Tensor, axes: Sequence[int], is_largest: bool) -> Tensor:
    if is_largest:
        return apply("max", primitives.reduce("max", magnitudes, axes), 0)
    if any(magnitudes.shape[axis] == 0 for axis in axes):
        raise ValueError("norm: there is no least of no elements")
    return primitives.reduce("min", magnitudes, axes)


def _vector_norm(reduction: Reduction, x: Tensor, order: Any) -> Tensor:
    if isinstance(order, str):
        raise ValueError(f"norm: {order!r} is no norm of vectors")
    if abs(order) == math.inf:
        return _extreme_magnitude(x, reduction.axes, order > 0)
    if order == 0:
        return reduction.combine("add", convert(compare("ne", x, 0), x.dtype))
    if order == 1:
        return reduction.combine("add", x)
    total = reduction.combine("add", apply("pow", x, order))
    return derivatives.flat_at_zero(lambda total: apply("pow", total, 1 / order), total)


def _matrix_norm(reduction: Reduction, x: Tensor, order: Any) -> Tensor:
    if order in (2, -2, "nuc"):
        raise UnsupportedError(f"np.linalg.norm: the matrix norm {order!r} is not supported")
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"norm: {order!r} is no norm of matrices")
    summed, compared = reduction.axes if abs(order) == 1 else reduction.axes[::-1]
    sums = primitives.reduce("add", x, [summed])
    return _extreme_magnitude(sums, [compared - (compared > summed)], order > 0)
