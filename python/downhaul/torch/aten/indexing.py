"""Reading elements at indices. One that is out of range raises eager's error when it is met."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from downhaul.torch.aten.axes import take, take_along, to_axis, with_axis
from downhaul.torch.aten.requirements import require_kind
from downhaul.torch.registry import Op, aten, delegate, implements
from downhaul.tracing import masks, primitives
from downhaul.tracing.primitives import flat, reshape, transpose
from downhaul.tracing.sizes import (
    BOOL,
    INT64,
    Shape,
    Size,
    common_shape,
    describe,
    is_empty,
    is_inexact,
)
from downhaul.tracing.symbolic import is_surely_less
from downhaul.tracing.tensor import Tensor, broadcast, convert, full, select, size_tensor

type Indices = Sequence[Tensor | None]


def checked(
    index: Tensor, axis: int, size: Size, error: type[Exception] = IndexError, wraps: bool = False
) -> Tensor:
    """Positions on an axis. With `wraps`, negative ones count from its end."""
    index, least = convert(index, INT64), -size if wraps else 0
    bounds = index.bounds
    if is_empty(index.shape):
        return index
    if not (bounds and is_surely_less(least - 1, bounds[0]) and is_surely_less(bounds[1], size)):
        low, high = (primitives.reduce(name, index, range(index.ndim)) for name in ("min", "max"))
        message = f"index {{}} is out of bounds for dimension {axis} with size {{}}"
        worst = select(low < least, low, high)
        primitives.check((low >= least) & (high < size), error, message, worst, size_tensor(size))
    if not wraps or (bounds and is_surely_less(-1, bounds[0])):
        return index
    return select(index < 0, index + size, index)


def is_mask(index: Tensor) -> bool:
    return index.dtype.kind in "bu"


def check_fit(x: Tensor, indices: Indices) -> None:
    """PyTorch's fake ops do not, when they write."""
    axis = 0
    for index in indices:
        covered = index.ndim if index is not None and is_mask(index) else 1
        if axis + covered > x.ndim:
            raise IndexError(f"too many indices for a tensor of dimension {x.ndim}")
        if index is not None and is_inexact(index.dtype):
            raise IndexError(f"a tensor of {index.dtype} cannot be an index")
        if index is not None and is_mask(index) and index.shape != x.shape[axis : axis + covered]:
            mask, indexed = (describe(each.dtype, each.shape) for each in (index, x))
            raise IndexError(f"the mask {mask} does not match {indexed} at dimension {axis}")
        axis += covered


class Subscript(NamedTuple):
    """`x[indices]`, as a gather from the leading axes of a transposed `x`."""

    # Puts the indexed axes first.
    order: list[int]
    places: list[Tensor]
    # Takes the axes of the gather to those of eager's result.
    result_order: list[int]
    gathered_shape: Shape


def axes_before(indexed: Collection[int]) -> int:
    """The indices' axes stand where the indexed ones did if those are adjacent, and else first."""
    return min(indexed) if max(indexed) - min(indexed) < len(indexed) else 0


def subscript(op: Op, x: Tensor, indices: Indices) -> Subscript:
    by_axis: list[Tensor | None] = []
    for index in indices:
        if index is not None and is_mask(index):
            by_axis += masks.pick(convert(index, BOOL), op.data_size).coordinates()
        else:
            by_axis.append(index)
    given = {axis: index for axis, index in enumerate(by_axis) if index is not None}
    shape = common_shape((index.shape for index in given.values()), IndexError)
    if shape is None:
        raise IndexError("the indices cannot be broadcast together")
    others = [axis for axis in range(x.ndim) if axis not in given]
    # Eager checks an index only as it moves an element, unless the axis has none.
    has_empty_rows = is_empty(x.shape) and not is_empty(tuple(x.shape[k] for k in given))
    is_unused = is_empty(shape) or has_empty_rows
    places = [
        broadcast(index if is_unused else checked(index, k, x.shape[k], wraps=True), shape)
        for k, index in given.items()
    ]
    before = axes_before(given)
    result_order = list(range(len(shape), len(shape) + len(others)))
    result_order[before:before] = range(len(shape))
    gathered_shape = (*shape, *(x.shape[axis] for axis in others))
    return Subscript([*given, *others], places, result_order, gathered_shape)


@implements(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(op: Op, x: Tensor, indices: Indices) -> Tensor:
    first = indices[0]
    if len(indices) == 1 and first is not None and is_mask(first):
        return masks.pick(convert(first, BOOL), op.data_size).take(x)
    found = subscript(op, x, indices)
    if is_empty(x.shape) or is_empty(found.gathered_shape):
        return transpose(full(found.gathered_shape, 0, x.dtype), found.result_order)
    return transpose(primitives.gather(transpose(x, found.order), found.places), found.result_order)


@implements(aten.index_select.default)
def index_select(op: Op, x: Tensor, dim: Size, index: Tensor) -> Tensor:
    require_kind(op, index.dtype, "i")
    source, axis = with_axis(x), to_axis(dim, x.ndim)
    result = take(source, axis, checked(flat(index), axis, source.shape[axis]))
    return result if x.shape else reshape(result, op.shape)


@implements(aten.gather.default)
def gather(op: Op, x: Tensor, dim: Size, index: Tensor) -> Tensor:
    x, axis = with_axis(x), to_axis(dim, x.ndim)
    places = checked(with_axis(index), axis, x.shape[axis], RuntimeError)
    return reshape(take_along(x, axis, places), index.shape)


@implements(aten.take.default)
def take_flat(op: Op, x: Tensor, index: Tensor) -> Tensor:
    x = flat(x)
    return reshape(take(x, 0, checked(flat(index), 0, x.shape[0], wraps=True)), index.shape)


delegate(aten._unsafe_masked_index, aten._unsafe_masked_index_put_accumulate)
