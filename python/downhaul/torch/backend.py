"""Backends for `torch.compile`: that of `dh.aot_autograd`, and the one named "downhaul"."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import fx
from torch._dynamo.exc import BackendCompilerFailed
from torch._guards import tracing
from torch.utils._python_dispatch import _disable_current_modes

from downhaul.aot import Decompositions
from downhaul.errors import UnsupportedError
from downhaul.runtime.process import counters
from downhaul.torch.calling.autograd import Compilers
from downhaul.torch.dynamo import freezing, walker
from downhaul.torch.dynamo.fallback import WithFallback
from downhaul.torch.dynamo.sections import Section, Settings
from downhaul.torch.helpers import made_real

_OPTIONS = ("fallback", "freeze")


class Backend:
    def __init__(
        self,
        compilers: Compilers,
        decompositions: Decompositions | Callable[[], Decompositions] | None = None,
    ) -> None:
        self.__name__ = "downhaul"
        self._compilers = compilers
        self._decompositions = decompositions

    def __call__(
        self,
        module: fx.GraphModule,
        example_inputs: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
    ) -> Callable[..., Any]:
        _check_options(options or {}, mode)
        with _counted(), _disable_current_modes(), tracing(None):
            try:
                return self._compile(module, made_real(example_inputs), **(options or {}))
            except UnsupportedError as error:
                raise UnsupportedGraphError(self, error, inspect.currentframe()) from None

    def _compile(
        self, module: fx.GraphModule, args: list[Any], fallback: bool = False, freeze: bool = False
    ) -> Callable[..., Any]:
        if callable(self._decompositions):
            self._decompositions = self._decompositions()
        numbers = _unwrap_numbers(module)
        if freeze:
            freezing.fold_batch_norms(module)
        make_section = partial(Section, Settings(self._compilers, self._decompositions, freeze))
        whole = make_section(
            walker.placeholders(module), walker.operations(module), walker.returned(module)
        )
        run: Callable[..., Any] = whole.run
        if fallback:
            run = WithFallback(module, whole, make_section)
        try:
            whole.compile_for(_with_numbers(numbers, args))
        except UnsupportedError as error:
            if not isinstance(run, WithFallback):
                raise
            run.cut(whole, error)
        return (lambda *args: run(*_with_numbers(numbers, args))) if numbers else run


class UnsupportedGraphError(UnsupportedError, BackendCompilerFailed):  # type: ignore[misc]
    """Dynamo would wrap any other exception, and `except dh.UnsupportedError` would miss it."""

    def __init__(self, backend: Backend, error: UnsupportedError, frame: FrameType | None) -> None:
        BackendCompilerFailed.__init__(self, backend, error, frame)
        self.args = error.args


def _check_options(options: Mapping[str, Any], mode: str | None) -> None:
    if mode is not None:
        raise ValueError(f"the downhaul backend has no mode {mode!r}; leave `mode` out")
    for name, value in options.items():
        if name not in _OPTIONS:
            raise ValueError(f"unknown option {name!r}; use {' or '.join(map(repr, _OPTIONS))}")
        if not isinstance(value, bool):
            raise TypeError(f"the option {name!r} must be True or False, not {value!r}")


@contextmanager
def _counted() -> Iterator[None]:
    counters["total"] += 1
    try:
        yield
    except Exception:
        counters["not_ok"] += 1
        raise
    counters["ok"] += 1


def _unwrap_numbers(module: fx.GraphModule) -> list[int]:
    """Dynamo passes a float as a tensor, of which the graph takes the `item`. A trace could then
    not branch on it. This has the graph take the number itself, and gives the positions."""
    positions = []
    for position, node in enumerate(walker.placeholders(module)):
        is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
        is_float = is_wrapped and node.meta["example_value"].dtype is torch.float64
        if is_float and node.users and all(user.target == "item" for user in node.users):
            positions.append(position)
            for user in list(node.users):
                user.replace_all_uses_with(node)
                module.graph.erase_node(user)
    return positions


def _with_numbers(positions: Sequence[int], args: Sequence[Any]) -> list[Any]:
    unwrapped = list(args)
    for position in positions:
        unwrapped[position] = unwrapped[position].item()
    return unwrapped


_default = Backend(Compilers())


def downhaul(
    module: fx.GraphModule, example_inputs: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    """The entry point by which `torch.compile(backend="downhaul")` finds it."""
    return _default(module, example_inputs, **settings)
