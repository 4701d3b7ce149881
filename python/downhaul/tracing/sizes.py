"""Shapes and dtypes.

`==` on a symbolic size guards its outcome. `same`, `is_one` and `is_empty` guard nothing: they
say whether something holds in every call, which is what a shortcut should ask.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.tracing.symbolic import Size as Size
from downhaul.tracing.symbolic import SymbolicSize, depends_on_data, same, simplified

type Shape = tuple[Size, ...]
type DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX128: DType = np.dtype(np.complex128)


def is_bfloat16(dtype: DType) -> bool:
    """Asks without importing ml_dtypes, which defines it."""
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or is_complex(dtype)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def real_dtype(dtype: DType) -> DType:
    """The dtype of a real part."""
    return np.dtype(f"f{dtype.itemsize // 2}") if is_complex(dtype) else dtype


def is_static(sizes: Iterable[object]) -> bool:
    return SymbolicSize not in map(type, sizes)


def simplified_shape(shape: Shape) -> Shape:
    return shape if is_static(shape) else tuple(map(simplified, shape))


def same_shape(a: Shape, b: Shape) -> bool:
    return a is b or (len(a) == len(b) and all(map(same, a, b)))


def is_one(size: Size) -> bool:
    return size == 1 if type(size) is int else same(size, 1)


def is_zero(size: Size) -> bool:
    """Guards its outcome. False for a size that depends on data, so what follows must cope."""
    return not depends_on_data(size) and size == 0


def has_no_elements(shape: Shape) -> bool:
    """Guards the answer, where a guard can."""
    return any(map(is_zero, shape))


def is_empty(shape: Shape) -> bool:
    return any(same(size, 0) for size in shape)


def element_count(sizes: Iterable[Any]) -> Size:
    count: Size = math.prod(sizes)
    return count


def describe(dtype: DType, shape: Shape) -> str:
    """A type as messages write it: `float32[50,1000]`."""
    return f"{dtype}[{','.join(map(str, shape))}]"


def common_shape(shapes: Iterable[Shape], error: type[Exception] = ValueError) -> Shape | None:
    """The shape that all these broadcast to, if any. Where data decides, the run raises `error`."""
    result: Shape = ()
    for shape in shapes:
        if len(shape) > len(result):
            result, shape = shape, result
        if not shape or same_shape(shape, result):
            continue
        sizes = list(result)
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if depends_on_data(sizes[axis], size):
                sizes[axis] = _data_sizes().common_size(sizes[axis], size, error)
            elif is_one(sizes[axis]) or not (stretches_to(size, sizes[axis])):
                if sizes[axis] != 1:
                    return None
                sizes[axis] = size
        result = tuple(sizes)
    return simplified_shape(result)


def _data_sizes() -> Any:
    from downhaul.tracing import data_sizes  # which imports this module

    return data_sizes


def stretches_to(size: Size, target: Size) -> bool:
    if depends_on_data(size, target) and not is_one(size):
        _data_sizes().require_stretches(size, target)
        return True
    return bool(is_one(size) or size == target or size == 1)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(map(stretches_to, shape[::-1], target[::-1]))


def check_shape(shape: Shape, dtype: DType) -> None:
    """Refuses a shape that no array can have."""
    if any(size < 0 for size in shape):
        raise ShapeError(f"negative dimensions are not allowed: {describe(dtype, shape)}")
    # The parts of complex numbers take an axis in compiled code.
    if len(shape) > (most := 63 if is_complex(dtype) else 64):
        raise ShapeError(f"an array of {dtype} has at most {most} axes, not {len(shape)}")
    if element_count(size for size in shape if not same(size, 0)) >= 2**63 // dtype.itemsize:
        raise ShapeError(f"array is too big: {describe(dtype, shape)}")
