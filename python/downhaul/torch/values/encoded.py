"""Tensors that have no fake: each is traced as a dense one, and knows what that encodes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import torch
from torch.utils._pytree import tree_leaves

from downhaul.errors import UnsupportedError

# The dense tensor answers these.
_QUERIES = frozenset(
    ("shape", "size", "ndim", "dim", "numel", "device", "is_cuda", "is_cpu", "requires_grad")
)


class Encoded(torch.Tensor):  # type: ignore[misc]
    """Every use of one comes to `call`, so no kernel of PyTorch's sees it."""

    kind: str
    dense: torch.Tensor

    @classmethod
    def of(cls, dense: torch.Tensor) -> Self:
        tensor: Self = torch.Tensor._make_wrapper_subclass(cls, (), dtype=torch.uint8)
        tensor.dense = dense
        return tensor

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        is_property = function.__name__ == "__get__"
        name = function.__self__.__name__ if is_property else function.__name__
        self = next(each for each in tree_leaves((args, kwargs)) if isinstance(each, cls))

        def on_dense() -> Any:
            return function(*(x.dense if x is self else x for x in args), **(kwargs or {}))

        result = on_dense() if name in _QUERIES else self.call(name, args, on_dense)
        if result is NotImplemented:
            raise UnsupportedError(f"`{name}` of a {self.kind} tensor is not supported")
        return result

    @classmethod
    def __torch_dispatch__(cls, op: Any, *_: Any) -> Any:
        raise UnsupportedError(f"{op} of a {cls.kind} tensor is not supported")

    def __repr__(self) -> str:
        return f"<{self.kind} tensor>"

    def call(self, name: str, args: tuple[Any, ...], on_dense: Callable[[], Any]) -> Any:
        """Does a function, method or property. `on_dense` does it with `dense` in its place."""
        raise NotImplementedError

    def recipe(self) -> tuple[Callable[..., Any], list[Any]]:
        """A function that makes the real tensor, and its arguments."""
        raise NotImplementedError
