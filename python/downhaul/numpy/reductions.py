"""Reductions, and the `reduce` method of ufuncs."""

import math
from typing import Any

import numpy as np

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.numpy import registry
from downhaul.numpy.array import Traced
from downhaul.numpy.operands import (
    check_cast,
    deliver,
    described,
    to_array,
    to_axes,
    to_axis,
    to_destination,
    to_dtype,
    to_tensor,
    ufunc_axis,
)
from downhaul.numpy.operators import to_number
from downhaul.numpy.ordering import copy_order, reduced_order, without_axes
from downhaul.numpy.registry import implements
from downhaul.numpy.ufuncs import to_mask
from downhaul.tracing import decompositions, derivatives, masks, primitives
from downhaul.tracing.decompositions import kept_shape
from downhaul.tracing.sizes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    Size,
    broadcasts_to,
    element_count,
    is_complex,
    is_half,
    is_inexact,
    real_dtype,
    same_shape,
)
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import (
    Tensor,
    apply,
    broadcast,
    convert,
    scalar,
    select,
    squared_magnitude,
)

# The combiner of each ufunc on numbers, and on bools.
COMBINERS: dict[np.ufunc, tuple[str | None, str]] = {
    np.add: ("add", "max"),
    np.multiply: ("mul", "min"),
    np.maximum: ("max", "max"),
    np.minimum: ("min", "min"),
    np.logical_or: (None, "max"),
    np.logical_and: (None, "min"),
    np.bitwise_or: (None, "max"),
    np.bitwise_and: (None, "min"),
}


def combiner_of(ufunc: np.ufunc, dtype: DType) -> str:
    combiner = COMBINERS[ufunc][dtype == BOOL]
    if combiner is None:
        raise UnsupportedError(f"combining {dtype} by np.{ufunc.__name__} is not supported")
    return combiner


class Reduction:
    """The arguments that all reductions share."""

    def __init__(self, name: str, a: Any, axis: Any, keepdims: Any, where: Any = True) -> None:
        self.name = name
        self.array = to_array(a)
        self.axes = to_axes(axis, self.array.ndim)
        self.keepdims = bool(keepdims)
        self.mask = to_mask(name, where)
        if self.mask and not broadcasts_to(self.mask.shape, self.array.shape):
            raise ShapeError(
                f"{name}: cannot broadcast {described(self.mask)} to {described(self.array)}"
            )

    @property
    def length(self) -> Size:
        return element_count(self.array.shape[axis] for axis in self.axes)

    def combine(self, combiner: str, x: Tensor) -> Tensor:
        if self.mask:
            x = select(self.mask.read(), x, _identity(combiner, x.dtype))
        elif 0 in self.axes and (found := masks.unmasked(x)):
            picked, whole = found
            kept = select(picked.condition(whole.ndim), whole, _identity(combiner, x.dtype))
            extra = whole.ndim - x.ndim
            axes = [*range(extra), *(axis + extra for axis in self.axes)]
            return primitives.reduce(combiner, kept, axes)
        if combiner == "add" and not self.axes:
            # A sum starts from 0, which shows for -0.
            return x + 0
        return primitives.reduce(combiner, x, self.axes)

    def count(self, dtype: DType) -> Tensor:
        """How many elements each result combines."""
        if not self.mask:
            return scalar(self.length, dtype)
        chosen = broadcast(convert(self.mask.read(), INT64), self.array.shape)
        return convert(primitives.reduce("add", chosen, self.axes), dtype)

    def mean(self, x: Tensor) -> Tensor:
        total = self.combine("add", x)
        exact = total if is_inexact(x.dtype) else convert(total, FLOAT64)
        return convert(exact / self.count(exact.dtype), x.dtype)

    def convert(self, dtype: DType) -> None:
        """As `astype` does, since the result follows the layout of that copy."""
        if self.array.dtype != dtype:
            self.array = Array.holding(convert(self.array.read(), dtype), copy_order(self.array))

    def keep(self, result: Tensor) -> Tensor:
        return primitives.reshape(result, kept_shape(self.array.shape, self.axes))

    def deliver(self, result: Tensor, out: Any = None) -> Traced:
        order = reduced_order(self.array, self.mask, self.axes)
        if self.keepdims:
            return deliver(self.name, self.keep(result), order, out, "unsafe")
        return deliver(self.name, result, without_axes(order, self.axes), out, "unsafe")


