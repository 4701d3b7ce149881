"""Sums, products, quotients, powers and rounding, element by element."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from downhaul.locating import locate
from downhaul.torch.aten.requirements import require_kind
from downhaul.torch.registry import Op, Scalar, as_tensor, aten, implements
from downhaul.tracing import derivatives, float_bits, primitives
from downhaul.tracing.sizes import BOOL, FLOAT64, is_complex, is_empty, is_inexact, is_integer
from downhaul.tracing.tensor import (
    Tensor,
    apply,
    compare,
    convert,
    from_parts,
    imag,
    known_value,
    real,
    select,
)


def literal(value: Scalar) -> Any:
    """A number that is the same in every call, or else None."""
    if isinstance(value, Tensor):
        return known_value(value)
    return value if type(value) in (bool, int, float, complex) else None


def plus(x: Tensor, y: Tensor) -> Tensor:
    return x | y if x.dtype == BOOL else x + y


def times(x: Tensor, y: Tensor) -> Tensor:
    return x & y if x.dtype == BOOL else x * y


def scaled(x: Tensor, factor: Scalar) -> Tensor:
    return x if literal(factor) == 1 else times(x, as_tensor(factor, x.dtype))


@implements(aten.add.Tensor, aten.add.Scalar)
def add(op: Op, x: Scalar, y: Scalar, alpha: Scalar) -> Tensor:
    return plus(op.cast(x), scaled(op.cast(y), alpha))


@implements(aten.sub.Tensor, aten.sub.Scalar)
def sub(op: Op, x: Scalar, y: Scalar, alpha: Scalar) -> Tensor:
    return op.cast(x) - scaled(op.cast(y), alpha)


@implements(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(op: Op, x: Scalar, y: Scalar, alpha: Scalar) -> Tensor:
    return sub(op, y, x, alpha)


@implements(aten.mul.Tensor, aten.mul.Scalar)
def mul(op: Op, x: Scalar, y: Scalar) -> Tensor:
    return times(op.cast(x), op.cast(y))


@implements(aten.neg.default)
def neg(op: Op, x: Tensor) -> Tensor:
    return -op.cast(x)


@implements(aten.addcmul.default)
def addcmul(op: Op, x: Tensor, y: Tensor, z: Tensor, value: Scalar) -> Tensor:
    return op.cast(x) + scaled(op.cast(y), value) * op.cast(z)


@implements(aten.addcdiv.default)
def addcdiv(op: Op, x: Tensor, y: Tensor, z: Tensor, value: Scalar) -> Tensor:
    return op.cast(x) + scaled(op.cast(y), value) / op.cast(z)


@implements(aten.lerp.Scalar, aten.lerp.Tensor)
def lerp(op: Op, start: Tensor, end: Tensor, weight: Scalar) -> Tensor:
    start, end, weight = map(op.cast, (start, end, weight))
    # From the nearer end, so that both are met exactly.
    is_early = abs(weight) < 0.5
    return select(is_early, start, end) + select(is_early, weight, weight - 1) * (end - start)


def _divisor(op: Op, value: Scalar) -> Tensor:
    y = op.cast(value)
    if is_integer(y.dtype) and not known_value(y) and not is_empty(op.shape):
        primitives.check(compare("ne", y, 0), RuntimeError, "ZeroDivisionError")
    return y


@implements(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def div(op: Op, x: Scalar, y: Scalar, rounding_mode: str | None = None) -> Tensor:
    x, y = op.cast(x), _divisor(op, y)
    if rounding_mode is None:
        return x / y
    if rounding_mode == "floor":
        return apply("floordiv", x, y)
    if is_integer(x.dtype):
        return apply("floordiv", x - apply("rem", x, y), y)
    return apply("trunc", convert(x / y, op.dtype))


@implements(aten.floor_divide.default, aten.floor_divide.Scalar)
def floor_divide(op: Op, x: Scalar, y: Scalar) -> Tensor:
    return div(op, x, y, "floor")


@implements(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def remainder(op: Op, x: Scalar, y: Scalar) -> Tensor:
    x, y = op.cast(x), _divisor(op, y)
    if is_integer(x.dtype):
        return apply("mod", x, y)
    # Unlike Python's, a zero keeps the sign of the dividend.
    rest = apply("rem", x, y)
    return select(select(y < 0, rest > 0, rest < 0), rest + y, rest)


@implements(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(op: Op, x: Scalar, y: Scalar) -> Tensor:
    return apply("rem", op.cast(x), _divisor(op, y))


@implements(aten.reciprocal.default)
def reciprocal(op: Op, x: Tensor) -> Tensor:
    return apply("div", 1, op.cast(x))


@implements(aten.rsqrt.default)
def rsqrt(op: Op, x: Tensor) -> Tensor:
    return apply("div", 1, apply("sqrt", op.cast(x)))


_CHEAP_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: apply("sqrt", x),
    -0.5: lambda x: apply("div", 1, apply("sqrt", x)),
    -1: lambda x: apply("div", 1, x),
    -2: lambda x: apply("div", 1, x * x),
}


@implements(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(op: Op, base: Scalar, exponent: Scalar) -> Tensor:
    x, y = op.cast(base), op.cast(exponent)
    if x.dtype == BOOL:
        return x | ~y
    known = literal(exponent) if op.overload is aten.pow.Tensor_Scalar else None
    if is_inexact(x.dtype):
        # Eager's CPU kernel for float16 takes no root, which differs from a power at -0 and -inf.
        if known in (0.5, -0.5) and op.dtype == np.float16 and op.fakes["self"].is_cpu:
            known = None
        return _CHEAP_POWERS[known](x) if known in _CHEAP_POWERS else apply("pow", x, y)
    if known is not None and known < 0:
        raise locate(RuntimeError("Integers to negative integer powers are not allowed."))
    if known is not None or x.dtype.kind == "u":
        return apply("pow", x, y)
    # Only 1 and -1 have whole reciprocals.
    return select((y >= 0) | compare("eq", abs(x), 1), apply("pow", x, abs(y)), 0)


@implements(aten.gcd.default)
def gcd(op: Op, x: Tensor, y: Tensor) -> Tensor:
    require_kind(op, op.dtype, "iu")
    return apply("gcd", op.cast(x), op.cast(y))


@implements(aten.lcm.default)
def lcm(op: Op, x: Tensor, y: Tensor) -> Tensor:
    divisor = gcd(op, x, y)
    return abs(apply("floordiv", op.cast(x), divisor) * op.cast(y))


def on_parts(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return from_parts(function(real(x)), function(imag(x))) if is_complex(x.dtype) else function(x)


def _rounding(name: str, op: Op, x: Tensor) -> Tensor:
    return on_parts(partial(apply, name), op.cast(x)) if is_inexact(x.dtype) else x


for _name in ("floor", "ceil", "trunc", "round"):
    implements(getattr(aten, _name).default)(partial(_rounding, _name))


@implements(aten.round.decimals)
def round_to_decimals(op: Op, x: Tensor, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals) if abs(decimals) < 309 else math.inf
    if decimals < 0:
        return apply("round", op.cast(x) / scale) * scale
    return apply("round", op.cast(x) * scale) / scale


@implements(aten.frac.default)
def frac(op: Op, x: Tensor) -> Tensor:
    return op.cast(x) - apply("trunc", op.cast(x))


@implements(aten.frexp.Tensor)
def frexp(op: Op, x: Tensor) -> tuple[Tensor, Tensor]:
    return float_bits.frexp(x)


@implements(aten.ldexp.Tensor)
def ldexp(op: Op, x: Tensor, exponent: Tensor) -> Tensor:
    if is_integer(exponent.dtype) and not is_complex(op.dtype):
        return op.cast(convert(op.cast(x), FLOAT64) * apply("exp2", convert(exponent, FLOAT64)))
    return op.cast(x) * apply("exp2", op.cast(exponent))


@implements(aten.nextafter.default)
def nextafter(op: Op, x: Tensor, y: Tensor) -> Tensor:
    x, y = convert(x, op.dtype), convert(y, op.dtype)
    return float_bits.next_after(derivatives.only_where(compare("ne", x, y), x), y)
