"""The array that a fake tensor stands for, and whether autograd would see through it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from downhaul.errors import UnsupportedError
from downhaul.tracing import derivatives
from downhaul.tracing.sizes import is_inexact
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor, broadcast, conjugate, convert

# For a tensor whose derivatives come from a transform or a rule.
ANY_SOURCE = -1


@dataclass(eq=False, slots=True)
class History:
    """What a tensor shares with its views, but not with its detached aliases."""

    # A bit for each input of the function from which autograd would reach it.
    sources: int = 0
    is_overwritten: bool = False


@dataclass(eq=False, slots=True)
class Memory:
    """What all aliases share. Its contents have the derivatives of one history, or none."""

    history: History | None = None
    # Whether a write has changed those derivatives.
    has_new_history: bool = False


@dataclass(eq=False, slots=True)
class Binding:
    array: Array
    memory: Memory = field(default_factory=Memory)
    history: History = field(default_factory=History)
    # Whether derivatives flow from it into the op that is being recorded.
    is_live: bool = False
    # PyTorch clones an operand whose conjugation is pending, and autograd does not see that clone.
    is_resolved: bool = False
    # The fields of `TensorMetadata` that its array does not tell.
    notes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def has_derivatives(self) -> bool:
        return self.memory.history is self.history

    @property
    def sources(self) -> int:
        return self.history.sources if self.is_live else 0

    def track(self, sources: int) -> None:
        self.history.sources |= sources
        self.memory.history = self.history

    def view(self, array: Array, is_detached: bool) -> "Binding":
        history = History() if is_detached else self.history
        return Binding(array, self.memory, history, self.is_live and not is_detached)

    def enter(self, tensor: torch.Tensor) -> bool:
        """Decides `is_live`, for an op that the user has called."""
        is_wanted = (tensor.requires_grad or self.is_resolved) and torch.is_grad_enabled()
        if is_wanted and self.history.is_overwritten:
            raise UnsupportedError(
                "cannot differentiate this tensor, as a value that requires grad has been written "
                "to a detached alias of it; write to a `.detach().clone()` instead"
            )
        self.is_live = is_wanted and self.has_derivatives
        return self.is_live

    def read(self, tensor: torch.Tensor) -> Tensor:
        contents = _with_pending(tensor, self.array.read())
        is_stopped = self.memory.history and not self.is_live and derivatives.is_wanted()
        return derivatives.stop_gradient(contents) if is_stopped else contents

    def write(self, tensor: torch.Tensor, contents: Tensor, sources: int) -> None:
        """A write with no `sources` changes the values, but not their derivatives."""
        array, memory = self.array, self.memory
        if not array.writeable:
            raise UnsupportedError("cannot write to a tensor that `expand` made; clone it first")
        contents = _with_pending(tensor, convert(contents, array.dtype))
        if is_inexact(array.dtype) and sources:
            if memory.history and not self.is_live:
                memory.history.is_overwritten = not self.has_derivatives
                root = array.storage.root
                root.write(derivatives.stop_gradient(root.read()))
            self.track(sources)
            self.is_live = memory.has_new_history = True
        elif is_inexact(array.dtype) and memory.history:
            contents = derivatives.like(broadcast(contents, array.shape), array.read)
        array.write(contents)


def _with_pending(tensor: torch.Tensor, x: Tensor) -> Tensor:
    x = conjugate(x) if tensor.is_conj() else x
    return -x if tensor.is_neg() else x
