"""The ufuncs, and other functions that work element by element."""

import math
from functools import partial
from typing import Any

import numpy as np

from downhaul.errors import UnsupportedError
from downhaul.numpy.array import TracedArray, TracedNumber, array_or_scalar, same_kind
from downhaul.numpy.operands import (
    Operand,
    broadcast_shape,
    deliver,
    number_type,
    result_type,
    to_array,
    to_destination,
    to_int,
    to_operand,
    to_tensor,
    to_traced,
)
from downhaul.numpy.ordering import copy_order, elementwise_order
from downhaul.numpy.registry import implements
from downhaul.numpy.ufuncs import Kernel, define, elementwise
from downhaul.tracing import decompositions, primitives
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import BOOL, FLOAT64, INT64
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import (
    Tensor,
    apply,
    compare,
    convert,
    full,
    is_nan,
    known_value,
    select,
)

_PRIMITIVES = {
    np.negative: "neg",
    np.invert: "not",
    np.subtract: "sub",
    np.divide: "div",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    np.fmod: "rem",
    np.maximum: "max",
    np.minimum: "min",
    np.sqrt: "sqrt",
    np.cbrt: "cbrt",
    np.exp: "exp",
    np.exp2: "exp2",
    np.expm1: "expm1",
    np.log: "log",
    np.log2: "log2",
    np.log10: "log10",
    np.log1p: "log1p",
    np.sin: "sin",
    np.cos: "cos",
    np.tan: "tan",
    np.arcsin: "asin",
    np.arccos: "acos",
    np.arctan: "atan",
    np.arctan2: "atan2",
    np.sinh: "sinh",
    np.cosh: "cosh",
    np.tanh: "tanh",
    np.arcsinh: "asinh",
    np.arccosh: "acosh",
    np.arctanh: "atanh",
    np.fabs: "abs",
    np.rint: "round",
    np.copysign: "copysign",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.left_shift: "shl",
    np.right_shift: "shr",
}

_COMPARISONS = {
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
}


def _truth(x: Tensor) -> Tensor:
    return convert(x, BOOL)


def _rounding(name: str) -> Kernel:
    return lambda x: apply(name, x) if x.dtype.kind == "f" else x


def _is_infinite(x: Tensor) -> Tensor:
    return compare("eq", abs(x), math.inf) if x.dtype.kind == "f" else full(x.shape, False, BOOL)


def _is_finite(x: Tensor) -> Tensor:
    return abs(x) < math.inf if x.dtype.kind == "f" else full(x.shape, True, BOOL)


def _sign(x: Tensor) -> Tensor:
    result = convert(x > 0, x.dtype) - convert(x < 0, x.dtype)
    return select(is_nan(x), x, result) if x.dtype.kind == "f" else result


def _reciprocal(x: Tensor) -> Tensor:
    return convert(apply("div", 1, x if x.dtype.kind == "f" else convert(x, FLOAT64)), x.dtype)


def _ignoring_nan(name: str) -> Kernel:
    return lambda x, y: select(is_nan(x), y, select(is_nan(y), x, apply(name, x, y)))


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return select(is_nan(x), x, select(compare("eq", x, 0), at_zero, convert(x > 0, x.dtype)))


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = apply("trunc", x)
    return apply("copysign", select(_is_infinite(x), 0, x - whole), x), whole


def _power(x: Tensor, y: Tensor) -> Tensor:
    exponent = known_value(y)
    if exponent == 2 and not y.shape:
        return x * x
    if x.dtype.kind == "i":
        message = "Integers to negative integer powers are not allowed."
        if (y.bounds is None or y.bounds[0] < 0) and 0 not in x.shape:
            if exponent is not None and 0 not in y.shape:
                raise ValueError(message)
            primitives.check(y >= 0, ValueError, message)
        return apply("pow", x, y)
    if y.shape or not x.shape:
        return apply("pow", x, y)
    # An array to the scalar power 0.5 is a square root, which differs at -0 and -inf.
    if exponent is None:
        return select(compare("eq", y, 0.5), apply("sqrt", x), apply("pow", x, y))
    return apply("sqrt", x) if exponent == 0.5 else apply("pow", x, y)


def _pin_cheap_exponent(operands: list[Operand]) -> list[Operand]:
    """A square or a square root is worth a compile of its own."""
    base, exponent = operands
    is_array = isinstance(base, Array) and base.shape
    if is_array and isinstance(exponent, RuntimeNumber) and (exponent == 2 or exponent == 0.5):
        return [base, exponent.specialize()]
    return operands


def _widen_python_ints(operands: list[Operand]) -> list[Operand]:
    """Integers of any size can be compared."""
    if any(
        number_type(x) is float or (isinstance(x, Array) and x.dtype.kind == "f") for x in operands
    ):
        return operands

    def widened(x: Any) -> Any:
        if number_type(x) is not int or (type(x) is int and abs(x) < 2**31):
            return x
        if _is_guardable_int(x) and (x < -(2**63) or x > 2**63 - 1):
            return math.inf if x > 0 else -math.inf
        return Array.holding(to_tensor(x, INT64))

    return [widened(x) for x in operands]


