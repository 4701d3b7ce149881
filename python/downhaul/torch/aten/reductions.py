"""Sums, products and extremes over axes."""

import math
from collections.abc import Sequence
from functools import partial

from downhaul.torch.aten.axes import reduced, take_along, to_axes, to_axis, with_axis
from downhaul.torch.aten.requirements import require_kind
from downhaul.torch.registry import Op, aten, implements
from downhaul.tracing import derivatives, primitives
from downhaul.tracing.decompositions import arg_extreme, kept_shape
from downhaul.tracing.primitives import flat, reshape
from downhaul.tracing.sizes import BOOL, INT64, DType, Size, element_count, is_inexact
from downhaul.tracing.symbolic import is_surely_less
from downhaul.tracing.tensor import (
    Tensor,
    apply,
    compare,
    convert,
    is_nan,
    real,
    scalar,
    select,
    size_tensor,
)

type Dims = Size | Sequence[Size] | None

_ON_TRUTH = {"add": "max", "mul": "min"}


def over(combiner: str, x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    if x.dtype == BOOL:
        combiner = _ON_TRUTH.get(combiner, combiner)
    return (reduced if keepdim else primitives.reduce)(combiner, x, to_axes(dims, x.ndim))


def count_over(x: Tensor, dims: Dims, dtype: DType) -> Tensor:
    return scalar(element_count(x.shape[axis] for axis in to_axes(dims, x.ndim)), dtype)


def summands(op: Op, x: Tensor) -> Tensor:
    """Eager converts to the dtype that was asked for before it combines."""
    return op.cast(convert(x, op.dtype))


@implements(aten.sum.default, aten.sum.dim_IntList)
def total(op: Op, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return over("add", summands(op, x), dims, keepdim)


@implements(aten.nansum.default)
def nansum(op: Op, x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    return total(op, select(is_nan(x), 0, x), dims, keepdim)


@implements(aten.mean.default, aten.mean.dim)
def mean(op: Op, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    sums = over("add", op.cast(x), dims, keepdim)
    return sums / count_over(x, dims, sums.dtype)


@implements(aten.prod.default, aten.prod.dim_int)
def prod(op: Op, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return over("mul", summands(op, x), dim, keepdim)


@implements(aten.count_nonzero.default, aten.count_nonzero.dim_IntList)
def count_nonzero(op: Op, x: Tensor, dims: Dims) -> Tensor:
    return over("add", convert(convert(x, BOOL), INT64), dims, False)


def _truth(combiner: str, op: Op, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    # Unlike the other reductions, these take an empty list for no axes.
    if isinstance(dims, Sequence) and not dims:
        return convert(x, BOOL)
    return over(combiner, convert(x, BOOL), dims, keepdim)


implements(aten.any.default, aten.any.dim, aten.any.dims)(partial(_truth, "max"))
implements(aten.all.default, aten.all.dim, aten.all.dims)(partial(_truth, "min"))


def _require_elements(op: Op, x: Tensor, dims: Dims) -> None:
    require_kind(op, x.dtype, "biuf")
    count = element_count(x.shape[axis] for axis in to_axes(dims, x.ndim))
    if not is_surely_less(0, count):
        primitives.check(size_tensor(count) > 0, RuntimeError, f"{op.name} of no elements")


def _extreme(combiner: str, op: Op, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    """Ties share the gradient."""
    _require_elements(op, x, dims)
    return over(combiner, x, dims, keepdim)


def _position(combiner: str, op: Op, x: Tensor, dim: Size | None, keepdim: bool) -> Tensor:
    _require_elements(op, x, dim)
    x = flat(x) if dim is None else with_axis(x)
    return reshape(arg_extreme(combiner, x, to_axis(dim or 0, x.ndim)), op.shape)


def _extreme_and_position(
    combiner: str, op: Op, x: Tensor, dim: Size, keepdim: bool
) -> tuple[Tensor, Tensor]:
    """The first of a tie has all of the gradient."""
    position = _position(combiner, op, x, dim, keepdim)
    if not (derivatives.is_wanted() and is_inexact(x.dtype) and x.shape):
        return over(combiner, x, dim, keepdim), position
    axis = to_axis(dim, x.ndim)
    values = take_along(x, axis, reshape(position, kept_shape(x.shape, [axis])))
    return reshape(values, op.shape), position


for _name in ("max", "min"):
    _packet = getattr(aten, _name)
    implements(_packet.default, getattr(aten, f"a{_name}").default)(partial(_extreme, _name))
    implements(_packet.dim)(partial(_extreme_and_position, _name))
    implements(getattr(aten, f"arg{_name}").default)(partial(_position, _name))


@implements(aten.aminmax.default)
def aminmax(op: Op, x: Tensor, dim: Size | None, keepdim: bool) -> list[Tensor]:
    return [_extreme(name, op, x, dim, keepdim) for name in ("min", "max")]


@implements(aten.logsumexp.default)
def logsumexp(op: Op, x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    x = op.cast(x)
    largest = over("max", derivatives.stop_gradient(real(x)), dims, True)
    shift = op.cast(select(compare("eq", abs(largest), math.inf), 0, largest))
    result = apply("log", over("add", apply("exp", x - shift), dims, True)) + shift
    return reshape(result, op.shape)
