"""Sorting, order statistics, and searching what is sorted. NaN is larger than any number."""

from collections.abc import Callable
from functools import partial

from downhaul.torch.aten.axes import (
    flipped,
    moved,
    reduced,
    take_along,
    to_axis,
    unsqueezed,
    with_axis,
)
from downhaul.torch.aten.indexing import checked
from downhaul.torch.aten.requirements import require_kind
from downhaul.torch.registry import Op, Scalar, as_tensor, aten, implements
from downhaul.tracing import derivatives, primitives
from downhaul.tracing.decompositions import arg_extreme
from downhaul.tracing.primitives import argsort, flat, iota, narrow, reshape
from downhaul.tracing.sizes import BOOL, INT64, Size, element_count, is_empty, is_inexact, is_one
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, apply, compare, convert, full, is_nan, select

# Up to this many elements, comparing with each is faster than a search.
_FEW = 16
# No tensor has more elements than there are addresses.
_MOST_BITS = 48


def order_of(lanes: Tensor, descending: bool = False) -> Tensor:
    """The stable order of the last axis."""
    if not descending:
        return argsort(lanes)
    last = [lanes.ndim - 1]
    return -flipped(argsort(flipped(lanes, last)), last) + (lanes.shape[-1] - 1)


def _in_lanes(lanes: Tensor, places: Tensor) -> Tensor:
    return take_along(lanes, lanes.ndim - 1, places)


