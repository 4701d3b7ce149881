"""Python's numbers that a kept loop has made traced: its index, and what it carries.

Python's ints have no limit, and these have 64 bits. So their arithmetic is checked wherever bounds
do not prove it safe. Each also has a magnitude, a guess at how large it gets. Where that passes 64
bits the trace has a doubt, which unrolls the loop if it is short enough.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from downhaul.numpy import folding
from downhaul.numpy.array import TracedNumber
from downhaul.numpy.operands import number_type
from downhaul.tracing import python_numbers
from downhaul.tracing.capture.numbers import as_number, is_number
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.python_numbers import LIMIT, IntOperation
from downhaul.tracing.sizes import INT64
from downhaul.tracing.symbolic import SymbolicSize, depends_on_data
from downhaul.tracing.tensor import Bounds, Tensor
from downhaul.tracing.trace import current_trace

# A run-time int is guarded to be less than this, if it is, so that products of two are safe.
_ORDINARY = 2**31
# The magnitude of a carried int, before its growth is known.
_CARRIED = 2**30
# Adding this much on each trip would take centuries to pass 64 bits.
_SMALL_STEP = 16


def magnitude(value: Any) -> int | None:
    """None unless a loop has made this number traced."""
    if type(value) is not TracedNumber:
        return None
    found: int | None = current_trace().root.memo.get(("magnitude", value._tensor))
    return found


def _note(value: TracedNumber, size: int) -> None:
    current_trace().root.memo["magnitude", value._tensor] = min(size, LIMIT)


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
        current_trace().root.memo["gains", leaf._tensor] = {leaf._tensor: 1.0}


def may_overflow(leaf: Any, initial: Any, given: Any, trips: int) -> bool:
    """Whether a carried int grows fast, or by a ratio for long enough."""
    if not (before := magnitude(leaf)):
        return False
    gain = max(abs(_gains(given).get(leaf._tensor, 1)), 1)
    bits = _guess(initial).bit_length() + trips * math.log2(gain)
    return 3 * _guess(given) >= 4 * before or (gain > 1 and 2 ** min(bits, 64) >= LIMIT // 2)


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


def note_operation(
    name: str, operands: Sequence[Any], result: TracedNumber, on_ints: IntOperation | None
) -> None:
    """Follows an operator on Python's numbers, and checks that an int is Python's."""
    is_exact = any(magnitude(each) is not None for each in operands)
    if on_ints is None or number_type(result) is not int:
        if is_exact:
            _note(result, 0)
        if is_exact and name == "pow" and _may_be_complex(*operands):
            current_scope().doubts.append("a power in it may be complex")
        return
    if not is_exact:
        return on_ints.finish(result._tensor)
    size = _estimate(name, type(operands[-1]) is int, *map(_guess, operands))
    _note(result, size)
    _note_gains(name, operands, result)
    bounds = _propagated(name, operands)
    is_safe, doubts = python_numbers.fit(_limits(bounds)), current_scope().doubts
    if is_safe and all(result._tensor is not getattr(each, "_tensor", None) for each in operands):
        result._tensor.bounds = bounds
    if not is_safe and size >= LIMIT:
        doubts.append("an int in it may pass 64 bits")
    if name == "pow" and not ((exponent := _limits(_bounds(operands[1]))) and exponent[0] >= 0):
        doubts.append("a power of ints in it may be a float")
    is_step = name in ("add", "sub") and any(
        type(each) is int and abs(each) <= _SMALL_STEP for each in operands
    )
    on_ints.finish(result._tensor, is_safe or (is_step and size < LIMIT // 2))


def _gains(value: Any) -> dict[Tensor, float]:
    """How many times each carried int it is, as far as it is linear in them."""
    memo = current_trace().root.memo
    return memo.get(("gains", value._tensor), {}) if type(value) is TracedNumber else {}


def _note_gains(name: str, operands: Sequence[Any], result: TracedNumber) -> None:
    x, y = operands[::-1] if name == "mul" and type(operands[0]) is int else [*operands, 0][:2]
    factors = {"add": (1.0, 1.0), "sub": (1.0, -1.0)}
    if type(y) is int and 0 < y < LIMIT:
        factors |= {"mul": (y, 0), "floordiv": (1 / y, 0), "rshift": (0.5**y, 0)}
    if name in factors:
        (a, b), first, second = factors[name], _gains(x), _gains(y)
        gains = {each: a * first.get(each, 0) + b * second.get(each, 0) for each in first | second}
        current_trace().root.memo["gains", result._tensor] = gains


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
    return python_numbers.limits_of(name, _limits(x), _limits(y))
