"""The parts, angle and conjugate of complex numbers."""

import math
from typing import Any

import numpy as np

from downhaul.numpy import registry
from downhaul.numpy.array import TracedArray, TracedNumber, same_kind
from downhaul.numpy.operands import number_type, to_array, to_traced
from downhaul.numpy.ordering import copy_order
from downhaul.numpy.registry import implements
from downhaul.tracing.sizes import BOOL, is_complex
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import full


def _part(value: Any, name: str) -> Any:
    if type(value) is TracedNumber:
        return TracedNumber(to_array(value).part(name).read())
    if number_type(value):
        return getattr(value, name)
    return same_kind(value, to_array(value).part(name))


@implements(np.real)
def real(val: Any) -> Any:
    if number_type(val) not in (None, complex):
        return val
    if is_complex(to_array(val).dtype):
        return _part(val, "real")
    return val if isinstance(val, np.generic) else to_traced(val)


@implements(np.imag)
def imag(val: Any) -> Any:
    if (python_type := number_type(val)) and python_type is not complex:
        return 0.0 if python_type is float else 0
    array = to_array(val)
    if is_complex(array.dtype):
        return _part(val, "imag")
    zeros = Array.holding(full(array.shape, 0, array.dtype), copy_order(array, "A"))
    return same_kind(val, zeros.with_access(writeable=False))


@implements(method="conj")
@implements(method="conjugate")
def conjugate(a: Any) -> Any:
    if not is_complex(a.dtype):
        return a
    result = registry.function(np.conjugate)(a)
    return TracedNumber(to_array(result).read()) if type(a) is TracedNumber else result


@implements(np.angle, folds=True)
def angle(z: Any, deg: Any = False) -> Any:
    array = to_traced(z)
    height = imag(array) if is_complex(array.dtype) else 0
    radians = registry.function(np.arctan2)(height, real(array))
    return radians * (180 / math.pi) if deg else radians


@implements(np.isreal, folds=True)
def isreal(x: Any) -> Any:
    return imag(x) == 0


@implements(np.iscomplex, folds=True)
def iscomplex(x: Any) -> Any:
    array = to_traced(x)
    if is_complex(array.dtype):
        return imag(array) != 0
    return TracedArray(Array.holding(full(array.shape, False, BOOL)))[()]
