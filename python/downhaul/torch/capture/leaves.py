"""Tensors, as they enter and leave a transform."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

from downhaul import _native
from downhaul.torch.values.bindings import ANY_SOURCE
from downhaul.torch.values.data_numbers import DataNumber
from downhaul.torch.values.encoded import Encoded
from downhaul.torch.values.fakes import Fakes
from downhaul.torch.values.symbols import SYMBOLIC
from downhaul.tracing import derivatives
from downhaul.tracing.builder import Builder
from downhaul.tracing.capture.front_end import Leaves
from downhaul.tracing.messages import Display, Shown
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import FLOAT32, describe, element_count, is_bfloat16
from downhaul.tracing.storage import Array
from downhaul.tracing.tensor import Tensor, convert, known_value


class TensorLeaves(Leaves):
    def __init__(self, fakes: Fakes) -> None:
        self._fakes = fakes

    def array_of(self, leaf: Any) -> Array | None:
        fakes = self._fakes
        if type(leaf) in SYMBOLIC:
            dtype = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64}.get(type(leaf))
            leaf = torch.scalar_tensor(leaf, dtype=dtype or torch.bool, device=fakes.device)
        if not issubclass(type(leaf), torch.Tensor):
            return None
        with torch.enable_grad():
            binding, is_live = fakes.binding(leaf), fakes.enter(leaf)
            is_stopped = binding.memory.history and not is_live and derivatives.is_wanted()
            if is_stopped or leaf.is_conj() or leaf.is_neg():
                return Array.laid_out(fakes.read(leaf), binding.array.strides, False)
        return binding.array

    def is_traced(self, leaf: Any) -> bool:
        return issubclass(type(leaf), torch.Tensor)

    def of_array(self, array: Array) -> Any:
        is_wanted = derivatives.is_wanted()
        tensor = self._fakes.tensor_of(array, is_wanted and torch.is_grad_enabled())
        self._fakes.bind(tensor, array, ANY_SOURCE if is_wanted else 0)
        return tensor

    def differentiating(self) -> AbstractContextManager[Any]:
        return torch.enable_grad()  # type: ignore[no-any-return]

    def showable(self, value: Any) -> Any:
        if _depends_on_data(value):
            return Display(Shown(self.unwrapped(value), "number"), "?")
        if not _is_dense(value):
            return value
        contents = self._fakes.array_of(value).read()
        visible = f"traced {describe(contents.dtype, contents.shape)}"
        contents = convert(contents, FLOAT32) if is_bfloat16(contents.dtype) else contents
        return Display(Shown(contents, "tensor"), visible)

    def is_undecided(self, value: Any) -> bool:
        if type(value) in SYMBOLIC:
            is_known = type(value) is torch.SymBool and any(
                map(statically_known_true, (value, torch.sym_not(value)))
            )
            return _depends_on_data(value) and not is_known
        if not _is_dense(value):
            return False
        array = self._fakes.array_of(value)
        return bool(element_count(array.shape) == 1) and known_value(array.read()) is None

    def is_array_or_number(self, value: Any) -> bool:
        return _is_dense(value) or type(value) in SYMBOLIC

    def is_made_in(self, leaf: Any, block: Builder) -> bool:
        return (
            self._fakes.array_of(leaf).needs(block) if _is_dense(leaf) else _depends_on_data(leaf)
        )

    def unwrapped(self, leaf: Any) -> Any:
        if type(leaf) not in SYMBOLIC:
            return self.array_of(leaf) if _is_dense(leaf) else leaf
        number = _native.run_unredirected(partial(self._fakes.symbols.number_of, leaf))
        return number.as_tensor() if type(number) is DataNumber else number

    def wrapped(self, value: Any, history: int) -> Any:
        return _native.run_unredirected(partial(self._wrapped, value, history))

    def history_of(self, leaf: Any) -> int:
        if not _is_dense(leaf) or not leaf.requires_grad:
            return 0
        with torch.enable_grad():
            return self._fakes.enter(leaf)

    def _wrapped(self, value: Any, history: int) -> Any:
        fakes = self._fakes
        if type(value) is Array:
            tensor = fakes.tensor_of(value, bool(history))
            fakes.bind(tensor, value, history)
            return tensor
        if type(value) is not Tensor:
            return fakes.to_torch(value) if issubclass(type(value), RuntimeNumber) else value
        number = fakes.to_torch(DataNumber(value))
        if type(number) is torch.SymInt and value.bounds and {*map(type, value.bounds)} == {int}:
            low, high = value.bounds
            if low < high:
                fakes.symbols.environment.constrain_symbol_range(number.node.expr, low, high)
        return number


def _is_dense(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor) and not isinstance(value, Encoded)


def _depends_on_data(value: Any) -> bool:
    return type(value) in SYMBOLIC and bool(has_free_unbacked_symbols(value.node.expr))
