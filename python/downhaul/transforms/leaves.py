"""Arrays, scalars and numbers, as they enter and leave a transform.

They are NumPy's, unless the front end has `Leaves` of its own.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy import carries
from downhaul.numpy.array import Traced, TracedArray, TracedNumber, TracedScalar
from downhaul.numpy.carries import LeafType
from downhaul.numpy.operands import number_type, to_array, to_tensor
from downhaul.tracing import layout
from downhaul.tracing.capture.scope import foreign_leaves
from downhaul.tracing.data_sizes import are_equal
from downhaul.tracing.sizes import DType, Shape, describe
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import simplified
from downhaul.tracing.tensor import Tensor, convert


class _OwnType(LeafType):
    """That of a leaf of the front end's `Leaves`."""

    def holding(self, contents: Tensor) -> Any:
        return of_array(Array.holding(contents, self.order))


def differentiating() -> AbstractContextManager[Any]:
    return own.differentiating() if (own := foreign_leaves()) else nullcontext()


def type_of(leaf: Any) -> LeafType | None:
    if not (own := foreign_leaves()):
        return carries.type_of(leaf)
    if array := own.array_of(leaf):
        order = layout.memory_order(array.shape, array.strides)
        return _OwnType(TracedArray, array.dtype, array.shape, order)
    number = carries.type_of(leaf)
    return number and _OwnType(TracedArray, number.dtype, ())


def kind_of(leaf: Any, name: str, path: str) -> LeafType:
    if (found := type_of(leaf)) is None:
        raise TypeError(
            f"{name}: {path} is a {leaf.__class__.__name__}, but must be an array, a number, or a "
            "tuple, list, dict or dataclass of them"
        )
    return found


def contents(leaf: Any) -> Tensor:
    if (own := foreign_leaves()) and (array := own.array_of(leaf)):
        return array.read()
    found = type_of(leaf)
    assert found is not None
    return to_tensor(leaf, found.dtype)


def is_traced(leaf: Any) -> bool:
    return own.is_traced(leaf) if (own := foreign_leaves()) else isinstance(leaf, Traced)


def array_of(leaf: Any) -> Array | None:
    """None for a scalar, which cannot be written."""
    if own := foreign_leaves():
        return own.array_of(leaf)
    return to_array(leaf) if isinstance(leaf, np.ndarray) else None


def of_array(array: Array) -> Any:
    return own.of_array(array) if (own := foreign_leaves()) else TracedArray(array)


def of_member(array: Array) -> Any:
    """As an index gives it. With no axes, that is a scalar in NumPy but a view in PyTorch."""
    return of_array(array) if array.shape or foreign_leaves() else TracedScalar(array.read())


def of_tensor(x: Tensor) -> Any:
    """A row-major array, or a scalar."""
    return of_array(Array.holding(x)) if x.shape or foreign_leaves() else TracedScalar(x)


def derivative(kind: LeafType, x: Tensor) -> Any:
    """The tangent or cotangent of a leaf of this type. That of a Python number is NumPy's."""
    return TracedScalar(x) if kind.kind is TracedNumber else kind.holding(x)


def fitting(leaf: Any, name: str, path: str, dtype: DType, shape: Shape, owner: str) -> Tensor:
    """A tangent or cotangent that the user gave for a value of this dtype and shape."""
    found = kind_of(leaf, name, path)
    is_castable = np.can_cast(found.dtype, dtype, "same_kind") or number_type(leaf) in (int, float)
    is_alike = len(found.shape) == len(shape) and all(map(are_equal, found.shape, shape))
    if not is_alike or not is_castable:
        raise (ShapeError if is_castable else TypeError)(
            f"{name}: {path} is {describe(found.dtype, found.shape)}, "
            f"but {owner} is {describe(dtype, shape)}"
        )
    return convert(contents(leaf), dtype) if foreign_leaves() else to_tensor(leaf, dtype)


def described(leaf: Any) -> str:
    """Guards no size, so it may be used for an error that never comes."""
    array = array_of(leaf) or leaf
    shape = (size if type(size) is int else "?" for size in map(simplified, array.shape))
    return f"{array.dtype}[{','.join(map(str, shape))}]"
