"""What a `for` iterates over, where any trip's item can be computed from the trip's number."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from downhaul.flow import values
from downhaul.flow.decisions import MAX_SHORT_TRIPS
from downhaul.numpy import exact_numbers, folding, index_forms
from downhaul.numpy.array import Traced, TracedArray, TracedNumber
from downhaul.numpy.operands import number_type, to_tensor
from downhaul.numpy.operators import to_number
from downhaul.tracing import primitives
from downhaul.tracing.builder import MAX_OPS, too_many_ops
from downhaul.tracing.capture.hooks import Candidate
from downhaul.tracing.capture.numbers import as_number, is_number
from downhaul.tracing.capture.scope import current_scope, foreign_leaves
from downhaul.tracing.python_numbers import MOST_TRIPS
from downhaul.tracing.sizes import BOOL, INT64
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, apply
from downhaul.tracing.trace import current_trace

# How many trips a loop is taken to have, where nothing tells.
USUAL_TRIPS = 100

_LONG = 100
_SAMPLED_OPS = 20_000


class Rows:
    """`count` is an int, a run-time number or a traced one, and may be negative."""

    count: Any

    def item(self, number: Any) -> Any:
        """That of a trip that is known before the code runs."""
        raise NotImplementedError

    def traced_item(self, number: Tensor) -> Any:
        raise NotImplementedError

    def plain(self) -> Any:
        """What Python would iterate over. It may pin run-time numbers."""
        raise NotImplementedError

    def reversed(self) -> Rows | None:
        return None

    def expected(self) -> int:
        """How many trips there are in the call that is being traced, or a guess at that."""
        number = as_number(self.count)
        if isinstance(number, Traced):
            return exact_numbers.magnitude(number) or 1
        return int(number.source.value if is_number(number) else number)


class Range(Rows):
    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self._start, self._stop, self._step = start, stop, step
        if isinstance(step, Traced):
            message = "range() arg 3 must not be zero"
            primitives.check(to_tensor(step, BOOL), ValueError, message)
        elif step == 0:
            raise ValueError("range() arg 3 must not be zero")
        if type(step) is int and abs(step) == 1:
            self.count = _minus(stop, start) if step > 0 else _minus(start, stop)
        else:
            self.count = -((as_number(start) - as_number(stop)) // as_number(step))

    def item(self, number: Any) -> Any:
        return values.outward(self._at(number))

    def traced_item(self, number: Tensor) -> Any:
        start, stop, step = self._start, self._stop, self._step
        index = number if type(step) is int and step == 1 else number * to_tensor(step, INT64)
        if type(start) is not int or start:
            index = to_tensor(start, INT64) + index
        result = exact_numbers.loop_index(index, start, stop, step)
        index_forms.note_range(result._tensor, start, stop, step)
        return values.outward(result)

    def plain(self) -> Any:
        return range(self._start, self._stop, self._step)

    def reversed(self) -> Rows:
        if type(self._step) is int and abs(self._step) == 1:
            return Range(self._stop - self._step, self._start - self._step, -self._step)
        return Range(self._at(self.count - 1), self._start - self._step, -self._step)

    def _at(self, number: Any) -> Any:
        return self._start + number * self._step


class Count(Range):
    """`itertools.count`. No run lives to see its end."""

    def __init__(self, start: int) -> None:
        super().__init__(start, start + MOST_TRIPS, 1)

    def traced_item(self, number: Tensor) -> Any:
        index = number + self._start
        return values.outward(exact_numbers.endless_index(index, self._start, self._stop))

    def plain(self) -> Any:
        return itertools.count(self._start)

    def reversed(self) -> None:  # type: ignore[override]
        return None

    def expected(self) -> int:
        return USUAL_TRIPS


class Product(Rows):
    """Its parts are not empty."""

    def __init__(self, parts: list[Rows]) -> None:
        self._parts, self.count = parts, reduce(operator.mul, (part.count for part in parts))

    def item(self, number: Any) -> Any:
        items = []
        for part in self._parts[:0:-1]:
            number, own = divmod(number, operator.index(part.count)) if number else (0, 0)
            items.append(part.item(own))
        return self._parts[0].item(number), *items[::-1]

    def traced_item(self, number: Tensor) -> Any:
        items = []
        for part in self._parts[:0:-1]:
            count = to_tensor(part.count, INT64)
            items.append(part.traced_item(apply("mod", number, count)))
            number = apply("floordiv", number, count)
        return self._parts[0].traced_item(number), *items[::-1]

    def plain(self) -> Any:
        return itertools.product(*(part.plain() for part in self._parts))


class Elements(Rows):
    """Those of an array's first axis."""

    def __init__(self, array: Any, indices: Rows) -> None:
        self._array, self._indices, self.count = array, indices, indices.count

    def item(self, number: Any) -> Any:
        return self._array[self._indices.item(number)]

    def traced_item(self, number: Tensor) -> Any:
        return self._array[self._indices.traced_item(number)]

    def plain(self) -> Any:
        return map(self._array.__getitem__, self._indices.plain())

    def reversed(self) -> Rows | None:
        indices = self._indices.reversed()
        return indices and Elements(self._array, indices)


class Zip(Rows):
    def __init__(self, parts: list[Rows], count: Any) -> None:
        self._parts, self.count = parts, count

    def item(self, number: Any) -> Any:
        return tuple(part.item(number) for part in self._parts)

    def traced_item(self, number: Tensor) -> Any:
        return tuple(part.traced_item(number) for part in self._parts)

    def plain(self) -> Any:
        return zip(*(part.plain() for part in self._parts), strict=False)


