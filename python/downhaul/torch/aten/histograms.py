"""Counts of elements in bins."""

import math

from downhaul.torch.aten.creation import evenly_spaced
from downhaul.torch.aten.sorting import bisect
from downhaul.torch.registry import Op, Scalar, as_tensor, aten, implements
from downhaul.tracing import derivatives, primitives
from downhaul.tracing.primitives import flat, narrow, reduce
from downhaul.tracing.sizes import FLOAT64, INT64, Size
from downhaul.tracing.tensor import Tensor, apply, compare, convert, full, select


def _range(op: Op, low: Tensor, high: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    is_valid = (low <= high) & (low > -math.inf) & (high < math.inf)
    primitives.check(is_valid, RuntimeError, f"{op.name}: the range is reversed or not finite")
    return select(low < high, low, low - margin), select(low < high, high, high + margin)


def _extent(x: Tensor, if_empty: float) -> tuple[Tensor, Tensor]:
    is_empty = full((), x.shape[0], INT64) < 1
    low, high = reduce("min", x, [0]), reduce("max", x, [0])
    return select(is_empty, 0, low), select(is_empty, if_empty, high)


def _counts(bins: Size, places: Tensor, is_inside: Tensor, weights: Tensor | None) -> Tensor:
    """The last bin has both of its edges."""
    terms = full(places.shape, 1, FLOAT64) if weights is None else convert(flat(weights), FLOAT64)
    places = select(is_inside, apply("min", places, bins - 1), 0)
    terms = select(is_inside, derivatives.stop_gradient(terms), 0)
    return primitives.scatter(full((bins,), 0, FLOAT64), [places], terms, "add")


@implements(aten.histc.default)
def histc(op: Op, x: Tensor, bins: Size, low: Scalar, high: Scalar) -> Tensor:
    x, low, high = derivatives.stop_gradient(op.cast(flat(x))), op.cast(low), op.cast(high)
    is_given, (least, most) = compare("ne", low, high), _extent(x, 0)
    low, high = _range(op, select(is_given, low, least), select(is_given, high, most), 1)
    places = convert((x - low) * op.cast(bins) / (high - low), INT64)
    return _counts(bins, places, (x >= low) & (x <= high), None)


@implements(aten.histogram.bin_ct, aten.histogram.bins_tensor)
def histogram(
    op: Op,
    x: Tensor,
    bins: Size | Tensor,
    weight: Tensor | None,
    density: bool,
    range: list[Scalar] | None = None,
) -> tuple[Tensor, Tensor]:
    x = derivatives.stop_gradient(flat(x))
    if isinstance(bins, Tensor):
        edges, bins = derivatives.stop_gradient(bins), bins.shape[0] - 1
    else:
        low, high = _extent(x, 1) if range is None else (as_tensor(each, x.dtype) for each in range)
        edges = evenly_spaced(*_range(op, low, high, 0.5), bins + 1)
    is_inside = (x >= narrow(edges, 0, 0, 1)) & (x <= narrow(edges, 0, bins, 1))
    counts = _counts(bins, bisect(edges, x, right=True) - 1, is_inside, weight)
    if density:
        widths = narrow(edges, 0, 1, bins) - narrow(edges, 0, 0, bins)
        counts = counts / reduce("add", counts, [0]) / convert(widths, FLOAT64)
    return convert(counts, x.dtype), edges
