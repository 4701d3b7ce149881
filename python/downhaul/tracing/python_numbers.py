"""Python's errors, for its numbers that compiled code computes.

Those ints have 64 bits, and raise past them. One whose low bits alone are read, as in a hash, is
right even if it has wrapped, so its check is dropped when the trace ends.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from downhaul.tracing.primitives import check
from downhaul.tracing.sizes import FLOAT64, INT64, is_float, is_integer
from downhaul.tracing.tensor import Tensor, apply, compare, convert, is_nan, known_value, select
from downhaul.tracing.trace import current_trace

type Limits = tuple[int, int]

LIMIT = 2**63
# No run lives to make this many trips.
MOST_TRIPS = 2**48
_GROWING = ("add", "sub", "mul", "neg", "abs", "pow", "lshift")
# How many of their first operands matter to the result's low bits by their own low bits alone.
_MODULAR = {
    "add": 2,
    "sub": 2,
    "mul": 2,
    "and": 2,
    "or": 2,
    "xor": 2,
    "neg": 1,
    "pow": 1,
    "lshift": 1,
}
_OVERFLOWING = ("exp", "exp2", "expm1", "pow", "sinh", "cosh")
_OVERFLOW = "a Python int that compiled code computes does not fit 64 bits"


@dataclass(slots=True)
class Wrapped:
    """An int that may have wrapped."""

    # What its check tests, if it has one.
    fits: Tensor | None
    # How many of its uses are checks, or read its low bits alone.
    modular_uses: int
    # The results of those uses, where they may have wrapped too.
    followers: list[Tensor] = field(default_factory=list)


class IntOperation:
    """An operator on ints. It is made before its ops are, and finished after them."""

    def __init__(self, name: str, operands: Sequence[Tensor]) -> None:
        self._name, self._operands = name, operands
        self._wrapped = current_trace().wrapped_ints
        self._is_mask = _is_mask(name, operands)
        count = 1 if self._is_mask and name == "mod" else _MODULAR.get(name, 0)
        modular = (x for x in operands[:count] if x in self._wrapped and x not in operands[count:])
        self._uses = {x: _use_count(x) for x in modular if x.builder is current_trace().builder}

    def finish(self, result: Tensor, is_safe: bool = False) -> None:
        """`is_safe` says that the result is known to fit."""
        name, operands, fits = self._name, self._operands, None
        if any(result is each for each in operands):
            return
        if name in ("lshift", "rshift") and not _is_natural(operands[1]):
            check(operands[1] >= 0, ValueError, "negative shift count")
        if result.bounds is None and fit(limits := limits_of(name, *map(_limits, operands))):
            result.bounds, is_safe = limits, True
        if name in _GROWING and not is_safe:
            check(fits := _fits(name, result, *operands), OverflowError, _OVERFLOW)
        for x, before in self._uses.items():
            self._wrapped[x].modular_uses += _use_count(x) - before
            self._wrapped[x].followers += [] if self._is_mask else [result]
        if fits is not None or (self._uses and not self._is_mask):
            self._wrapped[result] = Wrapped(fits, _use_count(result))


def drop_needless_checks() -> None:
    may_wrap: set[Tensor] = set()
    for x, each in reversed(current_trace().wrapped_ints.items()):
        if _use_count(x) == each.modular_uses and may_wrap.issuperset(each.followers):
            may_wrap.add(x)
            for use in [*each.fits.handle.uses] if each.fits else ():
                use.owner.erase()


def _use_count(x: Tensor) -> int:
    return sum(1 for _ in x.handle.uses)


def _is_mask(name: str, operands: Sequence[Tensor]) -> bool:
    if name == "mod":
        divisor = int(known_value(operands[1]) or 0)
        return divisor > 0 and divisor.bit_count() == 1
    return name == "and" and any(map(_is_natural, operands))


def _is_natural(x: Tensor) -> bool:
    return x.bounds is not None and type(x.bounds[0]) is int and x.bounds[0] >= 0


def _limits(x: Tensor) -> Limits | None:
    is_plain = x.bounds is not None and all(type(end) in (int, bool) for end in x.bounds)
    return x.bounds if is_plain else None


def fit(limits: Limits | None) -> bool:
    return limits is not None and limits[0] >= -LIMIT and limits[1] < LIMIT


def limits_of(name: str, *operands: Limits | None) -> Limits | None:
    """The least and greatest that an operator's result can be."""
    a, b = operands[0], operands[-1]
    if name == "and" and b and b[0] >= 0:
        return 0, b[1]
    if name == "mod" and b and b[0] > 0:
        return 0, b[1] - 1
    if a is None or b is None:
        return None
    if name == "neg":
        return -a[1], -a[0]
    if name == "abs":
        return 0, max(-a[0], a[1])
    if name == "mod":
        return -max(-b[0], b[1]), max(-b[0], b[1])
    is_small = b[0] >= 0 and b[1] < 64
    is_monotone = {"floordiv": b[0] > 0, "lshift": is_small, "rshift": is_small}
    is_power = name == "pow" and is_small and a[0] >= 0
    if name in ("add", "sub", "mul") or is_monotone.get(name) or is_power:
        corners = [getattr(operator, name)(p, q) for p in a for q in b]
        return min(*corners, *[0] * is_power), max(*corners, *[1] * is_power)
    return None


