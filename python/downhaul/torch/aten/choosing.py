"""Ops that give each element of one operand or another, which then gets its gradient."""

from functools import partial

import torch

from downhaul.torch.aten.arithmetic import on_parts
from downhaul.torch.aten.axes import positions
from downhaul.torch.aten.logic import equals_infinity
from downhaul.torch.registry import Op, Scalar, as_tensor, aten, implements
from downhaul.torch.values.dtypes import to_torch
from downhaul.tracing import derivatives
from downhaul.tracing.sizes import BOOL, Size, is_float, is_inexact
from downhaul.tracing.tensor import Tensor, apply, compare, convert, is_nan, select


@implements(aten.where.self)
def where(op: Op, condition: Tensor, x: Scalar, y: Scalar) -> Tensor:
    return select(convert(condition, BOOL), as_tensor(x, op.dtype), as_tensor(y, op.dtype))


@implements(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(op: Op, x: Tensor, mask: Tensor, value: Scalar) -> Tensor:
    return where(op, mask, value, x)


@implements(aten.maximum.default)
def maximum(op: Op, x: Tensor, y: Tensor) -> Tensor:
    return apply("max", op.cast(x), op.cast(y))


@implements(aten.minimum.default)
def minimum(op: Op, x: Tensor, y: Tensor) -> Tensor:
    return apply("min", op.cast(x), op.cast(y))


def _ignoring_nan(keeps: str, op: Op, x: Tensor, y: Tensor) -> Tensor:
    x, y = op.cast(x), op.cast(y)
    return select(compare(keeps, x, y) | is_nan(y), x, y)


implements(aten.fmax.default)(partial(_ignoring_nan, "ge"))
implements(aten.fmin.default)(partial(_ignoring_nan, "le"))


def _bounded(name: str, x: Tensor, bound: Tensor) -> Tensor:
    """The "max" or "min". At a tie `x` has all of the gradient, and beside a NaN neither has."""
    result = apply(name, bound, x)
    if not (derivatives.is_wanted() and is_float(x.dtype)):
        return result
    keeps, yields = (x >= bound, x < bound) if name == "max" else (x <= bound, x > bound)
    return select(keeps, x, select(yields, bound, derivatives.stop_gradient(result)))


@implements(aten.clamp.default, aten.clamp.Tensor)
def clamp(op: Op, x: Tensor, low: Scalar | None, high: Scalar | None) -> Tensor:
    x = op.cast(x)
    if low is not None:
        low = op.cast(low)
        if high is not None:
            low = derivatives.only_where(low < op.cast(high), low)
        x = _bounded("max", x, low)
    return x if high is None else _bounded("min", x, op.cast(high))


@implements(aten.clamp_min.default, aten.clamp_min.Tensor)
def clamp_min(op: Op, x: Tensor, low: Scalar) -> Tensor:
    return clamp(op, x, low, None)


@implements(aten.clamp_max.default, aten.clamp_max.Tensor)
def clamp_max(op: Op, x: Tensor, high: Scalar) -> Tensor:
    return clamp(op, x, None, high)


@implements(aten.heaviside.default)
def heaviside(op: Op, x: Tensor, at_zero: Tensor) -> Tensor:
    return where(op, compare("eq", x, 0), at_zero, x > 0)


@implements(aten.nan_to_num.default)
def nan_to_num(
    op: Op, x: Tensor, nan: Scalar | None, above: Scalar | None, below: Scalar | None
) -> Tensor:
    def finite(part: Tensor) -> Tensor:
        largest, result = torch.finfo(to_torch(part.dtype)).max, part
        for found, given, default in (
            (is_nan(part), nan, 0),
            (equals_infinity(part), above, largest),
            (equals_infinity(part, -1), below, -largest),
        ):
            value = as_tensor(default if given is None else given, part.dtype)
            result = select(found, value, result)
        return result

    return on_parts(finite, x) if is_inexact(x.dtype) else x


def triangle(keeps: str, x: Tensor, diagonal: Size = 0) -> Tensor:
    """Zeros but where column - row is "le" or "ge" the diagonal."""
    offsets = positions(x.shape, x.ndim - 1) - positions(x.shape, x.ndim - 2)
    return select(compare(keeps, offsets, diagonal), x, 0)


@implements(aten.tril.default)
def tril(op: Op, x: Tensor, diagonal: Size) -> Tensor:
    return triangle("le", x, diagonal)


@implements(aten.triu.default)
def triu(op: Op, x: Tensor, diagonal: Size) -> Tensor:
    return triangle("ge", x, diagonal)
