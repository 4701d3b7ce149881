"""Runs PyTorch's fake ops, and corrects their layouts and errors where its kernels' differ."""

import traceback
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_map

from downhaul.torch.registry import aten

# The fakes of the shifts also refuse a bool.
_TYPED_LIKE_PRODUCTS = frozenset(
    (
        *(aten.floor_divide.default, aten.floor_divide.Scalar),
        *(aten.__lshift__.Tensor, aten.__lshift__.Scalar),
        *(aten.__rshift__.Tensor, aten.__rshift__.Scalar),
    )
)
# An operand that is converted has a say in the layout that it had not while it was expanded.
_LAID_OUT_LIKE = {
    **dict.fromkeys(
        (
            *(aten.logical_and.default, aten.logical_or.default, aten.logical_xor.default),
            *(aten.heaviside.default, aten.complex.default, aten.polar.default),
        ),
        aten.mul.Tensor,
    ),
    **dict.fromkeys(
        (
            *(aten.copysign.Tensor, aten.logaddexp.default, aten.logaddexp2.default),
            *(aten.xlogy.Tensor, aten.special_xlog1py.default),
        ),
        aten.div.Tensor,
    ),
}
_ROW_MAJOR = frozenset(
    (
        *(aten.pow.Scalar, aten.log_sigmoid_forward.default),
        *(aten.isin.Tensor_Tensor, aten.isin.Tensor_Scalar),
    )
)
_IN_PYTHON = ("torch._decomp", "torch._refs", "torch._prims", "torch._meta_registrations")


def run(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_floored = op._opname == "div" and kwargs.get("rounding_mode") == "floor"
    if (is_floored and "out" not in kwargs) or op in _TYPED_LIKE_PRODUCTS:
        return aten.mul.Tensor(*args)
    returned = op(*args, **kwargs)
    if op in _LAID_OUT_LIKE:
        return torch.empty_like(_LAID_OUT_LIKE[op](*args), dtype=returned.dtype)
    return tree_map(lambda x: x.new_empty(x.shape), returned) if op in _ROW_MAJOR else returned


def is_complaint(error: AssertionError) -> bool:
    """Whether an op's Python version has asserted what its kernel raises a RuntimeError for."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith(_IN_PYTHON)
