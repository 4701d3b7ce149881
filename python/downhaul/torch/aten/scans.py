"""Each element combined with all that precede it on an axis."""

from functools import partial

from downhaul.torch.aten.axes import positions, take_along, to_axis
from downhaul.torch.aten.reductions import summands
from downhaul.torch.registry import Op, aten, implements
from downhaul.tracing import derivatives, primitives
from downhaul.tracing.decompositions import log_add_exp
from downhaul.tracing.primitives import concat, narrow
from downhaul.tracing.sizes import BOOL, FLOAT32, FLOAT64, INT64, Size, is_empty
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, compare, convert, full, is_nan, select


def _running(combiner: str, op: Op, x: Tensor, dim: Size) -> Tensor:
    x = summands(op, x)
    # In float32, the error would grow with the length. Eager's does not.
    x = convert(x, FLOAT64 if op.dtype == FLOAT32 else INT64 if x.dtype == BOOL else x.dtype)
    return primitives.cumulative(x, combiner, to_axis(dim, x.ndim)) if x.shape else x


implements(aten.cumsum.default)(partial(_running, "add"))
implements(aten.cumprod.default)(partial(_running, "mul"))


def _running_extreme(combiner: str, op: Op, x: Tensor, dim: Size) -> tuple[Tensor, Tensor]:
    """The last of a tie gives the position, and has the gradient."""
    if not x.shape or is_empty(x.shape):
        return x, full(x.shape, 0, INT64)
    axis = to_axis(dim, x.ndim)
    values = primitives.cumulative(x, combiner, axis)
    leads = compare("eq", x, values) | is_nan(x)
    places = primitives.cumulative(select(leads, positions(x.shape, axis), 0), "max", axis)
    return take_along(x, axis, places) if derivatives.is_wanted() else values, places


implements(aten.cummax.default)(partial(_running_extreme, "max"))
implements(aten.cummin.default)(partial(_running_extreme, "min"))


@implements(aten.logcumsumexp.default, aten._logcumsumexp.default)
def logcumsumexp(op: Op, x: Tensor, dim: Size) -> Tensor:
    """Combines each element with the one 1, 2, 4, ... places before it."""
    x, axis, gap = op.cast(x), to_axis(dim, x.ndim), 1
    length = x.shape[axis] if x.shape else 1
    if depends_on_data(length):
        raise op.refusal("along an axis whose size depends on data")
    while gap < length:
        later = log_add_exp(narrow(x, axis, 0, length - gap), narrow(x, axis, gap, length - gap))
        x, gap = concat([narrow(x, axis, 0, gap), later], axis), 2 * gap
    return x
