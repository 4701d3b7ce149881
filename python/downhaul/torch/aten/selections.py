"""Ops whose results have a size that depends on data."""

from typing import Any

import torch

from downhaul.torch.aten.axes import moved, take, to_axis, unsqueezed
from downhaul.torch.aten.requirements import require, require_kind
from downhaul.torch.aten.sorting import starts_of_runs
from downhaul.torch.registry import Op, aten, composite, implements
from downhaul.tracing import masks, primitives
from downhaul.tracing.primitives import (
    argsort,
    concat,
    cumulative,
    flat,
    iota,
    narrow,
    reduce,
    reshape,
)
from downhaul.tracing.sizes import BOOL, FLOAT32, FLOAT64, INT64, Size, element_count, is_empty
from downhaul.tracing.tensor import Tensor, apply, compare, convert, full, select


@implements(aten.nonzero.default)
def nonzero(op: Op, x: Tensor) -> Tensor:
    picked = masks.pick(convert(x, BOOL), op.data_size)
    if not x.shape:
        return full((picked.size, 0), 0, INT64)
    return concat([unsqueezed(each, 1) for each in picked.coordinates()], 1)


@implements(aten.nonzero_static.default)
def nonzero_static(op: Op, x: Tensor, size: Size, fill_value: Size) -> Tensor:
    if not x.shape or is_empty(x.shape):
        return full(op.shape, fill_value, INT64)
    mask = convert(x, BOOL)
    ranks = cumulative(convert(flat(mask), INT64), "add", 0) - 1
    # The others all go to one place past the end.
    places = select(flat(mask), apply("min", ranks, size), size)
    found = primitives.scatter(full((size + 1,), -1, INT64), [places], iota(ranks.shape[0]))
    found = narrow(found, 0, 0, size)
    columns = masks.Picked(mask, found).coordinates()
    return concat([unsqueezed(select(found < 0, fill_value, each), 1) for each in columns], 1)


@composite(aten.masked_select.default)
def masked_select(x: Any, mask: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@implements(aten.repeat_interleave.Tensor)
def repeat_interleave(op: Op, counts: Tensor, output_size: Size | None) -> Tensor:
    counts = convert(counts, INT64)
    total = masks.checked_total(counts, RuntimeError)
    if output_size is None:
        return masks.repeated_positions(counts, op.data_size(total))
    message = "repeat_interleave: the counts add up to {}, which is not output_size"
    primitives.check(compare("eq", total, output_size), RuntimeError, message, total)
    return masks.repeated_positions(counts, output_size)


def _distinct(op: Op, x: Tensor, axis: int, sorts: bool) -> list[Tensor]:
    """The slices that differ from the one before, which of them each slice is, and their counts."""
    length = x.shape[axis]
    if is_empty((length,)):
        return [x, full((0,), 0, INT64), full((0,), 0, INT64)]
    others = element_count(x.shape[:axis] + x.shape[axis + 1 :])
    lanes, order = reshape(moved(x, axis, -1), (others, length)), iota(length)
    for lane in reversed(range(int(others) if sorts else 0)):
        order = take(order, 0, argsort(take(flat(narrow(lanes, 0, lane, 1)), 0, order)))
    is_new = reduce("max", starts_of_runs(take(lanes, 1, order)), [0])
    starts = masks.pick(is_new, op.data_size).positions
    ranks = cumulative(convert(is_new, INT64), "add", 0) - 1
    return [
        take(x, axis, take(order, 0, starts)),
        primitives.scatter(full((length,), 0, INT64), [order], ranks),
        primitives.scatter(full(starts.shape, 0, INT64), [ranks], full((length,), 1, INT64), "add"),
    ]


def _unique(
    op: Op, x: Tensor, dim: Size | None, sorts: bool, gives_inverse: bool, gives_counts: bool
) -> list[Tensor]:
    if dim is None:
        values, inverse, counts = _distinct(op, flat(x), 0, sorts)
        inverse = reshape(inverse, x.shape)
    else:
        values, inverse, counts = _distinct(op, x, to_axis(dim, x.ndim), sorts)
    # Along an axis, the CPU's kernel gives both even if it is not asked to.
    gives_both, nothing = dim is not None and op.fakes["self"].is_cpu, full((0,), 0, INT64)
    return [
        values,
        inverse if gives_inverse or gives_both else nothing,
        counts if gives_counts or gives_both else nothing,
    ]


@implements(aten._unique2.default)
def unique(op: Op, x: Tensor, is_sorted: bool, inverse: bool, counts: bool) -> list[Tensor]:
    return _unique(op, x, None, True, inverse, counts)


@implements(aten.unique_dim.default)
def unique_dim(
    op: Op, x: Tensor, dim: Size, is_sorted: bool, inverse: bool, counts: bool
) -> list[Tensor]:
    return _unique(op, x, dim, True, inverse, counts)


@implements(aten.unique_consecutive.default)
def unique_consecutive(
    op: Op, x: Tensor, inverse: bool, counts: bool, dim: Size | None
) -> list[Tensor]:
    if dim == -1:
        raise op.refusal("with dim=-1, for which PyTorch infers a wrong shape; count from 0")
    return _unique(op, x, dim, False, inverse, counts)


@implements(aten.bincount.default)
def bincount(op: Op, x: Tensor, weights: Tensor | None, least: Size) -> Tensor:
    require_kind(op, x.dtype, "iu")
    require(op, x.ndim == 1 and (weights is None or weights.shape == x.shape), "equal vectors")
    x = convert(x, INT64)
    primitives.check(x >= 0, RuntimeError, "bincount takes no negative numbers")
    size = op.data_size(apply("max", apply("max", reduce("max", x, [0]), -1) + 1, least))
    terms = full(x.shape, 1, INT64) if weights is None else weights
    if terms.dtype != FLOAT32 and weights is not None:
        terms = convert(terms, FLOAT64)
    return primitives.scatter(full((size,), 0, terms.dtype), [x], terms, "add")
