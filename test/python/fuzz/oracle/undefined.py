"""What eager leaves undefined, and what the manual lists as a difference from it."""

from itertools import pairwise

import numpy as np
import torch

from fuzz.arrays import arrays_in, as_numpy, is_array, is_floating, may_overlap
from fuzz.oracle.hooks import Undetermined

_CONVERTING = {
    *("astype", "to", "int", "long", "setitem", "fill", "copyto", "put", "putmask", "copy"),
    *("put_along_axis", "fill_diagonal", "full_like", "masked_fill", "index_fill", "insert"),
    *("add.at", "subtract.at", "maximum.at", "minimum.at", "multiply.at", "asarray"),
}
# Which of two zeros is the greater depends on the processor and on the place in the array.
_ORDERING = {
    *("max", "min", "amax", "amin", "maximum", "minimum", "fmax", "fmin", "clip", "relu", "sort"),
    *("median", "unique", "nanmax", "nanmin", "ptp", "cummax", "cummin", "topk", "max_pool1d"),
    *("scatter_reduce", "hardtanh"),
}
# A sum of negative zeros is negative unless it starts from a zero of its own.
_SUMMING = {
    *("sum", "nansum", "cumsum", "trace", "mean", "bincount", "median", "index_add"),
    "subtract.reduce",
}
_CONTRACTING = {
    *("matmul", "dot", "vecdot", "inner", "einsum", "tensordot", "convolve", "correlate"),
    *("linear", "mm", "bmm", "mv", "conv1d", "conv2d"),
}
_ADDING = {"add", "subtract", "diff", "index_add"}
_SIGN_READING = {"signbit", "copysign", "arctan2", "angle"}
_DIVIDING = {
    *("divide", "floor_divide", "reciprocal", "rsqrt", "power", "divmod", "nextafter", "spacing"),
}


def check_call(name, args, kwargs):
    """Before it runs, since some of these never return, or end the process."""
    if name == "getitem" and isinstance(args[0], torch.return_types.topk) and args[1]:
        raise Undetermined("topk may give the place of any of equal elements")
    is_of_halves = kwargs.get("dtype") is torch.half or kwargs.get("dtype") is torch.bfloat16
    if name == "arange" and is_of_halves and args[0] > 2 / torch.finfo(kwargs["dtype"]).eps:
        raise Undetermined("PyTorch rounds a long range of halves twice")
    if name == "take" and kwargs.get("mode") == "wrap" and not args[0].size:
        raise Undetermined("NumPy may wrap an index into an empty axis for ever")
    truncates = kwargs.get("rounding_mode") == "trunc"
    if name == "gcd" or (truncates and np.any(as_numpy(args[1]) == -1)):
        tensors = [as_numpy(each) for each in args if isinstance(each, torch.Tensor)]
        if any(x.dtype.kind == "i" and (x == np.iinfo(x.dtype).min).any() for x in tensors):
            raise Undetermined("the least int has no negative")


def check(op, zeros_have_signs):
    converts = op.name in _CONVERTING or "dtype" in op.kwargs or "out" in op.kwargs
    if converts and is_array(op.result.value):
        _check_conversion(op)
    if op.name in _SIGN_READING and any(np.isnan(x.wide).any() for x in op.numbers):
        raise Undetermined("a NaN has no certain sign")
    if _is_scaled_sum(op) and not all(x.is_finite for x in op.numbers):
        raise Undetermined("PyTorch multiplies a complex term by 1, which may give NaN")
    if op.name in _CONTRACTING and isinstance(op.result.value, torch.Tensor):
        tensors = [each.value for each in op.arrays]
        if len({x.dtype for x in tensors}) > 1 and not all(x.numel() for x in tensors):
            raise Undetermined("eager forgets to check the dtypes of an empty product")
    if op.name == "log_softmax" and not is_floating(op.result.value):
        raise Undetermined("eager forgets to check the dtype of an empty tensor")
    if op.name == "pad" and "circular" in op.args[2:] and min(op.args[1]) < 0:
        raise Undetermined("eager may leave a cropped circular pad unwritten")
    if op.kwargs.get("padding") and op.name in _CONTRACTING and not op.arrays[1].is_finite:
        raise Undetermined("only some of eager's convolutions multiply their padding")
    if _takes_layout_of_empty_view(op):
        raise Undetermined("an empty view has no certain strides")
    if op.name == "isin" and _rounds_integers(op):
        raise Undetermined("NumPy takes integers that round alike for members of the set")
    if op.name in ("remainder", "fmod", "floor_divide", "divide") and _has_huge_quotient(op):
        raise Undetermined("PyTorch's vector remainder is NaN where the quotient overflows")
    if op.name in ("sort", "unique") and _is_sorted_wrongly(op):
        raise Undetermined("with AVX-512, NumPy leaves some float16 arrays unsorted")
    if op.name == "unique" and op.is_complex and np.isnan(op.arrays[0].wide).sum() > 1:
        raise Undetermined("NumPy keeps the first complex NaN, where its manual says the least")
    if _may_round_a_number(op):
        raise Undetermined("only eager may round a single number to a half")
    if not zeros_have_signs and _reads_sign_of_zero(op):
        raise Undetermined("a zero may have either sign")


def _takes_layout_of_empty_view(op):
    result = op.result.value
    if not isinstance(result, np.ndarray) or result.flags.c_contiguous:
        return False
    return any(not x.value.size and any(x.value.strides) for x in op.arrays)