def _fits(name: str, result: Tensor, *operands: Tensor) -> Tensor:
    x, y = operands[0], operands[-1]
    if name in ("neg", "abs"):
        return x > -LIMIT
    if name == "add":
        return (x ^ result) & (y ^ result) >= 0
    if name == "sub":
        return (x ^ y) & (x ^ result) >= 0
    # What has wrapped is far from the result in floating point.
    a, b = convert(x, FLOAT64), convert(y, FLOAT64)
    if name == "lshift":
        b = apply("exp2", select(y < 64, b, 64.0))
    estimate = apply("pow", a, b) if name == "pow" else a * b
    return abs(estimate - convert(result, FLOAT64)) < 2.0**62


def to_int(x: Tensor) -> Tensor:
    """`int` of a real number."""
    if x.dtype == np.uint64:
        check(x < LIMIT, OverflowError, "uint64 is too large for an int64")
    if is_float(x.dtype):
        check(~is_nan(x), ValueError, "cannot convert float NaN to integer")
        wide = convert(x, FLOAT64)
        check(
            (wide >= -(2.0**63)) & (wide < 2.0**63),
            OverflowError,
            "float is too large for an int64",
        )
    result = convert(x, INT64)
    if result.bounds is None and is_integer(x.dtype) and x.dtype.itemsize < INT64.itemsize:
        result.bounds = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return result


def check_power(base: Tensor, exponent: Tensor) -> None:
    """For `**` on floats."""
    known = known_value(exponent)
    if known is None or known < 0:
        is_pole = compare("eq", base, 0) & (exponent < 0) & (exponent > -math.inf)
        check(~is_pole, ZeroDivisionError, "0.0 cannot be raised to a negative power")
    if known is None or not known.is_integer():
        is_complex = (base < 0) & (base > -math.inf) & (apply("floor", exponent) < exponent)
        check(~is_complex, ValueError, "this power is a complex number, which is not supported")


def check_range(result: Tensor, *operands: Tensor) -> None:
    """For `**` on floats or complex numbers."""
    if 0 <= (known_value(operands[1]) or 2).real <= 1 and is_float(result.dtype):
        return
    check(_is_in_range(result, operands), OverflowError, "the result of this power is too large")


def check_math(name: str, result: Tensor, *operands: Tensor) -> None:
    """`math` raises where a NaN, or an infinity, comes of operands that are neither."""
    is_defined, is_in_range = ~is_nan(result), _is_in_range(result, operands)
    for operand in operands:
        is_defined |= is_nan(operand)
    if name == "pow":
        is_defined &= is_in_range | compare("ne", operands[0], 0)
    if name in _OVERFLOWING:
        check(is_defined, ValueError, "math domain error")
        check(is_in_range, OverflowError, "math range error")
    else:
        check(is_defined & is_in_range, ValueError, "math domain error")


def _is_in_range(result: Tensor, operands: Sequence[Tensor]) -> Tensor:
    holds = compare("ne", abs(result), math.inf)
    for operand in operands:
        holds |= ~(abs(operand) < math.inf)
    return holds
