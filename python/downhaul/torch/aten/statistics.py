"""Variances, norms and distances. Where one is 0, so is its gradient."""

import math
from functools import partial

from downhaul.torch.aten.arithmetic import literal
from downhaul.torch.aten.axes import take, to_axis, unsqueezed
from downhaul.torch.aten.reductions import Dims, count_over, over
from downhaul.torch.aten.requirements import require_kind
from downhaul.torch.registry import Op, Scalar, as_tensor, aten, implements, widened
from downhaul.tracing import derivatives
from downhaul.tracing.primitives import iota, reshape
from downhaul.tracing.sizes import FLOAT64, INT64, Size, is_complex
from downhaul.tracing.tensor import (
    Tensor,
    apply,
    compare,
    convert,
    scalar,
    select,
    squared_magnitude,
)


@implements(aten.var_mean.correction)
def var_mean(
    op: Op, x: Tensor, dims: Dims, correction: Scalar | None, keepdim: bool
) -> tuple[Tensor, Tensor]:
    require_kind(op, x.dtype, "fc")
    x = convert(x, widened(x.dtype))
    mean = over("add", x, dims, True) / count_over(x, dims, x.dtype)
    sums = over("add", squared_magnitude(x - mean), dims, keepdim)
    lost = as_tensor(1 if correction is None else correction, sums.dtype)
    freedom = apply("max", count_over(x, dims, sums.dtype) - lost, 0)
    return sums / freedom, reshape(mean, sums.shape)


@implements(aten.std_mean.correction)
def std_mean(
    op: Op, x: Tensor, dims: Dims, correction: Scalar | None, keepdim: bool
) -> tuple[Tensor, Tensor]:
    variance, mean = var_mean(op, x, dims, correction, keepdim)
    return derivatives.length(variance), mean


@implements(aten.var.correction)
def var(op: Op, x: Tensor, dims: Dims, correction: Scalar | None, keepdim: bool) -> Tensor:
    return var_mean(op, x, dims, correction, keepdim)[0]


@implements(aten.std.correction)
def std(op: Op, x: Tensor, dims: Dims, correction: Scalar | None, keepdim: bool) -> Tensor:
    return std_mean(op, x, dims, correction, keepdim)[0]


def _norm(op: Op, x: Tensor, order: Scalar, dims: Dims, keepdim: bool) -> Tensor:
    if (p := literal(order)) is None:
        raise op.refusal("with an order that is computed")
    x = x if is_complex(x.dtype) else op.cast(x)
    if p == 2:
        return derivatives.length(over("add", op.cast(squared_magnitude(x)), dims, keepdim))
    sizes = op.cast(abs(x))
    if abs(p) == math.inf:
        return over("max" if p > 0 else "min", sizes, dims, keepdim)
    if p in (0, 1):
        return over("add", sizes if p else op.cast(compare("ne", x, 0)), dims, keepdim)
    sums = over("add", apply("pow", sizes, p), dims, keepdim)
    return derivatives.flat_at_zero(partial(_root, p), sums)


def _root(degree: float, x: Tensor) -> Tensor:
    return apply("pow", x, 1 / degree)


@implements(aten.linalg_vector_norm.default, aten.norm.ScalarOpt_dim, aten.norm.Scalar)
@implements(aten.norm.ScalarOpt_dtype, aten.norm.ScalarOpt_dim_dtype)
def vector_norm(
    op: Op, x: Tensor, order: Scalar | None, dims: Dims = None, keepdim: bool = False
) -> Tensor:
    return _norm(op, x, 2 if order is None else order, dims, keepdim)


@implements(aten.dist.default)
def dist(op: Op, x: Tensor, y: Tensor, order: Scalar) -> Tensor:
    dtype = widened(op.promoted())
    return _norm(op, convert(x, dtype) - convert(y, dtype), order, None, False)


@implements(aten.renorm.default)
def renorm(op: Op, x: Tensor, order: Scalar, dim: Size, limit: Scalar) -> Tensor:
    others = [axis for axis in range(x.ndim) if axis != to_axis(dim, x.ndim)]
    norms, limit = _norm(op, x, order, others, True), op.cast(limit)
    return op.cast(x) * select(norms > limit, limit / (norms + 1e-7), 1)


@implements(aten._cdist_forward.default, aten._euclidean_dist.default)
def cdist(op: Op, x: Tensor, y: Tensor, order: Scalar = 2, mode: Size | None = None) -> Tensor:
    return _norm(op, unsqueezed(op.cast(x), -2) - unsqueezed(op.cast(y), -3), order, -1, False)


@implements(aten._pdist_forward.default)
def pdist(op: Op, x: Tensor, order: Scalar) -> Tensor:
    # Counted from the last, pair k is in the row r for which r * (r + 1) / 2 <= k.
    pairs, last = op.shape[0], scalar(x.shape[0] - 1, INT64)
    k = -iota(pairs) + (pairs - 1)
    r = convert((apply("sqrt", convert(k, FLOAT64) * 8 + 1) - 1) / 2, INT64)
    first, second = last - 1 - r, last - k + apply("shr", r * (r + 1), 1)
    return _norm(op, take(op.cast(x), 0, first) - take(op.cast(x), 0, second), order, -1, False)
