"""Calls of a trace in which Python runs parts of it, in place of one compiled function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from downhaul import _native
from downhaul._native import StepKind
from downhaul.aot import Compiler
from downhaul.errors import UnsupportedError
from downhaul.runtime import compiler
from downhaul.runtime.dispatcher import Dispatcher
from downhaul.runtime.graph import Graph
from downhaul.runtime.passes import run_passes
from downhaul.torch.calling import parts, tensors
from downhaul.torch.values.dtypes import to_torch
from downhaul.tracing.capture.program import Program, Step
from downhaul.tracing.capture.tracer import TracedCall
from downhaul.tracing.results import Notes

type Tensors = Sequence[torch.Tensor]


class Runner(ABC):
    """A function from a tensor for each argument of a trace's module, to one for each block."""

    def __init__(self, traced: TracedCall, name: str) -> None:
        self._traced = traced
        self._name = name
        self._device = traced.program.device
        self._is_compiled = False

    @abstractmethod
    def _compile(self, inputs: Tensors) -> None: ...

    @abstractmethod
    def _run(self, inputs: Tensors) -> Tensors: ...

    def __call__(self, *inputs: torch.Tensor) -> Tensors:
        if not self._is_compiled:
            self._compile_once(*inputs)
        return self._run(inputs)

    def compiled_program(self, args: Sequence[Any]) -> Program:
        """Compiles now, and not at the first call, given the arguments that were traced."""
        program, probe = self.program(), Dispatcher()
        probe._add(None, self._without_code(*self._steps_to(self._compile_once)))
        # The probe draws a seed, as a call does.
        with torch.random.fork_rng([]):
            probe(*args)
        return program

    def program(self) -> Program:
        """The trace's own, with a call of this for the code and the conversion of its blocks."""
        old, count = self._traced.program, len(self._traced.module.blocks)
        steps, slot = self._steps_to(self)
        steps += [Step(StepKind.ITEM, (slot,), index) for index in range(count)]
        first = _slot_count(old)

        def moved(source: int) -> int:
            if source < first:
                return source
            return slot + 1 + source - first - (count if source >= first + count else 0)

        rest = old.epilogue[count:]
        steps += [step._replace(operands=tuple(map(moved, step.operands))) for step in rest]
        return self._without_code(steps, moved(old.returned))

    def _compile_once(self, *inputs: torch.Tensor) -> None:
        with compiler.lock:
            if not self._is_compiled:
                self._compile(inputs)
                self._is_compiled = True
                # Its symbols lead to the tensors of the first call.
                del self._traced

    def _without_code(self, epilogue: Sequence[Step], returned: int) -> Program:
        return self._traced.program._replace(
            inputs=(), results=(), transfers=(), epilogue=tuple(epilogue), returned=returned
        )

    def _steps_to(self, function: Callable[..., Any]) -> tuple[list[Step], int]:
        """Steps that call a function with the inputs as tensors, and the slot of its result."""
        program, inputs = self._traced.program, self._traced.module.inputs
        device = "cpu" if self._device is None else f"cuda:{self._device}"
        first, steps, operands = _slot_count(program), list[Step](), []

        def call(function: Callable[..., Any], *slots: int) -> int:
            steps.append(Step(StepKind.CALL, slots, function))
            return first + len(steps) - 1

        originals = (*self._traced.details.originals, None)
        for index, (slot, offset) in enumerate(program.inputs):
            transfer, original = program.transfers[index], originals[index]
            is_elsewhere = self._device is not None and slot not in program.device_arrays
            if transfer.base_size:
                layout = offset, (transfer.base_size,), (transfer.dtype.itemsize,), True
                original = call(partial(_base, (*layout, transfer.dtype)), slot)
            if original is None:
                dtype = to_torch(transfer.dtype)
                original = call(partial(torch.tensor, dtype=dtype, device=device), slot)
            elif is_elsewhere and transfer.is_written:
                raise UnsupportedError(f"a graph on {device} cannot write to {inputs[index].name}")
            elif is_elsewhere:
                original = call(partial(torch.Tensor.to, device=device), original)
            operands.append(original)
        return steps, call(function, *operands)


class Inference(Runner):
    def __init__(self, traced: TracedCall, name: str, compile_graph: Compiler) -> None:
        super().__init__(traced, name)
        self._compile_graph = compile_graph

    def _compile(self, inputs: Tensors) -> None:
        module = run_passes(parts.functional(self._traced).operation, parts.SIMPLIFY)
        notes = Notes(inputs=self._traced.module.notes.inputs)
        graph = parts.as_graph(module, self._name, self._device, notes)
        self._function = compiled(self._compile_graph, graph, inputs)

    def _run(self, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            return self._function(*inputs)


def compiled(compile_graph: Compiler, graph: Graph, inputs: Tensors) -> Callable[..., Tensors]:
    """What a compiler makes of a part. It may run its examples, so written ones are copies."""
    if compile_graph is parts.compile_part:
        return compile_graph(graph, inputs)
    examples = [
        copied(x, x.stride()) if each.written else x.detach()
        for x, each in zip(inputs, graph._traced.module.inputs, strict=True)
    ]
    function, count = compile_graph(graph, examples), len(graph._traced.module.blocks)
    if not callable(function):
        raise TypeError(f"a compiler must give a function, not a {type(function).__name__}")

    def checked(*inputs: torch.Tensor) -> Tensors:
        results = function(*inputs)
        results = [results] if isinstance(results, torch.Tensor) else list(results)
        if len(results) != count or not all(map(torch.is_tensor, results)):
            raise TypeError(f"the function compiled for {graph._name} must give {count} tensors")
        return results

    return checked


def copied(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """With these strides, and no history."""
    once = tensor.detach()[tuple(slice(None if stride else 1) for stride in strides)]
    return (
        once.new_empty_strided(once.shape, strides)
        .copy_(once)
        .as_strided(tensor.shape, strides)
        .detach()
    )


def _slot_count(program: Program) -> int:
    """How many are filled before the compiled code runs."""
    steps = program.guards + program.prologue
    return sum(not step.kind.name.startswith("GUARD") for step in steps)


def _base(layout: tuple[Any, ...], array: Any) -> torch.Tensor:
    return tensors.as_tensor(_native.view(array, layout))
