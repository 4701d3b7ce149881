"""Comparisons, truth values and bits."""

import math
from functools import partial

from downhaul.torch.aten.requirements import require_kind
from downhaul.torch.registry import Op, Scalar, as_tensor, aten, implements
from downhaul.tracing.sizes import BOOL, is_complex, is_float
from downhaul.tracing.tensor import Tensor, apply, compare, convert, full, imag, is_nan, real


def _comparison(predicate: str, op: Op, x: Scalar, y: Scalar) -> Tensor:
    dtype = op.promoted()
    require_kind(op, dtype, "biufc" if predicate in ("eq", "ne") else "biuf")
    return compare(predicate, as_tensor(x, dtype), as_tensor(y, dtype))


def _on_bits(name: str, op: Op, x: Scalar, y: Scalar) -> Tensor:
    require_kind(op, op.dtype, "iu" if name in ("shl", "shr") else "biu")
    return apply(name, op.cast(x), op.cast(y))


def _on_truth(name: str, op: Op, x: Tensor, y: Tensor) -> Tensor:
    return apply(name, convert(x, BOOL), convert(y, BOOL))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _packet = getattr(aten, _name)
    implements(_packet.Tensor, _packet.Scalar)(partial(_comparison, _name))
for _name in ("and", "or", "xor"):
    implements(getattr(aten, f"bitwise_{_name}"))(partial(_on_bits, _name))
    implements(getattr(aten, f"logical_{_name}"))(partial(_on_truth, _name))
implements(aten.bitwise_left_shift, aten.__lshift__)(partial(_on_bits, "shl"))
implements(aten.bitwise_right_shift, aten.__rshift__)(partial(_on_bits, "shr"))


@implements(aten.bitwise_not.default, aten.logical_not.default)
def inverted(op: Op, x: Tensor) -> Tensor:
    require_kind(op, op.dtype, "biu")
    return ~op.cast(x)


@implements(aten.isnan.default)
def isnan(op: Op, x: Tensor) -> Tensor:
    return is_nan(x)


def equals_infinity(x: Tensor, sign: int = 1) -> Tensor:
    return compare("eq", x, sign * math.inf) if is_float(x.dtype) else full(x.shape, False, BOOL)


@implements(aten.isinf.default)
def isinf(op: Op, x: Tensor) -> Tensor:
    if is_complex(x.dtype):
        return isinf(op, real(x)) | isinf(op, imag(x))
    return equals_infinity(abs(x) if is_float(x.dtype) else x)


@implements(aten.isposinf.default)
def isposinf(op: Op, x: Tensor) -> Tensor:
    return equals_infinity(x)


@implements(aten.isneginf.default)
def isneginf(op: Op, x: Tensor) -> Tensor:
    return equals_infinity(x, -1)


@implements(aten.signbit.default)
def signbit(op: Op, x: Tensor) -> Tensor:
    return (apply("copysign", 1, x) if is_float(x.dtype) else x) < 0
