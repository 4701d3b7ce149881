"""`np.fft`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from downhaul.numpy import registry
from downhaul.numpy.array import Traced
from downhaul.numpy.operands import deliver, is_sequence, to_array, to_axis, to_int, to_ints
from downhaul.numpy.ordering import copy_order
from downhaul.numpy.registry import implements
from downhaul.tracing import fourier, layout, primitives
from downhaul.tracing.primitives import concat, iota, narrow
from downhaul.tracing.sizes import FLOAT32, is_complex, real_dtype
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import (
    Tensor,
    conjugate,
    convert,
    from_parts,
    full,
    imag,
    real,
    select,
)

# Transforms the last axis of a tensor, for a number of points, and does not scale.
type Transform = Callable[[Tensor, int], Tensor]
type Function = Callable[..., Traced]


def _resized(x: Tensor, length: int) -> Tensor:
    last, given = x.ndim - 1, int(x.shape[-1])
    if length <= given:
        return narrow(x, last, 0, length)
    return concat([x, full((*x.shape[:-1], length - given), 0, x.dtype)], last)


def _of_reals(x: Tensor, points: int) -> Tensor:
    if is_complex(x.dtype):
        raise TypeError(f"the input of a real transform cannot be {x.dtype}")
    return fourier.transform_reals(_resized(x, points))


def _to_reals(x: Tensor, points: int) -> Tensor:
    return fourier.transform_to_reals(_resized(x, points // 2 + 1), points)


def _scaled(x: Tensor, points: int, norm: Any, is_inverse: bool) -> Tensor:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    if norm != "ortho" and (norm == "forward") == is_inverse:
        return x
    scale = 1 / (math.sqrt(points) if norm == "ortho" else points)
    return from_parts(real(x) * scale, imag(x) * scale) if is_complex(x.dtype) else x * scale


def _define(
    function: Any, transform: Transform, *, is_inverse: bool = False, gives_reals: bool = False
) -> Function:
    name = function.__name__

    @implements(function)
    def along_axis(
        a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None
    ) -> Traced:
        array = to_array(a)
        along = to_axis(axis, array.ndim)
        given = int(array.shape[along])
        points = to_int(n) if n is not None else 2 * (given - 1) if gives_reals else given
        if points < 1:
            raise ValueError(f"{name}: invalid number of FFT data points ({points})")
        inexact = np.result_type(array.dtype, 1.0)
        order = [*(each for each in range(array.ndim) if each != along), along]
        x = primitives.transpose(convert(array.read(), np.promote_types(inexact, FLOAT32)), order)
        result = _scaled(transform(x, points), points, norm, is_inverse)
        if gives_reals:
            result = convert(result, real_dtype(inexact))
        result = primitives.transpose(result, layout.inverse(order))
        return deliver(name, result, copy_order(array), out)

    return along_axis


_fft = _define(np.fft.fft, lambda x, n: fourier.transform(_resized(x, n), -1))
_ifft = _define(np.fft.ifft, lambda x, n: fourier.transform(_resized(x, n), 1), is_inverse=True)
_rfft = _define(np.fft.rfft, _of_reals)
_irfft = _define(np.fft.irfft, _to_reals, is_inverse=True, gives_reals=True)
_define(np.fft.hfft, lambda x, n: _to_reals(conjugate(x), n), gives_reals=True)
_define(np.fft.ihfft, lambda x, n: conjugate(_of_reals(x, n)), is_inverse=True)


def _points_and_axes(array: Array, s: Any, axes: Any) -> Sequence[tuple[Any, int]]:
    if axes is None:
        axes = range(-(array.ndim if s is None else len(s)), 0)
    axes = to_ints(axes)
    sizes = [None] * len(axes) if s is None else list(s)
    if len(sizes) != len(axes):
        raise ValueError("s and axes have different lengths")
    return [
        (array.shape[axis] if size is not None and size == -1 else size, axis)
        for size, axis in zip(sizes, axes, strict=True)
    ]


def _define_several(two: Any, many: Any, on_last: Function, on_others: Function) -> None:
    @implements(many)
    def along_axes(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        steps = [(on_others, *each) for each in _points_and_axes(to_array(a), s, axes)]
        if steps or on_last is not on_others:
            steps[-1] = (on_last, *steps[-1][1:])
        # The real side comes first on the way in, and last on the way out.
        for function, points, axis in steps if on_last is _irfft else reversed(steps):
            a = function(a, points, axis, norm)
        return a

    @implements(two)
    def along_two_axes(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return along_axes(a, s, axes, norm)


_define_several(np.fft.fft2, np.fft.fftn, _fft, _fft)
_define_several(np.fft.ifft2, np.fft.ifftn, _ifft, _ifft)
_define_several(np.fft.rfft2, np.fft.rfftn, _rfft, _fft)
_define_several(np.fft.irfft2, np.fft.irfftn, _irfft, _ifft)


def _point_count(n: Any) -> int:
    if not isinstance(n, int | np.integer):
        raise ValueError("n should be an integer")
    return to_int(n)


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    count = _point_count(n)
    if count < 0:
        raise ValueError("negative dimensions are not allowed")
    step, positions = 1.0 / (count * d), iota(count)
    signed = select(positions > (count - 1) // 2, positions - count, positions)
    return registry.function(np.multiply)(Array.holding(signed), step)


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    count = _point_count(n)
    positions = Array.holding(iota(max(count // 2 + 1, 0)))
    return registry.function(np.multiply)(positions, 1.0 / (count * d))


def _define_shift(function: Any, direction: int) -> None:
    @implements(function)
    def shift(x: Any, axes: Any = None) -> Any:
        shape = to_array(x).shape
        rolled = range(len(shape)) if axes is None else axes if is_sequence(axes) else [axes]
        along = to_ints(rolled)
        sizes = [
            shape[axis] if depends_on_data(shape[axis]) else int(shape[axis]) for axis in along
        ]
        shifts = [direction * (size // 2) for size in sizes]
        return registry.function(np.roll)(x, shifts, along)


_define_shift(np.fft.fftshift, 1)
_define_shift(np.fft.ifftshift, -1)
