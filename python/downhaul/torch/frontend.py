"""PyTorch's tensors, numbers and constants, as capture meets them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from downhaul import _native
from downhaul._native import MISSING
from downhaul.errors import TraceError
from downhaul.locating import locate
from downhaul.torch.calling import modes
from downhaul.torch.calling.arguments import Arguments
from downhaul.torch.calling.results import TensorOutputs
from downhaul.torch.recording import fake_ops, quantized, reinterpretations, sparse
from downhaul.torch.recording.dispatch import Recorder, Unsupported
from downhaul.torch.values.data_numbers import NEEDS_DATA, DataNumber
from downhaul.torch.values.encoded import Encoded
from downhaul.torch.values.symbols import SYMBOLIC
from downhaul.tracing.capture.front_end import FrontEnd, Traced
from downhaul.tracing.capture.numbers import Number
from downhaul.tracing.capture.outputs import Builder
from downhaul.tracing.capture.program import Source
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.storage import Array

_CONSTANTS = (
    torch.dtype,
    torch.layout,
    torch.memory_format,
    torch.qscheme,
    torch.finfo,
    torch.iinfo,
)


class TorchFrontEnd(FrontEnd):
    """For a function that reaches nothing but its arguments and tensors that are never rebound.

    `symbolic` holds the name and axis of each size that is symbolic whatever the policy says, with
    None as the axis of a number.
    """

    rewrites = False
    recorder: Recorder
    arguments: Arguments

    def __init__(
        self,
        symbolic: Collection[tuple[str, int | None]] = (),
        decompositions: Mapping[Any, Callable[..., Any]] | None = None,
        unsupported: Unsupported | None = None,
    ) -> None:
        self._symbolic = symbolic
        self._decompositions = decompositions or {}
        self._unsupported = unsupported
        self._numbers: dict[Source, Any] = {}
        self.allows_symbolic_numbers = True

    @property
    def has_symbolic_numbers(self) -> bool:
        return any(type(each) in SYMBOLIC for each in self._numbers.values())

    @contextmanager
    def tracing(self, scope: Scope) -> Iterator[None]:
        self._scope, self._modes, self._numbers = scope, modes.Modes(), {}
        self.recorder = Recorder(scope, self.adopt, self._decompositions, self._unsupported)
        self.arguments = Arguments(self.recorder)
        self.recorder.guard_offset = self.arguments.guard_offset
        modes.guard(scope.guards)
        if self.rewrites:
            modes.guard_interceptions(scope.guards)
        try:
            with self._modes.kept(), self.recorder.recording():
                yield
        except GuardOnDataDependentSymNode as error:
            raise TraceError(NEEDS_DATA).with_traceback(error.__traceback__) from None
        except AssertionError as error:
            if not fake_ops.is_complaint(error):
                raise
            raise locate(RuntimeError(str(error)).with_traceback(error.__traceback__)) from None

    def adopt(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._scope.capture(self._scope.guards.constant(tensor, "a constant"))

    def is_constant(self, value: object) -> bool:
        return type(value) in _CONSTANTS or type(value) is torch.device

    def stand_in(self, scope: Scope, source: Source) -> Any:
        kind = type(source.value)
        if issubclass(kind, torch.Tensor):
            return _native.run_unredirected(partial(self._tensor, scope, source))
        if kind in (torch.device, torch.finfo, torch.iinfo):
            scope.guards.same_value(scope.guards.computed(source.name, repr, source))
            return source.value
        if kind is torch.Size:
            return torch.Size(scope.capture(scope.guards.computed(source.name, tuple, source)))
        return MISSING

    def number(self, number: Number) -> Any:
        """A constant until it has changed, since PyTorch's own code does best with those."""
        source = number.source
        if source not in self._numbers:
            key, policy = self._scope.size_key(source), self._scope.size_policy
            if type(source.value) is int:
                varies = policy.is_symbolic_integer(key, source.value)
            else:
                varies = type(source.value) is float and policy.has_changed(key, repr(source.value))
            is_finite = type(source.value) is not float or abs(source.value) < float("inf")
            varies |= (source.name, None) in self._symbolic
            if varies and is_finite and self.allows_symbolic_numbers:
                made = _native.run_unredirected(partial(self.recorder.to_torch, number))
            else:
                made = number.specialize()
            self._numbers[source] = made
        return self._numbers[source]

    def implementation(
        self, scope: Scope, function: Any, args: tuple[Any, ...]
    ) -> Callable[..., Any] | None:
        return None

    def traced(self, value: object) -> Traced | None:
        if issubclass(type(value), torch.Tensor) and not isinstance(value, Encoded):
            fake = self.recorder.own(value)
            array, conversions = reinterpretations.as_result(self.recorder.array_of(fake))
            return Traced(array, tuple(conversions), value=fake)
        if type(value) in SYMBOLIC:
            number = _native.run_unredirected(partial(self.recorder.symbols.number_of, value))
            if type(number) is DataNumber:
                return Traced(Array.holding(number.as_tensor()), is_number=True)
        return None

    def specialize(self, value: Any) -> Any:
        if type(value) in SYMBOLIC:
            raise TraceError(NEEDS_DATA)
        return value

    def build(self, builder: Builder, value: Any) -> Source | None:
        kind = type(value)
        if kind in SYMBOLIC:
            return builder.build(self.recorder.symbols.number_of(value))
        if issubclass(kind, Encoded):
            return builder.call(*value.recipe())
        if kind is torch.Size or kind.__module__ == torch.return_types.__name__:
            return builder.call(kind, [tuple(value)])
        return None

    def outputs(self, scope: Scope, returned: Any) -> TensorOutputs:
        self._modes.replay_changes(scope)
        self.arguments.finish()
        self.recorder.symbols.take_guards()
        return TensorOutputs(self, scope, returned)

    def _tensor(self, scope: Scope, source: Source) -> torch.Tensor:
        real = source.value
        if real.is_quantized or (real.layout is not torch.strided and not real.is_nested):
            encoding = quantized if real.is_quantized else sparse
            return scope.remember(source, encoding.capture(self.recorder, source))
        key, policy = scope.size_key(source), scope.size_policy
        axes = [
            axis
            for axis, size in enumerate(() if real.is_nested else real.shape)
            if policy.is_symbolic_axis((key, real.ndim, axis), size)
            or (source.name, axis) in self._symbolic
        ]
        return self.arguments.add(source, [axis for axis in axes if real.shape[axis] > 1])
