"""Turns whatever NumPy accepts as an operand, size, axis or dtype into the tracer's terms."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.numpy import folding, index_forms
from downhaul.numpy.array import Traced, TracedArray, TracedNumber, TracedScalar, array_or_scalar
from downhaul.tracing import primitives
from downhaul.tracing.builder import SUPPORTED_DTYPES, is_supported
from downhaul.tracing.layout import Order
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import (
    BOOL,
    FLOAT64,
    INT64,
    DType,
    Shape,
    Size,
    broadcasts_to,
    common_shape,
    describe,
    is_complex,
    is_inexact,
    is_integer,
)
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor, constant, convert, scalar
from downhaul.tracing.trace import current_trace

# A Python number takes its dtype from the other operands.
type Number = bool | int | float | complex | RuntimeNumber | TracedNumber
type Operand = Array | Number

_MAX_RANK = 64
_MEMORY_PROTOCOLS = ("__buffer__", "__array_interface__", "__array_struct__")


def to_dtype(dtype: Any) -> DType:
    result: DType = np.dtype(dtype)
    if not is_supported(result):
        raise UnsupportedError(f"the dtype {result} is not supported, only {SUPPORTED_DTYPES}")
    return result


def number_type(value: Any) -> type | None:
    """bool, int, float or complex for a Python number, traced or not."""
    kind = type(value)
    if kind is float or kind is int or kind is bool or kind is complex:
        return kind
    if kind is TracedArray or kind is Array:
        return None
    if kind is TracedNumber:
        python_type: type = value.__class__
        return python_type
    return value.python_type if isinstance(value, RuntimeNumber) else None


def to_operand(value: Any) -> Operand:
    result: Operand = value if number_type(value) else to_array(value)
    return result


def to_traced(value: Any) -> TracedArray:
    """`np.asarray`: an array is itself."""
    if type(value) is TracedArray:
        return value
    if issubclass(type(value), np.ndarray):
        captured: TracedArray = current_trace().capture(value)
        return captured
    if converts_itself(value):
        converted = value.__array__()
        if not isinstance(converted, np.ndarray):
            raise ValueError(f"{value.__class__.__name__}.__array__ does not give an array")
        return to_traced(converted)
    return TracedArray(to_array(value))


def converts_itself(value: Any) -> bool:
    """Whether NumPy would call a user's `__array__` method."""
    is_known = isinstance(value, Traced | RuntimeNumber | np.generic | np.ndarray)
    return not is_known and hasattr(value.__class__, "__array__")


def to_array(value: Any, dtype: DType | None = None) -> Array:
    """The array that NumPy would make of a value. `dtype` applies to numbers and nests only."""
    kind = type(value)
    if kind is Array:
        array: Array = value
        return array
    if kind is TracedArray or kind is TracedScalar:
        traced: Traced = value
        return traced._as_array()
    if issubclass(kind, np.ndarray) or converts_itself(value):
        return to_traced(value)._array
    return Array.holding(_nest_tensor(value, dtype, 0))


def to_tensor(value: Any, dtype: DType) -> Tensor:
    """A value's contents, cast to a dtype."""
    python_type = number_type(value)
    if python_type is None:
        return convert(to_array(value, dtype).read(), dtype)
    if type(value) is python_type:
        return scalar(value, dtype)

    if python_type is complex and not is_complex(dtype) and dtype != BOOL:
        raise TypeError(f"cannot convert a Python complex to {dtype}")
    if python_type is int and is_integer(dtype):
        return _integer_tensor(value, dtype)
    if isinstance(value, TracedNumber):
        tensor = value._tensor
    elif python_type is int and is_inexact(dtype):
        # An int that becomes a float need not fit 64 bits.
        return to_tensor(value + 0.0, dtype)
    else:
        tensor = value.as_tensor()
    is_made_inexact = python_type is int and is_inexact(dtype)
    return convert(convert(tensor, FLOAT64) if is_made_inexact else tensor, dtype)


def _integer_tensor(value: Any, dtype: DType) -> Tensor:
    """A run-time int, which must fit the dtype."""
    limits = np.iinfo(dtype)
    message = f"Python integer {{}} out of bounds for {dtype}"
    if isinstance(value, TracedNumber):
        tensor = value._tensor
        if dtype != INT64:
            fits = (tensor >= limits.min) & (tensor <= min(limits.max, 2**63 - 1))
            primitives.check(fits, OverflowError, message, tensor)
        return convert(tensor, dtype)
    if dtype != INT64 and (value < limits.min or value > limits.max):
        raise OverflowError(message.format(value.specialize()))
    if dtype == np.uint64 and value > 2**63 - 1:
        return convert(to_tensor(value - 2**64, INT64), dtype)
    return convert(value.as_tensor(), dtype)


