"""Consecutive nodes of Dynamo's graph, which are traced and compiled as one function."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils._pytree import TreeSpec, tree_flatten, tree_is_leaf, tree_leaves, tree_unflatten

from downhaul import checking
from downhaul.errors import TraceError, UnsupportedError
from downhaul.locating import locate
from downhaul.runtime import compiler
from downhaul.runtime.retracing import Retracing
from downhaul.runtime.target import HOST, Target
from downhaul.torch.calling import autograd, parts
from downhaul.torch.calling.runners import Inference, Runner
from downhaul.torch.dynamo import freezing, walker
from downhaul.torch.dynamo.flat import trace_tensors
from downhaul.torch.dynamo.original import Nodes
from downhaul.tracing.capture.size_policy import SizePolicy
from downhaul.tracing.capture.tracer import TracedCall

# As in L['self']._modules['fc']._parameters['weight'].
_NAMED_STEP = re.compile(r"(?:^[LG]|\._(?:modules|parameters|buffers))\['([^']*)'\]")
_LEAVES = (torch.Tensor, torch.SymInt)


class Settings(NamedTuple):
    compilers: autograd.Compilers
    decompositions: Mapping[Any, Callable[..., Any]] | None
    freeze: bool


class Section(Retracing):
    """`run` takes a value for each of `inputs`, and gives those of `outputs`, a nest of nodes.

    Dynamo's guards say less than a trace's, so it is traced again whenever none holds.
    """

    def __init__(
        self, settings: Settings, inputs: Sequence[fx.Node], nodes: Sequence[fx.Node], outputs: Any
    ) -> None:
        super().__init__()
        self.inputs, self.nodes, self.outputs = inputs, nodes, outputs
        # The node at which a trace has failed.
        self.refused: fx.Node | None = None
        self._settings = settings
        self._policy = SizePolicy(None)
        place = next(filter(None, map(walker.place_of, nodes)), None)
        self.name = place[2] if place else "a graph"

        used = [node for node in inputs if node.users]
        axes = {
            size.node.expr: (node, axis)
            for node in reversed(used)
            for axis, size in enumerate(getattr(_example(node), "shape", ()))
            if isinstance(size, torch.SymInt)
        }
        # Dynamo passes each symbolic size as a number too. A trace should know whose size it is.
        self._sizes = {
            node: axes[_example(node).node.expr]
            for node in used
            if isinstance(_example(node), torch.SymInt) and _example(node).node.expr in axes
        }
        self._taken = [node for node in used if node not in self._sizes]
        taken = set(self._taken)
        positions = [index for index, node in enumerate(inputs) if node in taken]
        self._pick: Callable[[Sequence[Any]], Sequence[Any]] = (
            itemgetter(*positions) if len(positions) > 1 else lambda xs: [xs[i] for i in positions]
        )
        self._is_flat = all(isinstance(_example(node), _LEAVES) for node in self._taken)
        # A name for each way in which the arguments have been nested, and the reverse.
        self._nesting_names: dict[TreeSpec, str] = {}
        self._nestings: dict[str, TreeSpec] = {}

    def run(self, *args: Any) -> Any:
        return self(*self._flattened(args))

    def compile_for(self, args: Sequence[Any]) -> None:
        with compiler.lock:
            self._compile(tuple(self._flattened(args)), {})

    def trace(self, walk: Callable[..., Any], args: Sequence[Any]) -> TracedCall:
        """Traces a function of the flattened arguments."""
        origins, named = self._origins(args), partial(walk)
        vars(named)["__qualname__"] = self.name
        return trace_tensors(
            named,
            args,
            size_policy=self._policy,
            symbolic=[*_symbolic([example for _, example in origins.values()])],
            names=[*origins, "the nesting of the arguments"],
            decompositions=self._settings.decompositions,
        )

    def bound(self, args: Sequence[Any]) -> walker.Values:
        """The values of the inputs, from the flattened arguments."""
        values = dict(zip(self._taken, self._nested(args), strict=True))
        return values | {x: values[node].size(axis) for x, (node, axis) in self._sizes.items()}

    def _flattened(self, args: Sequence[Any]) -> Sequence[Any]:
        """The leaves of those that are used, and then their nesting if they may have one."""
        if self._is_flat:
            return self._pick(args)
        leaves, nesting = tree_flatten(tuple(self._pick(args)))
        if nesting not in self._nesting_names:
            self._nestings[repr(nesting)] = nesting
            self._nesting_names[nesting] = repr(nesting)
        return [*leaves, self._nesting_names[nesting]]

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (reason := self._mismatch(args, {})) is None:
            return
        self._start_trace(self.name, reason)
        self.refused = None
        traced = self.trace(self._walk, args)
        weights = {name for name, (x, _) in self._origins(args).items() if freezing.is_weight(x)}
        if runner := self._runner(traced, weights):
            code, program, target = None, runner.compiled_program(args), HOST
        else:
            device = traced.program.device
            target = Target.resolve("cpu" if device is None else "cuda", device=device)
            module = traced.module.module.operation
            code, program = compiler.compile_module(module, self.name, target), traced.program
        self._add(*checking.entry(code, program, traced, target, Nodes(self)))
        if reason := self._mismatch(args, {}):
            raise locate(TraceError(f"{self.name} cannot be compiled: after tracing, {reason}"))

    def _runner(self, traced: TracedCall, weights: set[str]) -> Runner | None:
        """None if the trace can be compiled and called as it is."""
        compilers = self._settings.compilers
        if traced.details.needs_autograd:
            return autograd.Training(traced, self.name, compilers)
        frozen = [each.index for each in traced.module.inputs if each.name in weights]
        if self._settings.freeze and frozen:
            return freezing.Frozen(traced, self.name, compilers.inference, frozen)
        if compilers.inference is not parts.compile_part:
            return Inference(traced, self.name, compilers.inference)
        return None

    def _nested(self, args: Sequence[Any]) -> Sequence[Any]:
        return args if self._is_flat else tree_unflatten(args[:-1], self._nestings[args[-1]])

    def _origins(self, args: Sequence[Any]) -> dict[str, tuple[fx.Node, Any]]:
        """For each leaf, by its name: its node, and what Dynamo has seen of it."""
        found = [
            (node, _example(node) if tree_is_leaf(value) else None)
            for node, value in zip(self._taken, self._nested(args), strict=True)
            for _ in tree_leaves(value)
        ]
        return dict(zip(_distinct([_name(node) for node, _ in found]), found, strict=True))

    def _walk(self, *args: Any) -> Any:
        values = self.bound(args)
        try:
            walker.trace_nodes(self.nodes, values)
        except UnsupportedError:
            self.refused = next(node for node in self.nodes if node not in values)
            raise
        return walker.resolve(self.outputs, values)


def _example(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def _symbolic(examples: Sequence[Any]) -> Iterator[tuple[int, int | None]]:
    """The numbers and axes that Dynamo has made symbolic."""

    def varies(size: Any) -> bool:
        return isinstance(size, torch.SymInt) and not size.node.expr.is_number

    for index, example in enumerate(examples):
        if varies(example):
            yield index, None
        elif isinstance(example, torch.Tensor):
            yield from ((index, axis) for axis, size in enumerate(example.shape) if varies(size))


def _name(node: fx.Node) -> str:
    source = getattr(node, "_dynamo_source", None)
    if source is None:
        return str(node.name)
    return _NAMED_STEP.sub(r".\1", source.name).removeprefix(".")


def _distinct(names: Sequence[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}#{index}" for index, name in enumerate(names)]
