"""Views with another dtype. Each is a copy, and a write to either side is repeated on the other."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from downhaul.errors import UnsupportedError
from downhaul.torch.calling import tensors
from downhaul.torch.recording.views import Viewing, view
from downhaul.torch.registry import aten
from downhaul.torch.values.dtypes import from_torch, to_torch
from downhaul.tracing import primitives
from downhaul.tracing.sizes import DType, Shape, is_complex, real_dtype
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor, apply, bitcast, convert, from_parts, imag, real
from downhaul.tracing.trace import current_trace


@view(aten.view.dtype, aten.view_as_real.default, aten.view_as_complex.default)
def _reinterpreted(call: Viewing, x: Array, *_: torch.dtype) -> Array:
    shape, dtype = call.shape, from_torch(call.result.dtype)
    if dtype == x.dtype:
        return x
    forward = partial(_as_type, shape=shape, dtype=dtype)
    strides = tuple(map(call.symbols.size_of, call.result.stride()))
    copy = Array.laid_out(forward(x.read()), strides, x.writeable)
    current_trace().root.memo[_reinterpreted, copy.storage] = x
    _keep_in_step(x, copy, forward, partial(_as_type, shape=x.shape, dtype=x.dtype))
    return copy


def as_result(array: Array) -> tuple[Array, list[Callable[[Any], Any]]]:
    """The array to return in place of one, and what makes eager's view of that."""
    conversions: list[Callable[[Any], Any]] = []
    while origin := current_trace().root.memo.get((_reinterpreted, array.storage)):
        if not array.is_whole():
            if array.runtime_offsets:
                raise UnsupportedError(
                    "cannot return a view of another dtype at an index that depends on data; "
                    "return a clone of it"
                )
            layout = int(array.offset), [*map(int, array.shape)], [*map(int, array.strides)]
            conversions.insert(0, partial(tensors.strided, layout=layout))
        conversions.insert(
            0, partial(tensors.retyped, to_torch(array.dtype), array.storage.root.ndim)
        )
        array = origin
    return array, conversions


def _keep_in_step(
    source: Array,
    copy: Array,
    forward: Callable[[Tensor], Tensor],
    backward: Callable[[Tensor], Tensor],
) -> None:
    is_copying = False

    def repeat(written: Array, is_write: bool) -> None:
        nonlocal is_copying
        if not is_write or is_copying or not copy.storage.builder.is_open:
            return
        is_copying = True
        if written.storage is copy.storage:
            source.write(backward(copy.read()))
        else:
            copy.store(forward(source.read()))
        is_copying = False

    source.storage.watchers += (repeat,)
    copy.storage.watchers += (repeat,)


def _as_type(x: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """The same bytes."""
    if is_complex(x.dtype):
        parts = [primitives.reshape(part(x), (*x.shape, 1)) for part in (real, imag)]
        return _as_type(primitives.concat(parts, x.ndim), shape, dtype)
    if is_complex(dtype):
        pairs = _as_type(x, (*shape, 2), real_dtype(dtype))
        return from_parts(*_columns(pairs))
    if x.dtype == dtype:
        return primitives.reshape(x, shape)
    old, new = (np.dtype(f"u{each.itemsize}") for each in (x.dtype, dtype))
    words = _same_bits(x, old)
    if old.itemsize > new.itemsize:
        shifts = convert(primitives.iota(old.itemsize // new.itemsize) * (8 * new.itemsize), old)
        words = convert(apply("shr", primitives.reshape(words, (*x.shape, 1)), shifts), new)
    elif old.itemsize < new.itemsize:
        pieces = primitives.reshape(convert(words, new), (*shape, new.itemsize // old.itemsize))
        words, *others = _columns(pieces)
        for index, piece in enumerate(others, 1):
            words |= apply("shl", piece, 8 * old.itemsize * index)
    return _same_bits(primitives.reshape(words, shape), dtype)


def _columns(x: Tensor) -> list[Tensor]:
    columns = (primitives.narrow(x, x.ndim - 1, index, 1) for index in range(x.shape[-1]))
    return [primitives.reshape(column, x.shape[:-1]) for column in columns]


def _same_bits(x: Tensor, dtype: DType) -> Tensor:
    is_integral = {x.dtype.kind, dtype.kind} <= set("biu")
    return convert(x, dtype) if is_integral else bitcast(x, dtype)
