"""The built-in functions and operators that test their operands, where those are traced."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from types import GeneratorType
from typing import Any

from downhaul._native import MISSING
from downhaul.errors import UnsupportedError
from downhaul.flow import branches, values
from downhaul.flow.decisions import MAX_SHORT_TRIPS
from downhaul.flow.states import Flag
from downhaul.numpy import exact_numbers, folding, loops
from downhaul.numpy.array import TracedArray, TracedNumber, TracedScalar
from downhaul.numpy.operands import number_type
from downhaul.tracing import aliases
from downhaul.tracing.capture.attributes import class_of
from downhaul.tracing.capture.bodies import check_distinct, run_body
from downhaul.tracing.capture.containers import Container
from downhaul.tracing.capture.numbers import as_number
from downhaul.tracing.capture.scope import current_scope, foreign_leaves
from downhaul.tracing.regions import Region
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor, select
from downhaul.tracing.trace import current_trace

_FLAG = Flag(0)


def negation(value: Any) -> Any:
    return _as_bool(~values.truth(value))


def identity(left: Any, right: Any) -> Any:
    """`left is right`, for two objects that may stand for one. None for any others."""
    for constant, other in ((left, right), (right, left)):
        if type(constant) is bool and values.is_traced(other):
            is_bool = number_type(values.inward(other)) is bool
            return is_bool and (other if constant else negation(other))
    if type(left) is TracedArray and type(right) is TracedArray:
        holds = aliases.are_same(left._array, right._array)
        return None if holds is None else _as_bool(holds)
    return None


def note_type_asked(value: Any) -> None:
    if type(value) is TracedNumber:
        current_trace().root.memo["type asked", value._tensor] = True


def check_identity(value: Any, others: Iterable[Any]) -> None:
    """Refuses the `id` of a value that may or may not be another whose `id` has been taken."""
    scope, array = current_scope(), _usable_array(value)
    if not (scope.frozen or (array and (array.storage.older or array.storage.newer))):
        return
    for other in others:
        if other is value or class_of(other) is not class_of(value):
            continue
        check_distinct(scope, value, other)
        if array and (second := _usable_array(other)) and aliases.are_same(array, second):
            raise UnsupportedError(
                f"cannot take the `id` of this array: its identity {aliases.RUN_DECIDES}; "
                "compare arrays with `is`"
            )


def _usable_array(value: Any) -> Array | None:
    own = foreign_leaves()
    array = own.array_of(value) if own and own.is_traced(value) else None
    array = value._array if type(value) is TracedArray else array
    return array if array and current_trace().builder.is_within(array.storage.builder) else None


def contains(item: Any, container: Any) -> Any:
    """`item in container`, or None if Python can tell."""
    if type(container) is TracedArray:
        found = (container == item).any()
        return _as_bool(values.truth(found)) if values.is_traced(found) else None
    kind = container.__class__ if issubclass(type(container), Container) else type(container)
    is_by_value = kind in (set, frozenset) and type(item) in (TracedScalar, TracedNumber)
    if not (is_by_value or kind in (tuple, list, range)) or not values.is_traced(item):
        return None
    if kind is range and (leaf := values.inward(item)).dtype.kind == "i":
        steps, rest = divmod(leaf - container.start, container.step)
        return _as_bool(values.truth((rest == 0) & (steps >= 0) & (steps < len(container))))
    return quantified(any, [item is each or item == each for each in container])


def extreme(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`min` or `max`, which keep the first of equal or unordered items."""
    if len(args) == 1 and _is_traced_vector(array := args[0]) and array.size > MAX_SHORT_TRIPS:
        return loops.fori_loop(1, array.size, lambda i, x: _better(function, x, array[i]), array[0])
    items = list(args[0]) if len(args) == 1 else args
    if any(map(values.is_traced, items)):
        return reduce(lambda best, item: _better(function, best, item), items)
    return function(items, **kwargs) if len(args) == 1 else function(*items, **kwargs)