def _nest_tensor(value: Any, dtype: DType | None, nesting: int) -> Tensor:
    if nesting > _MAX_RANK:
        raise ShapeError(f"an array has at most {_MAX_RANK} axes")
    if folding.depth(value) == 0:
        with np.errstate(all="ignore"):
            data = np.array(folding.concrete(value), dtype)
        to_dtype(data.dtype)
        return constant(data)
    if python_type := number_type(value):
        return to_tensor(value, to_dtype(python_type) if dtype is None else dtype)
    if isinstance(value, Traced | np.ndarray) or converts_itself(value):
        contents = to_array(value).read()
        return contents if dtype is None else convert(contents, dtype)
    # NumPy takes the dtype of a buffer, and not that of its items.
    is_memory = any(hasattr(value.__class__, name) for name in _MEMORY_PROTOCOLS)
    if is_memory or not isinstance(value, Sequence):
        raise UnsupportedError(f"cannot make an array of a {value.__class__.__name__}")

    items = [_nest_tensor(item, dtype, nesting + 1) for item in value]
    if any(item.shape != items[0].shape for item in items):
        shapes = ", ".join(dict.fromkeys(str(item.shape) for item in items))
        raise ShapeError(f"cannot make an array of a sequence with inhomogeneous shapes {shapes}")
    common = np.result_type(*{item.dtype for item in items})
    rows = [primitives.reshape(convert(item, common), (1, *item.shape)) for item in items]
    return primitives.concat(rows, 0)


def promotion_key(operand: Operand) -> Any:
    """What `ufunc.resolve_dtypes` takes for an operand."""
    if isinstance(operand, Array):
        return operand.dtype
    python_type = number_type(operand)
    return np.dtype(bool) if python_type is bool else python_type


def result_type(operands: Iterable[Operand]) -> DType:
    keys = (promotion_key(operand) for operand in operands)
    return to_dtype(np.result_type(*(key() if isinstance(key, type) else key for key in keys)))


def broadcast_shape(name: str, operands: Iterable[Operand]) -> Shape:
    arrays = [operand for operand in operands if isinstance(operand, Array)]
    shape = common_shape(array.shape for array in arrays)
    if shape is None:
        listed = " with ".join(map(described, arrays))
        raise ShapeError(f"{name}: cannot broadcast {listed}")
    return shape


def described(value: Array | Tensor) -> str:
    return describe(value.dtype, value.shape)


def is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim > 0)


def to_shape(shape: Any) -> Shape:
    """A size or a sequence of sizes."""
    return tuple(map(to_size, shape)) if is_sequence(shape) else (to_size(shape),)


def is_data_integer(value: Any) -> bool:
    """Whether a value is one integer that depends on the contents of an array."""
    is_one = isinstance(value, Traced) and not value.shape and value.dtype.kind in "iu"
    return is_one and folding.depth(value) is None


def to_size(value: Any) -> Size:
    """An integer that is symbolic where it may be, and otherwise pinned to its value."""
    if is_data_integer(value):
        count = to_tensor(value, INT64)
        primitives.check(count >= 0, ValueError, "negative dimensions are not allowed")
        return index_forms.length_of(index_forms.form_of(value), 1, lambda: count)
    is_runtime = isinstance(value, RuntimeNumber) and value.python_type is int
    return value.as_size() if is_runtime else to_int(value)


def to_ints(values: Any) -> tuple[int, ...]:
    return tuple(map(to_int, values)) if is_sequence(values) else (to_int(values),)


def to_int(value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, RuntimeNumber):
        return operator.index(value.specialize())  # type: ignore[arg-type]
    return operator.index(to_traced(value) if type(value) is np.ndarray else value)


def to_axis(axis: Any, ndim: int) -> int:
    return int(normalize_axis_index(to_int(axis), ndim))


def to_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """One axis, several, or None for all."""
    return tuple(range(ndim) if axes is None else normalize_axis_tuple(to_ints(axes), ndim))


def ufunc_axis(axis: Any, ndim: int) -> Any:
    """A ufunc's `reduce` lets a scalar have the axis 0 or -1."""
    return None if not ndim and axis in (0, -1) else axis


def to_destination(name: str, out: Any) -> TracedArray:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"{name}: the destination must be an array, not {out.__class__.__name__}")
    return to_traced(out)


def check_cast(name: str, source: DType, target: DType, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"{name}: cannot cast {source} to {target} by the rule {casting!r}")


def deliver(
    name: str, result: Tensor, order: Order | None, out: Any, casting: str = "same_kind"
) -> Traced:
    """A function's result: written to `out`, or else a new array or scalar."""
    if out is None:
        return array_or_scalar(Array.holding(result, order))
    destination = to_destination(name, out)
    if destination.shape != result.shape:
        raise ShapeError(f"{name}: cannot write {described(result)} to {destination!r}")
    check_cast(name, result.dtype, destination.dtype, casting)
    destination._array.write(convert(result, destination.dtype))
    return destination


def fitted(value: Tensor, shape: Shape) -> Tensor:
    """A value that is assigned to a shape, without the leading axes of size 1 that it lacks."""
    extra = max(value.ndim - len(shape), 0)
    if any(size != 1 for size in value.shape[:extra]) or not broadcasts_to(
        value.shape[extra:], shape
    ):
        raise ShapeError(f"cannot broadcast {described(value)} into shape {shape}")
    return primitives.reshape(value, value.shape[extra:])