def _identity(combiner: str, dtype: DType) -> Any:
    if combiner in ("add", "mul"):
        return combiner == "mul"
    if dtype == BOOL:
        return combiner == "min"
    if is_inexact(dtype):
        worst = math.inf if combiner == "min" else -math.inf
        return complex(worst, worst) if is_complex(dtype) else worst
    return np.iinfo(dtype).max if combiner == "min" else np.iinfo(dtype).min


def _reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any,
    dtype: Any,
    out: Any,
    keepdims: Any,
    initial: Any,
    where: Any,
) -> Traced:
    name, array = ufunc.__name__, to_array(a)
    reduction = Reduction(name, array, ufunc_axis(axis, array.ndim), keepdims, where)
    if isinstance(out, tuple):
        (out,) = out
    dtypes: Any = (None if out is None else to_destination(name, out).dtype, array.dtype, None)
    signature = (None if dtype is None else to_dtype(dtype), None, None)
    loop = ufunc.resolve_dtypes(dtypes, signature=signature, casting="unsafe", reduction=True)
    kind = to_dtype(loop[0])
    if ufunc.identity is None and initial is None and (reduction.length == 0 or reduction.mask):
        what = "a `where` mask" if reduction.mask else f"the empty axes of {described(array)}"
        raise ValueError(f"{name} has no identity, so reducing over {what} needs `initial`")

    combiner = combiner_of(ufunc, kind)
    result = reduction.combine(combiner, convert(array.read(), kind))
    if initial is not None:
        start = to_tensor(initial, kind)
        if start.shape:
            raise ShapeError(f"{name}: `initial` must be a scalar, not {described(start)}")
        result = apply(combiner, start, result)
    return reduction.deliver(result, out)


