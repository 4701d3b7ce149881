"""Slices whose bounds are known only at run time, such as `x[:i]` and `x[i : i + 4]` in a loop.

They clip as NumPy's do. Where that plainly never happens, the length is the distance between the
bounds: static if that is, and otherwise one size for all slices with the same distance.
"""

from typing import Any, NamedTuple

from downhaul.numpy import index_forms
from downhaul.numpy.array import TracedNumber
from downhaul.numpy.index_forms import form_of, is_nonnegative, key_of, shared
from downhaul.numpy.operands import is_data_integer, number_type, to_int, to_size, to_tensor
from downhaul.tracing import levels, primitives
from downhaul.tracing.capture.scope import current_scope
from downhaul.tracing.data_sizes import data_size
from downhaul.tracing.decompositions import runtime_index
from downhaul.tracing.sizes import INT64, Size
from downhaul.tracing.symbolic import SymbolicSize, depends_on_data, is_surely_less, same
from downhaul.tracing.tensor import Tensor, apply, scalar, select, size_tensor
from downhaul.tracing.trace import current_trace
from downhaul.tracing.views import Start

type Span = tuple[Start, Size, int]


class _Bound(NamedTuple):
    """One end of a slice."""

    # As it was written, or None.
    given: Any
    # Its place on the axis, if it plainly needs no clipping.
    place: Size | None
    is_from_end: bool = False


def span_by_data(start: Any, stop: Any, step: int, size: Size) -> Span:
    """A slice's start, length and step."""
    start, stop = map(_as_integer, (start, stop))
    distance = _fixed_distance(start, stop)
    least, most = (0, size) if step > 0 else (-1, size - 1)
    low, high = (start, stop) if step > 0 else (stop, start)
    may_guard = distance is not None
    bounds = _low(low, least, size, may_guard), _high(high, most, size, may_guard)
    first, end = bounds if step > 0 else bounds[::-1]
    sliced = _Slice(first, end, step, size)
    if distance is None:
        return sliced.clipped()
    fits = not (first.place is None or end.place is None) and same(
        end.place - first.place, distance
    )
    stride = abs(step)
    distance = distance if step > 0 else -distance
    length = 0 if distance < 0 else (distance + stride - 1) // stride
    if fits:
        return sliced.of_length(length, is_checked=False)
    if _must_keep_length(start):
        return sliced.of_length(length, is_checked=True)
    return sliced.clipped()


def _as_integer(bound: Any) -> Any:
    if bound is None or is_data_integer(bound):
        return bound
    bound = bound if number_type(bound) is int else to_int(bound)
    return max(-(2**62), min(bound, 2**62)) if type(bound) is int else bound


def _fixed_distance(start: Any, stop: Any) -> Size | None:
    """`stop - start`, if both are traced and all that is traced cancels."""
    if not is_data_integer(start) or not is_data_integer(stop):
        return None
    distance = form_of(stop, wraps=True) - form_of(start, wraps=True)
    if depends_on_data(distance):
        return None
    if type(distance) is SymbolicSize and type(to_size(distance.number())) is int:
        return int(distance)
    return distance


def _must_keep_length(start: Any) -> bool:
    """Whether an error at run time, if a slice is clipped, is the only way to compile it."""
    trace = current_trace()
    # Python's own loops can be unrolled instead.
    if trace.builder.parent is None or current_scope().journal is not None:
        return False
    is_mapped = any(frame.level.kind == "vmap" for frame in levels.frames())
    if is_mapped and not index_forms.follows_from_numbers(form_of(start)):
        return True
    trace.windows.may_be_clipped = True
    return trace.windows.keep_lengths


def _unclipped(given: Any, size: Size, may_guard: bool) -> _Bound:
    form = form_of(given)
    if is_nonnegative(form, may_guard):
        return _Bound(given, form)
    if is_nonnegative(-form - 1, may_guard):
        return _Bound(given, form + size, is_from_end=True)
    return _Bound(given, None)


def _low(given: Any, least: int, size: Size, may_guard: bool) -> _Bound:
    """A lower bound past the end of the axis needs no clipping: the slice is empty anyway."""
    bound = _Bound(None, least) if given is None else _unclipped(given, size, may_guard)
    fits = bound.place is not None and is_nonnegative(bound.place - least, may_guard)
    return bound if fits else _Bound(given, None)


def _high(given: Any, most: Size, size: Size, may_guard: bool) -> _Bound:
    bound = _Bound(None, most) if given is None else _unclipped(given, size, may_guard)
    fits = bound.place is not None and is_nonnegative(most - bound.place, may_guard)
    return bound if fits else _Bound(given, None)


class _Slice:
    def __init__(self, first: _Bound, end: _Bound, step: int, size: Size) -> None:
        self._first, self._end, self._step, self._size = first, end, step, size
        given = (None if x.given is None else form_of(x.given) for x in (first, end))
        self._key = (*map(key_of, given), step, key_of(size))

    def of_length(self, length: Size, is_checked: bool) -> Span:
        stride = abs(self._step)
        if is_checked and is_surely_less(self._size, (length - 1) * stride + 1):
            raise IndexError(
                f"a slice of {length} elements does not fit an axis of size {self._size}"
            )

        def locate() -> Start:
            first = self._position(self._first)
            if is_checked:
                self._check_length(first, length)
            return runtime_index(first)

        start = shared(("window", self._key), locate)
        if same(length, 0):
            return 0, 0, 1
        return start, length, 1 if is_surely_less(length, 2) else self._step

    def clipped(self) -> Span:
        return shared(("clipped", self._key), self._clip)

    def _clip(self) -> Span:
        first, stride = self._position(self._first), abs(self._step)

        def measure() -> Tensor:
            count = self._covered(first)
            return count if stride == 1 else apply("floordiv", count + (stride - 1), stride)

        if self._first.place is None or self._end.place is None:
            length = data_size(TracedNumber(measure()))
        else:
            distance = (self._end.place - self._first.place) * (self._step // stride)
            length = index_forms.length_of(distance, stride, measure)
        if self._first.given is None and self._step > 0:
            return 0, length, self._step
        return runtime_index(select(size_tensor(length) > 0, first, 0)), length, self._step

    def _position(self, bound: _Bound) -> Tensor:
        if bound.given is None:
            return scalar(bound.place, INT64)
        x, size = to_tensor(bound.given, INT64), self._size
        if bound.place is not None:
            return x + size if bound.is_from_end else x
        least, most = (0, size) if self._step > 0 else (-1, size - 1)
        return apply("min", apply("max", select(x < 0, x + size, x), least), most)

    def _covered(self, first: Tensor) -> Tensor:
        end = self._position(self._end)
        return apply("max", end - first if self._step > 0 else first - end, 0)

    def _check_length(self, first: Tensor, length: Size) -> None:
        covered, stride = self._covered(first), abs(self._step)
        fits = (covered <= length * stride) & (covered > (length - 1) * stride)
        message = (
            "the slice {}:{} is clipped by an axis of size {}, but must keep its length, as what "
            "uses it needs a fixed shape"
        )
        bounds = (to_tensor(bound.given, INT64) for bound in (self._first, self._end))
        primitives.check(fits, IndexError, message, *bounds, size_tensor(self._size))