def _chosen(op: Op, x: Tensor, dim: Size, choose: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """Values and their positions, which `choose` finds on the last axis of what it is given."""
    require_kind(op, x.dtype, "biuf")
    if is_empty(op.shape):
        return [full(each.shape, 0, each.dtype) for each in op.results]
    axis = to_axis(dim, x.ndim)
    lanes = moved(with_axis(x), axis, -1)
    if is_empty(lanes.shape):
        raise IndexError(f"{op.name}: dimension {axis} has no elements")
    places = choose(lanes)
    both = _in_lanes(lanes, places), places
    return [reshape(moved(each, -1, axis), op.shape) for each in both]


@implements(aten.sort.default, aten.sort.stable)
def sort(
    op: Op, x: Tensor, dim: Size, descending: bool, stable: bool | None = None
) -> list[Tensor]:
    return _chosen(op, x, dim, partial(order_of, descending=descending))


@implements(aten.topk.default)
def topk(op: Op, x: Tensor, k: Size, dim: Size, largest: bool, is_sorted: bool) -> list[Tensor]:
    require_kind(op, x.dtype, "iuf")

    def choose(lanes: Tensor) -> Tensor:
        if is_one(k) and largest:
            return unsqueezed(arg_extreme("max", lanes, lanes.ndim - 1), -1)
        return narrow(order_of(lanes, largest), lanes.ndim - 1, 0, k)

    return _chosen(op, x, dim, choose)


@implements(aten.kthvalue.default)
def kthvalue(op: Op, x: Tensor, k: Size, dim: Size, keepdim: bool) -> list[Tensor]:
    return _chosen(op, x, dim, lambda lanes: narrow(argsort(lanes), lanes.ndim - 1, k - 1, 1))


def _middle(ignores_nan: bool, lanes: Tensor) -> Tensor:
    """Of two the lower. The first NaN comes right after all numbers."""
    numbers = reduced("add", convert(~is_nan(lanes), INT64), [lanes.ndim - 1])
    rank = apply("shr", apply("max", numbers - 1, 0), 1)
    if not ignores_nan:
        rank = select(numbers < lanes.shape[-1], numbers, rank)
    return _in_lanes(argsort(lanes), rank)


def _median_along(ignores_nan: bool, op: Op, x: Tensor, dim: Size, keepdim: bool) -> list[Tensor]:
    return _chosen(op, x, dim, partial(_middle, ignores_nan))


def _median(ignores_nan: bool, op: Op, x: Tensor) -> Tensor:
    """Equal elements share the gradient."""
    x = flat(x)
    if is_empty(x.shape):
        return as_tensor(float("nan"), x.dtype)
    value = reshape(_in_lanes(x, _middle(ignores_nan, x)), ())
    if not is_inexact(x.dtype):
        return value

    def rule(values: derivatives.Tensors, cotangents: derivatives.Tensors) -> list[Tensor]:
        ties = op.cast(compare("eq", x, values[0]) | (is_nan(x) & is_nan(values[0])))
        return [convert(ties * op.cast(cotangents[0]) / reduced("add", ties, [0]), x.dtype)]

    return derivatives.by_rule(lambda _: [derivatives.stop_gradient(value)], rule, x)[0]


for _packet, _ignores_nan in ((aten.median, False), (aten.nanmedian, True)):
    implements(_packet.default)(partial(_median, _ignores_nan))
    implements(_packet.dim)(partial(_median_along, _ignores_nan))


def starts_of_runs(lanes: Tensor) -> Tensor:
    """Whether each element differs from the one before it on the last axis."""
    places = iota(lanes.shape[-1])
    before = apply("max", places - 1, full(lanes.shape, 0, INT64))
    return compare("ne", lanes, _in_lanes(lanes, before)) | compare("eq", places, 0)


@implements(aten.mode.default)
def mode(op: Op, x: Tensor, dim: Size, keepdim: bool) -> list[Tensor]:
    def last_of_longest_run(lanes: Tensor) -> Tensor:
        order, places, last = argsort(lanes), iota(lanes.shape[-1]), lanes.ndim - 1
        starts = select(starts_of_runs(_in_lanes(lanes, order)), places, 0)
        lengths = places - primitives.cumulative(starts, "max", last)
        return _in_lanes(order, unsqueezed(arg_extreme("max", lengths, last), -1))

    return _chosen(op, x, dim, last_of_longest_run)


def bisect(table: Tensor, values: Tensor, right: bool) -> Tensor:
    """Where values go in a sorted vector, or in the matching lanes of a larger table."""
    size, shape = table.shape[-1], values.shape
    if table.ndim == 1:
        values = flat(values)
    low, high, step = full(values.shape, 0, INT64), full(values.shape, size, INT64), 0
    while step < _MOST_BITS and (depends_on_data(size) or 2**step <= size):
        middle, step = apply("shr", low + high, 1), step + 1
        probe = _in_lanes(table, apply("min", middle, size - 1))
        is_later = ~compare("gt" if right else "ge", probe, values) & (low < high)
        low, high = select(is_later, middle + 1, low), select(is_later, high, middle)
    return reshape(low, shape)


@implements(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    op: Op,
    table: Tensor,
    values: Scalar,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
    out_int32: bool = False,
) -> Tensor:
    if sorter is not None:
        table = _in_lanes(table, checked(sorter, table.ndim - 1, table.shape[-1], RuntimeError))
    dtype = op.promoted()
    return bisect(convert(table, dtype), as_tensor(values, dtype), right or side == "right")


@implements(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(op: Op, values: Scalar, edges: Tensor, right: bool, out_int32: bool) -> Tensor:
    return searchsorted(op, edges, values, right)


@implements(aten.isin)
def isin(op: Op, elements: Scalar, tests: Scalar, invert: bool, assume_unique: bool) -> Tensor:
    values, table = (as_tensor(each, op.promoted()) for each in (elements, tests))
    size, table = element_count(table.shape), flat(table)
    if type(size) is not int or size <= _FEW:
        found = primitives.reduce(
            "max", compare("eq", unsqueezed(values, -1), table), [values.ndim]
        )
    else:
        # A NaN would mislead the search. The least element may take its place.
        table = _in_lanes(table, argsort(table))
        table = select(is_nan(table), narrow(table, 0, 0, 1), table)
        table = _in_lanes(table, argsort(table))
        rank = apply("min", bisect(table, flat(values), right=False), size - 1)
        found = compare("eq", reshape(_in_lanes(table, rank), values.shape), values)
    return found ^ full((), invert, BOOL)
