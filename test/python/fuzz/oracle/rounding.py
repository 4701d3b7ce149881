"""For each kind of operation, how far a right result may be from eager's.

A rule gives that radius for each element: zero where nothing can round differently, and infinity
where nothing is known. An operation with no rule is exact, and takes only exact operands.
"""

import numpy as np
import torch

from fuzz.arrays import as_numpy, is_floating
from fuzz.oracle.hooks import Undetermined

RULES = {}


def rule(names):
    def register(function):
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _require(condition, why):
    if not condition:
        raise Undetermined(why)


def _rounded(op, radius):
    """Operands that differ may round in opposite directions."""
    return np.where(radius == 0, 0, radius + 2 * op.eps * (op.result.magnitude + radius) + op.tiny)


def _fits(op, magnitude, quantum):
    """Whether all multiples of `quantum` up to `magnitude` are normal numbers."""
    return (magnitude * op.eps <= quantum) & (quantum >= op.tiny) & (magnitude <= op.huge)


@rule("getitem T mT t reshape transpose permute swapaxes moveaxis movedim flip roll squeeze")
@rule("unsqueeze expand_dims expand broadcast_to copy clone contiguous flatten diagonal tril triu")
@rule("concatenate cat stack tile repeat take index_select gather take_along_axis narrow")
@rule("amax")
def _moving(op):
    return 0 if op.is_exact else op.again(lambda x: x.slack, positions=[0])


@rule("amin")
def _least(op):
    return 0 if op.is_exact else -op.again(lambda x: -x.slack, positions=[0])


@rule("max min")
def _extreme(op):
    """PyTorch's, along an axis, also tells where it is."""
    _require(op.is_exact or not isinstance(op.result.value, tuple), "a place may differ")
    return 0 if op.is_exact else np.max(op.arrays[0].slack, initial=0)


@rule("where")
def _choosing(op):
    return 0 if op.is_exact else op.again(lambda x: x.slack, positions=[1, 2])


@rule("negative positive real imag conjugate relu maximum minimum")
def _no_steeper_than_operands(op):
    return 0 if op.is_exact else sum(each.slack for each in op.numbers)


@rule("astype to float double")
def _converting(op):
    _require(op.is_exact or is_floating(op.result.value), "it may truncate either way")
    return 0 if op.is_exact else _rounded(op, op.arrays[0].slack)


@rule("add subtract")
def _adding(op):
    if "alpha" in op.kwargs:
        _require(op.is_exact and all(x.magnitude.max(initial=0) < 1e3 for x in op.numbers), "fused")
    return 0 if op.is_exact else _rounded(op, sum(each.slack for each in op.numbers))


@rule("multiply square")
def _multiplying(op):
    """A product that rounds is inexact, since it may be fused with a sum."""
    a, b = op.numbers[0], op.numbers[-1]
    _require(not op.is_complex or (a.is_finite and b.is_finite), "infinite parts may be NaN")
    magnitude = a.magnitude * b.magnitude
    fits = _fits(op, magnitude, a.quanta * b.quanta) | (a.magnitude == 0) | (b.magnitude == 0)
    if op.is_exact and fits.all():
        return 0
    own = np.where(fits, 0, np.where(magnitude > op.huge, np.inf, op.eps * magnitude + op.tiny))
    inherited = a.magnitude * b.slack + b.magnitude * a.slack + a.slack * b.slack
    underflows = (a.slack + b.slack > 0) * op.tiny
    return _rounded(op, 2 * own + inherited + underflows)


@rule("divide")
def _dividing(op):
    a, b = op.numbers
    if op.is_complex or "rounding_mode" in op.kwargs:
        _require(op.is_exact, "no bound is known")
        return _approximating(op) if op.is_complex else 0
    if isinstance(b.value, torch.Tensor) and not isinstance(a.value, torch.Tensor):
        # This is a product with the reciprocal, which may be fused with a sum.
        return _approximating(op)
    if op.is_exact:
        return 0
    room = np.maximum(b.magnitude - b.slack, 0)
    radius = (a.slack + op.result.magnitude * b.slack) / room + op.tiny
    return _rounded(op, np.where(a.slack + b.slack > 0, radius, 0))


