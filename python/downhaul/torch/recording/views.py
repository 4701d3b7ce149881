"""The ops whose results share memory with their first argument."""

import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

from downhaul.errors import UnsupportedError
from downhaul.locating import locate
from downhaul.torch.registry import aten
from downhaul.torch.values.data_numbers import DataNumber, greatest, least
from downhaul.torch.values.symbols import Symbols, data_size
from downhaul.tracing import layout, primitives
from downhaul.tracing.capture.numbers import as_number
from downhaul.tracing.size_values import to_size
from downhaul.tracing.sizes import Shape, Size, element_count, is_empty, is_one, same_shape
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data, same, symbol
from downhaul.tracing.trace import current_trace
from downhaul.tracing.views import RuntimeIndex, Start

_END = 2**63 - 1


class Viewing(NamedTuple):
    """One call of a view op."""

    symbols: Symbols
    # The fake result, or a list of them.
    result: Any
    # The storage offset that the first argument had.
    offset: Any

    @property
    def shape(self) -> Shape:
        return self.symbols.shape_of(self.result)


VIEWS: dict[OpOverload, Callable[..., Array | list[Array]]] = {}


def view[F: Callable[..., Any]](*ops: OpOverload) -> Callable[[F], F]:
    """Registers a function of the call, the source's array and PyTorch's other arguments."""

    def register(function: F) -> F:
        VIEWS.update(dict.fromkeys(ops, function))
        return function

    return register


@view(aten.alias.default, aten.detach.default, aten.lift_fresh.default, aten.lift.default)
@view(aten._conj.default, aten._neg_view.default)
def _alias(call: Viewing, x: Array) -> Array:
    return x


@view(aten.view.default, aten._unsafe_view.default, aten._reshape_alias.default)
@view(aten.unsqueeze.default)
def _reshape(call: Viewing, x: Array, *_: Any) -> Array:
    return _reshaped(call, x, call.shape)


