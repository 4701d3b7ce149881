"""Random draws. They follow eager's distributions, but not its sequence, and have no gradient."""

import math
from typing import Any

import numpy as np
import torch

from downhaul.torch.aten.axes import reduced
from downhaul.torch.aten.requirements import require, require_kind
from downhaul.torch.aten.sorting import bisect, order_of
from downhaul.torch.registry import Op, Scalar, as_tensor, aten, implements, widened
from downhaul.torch.values.dtypes import to_torch
from downhaul.tracing import derivatives, primitives
from downhaul.tracing.primitives import narrow
from downhaul.tracing.sizes import (
    BOOL,
    FLOAT64,
    INT32,
    INT64,
    DType,
    Shape,
    Size,
    is_complex,
    is_inexact,
    is_one,
    real_dtype,
)
from downhaul.tracing.tensor import Tensor, apply, convert, from_parts, select


def _digits(dtype: DType) -> int:
    return 1 - round(math.log2(torch.finfo(to_torch(dtype)).eps))


def uniform_fraction(op: Op, shape: Shape, dtype: DType) -> Tensor:
    """Evenly spaced values in [0, 1), which `dtype` holds exactly. They come widened."""
    require_kind(op, dtype, "f")
    digits = _digits(dtype)
    whole = apply("shr", op.random_bits(shape), 64 - digits) & ((1 << digits) - 1)
    return convert(convert(whole, INT32 if digits < 32 else INT64), widened(dtype)) * 2.0**-digits


def _open_fraction(op: Op, shape: Shape) -> Tensor:
    """In (0, 1), so that its logarithm is finite and not 0."""
    return apply("max", uniform_fraction(op, shape, FLOAT64), 2.0**-54)


def _parameter(op: Op, value: Scalar) -> Tensor:
    return derivatives.stop_gradient(op.cast(value))


def _check(op: Op, condition: Tensor, what: str) -> None:
    primitives.check(condition, RuntimeError, f"{op.name} expects {what}")


@implements(aten.rand.default, aten.rand_like.default)
def rand(op: Op, _: object) -> Tensor:
    if is_complex(op.dtype):
        return from_parts(*(uniform_fraction(op, op.shape, real_dtype(op.dtype)) for _ in "xy"))
    return uniform_fraction(op, op.shape, op.dtype)


@implements(aten.uniform.default)
def uniform(op: Op, x: Tensor, low: Scalar, high: Scalar) -> Tensor:
    if is_complex(op.dtype):
        raise op.refusal(f"for {op.dtype}")
    low, high = _parameter(op, low), _parameter(op, high)
    _check(op, low <= high, "from <= to")
    values = convert(low + (high - low) * rand(op, x), op.dtype)
    # Rounding may reach the upper end, which is excluded.
    return select(values < convert(high, op.dtype), values, convert(low, op.dtype))


@implements(aten.randn.default, aten.randn_like.default)
def randn(op: Op, _: object = None) -> Tensor:
    """Box and Muller: a point at a random distance and angle."""
    dtype = real_dtype(widened(op.dtype))
    square = -apply("log", apply("sub", 1, uniform_fraction(op, op.shape, dtype)))
    angle = uniform_fraction(op, op.shape, dtype) * math.tau
    if is_complex(op.dtype):
        return from_parts(*(apply("sqrt", square) * apply(name, angle) for name in ("cos", "sin")))
    return apply("sqrt", square * 2) * apply("cos", angle)


@implements(aten.normal.Tensor_Tensor, aten.normal.Tensor_float)
@implements(aten.normal.float_Tensor, aten.normal.float_float)
def normal(op: Op, mean: Scalar, spread: Scalar, size: object = None) -> Tensor:
    _check(op, as_tensor(spread, FLOAT64) >= 0, "std >= 0")
    return _parameter(op, mean) + _parameter(op, spread) * randn(op)


@implements(aten.normal_functional.default, aten.normal_.default)
def fill_normal(op: Op, x: Tensor, mean: Scalar, spread: Scalar) -> Tensor:
    return normal(op, mean, spread)


