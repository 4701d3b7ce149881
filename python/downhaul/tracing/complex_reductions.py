"""Products, extremes and orders of complex tensors, which the dialect has only for real ones."""

import math
from collections.abc import Sequence

from downhaul.errors import UnsupportedError
from downhaul.tracing import primitives
from downhaul.tracing.decompositions import kept_shape
from downhaul.tracing.primitives import concat, narrow, reshape
from downhaul.tracing.sizes import INT32, element_count
from downhaul.tracing.tensor import (
    COMPLEX_RULES,
    Tensor,
    apply,
    broadcast,
    compare,
    convert,
    from_parts,
    full,
    imag,
    is_nan,
    real,
    select,
)


def _dot(z: Tensor, w: Tensor) -> Tensor:
    a, b, c, d = real(z), imag(z), real(w), imag(w)
    dot = primitives.dot
    return from_parts(dot(a, c) - dot(b, d), dot(a, d) + dot(b, c))


def _reduce(combiner: str, z: Tensor, axes: Sequence[int]) -> Tensor:
    kept = [axis for axis in range(z.ndim) if axis not in axes]
    shape = tuple(z.shape[axis] for axis in kept)
    length = element_count(z.shape[axis] for axis in axes)
    rows = reshape(primitives.transpose(z, [*kept, *axes]), (*shape, length))
    return reshape(_product(rows) if combiner == "mul" else _extreme(combiner, rows), shape)


def _product(rows: Tensor) -> Tensor:
    """Multiplies the halves of the last axis until one element is left."""
    last, length = rows.ndim - 1, int(rows.shape[-1])
    result = full((*rows.shape[:-1], 1), 1, rows.dtype)
    while length:
        if length % 2:
            result *= narrow(rows, last, length - 1, 1)
        if length := length // 2:
            rows = narrow(rows, last, 0, length) * narrow(rows, last, length, length)
    return result


def _extreme(combiner: str, rows: Tensor) -> Tensor:
    """The first element of the last axis that has a NaN, or else the extreme one."""
    last = [rows.ndim - 1]
    shape = kept_shape(rows.shape, last)

    def among(chosen: Tensor, values: Tensor) -> Tensor:
        loser = -math.inf if combiner == "max" else math.inf
        return reshape(primitives.reduce(combiner, select(chosen, values, loser), last), shape)

    has_nan, positions = is_nan(rows), primitives.iota(rows.shape[-1])
    first_nan = primitives.reduce("min", select(has_nan, positions, rows.shape[-1]), last)
    first_nan = reshape(first_nan, shape)
    chosen = compare("eq", positions, first_nan) | (first_nan >= rows.shape[-1])
    x = among(chosen, real(rows))
    return from_parts(x, among(chosen & (compare("eq", real(rows), x) | has_nan), imag(rows)))


def _cumulative(z: Tensor, combiner: str, axis: int) -> Tensor:
    """Combines each element with the one 1, 2, 4, ... places before it."""
    length = int(z.shape[axis])
    for doubling in range(max(length - 1, 0).bit_length()):
        gap = 1 << doubling
        later = apply(
            combiner, narrow(z, axis, 0, length - gap), narrow(z, axis, gap, length - gap)
        )
        z = concat([narrow(z, axis, 0, gap), later], axis)
    return z


def _argsort(z: Tensor) -> Tensor:
    """Sorts by each key in turn, the weakest first. NumPy puts a NaN in either part last."""
    rows = [
        broadcast(primitives.iota(size, z.ndim - axis - 1), z.shape)
        for axis, size in enumerate(z.shape[:-1])
    ]
    kind = convert(is_nan(real(z)), INT32) * 2 + convert(is_nan(imag(z)), INT32)
    order = primitives.argsort(imag(z))
    for key in (real(z), kind):
        moves = primitives.argsort(primitives.gather(key, [*rows, order]))
        order = primitives.gather(order, [*rows, moves])
    return order


def _scatter(combiner: str) -> Tensor:
    raise UnsupportedError(f"combining complex elements at indices by {combiner} is not supported")


COMPLEX_RULES.update(
    dot=_dot, reduce=_reduce, cumulative=_cumulative, argsort=_argsort, scatter=_scatter
)
