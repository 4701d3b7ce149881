"""What takes the place of PyTorch's own functions, when rewritten code calls one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodDescriptorType, MethodWrapperType
from typing import TYPE_CHECKING, Any

import torch
import torch.utils.checkpoint
from torch._ops import OpOverload, OpOverloadPacket

from downhaul import _native
from downhaul.errors import UnsupportedError
from downhaul.torch import higher_order
from downhaul.torch.capture import custom_functions
from downhaul.torch.recording import fake_ops
from downhaul.tracing.capture import libraries
from downhaul.tracing.capture.containers import plain
from downhaul.tracing.capture.opaque import Opaque
from downhaul.tracing.capture.scope import Scope

if TYPE_CHECKING:
    from downhaul.torch.frontend import TorchFrontEnd

_USE_GRAD = "use dh.grad, or call it on the result of the compiled function"
_OUTSIDE = "call it outside the compiled function"
# By name. Each has an effect that no trace shows, or reads what a fake tensor does not have.
_REFUSED = {
    **dict.fromkeys(("backward", "grad", "retain_grad"), _USE_GRAD),
    **dict.fromkeys(("register_hook", "register_post_accumulate_grad_hook"), _OUTSIDE),
    **dict.fromkeys(("numpy", "data_ptr", "untyped_storage", "share_memory_"), _OUTSIDE),
    **dict.fromkeys(("manual_seed", "manual_seed_all", "seed", "Generator", "fork_rng"), _OUTSIDE),
    **dict.fromkeys(("get_rng_state", "initial_seed", "save", "load", "from_file"), _OUTSIDE),
}
# The settings that a trace may change, since it notices them.
_SETTINGS = ("set_grad_enabled", "set_autocast", "set_fwd_grad", "set_multithreading")
# They run where they are, but may be given the user's objects and functions.
_HARMLESS = ("has_torch_function", "is_tensor", "is_storage", "typename", "_log_api_usage_once")
_CHECKPOINT_OPTIONS = ("use_reentrant", "determinism_check", "debug", "early_stop")


def _equal(x: torch.Tensor, y: torch.Tensor) -> Any:
    return x.shape == y.shape and (x == y).all().item()


def _allclose(*args: Any, **kwargs: Any) -> Any:
    return torch.isclose(*args, **kwargs).all().item()


def _lstm(*args: Any) -> Any:
    """With these libraries off, PyTorch writes it with ordinary ops."""
    off = {"enabled": False, "allow_tf32": None}
    with torch.backends.mkldnn.flags(**off), torch.backends.cudnn.flags(enabled=False):
        return torch.lstm(*args)


# Their own kernels can give only a real bool.
_COMPARISONS: dict[str, Callable[..., Any]] = {"equal": _equal, "allclose": _allclose}


def is_fixture(kind: type) -> bool:
    """Whether PyTorch's objects of this type are never changed."""
    ops = OpOverload, OpOverloadPacket, torch._ops.HigherOrderOperator, torch.library.CustomOpDef
    return issubclass(kind, ops)


def is_method(function: Any) -> bool:
    """Of tensors."""
    if type(function) in (BuiltinMethodType, MethodWrapperType):
        return isinstance(function.__self__, torch.Tensor | torch.Size)
    if type(function) is MethodDescriptorType:
        return True
    return type(function) is FunctionType and "Tensor." in function.__qualname__


def lookup(front_end: TorchFrontEnd, scope: Scope, function: Any) -> Callable[..., Any]:
    name = getattr(function, "__name__", type(function).__name__)
    if function is vars(torch.autograd.Function)["apply"].__func__:
        return partial(custom_functions.apply, scope)
    if function is torch.utils.checkpoint.checkpoint:
        return partial(_checkpoint, scope)
    if function is torch.compiler.is_compiling:
        return lambda: True
    if name in _COMPARISONS and type(function) is BuiltinMethodType:
        bound = [function.__self__] if is_method(function) else []
        return partial(_call, scope, _COMPARISONS[name], name, *bound)
    if function is torch.lstm:
        return partial(_call, scope, _lstm, name)
    if function is torch.cond:
        return partial(_cond, scope)
    is_setting = name.lstrip("_").startswith("set_") and not is_method(function)
    if name in _REFUSED or (is_setting and not name.lstrip("_").startswith(_SETTINGS)):
        reason = _REFUSED.get(name, _OUTSIDE)
        raise UnsupportedError(f"PyTorch's `{name}` cannot be traced; {reason}")
    if name == "storage_offset" and type(function) is BuiltinMethodType:
        front_end.arguments.guard_offset(function.__self__)
    if name.lstrip("_").startswith(_HARMLESS):
        return function  # type: ignore[no-any-return]
    return partial(_call, scope, fake_ops.as_in_eager(function), name)


def _call(scope: Scope, function: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    args = tuple(_passed(scope, name, each) for each in args)
    kwargs = {key: _passed(scope, name, value) for key, value in kwargs.items()}
    return _native.run_unredirected(lambda: function(*args, **kwargs))


def _passed(scope: Scope, name: str, value: Any) -> Any:
    """Code that is not rewritten must not reach the user's state."""
    value = plain(value)
    kind = type(value)
    if kind in (list, tuple):
        return kind(_passed(scope, name, each) for each in value)
    if kind is Opaque:
        value._refuse()
    is_object = libraries.is_user_class(kind) and not issubclass(kind, torch.Tensor)
    if libraries.is_user_function(value) or (is_object and scope.source_of(value)):
        raise UnsupportedError(f"PyTorch's `{name}` cannot be traced when given a {kind.__name__}")
    return value


def _checkpoint(
    scope: Scope, function: Any, /, *args: Any, preserve_rng_state: bool = True, **kwargs: Any
) -> Any:
    if "context_fn" in kwargs:
        raise UnsupportedError("checkpoint: the argument `context_fn` is not supported")
    passed = {key: value for key, value in kwargs.items() if key not in _CHECKPOINT_OPTIONS}
    return higher_order.checkpoint(partial(scope.call, function), *args, **passed)


def _cond(scope: Scope, pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    branches = (partial(scope.call, each) for each in (true_fn, false_fn))
    return higher_order.cond(pred, next(branches), next(branches), tuple(operands))
