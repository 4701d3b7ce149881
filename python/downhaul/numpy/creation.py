"""Functions that make, copy and cast arrays, and that ask about them."""

import math
from typing import Any

import numpy as np

from downhaul.errors import UnsupportedError
from downhaul.numpy import folding
from downhaul.numpy.array import (
    Traced,
    TracedArray,
    TracedScalar,
    array_or_scalar,
    same_kind,
)
from downhaul.numpy.index_forms import form_of, length_of
from downhaul.numpy.operands import (
    broadcast_shape,
    check_cast,
    converts_itself,
    fitted,
    is_data_integer,
    number_type,
    result_type,
    to_array,
    to_axes,
    to_axis,
    to_dtype,
    to_int,
    to_operand,
    to_shape,
    to_size,
    to_tensor,
    to_traced,
)
from downhaul.numpy.ordering import copy_order, is_kept, named_order
from downhaul.numpy.registry import implements
from downhaul.tracing import layout, primitives, unknown_layouts
from downhaul.tracing.layout import Order
from downhaul.tracing.sizes import (
    INT64,
    DType,
    Shape,
    Size,
    check_shape,
    element_count,
    is_complex,
    is_inexact,
    is_integer,
)
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, apply, broadcast, compare, convert, select

# The fill of an array whose contents are unspecified.
_NOTHING = object()


def _filled(shape: Shape, fill: Any, dtype: DType, order: Order) -> TracedArray:
    check_shape(shape, dtype)
    if fill is _NOTHING:
        return TracedArray(Array.holding(primitives.empty(shape, dtype), order))
    if number_type(fill) is complex:
        fill = to_array(fill)  # whose cast drops the imaginary part, where a number's would raise
    return TracedArray(
        Array.holding(broadcast(fitted(to_tensor(fill, dtype), shape), shape), order)
    )


def _check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'the only device is "cpu", not {device!r}')


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> TracedArray:
    _check_device(device)
    if dtype is None:
        fill_value = to_array(fill_value)
        dtype = fill_value.dtype
    sizes = to_shape(shape)
    return _filled(sizes, fill_value, to_dtype(dtype), named_order(order, len(sizes)))


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> TracedArray:
    _check_device(device)
    model = to_array(a)
    sizes = model.shape if shape is None else to_shape(shape)
    if len(sizes) == model.ndim:
        axes = copy_order(model, order)
    else:
        axes = named_order("C" if is_kept(order) else order, len(sizes), [model])
    return _filled(sizes, fill_value, model.dtype if dtype is None else to_dtype(dtype), axes)


