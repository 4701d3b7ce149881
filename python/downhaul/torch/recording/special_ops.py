"""The ops that are about tensors themselves: their memory, their layout and their Python values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch._ops import OpOverload

from downhaul.errors import UnsupportedError
from downhaul.torch.calling import tensors
from downhaul.torch.recording import schemas, views
from downhaul.torch.registry import as_tensor, aten
from downhaul.torch.values.data_numbers import DataNumber
from downhaul.tracing import derivatives, primitives
from downhaul.tracing.sizes import BOOL, FLOAT64, INT64, is_complex, is_empty, is_float
from downhaul.tracing.tensor import Tensor, compare, constant, convert, known_value

if TYPE_CHECKING:
    from downhaul.torch.recording.dispatch import Args, Kwargs, Recorder

type Special = Callable[[Recorder, OpOverload, Args, Kwargs], Any]

_SPECIAL: dict[OpOverload, Special] = {}

# The fake tensor answers these.
QUERIES = frozenset(
    (
        *(torch.ops.prim.device.default, torch.ops.prim.layout.default, aten.is_same_size.default),
        *(aten.sym_size.int, aten.sym_size.default, aten.sym_stride.int, aten.sym_stride.default),
        *(aten.sym_numel.default, aten.sym_storage_offset.default, aten.dim.default),
        *(aten.size.default, aten.stride.default, aten.numel.default, aten.storage_offset.default),
        *(aten.is_contiguous.default, aten.is_contiguous.memory_format),
        *(aten.sym_is_contiguous.default, aten._assert_tensor_metadata.default),
        *(aten.is_non_overlapping_and_dense.default, aten.is_strides_like_format.default),
        torch.ops.profiler._record_function_enter_new.default,
        torch.ops.profiler._record_function_exit._RecordFunction,
    )
)
# `torch.tensor` passes them the real tensor that it has made.
LITERALS = (aten.lift_fresh.default, aten.lift_fresh_copy.default)


def special[F: Special](*ops: OpOverload) -> Callable[[F], F]:
    def register(function: F) -> F:
        _SPECIAL.update(dict.fromkeys(ops, function))
        return function

    return register


@cache
def lookup(op: OpOverload) -> Special | None:
    if op in _SPECIAL:
        return _SPECIAL[op]
    if torch.Tag.inplace_view in op.tags:
        like = schemas.functional(op)
        return partial(_view_in_place, like) if like in views.VIEWS else None
    packet = op._opname.endswith("_copy") and getattr(aten, op._opname.removesuffix("_copy"), None)
    like = getattr(packet, op._overloadname, None) if packet else None
    return partial(_copy_of_view, like) if like in views.VIEWS else None


def literal(recorder: Recorder, op: OpOverload, tensor: torch.Tensor) -> torch.Tensor:
    if hasattr(tensor, "fake_mode"):
        return tensor if op is aten.lift_fresh.default else _copy(recorder, tensor)
    with recorder.on_real_tensors():
        values = tensors.as_array(tensor.resolve_conj().resolve_neg().cpu().contiguous())
    fake = recorder.run_fake(op, (tensor,), {})
    recorder.fill(fake, constant(values), 0)
    recorder.literals[recorder.array_of(fake)] = tensor
    return fake


def to_number(recorder: Recorder, x: Tensor | bool) -> Any:
    """A Python number if tracing knows the value, and otherwise a symbolic one."""
    if not isinstance(x, Tensor):
        return x
    if is_complex(x.dtype):
        raise UnsupportedError("`.item()` of a complex tensor is not supported")
    dtype = BOOL if x.dtype == BOOL else FLOAT64 if is_float(x.dtype) else INT64
    if (value := known_value(x)) is not None:
        return dtype.type(value).item()
    number = convert(primitives.reshape(x, ()), dtype)
    number = derivatives.stop_gradient(number) if derivatives.is_wanted() else number
    return recorder.to_torch(DataNumber(number))


def check_replaceable(recorder: Recorder, op: OpOverload, tensor: torch.Tensor) -> None:
    if recorder.scope.source_of(tensor):
        raise UnsupportedError(
            f"{op} cannot change the shape or strides of a tensor from outside the function"
        )


def _copy(recorder: Recorder, tensor: torch.Tensor) -> torch.Tensor:
    options = {"memory_format": torch.contiguous_format}
    copy = recorder.run_fake(aten.clone.default, (tensor,), options)
    recorder.fill(copy, recorder.read(tensor), recorder.sources)
    return copy


def _copy_of_view(
    like: OpOverload, recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs
) -> Any:
    viewed = recorder.take_view(like, like, args, kwargs)
    is_one = isinstance(viewed, torch.Tensor)
    return _copy(recorder, viewed) if is_one else [_copy(recorder, each) for each in viewed]


def _view_in_place(
    like: OpOverload, recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs
) -> Any:
    check_replaceable(recorder, op, args[0])
    return recorder.take_view(op, like, args, kwargs)


@special(aten.resize_.default, aten.resize_as_.default)
def _resize(recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
    tensor = args[0]
    source, layout = recorder.binding(tensor), (tensor.shape, tensor.stride())
    recorder.run_fake(op, args, kwargs)
    if (tensor.shape, tensor.stride()) == layout:
        return tensor
    check_replaceable(recorder, op, tensor)
    if is_empty(source.array.storage.root.shape):
        recorder.fill(tensor, None, 0)
    else:
        call = views.Viewing(recorder.symbols, tensor, tensor.storage_offset())
        recorder.bind_view(tensor, source, views.as_strided(call, source.array), False)
    return tensor


@special(aten.empty.memory_format, aten.empty_like.default, aten.empty_permuted.default)
@special(aten.empty_strided.default, aten.new_empty.default, aten.new_empty_strided.default)
def _empty(recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
    tensor = recorder.run_fake(op, args, kwargs)
    recorder.fill(tensor, None, 0)
    return tensor


@special(aten.clone.default, aten.copy.default)
def _clone(recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
    tensor = recorder.run_fake(op, args, kwargs)
    recorder.fill(tensor, recorder.read(args[op is aten.copy.default]), recorder.sources)
    recorder.binding(tensor).is_resolved = args[0].is_conj() or args[0].is_neg()
    return tensor


@special(aten.copy_.default)
def _copy_into(recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
    target, source, *_ = args
    recorder.run_fake(op, args, kwargs)
    if isinstance(source, torch.Tensor):
        contents = recorder.read(source)
    else:
        contents = as_tensor(recorder.symbols.scalar_of(source), recorder.array_of(target).dtype)
    recorder.overwrite(target, contents)
    return target


@special(aten._local_scalar_dense.default)
def _item(recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
    return to_number(recorder, recorder.read(args[0]))


@special(aten._assert_scalar.default, aten._assert_async.default, aten._assert_async.msg)
def _assert(recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs) -> None:
    condition, *message = args
    is_tensor = isinstance(condition, torch.Tensor)
    value = recorder.read(condition) if is_tensor else recorder.symbols.scalar_of(condition)
    holds = compare("ne", value, 0) if is_tensor else as_tensor(value, BOOL)
    if known_value(holds) != 1:
        primitives.check(holds, RuntimeError, message[0] if message else "an assertion has failed")


@special(aten.sym_constrain_range.default, aten.sym_constrain_range_for_size.default)
def _constrain(recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs) -> None:
    least = kwargs.get("min", 0 if op is aten.sym_constrain_range_for_size.default else None)
    if least is not None:
        torch._check(args[0] >= least)
    if (most := kwargs.get("max")) is not None:
        torch._check(args[0] <= most)
