"""Which calls inside a trace are NumPy's, and what takes their place."""

from functools import partial
from types import BuiltinMethodType, MethodDescriptorType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from downhaul.numpy import overrides, registry
from downhaul.numpy.creation import cast_to_scalar_type
from downhaul.numpy.operands import to_traced
from downhaul.numpy.registry import Implementation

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


def lookup(target: Any) -> Implementation | None:
    """What to call in place of a NumPy callable. None for any other, and for a harmless one."""
    traced = _traced_form(target)
    return traced and overrides.dispatching(target, traced)


def _traced_form(target: Any) -> Implementation | None:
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
    is_scalar_type = isinstance(target, type) and issubclass(target, np.generic)
    if is_scalar_type and (_is_numpy(target) or target.__module__ == "ml_dtypes"):
        return registry.folded(target, partial(cast_to_scalar_type, target))
    if not _is_numpy(kind) and not _is_numpy(target):
        return None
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
