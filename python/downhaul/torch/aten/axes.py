"""Moving along one axis of a tensor. As in PyTorch, a tensor of rank 0 has an axis of size 1."""

from collections.abc import Sequence

from downhaul.tracing import primitives, views
from downhaul.tracing.decompositions import kept_shape
from downhaul.tracing.layout import inverse
from downhaul.tracing.primitives import iota, reshape, transpose
from downhaul.tracing.sizes import Shape, Size, is_empty
from downhaul.tracing.tensor import Tensor, broadcast, full


def to_axis(dim: Size, rank: int) -> int:
    count = max(rank, 1)
    if not -count <= dim < count:
        raise IndexError(f"dimension {dim} is out of range for a tensor that has {rank}")
    return int(dim) % count


def to_axes(dims: Size | Sequence[Size] | None, rank: int) -> list[int]:
    """None and an empty list both mean all."""
    listed = dims if dims is None or isinstance(dims, Sequence) else [dims]
    if not listed or not rank:
        return list(range(rank))
    return sorted(to_axis(dim, rank) for dim in listed)


def with_axis(x: Tensor) -> Tensor:
    return x if x.shape else reshape(x, (1,))


def resized(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def unsqueezed(x: Tensor, axis: int) -> Tensor:
    axis = to_axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(to_axis(destination, x.ndim), order.pop(source))
    return transpose(x, order)


def flipped(x: Tensor, axes: Sequence[int]) -> Tensor:
    if is_empty(x.shape):
        return x
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(x.shape)]
    steps = [-1 if axis in axes else 1 for axis in range(x.ndim)]
    return views.sliced(starts, x.shape, steps).of_tensor(x)


def reduced(combiner: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Keeps the axes, so that the result broadcasts against `x`."""
    return reshape(primitives.reduce(combiner, x, axes), kept_shape(x.shape, axes))


def positions(shape: Shape, axis: int) -> Tensor:
    """Each element's index on an axis. It broadcasts to the shape."""
    return iota(shape[axis], len(shape) - axis - 1)


def coordinates(index: Tensor, axis: int) -> list[Tensor]:
    """The places that `torch.gather` and `torch.scatter` mean by an index."""
    return [
        index if each == axis else broadcast(positions(index.shape, each), index.shape)
        for each in range(index.ndim)
    ]


def take_along(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """`torch.gather`, for an index that is in range."""
    if is_empty(x.shape) or is_empty(index.shape):
        return full(index.shape, 0, x.dtype)
    return primitives.gather(x, coordinates(index, axis))


def take(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """`torch.index_select`, with all the axes of an index, which is clamped, in place of one."""
    if is_empty(x.shape) or is_empty(index.shape):
        return full((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]), 0, x.dtype)
    order = [*range(axis, axis + index.ndim), *range(axis)]
    picked = primitives.gather(moved(x, axis, 0), [index])
    return transpose(picked, inverse([*order, *range(len(order), picked.ndim)]))
