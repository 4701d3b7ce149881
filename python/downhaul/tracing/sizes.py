"""Sizes and shapes. All arithmetic on whole shapes goes through here."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from downhaul.errors import ShapeError

type Size = int
type Shape = tuple[Size, ...]
type DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


def element_count(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def is_empty(shape: Shape) -> bool:
    return 0 in shape


def describe(dtype: DType, shape: Shape) -> str:
    """A type as messages write it: `float32[50,1000]`."""
    return f"{dtype}[{','.join(map(str, shape))}]"


def common_shape(shapes: Iterable[Shape]) -> Shape | None:
    """The shape to which all these broadcast, if there is one."""
    result: Shape = ()
    for shape in shapes:
        if len(shape) > len(result):
            result, shape = shape, result
        if not shape or shape == result:
            continue
        leading = len(result) - len(shape)
        pairs = list(zip(result[leading:], shape, strict=True))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            return None
        result = result[:leading] + tuple(b if a == 1 else a for a, b in pairs)
    return result


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return shape == target or common_shape((shape, target)) == target


def check_shape(shape: Shape, dtype: DType) -> None:
    """Refuses a shape that no array can have."""
    if any(size < 0 for size in shape):
        raise ShapeError(f"negative dimensions are not allowed: {describe(dtype, shape)}")
    if len(shape) > 64:
        raise ShapeError(f"an array has at most 64 axes, not {len(shape)}")
    if element_count(size for size in shape if size) * dtype.itemsize >= 2**63:
        raise ShapeError(f"array is too big: {describe(dtype, shape)}")
