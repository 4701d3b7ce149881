"""Slices such as `x[i : i + 4]` in a loop or branch, with a traced start but a fixed length."""

import operator
import random
from collections.abc import Callable
from typing import Any

from downhaul.numpy import folding
from downhaul.numpy.array import Traced, TracedScalar
from downhaul.numpy.operands import number_type, to_size, to_tensor
from downhaul.tracing import primitives
from downhaul.tracing.decompositions import runtime_index
from downhaul.tracing.size_values import index_value
from downhaul.tracing.sizes import INT64, Size, is_integer
from downhaul.tracing.symbolic import depends_on_data, is_surely_less, same
from downhaul.tracing.tensor import Tensor, apply, select, size_tensor
from downhaul.tracing.trace import current_trace
from downhaul.tracing.views import Start

_OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")
}
# How many operators back a bound is followed.
_MAX_DEPTH = 8


def note_arithmetic(name: str, operands: tuple[Any, ...], result: Any) -> None:
    """Records how an integer was computed, in case it becomes the bound of a slice."""
    if name in _OPERATORS and isinstance(result, TracedScalar) and _is_index(result):
        current_trace().root.memo["arithmetic", result._tensor] = _OPERATORS[name], operands


def _is_index(value: Any) -> bool:
    if isinstance(value, Traced):
        return not value.shape and is_integer(value.dtype)
    return number_type(value) is int


def _sample(bound: Any, unknown: Callable[[Any], int], depth: int = 0) -> Any:
    """A bound's value, if `unknown` gave those of the traced integers that it was computed from."""
    if not isinstance(bound, Traced) and not depends_on_data(bound):
        return bound if number_type(bound) else int(bound)
    if folding.depth(bound) is not None:
        return int(bound)
    key = bound._tensor if isinstance(bound, TracedScalar) else id(bound)
    recorded = current_trace().root.memo.get(("arithmetic", key))
    if recorded is None or depth == _MAX_DEPTH:
        return unknown(key)
    function, operands = recorded
    return function(*(_sample(operand, unknown, depth + 1) for operand in operands))


def _distance(start: Any, stop: Any) -> Size | None:
    """`stop - start`, if the traced integers cancel. It is a guess, which the call checks."""
    values: dict[Any, int] = {}
    generator = random.Random(0)

    def large(key: Any) -> int:
        return values.setdefault(key, generator.randrange(2**20, 2**21))

    distances = [_sample(stop, each) - _sample(start, each) for each in (lambda _: 0, large)]
    return to_size(distances[0]) if distances[0] == distances[1] else None


def window(item: slice, step: int, size: Size) -> tuple[Start, Size, int] | None:
    """The start, length and step of a slice between traced bounds that are a known way apart."""
    # Outside a body nothing needs a fixed length, so that NumPy's clipping can be kept.
    if current_trace().builder.parent is None:
        return None
    bounds = item.start, item.stop
    if not all(isinstance(x, Traced) and folding.depth(x) is None and _is_index(x) for x in bounds):
        return None
    if (distance := _distance(*bounds)) is None:
        return None
    stride = abs(step)
    distance = distance if step > 0 else -distance
    length = 0 if distance < 0 else (distance + stride - 1) // stride
    if is_surely_less(size, (length - 1) * stride + 1):
        raise IndexError(f"a slice of {length} elements does not fit an axis of size {size}")

    # `x[i : i + 4] += y` takes the slice twice, and must find the same view.
    start, stop = (to_tensor(bound, INT64) for bound in bounds)
    memo, key = current_trace().builder.memo, ("window", start, stop, step, index_value(size))
    if key not in memo:
        memo[key] = runtime_index(_checked_start(start, stop, step, length, size))
    if same(length, 0):
        return 0, 0, 1
    return memo[key], length, 1 if is_surely_less(length, 2) else step


def _checked_start(start: Tensor, stop: Tensor, step: int, length: Size, size: Size) -> Tensor:
    stride = abs(step)
    least, most = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Tensor) -> Tensor:
        return apply("min", apply("max", select(bound < 0, bound + size, bound), least), most)

    first, end = clamped(start), clamped(stop)
    covered = apply("max", end - first if step > 0 else first - end, 0)
    fits = (covered <= length * stride) & (covered > (length - 1) * stride)
    message = (
        "the slice {}:{} is clipped by an axis of size {}, but a slice with a traced start must "
        "keep its length"
    )
    primitives.check(fits, IndexError, message, start, stop, size_tensor(size))
    return first
