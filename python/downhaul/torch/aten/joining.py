"""Ops that copy tensors into a new arrangement."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from downhaul.torch.aten.axes import flipped, take, to_axis, unsqueezed
from downhaul.torch.aten.requirements import require
from downhaul.torch.registry import Op, Scalar, as_tensor, aten, composite, delegate, implements
from downhaul.tracing import windows
from downhaul.tracing.primitives import concat, flat, iota, narrow, reshape
from downhaul.tracing.sizes import Shape, Size, is_empty, is_one
from downhaul.tracing.symbolic import same
from downhaul.tracing.tensor import Tensor, apply, broadcast, convert, full


@implements(aten.cat.default)
def cat(op: Op, parts: Sequence[Tensor], dim: Size) -> Tensor:
    # An empty vector may stand among parts of any rank, and has any axis.
    if is_empty(op.shape):
        return full(op.shape, 0, op.dtype)
    rank = max(part.ndim for part in parts)
    filled = [convert(part, op.dtype) for part in parts if part.ndim == rank]
    return concat(filled, to_axis(dim, rank))


@implements(aten.stack.default)
def stack(op: Op, parts: Sequence[Tensor], dim: Size) -> Tensor:
    return cat(op, [unsqueezed(part, int(dim)) for part in parts], dim)


@implements(aten.flip.default)
def flip(op: Op, x: Tensor, dims: Sequence[Size]) -> Tensor:
    return flipped(x, [to_axis(dim, x.ndim) for dim in dims]) if x.shape else x


@implements(aten.roll.default)
def roll(op: Op, x: Tensor, shifts: Sequence[Size], dims: Sequence[Size]) -> Tensor:
    if is_empty(x.shape):
        return x
    rolled = x if dims and x.shape else flat(x)
    for shift, dim in zip(shifts, dims or [0], strict=True):
        axis = to_axis(dim, rolled.ndim)
        size = rolled.shape[axis]
        if type(size) is not int or type(shift) is not int:
            rolled = take(rolled, axis, apply("mod", iota(size) - shift, size))
        else:
            cut = -shift % size
            parts = narrow(rolled, axis, cut, size - cut), narrow(rolled, axis, 0, cut)
            rolled = concat(parts, axis)
    return reshape(rolled, x.shape)


@implements(aten.repeat.default)
def repeat(op: Op, x: Tensor, counts: Sequence[Size]) -> Tensor:
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    spread: Shape = ()
    stretched: Shape = ()
    for count, size in zip(counts, sizes, strict=True):
        spread += (size,) if is_one(count) else (1, size)
        stretched += (size,) if is_one(count) else (count, size)
    return reshape(broadcast(reshape(x, spread), stretched), op.shape)


def _margins(padding: Sequence[Size], rank: int) -> list[tuple[Size, Size]]:
    """For each axis. PyTorch lists the last axis first."""
    given = list(zip(padding[::2], padding[1::2], strict=True))
    return [(0, 0)] * (rank - len(given)) + given[::-1]


@implements(aten.constant_pad_nd.default)
def constant_pad(op: Op, x: Tensor, padding: Sequence[Size], value: Scalar) -> Tensor:
    margins = _margins(padding, x.ndim)
    for size, margin in zip(x.shape, margins, strict=True):
        cropped = [-each for each in margin if each < 0]
        require(op, not cropped or sum(cropped) <= size, "to crop no more than an axis has")
    return windows.pad(x, margins, as_tensor(value, x.dtype))


def _reflected(places: Tensor, last: Size) -> Tensor:
    return -abs(abs(places) - last) + last


def _replicated(places: Tensor, last: Size) -> Tensor:
    return apply("min", apply("max", places, 0), last)


def _pad_from_inside(
    source: Callable[[Tensor, Size], Tensor], op: Op, x: Tensor, padding: Sequence[Size]
) -> Tensor:
    for axis, (before, after) in enumerate(_margins(padding, x.ndim)):
        if not (same(before, 0) and same(after, 0)):
            x = take(x, axis, source(iota(op.shape[axis]) - before, x.shape[axis] - 1))
    return x


for _rank in (1, 2, 3):
    for _kind, _source in (("reflection", _reflected), ("replication", _replicated)):
        _overload = getattr(aten, f"{_kind}_pad{_rank}d").default
        implements(_overload)(partial(_pad_from_inside, _source))


def _replacing(view: Callable[..., Any], x: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    result = x.clone()
    view(result, *args, **kwargs).copy_(source)
    return result


composite(aten.slice_scatter.default)(partial(_replacing, aten.slice.Tensor))
composite(aten.select_scatter.default)(partial(_replacing, aten.select.int))
composite(aten.diagonal_scatter.default)(partial(_replacing, aten.diagonal.default))


@composite(aten.as_strided_scatter.default)
def as_strided_scatter(x: Any, source: Any, *view: Any) -> Any:
    # A clone of anything else has memory of another shape.
    if x._base is not None or not x.is_contiguous() or x.storage_offset() != 0:
        return NotImplemented
    return _replacing(aten.as_strided.default, x, source, *view)


@composite(aten.narrow_copy.default)
def narrow_copy(x: Any, dim: int, start: Any, length: Any) -> Any:
    return x.narrow(dim, start, length)


@composite(aten.diag_embed.default)
def diag_embed(x: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    size = x.shape[-1] + abs(offset)
    result = x.new_zeros((*x.shape[:-1], size, size))
    result.diagonal(offset, -2, -1).copy_(x)
    return result.movedim((-2, -1), (dim1, dim2)).contiguous()


delegate(aten.block_diag, aten.rot90, aten.trace, aten._chunk_cat)
delegate(aten.tril_indices, aten.triu_indices)
