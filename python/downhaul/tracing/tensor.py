"""Immutable traced values, and the elementwise ops on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from downhaul._mlir import ir
from downhaul.errors import UnsupportedError
from downhaul.tracing.builder import (
    ELEMENT_NAMES,
    Builder,
    Value,
    elements_attribute,
    parsed_attribute,
    shaped_type,
)
from downhaul.tracing.size_values import index_value, size_list
from downhaul.tracing.sizes import (
    BOOL,
    INT64,
    DType,
    Shape,
    Size,
    common_shape,
    is_complex,
    is_inexact,
    is_integer,
    is_one,
    is_static,
    real_dtype,
    same_shape,
)
from downhaul.tracing.symbolic import SymbolicSize, depends_on_data, simplified
from downhaul.tracing.trace import current_trace

# A Python number beside a tensor takes the tensor's dtype.
type Operand = Tensor | bool | Size | float | complex
type Bounds = tuple[Any, Any]

_COMPARISONS = {
    name: f"{code} : i32" for code, name in enumerate(("eq", "ne", "lt", "le", "gt", "ge"))
}

# What stands in for the ops that the dialect does not have for complex elements.
COMPLEX_RULES: dict[str, Callable[..., Tensor]] = {}
_LINEAR = ("add", "sub", "neg")


class Tensor(Value):
    """A value of tensor type. Its operators broadcast, but never promote.

    `bounds` holds the least and greatest value that an element can have, where tracing knows them.
    """

    __slots__ = ("bounds", "dtype", "shape")

    def __init__(
        self,
        builder: Builder,
        handle: ir.Value,
        shape: Shape,
        dtype: DType,
        bounds: Bounds | None = None,
    ) -> None:
        self.builder = builder
        self.handle = handle
        self.shape = shape
        self.dtype = dtype
        self.bounds = bounds

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __invert__(self) -> Tensor:
        return apply("not", self)

    def __abs__(self) -> Tensor:
        return apply("abs", self)

    def __add__(self, other: Operand) -> Tensor:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return apply("sub", self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return apply("div", self, other)

    def __and__(self, other: Operand) -> Tensor:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return apply("xor", self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return compare("lt", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return compare("le", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return compare("gt", self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return compare("ge", self, other)


def emit(
    name: str,
    operands: Sequence[Value],
    shape: Shape,
    dtype: DType,
    attributes: dict[str, ir.Attribute] | None = None,
    bounds: Bounds | None = None,
) -> Tensor:
    """Appends an op whose result is a tensor."""
    builder = current_trace().builder
    handle = builder.create(name, operands, shaped_type(shape, dtype), attributes)
    return Tensor(builder, handle, shape, dtype, bounds)


def constant(data: np.ndarray[Any, Any]) -> Tensor:
    if data.size == 0:
        return full(data.shape, 0, data.dtype)
    memo = current_trace().builder.memo
    key = (data.dtype, data.shape, data.tobytes())
    if key not in memo:
        bounds = (data.item(),) * 2 if data.size == 1 else None
        if not bounds and data.dtype.kind in "biuf":
            bounds = data.min().item(), data.max().item()
        attributes = {"value": elements_attribute(data)}
        memo[key] = emit("dh.constant", (), data.shape, data.dtype, attributes, bounds)
    result: Tensor = memo[key]
    return result


def size_tensor(size: Size) -> Tensor:
    size = simplified(size)
    if not isinstance(size, SymbolicSize):
        return scalar(size, INT64)
    return emit("dh.from_size", (index_value(size),), (), INT64)


def scalar(value: Any, dtype: DType) -> Tensor:
    if type(value) is SymbolicSize:
        return convert(size_tensor(value), dtype)
    with np.errstate(all="ignore"):
        return constant(np.array(value, dtype))


def full(shape: Shape, value: Any, dtype: DType) -> Tensor:
    return broadcast(scalar(value, dtype), shape)


def known_value(x: Tensor) -> float | None:
    """The value of every element, if tracing knows it."""
    if x.bounds is None or SymbolicSize in map(type, x.bounds) or x.bounds[0] != x.bounds[1]:
        return None
    value: float = x.bounds[0]
    return value


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    if same_shape(x.shape, shape):
        return x
    sizes, operands = size_list(shape)
    memo, key = current_trace().builder.memo, (x, sizes, *operands)
    if key not in memo:
        source = x
        if depends_on_data(*x.shape, *shape):
            from downhaul.tracing.data_sizes import stretched  # which imports this module

            source = stretched(x, shape)
        elif (stated := stretchable(x.shape, shape)) is not x.shape:
            attributes = {"dtype": parsed_attribute(ELEMENT_NAMES[x.dtype])}
            source = emit("dh.convert", (x,), stated, x.dtype, attributes)
        attributes = {"static_sizes": sizes}
        memo[key] = emit("dh.broadcast", (source, *operands), shape, x.dtype, attributes, x.bounds)
    result: Tensor = memo[key]
    return result


def stretchable(shape: Shape, target: Shape) -> Shape:
    """A shape with a static 1 wherever it is stretched, as `dh.broadcast` needs."""
    if is_static(shape):
        return shape
    pairs = zip(shape, target[len(target) - len(shape) :], strict=True)
    stated = tuple(size if not is_one(size) and size == wanted else 1 for size, wanted in pairs)
    return shape if list(map(type, stated)) == list(map(type, shape)) else stated


def convert(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    if is_complex(dtype) and not is_complex(x.dtype):
        return from_parts(convert(x, real_dtype(dtype)), 0)
    if is_complex(x.dtype) and not is_complex(dtype):
        return compare("ne", x, 0) if dtype == BOOL else convert(real(x), dtype)
    exact = dtype == INT64 and is_integer(x.dtype) and x.dtype.itemsize < 8
    attributes = {"dtype": parsed_attribute(ELEMENT_NAMES[dtype])}
    return emit("dh.convert", (x,), x.shape, dtype, attributes, x.bounds if exact else None)


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    attributes = {"dtype": parsed_attribute(ELEMENT_NAMES[dtype])}
    return emit("dh.bitcast", (x,), x.shape, dtype, attributes)


def from_parts(x: Operand, y: Operand) -> Tensor:
    """x + iy, for parts of float32 or float64."""
    parts = _unify((x, y))
    result = emit("dh.complex", parts, parts[0].shape, np.result_type(parts[0].dtype, 1j))
    memo = current_trace().builder.memo
    memo["dh.real", result], memo["dh.imag", result] = parts
    return result


def real(z: Tensor) -> Tensor:
    return _part("dh.real", z) if is_complex(z.dtype) else z


def imag(z: Tensor) -> Tensor:
    return _part("dh.imag", z) if is_complex(z.dtype) else full(z.shape, 0, z.dtype)


def squared_magnitude(z: Tensor) -> Tensor:
    return real(z) * real(z) + imag(z) * imag(z) if is_complex(z.dtype) else z * z


def conjugate(z: Tensor) -> Tensor:
    return from_parts(real(z), -imag(z)) if is_complex(z.dtype) else z


def _part(name: str, z: Tensor) -> Tensor:
    memo = current_trace().builder.memo
    if (name, z) not in memo:
        memo[name, z] = emit(name, (z,), z.shape, real_dtype(z.dtype))
    result: Tensor = memo[name, z]
    return result


def apply(name: str, *operands: Operand) -> Tensor:
    """The elementwise op `dh.<name>`."""
    tensors = _unify(operands)
    if is_complex(tensors[0].dtype) and name not in _LINEAR:
        if name not in COMPLEX_RULES:
            raise UnsupportedError(f"{name} of {tensors[0].dtype} is not supported")
        return COMPLEX_RULES[name](*tensors)
    return emit(f"dh.{name}", tensors, tensors[0].shape, tensors[0].dtype)


def compare(predicate: str, x: Operand, y: Operand) -> Tensor:
    tensors = _unify((x, y))
    if is_complex(tensors[0].dtype):
        return COMPLEX_RULES["compare"](predicate, *tensors)
    attributes = {"predicate": parsed_attribute(_COMPARISONS[predicate])}
    return emit("dh.compare", tensors, tensors[0].shape, BOOL, attributes)


def select(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    choices = _unify((x, y), condition.shape)
    shape = choices[0].shape
    return emit("dh.select", (broadcast(condition, shape), *choices), shape, choices[0].dtype)


def is_nan(x: Tensor) -> Tensor:
    return compare("ne", x, x) if is_inexact(x.dtype) else full(x.shape, False, BOOL)


def _unify(operands: Sequence[Operand], least: Shape = ()) -> list[Tensor]:
    """The operands as tensors of one shape, which is at least `least`."""
    tensors = [x for x in operands if type(x) is Tensor]
    dtype = tensors[0].dtype
    shape = common_shape([least, *(x.shape for x in tensors)])
    assert shape is not None and all(x.dtype == dtype for x in tensors)
    return [broadcast(x if type(x) is Tensor else scalar(x, dtype), shape) for x in operands]
