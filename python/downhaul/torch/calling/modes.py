"""The settings of PyTorch's on which a trace depends, and which its function may change."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd import forward_ad

from downhaul.errors import UnsupportedError
from downhaul.tracing.capture.program import Guards
from downhaul.tracing.capture.scope import Scope

_DEVICES = ("cpu", "cuda")


def guard(guards: Guards) -> None:
    guards.same_value(guards.computed("torch.is_grad_enabled()", torch.is_grad_enabled))
    guards.same_value(guards.computed("torch.get_default_dtype()", torch.get_default_dtype))
    level = guards.attribute(guards.constant(forward_ad, "forward_ad"), "_current_level")
    if guards.same_value(level) >= 0:
        raise UnsupportedError("PyTorch's forward mode cannot see into compiled code; use dh.jvp")
    # `with torch.device(...)` is such a mode.
    if guards.same_value(guards.computed("the count of modes", torch._C._len_torch_function_stack)):
        device = guards.computed("the default device", torch.get_default_device)
        guards.same_value(guards.computed(device.name, str, device))
    for kind in _DEVICES:
        name, source = f"autocast on {kind}", guards.constant(kind)
        if guards.same_value(guards.computed(name, torch.is_autocast_enabled, source)):
            guards.same_value(guards.computed(name, torch.get_autocast_dtype, source))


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