@implements(aten.log_normal.default)
def log_normal(op: Op, x: Tensor, mean: Scalar, spread: Scalar) -> Tensor:
    return apply("exp", normal(op, mean, spread))


@implements(aten.exponential.default)
def exponential(op: Op, x: Tensor, rate: Scalar) -> Tensor:
    rate = as_tensor(rate, FLOAT64)
    _check(op, rate > 0, "lambd > 0")
    return -apply("log", _open_fraction(op, op.shape)) / rate


@implements(aten.cauchy.default)
def cauchy(op: Op, x: Tensor, median: Scalar, scale: Scalar) -> Tensor:
    median, scale = as_tensor(median, FLOAT64), as_tensor(scale, FLOAT64)
    _check(op, scale > 0, "sigma > 0")
    return median + scale * apply("tan", (_open_fraction(op, op.shape) - 0.5) * math.pi)


@implements(aten.geometric.default)
def geometric(op: Op, x: Tensor, chance: Scalar) -> Tensor:
    chance = as_tensor(chance, FLOAT64)
    _check(op, (chance > 0) & (chance < 1), "0 < p < 1")
    return apply("ceil", apply("log", _open_fraction(op, op.shape)) / apply("log1p", -chance))


@implements(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor, aten.bernoulli_)
def bernoulli(op: Op, x: Tensor, chance: Scalar | None = None) -> Tensor:
    chance = as_tensor(x if chance is None else chance, FLOAT64)
    _check(op, (chance >= 0) & (chance <= 1), "0 <= p <= 1")
    return uniform_fraction(op, op.shape, FLOAT64) < chance


def _integers(op: Op, low: Scalar, high: Scalar) -> Tensor:
    """As in eager, the remainder of a word. The count may wrap, as it is taken without sign."""
    low, unsigned = as_tensor(low, INT64), np.dtype(np.uint64)
    count = convert(as_tensor(high, INT64) - low, unsigned)
    return low + convert(apply("mod", convert(op.random_bits(op.shape), unsigned), count), INT64)


def _between(op: Op, *limits: Any) -> Tensor:
    low, high = (0, *limits)[-2:]
    _check(op, as_tensor(low, INT64) < as_tensor(high, INT64), "low < high")
    return _integers(op, low, high)


@implements(aten.randint.default, aten.randint.low)
def randint(op: Op, *limits_and_size: Any) -> Tensor:
    return _between(op, *limits_and_size[:-1])


@implements(aten.randint_like.default, aten.randint_like.low_dtype, aten.randint_like.Tensor)
@implements(aten.random.default, aten.random.to, getattr(aten.random, "from"))
def randint_like(op: Op, x: Tensor, *limits: Any) -> Tensor:
    if limits and limits[-1] is not None:
        return _between(op, *limits)
    if is_inexact(op.dtype):
        largest = 2 ** _digits(op.dtype)
    else:
        largest = 1 if op.dtype == BOOL else int(np.iinfo(op.dtype).max)
    return _integers(op, limits[0] if limits else 0, largest + 1)


@implements(aten.randperm.default)
def randperm(op: Op, count: Size) -> Tensor:
    return order_of(op.random_bits(op.shape))


@implements(aten.multinomial.default)
def multinomial(op: Op, weights: Tensor, count: Size, replacement: bool) -> Tensor:
    weights, last = convert(weights, FLOAT64), weights.ndim - 1
    _check(op, (weights >= 0) & (weights < math.inf), "probabilities that are finite and >= 0")
    _check(op, reduced("max", weights, [last]) > 0, "probabilities that are not all 0")
    if replacement or is_one(count):
        edges = primitives.cumulative(weights, "add", last)
        total = narrow(edges, last, edges.shape[-1] - 1, 1)
        return bisect(edges / total, uniform_fraction(op, op.shape, FLOAT64), right=True)
    # Of exponential clocks that run at these rates, the first to ring.
    require(op, count <= weights.shape[-1], "no more samples than there are to draw")
    times = -apply("log", _open_fraction(op, weights.shape)) / abs(weights)
    return narrow(order_of(times), last, 0, count)
