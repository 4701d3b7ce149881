"""Activations. Each chooses its side of a kink with the comparison that PyTorch's gradient uses."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from downhaul.torch.aten.axes import reduced
from downhaul.torch.aten.layers import clamped, wide
from downhaul.torch.aten.requirements import require_kind
from downhaul.torch.registry import Op, Scalar, aten, composite, implements
from downhaul.tracing import primitives
from downhaul.tracing.derivatives import only_where, stop_gradient
from downhaul.tracing.sizes import is_empty
from downhaul.tracing.special_functions import logistic
from downhaul.tracing.tensor import Tensor, apply, compare, convert, select


@implements(aten.relu)
def relu(op: Op, x: Tensor) -> Tensor:
    return select(x <= 0, 0, x)


@implements(aten.threshold)
def threshold(op: Op, x: Tensor, limit: Scalar, value: Scalar) -> Tensor:
    return select(op.cast(x) <= op.cast(limit), op.cast(value), op.cast(x))


@implements(aten.leaky_relu, aten._prelu_kernel)
def leaky_relu(op: Op, x: Tensor, slope: Scalar) -> Tensor:
    x = wide(x)
    return select(x > 0, x, x * op.cast(slope))


@composite(aten.rrelu_with_noise.default)
def random_leaky_relu(
    x: Any,
    noise: Any,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Any:
    if not training:
        return aten.leaky_relu(x, (lower + upper) / 2)
    slopes = torch.empty_like(x).uniform_(lower, upper, generator=generator)
    return x * noise.copy_(torch.where(x <= 0, slopes, 1))


@implements(aten.hardtanh)
def hardtanh(op: Op, x: Tensor, low: Scalar, high: Scalar) -> Tensor:
    return clamped(op.cast(x), op.cast(low), op.cast(high))


@implements(aten.hardsigmoid)
def hardsigmoid(op: Op, x: Tensor) -> Tensor:
    return (clamped(wide(x), -3, 3) + 3) / 6


@implements(aten.hardswish)
def hardswish(op: Op, x: Tensor) -> Tensor:
    return wide(x) * hardsigmoid(op, x)


@implements(aten.hardshrink)
def hardshrink(op: Op, x: Tensor, width: Scalar) -> Tensor:
    return select(abs(x) <= convert(op.cast(width), x.dtype), 0, x)


@implements(aten.softshrink)
def softshrink(op: Op, x: Tensor, width: Scalar) -> Tensor:
    x, width = wide(x), op.cast(width)
    return select(abs(x) <= width, 0, select(x > 0, x - width, x + width))


@implements(aten.elu)
def elu(op: Op, x: Tensor, alpha: Scalar, scale: Scalar, input_scale: Scalar) -> Tensor:
    x = wide(x)
    curve = apply("expm1", only_where(x <= 0, x) * op.cast(input_scale))
    return select(x <= 0, curve * op.cast(alpha), x) * op.cast(scale)


@implements(aten.celu)
def celu(op: Op, x: Tensor, alpha: Scalar) -> Tensor:
    return elu(op, x, alpha, 1, apply("div", 1, op.cast(alpha)))


@implements(aten.gelu)
def gelu(op: Op, x: Tensor, *, approximate: str) -> Tensor:
    x = wide(x)
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is the logistic function of 2u.
        factor = math.sqrt(8 / math.pi)
        return x * logistic(x * (x * x * (0.044715 * factor) + factor))
    return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)


@implements(aten.silu)
def silu(op: Op, x: Tensor) -> Tensor:
    return wide(x) * logistic(wide(x))


@implements(aten.glu)
def glu(op: Op, x: Tensor, axis: int) -> Tensor:
    axis, half = axis % x.ndim, op.shape[axis]
    value, gate = (primitives.narrow(wide(x), axis, start, half) for start in (0, half))
    return value * logistic(gate)


def log_sigmoid(x: Tensor) -> Tensor:
    is_negative = x < 0
    return select(is_negative, x, 0) - apply("log1p", apply("exp", select(is_negative, x, -x)))


@implements(aten.log_sigmoid_forward)
def log_sigmoid_forward(op: Op, x: Tensor) -> tuple[Tensor, None]:
    return log_sigmoid(wide(x)), None


@implements(aten.softplus)
def softplus(op: Op, x: Tensor, beta: Scalar, limit: Scalar) -> Tensor:
    scaled = wide(x) * op.cast(beta)
    return select(scaled > op.cast(limit), wide(x), -log_sigmoid(-scaled) / op.cast(beta))


@implements(aten.mish)
def mish(op: Op, x: Tensor) -> Tensor:
    return wide(x) * apply("tanh", -log_sigmoid(-wide(x)))


def _axes(x: Tensor, axis: int) -> Sequence[int]:
    return [axis % x.ndim] if x.ndim else []


def _peak(x: Tensor, axes: Sequence[int]) -> Tensor:
    """A softmax is the same after any shift, so its shift needs no derivative."""
    return reduced("max", stop_gradient(x), axes)


@implements(aten._softmax)
def softmax(op: Op, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    if is_empty(x.shape):
        return x
    require_kind(op, x.dtype, "f")
    x, axes = wide(x), _axes(x, axis)
    powers = apply("exp", x - _peak(x, axes))
    return powers * apply("div", 1, reduced("add", powers, axes))


@implements(aten._log_softmax)
def log_softmax(op: Op, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    if is_empty(x.shape):
        return x
    require_kind(op, x.dtype, "f")
    x, axes = wide(x), _axes(x, axis)
    shifted = x - _peak(x, axes)
    return shifted - apply("log", reduced("add", apply("exp", shifted), axes))


def softmax_parts(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The numerators, their divisor and their shift. A row that is all -inf gives 0, 1 and 0."""
    peak = _peak(x, axes)
    is_hidden = compare("eq", peak, -math.inf)
    shift = select(is_hidden, 0, peak)
    powers = apply("exp", x - shift)
    return powers, select(is_hidden, 1, reduced("add", powers, axes)), shift


@implements(aten._safe_softmax)
def safe_softmax(op: Op, x: Tensor, axis: int) -> Tensor:
    powers, total, _ = softmax_parts(wide(convert(x, op.dtype)), _axes(x, axis))
    return powers * apply("div", 1, total)
