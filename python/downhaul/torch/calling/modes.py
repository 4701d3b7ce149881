"""The settings of PyTorch's on which a trace depends, and which its function may change."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import _get_current_function_mode_stack, _pop_mode_temporarily
from torch.utils._device import DeviceContext

from downhaul.errors import UnsupportedError
from downhaul.tracing.capture.program import Guards
from downhaul.tracing.capture.scope import Scope

_DEVICES = ("cpu", "cuda")


def guard(guards: Guards) -> None:
    guards.same_value(guards.computed("inference mode", torch.is_inference_mode_enabled))
    guards.same_value(guards.computed("torch.is_grad_enabled()", torch.is_grad_enabled))
    guards.same_value(guards.computed("torch.get_default_dtype()", torch.get_default_dtype))
    level = guards.attribute(guards.constant(forward_ad, "forward_ad"), "_current_level")
    if guards.same_value(level) >= 0:
        raise UnsupportedError("PyTorch's forward mode cannot see into compiled code; use dh.jvp")
    for kind in _DEVICES:
        name, source = f"autocast on {kind}", guards.constant(kind)
        if guards.same_value(guards.computed(name, torch.is_autocast_enabled, source)):
            guards.same_value(guards.computed(name, torch.get_autocast_dtype, source))


def guard_interceptions(guards: Guards) -> None:
    """For code that Dynamo has not seen. It has its own guards on these."""
    if guards.same_value(guards.computed("the count of modes", torch._C._len_torch_function_stack)):
        guards.same_value(guards.computed("the stack of modes", _function_modes))
    count = guards.computed("the count of dispatch modes", torch._C._len_torch_dispatch_stack)
    tracers = [guards.computed("torch.jit.is_tracing()", torch._C._is_tracing)]
    if guards.same_value(count):
        tracers.append(guards.computed("that make_fx is tracing", _is_recorded))
    if any(map(guards.same_value, tracers)):
        raise UnsupportedError(
            "PyTorch's tracers cannot see into compiled code, and would take its results for "
            "constants; give them the original function"
        )
    if count.value:
        warnings.warn("a TorchDispatchMode cannot see or change compiled ops", stacklevel=1)


def _function_modes() -> tuple[Any, ...]:
    """`with torch.device(...)` makes a new one each time."""
    stack = _get_current_function_mode_stack()
    return tuple(str(each.device) if type(each) is DeviceContext else each for each in stack)


def _is_recorded() -> bool:
    return get_proxy_mode() is not None


@contextmanager
def without_function_modes() -> Iterator[None]:
    """For Dynamo's graph, which has what they do in it already."""
    with ExitStack() as stack:
        while torch._C._len_torch_function_stack():
            stack.enter_context(_pop_mode_temporarily())
        yield


def _autocast() -> list[Any]:
    return [torch.is_autocast_enabled(x) and torch.get_autocast_dtype(x) for x in _DEVICES]


class Modes:
    """As they were when the trace began."""

    def __init__(self) -> None:
        self.is_grad_enabled = torch.is_grad_enabled()
        self._autocast = _autocast()

    @contextmanager
    def kept(self) -> Iterator[None]:
        # A cast that autocast has cached inside a body could not be used outside it.
        was_cached = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        try:
            with torch.set_grad_enabled(self.is_grad_enabled):
                yield
        finally:
            torch.set_autocast_cache_enabled(was_cached)

    def replay_changes(self, scope: Scope) -> None:
        if _autocast() != self._autocast:
            raise UnsupportedError("a compiled function must leave autocast as it found it")
        if (is_enabled := torch.is_grad_enabled()) != self.is_grad_enabled:
            scope.stores[id(torch), "grad"] = is_enabled, (torch._C._set_grad_enabled, is_enabled)