_DECOMPOSITIONS: dict[np.ufunc, Kernel] = {
    np.add: lambda x, y: x | y if x.dtype == BOOL else x + y,
    np.multiply: lambda x, y: x & y if x.dtype == BOOL else x * y,
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.absolute: lambda x: x if x.dtype == BOOL else abs(x),
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.sign: _sign,
    np.float_power: partial(apply, "pow"),
    np.divmod: lambda x, y: (apply("floordiv", x, y), apply("mod", x, y)),
    np.modf: _modf,
    np.floor: _rounding("floor"),
    np.ceil: _rounding("ceil"),
    np.trunc: _rounding("trunc"),
    np.fmax: _ignoring_nan("max"),
    np.fmin: _ignoring_nan("min"),
    np.hypot: decompositions.hypot,
    np.logaddexp: decompositions.log_add_exp,
    np.logaddexp2: partial(decompositions.log_add_exp, base=2),
    np.heaviside: _heaviside,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    np.isnan: is_nan,
    np.isinf: _is_infinite,
    np.isfinite: _is_finite,
    np.signbit: lambda x: apply("copysign", 1, x) < 0,
    np.logical_not: lambda x: ~_truth(x),
    np.logical_and: lambda x, y: _truth(x) & _truth(y),
    np.logical_or: lambda x, y: _truth(x) | _truth(y),
    np.logical_xor: lambda x, y: _truth(x) ^ _truth(y),
}

for _ufunc, _name in _PRIMITIVES.items():
    define(_ufunc, partial(apply, _name))
for _comparison, _name in _COMPARISONS.items():
    define(_comparison, partial(compare, _name), _widen_python_ints)
for _composed, _kernel in _DECOMPOSITIONS.items():
    define(_composed, _kernel)
define(np.power, _power, _pin_cheap_exponent)


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> TracedArray:
    if x is None and y is None:
        raise UnsupportedError("np.where(condition) is not supported: its size depends on data")
    if x is None or y is None:
        raise ValueError("where: either both or neither of x and y should be given")
    operands = [to_operand(value) for value in (condition, x, y)]
    shape, dtype = broadcast_shape("where", operands), result_type(operands[1:])
    result = select(*map(to_tensor, operands, (BOOL, dtype, dtype)))
    return TracedArray(Array.holding(result, elementwise_order(operands, len(shape))))


def _is_guardable_int(value: Any) -> bool:
    return number_type(value) is int and not isinstance(value, TracedNumber)


@implements(np.clip, method="clip", folds=True)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    array = to_array(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if array.dtype.kind == "i":
        # A Python int beyond the dtype's range is no limit, and no overflow.
        limits = np.iinfo(array.dtype)
        low = None if _is_guardable_int(low) and low < limits.min else low
        high = None if _is_guardable_int(high) and high > limits.max else high
    steps = {name: to_operand(x) for name, x in (("max", low), ("min", high)) if x is not None}

    def kernel(x: Tensor, *bounds: Tensor) -> Tensor:
        # Between two scalars, a zero keeps its own sign.
        keeps_ties = len(bounds) == 2 and not any(bound.shape for bound in bounds)
        for name, bound in zip(steps, bounds, strict=True):
            x = apply(name, bound, x) if keeps_ties else apply(name, x, bound)
        return x

    operands = [array, *steps.values()]
    outs = [None if out is None else to_destination("clip", out)]
    return elementwise("clip", kernel, operands, [result_type(operands)] * len(operands), outs)


@implements(np.round, np.around, method="round", folds=True)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    array, digits = to_array(a), to_int(decimals)
    if array.dtype == BOOL:
        raise UnsupportedError("round of bool gives the dtype float16, which is not supported")
    x = array.read()
    if x.dtype.kind == "f" or digits < 0:
        x = x if x.dtype.kind == "f" else convert(x, FLOAT64)
        scale = 10.0 ** abs(digits) if abs(digits) < 309 else math.inf
        if digits > 0:
            x = apply("round", x * scale) / scale
        else:
            x = apply("round", x / scale) * scale if digits else apply("round", x)
    if digits == 0 or (digits > 0 and array.dtype.kind == "i"):
        order = elementwise_order([array], array.ndim)
    else:
        order = copy_order(array, "A")
    return deliver("round", convert(x, array.dtype), order, out)


@implements(np.isclose, folds=True)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    def kernel(x: Tensor, y: Tensor, relative: Tensor, absolute: Tensor) -> Tensor:
        close = (abs(x - y) <= absolute + relative * abs(y)) & _is_finite(y) | compare("eq", x, y)
        return close | is_nan(x) & is_nan(y) if equal_nan else close

    operands = [to_operand(value) for value in (a, b, rtol, atol)]
    return elementwise("isclose", kernel, operands, [result_type([*operands, 1.0])] * 4, [None])


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    array = to_array(x)
    result = contents = array.read()
    if array.dtype.kind == "f":
        largest = float(np.finfo(array.dtype).max)
        for found, value in (
            (is_nan(contents), nan),
            (compare("eq", contents, math.inf), largest if posinf is None else posinf),
            (compare("eq", contents, -math.inf), -largest if neginf is None else neginf),
        ):
            result = select(found, to_tensor(value, array.dtype), result)
    if copy or not isinstance(x, np.ndarray):
        return array_or_scalar(Array.holding(result, copy_order(array)))
    if result is not contents:
        array.write(result)
    return to_traced(x) if array.shape else array_or_scalar(array)


@implements(np.real)
def real(val: Any) -> Any:
    return val if number_type(val) or isinstance(val, np.generic) else to_traced(val)


@implements(np.imag)
def imag(val: Any) -> Any:
    if python_type := number_type(val):
        return 0.0 if python_type is float else 0
    array = to_array(val)
    zeros = Array.holding(full(array.shape, 0, array.dtype), copy_order(array, "A"))
    return same_kind(val, zeros.with_access(writeable=False))


@implements(method="conj")
@implements(method="conjugate")
def conjugate(a: Any) -> Any:
    return a