@rule("lt le gt ge")
def _comparing(op):
    if not op.is_exact:
        a, b = op.numbers
        # Both are converted to one dtype first.
        reach = 2 * (a.slack + b.slack + op.eps * (a.magnitude + b.magnitude))
        _require((abs(a.wide - b.wide) > reach).all(), "a comparison may go either way")
    return 0


@rule("floor ceil rint trunc sign")
def _stepping(op):
    if op.name == "sign" and op.is_complex:
        return _approximating(op)
    _require(op.is_exact or not _spread(op).any(), "it may round either way")
    return 0


def _spread(op):
    """How far a monotonic function moves with its operand."""
    _require(len(op.numbers) == 1 and not op.is_complex, "no bound is known")
    return abs(op.again(lambda x: x.wide + x.slack) - op.again(lambda x: x.wide - x.slack))


@rule("tan arcsin arccos arccosh arctanh arctan2 hypot power float_power")
@rule("reciprocal erfc angle deg2rad rad2deg")
def _approximating(op, inherited=None):
    _require(op.is_exact or inherited is not None, "no bound is known")
    if op.is_complex:
        _require(op.name in ("abs", "divide", "exp", "sqrt", "angle", "sign"), "no bound is known")
        sizes = np.concatenate([x.magnitude[x.magnitude != 0] for x in op.numbers])
        is_finite = op.result.is_finite and all(x.is_finite for x in op.numbers)
        _require(is_finite and ((sizes > 1e-9) & (sizes < 1e9)).all(), "extreme complex numbers")
    ulps = 2 if op.eps > 1e-4 else 8
    inherited = 0 if inherited is None else inherited
    size = op.result.magnitude + inherited
    return np.where(size > op.huge, np.inf, inherited + ulps * op.eps * size + op.tiny)


@rule("sinh cosh")
def _hyperbolic(op):
    """PyTorch's overflow as soon as `exp` does."""
    radius = _approximating(op)
    if isinstance(op.result.value, np.ndarray | np.generic):
        return radius
    return np.where(abs(op.arrays[0].magnitude - np.log(op.huge) - 1) < 1, np.inf, radius)


@rule("exp exp2 expm1 log log2 log10 log1p tanh arctan arcsinh cbrt erf sigmoid rsqrt")
def _monotonic(op):
    return _approximating(op, None if op.is_exact else _spread(op))


@rule("sqrt")
def _root(op):
    # PyTorch's comes from MKL, which does not always round correctly.
    is_rounded_correctly = isinstance(op.result.value, np.ndarray | np.generic)
    return 0 if op.is_exact and is_rounded_correctly and not op.is_complex else _monotonic(op)


@rule("sin cos")
def _wave(op):
    return _approximating(op, op.arrays[0].slack)


@rule("abs")
def _absolute(op):
    return _approximating(op, op.arrays[0].slack) if op.is_complex else op.arrays[0].slack


@rule("sum nansum cumsum trace matmul dot vecdot inner outer kron einsum tensordot convolve")
@rule("correlate linear mm bmm mv conv1d conv2d")
def _multilinear(op):
    """No order of a sum rounds, if the sum of its terms' magnitudes would not."""
    is_finite = all(each.is_finite for each in op.arrays)
    _require(is_finite or not op.is_complex or len(op.arrays) == 1, "infinite parts may be NaN")
    is_scaling = len(op.arrays) > 1 and any(each.wide.size == 1 for each in op.arrays)
    _require(is_finite or not is_scaling, "BLAS does not multiply by a single zero")
    is_padded = len(op.arrays) > 1 and op.result.value.dtype is torch.bfloat16
    _require(is_finite or not is_padded, "oneDNN multiplies neighbouring elements by zero")
    if op.name == "einsum" and not is_finite:
        repeats = any(0 in as_numpy(x.value).strides or 1 in x.wide.shape for x in op.arrays)
        _require(not repeats, "einsum takes a repeated factor out of its sum")
    total = op.again(lambda x: x.magnitude)
    quantum = np.prod([each.quantum for each in op.arrays])
    if op.is_exact and _fits(op, total.max(initial=0), quantum):
        return 0
    terms = op.again(lambda x: np.ones(x.wide.shape))
    return _summing(op, total, terms, 1)


