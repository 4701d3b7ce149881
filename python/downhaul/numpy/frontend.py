"""NumPy's arrays, scalars and functions, as capture meets them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from downhaul import _native
from downhaul.errors import UnsupportedError
from downhaul.numpy import boundary, draws, grids, python_math, user_ufuncs
from downhaul.numpy.array import Traced, TracedArray, TracedNumber, TracedScalar
from downhaul.numpy.specs import as_specified
from downhaul.tracing.builder import SUPPORTED_DTYPES, is_supported
from downhaul.tracing.capture import front_end
from downhaul.tracing.capture.devices import DLPACK_CUDA, take_on_host
from downhaul.tracing.capture.numbers import as_number
from downhaul.tracing.capture.program import Source
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.symbolic import depends_on_data

_CONSTANTS = (np.dtype, np.ufunc, np.finfo, np.iinfo, np.generic, type(np.s_))
_CONVERSIONS: dict[type, tuple[Callable[[Any], Any], ...]] = {
    TracedArray: (),
    TracedScalar: (_native.to_scalar,),
    TracedNumber: (np.ndarray.item,),
}
# Ordinary memory, and that which is pinned for a GPU.
_DLPACK_HOST = (1, 3)


class NumPyFrontEnd(front_end.FrontEnd):
    def __init__(self, target: str | None = None) -> None:
        self.target = target

    def is_constant(self, value: object) -> bool:
        return issubclass(type(value), _CONSTANTS)

    def stand_in(self, scope: Scope, source: Source) -> Any:
        kind = type(source.value)
        if issubclass(kind, np.ndarray):
            return scope.remember(source, _array(scope, source))
        if issubclass(kind, np.generic):
            return _scalar(scope, source)
        if hasattr(kind, "__dlpack__"):
            # The methods of another library's array are no part of the user's function.
            imported = _native.run_unredirected(lambda: _import_dlpack(scope, source, self.target))
            return scope.remember(source, _array(scope, imported))
        if subscripted := grids.subscripted(source.value):
            scope.guards.same_value(source)
            return subscripted
        return draws.stand_in(scope, source)

    def implementation(
        self, scope: Scope, function: Any, args: tuple[Any, ...]
    ) -> Callable[..., Any] | None:
        if draws.makes_or_seeds_generator(function):
            return partial(draws.call_for_effect, scope, function)
        if function is len and len(args) == 1 and type(args[0]) is TracedArray and args[0].ndim:
            return lambda array: array.shape[0]
        if (conversion := python_math.lookup(function)) and any(map(self.traced, args)):
            return conversion
        if conversion and depends_on_data(*args):
            return lambda *numbers: conversion(*map(as_number, numbers))
        return boundary.lookup(function)

    def replacement(self, function: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
        is_elementwise = type(function) is np.ufunc and function.signature is None
        return user_ufuncs.traced_form(function, decomposition) if is_elementwise else decomposition

    def attribute(self, scope: Scope, owner: Any, name: str) -> Any:
        if type(owner) is TracedNumber and not hasattr(owner.__class__, name):
            raise AttributeError(f"{owner.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(owner, name)

    def traced(self, value: Any) -> front_end.Traced | None:
        if type(value) not in _CONVERSIONS:
            return None
        is_number = type(value) is TracedNumber
        return front_end.Traced(value._as_array(), _CONVERSIONS[type(value)], is_number)

    def specialize(self, value: Traced) -> Any:
        return value._value("a key")


def _array(scope: Scope, source: Source) -> TracedArray:
    real = source.value
    # A memmap differs from an ndarray only in where its memory is.
    if type(real) not in (np.ndarray, np.memmap) and source not in scope.inputs.on_device:
        raise UnsupportedError(
            f"{source.name} is a {type(real).__name__}, and subclasses of ndarray are not "
            "supported; pass np.asarray of it"
        )
    if not real.dtype.isnative:
        raise UnsupportedError(f"{source.name} has a non-native byte order ({real.dtype.str})")
    if not is_supported(real.dtype):
        raise UnsupportedError(
            f"{source.name} has the dtype {real.dtype}, which is not supported, "
            f"only {SUPPORTED_DTYPES}"
        )
    # NumPy calls a complex array aligned if its parts are.
    steps = (stride for stride, size in zip(real.strides, real.shape, strict=True) if size > 1)
    # The CPU reads from any address, and what comes over a network may lie anywhere.
    starts_badly = not real.flags.aligned and source in scope.inputs.on_device
    if starts_badly or any(step % real.itemsize for step in steps):
        raise UnsupportedError(f"{source.name} is unaligned in memory; pass a copy of it")
    with as_specified(source):
        return TracedArray(scope.inputs.add_array(source))


def _scalar(scope: Scope, source: Source) -> Any:
    """A run-time value that, like a Python number, can be guarded when its value is needed."""
    real = source.value

    def specialize() -> Any:
        scope.guards.same_value(scope.guards.computed(source.name, repr, source))
        return real

    if type(real) is np.bool_:
        return scope.guards.same_value(source)
    if source.static or not is_supported(real.dtype):
        return specialize()
    scalar = TracedScalar(scope.inputs.add_scalar(source, real.dtype).read())
    scalar.recipe, scalar.recipe_depth = specialize, 1
    return scope.remember(source, scalar)


def _import_dlpack(scope: Scope, source: Source, target: str | None) -> Source:
    kind, device = source.value.__dlpack_device__()
    if kind in DLPACK_CUDA and target == "cpu":
        raise UnsupportedError(
            f"{source.name} is on cuda:{device}, not in the CPU's memory; use "
            "dh.jit(..., target='cuda')"
        )
    if kind not in _DLPACK_HOST + DLPACK_CUDA:
        raise UnsupportedError(f"{source.name} is not in the CPU's memory, nor on a CUDA device")
    try:
        if kind in DLPACK_CUDA:
            return scope.inputs.on_device.add(source)
        return scope.guards.computed(source.name, take_on_host, source)
    except (BufferError, RuntimeError, ImportError) as error:
        raise UnsupportedError(f"{source.name} cannot be taken through DLPack: {error}") from None