class Trips(Candidate):
    """The iterator of a loop over rows. It goes on as Python's once the loop is not to be kept."""

    def __init__(self, rows: Rows, site: tuple[str, int]) -> None:
        self.rows = rows
        self.site = site
        self.done = 0
        # The size of the trace when the loop began.
        self.size_at_start = 0
        self._plain: Iterator[Any] | None = None

    def remaining(self) -> Any:
        return _minus(self.rows.count, self.done)

    def traced_item(self, number: Tensor) -> Any:
        """That of a trip, counted from the next."""
        return self.rows.traced_item(number + self.done if self.done else number)

    def unroll(self) -> None:
        self.is_unrolling = True
        self._plain = itertools.islice(self.rows.plain(), self.done, None)
        if (count := self.rows.expected()) > _LONG:
            self._plain = _within_limit(self._plain, count)

    def __iter__(self) -> Trips:
        return self

    def __next__(self) -> Any:
        if self._plain is not None:
            return next(self._plain)
        if not self.done < self.rows.count:
            raise StopIteration
        self.done += 1
        return self.rows.item(self.done - 1)


def _within_limit(items: Iterator[Any], count: int) -> Iterator[Any]:
    """Refuses a loop as soon as it is plainly headed past the limit, which takes long to reach."""
    builder = current_trace().root
    start = builder.op_count
    for done, item in enumerate(items):
        made = builder.op_count - start
        if made > _SAMPLED_OPS and made * count > MAX_OPS * done:
            raise too_many_ops()
        yield item


def rows_of(iterable: Any) -> Rows | None:
    kind = type(iterable)
    if issubclass(kind, Rows):
        rows: Rows = iterable
        return rows
    if kind is range:
        return Range(iterable.start, iterable.stop, iterable.step)
    own = foreign_leaves()
    if (kind is TracedArray or (own and own.is_traced(iterable))) and iterable.ndim:
        return Elements(iterable, Range(0, _integer(iterable.shape[0]), 1))
    return None


def made_by(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Rows | None:
    """What a call of `range` or the like gives, if that is rows."""
    if function is range and 1 <= len(args) <= 3 and not kwargs:
        bounds = [_integer(each) for each in args]
        bounds = [0, *bounds, 1] if len(args) == 1 else [*bounds, 1][:3]
        found = Range(*bounds)
        return Range(*map(operator.index, bounds)) if _is_short_setting(found.count) else found
    if function is itertools.count and not kwargs and [*map(type, args)] in ([], [int]):
        return Count(*args or [0])
    if (function is np.ndindex or function is itertools.product) and not kwargs:
        return _product(args if function is itertools.product else _ranges(args))
    if not args or (rows := rows_of(args[0])) is None:
        return None
    if function is reversed and len(args) == 1 and not kwargs:
        return rows.reversed()
    if function is enumerate and len(args) + len(kwargs) <= 2 and kwargs.keys() <= {"start"}:
        start = _integer([*args[1:], *kwargs.values(), 0][0])
        return Zip([Range(start, start + rows.count, 1), rows], rows.count)
    if function is zip and kwargs.keys() <= {"strict"}:
        parts = [rows, *filter(None, map(rows_of, args[1:]))]
        counts = [part.count for part in parts]
        if len(parts) == len(args) and (not kwargs.get("strict") or _are_equal(counts)):
            return Zip(parts, reduce(_least, counts))
    return None


def is_traced(count: Any) -> bool:
    return isinstance(count, Traced) or depends_on_data(count)


def _is_short_setting(count: Any) -> bool:
    """A global or an attribute, such as a number of dimensions, is a constant until it changes."""
    if not is_number(count) or count.source.is_passed or count.source.value > MAX_SHORT_TRIPS:
        return False
    key = "count", count.source.name
    return not current_scope().size_policy.is_symbolic_axis(key, count.source.value)


def _ranges(shape: tuple[Any, ...]) -> list[Range]:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return [Range(0, _integer(size), 1) for size in sizes]


def _product(iterables: Sequence[Any]) -> Rows | None:
    """Of ranges only, since a product reads all of an array before its first trip."""
    parts = [part for part in map(rows_of, iterables) if type(part) is Range]
    is_filled = all(not is_traced(part.count) and part.count > 0 for part in parts)
    return Product([*parts]) if parts and len(parts) == len(iterables) and is_filled else None


def _integer(bound: Any) -> Any:
    bound = values.inward(bound)
    if is_number(bound) and bound.is_specialized:
        return operator.index(bound)
    if number_type(bound) is int and (type(bound) is not TracedNumber or not bound.recipe):
        return bound
    is_data = isinstance(bound, Traced) and folding.depth(bound) is None
    if is_data and not bound.shape and (bound.dtype.kind in "iu" or number_type(bound) is bool):
        return to_number(bound, int)
    return operator.index(bound)


def _minus(a: Any, b: Any) -> Any:
    return a if type(b) is int and b == 0 else a - b


def _are_equal(counts: list[Any]) -> bool:
    return not any(map(is_traced, counts)) and all(each == counts[0] for each in counts)


def _least(a: Any, b: Any) -> Any:
    if not is_traced(a) and not is_traced(b):
        return b if b < a else a
    return TracedNumber(apply("min", to_tensor(a, INT64), to_tensor(b, INT64)))
