"""The expressions that make a program's arguments, from `rng` and the sizes `n`, `m` and `k`."""

import math
from random import Random

import ml_dtypes
import numpy as np

_COMMON = ("float64", "float32", "float32", "int64", "int32", "int16", "int8", "uint8", "bool")
DTYPES = {
    "numpy": (*_COMMON, "uint16", "uint32", "uint64", "float16", "complex64", "complex128"),
    "torch": (*_COMMON, "float16", "bfloat16", "complex64"),
}
_MOST_ELEMENTS = 160_000


def recipes(plan):
    is_torch = plan.settings.library == "torch"
    found = {}
    for name, argument in zip("abc", plan.arguments, strict=False):
        random = Random(argument.seed)
        if argument.layout == "alias" and found and plan.arguments[0].axes:
            found[name] = "a" + random.choice(_views(plan.arguments[0].axes, is_torch) + [""] * 2)
        else:
            found[name] = _array(argument, plan.sizes, is_torch, random)
    ids = "rng.integers(-9, 99, k)"
    found["ids"] = f"torch.tensor({ids})" if is_torch else ids
    return found | {"p": "int(rng.integers(3))", "s": "float(rng.choice([0.5, -2, 0, 3]))"}


def _array(argument, sizes, is_torch, random):
    axes = argument.axes
    while max(math.prod(each["nmk".index(a)] for a in axes) for each in sizes) > _MOST_ELEMENTS:
        axes = axes[:-1]
    shape, view = list(axes), ""
    if argument.layout == "strided" and axes:
        at = random.randrange(len(axes))
        shape[at], key = random.choice(
            [(f"2 * {axes[at]}", "::2"), (f"{axes[at]} + 1", "1:"), (axes[at], "")]
            + [(axes[at], "::-1"), (f"3 * {axes[at]}", "::-3")] * (not is_torch)
        )
        view = f"[{':, ' * at}{key}]" if key else ""
        if len(axes) > 1 and (not key or random.random() < 0.3):
            view += ".mT"
    shape = f"({', '.join(shape)})" if len(shape) != 1 else shape[0]
    data = _data(argument, shape)
    if is_torch:
        return f"torch.tensor({data}).to(torch.{argument.dtype}){view}"
    dtype = "ml_dtypes.bfloat16" if argument.dtype == "bfloat16" else f'"{argument.dtype}"'
    return f"np.array({data}, {dtype}){view}"


def _data(argument, shape):
    dtype = np.dtype(ml_dtypes.bfloat16 if argument.dtype == "bfloat16" else argument.dtype)
    if dtype.kind == "b":
        return f"rng.integers(0, 2, {shape})"
    whole = f"rng.integers({0 if dtype.kind == 'u' else -4}, 5, {shape})"
    if dtype.kind == "c":
        return f"{whole} + 1j * {whole}"
    if argument.values == "whole":
        return whole
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if argument.values == "eighths":
            return f'rng.integers({limits.min}, {limits.max}, {shape}, "{dtype}")'
        edges = [limits.min, limits.max, limits.max - 1, limits.max // 2 + 1, 0, 1, 2, 3, 7]
        return f'rng.choice(np.array({edges + [-1, -2] * (dtype.kind == "i")}, "{dtype}"), {shape})'
    if argument.values == "eighths":
        return f"rng.integers(-40, 41, {shape}) / 8"
    special = ["np.nan", "np.inf", "-np.inf", "-0.0"]
    if argument.seed % 3 == 0:
        limits = ml_dtypes.finfo(dtype)
        special += [f"{float(x)!r}" for x in (limits.max, -limits.max, limits.smallest_subnormal)]
    share = Random(argument.seed).choice((0.02, 0.3))
    chosen = f"rng.choice([{', '.join(special)}], {shape})"
    return f"np.where(rng.random({shape}) < {share}, {chosen}, {whole})"


def _views(axes, is_torch):
    views = ["[1:]", "[:-1]", "[..., 1:]", "[..., ::2]", "[1::2]", "[None]"]
    return views + ["[::-1]", "[..., ::-1]"] * (not is_torch) + [".mT", ".mT"] * (len(axes) > 1)