def _rounds_integers(op):
    common = np.result_type(*(np.float32 if is_floating(x.value) else x.value for x in op.arrays))
    integers = [x for x in op.arrays if not is_floating(x.value)]
    return common.kind == "f" and any((x.magnitude > 2**53).any() for x in integers)


def _has_huge_quotient(op):
    result = op.result.value
    is_plain = op.name == "divide" and op.kwargs.get("rounding_mode") != "floor"
    if is_plain or not (isinstance(result, torch.Tensor) and result.is_floating_point()):
        return False
    a, b = op.numbers
    largest = 1e300 if result.dtype is torch.float64 else 1e38
    return ((a.magnitude / largest > b.magnitude) & (b.magnitude > 0)).any()


def _is_sorted_wrongly(op):
    x, *others = op.args
    if not isinstance(x, np.ndarray) or x.dtype != np.float16:
        return False
    wide = op.function(x.astype(np.float32), *others, **op.kwargs)
    return not np.array_equal(op.result.value, wide, equal_nan=True)


def _is_scaled_sum(op):
    result = op.result.value
    return op.name in _ADDING and isinstance(result, torch.Tensor) and result.is_complex()


def _may_round_a_number(op):
    result = op.result.value
    if not isinstance(result, torch.Tensor) or result.dtype not in (torch.half, torch.bfloat16):
        return False
    singles = [torch.from_numpy(x.wide.real) for x in op.numbers if x.wide.size == 1]
    is_rounded = any(((x.to(result.dtype) != x) & x.isfinite()).any() for x in singles)
    return is_rounded and len(op.numbers) > 1 and op.name not in _CONVERTING


def _check_conversion(op):
    dtype = as_numpy(op.result.value).dtype
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        for each in op.numbers:
            if is_floating(each.value):
                values = np.trunc(each.wide.real)
                if not ((values >= limits.min) & (values < limits.max)).all():
                    raise Undetermined("the integer cannot hold the float")


def _reads_sign_of_zero(op):
    if op.name in _SIGN_READING or (op.name == "sqrt" and op.is_complex):
        read = op.numbers
    elif op.name in _DIVIDING:
        read = op.numbers[:1] if op.name == "power" else op.numbers[-1:]
    else:
        return False
    return any((part == 0).any() for x in read if is_floating(x.value) for part in x.parts)


def loses_signs_of_zeros(op):
    if not op.is_exact or op.name in _CONTRACTING or _is_scaled_sum(op):
        return True
    if "where" in op.kwargs and op.name == "sum" and as_numpy(op.result.value).dtype.kind == "V":
        # A sum of bfloat16 starts from a negative zero.
        return True
    if op.name.partition(".")[0] in _ORDERING or op.name in _SUMMING:
        return any(np.signbit(part[part == 0]).any() for x in op.numbers for part in x.parts)
    if op.name == "negative" and isinstance(op.result.value, torch.Tensor):
        # Its vector code subtracts complex numbers from zero.
        return op.is_complex
    # The parts of a complex product are sums, of which there are several forms.
    return op.name in ("multiply", "square", "divide", "prod", "cumprod") and op.is_complex


def check_write(op, target):
    if _repeats_elements(as_numpy(target)):
        raise Undetermined("the elements of a written array overlap each other")
    is_basic = op.name == "setitem" and _is_basic(op.args[1])
    written = target[op.args[1]] if is_basic else target
    read = arrays_in([*op.args[0 if "out" in op.kwargs else 1 :], op.kwargs.get("where")])
    overlapping = [each for each in read if may_overlap(each, written)]
    if not all(_may_be_read(op, each, written, is_basic) for each in overlapping):
        raise Undetermined("eager may read what it has just written")
    if isinstance(target, torch.Tensor) and not is_basic:
        _check_distinct_places(op, target)


def _is_basic(key):
    items = key if isinstance(key, tuple) else (key,)
    return not any(is_array(each) or isinstance(each, list) for each in items)


def _repeats_elements(array):
    steps = sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1)
    if all(s >= t * n for (t, n), (s, _) in pairwise([(1, 1), *steps])):
        return False
    places = sum(
        np.ix_(*(np.arange(n) * s for n, s in zip(array.shape, array.strides, strict=True)))
    )
    return np.unique(places).size < array.size


def _may_be_read(op, source, written, is_basic):
    """NumPy's ufuncs copy what overlaps. Its assignments mostly do, and PyTorch never does."""
    a, b = as_numpy(source), as_numpy(written)
    if not np.shares_memory(a, b):
        return True
    if isinstance(source, torch.Tensor):
        is_same = (a.ctypes.data, a.shape, a.strides) == (b.ctypes.data, b.shape, b.strides)
        return is_same and (is_basic or op.name in ("add", "subtract", "multiply", "maximum"))
    if is_basic or op.name == "copyto":
        return b.ndim != 1 or a.strides[-1:] == b.strides
    return op.name not in ("setitem", "put", "putmask", "put_along_axis", "fill_diagonal")


def _check_distinct_places(op, target):
    """Of several values for one place, PyTorch may keep any."""
    if op.name == "setitem" and arrays_in(op.args[2]):
        places = torch.arange(target.numel()).reshape(target.shape)[op.args[1]]
    elif op.name in ("scatter", "index_copy") and len(op.arrays) == 3:
        numbered = torch.arange(target.numel()).reshape(target.shape)
        places = (torch.gather if op.name == "scatter" else torch.index_select)(
            numbered, *op.args[1:3]
        )
    else:
        return
    if places.unique().numel() < places.numel():
        raise Undetermined("PyTorch may keep any of the values for one place")