def _define_filled(function: Any, like_function: Any, fill: Any) -> None:
    @implements(function)
    def new(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> TracedArray:
        return full(shape, fill, to_dtype(dtype), order, device=device)

    @implements(like_function)
    def like(
        a: Any,
        dtype: Any = None,
        order: Any = "K",
        subok: Any = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> TracedArray:
        return full_like(a, fill, dtype, order, subok, shape, device=device)


_define_filled(np.zeros, np.zeros_like, 0)
_define_filled(np.ones, np.ones_like, 1)
_define_filled(np.empty, np.empty_like, _NOTHING)


def _pinned(value: Any) -> Any:
    """A number's value, on which a size depends."""
    if folding.depth(value) is not None:
        return folding.concrete(value)
    traced = value if isinstance(value, Traced) else to_traced(value)
    return traced._value("the size of a range")


def _distance(start: Any, stop: Any) -> Size:
    if is_data_integer(start) or is_data_integer(stop) or depends_on_data(start, stop):
        first, end = to_tensor(start, INT64), to_tensor(stop, INT64)
        return length_of(form_of(stop) - form_of(start), 1, lambda: apply("max", end - first, 0))
    return to_size(stop if type(start) is int and start == 0 else stop - start)


@implements(np.arange, keeps_value=True)
def arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> TracedArray:
    _check_device(device)
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange() requires stop to be specified")
    start, step = 0 if start is None else start, 1 if step is None else _pinned(step)

    are_ints = all(number_type(x) is int or is_data_integer(x) for x in (start, stop))
    if are_ints and type(step) is int:
        # Only the length is pinned, so a range may slide from call to call.
        distance = _distance(start, stop) if step > 0 else _distance(stop, start)
        count = 0 if distance < 0 else (distance + abs(step) - 1) // abs(step)
        check_shape((count,), INT64)
        if dtype is not None and to_dtype(dtype).kind == "b" and count > 2:
            raise TypeError("arange: a range of bools has at most two elements")
        values = primitives.iota(count)
        values = values if step == 1 else values * step
        values = values if type(start) is int and start == 0 else values + to_tensor(start, INT64)
        if type(start) is int:
            last = start + (count - 1) * step
            values.bounds = (start, last) if step > 0 else (last, start)
        return TracedArray(
            Array.holding(convert(values, INT64 if dtype is None else to_dtype(dtype)))
        )

    start, stop = _pinned(start), _pinned(stop)
    natural = np.result_type(INT64, *(np.asarray(x).dtype for x in (start, stop, step)))
    kind = to_dtype(natural if dtype is None else dtype)
    if kind.kind == "b":
        raise UnsupportedError("np.arange of the dtype bool is not supported")
    count = max(math.ceil((stop - start) / step), 0)
    check_shape((count,), kind)
    # NumPy steps by the difference of the first two elements, once they have the dtype.
    first, second = np.array([start, start + step]).astype(kind)
    values = convert(primitives.iota(count), kind) * (second - first).item() + first.item()
    return TracedArray(Array.holding(values))


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    _check_device(device)
    count, ends = to_size(num), [to_operand(start), to_operand(stop)]
    if count < 0:
        raise ValueError(f"linspace: the number of samples, {count}, must not be negative")
    kind, shape = result_type([*ends, 1.0]), broadcast_shape("linspace", ends)
    check_shape((count, *shape), kind)
    first, last = (to_tensor(end, kind) for end in ends)
    intervals = count - 1 if endpoint else count
    step = (last - first) / max(intervals, 1)
    positions = primitives.iota(count, len(shape))
    values = convert(positions, kind) * step + first
    if endpoint and count > 1:
        values = select(compare("eq", positions, count - 1), last, values)
    if dtype is not None:
        wanted = to_dtype(dtype)
        values = convert(apply("floor", values) if is_integer(wanted) else values, wanted)
    order = [*range(1, values.ndim)]
    order.insert(to_axis(axis, values.ndim), 0)
    samples = TracedArray(Array.holding(values).transpose(order))
    if retstep:
        return samples, array_or_scalar(Array.holding(step)) if intervals > 0 else math.nan
    return samples


def compare_to_diagonal(predicate: str, rows: Any, columns: Any, k: Any) -> Tensor:
    """Compares each element's column, less its row, with k, which may vary from call to call."""
    shape = (to_size(rows), to_size(rows if columns is None else columns))
    check_shape(shape, INT64)
    offset = to_array(k)
    if offset.shape or is_inexact(offset.dtype):
        raise TypeError("the diagonal `k` must be an integer")
    diagonal = primitives.iota(shape[0], 1) + convert(offset.read(), INT64)
    return compare(predicate, primitives.iota(shape[1]), diagonal)


@implements(np.eye)
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> TracedArray:
    _check_device(device)
    ones = convert(compare_to_diagonal("eq", N, M, k), to_dtype(dtype))
    return TracedArray(Array.holding(ones, named_order(order, 2)))


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> TracedArray:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> TracedArray:
    return TracedArray(Array.holding(convert(compare_to_diagonal("le", N, M, k), to_dtype(dtype))))


def copied(source: Array, order: Any = "K", dtype: DType | None = None) -> Array:
    contents = source.read() if dtype is None else convert(source.read(), dtype)
    made = Array.holding(contents, copy_order(source, order))
    return unknown_layouts.inherit(made, [source], order)


def _has_order(array: Array, order: Any) -> bool:
    return is_kept(order) or layout.is_dense(array.shape, array.strides, copy_order(array, order))


@implements(np.array, keeps_value=True)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
) -> TracedArray:
    kind = None if dtype is None else to_dtype(dtype)
    is_array = isinstance(object, np.ndarray) or converts_itself(object)
    result = to_traced(object) if is_array else TracedArray(to_array(object, kind))
    source = result._array
    fits = (kind is None or kind == source.dtype) and (
        order in ("A", "a") or _has_order(source, order)
    )
    if copy is not None and not copy and not (is_array and fits):
        raise ValueError("unable to avoid a copy while creating an array as requested")
    if copy or not fits:
        result = TracedArray(copied(source, "K" if order in ("A", "a") else order, kind))
    is_converted = copy or (kind is not None and kind != source.dtype)
    if source.storage.unknown_layout and not is_converted and order in ("C", "c", "F", "f"):
        result = TracedArray(unknown_layouts.view_or_copy(result._array, source))
    missing = to_int(ndmin) - source.ndim
    return (
        TracedArray(result._array.reshape((1,) * missing + source.shape)) if missing > 0 else result
    )


@implements(np.asarray, np.asanyarray, keeps_value=True)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None
) -> TracedArray:
    _check_device(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> TracedArray:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> TracedArray:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: Any = False) -> TracedArray:
    return TracedArray(copied(to_array(a), order))