@rule("subtract.reduce subtract.accumulate")
def _subtracting(op):
    """It may be taken as a sum."""
    [x] = op.arrays
    _require(op.is_exact and _fits(op, x.magnitude.sum(), x.quantum), "it may round")
    return 0


@rule("mean")
def _averaging(op):
    [x] = op.arrays
    terms = x.wide.size // max(op.result.wide.size, 1)
    mean = op.again(lambda x: x.magnitude) if terms else 0
    is_sum_exact = op.is_exact and _fits(op, np.max(mean, initial=0) * terms, x.quantum)
    return _summing(op, mean, 0 if is_sum_exact else terms, terms) if terms else 0


def _summing(op, total, terms, divisor):
    most = total if op.is_exact else op.again(lambda x: x.magnitude + x.slack)
    radius = most - total + 2 * (terms + 2) * (op.eps * most + op.tiny)
    return np.where((most * divisor > op.huge) | (terms * op.eps > 0.25), np.inf, radius)


@rule("prod cumprod multiply.at")
def _repeated_product(op):
    x = op.arrays[0]
    _require(op.is_exact and x.quantum >= 1 and (x.is_finite or not op.is_complex), "it may round")
    if op.name == "multiply.at":
        is_whole = op.operand(op.args[2]).quantum >= 1
        _require(is_whole and _fits(op, op.result.magnitude.max(initial=0), 1), "it may round")
        return 0
    largest = op.again(lambda x: np.maximum(x.magnitude, 1)).max(initial=0)
    _require(_fits(op, largest, 1), "it may round")
    return 0


@rule("add.at subtract.at index_add scatter_add index_put bincount polyval cross addcmul")
def _accumulating(op):
    """A crude proof that nothing rounds."""
    data = [each for each in op.numbers if is_floating(each.value)]
    data += [op.operand(each) for each in op.kwargs.values() if is_floating(each)]
    data += [op.operand(op.args[2])] if op.name.endswith(".at") else []
    largest = max((each.magnitude.max(initial=0) for each in data), default=0) + 9
    if op.name in ("polyval", "cross", "addcmul"):
        is_tame = all(x.is_finite and x.quantum >= 1 for x in op.numbers)
        largest = max(x.magnitude.max(initial=0) for x in op.numbers) + 9
        _require(op.is_exact and is_tame and _fits(op, largest**3, 1), "it may round")
        return 0
    terms = 1 + np.prod([each.wide.size for each in op.arrays[1:] if not is_floating(each.value)])
    quantum = min((each.quantum for each in data), default=1)
    _require(op.is_exact and _fits(op, largest * terms, quantum), "it may round")
    return 0


@rule("var std norm softmax log_softmax logsumexp layer_norm scaled_dot_product_attention gelu")
@rule("silu softplus logaddexp fft ifft rfft average quantile interp avg_pool1d lerp gradient")
def _composite(op):
    """These have many right formulas, which agree closely on tame operands."""
    operands = op.arrays
    largest = max(each.magnitude.max(initial=0) for each in operands)
    is_tame = largest <= 16 and all(each.is_finite and each.quantum >= 0.125 for each in operands)
    _require(op.is_exact and is_tame and op.eps < 1e-4, "no bound is known")
    # These two multiply an early rounding by hundreds.
    growth = 1024 if op.name in ("layer_norm", "scaled_dot_product_attention") else 32
    terms = max(each.wide.size for each in operands) // max(op.result.wide.size, 1)
    scale = op.result.magnitude.max(initial=0) + largest ** (2 if op.name == "var" else 1)
    return (growth + terms + max(op.result.wide.shape, default=0) // 8) * op.eps * scale + op.tiny
