"""`float`, `int`, `bool` and the `math` module on traced data, with Python's errors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from downhaul.numpy import registry
from downhaul.numpy.array import TracedNumber
from downhaul.numpy.operands import to_array, to_tensor
from downhaul.numpy.operators import to_number
from downhaul.tracing import python_numbers
from downhaul.tracing.sizes import COMPLEX128, FLOAT64, is_complex, is_float
from downhaul.tracing.tensor import apply, from_parts, imag, real

_REAL = {
    math.sqrt: np.sqrt,
    math.cbrt: np.cbrt,
    math.exp: np.exp,
    math.exp2: np.exp2,
    math.expm1: np.expm1,
    math.log: np.log,
    math.log2: np.log2,
    math.log10: np.log10,
    math.log1p: np.log1p,
    math.pow: np.power,
    math.sin: np.sin,
    math.cos: np.cos,
    math.tan: np.tan,
    math.asin: np.arcsin,
    math.acos: np.arccos,
    math.atan: np.arctan,
    math.atan2: np.arctan2,
    math.sinh: np.sinh,
    math.cosh: np.cosh,
    math.tanh: np.tanh,
    math.asinh: np.arcsinh,
    math.acosh: np.arccosh,
    math.atanh: np.arctanh,
    math.fabs: np.absolute,
    math.fmod: np.fmod,
    math.copysign: np.copysign,
    math.hypot: np.hypot,
    math.degrees: np.degrees,
    math.radians: np.radians,
}
_NEVER_FAILING = (math.hypot, math.degrees, math.radians, math.fabs, math.atan2, math.copysign)
_ROUNDING = {math.floor: np.floor, math.ceil: np.ceil, math.trunc: np.trunc}
_NO_PART = np.False_
_TESTS = {math.isnan: np.isnan, math.isinf: np.isinf, math.isfinite: np.isfinite}


def lookup(function: Any) -> Callable[..., Any] | None:
    return _IMPLEMENTATIONS.get(id(function))


def _apply(ufunc: np.ufunc, *operands: Any) -> Any:
    return registry.function(ufunc)(*operands)


def _real(function: Any, ufunc: np.ufunc, *operands: Any) -> Any:
    if function is math.log and len(operands) == 2:
        return _real(function, ufunc, operands[0]) / _real(function, ufunc, operands[1])
    if function is math.hypot and len(operands) > 2:
        return _real(function, ufunc, _real(function, ufunc, *operands[:-1]), operands[-1])
    if len(operands) != ufunc.nin:
        raise TypeError(f"math.{function.__name__} takes {ufunc.nin} traced arguments")
    operands = tuple(to_number(operand, float) for operand in operands)
    result = _apply(ufunc, *operands)
    if function not in _NEVER_FAILING:
        tensors = (to_tensor(each, FLOAT64) for each in (result, *operands))
        python_numbers.check_math(function.__name__, *tensors)
    return to_number(result)


def _erf(operand: Any) -> Any:
    return TracedNumber(apply("erf", to_tensor(to_number(operand, float), FLOAT64)))


def _complex(x: Any, y: Any = _NO_PART) -> Any:
    a, b = (to_tensor(to_number(part, complex), COMPLEX128) for part in (x, y))
    real_part = real(a) - imag(b) if is_complex(to_array(y).dtype) else real(a)
    if not is_complex(to_array(x).dtype):
        return TracedNumber(from_parts(real_part, real(b)))
    return TracedNumber(from_parts(real_part, imag(a) if y is _NO_PART else imag(a) + real(b)))


def _rounded(ufunc: np.ufunc, operand: Any) -> Any:
    return to_number(_apply(ufunc, operand) if is_float(operand.dtype) else operand, int)


def _tested(ufunc: np.ufunc, operand: Any) -> Any:
    return to_number(_apply(ufunc, to_number(operand, float)))


def _implementations() -> dict[int, Callable[..., Any]]:
    traced: dict[Any, Callable[..., Any]] = {
        complex: _complex,
        math.erf: _erf,
        **{function: partial(_real, function, ufunc) for function, ufunc in _REAL.items()},
        **{function: partial(_rounded, ufunc) for function, ufunc in _ROUNDING.items()},
        **{function: partial(_tested, ufunc) for function, ufunc in _TESTS.items()},
    }
    return {
        **{id(function): registry.folded(function, each) for function, each in traced.items()},
        **{id(kind): partial(to_number, python_type=kind) for kind in (bool, int, float)},
    }


_IMPLEMENTATIONS = _implementations()