@view(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def _squeeze(call: Viewing, x: Array, axes: int | Sequence[int] | None = None) -> Array:
    if current_trace().allows_size_one and x.ndim:
        for axis in range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes:
            if not depends_on_data(x.shape[axis]):
                # Guards that the axis stays or goes in every call.
                operator.eq(x.shape[axis], 1)
    return _reshaped(call, x, call.shape)


def _reshaped(call: Viewing, x: Array, shape: Shape) -> Array:
    strides = layout.reshaped_strides(x.shape, x.strides, shape)
    if strides is None:
        if not depends_on_data(*x.shape, *x.strides, *shape):
            # The fake op overlooks some gaps beside an axis of size 1.
            cause = "view size is not compatible with input tensor's size and stride"
            raise locate(RuntimeError(f"{cause}; use .reshape(...) instead"))
        strides = tuple(map(call.symbols.size_of, call.result.stride()))
    return x.reshaped_view(shape, strides)


@view(aten.expand.default)
def _expand(call: Viewing, x: Array, *_: Any) -> Array:
    shape = call.shape
    if same_shape(shape, (1,) * (len(shape) - x.ndim) + x.shape):
        return _reshaped(call, x, shape)
    return x.broadcast(shape)


@view(aten.permute.default)
def _permute(call: Viewing, x: Array, axes: Sequence[int]) -> Array:
    return x.transpose([axis % x.ndim for axis in axes])


@view(aten.transpose.int, aten.t.default)
def _transpose(call: Viewing, x: Array, first: int = 0, second: int = -1) -> Array:
    axes = list(range(x.ndim))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return x.transpose(axes)


def _narrowed(x: Array, axis: int, start: Any, size: Size, step: int = 1) -> Array:
    axis %= x.ndim
    starts: list[Start] = [0] * x.ndim
    if type(start) is DataNumber:
        starts[axis] = RuntimeIndex(start.as_tensor(), to_size(start.as_tensor()))
    elif not same(size, 0):
        starts[axis] = start if type(start) is int else symbol(start, is_size=False)
    is_known = type(start) is not DataNumber and not depends_on_data(start, size, x.shape[axis])
    if is_known and current_trace().allows_size_one and not same(size, 0):
        # PyTorch has taken it for granted that the axis has two elements.
        operator.ge(size, 0)
        operator.lt(start + (size - 1) * step, x.shape[axis])
        operator.ge(start, 0)
    steps = [step if each == axis else 1 for each in range(x.ndim)]
    return x.slice(starts, (*x.shape[:axis], size, *x.shape[axis + 1 :]), steps)


def _length(x: Array, axis: int) -> Any:
    return as_number(x.shape[axis]) if depends_on_data(x.shape[axis]) else x.shape[axis]


def _from_start(position: Any, length: Any) -> Any:
    """A negative position counts from the end."""
    is_negative = position < 0
    if type(is_negative) is DataNumber:
        return position + is_negative * length
    return position + length if is_negative else position


@view(aten.slice.Tensor)
def _slice(call: Viewing, x: Array, axis: int, start: Any, end: Any, step: Any) -> Array:
    symbols, length, step = call.symbols, _length(x, axis), operator.index(step)

    def clamped(position: Any) -> Any:
        if position is None or (type(position) is int and position == _END):
            return length
        if type(position) is int and position == 0:
            return 0
        return least(greatest(_from_start(symbols.number_of(position), length), 0), length)

    first, size = 0 if start is None else clamped(start), call.result.shape[axis]
    if not symbols.is_known(size):
        count = greatest(clamped(end) - first + (step - 1), 0) // step
        symbols.learn(size, data_size(count.as_tensor()) if type(count) is DataNumber else count)
    return _narrowed(x, axis, first, symbols.size_of(size), step)


@view(aten.select.int)
def _select(call: Viewing, x: Array, axis: int, index: Any) -> Array:
    length, index = _length(x, axis), call.symbols.number_of(index)
    if same(x.shape[axis], 0):
        raise locate(IndexError("select(): index out of range for an axis of size 0"))
    position = _from_start(index, length)
    if DataNumber in (type(index), type(length)):
        is_inside = (position >= 0) & (position < length)
        primitives.check(is_inside.as_tensor(), IndexError, "select(): index out of range")
    return _without(_narrowed(x, axis, position, 1), axis)


def _without(x: Array, axis: int) -> Array:
    kept = [each for each in range(x.ndim) if each != axis % x.ndim]
    return x.reshaped_view(*(tuple(sizes[i] for i in kept) for sizes in (x.shape, x.strides)))


@view(aten.split.Tensor, aten.split_with_sizes.default)
@view(aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default)
def _split(call: Viewing, x: Array, sizes: Any, axis: int) -> list[Array]:
    lengths = [call.symbols.size_of(part.shape[axis]) for part in call.result]
    starts = accumulate(lengths, initial=0)
    return [_narrowed(x, axis, *each) for each in zip(starts, lengths, strict=False)]


@view(aten.unbind.int)
def _unbind(call: Viewing, x: Array, axis: int) -> list[Array]:
    return [_without(_narrowed(x, axis, index, 1), axis) for index in range(len(call.result))]


@view(aten.diagonal.default)
def _diagonal(call: Viewing, x: Array, offset: int, first: int, second: int) -> Array:
    pair, size = [first % x.ndim, second % x.ndim], call.shape[-1]
    moved = x.transpose([axis for axis in range(x.ndim) if axis not in pair] + pair)
    rows = _narrowed(moved, -2, max(-offset, 0), size)
    return _narrowed(rows, -1, max(offset, 0), size).diagonal()


@view(aten.unfold.default)
def _unfold(call: Viewing, x: Array, axis: int, size: int, step: int) -> Array:
    if not x.ndim:
        return _narrowed(x.reshape((1,)), 0, 0, size)
    axis %= x.ndim
    moves = [(each, step if each == axis else 1) for each in range(x.ndim)]
    return x.stepping(_pinned(call.shape), [*moves, (axis, 1)])


@view(aten.as_strided.default)
def as_strided(call: Viewing, x: Array, *_: Any) -> Array:
    """Any view of the same dtype, by the layout of the fake result."""
    symbols, shape = call.symbols, call.shape
    strides = tuple(map(symbols.size_of, call.result.stride()))
    shift = symbols.size_of(call.result.storage_offset() - call.offset)
    steps = zip(shape, strides, x.strides, strict=False)
    is_alike = all(is_one(size) or same(new, old) for size, new, old in steps)
    if is_alike and same(shift, 0) and same_shape(shape, x.shape):
        return x.with_strides(strides)
    root = x.storage.root
    order = layout.memory_order(root.shape, root.strides)
    count, offset = operator.index(element_count(root.shape)), operator.index(x.offset + shift)
    shape, strides = _pinned(shape), _pinned(strides)
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    is_inside = is_empty(shape) or (offset >= 0 and last < count)
    if x.runtime_offsets or not is_inside or not layout.is_dense(root.shape, root.strides, order):
        raise UnsupportedError(
            "as_strided is supported only within the memory of a dense tensor that the function "
            "takes or makes"
        )
    flat = root.transpose(order).reshaped_view((count,), (1,))
    return flat.strided(0 if is_empty(shape) else offset, shape, strides)


def _pinned(sizes: Shape) -> tuple[int, ...]:
    return tuple(map(operator.index, sizes))


def is_detached(op: OpOverload) -> bool:
    """Whether autograd would not follow this view back to its source."""
    is_opaque = op in (aten.detach.default, aten.view.dtype)
    return is_opaque or not torch.is_grad_enabled()