def _better(function: Any, best: Any, item: Any) -> Any:
    wins = (operator.gt if function is max else operator.lt)(item, best)
    if not values.is_traced(wins):
        return item if wins else best
    name = f"{function.__name__}()"
    sides = [branches.Side(Region(), {name: each}, {}) for each in (item, best)]
    chosen = branches.join(values.truth(wins), sides)[name]
    exact_numbers.note_extreme(function, chosen, item, best)
    return chosen


def total(iterable: Any, /, start: Any = 0) -> Any:
    """`sum`, which compensates the rounding of Python's own floats, and of no stand-in."""
    items, numbers = iter(iterable), [start]
    if not _is_real(start):
        return sum(items, start)
    for item in items:
        if not _is_real(item):
            return sum(itertools.chain([item], items), _sum_of_numbers(numbers))
        numbers.append(item)
    return _sum_of_numbers(numbers)


def _is_real(value: Any) -> bool:
    own = foreign_leaves()
    is_array = type(value) is TracedArray or (own and own.is_traced(value))
    return not is_array and number_type(values.inward(value)) in (bool, int, float)


def _sum_of_numbers(numbers: list[Any]) -> Any:
    leaves = [values.inward(each) for each in numbers]
    is_literal = all(type(each) in (bool, int, float) for each in leaves)
    if len(leaves) < 3 or is_literal or float not in map(number_type, leaves):
        return sum(numbers[1:], numbers[0])
    return values.outward(folding.call(_plain_sum, _compensated_sum, leaves, {}))


def _plain_sum(start: Any, *numbers: Any) -> Any:
    return sum(numbers, start)


def _compensated_sum(*numbers: Any) -> Any:
    """From the first float on, it keeps what each addition of a float has lost."""
    count = [*map(number_type, numbers)].index(float) + 1
    result = _plain_sum(*numbers[:count])
    lost: Any = 0.0
    for number in numbers[count:]:
        before, result = result, result + as_number(number)
        if number_type(number) is float:
            added = result - before
            lost -= (before - (result - added)) + (number - added)
    if type(lost) is not TracedNumber:
        return result - lost if lost - lost == 0 else result
    finite = TracedNumber(select(abs(lost._tensor) < math.inf, lost._tensor, 0.0))
    return result - finite


def quantified(function: Any, iterable: Any) -> Any:
    """`any` or `all`."""
    if _is_traced_vector(iterable):
        return _as_bool(values.truth(getattr(iterable, function.__name__)()))
    items, decisive = iter(iterable), function is any
    for item in items:
        # What else reads an iterator would find it further on than in Python.
        is_private = items is not iterable or getattr(items, "__name__", "") == "<genexpr>"
        if is_private and values.is_traced(item):
            is_decided = _decides(item, decisive)
            while (later := _decides_next(items, is_decided, decisive)) is not None:
                is_decided = later
            return _as_bool(is_decided if decisive else ~is_decided)
        if bool(item) is decisive:
            return decisive
    return not decisive


def _decides(item: Any, decisive: bool) -> Tensor:
    holds = values.truth(item if values.is_traced(item) else bool(item))
    return holds if decisive else ~holds


def _decides_next(items: Iterator[Any], is_decided: Tensor, decisive: bool) -> Tensor | None:
    """Computes one more item, unless an earlier one has decided."""
    frame = items.gi_frame if type(items) is GeneratorType else None
    reaches = [x for name, x in frame.f_locals.items() if name != ".0"] if frame else []
    region = Region()
    with region.entered():
        item = run_body(current_scope(), lambda *_: next(items, MISSING), *reaches)
        if item is MISSING:
            return None
        decides = TracedNumber(_decides(item, decisive))
    sides = [
        branches.Side(region, {_FLAG: decides}, {}),
        branches.Side(Region(), {_FLAG: True}, {}),
    ]
    return values.flag_tensor(branches.join(~is_decided, sides)[_FLAG])


def _is_traced_vector(value: Any) -> bool:
    return type(value) is TracedArray and value.ndim == 1 and folding.depth(value) is None


def _as_bool(holds: Tensor) -> Any:
    return values.outward(TracedNumber(holds))
