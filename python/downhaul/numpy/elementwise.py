"""The ufuncs, and other functions that work element by element."""

import math
from functools import partial
from typing import Any

import numpy as np

from downhaul.numpy.array import TracedArray, TracedNumber, array_or_scalar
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
from downhaul.numpy.selections import nonzero
from downhaul.numpy.ufuncs import Kernel, define, elementwise
from downhaul.tracing import decompositions, derivatives, float_bits, primitives
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    element_count,
    is_bfloat16,
    is_complex,
    is_float,
    is_half,
    is_inexact,
    is_integer,
)
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import is_surely_less
from downhaul.tracing.tensor import (
    Tensor,
    apply,
    compare,
    conjugate,
    convert,
    from_parts,
    full,
    imag,
    is_nan,
    known_value,
    real,
    scalar,
    select,
)

_UINT64 = np.dtype(np.uint64)

_PRIMITIVES = {
    np.negative: "neg",
    np.invert: "not",
    np.subtract: "sub",
    np.divide: "div",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    np.fmod: "rem",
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
    np.gcd: "gcd",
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
    return lambda x: apply(name, x) if is_float(x.dtype) else x


def _is_infinite(x: Tensor) -> Tensor:
    if is_complex(x.dtype):
        return _is_infinite(real(x)) | _is_infinite(imag(x))
    return compare("eq", abs(x), math.inf) if is_float(x.dtype) else full(x.shape, False, BOOL)


def _is_finite(x: Tensor) -> Tensor:
    if is_complex(x.dtype):
        return _is_finite(real(x)) & _is_finite(imag(x))
    return abs(x) < math.inf if is_float(x.dtype) else full(x.shape, True, BOOL)


def _sign(x: Tensor) -> Tensor:
    if is_complex(x.dtype):
        return apply("sign", x)
    result = convert(x > 0, x.dtype) - convert(x < 0, x.dtype)
    if is_bfloat16(x.dtype):
        result = apply("copysign", result, x)
    return select(is_nan(x), x, result) if is_float(x.dtype) else result


def _reciprocal(x: Tensor) -> Tensor:
    if is_complex(x.dtype):
        return apply("reciprocal", x)
    return convert(apply("div", 1, x if is_float(x.dtype) else convert(x, FLOAT64)), x.dtype)


def _lcm(x: Tensor, y: Tensor) -> Tensor:
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    a, b = convert(abs(x), unsigned), convert(abs(y), unsigned)
    return convert(apply("floordiv", a, apply("gcd", a, b)) * b, x.dtype)


def _extreme(name: str, x: Tensor, y: Tensor) -> Tensor:
    # Of two zeros NumPy keeps the second, but the first for a float16.
    return apply(name, y, x) if x.dtype == np.float16 else apply(name, x, y)


def _spacing(x: Tensor) -> Tensor:
    # NumPy steps away from zero, but upwards for a float16.
    is_downwards = (apply("copysign", 1, x) if is_bfloat16(x.dtype) else x) < 0
    is_downwards &= x.dtype != np.float16
    limit = select(is_downwards, -math.inf, full((), math.inf, x.dtype))
    return select(_is_finite(x), float_bits.next_after(x, limit) - x, math.nan)


def _in_singles(kernel: Kernel) -> Kernel:
    """Computes halves as float32 and rounds once, as NumPy's loops do."""

    def widened(*operands: Tensor) -> Tensor | tuple[Tensor, ...]:
        half = operands[0].dtype
        if not is_half(half):
            return kernel(*operands)

        def rounded(x: Tensor) -> Tensor:
            return convert(x, half) if x.dtype == FLOAT32 else x

        result = kernel(*(convert(x, FLOAT32) for x in operands))
        return tuple(map(rounded, result)) if isinstance(result, tuple) else rounded(result)

    return widened


def _compare(predicate: str, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == y.dtype:
        return compare(predicate, x, y)
    # An int64 and a uint64, of which neither holds all of the other.
    signed = x if x.dtype == INT64 else y
    a, b = (select(signed < 0, int(z is not signed), convert(z, _UINT64)) for z in (x, y))
    return compare(predicate, a, b)


def _ignoring_nan(name: str) -> Kernel:
    return lambda x, y: select(is_nan(y), x, select(is_nan(x), y, _extreme(name, x, y)))


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return select(is_nan(x), x, select(compare("eq", x, 0), at_zero, convert(x > 0, x.dtype)))


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = apply("trunc", x)
    fraction = apply("copysign", select(_is_infinite(x), 0, x - whole), x)
    return derivatives.like(fraction, lambda: x), whole


def _power(x: Tensor, y: Tensor) -> Tensor:
    exponent = known_value(y)
    if exponent == 2 and not y.shape:
        return x * x
    if x.dtype.kind == "i":
        message = "Integers to negative integer powers are not allowed."
        if y.bounds is None or not is_surely_less(-1, y.bounds[0]):
            is_unused = scalar(element_count(x.shape), INT64) < 1
            primitives.check((y >= 0) | is_unused, ValueError, message)
        return apply("pow", x, y)
    if y.shape or not x.shape or x.dtype.kind == "u" or is_half(x.dtype):
        return apply("pow", x, y)
    if is_complex(x.dtype):
        return apply("sqrt", x) if exponent == 0.5 else apply("pow", x, y)
    # An array to the scalar power 0.5 is a square root, which differs at -0 and -inf.
    if exponent is None:
        power = apply("pow", x, y)
        return derivatives.like(
            select(compare("eq", y, 0.5), apply("sqrt", x), power), lambda: power
        )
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
    dtypes = [x.dtype if isinstance(x, Array) else np.dtype(number_type(x)) for x in operands]
    if any(map(is_inexact, dtypes)):
        return operands

    def widened(x: Any, other: DType) -> Any:
        if number_type(x) is not int:
            return x
        if _is_guardable_int(x):
            limits = np.iinfo(other if is_integer(other) else INT64)
            if x < limits.min or x > limits.max:
                return Array.holding(full((), math.inf if x > 0 else -math.inf, FLOAT64))
            return x
        return Array.holding(to_tensor(x, INT64))

    return list(map(widened, operands, dtypes[::-1]))


_DECOMPOSITIONS: dict[np.ufunc, Kernel] = {
    np.add: lambda x, y: x | y if x.dtype == BOOL else x + y,
    np.multiply: lambda x, y: x & y if x.dtype == BOOL else x * y,
    np.positive: lambda x: x,
    np.conjugate: conjugate,
    np.absolute: lambda x: x if x.dtype == BOOL else abs(x),
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.float_power: partial(apply, "pow"),
    np.divmod: lambda x, y: (apply("floordiv", x, y), apply("mod", x, y)),
    np.modf: _modf,
    np.frexp: float_bits.frexp,
    np.lcm: _lcm,
    np.bitwise_count: lambda x: convert(apply("popcount", abs(x)), np.dtype(np.uint8)),
    np.floor: _rounding("floor"),
    np.ceil: _rounding("ceil"),
    np.trunc: _rounding("trunc"),
    np.hypot: decompositions.hypot,
    np.logaddexp: decompositions.log_add_exp,
    np.logaddexp2: partial(decompositions.log_add_exp, in_base_2=True),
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
    define(_comparison, partial(_compare, _name), _widen_python_ints)
for _composed, _kernel in _DECOMPOSITIONS.items():
    define(_composed, _in_singles(_kernel))
define(np.power, _power, _pin_cheap_exponent)
define(np.maximum, partial(_extreme, "max"))
define(np.minimum, partial(_extreme, "min"))
define(np.fmax, _ignoring_nan("max"))
define(np.fmin, _ignoring_nan("min"))
define(np.sign, _sign)
define(np.ldexp, float_bits.ldexp)
define(np.nextafter, float_bits.next_after)
define(np.spacing, _spacing)


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("where: either both or neither of x and y should be given")
    operands = [to_operand(value) for value in (condition, x, y)]
    shape, dtype = broadcast_shape("where", operands), result_type(operands[1:])
    if is_bfloat16(dtype) and number_type(x) is float:
        # NumPy's answer then differs from that of `result_type`, and from the other order's.
        dtype = np.where(True, 0.0, np.zeros((), dtype)).dtype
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
    if is_integer(array.dtype):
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
    dtype = result_type(operands)
    if len(steps) == 2 and any(is_bfloat16(result_type([each])) for each in operands):
        # NumPy has no loop for it, and searches for another.
        dtype = np.clip(*map(_zero_like, operands)).dtype
    return elementwise("clip", kernel, operands, [dtype] * len(operands), outs)


def _zero_like(operand: Any) -> Any:
    kind = number_type(operand)
    return kind(0) if kind else np.zeros(1, operand.dtype)


def _rounded(x: Tensor, digits: int) -> Tensor:
    scale = 10.0 ** abs(digits) if abs(digits) < 309 else math.inf
    if digits > 0:
        return apply("round", x * scale) / scale
    return apply("round", x / scale) * scale if digits else apply("round", x)


@implements(np.round, np.around, method="round", folds=True)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    array, digits = to_array(a), to_int(decimals)
    if array.dtype == BOOL and digits:
        raise TypeError("round: bools cannot be rounded to decimals")
    x = convert(array.read(), np.dtype(np.float16) if array.dtype == BOOL else array.dtype)
    if is_complex(x.dtype):
        x = from_parts(_rounded(real(x), digits), _rounded(imag(x), digits))
    elif is_float(x.dtype):
        x = _rounded(x, digits)
    elif digits < 0:
        x = convert(_rounded(convert(x, FLOAT64), digits), x.dtype)
    if is_complex(x.dtype) or (digits >= 0 and is_integer(array.dtype)):
        order = copy_order(array)
    elif digits == 0:
        order = elementwise_order([array], array.ndim)
    else:
        order = copy_order(array, "A")
    return deliver("round", x, order, out)


@implements(np.isclose, folds=True)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    def kernel(x: Tensor, y: Tensor, relative: Tensor, absolute: Tensor) -> Tensor:
        is_near = abs(x - y) <= real(absolute) + real(relative) * abs(y)
        close = is_near & _is_finite(y) | compare("eq", x, y)
        return close | is_nan(x) & is_nan(y) if equal_nan else close

    operands = [to_operand(value) for value in (a, b, rtol, atol)]
    return elementwise("isclose", kernel, operands, [result_type([*operands, 1.0])] * 4, [None])


def _define_infinity(test: Any, infinity: float) -> None:
    @implements(test, folds=True)
    def is_infinity(x: Any, out: Any = None) -> Any:
        if to_array(x).dtype.kind == "c":
            raise TypeError(f"{test.__name__}: a complex number has no sign")
        return np.equal(to_traced(x), infinity, out=out)


_define_infinity(np.isposinf, math.inf)
_define_infinity(np.isneginf, -math.inf)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    def finite(part: Tensor) -> Tensor:
        largest = float(np.finfo(part.dtype).max)
        result = part
        for found, value in (
            (is_nan(part), nan),
            (compare("eq", part, math.inf), largest if posinf is None else posinf),
            (compare("eq", part, -math.inf), -largest if neginf is None else neginf),
        ):
            result = select(found, to_tensor(value, part.dtype), result)
        return result

    array = to_array(x)
    result = contents = array.read()
    if is_complex(array.dtype):
        result = from_parts(finite(real(contents)), finite(imag(contents)))
    elif array.dtype.kind == "f":
        result = finite(contents)
    if copy or not isinstance(x, np.ndarray):
        return array_or_scalar(Array.holding(result, copy_order(array)))
    if result is not contents:
        array.write(result)
    return to_traced(x) if array.shape else array_or_scalar(array)
