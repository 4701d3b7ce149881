"""`torch.autograd.Function.apply`, in code that Downhaul captures itself."""

from collections.abc import Sequence
from typing import Any

import torch

from downhaul.errors import UnsupportedError
from downhaul.torch import higher_order
from downhaul.tracing.capture.scope import Scope


class Context:
    """Stands for a Function's `ctx`."""

    def __init__(self, args: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(
            isinstance(each, torch.Tensor) and each.requires_grad and torch.is_grad_enabled()
            for each in args
        )
        self.saved_tensors: tuple[Any, ...] = ()
        self._non_differentiable: tuple[torch.Tensor, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        """Forward mode transposes `backward`, and so never calls `jvp`."""

    def set_materialize_grads(self, value: bool) -> None:
        """An absent cotangent is always given as zeros."""

    def mark_non_differentiable(self, *tensors: torch.Tensor) -> None:
        self._non_differentiable = tensors

    def mark_dirty(self, *tensors: torch.Tensor) -> None:
        if any(self.needs_input_grad):
            raise UnsupportedError("an autograd.Function that writes to an input is not supported")


def apply(scope: Scope, function: Any, /, *args: Any) -> Any:
    def method(name: str) -> Any:
        return scope.call(getattr, function, name)

    context, is_tuple = Context(args), False
    non_differentiable: list[int] = []

    def forward(*args: Any) -> tuple[Sequence[Any], None]:
        nonlocal is_tuple
        if (setup := method("setup_context")) is torch.autograd.Function.setup_context:
            returned = scope.call(method("forward"), context, *args)
        else:
            returned = scope.call(method("forward"), *args)
            scope.call(setup, context, args, returned)
        is_tuple = isinstance(returned, tuple)
        outputs = returned if is_tuple else [returned]
        marked = set(map(id, context._non_differentiable))
        non_differentiable.extend(k for k, each in enumerate(outputs) if id(each) in marked)
        return outputs, None

    def backward(saved: None, cotangents: Sequence[Any]) -> Sequence[Any]:
        rule = method("backward")
        rule = method("vjp") if rule is torch.autograd.Function.backward else rule
        gradients = scope.call(rule, context, *cotangents)
        gradients = gradients if isinstance(gradients, tuple | list) else [gradients]
        if len(gradients) < len(args) or any(each is not None for each in gradients[len(args) :]):
            raise TypeError(
                f"{function.__name__}.backward gave {len(gradients)} gradients for "
                f"{len(args)} arguments"
            )
        return gradients

    outputs = higher_order.custom_derivative(forward, backward, args, non_differentiable)
    return tuple(outputs) if is_tuple else outputs[0]
