"""The reductions that skip NaN."""

import math
from typing import Any

import numpy as np

from downhaul.numpy.composing import require, traced
from downhaul.numpy.operands import ufunc_axis
from downhaul.numpy.registry import implements, ufunc_method


def _may_have_nan(x: Any) -> bool:
    """Eager does not look for NaN in bfloat16."""
    return x.dtype.kind in "fc"


def _copied(a: Any) -> Any:
    """Eager replaces NaN in a copy, whose layout the result follows."""
    x = traced(a)
    return x.copy("K") if _may_have_nan(x) else x


def _without_nan(a: Any, fill: float) -> Any:
    x = _copied(a)
    return np.where(np.isnan(x), x.dtype.type(fill), x) if _may_have_nan(x) else x


def _counted(x: Any, where: Any) -> Any:
    """The `where=` that leaves out NaN too."""
    if not _may_have_nan(x):
        return where
    return x == x if where is True else (x == x) & np.broadcast_to(traced(where), x.shape)


def _axis(x: Any, axis: Any) -> Any:
    """NumPy sums floats itself here, and leaves the rest to `mean` and `var`."""
    return ufunc_axis(axis, x.ndim) if _may_have_nan(x) else axis


def _define_total(function: Any, method: str, fill: float) -> None:
    @implements(function)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return getattr(_without_nan(a, fill), method)(axis, dtype, out, keepdims, initial, where)


def _define_running(function: Any, method: str, fill: float) -> None:
    @implements(function)
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return getattr(_without_nan(a, fill), method)(axis, dtype, out)


def _define_extreme(function: Any, ufunc: np.ufunc) -> None:
    @implements(function)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return ufunc_method(ufunc, "reduce")(traced(a), axis, None, out, keepdims, initial, where)


def _define_position(function: Any, method: str, fill: float) -> None:
    @implements(function)
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = traced(a)
        found = getattr(_without_nan(x, fill), method)(axis, out, keepdims=keepdims)
        if _may_have_nan(x):
            require((x == x).any(axis), ValueError, "All-NaN slice encountered")
        return found


def _check_inexact(name: str, x: Any, dtype: Any, out: Any) -> None:
    kinds = [np.dtype(each) for each in (dtype, getattr(out, "dtype", None)) if each is not None]
    if _may_have_nan(x) and any(kind.kind in "biu" for kind in kinds):
        raise TypeError(f"{name}: the result for {x.dtype} cannot have an integer dtype")


@implements(np.nanmean)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    x = _copied(a)
    _check_inexact("nanmean", x, dtype, out)
    return x.mean(_axis(x, axis), dtype, out, keepdims, where=_counted(x, where))


def _define_spread(function: Any, method: str) -> None:
    @implements(function)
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
    ) -> Any:
        x = _copied(a)
        _check_inexact(function.__name__, x, dtype, out)
        counted = _counted(x, where)
        options = {"where": counted, "correction": correction}
        value = getattr(x, method)(_axis(x, axis), dtype, out, ddof, keepdims, **options)
        if not _may_have_nan(x):
            return value
        is_free = counted.sum(axis, keepdims=keepdims) > (
            ddof if correction is None else correction
        )
        return np.positive(np.where(is_free, value, math.nan), out=out)


_define_total(np.nansum, "sum", 0)
_define_total(np.nanprod, "prod", 1)
_define_running(np.nancumsum, "cumsum", 0)
_define_running(np.nancumprod, "cumprod", 1)
_define_extreme(np.nanmax, np.fmax)
_define_extreme(np.nanmin, np.fmin)
_define_position(np.nanargmax, "argmax", -math.inf)
_define_position(np.nanargmin, "argmin", math.inf)
_define_spread(np.nanvar, "var")
_define_spread(np.nanstd, "std")
