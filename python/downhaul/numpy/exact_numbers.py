"""Python's numbers that a kept loop has made traced: its index, and what it carries.

Python's ints have no limit, and these have 64 bits. So their arithmetic is checked wherever bounds
do not prove it safe. Each also has a magnitude, a guess at how large it gets. Where that passes 64
bits the trace has a doubt, which unrolls the loop if it is short enough.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from downhaul.numpy import folding
from downhaul.numpy.array import TracedNumber
from downhaul.numpy.operands import number_type, to_tensor
from downhaul.tracing import primitives
from downhaul.tracing.capture.numbers import as_number, is_number
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.sizes import FLOAT64, INT64
from downhaul.tracing.symbolic import SymbolicSize, depends_on_data
from downhaul.tracing.tensor import Bounds, Tensor, apply, convert, select
from downhaul.tracing.trace import current_trace

_LIMIT = 2**63
# A run-time int is guarded to be less than this, if it is, so that products of two are safe.
_ORDINARY = 2**31
# The magnitude of a carried int, before its growth is known.
_CARRIED = 2**30
# Adding this much on each trip would take centuries to pass 64 bits.
_SMALL_STEP = 16
_GROWING = ("add", "sub", "mul", "neg", "abs", "pow", "lshift")
_OVERFLOW = "a Python int that a compiled loop computes does not fit 64 bits"


def magnitude(value: Any) -> int | None:
    """None unless a loop has made this number traced."""
    if type(value) is not TracedNumber:
        return None
    found: int | None = current_trace().root.memo.get(("magnitude", value._tensor))
    return found


def _note(value: TracedNumber, size: int) -> None:
    current_trace().root.memo["magnitude", value._tensor] = min(size, _LIMIT)


def _guess(value: Any) -> int:
    if (known := magnitude(value)) is not None:
        return known
    if number_type(value) is not int:
        return int(number_type(value) is bool)
    number = as_number(value) if not depends_on_data(value) else 1
    number = number.source.value if is_number(number) else number
    return abs(number) if type(number) is int else 1


def _bounds(value: Any) -> Bounds | None:
    """The least and greatest that an int can be. They are ints, or symbolic sizes."""
    if type(value) in (int, bool):
        return int(value), int(value)
    if type(value) is TracedNumber:
        return (0, 1) if number_type(value) is bool else value._tensor.bounds
    if type(value) is SymbolicSize and not depends_on_data(value):
        return value, value
    if not is_number(value) or not -_ORDINARY < value < _ORDINARY:
        return None
    return -_ORDINARY, _ORDINARY


def _limits(bounds: Bounds | None) -> tuple[int, int] | None:
    """Bounds as plain ints."""
    if bounds is None:
        return None
    ends = [_bounds(as_number(end)) for end in bounds]
    return (ends[0][0], ends[1][1]) if ends[0] and ends[1] else None


def loop_index(index: Tensor, start: Any, stop: Any, step: Any) -> TracedNumber:
    """The variable of a loop over a range."""
    first, end = _bounds(start), _bounds(stop)
    bounds = None
    if first and end and type(step) is not TracedNumber:
        bounds = (first[0], end[1] - 1) if step > 0 else (end[0] + 1, first[1])
    result = TracedNumber(Tensor(index.builder, index.handle, (), INT64, bounds))
    _note(result, max(_guess(start), _guess(stop)))
    return result


def endless_index(index: Tensor, start: int, stop: int) -> TracedNumber:
    """The variable of a loop that only a `break` ends."""
    result = loop_index(index, start, stop, 1)
    _note(result, max(abs(start), _CARRIED))
    return result


def note_carried(leaf: Any, initial: Any) -> None:
    if type(leaf) is TracedNumber and _is_exact(initial):
        _note(leaf, max(_guess(initial), _CARRIED) if number_type(leaf) is int else 0)


def grows_fast(leaf: Any, given: Any) -> bool:
    before = magnitude(leaf)
    return bool(before) and 3 * _guess(given) >= 4 * (before or 0)


def note_result(result: Any, initial: Any, given: Any, trips: int) -> None:
    if type(result) is TracedNumber and _is_exact(initial):
        first, last = _guess(initial), _guess(given)
        growth = last - max(first, _CARRIED)
        _note(result, first + trips * growth if growth >= 0 else max(first, last))


def note_choice(result: Any, choices: Sequence[Any]) -> None:
    """Notes that a number is one of these."""
    if type(result) is not TracedNumber:
        return
    if any(map(_is_exact, choices)):
        # Where one side shrinks it and the other enlarges it, the two are taken to alternate.
        low, high = sorted(map(_guess, choices))
        is_mixed = high // 16 < low < _CARRIED * 3 // 4 < high
        _note(result, math.isqrt(low * high) if is_mixed else high)
    if all(type(x) in (int, TracedNumber) and number_type(x) is int for x in choices):
        first, second = (_limits(_bounds(each)) for each in choices)
        if first and second:
            result._tensor.bounds = min(first[0], second[0]), max(first[1], second[1])


def note_extreme(function: Callable[..., int], result: Any, *choices: Any) -> None:
    if type(result) is TracedNumber and all(number_type(each) is int for each in choices):
        first, second = (_limits(_bounds(each)) for each in choices)
        if first and second:
            result._tensor.bounds = function(first[0], second[0]), function(first[1], second[1])


def _is_exact(value: Any) -> bool:
    """Whether Python would have the number, were no loop kept."""
    return bool(number_type(value)) and (
        magnitude(value) is not None or folding.depth(value) is not None
    )


def note_operation(name: str, operands: Sequence[Any], result: Any) -> None:
    """Follows an operator on Python's numbers, and checks that its result is Python's."""
    if type(result) is not TracedNumber or all(magnitude(each) is None for each in operands):
        return
    if number_type(result) is not int:
        _note(result, 0)
        if name == "pow" and _may_be_complex(*operands):
            current_scope().doubts.append("a power in it may be complex")
        return
    size = _estimate(name, type(operands[-1]) is int, *map(_guess, operands))
    _note(result, size)
    bounds = _propagated(name, operands)
    limits = _limits(bounds)
    if limits and limits[0] >= -_LIMIT and limits[1] < _LIMIT:
        if all(result._tensor is not getattr(each, "_tensor", None) for each in operands):
            result._tensor.bounds = bounds
        return
    doubts = current_scope().doubts
    if size >= _LIMIT:
        doubts.append("an int in it may pass 64 bits")
    if name == "pow" and not ((exponent := _limits(_bounds(operands[1]))) and exponent[0] >= 0):
        doubts.append("a power of ints in it may be a float")
    is_step = name in ("add", "sub") and any(
        type(each) is int and abs(each) <= _SMALL_STEP for each in operands
    )
    if name in _GROWING and not (is_step and size < _LIMIT // 2):
        tensors = [to_tensor(each, INT64) for each in operands]
        primitives.check(_fits(name, result._tensor, *tensors), OverflowError, _OVERFLOW)


def _may_be_complex(base: Any, exponent: Any) -> bool:
    limits = _limits(_bounds(base)) if magnitude(base) and number_type(base) is int else None
    return number_type(exponent) is float and limits is not None and -_ORDINARY < limits[0] < 0


def _estimate(name: str, is_fixed: bool, a: int, b: int = 0) -> int:
    """`is_fixed` says that `b` is the second operand, and no guess at it."""
    match name:
        case "add" | "sub":
            return a + b
        case "mul":
            return a * b
        case "pow":
            return int(a ** min(b, 64))
        case "lshift":
            return a << min(b, 64)
        case "mod":
            return b
        case "and":
            return min(a, b)
        case "floordiv" | "rshift":
            return a if not is_fixed else a // max(b, 1) if name == "floordiv" else a >> b
    return max(a, b)


def _propagated(name: str, operands: Sequence[Any]) -> Bounds | None:
    found = [_bounds(each) for each in operands]
    x, y = found[0], found[-1]
    if name in ("add", "sub") and x and y:
        return (x[0] + y[0], x[1] + y[1]) if name == "add" else (x[0] - y[1], x[1] - y[0])
    if name == "mod" and y and (divisor := _limits(y)) and divisor[0] > 0:
        return 0, y[1] - 1
    a, b = _limits(x), _limits(y)
    if name == "and" and b and b[0] >= 0:
        return 0, b[1]
    if a is None or b is None:
        return None
    if name == "neg":
        return -a[1], -a[0]
    if name == "abs":
        return 0, max(-a[0], a[1])
    if name == "mod":
        return -max(-b[0], b[1]), max(-b[0], b[1])
    is_small = b[0] >= 0 and b[1] < 64
    is_monotone = {"mul": True, "floordiv": b[0] > 0, "lshift": is_small, "rshift": is_small}
    if is_monotone.get(name) or (name == "pow" and is_small and a[0] >= 0):
        corners = [getattr(operator, name)(p, q) for p in a for q in b]
        return min(*corners, *[0] * (name == "pow")), max(*corners, *[1] * (name == "pow"))
    return None


def _fits(name: str, result: Tensor, *operands: Tensor) -> Tensor:
    x, y = operands[0], operands[-1]
    if name in ("neg", "abs"):
        return x > np.iinfo(INT64).min
    if name == "add":
        return (x ^ result) & (y ^ result) >= 0
    if name == "sub":
        return (x ^ y) & (x ^ result) >= 0
    # What has wrapped is far from the result in floating point.
    a, b = convert(x, FLOAT64), convert(y, FLOAT64)
    if name == "lshift":
        primitives.check(y >= 0, ValueError, "negative shift count")
        b = apply("exp2", select(y < 64, b, 64.0))
    estimate = apply("pow", a, b) if name == "pow" else a * b
    return abs(estimate - convert(result, FLOAT64)) < 2.0**62
