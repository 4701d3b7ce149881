"""Writing or combining elements at indices."""

import math
from collections.abc import Sequence

import numpy as np

from downhaul.torch.aten.arithmetic import scaled
from downhaul.torch.aten.axes import coordinates, moved, resized, take, to_axis, with_axis
from downhaul.torch.aten.indexing import Indices, check_fit, checked, is_mask, subscript
from downhaul.torch.aten.requirements import require
from downhaul.torch.registry import Op, Scalar, as_tensor, aten, implements, widened
from downhaul.tracing import derivatives, primitives
from downhaul.tracing.layout import inverse
from downhaul.tracing.primitives import flat, reshape, transpose
from downhaul.tracing.sizes import (
    BOOL,
    INT64,
    DType,
    Shape,
    Size,
    broadcasts_to,
    describe,
    is_empty,
    is_inexact,
    is_one,
)
from downhaul.tracing.tensor import Tensor, apply, broadcast, convert, full, select, size_tensor

_COMBINERS = {
    **dict.fromkeys(("sum", "add", "mean"), "add"),
    **dict.fromkeys(("prod", "multiply"), "mul"),
    "amax": "max",
    "amin": "min",
}


def _identity(combiner: str, dtype: DType) -> float:
    if combiner in ("add", "mul") or dtype == BOOL:
        return combiner in ("mul", "min")
    if is_inexact(dtype):
        return -math.inf if combiner == "max" else math.inf
    return np.iinfo(dtype).min if combiner == "max" else np.iinfo(dtype).max


def _overwritten(x: Tensor, places: Sequence[Tensor], update: Tensor) -> Tensor:
    if not (derivatives.is_wanted() and is_inexact(x.dtype)) or update.bounds:
        return primitives.scatter(x, places, update)
    # In eager, each of the updates of one place gets its gradient, and not only the last.
    constant = derivatives.stop_gradient(update)
    nothing = -select(abs(update) < math.inf, constant - update, 0)
    return primitives.scatter(primitives.scatter(x, places, constant), places, nothing, "add")


def _scattered(
    x: Tensor,
    places: Sequence[Tensor],
    update: Tensor,
    reduction: str | None = None,
    include_self: bool = True,
) -> Tensor:
    """The places index the leading axes of `x`."""
    shape = places[0].shape + x.shape[len(places) :]
    if is_empty(shape) or is_empty(x.shape):
        return x
    update = broadcast(convert(update, x.dtype), shape)
    if reduction is None:
        return _overwritten(x, places, update)

    combiner, dtype = _COMBINERS[reduction], widened(x.dtype)
    if dtype == BOOL:
        combiner = {"add": "max", "mul": "min"}.get(combiner, combiner)
    start = convert(x, dtype)
    if not include_self:
        start = primitives.scatter(start, places, full(shape, _identity(combiner, dtype), dtype))
    result = primitives.scatter(start, places, convert(update, dtype), combiner)
    if reduction != "mean":
        return result
    counts = full(x.shape, include_self, INT64)
    counts = apply("max", primitives.scatter(counts, places, full(shape, 1, INT64), "add"), 1)
    return apply("div" if is_inexact(dtype) else "floordiv", result, convert(counts, dtype))


def _require_fit(op: Op, fits: bool, source: Tensor, shape: Shape) -> None:
    if not fits:
        given, wanted = (describe(source.dtype, each) for each in (source.shape, shape))
        require(op, fits, f"a source that fits {wanted}, not {given}")


def _without_leading_ones(x: Tensor) -> Tensor:
    shape: Shape = x.shape
    while shape and is_one(shape[0]):
        shape = shape[1:]
    return reshape(x, shape)


