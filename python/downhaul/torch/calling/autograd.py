"""Joins a forward and a backward graph in an `autograd.Function`."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import torch

from downhaul.aot import Compiler, Partitioner
from downhaul.errors import UnsupportedError
from downhaul.partition import min_cut
from downhaul.runtime import compiler
from downhaul.runtime.graph import Graph
from downhaul.runtime.passes import run_passes
from downhaul.torch.calling import lifetimes, parts
from downhaul.torch.calling.runners import Runner, Tensors, compiled, copied
from downhaul.torch.calling.tensors import without_pending
from downhaul.tracing.capture.program import Program
from downhaul.tracing.capture.tracer import TracedCall
from downhaul.tracing.results import Notes


class Compilers(NamedTuple):
    forward: Compiler = parts.compile_part
    backward: Compiler = parts.compile_part
    inference: Compiler = parts.compile_part
    partition: Partitioner = min_cut


def program(traced: TracedCall, name: str, target: str = "cpu") -> Program:
    """One whose results have a history, for a trace that `needs_autograd`."""

    def for_cuda(graph: Graph, example_inputs: Tensors) -> Callable[..., Any]:
        return graph.compile("cuda")

    compilers = Compilers(for_cuda, for_cuda) if target == "cuda" else Compilers()
    return Training(traced, name, compilers).program()


class Training(Runner):
    """Its outputs are the blocks, and then each input that is written with a history.

    Views and those writes are made outside the `autograd.Function`, where autograd can see them.
    """

    def __init__(self, traced: TracedCall, name: str, compilers: Compilers) -> None:
        super().__init__(traced, name)
        self._compilers = compilers
        self._block_count = len(traced.module.blocks)
        details, inputs = traced.details, traced.module.inputs
        self._rewritten = [each.index for each in inputs if details.write_sources[each.index]]
        # For each output, a bit for each input that it depends on.
        self._sources = [*details.block_sources, *filter(None, details.write_sources)]
        self._differentiable = [index for index, bits in enumerate(self._sources) if bits]
        self._saving_ops = details.saving_ops
        wanted = reduce(or_, self._sources)
        self._variables = [each.index for each in inputs if wanted >> each.index & 1]
        self._backwards: dict[tuple[bool, ...], Callable[..., Tensors]] = {}

    def _compile(self, inputs: Tensors) -> None:
        written = [each.index for each in self._traced.module.inputs if each.written]
        tied = [self._block_count + written.index(index) for index in self._rewritten]
        results = [*range(self._block_count), *tied]
        options = (
            parts.option("arguments", self._variables),
            parts.option("results", [results[index] for index in self._differentiable]),
        )
        passes = f"dh-add-backward{{{' '.join(options)}}},{parts.SIMPLIFY}"
        module = run_passes(parts.functional(self._traced).operation, passes)
        blocks = enumerate(self._sources[: self._block_count])
        notes = Notes(
            inputs=self._traced.module.notes.inputs,
            results={index: {"requires_grad": bits != 0} for index, bits in blocks},
            has_history=True,
        )
        joint = parts.as_graph(module, self._name, self._device, notes, [x.shape for x in inputs])
        match self._compilers.partition(joint):
            case (Graph() as forward, Graph() as backward):
                self._backward = backward
            case _:
                raise TypeError("partition_fn must give two graphs, as dh.partition.min_cut does")
        self._shared = parts.shared_arguments(backward._module)
        self._has_pending = any(x.is_conj() or x.is_neg() for x in inputs)
        self._forward = compiled(self._compilers.forward, forward, inputs)

    def _run(self, inputs: Tensors) -> Tensors:
        inputs = [*map(without_pending, inputs)] if self._has_pending else inputs
        variables = [inputs[index] for index in self._variables]
        *outputs, _ = _Compiled.apply(self, inputs, *variables)
        for index, contents in zip(self._rewritten, outputs[self._block_count :], strict=True):
            with torch.enable_grad():
                inputs[index].copy_(contents)
        return tuple(outputs[: self._block_count])

    def forward(self, ctx: Any, inputs: Tensors) -> Tensors:
        arguments = list(inputs)
        for index in self._rewritten:
            arguments[index] = copied(inputs[index], inputs[index].stride())
        results = self._forward(*arguments)
        outputs = [*results[: self._block_count], *(arguments[index] for index in self._rewritten)]
        # Through its history, a second derivative finds the inputs without their being kept.
        history = outputs[self._differentiable[0]].new_empty(0)
        kept = [*(inputs[index] for index in self._shared), *results[self._block_count :]]
        ctx.save_for_backward(history, *kept)
        # A hook, such as that of `save_on_cpu`, may give them back in another layout.
        is_hooked = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        ctx.strides = [each.stride() for each in kept] if is_hooked else []
        ctx.mark_non_differentiable(
            *(output for output, bits in zip(outputs, self._sources, strict=True) if not bits)
        )
        ctx.set_materialize_grads(False)
        ctx.types = [(outputs[index].shape, outputs[index].dtype) for index in self._differentiable]
        return (*outputs, history)

    def backward(self, ctx: Any, given: Sequence[torch.Tensor | None]) -> Sequence[Any]:
        pairs = zip(self._differentiable, self._saving_ops, strict=True)
        used = [bits for index, bits in pairs if given[index] is not None]
        history, *kept = lifetimes.saved_tensors(ctx, self._saving_ops, used)
        for index, strides in enumerate(ctx.strides):
            if kept[index].stride() != strides:
                kept[index] = copied(kept[index], strides)
        cotangents = [given[index] for index in self._differentiable]
        present = [index for index in self._differentiable if given[index] is not None]
        reached = reduce(or_, (self._sources[index] for index in present), 0)
        if not reached:
            return [None] * len(self._variables)
        with torch.no_grad():
            arguments = kept + [
                history.new_empty(shape, dtype=dtype)
                if each is None
                else _row_major(_conjugate(each))
                for each, (shape, dtype) in zip(cotangents, ctx.types, strict=True)
            ]
            absent = tuple(each is None for each in cotangents)
            run = self._backwards.get(absent) or self._compile_backward(absent, arguments)
            gradients = [_conjugate(each) for each in run(*arguments)]
        if torch.is_grad_enabled():
            gradients = _Final.apply(gradients, history, *cotangents)
        pairs = zip(self._variables, gradients, strict=True)
        return [gradient if reached >> index & 1 else None for index, gradient in pairs]

    def _compile_backward(
        self, absent: tuple[bool, ...], arguments: Tensors
    ) -> Callable[..., Tensors]:
        graph = self._backward
        with compiler.lock:
            if any(absent):
                numbered = enumerate(absent, len(arguments) - len(absent))
                dropped = parts.option("arguments", (index for index, each in numbered if each))
                module = run_passes(graph._module, f"dh-drop-cotangents{{{dropped}}}")
                graph = parts.as_graph(module, graph._name, self._device)
            self._backwards[absent] = compiled(self._compilers.backward, graph, arguments)
        return self._backwards[absent]


def _conjugate(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch's complex cotangents are the conjugates of the dialect's."""
    return tensor.conj().resolve_conj() if tensor.is_complex() else tensor


def _row_major(cotangent: torch.Tensor) -> torch.Tensor:
    return cotangent.to_dense().resolve_neg().contiguous()


class _Compiled(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, training: Training, inputs: Tensors, *variables: Any) -> Tensors:
        ctx.training = training
        return training.forward(ctx, inputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        return None, None, *_untraced_backward(ctx.training, ctx, cotangents)


class _Final(torch.autograd.Function):  # type: ignore[misc]
    """Gives gradients a history that cannot be followed."""

    @staticmethod
    def forward(ctx: Any, gradients: Tensors, *sources: Any) -> Tensors:
        return tuple(gradients)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> None:
        raise _DoubleBackward(
            "double backward through a compiled function is not supported; take the first "
            "derivative with dh.grad, inside dh.jit"
        )


class _DoubleBackward(UnsupportedError, RuntimeError):
    """Also what PyTorch raises for a function that is differentiable once."""


# Autograd may be called from a function that Dynamo is compiling.
_untraced_backward = torch._disable_dynamo(Training.backward)
