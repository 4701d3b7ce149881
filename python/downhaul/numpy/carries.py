"""The types of the values that pass into and out of loops and branches."""

from typing import Any, NamedTuple

import numpy as np

from downhaul.errors import ShapeError, TraceError
from downhaul.numpy.array import Traced, TracedArray, TracedNumber, TracedScalar
from downhaul.numpy.operands import number_type, to_array, to_dtype, to_tensor
from downhaul.tracing import layout, nests, primitives
from downhaul.tracing.layout import Order
from downhaul.tracing.sizes import BOOL, DType, Shape, describe, element_count
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor


class LeafType(NamedTuple):
    kind: type[Traced]
    dtype: DType
    shape: Shape
    order: Order = ()

    def holding(self, contents: Tensor) -> Any:
        if self.kind is TracedArray:
            return TracedArray(Array.holding(contents, self.order))
        return (TracedNumber if self.kind is TracedNumber else TracedScalar)(contents)


def type_of(leaf: Any) -> LeafType | None:
    """None for what is neither an array nor a number, and so must stay the same object."""
    if python_type := number_type(leaf):
        return LeafType(TracedNumber, to_dtype(python_type), ())
    if not isinstance(leaf, np.ndarray | np.generic):
        return None
    array = to_array(leaf)
    kind = TracedArray if isinstance(leaf, np.ndarray) else TracedScalar
    return LeafType(kind, array.dtype, array.shape, layout.memory_order(array.shape, array.strides))


def is_same(a: Any, b: Any) -> bool:
    if type(a) is TracedArray and type(b) is TracedArray:
        return a._array.is_same_view(b._array) and a._array.writeable == b._array.writeable
    return a is b or (type(a) is str and type(b) is str and a == b)


def common_type(first: LeafType | None, second: LeafType | None) -> LeafType | None:
    """The type that serves for both, if any. A Python number adapts, as it does in arithmetic."""
    if first is None or second is None or first.shape != second.shape:
        return None
    for weak, other in ((first, second), (second, first)):
        if weak.kind is TracedNumber:
            if np.result_type(weak.dtype.type().item(), other.dtype) == other.dtype:
                return other
        elif other.kind is not TracedNumber:
            kind = first.kind if first.kind is second.kind else TracedScalar
            return first._replace(kind=kind) if first.dtype == second.dtype else None
    return None


def mismatch(message: str, first: Any, second: Any) -> Exception:
    """The error for two leaves that have no common type. `message` has a `{}` for each."""
    types = type_of(first), type_of(second)
    texts = [
        repr(leaf) if found is None else describe(found.dtype, found.shape)
        for leaf, found in zip((first, second), types, strict=True)
    ]
    is_shape = types[0] and types[1] and types[0].shape != types[1].shape
    before, between, after = message.rsplit("{}", 2)
    return (ShapeError if is_shape else TraceError)(before + texts[0] + between + texts[1] + after)


def leaves_like(message: str, template: Any, nest: Any) -> list[Any]:
    found = nests.leaves_like(template, nest)
    if found is None:
        raise TraceError(message.format(nests.outline(template), nests.outline(nest)))
    return found


def truth(name: str, value: Any) -> Tensor:
    """What `if value:` tests."""
    if not isinstance(value, Traced):
        return to_tensor(bool(value), BOOL)
    if element_count(value.shape) != 1:
        raise ShapeError(f"{name}: the truth value of {value!r} is ambiguous; use any() or all()")
    return primitives.reshape(to_tensor(value, BOOL), ())