@implements(aten.index_put.default, aten._unsafe_index_put.default, aten._index_put_impl.default)
def index_put(
    op: Op, x: Tensor, indices: Indices, values: Tensor, accumulate: bool, unsafe: bool = False
) -> Tensor:
    check_fit(x, indices)
    values = _without_leading_ones(convert(values, x.dtype))
    *skipped, mask = indices
    if mask is not None and is_mask(mask) and not any(skipped) and not accumulate:
        # What is the same for all picked elements needs no picking.
        rest = x.ndim - len(skipped) - mask.ndim
        if broadcasts_to(values.shape, x.shape[x.ndim - rest :]):
            return select(reshape(convert(mask, BOOL), mask.shape + (1,) * rest), values, x)
    found = subscript(op, x, indices)
    shape = tuple(found.gathered_shape[axis] for axis in found.result_order)
    _require_fit(op, broadcasts_to(values.shape, shape), values, shape)
    update = transpose(broadcast(values, shape), inverse(found.result_order))
    reduction = "sum" if accumulate else None
    result = _scattered(transpose(x, found.order), found.places, update, reduction)
    return transpose(result, inverse(found.order))


@implements(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
@implements(aten.scatter_reduce.two)
def scatter(
    op: Op,
    x: Tensor,
    dim: Size,
    index: Tensor,
    source: Scalar,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if is_empty(index.shape):
        return x
    target, axis, update = with_axis(x), to_axis(dim, x.ndim), as_tensor(source, x.dtype)
    index = checked(with_axis(index), axis, target.shape[axis], RuntimeError)
    if update.shape:
        update = primitives.sliced(update, [0] * index.ndim, index.shape, [1] * index.ndim)
    result = _scattered(target, coordinates(index, axis), update, reduce, include_self)
    return reshape(result, x.shape)


@implements(aten.scatter_add.default)
def scatter_add(op: Op, x: Tensor, dim: Size, index: Tensor, source: Tensor) -> Tensor:
    return scatter(op, x, dim, index, source, "sum")


@implements(aten.index_reduce.default, aten.index_copy.default)
def index_reduce(
    op: Op,
    x: Tensor,
    dim: Size,
    index: Tensor,
    source: Tensor,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    require(op, reduce is None or reduce in _COMBINERS, f"a reduction other than {reduce!r}")
    target, axis = with_axis(x), to_axis(dim, x.ndim)
    places = checked(flat(index), axis, target.shape[axis])
    source, shape = with_axis(source), resized(target.shape, axis, places.shape[0])
    _require_fit(op, source.shape == shape, source, shape)
    rows = moved(source, axis, 0)
    result = _scattered(moved(target, axis, 0), [places], rows, reduce, include_self)
    return reshape(moved(result, 0, axis), x.shape)


@implements(aten.index_add.default)
def index_add(op: Op, x: Tensor, dim: Size, index: Tensor, source: Tensor, alpha: Scalar) -> Tensor:
    return index_reduce(op, x, dim, index, scaled(source, alpha), "sum")


@implements(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(op: Op, x: Tensor, dim: Size, index: Tensor, value: Scalar) -> Tensor:
    axis, size = to_axis(dim, x.ndim), with_axis(x).shape[to_axis(dim, x.ndim)]
    places = checked(flat(index), axis, size, wraps=True)
    is_named = _scattered(full((size,), False, BOOL), [places], full((), True, BOOL))
    shape = (size,) + (1,) * (x.ndim - axis - 1) if x.shape else ()
    return select(reshape(is_named, shape), as_tensor(value, x.dtype), x)


@implements(aten.put.default)
def put(op: Op, x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    places = checked(flat(index), 0, flat(x).shape[0], wraps=True)
    _require_fit(op, flat(source).shape == places.shape, source, places.shape)
    result = _scattered(flat(x), [places], flat(source), "sum" if accumulate else None)
    return reshape(result, x.shape)


@implements(aten.masked_scatter.default)
def masked_scatter(op: Op, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    ones, source = convert(flat(broadcast(mask, op.shape)), INT64), flat(source)
    primitives.check(
        primitives.reduce("add", ones, [0]) <= size_tensor(source.shape[0]),
        RuntimeError,
        "masked_scatter: the source has fewer elements than the mask picks",
    )
    values = take(source, 0, apply("max", primitives.cumulative(ones, "add", 0) - 1, 0))
    return select(mask, reshape(values, op.shape), x)
