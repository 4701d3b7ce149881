"""For authors of backends."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from downhaul.partition import min_cut
from downhaul.torch.calling.parts import compile_part
from downhaul.torch.registry import COMPOSITES


def device_from_inputs(example_inputs: Iterable[Any]) -> torch.device:
    """That of the first input that has one, or else the CPU."""
    return _first("device", example_inputs, torch.device("cpu"))


def dtype_from_inputs(example_inputs: Iterable[Any]) -> torch.dtype:
    """That of the first input that has one, or else float32."""
    return _first("dtype", example_inputs, torch.float32)


def fake_tensor_unsupported[T](backend: Callable[..., T]) -> Callable[..., T]:
    """Decorates a backend or compiler, which then gets zeros in place of each fake tensor."""

    @functools.wraps(backend)
    def with_real_inputs(graph: Any, example_inputs: Iterable[Any], **options: Any) -> T:
        with _disable_current_modes():
            return backend(graph, made_real(example_inputs), **options)

    return with_real_inputs


def mem_efficient_fusion_kwargs(use_decomps: bool) -> dict[str, Any]:
    """The arguments with which `dh.aot_autograd` compiles as the `downhaul` backend does.

    With `use_decomps` they include a table to extend: the ops that are written with other ops.
    """
    kwargs = {"fw_compiler": compile_part, "bw_compiler": compile_part, "partition_fn": min_cut}
    if not use_decomps:
        return kwargs
    from downhaul.torch import aten  # noqa: F401, which fills the tables
    from downhaul.torch.registry import DECOMPOSITIONS

    table = {op: function for op, function in COMPOSITES.items() if op not in DECOMPOSITIONS}
    return kwargs | {"decompositions": table}


def made_real(example_inputs: Iterable[Any]) -> list[Any]:
    """With zeros for fake tensors, and the example's value for symbolic numbers."""
    return [tree_map(_real, each) for each in example_inputs]


def _first(attribute: str, inputs: Iterable[Any], default: Any) -> Any:
    leaves = tree_leaves(list(inputs))
    return next((getattr(x, attribute) for x in leaves if hasattr(x, attribute)), default)


def _real(value: Any) -> Any:
    if isinstance(value, torch.SymInt):
        return optimization_hint(value)
    if isinstance(value, torch.SymFloat | torch.SymBool):
        return value.node.hint
    if not isinstance(value, FakeTensor):
        return value
    shape, strides = [*map(_real, value.shape)], [*map(_real, value.stride())]
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = torch.zeros(span if all(shape) else 0, dtype=value.dtype, device=value.device)
    return memory.as_strided(shape, strides).detach().requires_grad_(value.requires_grad)
