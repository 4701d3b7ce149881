"""The real tensors that a trace reaches: their guards, and the fakes that stand for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from downhaul.errors import UnsupportedError
from downhaul.torch.calling import tensors
from downhaul.torch.values.dtypes import from_torch
from downhaul.torch.values.fakes import Fakes
from downhaul.tracing import levels
from downhaul.tracing.capture.program import Phase, Source
from downhaul.tracing.derivatives import is_wanted
from downhaul.tracing.sizes import is_static
from downhaul.tracing.storage import Array
from downhaul.tracing.symbolic import simplified


@dataclass(eq=False)
class Argument:
    source: Source
    array: Array
    fake: torch.Tensor
    requires_grad: bool
    # The fake's, before any write.
    grad_fn: Any

    @property
    def new_sources(self) -> int:
        """Those of the history that writes have given it, if any."""
        binding = self.fake._downhaul
        is_changed = binding.memory.has_new_history and binding.has_derivatives
        return binding.history.sources if is_changed and self.fake.requires_grad else 0

    def stored(self, steps: Phase) -> Source:
        """The tensor, with no conjugation or negation pending."""
        source = steps.call(torch.conj, self.source) if self.fake.is_conj() else self.source
        return steps.call(torch._neg_view, source) if self.fake.is_neg() else source


class Arguments:
    def __init__(self, fakes: Fakes) -> None:
        self._fakes = fakes
        self._guards = fakes.scope.guards
        self._is_grad_enabled = torch.is_grad_enabled()
        # By the source of the array that compiled code takes.
        self._arguments: dict[Source, Argument] = {}

    def __iter__(self) -> Iterator[Argument]:
        return iter(self._arguments.values())

    def behind(self, array: Source) -> Argument | None:
        return self._arguments.get(array)

    def add(self, source: Source, symbolic_axes: list[int]) -> torch.Tensor:
        real, fakes, guards = source.value, self._fakes, self._guards
        with fakes.on_real_tensors():
            taken = self._taken(source)
            requires_grad = guards.same_value(guards.attribute(source, "requires_grad"))
            guards.same_value(guards.computed(f"{source.name}.is_neg()", _IS_NEG, source))
            if real.is_complex():
                guards.same_value(guards.computed(f"{source.name}.is_conj()", _IS_CONJ, source))
            array = fakes.scope.inputs.add_array(taken, symbolic_axes)
        if real.is_cuda:
            fakes.device = real.device
        fake = self._fake(real, array)
        assert array.storage.input is not None
        fakes.bind(fake, array, requires_grad << array.storage.input.index)
        if requires_grad:
            fakes.differentiable.add(array.storage)
            if self._is_grad_enabled:
                levels.differentiate_function()
        self._arguments[taken] = Argument(source, array, fake, requires_grad, fake.grad_fn)
        return fakes.scope.remember(source, fake)

    def guard_offset(self, tensor: torch.Tensor) -> None:
        """For a use of the storage offset of a tensor that may be a view of an argument."""
        memory = self._fakes.binding(tensor).memory
        for each in self:
            if self._fakes.binding(each.fake).memory is memory:
                name, offset = f"{each.source.name}.storage_offset()", torch.Tensor.storage_offset
                self._guards.same_value(self._guards.computed(name, offset, each.source))

    def finish(self) -> None:
        for each in self:
            name = each.source.name
            # Refuses one whose history a write has lost.
            with torch.enable_grad():
                self._fakes.binding(each.fake).enter(each.fake)
            if each.new_sources:
                self._guards.same_value(self._guards.attribute(each.source, "is_leaf"))
            elif each.fake.requires_grad != each.requires_grad:
                raise UnsupportedError(
                    f"cannot trace a change to {name}.requires_grad; set it outside the function"
                )
            if (
                each.fake.requires_grad
                and each.array is not each.array.storage.root
                and is_wanted()
            ):
                raise UnsupportedError(
                    f"{name} requires grad and overlaps another tensor, and one of them is written"
                )

    def _taken(self, source: Source) -> Source:
        real, name = source.value, source.name
        kind = type(real)
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or real.is_nested:
            raise UnsupportedError(f"{name} is a {kind.__name__}, which is not supported")
        from_torch(real.dtype)
        if real.is_cuda:
            stored = self._guards.computed(name, tensors.as_stored, source)
            return self._fakes.scope.inputs.on_device.add(stored)
        if not real.is_cpu:
            raise UnsupportedError(f"{name} is on {real.device}, not on the CPU or a CUDA device")
        try:
            return self._guards.computed(name, tensors.as_host_array, source)
        except (BufferError, RuntimeError) as error:
            # The other lines are PyTorch's C++ stack.
            cause = str(error).partition("\n")[0]
            raise UnsupportedError(f"{name} cannot be passed to compiled code: {cause}") from None

    def _fake(self, real: torch.Tensor, array: Array) -> torch.Tensor:
        fakes = self._fakes
        shape: Any = fakes.sizes_to_torch(tuple(map(simplified, array.shape)))
        strides = real.stride() if is_static(array.shape) else fakes.sizes_to_torch(array.strides)
        with fakes.paused():
            if offset := real.storage_offset():
                steps = zip(shape, strides, strict=True)
                extent = offset + 1 + sum((size - 1) * stride for size, stride in steps)
                extent = extent if real.numel() else offset
                memory = fakes.new([extent], [1], real.dtype, real.device)
                fake = memory.as_strided(shape, strides, offset).detach()
            else:
                fake = fakes.new(shape, strides, real.dtype, real.device)
            fake = fake.conj().detach() if real.is_conj() else fake
            fake = torch._neg_view(fake).detach() if real.is_neg() else fake
        if real.requires_grad:
            fake = fake.requires_grad_() if real.is_leaf else fakes.with_history(fake)
        if isinstance(real, torch.nn.Parameter):
            fake._is_param = True
        return fake


_IS_NEG, _IS_CONJ = torch.Tensor.is_neg, torch.Tensor.is_conj