@implements(method="copy")
def copy_method(a: Any, order: Any = "C") -> Traced:
    return same_kind(a, copied(to_array(a), order))


@implements(method="astype", keeps_value=True)
def astype_method(
    a: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: Any = True,
    copy: Any = True,
) -> Any:
    source, kind = to_array(a), to_dtype(dtype)
    check_cast("astype", source.dtype, kind, casting)
    if not copy and kind == source.dtype and _has_order(source, order):
        return a
    return same_kind(a, copied(source, order, kind))


@implements(np.astype, keeps_value=True)
def astype(x: Any, dtype: Any, /, *, copy: Any = True, device: Any = None) -> Any:
    _check_device(device)
    return astype_method(x, dtype, copy=copy)


@implements(np.from_dlpack)
def from_dlpack(x: Any, /, *, device: Any = None, copy: Any = None) -> TracedArray:
    _check_device(device)
    if not isinstance(x, np.ndarray):
        raise AttributeError(f"{x.__class__.__name__!r} object has no attribute '__dlpack__'")
    return TracedArray(copied(to_array(x)) if copy else to_array(x))


@implements(method="to_device")
def to_device(a: Any, device: Any, /) -> Any:
    _check_device(device)
    return a


@implements(method="view")
def view(a: Any, dtype: Any = None) -> Traced:
    array = to_array(a)
    if dtype not in (None, np.ndarray) and (dtype is np.matrix or np.dtype(dtype) != array.dtype):
        raise UnsupportedError(f"ndarray.view of {array.dtype} as {dtype} is not supported")
    return same_kind(a, array)


def cast_to_scalar_type(kind: Any, value: Any = 0, /) -> Traced:
    """`np.float32(value)` and its kin."""
    result = array(value, kind, copy=None)
    return result if result.shape else TracedScalar(result._array.read())


@implements(np.shape)
def shape(a: Any) -> Shape:
    return () if number_type(a) else to_array(a).shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return len(shape(a))


@implements(np.size)
def size(a: Any, axis: Any = None) -> Size:
    sizes = shape(a)
    return element_count(sizes[index] for index in to_axes(axis, len(sizes)))


def _stand_in(value: Any) -> Any:
    """What promotes as a value does, and has no contents."""
    if python_type := number_type(value):
        return python_type()
    return value.dtype if isinstance(value, Traced) else value


@implements(np.result_type)
def promoted_type(*arrays_and_dtypes: Any) -> DType:
    return np.result_type(*map(_stand_in, arrays_and_dtypes))


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(_stand_in(from_), to, casting)


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> bool:
    return is_complex(to_array(x).dtype)


@implements(np.isrealobj)
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)