def _define_method(ufunc: np.ufunc) -> None:
    def reduce(
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Traced:
        return _reduce(ufunc, array, axis, dtype, out, keepdims, initial, where)

    checked = registry.refusing_other_arguments(f"np.{ufunc.__name__}.reduce", reduce)
    registry.FUNCTIONS[ufunc, "reduce"] = registry.folded(ufunc.reduce, checked)


def _define_total(ufunc: np.ufunc, function: Any) -> None:
    @implements(function, method=function.__name__, folds=True)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Traced:
        return _reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


def _define_extreme(ufunc: np.ufunc, function: Any, alias: Any) -> None:
    @implements(function, alias, method=function.__name__, folds=True)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Traced:
        return _reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _define_logical(ufunc: np.ufunc, function: Any) -> None:
    @implements(function, method=function.__name__, folds=True)
    def logical(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Traced:
        return _reduce(ufunc, a, axis, BOOL, out, keepdims, None, where)


def _define_position(combiner: str, function: Any) -> None:
    name = function.__name__

    @implements(function, method=name, folds=True)
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Traced:
        x = to_array(a).read()
        shape = x.shape
        if axis is None or not shape:
            x = primitives.reshape(x, (element_count(shape),))
        along = to_axis(0 if axis is None else axis, x.ndim)
        if x.shape[along] == 0:
            raise ValueError(f"attempt to get {name} of an empty sequence")
        result = decompositions.arg_extreme(combiner, x, along)
        if keepdims:
            axes = range(len(shape)) if axis is None else [along]
            result = primitives.reshape(result, kept_shape(shape, axes))
        if out is not None:
            # NumPy works in a copy of `out` as intp.
            check_cast(name, to_destination(name, out).dtype, result.dtype, "safe")
        return deliver(name, result, None, out, "unsafe")


for _ufunc in COMBINERS:
    _define_method(_ufunc)
_define_total(np.add, np.sum)
_define_total(np.multiply, np.prod)
_define_extreme(np.maximum, np.max, np.amax)
_define_extreme(np.minimum, np.min, np.amin)
_define_logical(np.logical_or, np.any)
_define_logical(np.logical_and, np.all)
_define_position("max", np.argmax)
_define_position("min", np.argmin)


def as_inexact(array: Array, dtype: Any = None) -> Tensor:
    if dtype is None:
        dtype = array.dtype if is_inexact(array.dtype) else FLOAT64
    return convert(array.read(), to_dtype(dtype))


def widened(x: Tensor) -> Tensor:
    """Halves as float32, in which a total or a count does not overflow."""
    return convert(x, FLOAT32) if is_half(x.dtype) else x


@implements(np.mean, method="mean", folds=True)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Traced:
    reduction = Reduction("mean", a, axis, keepdims, where)
    x = as_inexact(reduction.array, dtype)
    if x.dtype == BOOL:
        raise UnsupportedError("mean in the dtype bool is not supported")
    return reduction.deliver(convert(reduction.mean(widened(x)), x.dtype), out)


def _define_spread(function: Any) -> None:
    name = function.__name__

    @implements(function, method=name, folds=True)
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        correction: Any = None,
    ) -> Traced:
        if correction is not None and ddof != 0:
            raise ValueError(f"{name}: ddof and correction cannot both be given")
        reduction = Reduction(name, a, axis, keepdims, where)
        x = as_inexact(reduction.array, dtype)
        if not is_inexact(x.dtype) or is_complex(x.dtype) != is_complex(reduction.array.dtype):
            raise UnsupportedError(f"{name} in the dtype {x.dtype} is not supported")
        kind, x = real_dtype(x.dtype) if dtype is None else x.dtype, widened(x)
        # Two passes, as the mean of squares less the squared mean cancels.
        deviations = x - reduction.keep(reduction.mean(x))
        if reduction.mask:
            deviations = derivatives.only_where(reduction.mask.read(), deviations)
        squares = squared_magnitude(deviations)
        freedom = reduction.count(squares.dtype)
        lost = ddof if correction is None else correction
        if type(lost) is not int or lost:
            freedom = apply("max", freedom - to_tensor(lost, squares.dtype), 0)
        variance = reduction.combine("add", squares) / freedom
        if name == "std" and out is not None:
            check_cast(name, variance.dtype, to_destination(name, out).dtype, "same_kind")
        result = derivatives.length(variance) if name == "std" else variance
        return reduction.deliver(convert(result, kind), out)


_define_spread(np.var)
_define_spread(np.std)


@implements(np.ptp, folds=True)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    high, low = (registry.function(f)(a, axis, keepdims=keepdims) for f in (np.max, np.min))
    return registry.function(np.subtract)(high, low, out=out)


@implements(np.allclose, folds=True)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    close = registry.function(np.isclose)(a, b, rtol, atol, equal_nan)
    return to_number(registry.function(np.all)(close))


@implements(np.array_equal, folds=True)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = to_array(a1), to_array(a2)
    if depends_on_data(*x.shape, *y.shape) and not same_shape(x.shape, y.shape):
        raise UnsupportedError("np.array_equal of sizes that depend on data is not supported")
    if x.shape != y.shape:
        return False
    equal, is_nan = registry.function(np.equal)(x, y), registry.function(np.isnan)
    return to_number((equal | is_nan(x) & is_nan(y) if equal_nan else equal).all())


@implements(np.count_nonzero, folds=True)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Traced:
    array = to_array(a)
    reduction = Reduction("count_nonzero", array, ufunc_axis(axis, array.ndim), keepdims)
    reduction.convert(BOOL)
    ones = convert(reduction.array.read(), INT64)
    return reduction.deliver(reduction.combine("add", ones))
