"""View ops, described apart from their source, which may be a tensor or an array."""

from collections.abc import Sequence
from typing import NamedTuple

from downhaul._mlir import ir
from downhaul.tracing.builder import (
    DYNAMIC,
    Value,
    integers_attribute,
    parsed_attribute,
    shaped_type,
    sizes_attribute,
    user_location,
)
from downhaul.tracing.layout import Strides
from downhaul.tracing.size_values import index_value, size_list
from downhaul.tracing.sizes import DType, Shape, Size
from downhaul.tracing.tensor import Tensor, imag, real
from downhaul.tracing.trace import current_trace


class RuntimeIndex(NamedTuple):
    """A position that is known only at run time, and is known to be in range."""

    tensor: Tensor
    size: Value


type Start = Size | RuntimeIndex

_PARTS = {"dh.real": real, "dh.imag": imag}


class View(NamedTuple):
    name: str
    shape: Shape
    attributes: dict[str, ir.Attribute]
    location: ir.Location
    operands: Sequence[Value] = ()
    starts: Sequence[Start] = ()

    def of_tensor(self, source: Tensor) -> Tensor:
        if self.name in _PARTS:
            return _PARTS[self.name](source)
        result = self._create(source, shaped_type(self.shape, source.dtype))
        return Tensor(current_trace().builder, result, self.shape, source.dtype, source.bounds)

    def of_array(self, source: Value, dtype: DType) -> Value:
        result = self._create(source, shaped_type(self.shape, dtype, mutable=True))
        return Value(current_trace().builder, result)

    def _create(self, source: Value, result: ir.Type) -> ir.Value:
        return current_trace().builder.create(
            self.name, (source, *self.operands), result, self.attributes, self.location
        )


def broadcast(shape: Shape) -> View:
    sizes, operands = size_list(shape)
    return View("dh.broadcast", shape, {"static_sizes": sizes}, user_location(), operands)


def reshape(shape: Shape) -> View:
    sizes, operands = size_list(shape)
    return View("dh.reshape", shape, {"static_sizes": sizes}, user_location(), operands)


def transpose(source: Shape, permutation: Sequence[int]) -> View:
    attributes = {"permutation": integers_attribute(tuple(permutation))}
    shape = tuple(source[axis] for axis in permutation)
    return View("dh.transpose", shape, attributes, user_location())


def sliced(starts: Sequence[Start], shape: Shape, steps: Sequence[int]) -> View:
    offsets = [
        start.size if isinstance(start, RuntimeIndex) else index_value(start)
        for start in starts
        if type(start) is not int
    ]
    sizes, operands = size_list(shape)
    attributes = {
        "static_starts": integers_attribute(
            tuple(s if type(s) is int else DYNAMIC for s in starts)
        ),
        "static_sizes": sizes,
        "steps": integers_attribute(tuple(steps)),
        "operandSegmentSizes": parsed_attribute(f"array<i32: 1, {len(offsets)}, {len(operands)}>"),
    }
    return View("dh.slice", shape, attributes, user_location(), offsets + operands, starts)


def diagonal(source: Shape) -> View:
    return View("dh.diagonal", source[:-1], {}, user_location())


def part(name: str, shape: Shape) -> View:
    return View(f"dh.{name}", shape, {}, user_location())


def strided(offset: int, shape: Shape, strides: Strides) -> View:
    attributes = {
        "offset": parsed_attribute(f"{offset} : i64"),
        "sizes": sizes_attribute(shape),
        "strides": sizes_attribute(strides),
    }
    return View("dh.strided", shape, attributes, user_location())
