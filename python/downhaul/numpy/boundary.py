"""Where NumPy values enter and leave a trace, and which calls inside it are traced."""

from collections.abc import Sequence
from functools import partial
from types import BuiltinMethodType, MethodDescriptorType, MethodType, MethodWrapperType
from typing import Any, NamedTuple

import numpy as np

from downhaul.numpy import registry
from downhaul.numpy.array import Traced, TracedArray, TracedNumber, TracedScalar
from downhaul.numpy.creation import cast_to_scalar_type
from downhaul.numpy.operands import to_dtype, to_traced
from downhaul.numpy.registry import Implementation
from downhaul.tracing import results
from downhaul.tracing.layout import Strides, dense_strides
from downhaul.tracing.results import TracedModule
from downhaul.tracing.sizes import DType, Shape, Size, is_empty
from downhaul.tracing.storage import Array

# These neither read an array's contents nor make an array.
_HARMLESS = (
    np.broadcast_shapes,
    np.dtype,
    np.errstate,
    np.finfo,
    np.geterr,
    np.iinfo,
    np.isdtype,
    np.isscalar,
    np.issubdtype,
    np.iterable,
    np.ndindex,
    np.printoptions,
    np.promote_types,
    np.lib.array_utils.normalize_axis_index,
    np.lib.array_utils.normalize_axis_tuple,
)
_HARMLESS_OWNERS = (np.dtype, np.errstate, np.finfo, np.generic, np.iinfo, np.ndindex)


class Window(NamedTuple):
    """An argument that lies inside a flat one."""

    offset: int
    shape: Shape
    strides: Strides
    writeable: bool


def array_input(
    name: str, shape: Shape, dtype: DType, strides: Strides | None = None, writeable: bool = True
) -> TracedArray:
    """Appends an input that is an ndarray, row-major unless strides are given."""
    strides = dense_strides(shape) if strides is None else strides
    return TracedArray(Array.input(name, shape, to_dtype(dtype), strides, writeable))


def scalar_input(name: str, dtype: DType, *, is_python: bool = False) -> TracedScalar:
    """Appends an input that is a NumPy scalar, or a Python number that is never guarded."""
    tensor = Array.input(name, (), to_dtype(dtype), (), False).read()
    return TracedNumber(tensor) if is_python else TracedScalar(tensor)


def overlapping_inputs(
    name: str, size: Size, dtype: DType, windows: Sequence[Window]
) -> list[TracedArray]:
    """Appends one flat input, and gives the arrays that lie in it."""
    base = Array.input(name, (size,), to_dtype(dtype), (1,), True)
    return [
        TracedArray(
            base.strided(0 if is_empty(shape) else offset, shape, strides).with_access(flag)
        )
        for offset, shape, strides, flag in windows
    ]


def finish(values: Sequence[Traced]) -> TracedModule:
    """Ends the current trace's function, with these results."""
    return results.finish([value._as_array() for value in values])


def lookup(target: Any) -> Implementation | None:
    """What to call in place of a NumPy callable. None for any other, and for a harmless one."""
    kind = type(target)
    if kind is np.ufunc:
        return registry.function(target)
    if kind is MethodDescriptorType and target.__objclass__ is np.ndarray:
        return partial(_call_method, target.__name__)
    if kind in (BuiltinMethodType, MethodType, MethodWrapperType):
        owner = target.__self__
        if type(owner) is np.ufunc:
            is_harmless = target.__name__ == "resolve_dtypes"
            return None if is_harmless else registry.ufunc_method(owner, target.__name__)
        if issubclass(type(owner), np.ndarray):
            return partial(_call_method, target.__name__, owner)
        if issubclass(type(owner), _HARMLESS_OWNERS):
            return None
        if _is_numpy(type(owner)):
            return registry.refusal(registry.qualified_name(target))
    if not _is_numpy(kind) and not _is_numpy(target):
        return None
    if isinstance(target, type) and issubclass(target, np.generic):
        return registry.folded(target, partial(cast_to_scalar_type, target))
    if isinstance(target, type) and issubclass(target, BaseException):
        return None
    if isinstance(target, _HARMLESS_OWNERS) or any(target is each for each in _HARMLESS):
        return None
    if kind.__hash__ is None or not hasattr(target, "__name__") or kind is np.vectorize:
        return registry.refusal(registry.qualified_name(kind))
    return registry.function(target)


def _is_numpy(target: Any) -> bool:
    module = getattr(target, "__module__", None)
    return type(module) is str and module.partition(".")[0] == "numpy"


def _call_method(name: str, array: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(to_traced(array), name)(*args, **kwargs)
