"""View ops, described apart from their source, which may be a tensor or an array."""

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from downhaul.tracing.builder import (
    DYNAMIC,
    Value,
    integers_attribute,
    parsed_attribute,
    shaped_type,
    user_location,
)
from downhaul.tracing.layout import Strides
from downhaul.tracing.sizes import DType, Shape
from downhaul.tracing.tensor import Tensor
from downhaul.tracing.trace import current_trace


class RuntimeIndex(NamedTuple):
    """A position that is known only at run time, and is known to be in range."""

    tensor: Tensor
    size: Value


type Start = int | RuntimeIndex


class View(NamedTuple):
    name: str
    shape: Shape
    attributes: dict[str, ir.Attribute]
    location: ir.Location
    operands: Sequence[Value] = ()

    def of_tensor(self, source: Tensor) -> Tensor:
        result = self._create(source, shaped_type(self.shape, source.dtype))
        return Tensor(source.builder, result, self.shape, source.dtype, source.bounds)

    def of_array(self, source: Value, dtype: DType) -> Value:
        result = self._create(source, shaped_type(self.shape, dtype, mutable=True))
        return Value(source.builder, result)

    def _create(self, source: Value, result: ir.Type) -> ir.Value:
        return current_trace().builder.create(
            self.name, (source, *self.operands), result, self.attributes, self.location
        )


def broadcast(shape: Shape) -> View:
    return View("dh.broadcast", shape, {"static_sizes": integers_attribute(shape)}, user_location())


def reshape(shape: Shape) -> View:
    return View("dh.reshape", shape, {"static_sizes": integers_attribute(shape)}, user_location())


def transpose(source: Shape, permutation: Sequence[int]) -> View:
    attributes = {"permutation": integers_attribute(tuple(permutation))}
    shape = tuple(source[axis] for axis in permutation)
    return View("dh.transpose", shape, attributes, user_location())


def sliced(starts: Sequence[Start], shape: Shape, steps: Sequence[int]) -> View:
    operands = [start.size for start in starts if not isinstance(start, int)]
    static_starts = tuple(start if isinstance(start, int) else DYNAMIC for start in starts)
    attributes = {
        "static_starts": integers_attribute(static_starts),
        "static_sizes": integers_attribute(shape),
        "steps": integers_attribute(tuple(steps)),
        "operandSegmentSizes": parsed_attribute(f"array<i32: 1, {len(operands)}, 0>"),
    }
    return View("dh.slice", shape, attributes, user_location(), operands)


def diagonal(source: Shape) -> View:
    return View("dh.diagonal", source[:-1], {}, user_location())


def strided(offset: int, shape: Shape, strides: Strides) -> View:
    attributes = {
        "offset": parsed_attribute(f"{offset} : i64"),
        "sizes": integers_attribute(shape),
        "strides": integers_attribute(strides),
    }
    return View("dh.strided", shape, attributes, user_location())
