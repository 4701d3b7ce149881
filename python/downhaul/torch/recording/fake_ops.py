"""Runs PyTorch's fake ops, and corrects their layouts and errors where its kernels' differ."""

import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._ops import OpOverload
from torch._prims_common import compute_elementwise_output_strides, suggest_memory_format
from torch._subclasses.fake_impls import _compute_stride
from torch.utils._pytree import tree_map

from downhaul.torch.aten.indexing import axes_before
from downhaul.torch.registry import aten

# The fakes of the shifts also refuse a bool.
_TYPED_LIKE_PRODUCTS = frozenset(
    (
        *(aten.floor_divide.default, aten.floor_divide.Scalar),
        *(aten.__lshift__.Tensor, aten.__lshift__.Scalar),
        *(aten.__rshift__.Tensor, aten.__rshift__.Scalar),
    )
)
_FROM_PARTS = (aten.complex.default, aten.polar.default)
# The fakes of these get any layout wrong, and other elementwise ones if elements repeat.
_MISLAID = frozenset(
    (
        *(aten.logical_and.default, aten.logical_or.default, aten.logical_xor.default),
        *(aten.heaviside.default, *_FROM_PARTS),
        *(aten.copysign.Tensor, aten.logaddexp.default, aten.logaddexp2.default),
        *(aten.xlogy.Tensor, aten.special_xlog1py.default),
    )
)
_ROW_MAJOR = frozenset(
    (
        *(aten.pow.Scalar, aten.log_sigmoid_forward.default),
        *(aten.isin.Tensor_Tensor, aten.isin.Tensor_Scalar),
    )
)
_IN_PYTHON = ("torch._decomp", "torch._refs", "torch._prims", "torch._meta_registrations")


def run(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_floored = op._opname == "div" and kwargs.get("rounding_mode") == "floor"
    has_bool_power = op is aten.pow.Tensor_Scalar and type(args[1]) is bool
    if (is_floored and "out" not in kwargs) or has_bool_power or op in _TYPED_LIKE_PRODUCTS:
        op, kwargs = aten.mul.Tensor, {}
    if op is aten.roll.default and any(type(size) is int and not size for size in args[0].shape):
        return args[0].clone()  # the kernel does not look at the axes
    returned = op(*args, **kwargs)
    if op in _ROW_MAJOR:
        return tree_map(lambda x: x.new_empty(x.shape), returned)
    if op is aten.index.Tensor:
        return _indexed(returned, *args)
    if op is aten.view.default or op is aten._unsafe_view.default:
        return _viewed(returned, args[0])
    if op is aten.roll.default and returned.ndim in (4, 5):
        return _rolled(returned, *args)
    if op is aten.convolution.default:
        return _convolved(returned, *args[:2])
    operands = [each for each in args if isinstance(each, torch.Tensor)]
    if len(operands) > 1 and (
        op in _MISLAID or (_is_iterated(op) and any(map(_repeats_elements, operands)))
    ):
        return _laid_out(op, returned, operands)
    return returned


@cache
def _is_iterated(op: OpOverload) -> bool:
    is_new = not op._schema.is_mutable and len(op._schema.returns) == 1
    return is_new and torch.Tag.pointwise in op.tags and op.overloadpacket is not aten.masked_fill


def _repeats_elements(x: torch.Tensor) -> bool:
    """Whether it is expanded, or has windows that overlap."""
    axes = [
        (size, stride)
        for size, stride in zip(x.shape, x.stride(), strict=True)
        if type(stride) is int
    ]
    moving = [stride for size, stride in axes if type(size) is not int or size > 1]
    return any(not stride for _, stride in axes) or len(set(moving)) < len(moving)


def _laid_out(op: OpOverload, result: torch.Tensor, operands: list[torch.Tensor]) -> torch.Tensor:
    """A kernel first copies the operands that do not have the dtype which it computes in."""
    is_promoted = result.dtype is not torch.bool and op not in _FROM_PARTS
    dtype = result.dtype if is_promoted else torch.result_type(*operands[-2:])
    kept = int(op is aten.where.self)
    converted = [*operands[:kept], *(each.to(dtype) for each in operands[kept:])]
    strides = compute_elementwise_output_strides(*(x.expand(result.shape) for x in converted))
    return result.new_empty_strided(result.shape, strides)


def _indexed(result: torch.Tensor, x: torch.Tensor, indices: list[Any]) -> torch.Tensor:
    """The indices have a say in the layout too."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    operands = x, *given.values()
    if any(each._has_symbolic_sizes_strides for each in (result, *operands)):
        return result
    has_mask = any(each.dtype in (torch.bool, torch.uint8) for each in given.values())
    if has_mask or all(each.is_contiguous() for each in operands):
        return result
    before = axes_before(given)
    strides = [stride for axis, stride in enumerate(x.stride()) if axis not in given]
    shape = torch.broadcast_shapes(*(each.shape for each in given.values()))
    padded = (1,) * before + shape + (1,) * (len(strides) - before)
    strides[before:before] = [0] * len(shape)
    places = (each.expand(shape).reshape(padded).expand(result.shape) for each in given.values())
    source = x.new_empty_strided(result.shape, strides)
    return result.new_empty_strided(
        result.shape, compute_elementwise_output_strides(source, *places)
    )


def _viewed(result: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """The stride of an axis of size 1 moves no element, but later ops choose their layout by it."""
    if x._has_symbolic_sizes_strides or result._has_symbolic_sizes_strides or 1 not in result.shape:
        return result
    strides = _compute_stride(x.shape, x.stride(), result.shape)
    is_right = strides is None or tuple(strides) == result.stride()
    return result if is_right else result.as_strided(result.shape, strides)


def _rolled(
    result: torch.Tensor, x: torch.Tensor, shifts: Sequence[Any], dims: Sequence[int] = ()
) -> torch.Tensor:
    """The CPU's kernel joins two parts, and so may keep the channels last."""
    if not dims or not x.is_cpu or x.is_contiguous():
        return result
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        cut = -shift % size if type(size) is int and type(shift) is int else 1
        x = torch.cat([x.narrow(dim, cut, size - cut), x.narrow(dim, 0, cut)], dim)
    return result.contiguous(memory_format=suggest_memory_format(x))


def _convolved(result: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """A kernel chooses a layout again, from dense operands. With one channel they may show none."""
    is_single = type(channels := x.shape[1]) is int and channels == 1
    if not (is_single and result.is_cpu and result.ndim < 5) or result.is_contiguous():
        return result
    images = (x, weight) if x.ndim == 4 else (x.contiguous().unsqueeze(2), weight.unsqueeze(2))
    dense = (each.contiguous(memory_format=torch.channels_last) for each in images)
    is_kept = torch.channels_last in map(suggest_memory_format, dense)
    return result if is_kept else result.new_empty(result.shape)


def as_in_eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """For PyTorch's functions that choose other ops for fake tensors than for real ones."""
    is_pooling = function is torch.max_pool1d or function is torch.nn.functional.max_pool1d
    return partial(_max_pool1d, function) if is_pooling else function


def _max_pool1d(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Where it needs no gradient or indices, eager has a kernel whose result is row-major."""
    result = function(*args, **kwargs)
    is_plain = isinstance(result, torch.Tensor) and result.is_cpu and not result.requires_grad
    return result.contiguous() if is_plain else result


def is_complaint(error: AssertionError) -> bool:
    """Whether an op's Python version has asserted what its kernel raises a RuntimeError for."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith(_IN_PYTHON)
