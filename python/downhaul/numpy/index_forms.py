"""Traced integers as polynomials, so that slices can be seen to fit, or to have one length.

A form is a `Size` whose symbols may also stand for loop indices and other traced integers. It
serves only to reason with: no op is made from it.
"""

import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from downhaul.numpy.array import Traced, TracedNumber, TracedScalar
from downhaul.tracing.capture.numbers import is_number
from downhaul.tracing.data_sizes import data_size
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import INT64, Size, is_integer
from downhaul.tracing.symbolic import (
    Symbol,
    SymbolicSize,
    depends_on_data,
    exact_quotient,
    is_surely_less,
    simplified,
    symbol,
)
from downhaul.tracing.tensor import Tensor, known_value
from downhaul.tracing.trace import current_trace

_OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")
}
# How many operators back an integer is followed, and how many symbols give way to their bounds.
_MAX_DEPTH = 8
_MAX_SUBSTITUTIONS = 16
_MAX_DEGREE = 3


class _Range(NamedTuple):
    start: Any
    stop: Any
    step: Any


def note_arithmetic(name: str, operands: tuple[Any, ...], result: Any) -> None:
    """Records how an integer was computed, in case it becomes the bound of a slice."""
    if name in _OPERATORS and isinstance(result, TracedScalar) and _is_index(result):
        current_trace().root.memo.setdefault(
            ("arithmetic", result._tensor), (_OPERATORS[name], tuple(map(_frozen, operands)))
        )


def note_range(index: Tensor, start: Any, stop: Any, step: Any) -> None:
    """Records that a loop's index is one of `range(start, stop, step)`."""
    current_trace().root.memo["range", index] = _Range(*map(_frozen, (start, stop, step)))


def _is_index(value: Traced) -> bool:
    return not value.shape and is_integer(value.dtype)


def _frozen(value: Any) -> Any:
    """An array of rank 0 may be written later."""
    return value._as_array().read() if isinstance(value, Traced) else value


def form_of(value: Any, wraps: bool = False, depth: int = 0) -> Size:
    """With `wraps` it is a guess, which also follows narrow integers that may wrap round."""
    value = _frozen(value)
    if type(value) is not Tensor:
        is_pinned = is_number(value) and value.is_specialized
        if isinstance(value, RuntimeNumber) and value.python_type is int and not is_pinned:
            return simplified(symbol(value, is_size=False))
        return int(value)
    if (known := known_value(value)) is not None:
        return int(known)
    memo = current_trace().root.memo
    recorded = None if ("range", value) in memo else memo.get(("arithmetic", value))
    if recorded and depth < _MAX_DEPTH and (wraps or value.dtype == INT64):
        function, operands = recorded
        forms = [form_of(operand, wraps, depth + 1) for operand in operands]
        if sum(map(_degree, forms)) <= _MAX_DEGREE and all(map(_is_modest, forms)):
            result: Size = function(*forms)
            return result
    if ("form", value) not in memo:
        memo["form", value] = SymbolicSize({(Symbol(value, False, None, is_data=True),): 1})
    atom: Size = memo["form", value]
    return atom


def _degree(form: Size) -> int:
    return max(map(len, form.terms)) if type(form) is SymbolicSize else 0


def _is_modest(form: Size) -> bool:
    """Whether arithmetic on it stays a polynomial."""
    terms = form.terms if type(form) is SymbolicSize else {(): int(form)}
    return len(terms) <= 6 and all(abs(value) < 2**30 for value in terms.values())


def key_of(form: Size | None) -> Hashable:
    form = form if form is None else simplified(form)
    return frozenset(form.terms.items()) if type(form) is SymbolicSize else form


def shared[T](key: Hashable, make: Callable[[], T]) -> T:
    """What was made for this key, here or in a loop or branch around here."""
    builder = around = current_trace().builder
    while key not in around.memo and around.parent and not around.frame:
        around = around.parent
    if key not in around.memo:
        around = builder
        builder.memo[key] = make()
    result: T = around.memo[key]
    return result


def length_of(distance: Size, stride: int, measure: Callable[[], Tensor]) -> Size:
    """One size for all that have `len(range(0, distance, stride))` elements."""
    return shared(("length", key_of(distance), stride), lambda: data_size(TracedNumber(measure())))


def _integers_in(form: Size) -> list[Symbol]:
    found = form.symbols() if type(form) is SymbolicSize else ()
    return [each for each in found if type(each.number) is Tensor]


def follows_from_numbers(form: Size) -> bool:
    """Whether it depends only on Python's numbers, and on indices of loops whose ranges do."""
    memo = current_trace().root.memo
    ranges = [memo.get(("range", each.number)) for each in _integers_in(form)]
    return all(each and all(follows_from_numbers(form_of(x)) for x in each) for each in ranges)


def is_nonnegative(form: Size, may_guard: bool) -> bool:
    """True only if it is so in every trip. A guard may be added on Python's numbers and sizes."""
    for _ in range(_MAX_SUBSTITUTIONS):
        form = simplified(form)
        if not (integers := _integers_in(form)):
            if may_guard and not depends_on_data(form):
                return bool(form >= 0)
            return is_surely_less(-1, form)
        # The range of an inner index may depend on an outer one.
        inner = max(integers, key=lambda each: (each.number.builder.depth, each.age))
        if (lower := _without(form, inner, may_guard)) is None:
            break
        form = lower
    return False


def _without(form: Any, integer: Symbol, may_guard: bool) -> Size | None:
    """A form that is no greater, with a bound in the place of one integer."""
    alone = SymbolicSize({(integer,): 1})
    part = SymbolicSize({each: value for each, value in form.terms.items() if integer in each})
    factor = exact_quotient(part, alone)
    if factor is None or _integers_in(factor) or not _is_modest(form):
        return None
    for sign, bound in zip((1, -1), _bounds(integer.number), strict=True):
        if bound is not None and _is_modest(bound) and is_nonnegative(sign * factor, may_guard):
            result: Size = form - part + factor * bound
            return result
    return None


def _bounds(integer: Tensor) -> tuple[Size | None, Size | None]:
    found = current_trace().root.memo.get(("range", integer))
    if found is None or type(found.step) is Tensor:
        least, most = integer.bounds or (None, None)
        return _finite(least), _finite(most)
    start, stop, step = map(form_of, found)
    if type(start) is int and type(stop) is int and type(step) is int:
        indices = range(start, stop, step) or [start]
        return min(indices[0], indices[-1]), max(indices[0], indices[-1])
    return (start, stop - 1) if step > 0 else (stop + 1, start)


def _finite(bound: Any) -> Size | None:
    return form_of(bound) if type(bound) in (int, SymbolicSize) else None
