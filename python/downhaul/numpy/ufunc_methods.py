"""`accumulate` of every ufunc, and `reduce` and `at` of those that the dialect has no combiner for.

An associative ufunc reduces by halving the axis. All else is a loop over the axis or the indices.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from downhaul.errors import ShapeError, UnsupportedError
from downhaul.numpy import registry
from downhaul.numpy.composing import (
    bit_length,
    contents,
    flattened,
    rearranged,
    result,
    traced,
)
from downhaul.numpy.indexing import by_integers
from downhaul.numpy.loops import fori_loop
from downhaul.numpy.operands import to_array, to_axis, to_destination, to_dtype, to_int, ufunc_axis
from downhaul.numpy.ordering import elementwise_order
from downhaul.numpy.reductions import COMBINERS, Reduction
from downhaul.numpy.registry import function, implements
from downhaul.numpy.subscripts import parse
from downhaul.numpy.ufuncs import loop_dtypes
from downhaul.tracing import primitives
from downhaul.tracing.sizes import (
    BOOL,
    DType,
    element_count,
    is_complex,
    is_float,
    is_half,
    is_inexact,
    is_integer,
    is_zero,
)
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.tensor import Tensor, known_value

# These are commutative too.
_ASSOCIATIVE = {
    *COMBINERS,
    *(np.fmax, np.fmin, np.hypot, np.logaddexp, np.logaddexp2, np.gcd),
    *(np.logical_xor, np.bitwise_xor),
}


def _native_combiner(ufunc: np.ufunc, dtype: DType) -> str | None:
    return COMBINERS.get(ufunc, (None, None))[dtype == BOOL]


def _loop_dtype(ufunc: np.ufunc, name: str, x: Any, dtype: Any, out: Any) -> DType:
    dtypes: Any = (None if out is None else to_destination(name, out).dtype, x.dtype, None)
    signature = (None if dtype is None else to_dtype(dtype), None, None)
    try:
        loop = ufunc.resolve_dtypes(dtypes, signature=signature, casting="unsafe", reduction=True)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    if len(set(loop)) > 1:
        raise UnsupportedError(f"np.{name} of {x.dtype} is not supported")
    return to_dtype(loop[0])


def _halving(ufunc: np.ufunc, x: Any) -> Any:
    """Reduces the first axis, which is not empty."""
    for bit in reversed(range(bit_length(x.shape[0] - 1))):
        pairs = x.shape[0] - 2**bit
        x = np.concatenate([ufunc(x[:pairs], x[2**bit :]), x[pairs : 2**bit]])
    return x[0]


def _extreme_number(ufunc: np.ufunc, x: Any, reduction: Reduction, start: Any) -> Any:
    """`fmax` or `fmin` of real numbers."""
    extreme, worst = (np.maximum, -math.inf) if ufunc is np.fmax else (np.minimum, math.inf)
    x = np.where(traced(reduction.mask), x, start) if reduction.mask else x
    if not is_inexact(x.dtype):
        return extreme.reduce(x, reduction.axes, initial=start)
    numbers = np.where(x == x, x, x.dtype.type(worst))
    best = extreme.reduce(numbers, reduction.axes, initial=None if start is None else worst)
    best = np.where((x == x).any(reduction.axes), best, x.dtype.type(math.nan))
    return best if start is None else ufunc(start, best)


def _reduce_in_any_order(ufunc: np.ufunc, x: Any, mask: Any, start: Any) -> Any:
    if mask is not None:
        x = np.where(mask, x, start if ufunc.identity is None else _identity(ufunc, x.dtype))
    is_parity = ufunc in (np.logical_xor, np.bitwise_xor) and x.dtype == BOOL
    total = x.sum(0, np.int32) & 1 == 1 if is_parity else _halving(ufunc, x)
    return total if start is None else ufunc(start, total)


def _identity(ufunc: np.ufunc, dtype: DType) -> Any:
    return traced(ufunc.identity, dtype)


def _reduce_in_order(ufunc: np.ufunc, x: Any, mask: Any, start: Any) -> Any:
    total, first = (x[0], 1) if start is None else (start, 0)
    if ufunc is np.subtract:
        return total - x[first:].sum(0, x.dtype, where=True if mask is None else mask)
    total = np.broadcast_to(total, x.shape[1:]).copy()

    def step(index: Any, _: None) -> None:
        ufunc(total, x[index, ...], out=total, where=True if mask is None else mask[index])

    fori_loop(first, x.shape[0], step, None)
    return total


def _define_reduce(ufunc: np.ufunc) -> None:
    name, native = f"{ufunc.__name__}.reduce", registry.FUNCTIONS.get((ufunc, "reduce"))

    def reduce(
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        x, out = traced(array), out[0] if isinstance(out, tuple) else out
        kind = _loop_dtype(ufunc, name, x, dtype, out)
        if native and _native_combiner(ufunc, kind):
            return native(x, axis, dtype, out, keepdims, initial, where)
        reduction = Reduction(name, x, ufunc_axis(axis, x.ndim), keepdims, where)
        if len(reduction.axes) > 1 and ufunc not in _ASSOCIATIVE:
            raise ValueError(f"{name} depends on the order, so it takes only one axis")

        start = None if ufunc.identity is None else _identity(ufunc, kind)
        if initial is not None and (start := traced(to_array(initial, kind), kind)).ndim:
            raise ShapeError(f"{name}: `initial` must be a scalar, not {start!r}")
        if start is None and (reduction.mask or reduction.length == 0):
            raise ValueError(f"{name} has no identity, so an empty axis or `where` needs `initial`")
        if ufunc in (np.fmax, np.fmin) and not is_complex(kind):
            best = _extreme_number(ufunc, traced(x, kind), reduction, start)
            return reduction.deliver(contents(best), out)

        others = [index for index in range(x.ndim) if index not in reduction.axes]
        shape = (reduction.length, *(x.shape[index] for index in others))

        def lanes(value: Any) -> Any:
            return rearranged(np.broadcast_to(value, x.shape), shape, [*reduction.axes, *others])

        values, mask = lanes(traced(x, kind)), reduction.mask and lanes(traced(reduction.mask))
        total: Any
        if is_zero(reduction.length):
            total = start
        elif ufunc in _ASSOCIATIVE and not depends_on_data(shape[0]):
            total = _reduce_in_any_order(ufunc, values, mask, start)
        else:
            total = _reduce_in_order(ufunc, values, mask, start)
        return reduction.deliver(contents(np.broadcast_to(total, shape[1:])), out)

    _register(ufunc, reduce)


def _accumulated(ufunc: np.ufunc, x: Any, axis: int) -> Any:
    if combiner := _native_combiner(ufunc, x.dtype):
        return traced(primitives.cumulative(contents(x), combiner, axis))
    x = np.moveaxis(x, axis, 0)
    if ufunc is np.subtract and not depends_on_data(x.shape[0]):
        x = _accumulated(np.add, np.concatenate([x[:1], -x[1:]]), 0)
    else:
        x = x.copy()

        def step(index: Any, _: None) -> None:
            x[index] = ufunc(x[index - 1, ...], x[index, ...])

        if not is_zero(x.shape[0]):
            fori_loop(1, x.shape[0], step, None)
    return np.moveaxis(x, 0, axis)


def _define_accumulate(ufunc: np.ufunc) -> None:
    name = f"{ufunc.__name__}.accumulate"

    def accumulate(array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
        x, out = traced(array), out[0] if isinstance(out, tuple) else out
        if not x.ndim:
            raise TypeError(f"{name}: a scalar has no axis")
        if isinstance(axis, tuple) or axis is None:
            axes = range(x.ndim) if axis is None else axis
            if len(axes) != 1:
                raise ValueError(f"{name} takes one axis")
            axis = axes[0]
        values = traced(x, _loop_dtype(ufunc, name, x, dtype, out))
        totals = _accumulated(ufunc, values, to_axis(axis, x.ndim))
        return result(name, totals, elementwise_order([to_array(x)], x.ndim), out)

    _register(ufunc, accumulate)


def _may_scatter(ufunc: np.ufunc, operand: Tensor, target: DType) -> bool:
    """Whether a scatter of the cast operand gives what casting each result does."""
    if is_complex(target) and ufunc not in (np.add, np.subtract):
        return False
    if np.can_cast(operand.dtype, target):
        return True
    only_picks = ufunc in (np.maximum, np.minimum)
    if not is_inexact(target):
        wraps_alike = is_integer(target) and is_integer(np.promote_types(operand.dtype, target))
        return wraps_alike and not only_picks
    # A factor, or a term of a half, may be out of range where the result is not.
    is_harmless = only_picks or (ufunc is not np.multiply and not is_half(target))
    is_same_kind = np.can_cast(operand.dtype, target, "same_kind")
    return is_same_kind and (is_harmless or _is_kept_by(operand, target))


def _is_kept_by(x: Tensor, dtype: DType) -> bool:
    value = known_value(x)
    with np.errstate(over="ignore"):
        return value is not None and float(np.float64(value).astype(dtype)) == value


def _define_at(ufunc: np.ufunc) -> None:
    name, native = f"{ufunc.__name__}.at", registry.FUNCTIONS.get((ufunc, "at"))

    def at(a: Any, indices: Any, b: Any = None, /) -> None:
        array = to_array(to_destination(name, a))
        array.check_writeable()
        operands = [] if b is None else [traced(b)]
        if len(operands) != ufunc.nin - 1:
            raise ValueError(f"{name} takes {'a' if b is None else 'no'} second operand")
        if native and _may_scatter(ufunc, contents(operands[0]), array.dtype):
            native(a, indices, traced(operands[0], array.dtype))
            return

        def update(part: Any, *others: Any) -> None:
            ufunc(part, *others, out=part, casting="unsafe")

        subscript = parse(array, indices)
        if not subscript.indices:
            update(traced(subscript.view), *operands)
            return
        is_masked = [each.array.dtype for each in subscript.indices] == [BOOL]
        if native and is_masked and is_float(array.dtype) and not is_complex(operands[0].dtype):
            # A mask repeats no place, so each result rounds once. vmap could not batch the loop.
            wide = traced(a).astype(loop_dtypes(ufunc, [array, to_array(b)], None, "unsafe")[0])
            native(wide, indices, traced(operands[0], wide.dtype))
            traced(a)[...] = wide
            return
        selection, given = by_integers(subscript)
        count, target = element_count(selection.picked), traced(selection.source)
        places = [flattened(traced(each)) for each in given]
        rows = [traced(selection.update(contents(x))) for x in operands]
        rows = [rearranged(x, (count, *selection.rest)) for x in rows]

        def step(index: Any, _: None) -> None:
            part = target[(*(each[index] for each in places), ...)]
            update(part, *(each[index, ...] for each in rows))

        fori_loop(0, count, step, None)

    registry.FUNCTIONS[ufunc, "at"] = at


def _register(ufunc: np.ufunc, method: Callable[..., Any]) -> None:
    name = method.__name__
    checked = registry.refusing_other_arguments(f"np.{ufunc.__name__}.{name}", method)
    registry.FUNCTIONS[ufunc, name] = registry.folded(getattr(ufunc, name), checked)


def _define_running(ufunc: np.ufunc, classic: Any, standard: Any) -> None:
    @implements(classic, method=classic.__name__, keeps_value=True)
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        x = flattened(a) if axis is None or not traced(a).ndim else traced(a)
        return ufunc.accumulate(x, 0 if axis is None else to_int(axis), dtype, out)

    @implements(standard, keeps_value=True)
    def running_from(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: Any = False,
    ) -> Any:
        array = np.atleast_1d(traced(x))
        if axis is None and array.ndim > 1:
            raise ValueError(f"{standard.__name__}: {array!r} needs an `axis`")
        along = to_axis(0 if axis is None else axis, array.ndim)
        if not include_initial:
            return running(array, along, dtype, out)
        totals = running(array, along, getattr(out, "dtype", None) if dtype is None else dtype)
        shape = (*array.shape[:along], 1, *array.shape[along + 1 :])
        initial = function(np.full_like)(totals, ufunc.identity, shape=shape)
        return np.concatenate([initial, totals], along, out, casting="unsafe")


for _ufunc in [key for key in registry.FUNCTIONS if isinstance(key, np.ufunc)]:
    # The result of ldexp cannot be its second operand.
    if (_ufunc.nin, _ufunc.nout, _ufunc.signature) == (2, 1, None) and _ufunc is not np.ldexp:
        _define_accumulate(_ufunc)
        _define_reduce(_ufunc)
    if (_ufunc.nout, _ufunc.signature) == (1, None):
        _define_at(_ufunc)
_define_running(np.add, np.cumsum, np.cumulative_sum)
_define_running(np.multiply, np.cumprod, np.cumulative_prod)
