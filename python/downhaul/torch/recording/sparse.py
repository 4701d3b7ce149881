"""Sparse tensors, which compiled code takes and gives as dense ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch._ops import OpOverload

from downhaul.errors import UnsupportedError
from downhaul.torch.recording import special_ops
from downhaul.torch.registry import aten
from downhaul.torch.values.encoded import Encoded
from downhaul.torch.values.fakes import Fakes
from downhaul.tracing.capture.program import Guards, Source

if TYPE_CHECKING:
    from downhaul.torch.recording.dispatch import Args, Kwargs, Recorder

_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
_PRODUCTS = ("mm", "mv", "matmul", "__matmul__", "__rmatmul__", "_sparse_mm")
_SCALINGS = ("mul", "div", "__mul__", "__rmul__", "__truediv__")


class Sparse(Encoded):
    kind = "sparse"
    sparse_layout: torch.layout

    def call(self, name: str, args: tuple[Any, ...], on_dense: Callable[[], Any]) -> Any:
        is_scaling = name in _SCALINGS and len(args) == 2 and _keeps_zeros(args[1])
        if is_scaling or name in ("neg", "__neg__", "clone"):
            return _sparse(on_dense(), self.sparse_layout)
        if name in _PRODUCTS and sum(isinstance(each, Sparse) for each in args) == 1:
            return torch.matmul(*(x.dense if x is self else x for x in _factors(name, args)))
        match name:
            case "to_dense":
                return on_dense().clone()
            case "dtype":
                return self.dense.dtype
            case "layout":
                return self.sparse_layout
            case "is_sparse":
                return self.sparse_layout is torch.sparse_coo
            case "is_quantized":
                return False
        return NotImplemented

    def recipe(self) -> tuple[Callable[..., Any], list[Any]]:
        return _to_sparse, [self.dense, self.sparse_layout]


def _keeps_zeros(factor: Any) -> bool:
    return type(factor) in (int, float) and math.isfinite(factor) and factor != 0


def _factors(name: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return args[::-1] if name == "__rmatmul__" else args


def _to_sparse(dense: torch.Tensor, layout: torch.layout) -> torch.Tensor:
    return dense.to_sparse(layout=layout)


def _sparse(dense: torch.Tensor, layout: torch.layout) -> Sparse:
    tensor = Sparse.of(dense)
    tensor.sparse_layout = layout
    dense._downhaul.notes = {"stride": None, "memory_format": None}
    return tensor


def capture(fakes: Fakes, source: Source) -> Sparse:
    with fakes.on_real_tensors():
        dense = _as_dense(fakes.scope.guards, source)
    return _sparse(fakes.scope.capture(dense), source.value.layout)


def _as_dense(guards: Guards, source: Source) -> Source:
    real = source.value
    if real.layout not in _LAYOUTS or real.dense_dim() or real.requires_grad:
        raise UnsupportedError(
            f"{source.name} has the layout {real.layout}. A sparse tensor must be COO, CSR or CSC, "
            "have no dense axes, and not require grad"
        )
    guards.same_value(guards.attribute(source, "layout"))
    guards.same_value(guards.attribute(source, "requires_grad"))
    guards.same_value(guards.computed(source.name, torch.Tensor.dense_dim, source))
    return guards.computed(source.name, torch.Tensor.to_dense, source)


@special_ops.special(aten._to_sparse.default)
def _made_sparse(recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs) -> Sparse:
    layout = kwargs.get("layout") or torch.sparse_coo
    if layout not in _LAYOUTS or kwargs.get("dense_dim") or recorder.sources:
        raise UnsupportedError(f"{op} is not supported with these arguments")
    with recorder.nested():
        return _sparse(args[0].clone(memory_format=torch.contiguous_format), layout)
