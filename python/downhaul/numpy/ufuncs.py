"""How a ufunc is called: promotion, broadcasting, `out=`, `where=` and `outer`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from downhaul.errors import ShapeError
from downhaul.numpy import registry
from downhaul.numpy.array import TracedArray, array_or_scalar
from downhaul.numpy.operands import (
    Operand,
    broadcast_shape,
    check_cast,
    described,
    promotion_key,
    to_array,
    to_destination,
    to_dtype,
    to_operand,
    to_tensor,
)
from downhaul.numpy.ordering import elementwise_order
from downhaul.tracing import derivatives, unknown_layouts
from downhaul.tracing.sizes import BOOL, DType, broadcasts_to
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor, broadcast, convert, select

# Takes tensors of the dtypes that NumPy's loop has, and gives one tensor or several.
type Kernel = Callable[..., Tensor | tuple[Tensor, ...]]
# Changes the operands before they are promoted.
type Preparation = Callable[[list[Operand]], list[Operand]]


def define(ufunc: np.ufunc, kernel: Kernel, prepare: Preparation | None = None) -> None:
    call = registry.FUNCTIONS[ufunc] = traced_form(ufunc, kernel, prepare)

    def outer(a: Any, b: Any, /, **options: Any) -> Any:
        left, right = to_array(a), to_array(b)
        return call(left.reshape(left.shape + (1,) * right.ndim), right, **options)

    if ufunc.nin == 2:
        registry.FUNCTIONS[ufunc, "outer"] = outer


def traced_form(
    ufunc: np.ufunc, kernel: Kernel, prepare: Preparation | None = None
) -> registry.Implementation:
    name = ufunc.__name__

    def call(
        *arguments: Any,
        out: Any = None,
        where: Any = True,
        casting: str = "same_kind",
        order: Any = "K",
        dtype: Any = None,
    ) -> Any:
        if not ufunc.nin <= len(arguments) <= ufunc.nargs:
            raise TypeError(f"{name} takes {ufunc.nin} operands, not {len(arguments)}")
        operands = [to_operand(value) for value in arguments[: ufunc.nin]]
        if prepare:
            operands = prepare(operands)
        outs = _destinations(name, arguments[ufunc.nin :], out, ufunc.nout)
        dtypes = _loop(ufunc, operands, dtype, casting)
        # NumPy finds a wrong dtype before a wrong shape.
        for result, destination in zip(dtypes[ufunc.nin :], outs, strict=True):
            if destination is not None:
                check_cast(name, result, destination.dtype, casting)
        return elementwise(name, kernel, operands, dtypes[: ufunc.nin], outs, where, casting, order)

    checked = registry.refusing_other_arguments(registry.qualified_name(ufunc), call)
    return registry.folded(ufunc, checked)


def loop_dtypes(
    ufunc: np.ufunc, operands: Sequence[Operand], dtype: Any, casting: str
) -> tuple[DType, ...]:
    """The dtypes to which NumPy casts a ufunc's operands."""
    return _loop(ufunc, operands, dtype, casting)[: ufunc.nin]


def _loop(
    ufunc: np.ufunc, operands: Sequence[Operand], dtype: Any, casting: str
) -> tuple[DType, ...]:
    """Those, and then the results'."""
    keys = tuple(promotion_key(operand) for operand in operands)
    # A Python type equals its default dtype, so it needs telling apart.
    are_weak = tuple(isinstance(key, type) for key in keys)
    return _resolve(ufunc, keys, are_weak, None if dtype is None else to_dtype(dtype), casting)


@cache
def _resolve(
    ufunc: np.ufunc, keys: tuple[Any, ...], are_weak: object, dtype: DType | None, casting: Any
) -> tuple[DType, ...]:
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    try:
        dtypes = ufunc.resolve_dtypes(
            keys + (None,) * ufunc.nout, signature=signature, casting=casting
        )
    except TypeError as error:
        # NumPy's own subclasses make their messages on demand, so cannot be given a line.
        raise TypeError(str(error)) from None
    return tuple(map(to_dtype, dtypes))


def _destinations(
    name: str, positional: Sequence[Any], out: Any, count: int
) -> list[TracedArray | None]:
    if positional and out is not None:
        raise TypeError(f"{name}: `out` is given both by position and by name")
    if out is None:
        outs = [*positional, *[None] * (count - len(positional))]
    else:
        outs = list(out) if isinstance(out, tuple) else [out]
    if len(outs) != count:
        raise ValueError(f"{name}: `out` must have one entry for each of {count} results")
    return [None if each is None else to_destination(name, each) for each in outs]


def elementwise(
    name: str,
    kernel: Kernel,
    operands: Sequence[Operand],
    dtypes: Sequence[DType],
    outs: Sequence[TracedArray | None],
    where: Any = True,
    casting: str = "same_kind",
    order: Any = "K",
) -> Any:
    """Applies a kernel to operands cast to `dtypes`, and delivers each result."""
    mask = to_mask(name, where)
    involved = [*operands, *([mask] if mask else []), *(o._array for o in outs if o is not None)]
    shape = broadcast_shape(name, involved)
    tensors = [to_tensor(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
    condition = mask.read() if mask else None
    computed = kernel(*(derivatives.only_where(condition, x) if condition else x for x in tensors))

    results = []
    for tensor, out in zip(
        computed if isinstance(computed, tuple) else (computed,), outs, strict=True
    ):
        if out is None:
            layout = elementwise_order(involved, len(shape), order)
            made = Array.holding(broadcast(tensor, shape), layout)
            results.append(array_or_scalar(unknown_layouts.inherit(made, involved, order)))
            continue
        destination = out._array
        if not broadcasts_to(shape, destination.shape):
            raise ShapeError(f"{name}: cannot write shape {shape} to {described(destination)}")
        check_cast(name, tensor.dtype, destination.dtype, casting)
        contents = convert(tensor, destination.dtype)
        destination.write(
            select(condition, contents, destination.read()) if condition else contents
        )
        results.append(out)
    return results[0] if len(results) == 1 else tuple(results)


def to_mask(name: str, where: Any) -> Array | None:
    """A `where=` argument, or None if it selects everything."""
    if where is True:
        return None
    mask = to_array(where, BOOL)
    check_cast(name, mask.dtype, BOOL, "safe")
    return mask
